//! The server's role: checking a client's proof, and recovering its keys from it.

use subtle::ConstantTimeEq;

use super::message::{self, Attributes, BOUND_HEADER};
use super::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramError, ScramKeys, Verifier, crypto};
use crate::auth::Credential;

/// What to offer in AuthenticationSASL.
pub fn mechanisms(end_point: Option<&[u8]>) -> &'static [&'static str] {
    if end_point.is_some() { &[SCRAM_SHA_256_PLUS, SCRAM_SHA_256] } else { &[SCRAM_SHA_256] }
}

/// An exchange in which the client has been challenged.
pub struct AwaitingProof {
    verifier: Verifier,
    binding: Vec<u8>,
    nonce: String,
    client_first_bare: Vec<u8>,
    server_first: String,
}

impl AwaitingProof {
    /// Takes SASLInitialResponse and returns the body of AuthenticationSASLContinue.
    ///
    /// With no credential, or one that SCRAM cannot use, the exchange runs all the same and ends as
    /// a wrong password does. `iterations` applies unless a verifier is stored.
    pub fn start(
        user: &str,
        credential: Option<&Credential>,
        iterations: u32,
        end_point: Option<&[u8]>,
        mechanism: &[u8],
        client_first: &[u8],
    ) -> Result<(Self, Vec<u8>), ScramError> {
        let iterations = iterations.max(1);
        let verifier = credential
            .and_then(|credential| credential.verifier(user, iterations))
            .unwrap_or_else(|| Verifier::mock(user, iterations));
        Self::with_nonce(verifier, end_point, mechanism, client_first, &crypto::nonce())
    }

    pub(super) fn with_nonce(
        verifier: Verifier,
        end_point: Option<&[u8]>,
        mechanism: &[u8],
        client_first: &[u8],
        server_nonce: &str,
    ) -> Result<(Self, Vec<u8>), ScramError> {
        let no_header = ScramError::Malformed("no GS2 header");
        let (flag, rest) = message::split_at_comma(client_first).ok_or(no_header.clone())?;
        let (identity, bare) = message::split_at_comma(rest).ok_or(no_header)?;
        let binding = expected_binding(mechanism, flag, end_point)?;
        if !identity.is_empty() {
            return Err(ScramError::Unsupported("authorization identity"));
        }

        let mut attributes = Attributes::new(bare)?;
        // The name in the start-up packet is the one that counts.
        attributes.take(b'n')?;
        let nonce = format!("{}{server_nonce}", attributes.take_nonce()?);
        let server_first = format!("r={nonce},s={},i={}", message::encode(&verifier.salt), verifier.iterations);
        let reply = server_first.clone().into_bytes();
        Ok((Self { verifier, binding, nonce, client_first_bare: bare.to_vec(), server_first }, reply))
    }

    /// Takes SASLResponse and returns the client's keys and the body of AuthenticationSASLFinal.
    pub fn finish(self, client_final: &[u8]) -> Result<(ScramKeys, Vec<u8>), ScramError> {
        let mut from_end = client_final.rsplitn(2, |&b| b == b',');
        let (proof, bare) = from_end.next().zip(from_end.next()).ok_or(ScramError::Malformed("no proof"))?;
        let proof = message::key(Attributes::new(proof)?.take(b'p')?)?;

        let mut attributes = Attributes::new(bare)?;
        if message::decode(attributes.take(b'c')?)? != self.binding {
            return Err(ScramError::ChannelBinding);
        }
        if attributes.take_nonce()? != self.nonce {
            return Err(ScramError::Nonce);
        }

        let Verifier { stored_key, server_key, salt, iterations } = self.verifier;
        let transcript = message::transcript(&self.client_first_bare, self.server_first.as_bytes(), bare);
        let client_key = crypto::xor(proof, &crypto::hmac(&stored_key, &transcript));
        if !bool::from(crypto::sha256(&client_key).ct_eq(&stored_key)) {
            return Err(ScramError::WrongPassword);
        }
        let reply = format!("v={}", message::encode(&crypto::hmac(&server_key, &transcript)));
        Ok((ScramKeys { client_key, server_key, salt, iterations }, reply.into_bytes()))
    }
}

/// What the `c=` attribute of the client's last message must decode to.
fn expected_binding(mechanism: &[u8], flag: &[u8], end_point: Option<&[u8]>) -> Result<Vec<u8>, ScramError> {
    if !mechanisms(end_point).iter().any(|offered| offered.as_bytes() == mechanism) {
        return Err(ScramError::NoMechanism);
    }
    let plus = mechanism == SCRAM_SHA_256_PLUS.as_bytes();
    match (plus, flag, end_point) {
        (true, b"p=tls-server-end-point", Some(hash)) => Ok([BOUND_HEADER.as_bytes(), hash].concat()),
        (true, [b'p', b'=', ..], _) => Err(ScramError::Unsupported("channel binding type")),
        // The client can bind and believes that we cannot: someone removed the offer.
        (false, b"y", Some(_)) => Err(ScramError::Downgrade),
        (false, b"y" | b"n", _) => Ok([flag, b",,"].concat()),
        _ => Err(ScramError::Malformed("the channel binding flag does not suit the mechanism")),
    }
}
