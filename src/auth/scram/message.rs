//! The syntax that both roles share: comma-separated attributes with one-letter names.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::ScramError;
use super::crypto::Key;

pub const BOUND_HEADER: &str = "p=tls-server-end-point,,";

/// Reads a message's attributes in their fixed order. Extensions that follow are ignored.
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub fn new(message: &'a [u8]) -> Result<Self, ScramError> {
        if message.starts_with(b"m=") {
            return Err(ScramError::Unsupported("mandatory extension"));
        }
        Ok(Self(message))
    }

    pub fn take(&mut self, name: u8) -> Result<&'a [u8], ScramError> {
        let (attribute, rest) = split_at_comma(self.0).unwrap_or((self.0, b""));
        self.0 = rest;
        attribute.strip_prefix(&[name, b'=']).ok_or(ScramError::Malformed("an attribute is missing or out of order"))
    }

    pub fn take_nonce(&mut self) -> Result<&'a str, ScramError> {
        str::from_utf8(self.take(b'r')?)
            .ok()
            .filter(|nonce| !nonce.is_empty() && nonce.bytes().all(|b| b.is_ascii_graphic()))
            .ok_or(ScramError::Malformed("the nonce is not printable"))
    }
}

pub fn split_at_comma(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = text.splitn(2, |&b| b == b',');
    parts.next().zip(parts.next())
}

/// The text that the proof and the server's signature both cover.
pub fn transcript(client_first_bare: &[u8], server_first: &[u8], client_final_bare: &[u8]) -> Vec<u8> {
    [client_first_bare, server_first, client_final_bare].join(&b',')
}

pub fn encode(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn decode(text: &[u8]) -> Result<Vec<u8>, ScramError> {
    BASE64_STANDARD.decode(text).map_err(|_| ScramError::Malformed("invalid base64"))
}

pub fn key(text: &[u8]) -> Result<Key, ScramError> {
    decode(text)?.try_into().map_err(|_| ScramError::Malformed("a proof or signature has the wrong length"))
}
