//! A user's secret in one of the three forms that PostgreSQL knows, and the checks against it.

use std::fmt;
use std::sync::Arc;

use md5::{Digest, Md5};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::scram::{ScramKeys, Verifier, crypto};
use crate::saved;

/// The form in which a secret is stored. It decides which methods can use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialKind {
    Plain,
    Md5,
    Scram,
}

/// A stored secret. Clones are cheap and share what has been derived from it.
#[derive(Clone)]
pub struct Credential(Arc<Secret>);

enum Secret {
    Plain(Password),
    /// The hexadecimal digits of `md5(password + user)`.
    Md5(String),
    Scram(Verifier),
}

/// PBKDF2 costs milliseconds, so each direction remembers its last result.
struct Password {
    bytes: Vec<u8>,
    for_clients: Mutex<Option<ScramKeys>>,
    for_servers: Mutex<Vec<ScramKeys>>,
}

/// One password can be in use on several servers, each with its own salt.
const REMEMBERED_SERVER_SALTS: usize = 16;

impl Credential {
    /// Reads a secret as the user list and `pg_authid` spell it. What is not a well-formed hash or
    /// verifier is a password, as in PostgreSQL.
    pub fn parse(text: &[u8]) -> Self {
        if let Some(hash) = md5_digits(text) {
            Self(Arc::new(Secret::Md5(hash.to_owned())))
        } else if let Some(verifier) = Verifier::parse(text) {
            Self(Arc::new(Secret::Scram(verifier)))
        } else {
            Self::plain(text)
        }
    }

    /// Takes `password` literally, even if it looks like a hash.
    pub fn plain(password: &[u8]) -> Self {
        let password =
            Password { bytes: password.to_vec(), for_clients: Mutex::default(), for_servers: Mutex::default() };
        Self(Arc::new(Secret::Plain(password)))
    }

    pub fn save(&self) -> saved::Credential {
        match &*self.0 {
            Secret::Plain(password) => saved::Credential::Password(saved::bytes(&password.bytes)),
            Secret::Md5(hash) => saved::Credential::Hashed(format!("md5{hash}")),
            Secret::Scram(verifier) => saved::Credential::Hashed(verifier.spell()),
        }
    }

    pub fn load(saved: &saved::Credential) -> Self {
        match saved {
            saved::Credential::Password(password) => Self::plain(password),
            saved::Credential::Hashed(text) => Self::parse(text.as_bytes()),
        }
    }

    pub fn kind(&self) -> CredentialKind {
        match *self.0 {
            Secret::Plain(_) => CredentialKind::Plain,
            Secret::Md5(_) => CredentialKind::Md5,
            Secret::Scram(_) => CredentialKind::Scram,
        }
    }

    /// The password itself, if that is what is stored and it is not empty.
    pub fn password(&self) -> Option<&[u8]> {
        self.usable_password().map(|password| password.bytes.as_slice())
    }

    /// Checks a password that a client sent in the clear. Against a verifier this runs PBKDF2.
    pub fn check_password(&self, user: &str, password: &[u8]) -> bool {
        if password.is_empty() {
            return false;
        }
        match &*self.0 {
            // Digests have one length, so the time taken does not give the password's away.
            Secret::Plain(stored) => crypto::sha256(&stored.bytes).ct_eq(&crypto::sha256(password)).into(),
            Secret::Md5(hash) => md5_hex(password, user.as_bytes()).as_bytes().ct_eq(hash.as_bytes()).into(),
            Secret::Scram(verifier) => verifier.accepts(password),
        }
    }

    /// Checks a client's answer to an MD5 challenge, without its closing NUL.
    pub fn check_md5(&self, user: &str, salt: [u8; 4], response: &[u8]) -> bool {
        self.md5_response(user, salt).is_some_and(|expected| expected.as_bytes().ct_eq(response).into())
    }

    /// The answer to a server's MD5 challenge. A verifier or an empty password has none.
    pub fn md5_response(&self, user: &str, salt: [u8; 4]) -> Option<String> {
        let hash = match &*self.0 {
            Secret::Plain(password) => md5_hex(&password.bytes, user.as_bytes()),
            Secret::Md5(hash) => hash.clone(),
            Secret::Scram(_) => return None,
        };
        let empty = hash.as_bytes().ct_eq(md5_hex(b"", user.as_bytes()).as_bytes());
        (!bool::from(empty)).then(|| format!("md5{}", md5_hex(hash.as_bytes(), &salt)))
    }

    /// What a client's SCRAM proof is checked against. A password gets the salt that an unknown
    /// user of the same name would.
    pub(super) fn verifier(&self, user: &str, iterations: u32) -> Option<Verifier> {
        if let Secret::Scram(verifier) = &*self.0 {
            return Some(verifier.clone());
        }
        let password = self.usable_password()?;
        let salt = crypto::salt_for(user);
        let mut cached = password.for_clients.lock();
        cached.take_if(|keys| !keys.fit(&salt, iterations));
        Some(cached.get_or_insert_with(|| ScramKeys::derive(&password.bytes, &salt, iterations)).verifier())
    }

    /// The keys for a server that has named its salt and iteration count.
    pub(super) fn keys(&self, salt: &[u8], iterations: u32) -> Option<ScramKeys> {
        let password = self.usable_password()?;
        let mut cached = password.for_servers.lock();
        if let Some(keys) = cached.iter().find(|keys| keys.fit(salt, iterations)) {
            return Some(keys.clone());
        }
        let keys = ScramKeys::derive(&password.bytes, salt, iterations);
        cached.truncate(REMEMBERED_SERVER_SALTS - 1);
        cached.insert(0, keys.clone());
        Some(keys)
    }

    fn usable_password(&self) -> Option<&Password> {
        match &*self.0 {
            Secret::Plain(password) if !password.bytes.is_empty() => Some(password),
            _ => None,
        }
    }
}

/// Tells a reload whether a secret changed. Not for checking what a client sent.
impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        match (&*self.0, &*other.0) {
            (Secret::Plain(a), Secret::Plain(b)) => a.bytes == b.bytes,
            (Secret::Md5(a), Secret::Md5(b)) => a == b,
            (Secret::Scram(a), Secret::Scram(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Credential {}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential({:?}, redacted)", self.kind())
    }
}

fn md5_digits(text: &[u8]) -> Option<&str> {
    let digits = str::from_utf8(text.strip_prefix(b"md5")?).ok()?;
    (digits.len() == 32 && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))).then_some(digits)
}

fn md5_hex(first: &[u8], second: &[u8]) -> String {
    hex::encode(Md5::new().chain_update(first).chain_update(second).finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// User `admin`, password `1234`.
    const HASH: &[u8] = b"md545f2603610af569b6155c45067268c6b";
    /// Password `pencil`, with the salt of RFC 7677.
    const VERIFIER: &[u8] = b"SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$\
        WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";

    #[test]
    fn only_well_formed_hashes_and_verifiers_are_recognised() {
        assert_eq!(Credential::parse(HASH).kind(), CredentialKind::Md5);
        assert_eq!(Credential::parse(VERIFIER).kind(), CredentialKind::Scram);
        for text in [&HASH[..34], &VERIFIER[..100], b"md5", b"SCRAM-SHA-256$", b"\xff"] {
            assert_eq!(Credential::parse(text).password(), Some(text));
        }
    }

    #[test]
    fn a_cleartext_password_is_checked_against_every_kind() {
        for (stored, password) in [(&b"1234"[..], &b"1234"[..]), (HASH, b"1234"), (VERIFIER, b"pencil")] {
            let credential = Credential::parse(stored);
            assert!(credential.check_password("admin", password));
            assert!(!credential.check_password("admin", b"12345"));
        }
    }

    #[test]
    fn a_stolen_hash_is_not_a_password() {
        assert!(!Credential::parse(HASH).check_password("admin", HASH));
        assert!(!Credential::parse(VERIFIER).check_password("admin", VERIFIER));
    }

    #[test]
    fn a_password_and_its_hash_give_the_same_md5_response() {
        for stored in [&b"1234"[..], HASH] {
            let credential = Credential::parse(stored);
            let response = credential.md5_response("admin", *b"salt").unwrap();
            assert_eq!(response, "md5926bd9fd46d83f4c49abd41206a8e515");
            assert!(credential.check_md5("admin", *b"salt", response.as_bytes()));
            assert!(!credential.check_md5("admin", *b"SALT", response.as_bytes()));
        }
        assert_eq!(Credential::parse(VERIFIER).md5_response("admin", *b"salt"), None);
    }

    #[test]
    fn an_empty_password_never_authenticates() {
        let hash = md5_hex(b"", b"admin");
        let response = format!("md5{}", md5_hex(hash.as_bytes(), b"salt"));
        for stored in [String::new(), format!("md5{hash}")] {
            let credential = Credential::parse(stored.as_bytes());
            assert!(!credential.check_password("admin", b""));
            assert!(!credential.check_md5("admin", *b"salt", response.as_bytes()));
            assert!(credential.verifier("admin", 1).is_none());
        }
    }

    #[test]
    fn the_derived_verifier_follows_the_iteration_count() {
        let credential = Credential::plain(b"secret");
        for iterations in [2, 2, 3] {
            let verifier = credential.verifier("ann", iterations).unwrap();
            assert_eq!(verifier.iterations, iterations);
            assert!(verifier.accepts(b"secret"));
        }
    }

    #[test]
    fn debug_output_hides_the_secret() {
        assert_eq!(format!("{:?}", Credential::plain(b"secret")), "Credential(Plain, redacted)");
    }
}
