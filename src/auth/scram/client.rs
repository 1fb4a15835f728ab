//! The client's role: logging in to a server, and making it prove that it knows the verifier.

use subtle::ConstantTimeEq;

use super::crypto::{self, Key};
use super::message::{self, Attributes, BOUND_HEADER};
use super::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramError, ScramKeys};
use crate::auth::Credential;

/// The server picks the count and we do the work, so it needs a bound. This is above current
/// advice (600,000) and costs a fraction of a second.
pub const MAX_ITERATIONS: u32 = 1_000_000;

/// What to log in with.
#[derive(Clone, Debug)]
pub enum ClientSecret {
    /// Must hold a plain password.
    Password(Credential),
    /// Recovered from a client's login. The server must store the same verifier.
    Keys(ScramKeys),
}

/// An exchange in which the first message has been made.
pub struct AwaitingChallenge {
    secret: ClientSecret,
    mechanism: &'static str,
    binding: Vec<u8>,
    nonce: String,
    client_first_bare: String,
}

/// An exchange in which the proof has been made. The login is not safe until [`Self::finish`] passes.
pub struct AwaitingSignature {
    expected: Key,
}

impl AwaitingChallenge {
    /// Takes the mechanisms in AuthenticationSASL and returns the data for SASLInitialResponse.
    pub fn start(
        secret: ClientSecret,
        offered: &[impl AsRef<[u8]>],
        end_point: Option<&[u8]>,
    ) -> Result<(Self, Vec<u8>), ScramError> {
        // PostgreSQL takes the name from the start-up packet.
        Self::with_nonce(secret, offered, end_point, "", crypto::nonce())
    }

    pub(super) fn with_nonce(
        secret: ClientSecret,
        offered: &[impl AsRef<[u8]>],
        end_point: Option<&[u8]>,
        user: &str,
        nonce: String,
    ) -> Result<(Self, Vec<u8>), ScramError> {
        if matches!(&secret, ClientSecret::Password(credential) if credential.password().is_none()) {
            return Err(ScramError::NoPassword);
        }
        let offers = |name: &str| offered.iter().any(|mechanism| mechanism.as_ref() == name.as_bytes());
        let (mechanism, header, hash) = match end_point {
            Some(hash) if offers(SCRAM_SHA_256_PLUS) => (SCRAM_SHA_256_PLUS, BOUND_HEADER, hash),
            _ if !offers(SCRAM_SHA_256) => return Err(ScramError::NoMechanism),
            Some(_) => (SCRAM_SHA_256, "y,,", &[][..]),
            None => (SCRAM_SHA_256, "n,,", &[][..]),
        };
        let client_first_bare = format!("n={user},r={nonce}");
        let first = format!("{header}{client_first_bare}").into_bytes();
        let binding = [header.as_bytes(), hash].concat();
        Ok((Self { secret, mechanism, binding, nonce, client_first_bare }, first))
    }

    /// The mechanism to name in SASLInitialResponse.
    pub fn mechanism(&self) -> &'static str {
        self.mechanism
    }

    /// Takes the body of AuthenticationSASLContinue and returns that of SASLResponse.
    pub fn respond(self, server_first: &[u8]) -> Result<(AwaitingSignature, Vec<u8>), ScramError> {
        let mut attributes = Attributes::new(server_first)?;
        let nonce = attributes.take_nonce()?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(ScramError::Nonce);
        }
        let salt = message::decode(attributes.take(b's')?)?;
        let iterations = str::from_utf8(attributes.take(b'i')?)
            .ok()
            .and_then(|digits| digits.parse().ok())
            .ok_or(ScramError::Malformed("invalid iteration count"))?;

        let keys = match self.secret {
            ClientSecret::Keys(keys) if keys.fit(&salt, iterations) => keys,
            ClientSecret::Keys(_) => return Err(ScramError::DifferentVerifier),
            ClientSecret::Password(credential) if (1..=MAX_ITERATIONS).contains(&iterations) => {
                credential.keys(&salt, iterations).ok_or(ScramError::NoPassword)?
            }
            ClientSecret::Password(_) => return Err(ScramError::Iterations(iterations)),
        };

        let bare = format!("c={},r={nonce}", message::encode(&self.binding));
        let transcript = message::transcript(self.client_first_bare.as_bytes(), server_first, bare.as_bytes());
        let proof = crypto::xor(keys.client_key, &crypto::hmac(&crypto::sha256(&keys.client_key), &transcript));
        let expected = crypto::hmac(&keys.server_key, &transcript);
        Ok((AwaitingSignature { expected }, format!("{bare},p={}", message::encode(&proof)).into_bytes()))
    }
}

impl AwaitingSignature {
    /// Takes the body of AuthenticationSASLFinal.
    pub fn finish(self, server_final: &[u8]) -> Result<(), ScramError> {
        if let Some(reason) = server_final.strip_prefix(b"e=") {
            return Err(ScramError::Refused(reason.escape_ascii().to_string()));
        }
        let signature = message::key(Attributes::new(server_final)?.take(b'v')?)?;
        if signature.ct_eq(&self.expected).into() { Ok(()) } else { Err(ScramError::ServerSignature) }
    }
}
