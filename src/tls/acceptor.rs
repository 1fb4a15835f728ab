//! TLS towards clients.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;

use super::chain::Trust;
use super::options::Side;
use super::policy::Policy;
use super::verifier::ClientVerifier;
use super::{ALPN, Options, TlsError, end_point_hash, files};

/// Whether clients are asked for a certificate. One that is sent is always verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCerts {
    NotAsked,
    /// With no `ca_file` to check against, the same as `NotAsked`.
    Optional,
    Required,
}

#[derive(Clone, Debug)]
pub struct Acceptor {
    config: Arc<ServerConfig>,
    end_point: Option<Vec<u8>>,
}

impl Acceptor {
    /// Reads the files now; a reload makes a new acceptor.
    pub fn new(options: &Options, client_certs: ClientCerts) -> Result<Self, TlsError> {
        let side = Side::Client;
        let Policy { provider, versions } = Policy::new(options, side)?;
        let identity = files::identity(options, side)?
            .ok_or_else(|| side.error("tls_cert_file", "must be set for clients to use TLS"))?;
        let end_point = identity.cert.first().and_then(|certificate| end_point_hash(certificate));

        let builder = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|error| side.error("tls_protocols", error))?;
        let builder = match (client_certs, &options.ca_file) {
            (_, None) if options.crl_file.is_some() || options.crl_dir.is_some() => {
                return Err(side.error("tls_ca_file", "must be set along with revocation lists"));
            }
            (ClientCerts::NotAsked, _) | (ClientCerts::Optional, None) => builder.with_no_client_auth(),
            // Defaulting to the system's roots would let any public CA name our users.
            (ClientCerts::Required, None) => {
                return Err(side.error("tls_ca_file", "must be set for client certificates to be verified"));
            }
            (_, Some(path)) => {
                let trust = Trust::new(files::roots(Some(path), side)?, files::revocation_lists(options, side)?);
                builder.with_client_cert_verifier(Arc::new(ClientVerifier::new(trust, client_certs)))
            }
        };

        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.ignore_client_order = true;
        // PostgreSQL's clients do not resume sessions.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), end_point })
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.config)
    }

    /// Our certificate's hash for SCRAM channel binding, if its signature algorithm defines one.
    pub fn end_point(&self) -> Option<&[u8]> {
        self.end_point.as_deref()
    }
}
