//! TLS settings and certificate checks for both sides, as rustls configurations. No sockets.

mod acceptor;
mod certificate;
mod chain;
mod ciphers;
mod connector;
mod constraints;
mod describe;
mod files;
mod hostname;
mod name;
mod options;
mod p521;
mod policy;
mod pss;
mod revocation;
mod signature;
#[cfg(test)]
mod tests;
mod verifier;

pub use acceptor::{Acceptor, ClientCerts};
pub use certificate::{common_name, end_point_hash};
pub use connector::{Connector, Fingerprint, Verify};
pub use describe::{describe, explain};
pub use options::{Options, TlsError};

/// The protocol name that a client must have agreed to if it began with TLS directly.
pub const ALPN: &[u8] = b"postgresql";
