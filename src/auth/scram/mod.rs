//! SCRAM-SHA-256 (RFC 5802, RFC 7677) as PostgreSQL speaks it, in both roles.
//!
//! Each step consumes its state and returns the next, so messages cannot be taken out of order.
//! `end_point` is always the `tls-server-end-point` hash of the server's certificate, or `None`
//! where channel binding is impossible.

mod client;
pub(super) mod crypto;
mod keys;
mod message;
mod server;
#[cfg(test)]
mod tests;

pub use client::{AwaitingChallenge, AwaitingSignature, ClientSecret, MAX_ITERATIONS};
pub use keys::ScramKeys;
pub(super) use keys::Verifier;
pub use server::{AwaitingProof, mechanisms};

pub const SCRAM_SHA_256: &str = "SCRAM-SHA-256";
pub const SCRAM_SHA_256_PLUS: &str = "SCRAM-SHA-256-PLUS";

/// Why an exchange failed. No variant holds secret material.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScramError {
    /// Also what an unknown user gets.
    #[error("password authentication failed")]
    WrongPassword,
    #[error("malformed SCRAM message: {0}")]
    Malformed(&'static str),
    #[error("unsupported SCRAM feature: {0}")]
    Unsupported(&'static str),
    #[error("no SASL mechanism in common")]
    NoMechanism,
    #[error("SCRAM channel binding negotiation error: the client was not shown the offer of channel binding")]
    Downgrade,
    #[error("SCRAM channel binding check failed")]
    ChannelBinding,
    #[error("SCRAM nonce does not match")]
    Nonce,
    #[error("the server asks for {0} SCRAM iterations, outside 1 to {MAX_ITERATIONS}")]
    Iterations(u32),
    #[error("wrong password type: the server asks for SCRAM, which needs a password or a client that used SCRAM")]
    NoPassword,
    #[error(
        "the server has another SCRAM secret for this user: if the password has changed, log in with the new one; \
         if the secret is on file, copy it from pg_authid"
    )]
    DifferentVerifier,
    #[error("the server refused the SCRAM exchange: {0}")]
    Refused(String),
    #[error("the server's SCRAM signature is wrong")]
    ServerSignature,
}
