//! A configuration, with the password, rule and certificate files that it names loaded.
//! If any of them is bad there is no `Setup`, so a reload changes all or nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use crate::auth::{Credential, CredentialKind, FileError, Hba, IdentMaps, UserList};
use crate::config::{AuthType, Config, ConfigError, DatabaseEntry, Settings, SslMode};
use crate::tls::{Acceptor, ClientCerts, Connector, Options, TlsError, Verify};

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("TLS setup failed: {0}")]
    Tls(#[from] TlsError),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Debug)]
pub struct Setup {
    pub config: Arc<Config>,
    pub credentials: HashMap<String, Credential>,
    /// Under `md5`, an unknown user is asked for SCRAM if most known users would be.
    pub prefers_scram: bool,
    pub hba: Option<Hba>,
    pub acceptor: Option<Acceptor>,
    connectors: HashMap<(Options, Verify), Arc<Connector>>,
}

impl Setup {
    pub fn load(config: Config) -> Result<Setup, SetupError> {
        let settings = &config.settings;
        let file = settings.auth_file.as_deref().map(UserList::load).transpose()?;
        let mut credentials: HashMap<_, _> =
            file.iter().flat_map(UserList::iter).map(|(user, secret)| (user.to_owned(), secret.clone())).collect();
        for (user, entry) in &config.users {
            credentials
                .extend(entry.password.as_ref().map(|secret| (user.clone(), Credential::parse(secret.as_bytes()))));
        }
        let verifiers = credentials.values().filter(|secret| secret.kind() == CredentialKind::Scram).count();
        let mut connectors = HashMap::new();
        for key in config.databases.values().filter_map(|entry| server_tls(entry, settings)) {
            if let Entry::Vacant(entry) = connectors.entry(key) {
                let (options, verify) = entry.key();
                let connector = Connector::new(options, *verify)?;
                entry.insert(Arc::new(connector));
            }
        }
        Ok(Setup {
            prefers_scram: verifiers * 2 > credentials.len(),
            credentials,
            hba: (settings.auth_type == AuthType::Hba).then(|| hba(settings)).transpose()?,
            acceptor: acceptor(settings)?,
            connectors,
            config: Arc::new(config),
        })
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    pub fn connector(&self, entry: &DatabaseEntry) -> Option<Arc<Connector>> {
        self.connectors.get(&server_tls(entry, self.settings())?).cloned()
    }
}

fn hba(settings: &Settings) -> Result<Hba, SetupError> {
    let path = settings
        .auth_hba_file
        .as_deref()
        .ok_or_else(|| SetupError::Invalid("auth_type is hba, so auth_hba_file must be set".into()))?;
    let maps = settings.auth_ident_file.as_deref().map(IdentMaps::load).transpose()?.unwrap_or_default();
    Ok(Hba::load(path, &maps)?)
}

fn acceptor(settings: &Settings) -> Result<Option<Acceptor>, SetupError> {
    let client_certs = match settings.client_tls_sslmode {
        SslMode::Disable if settings.auth_type == AuthType::Cert => {
            return Err(SetupError::Invalid("auth_type is cert, so client_tls_sslmode must not be disable".into()));
        }
        SslMode::Disable => return Ok(None),
        SslMode::VerifyCa | SslMode::VerifyFull => ClientCerts::Required,
        _ if matches!(settings.auth_type, AuthType::Cert | AuthType::Hba) => ClientCerts::Optional,
        _ => ClientCerts::NotAsked,
    };
    let options = Options {
        ca_file: settings.client_tls_ca_file.clone(),
        cert_file: settings.client_tls_cert_file.clone(),
        key_file: settings.client_tls_key_file.clone(),
        protocols: settings.client_tls_protocols.clone(),
        ciphers: settings.client_tls_ciphers.clone(),
        tls13_ciphers: settings.client_tls13_ciphers.clone(),
        ecdhcurve: settings.client_tls_ecdhcurve.clone(),
    };
    Ok(Some(Acceptor::new(&options, client_certs)?))
}

fn server_tls(entry: &DatabaseEntry, settings: &Settings) -> Option<(Options, Verify)> {
    let verify = match entry.sslmode.unwrap_or(settings.server_tls_sslmode) {
        SslMode::Disable => return None,
        SslMode::VerifyFull => Verify::Full,
        SslMode::VerifyCa => Verify::Ca,
        // As in libpq.
        SslMode::Require if entry.sslrootcert.is_some() => Verify::Ca,
        _ => Verify::None,
    };
    let options = Options {
        ca_file: entry.sslrootcert.clone().or_else(|| settings.server_tls_ca_file.clone()),
        cert_file: entry.sslcert.clone().or_else(|| settings.server_tls_cert_file.clone()),
        key_file: entry.sslkey.clone().or_else(|| settings.server_tls_key_file.clone()),
        protocols: settings.server_tls_protocols.clone(),
        ciphers: settings.server_tls_ciphers.clone(),
        tls13_ciphers: settings.server_tls13_ciphers.clone(),
        ecdhcurve: String::new(),
    };
    Some((options, verify))
}
