//! What a password becomes: the keys that log in, and the verifier that only checks.

use std::fmt;

use subtle::ConstantTimeEq;

use super::crypto::{self, Key};
use super::message;
use crate::saved;

/// Enough to log in to a server that stores the same verifier. Guard it like a password.
#[derive(Clone, PartialEq, Eq)]
pub struct ScramKeys {
    pub(super) client_key: Key,
    pub(super) server_key: Key,
    pub(super) salt: Vec<u8>,
    pub(super) iterations: u32,
}

impl ScramKeys {
    pub fn save(&self) -> saved::ScramKeys {
        let ScramKeys { client_key, server_key, iterations, .. } = *self;
        saved::ScramKeys { client_key, server_key, salt: saved::bytes(&self.salt), iterations }
    }

    pub fn load(saved: &saved::ScramKeys) -> Self {
        let saved::ScramKeys { client_key, server_key, iterations, .. } = *saved;
        Self { client_key, server_key, salt: saved.salt.to_vec(), iterations }
    }

    pub(in crate::auth) fn derive(password: &[u8], salt: &[u8], iterations: u32) -> Self {
        let salted = crypto::salted_password(password, salt, iterations);
        Self {
            client_key: crypto::hmac(&salted, b"Client Key"),
            server_key: crypto::hmac(&salted, b"Server Key"),
            salt: salt.to_vec(),
            iterations,
        }
    }

    pub(in crate::auth) fn fit(&self, salt: &[u8], iterations: u32) -> bool {
        self.salt == salt && self.iterations == iterations
    }

    pub(in crate::auth) fn verifier(&self) -> Verifier {
        Verifier {
            stored_key: crypto::sha256(&self.client_key),
            server_key: self.server_key,
            salt: self.salt.clone(),
            iterations: self.iterations,
        }
    }
}

impl fmt::Debug for ScramKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ScramKeys(redacted)")
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Verifier {
    pub stored_key: Key,
    pub server_key: Key,
    pub salt: Vec<u8>,
    pub iterations: u32,
}

impl Verifier {
    /// Reads `SCRAM-SHA-256$<iterations>:<salt>$<stored key>:<server key>`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (parameters, keys) = str::from_utf8(text).ok()?.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let (iterations, salt) = parameters.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        Some(Self {
            stored_key: message::key(stored_key.as_bytes()).ok()?,
            server_key: message::key(server_key.as_bytes()).ok()?,
            salt: message::decode(salt.as_bytes()).ok()?,
            iterations: iterations.parse().ok()?,
        })
    }

    /// What [`Verifier::parse`] reads.
    pub fn spell(&self) -> String {
        let [salt, stored_key, server_key] = [&self.salt[..], &self.stored_key, &self.server_key].map(message::encode);
        format!("SCRAM-SHA-256${}:{salt}${stored_key}:{server_key}", self.iterations)
    }

    /// Looks like a password's verifier from outside, but no client key is known to hash to it.
    pub fn mock(user: &str, iterations: u32) -> Self {
        Self { stored_key: rand::random(), server_key: rand::random(), salt: crypto::salt_for(user), iterations }
    }

    pub fn accepts(&self, password: &[u8]) -> bool {
        let keys = ScramKeys::derive(password, &self.salt, self.iterations);
        crypto::sha256(&keys.client_key).ct_eq(&self.stored_key).into()
    }
}
