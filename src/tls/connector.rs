//! TLS towards servers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::{InvalidDnsNameError, ServerName};
use rustls::sign::SingleCertAndKey;

use super::chain::Trust;
use super::options::{SYSTEM_ROOTS, Side};
use super::policy::Policy;
use super::revocation::RevocationList;
use super::verifier::ServerVerifier;
use super::{ALPN, Options, TlsError, files};

const NEEDS_OWN_AUTHORITY: &str = "verify-ca checks no host name, so with the system's authorities anyone's certificate \
    would pass; name the server's authority here or in sslrootcert, or use verify-full";

/// How much of a server's certificate is checked. That it holds the certificate's key always is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verify {
    None,
    /// The chain, as in `verify-ca`.
    Ca,
    /// The chain and the host name, as in `verify-full`.
    Full,
}

/// Equal for connectors made in this process from the same options and the same certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

#[derive(Clone, Debug)]
pub struct Connector {
    config: Arc<ClientConfig>,
    verify: Verify,
    is_direct: bool,
    fingerprint: Fingerprint,
}

impl PartialEq for Connector {
    fn eq(&self, other: &Connector) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Connector {
    /// Reads the files now; a reload makes a new connector.
    pub fn new(options: &Options, verify: Verify) -> Result<Self, TlsError> {
        let side = Side::Server;
        let Policy { provider, versions } = Policy::new(options, side)?;
        let identity = files::identity(options, side)?;
        let roots = match (verify, options.ca_file.as_deref()) {
            (Verify::None, None) => Vec::new(),
            // Unused, but a renewed file is a sign that the servers have changed.
            (Verify::None, path) => files::roots(path, side).unwrap_or_default(),
            (Verify::Ca, path) if path.is_none_or(|path| path == Path::new(SYSTEM_ROOTS)) => {
                return Err(side.error("tls_ca_file", NEEDS_OWN_AUTHORITY));
            }
            (_, path) => files::roots(path, side)?,
        };
        let lists = if verify == Verify::None { Vec::new() } else { files::revocation_lists(options, side)? };

        // The key need not be hashed: it cannot change unless its certificate does.
        let mut hasher = DefaultHasher::new();
        (options, verify, &roots, identity.as_ref().map(|identity| &identity.cert)).hash(&mut hasher);
        lists.iter().map(RevocationList::signature).collect::<Vec<_>>().hash(&mut hasher);

        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|error| side.error("tls_protocols", error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(ServerVerifier { trust: Trust::new(roots, lists), verify }));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.enable_sni = !options.omit_sni;
        config.resumption = Resumption::disabled();
        Ok(Self {
            config: Arc::new(config),
            verify,
            is_direct: options.is_direct,
            fingerprint: Fingerprint(hasher.finish()),
        })
    }

    pub fn config(&self) -> Arc<ClientConfig> {
        Arc::clone(&self.config)
    }

    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The name to connect under. A host that TLS cannot spell matters only if names are checked.
    pub fn server_name(&self, host: &str) -> Result<ServerName<'static>, InvalidDnsNameError> {
        match ServerName::try_from(host.to_owned()) {
            Err(_) if self.verify != Verify::Full => Ok(Ipv4Addr::UNSPECIFIED.into()),
            name => name,
        }
    }
}
