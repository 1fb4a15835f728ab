//! The primitives under SCRAM.

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::sync::LazyLock;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};

pub type Key = [u8; 32];

/// The lengths that PostgreSQL uses, so that ours do not stand out.
const SALT_LEN: usize = 16;
const NONCE_LEN: usize = 18;

pub fn sha256(data: &[u8]) -> Key {
    to_key(digest::digest(&digest::SHA256, data).as_ref())
}

pub fn hmac(key: &Key, data: &[u8]) -> Key {
    to_key(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data).as_ref())
}

pub fn xor(mut a: Key, b: &Key) -> Key {
    for (a, b) in a.iter_mut().zip(b) {
        *a ^= b;
    }
    a
}

pub fn salted_password(password: &[u8], salt: &[u8], iterations: u32) -> Key {
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    let mut key = Key::default();
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, &saslprep(password), &mut key);
    key
}

pub fn nonce() -> String {
    BASE64_STANDARD.encode(rand::random::<[u8; NONCE_LEN]>())
}

/// The salt of a user with no stored verifier. It is stable, since one that changed between
/// attempts would show that the user does not exist.
pub fn salt_for(user: &str) -> Vec<u8> {
    static SEED: LazyLock<Key> = LazyLock::new(rand::random);
    hmac(&SEED, user.as_bytes())[..SALT_LEN].to_vec()
}

/// PostgreSQL uses the raw bytes of a password that SASLprep cannot take or would reduce to nothing.
fn saslprep(password: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(password).map(stringprep::saslprep) {
        Ok(Ok(Cow::Owned(prepared))) if !prepared.is_empty() => Cow::Owned(prepared.into_bytes()),
        _ => Cow::Borrowed(password),
    }
}

fn to_key(sha256_output: &[u8]) -> Key {
    let mut key = Key::default();
    key.copy_from_slice(sha256_output);
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saslprep_normalises_what_it_can() {
        for (typed, prepared) in [("I\u{ad}X", "IX"), ("\u{2168}", "IX"), ("a\u{a0}b", "a b"), ("e\u{301}", "\u{e9}")] {
            assert_eq!(saslprep(typed.as_bytes()), prepared.as_bytes());
        }
    }

    #[test]
    fn saslprep_leaves_the_rest_as_raw_bytes() {
        for raw in [&b"caf\xe9"[..], "\u{2168}\u{7}".as_bytes(), "\u{627}1".as_bytes(), "\u{ad}".as_bytes()] {
            assert_eq!(saslprep(raw), raw);
        }
    }
}
