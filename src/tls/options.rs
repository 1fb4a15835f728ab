//! What an operator can set, and what can be wrong with it.

use std::path::PathBuf;

/// In place of a CA file, the authorities that the system trusts.
pub const SYSTEM_ROOTS: &str = "system";

/// One side's settings, in PgBouncer's spelling. An empty string means the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// A file, or [`SYSTEM_ROOTS`].
    pub ca_file: Option<PathBuf>,
    pub crl_file: Option<PathBuf>,
    pub crl_dir: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub protocols: String,
    pub ciphers: String,
    pub tls13_ciphers: String,
    pub ecdhcurve: String,
    /// Leaves the host's name out of a handshake with a server.
    pub omit_sni: bool,
    /// Begins that handshake without asking first.
    pub is_direct: bool,
}

/// A setting that cannot be honoured.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {problem}")]
pub struct TlsError {
    /// The full name, such as `client_tls_key_file`.
    pub setting: String,
    pub problem: String,
}

/// Whom the connections face, which gives the settings their names.
#[derive(Clone, Copy)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn error(self, setting: &str, problem: impl ToString) -> TlsError {
        let side = match self {
            Self::Client => "client",
            Self::Server => "server",
        };
        TlsError { setting: format!("{side}_{setting}"), problem: problem.to_string() }
    }
}
