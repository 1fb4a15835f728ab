//! A configuration, with the password, rule and certificate files that it names loaded.
//! If any of them is bad there is no `Setup`, so a reload changes all or nothing.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use crate::auth::{Credential, CredentialKind, FileError, Hba, IdentMaps, UserList};
use crate::config::{
    AuthFileSeen, AuthType, Config, ConfigError, DatabaseEntry, Dialect, Settings, SslCertMode, SslMode,
    SslNegotiation, TlsVersion,
};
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
    pub fn load(mut config: Config) -> Result<Setup, SetupError> {
        let (file, seen) = user_list(&config)?;
        config.auth_file_seen = Some(seen);
        let settings = &config.settings;
        let mut credentials: HashMap<_, _> =
            file.iter().map(|(user, secret)| (user.to_owned(), secret.clone())).collect();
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

/// A start puts up with a flawed file where PgBouncer would still serve someone. Later, only that same flaw
/// is put up with: another is most likely a file caught half written, which would lock its users out.
fn user_list(config: &Config) -> Result<(UserList, AuthFileSeen), SetupError> {
    let settings = &config.settings;
    let Some(path) = &settings.auth_file else { return Ok(Default::default()) };
    let (users, flaw) = UserList::load(path);
    let seen = AuthFileSeen { had_users: !users.is_empty(), flaw: flaw.as_ref().map(|flaw| flaw.id) };
    if let Some(flaw) = flaw {
        let has_users = !users.is_empty()
            || !config.users.is_empty()
            || settings.auth_user.is_some()
            || config.databases.values().any(|entry| entry.auth_user.is_some());
        let can_serve = settings.auth_type == AuthType::Any || (config.dialect == Dialect::Ini && has_users);
        let is_new = config.auth_file_seen.is_some_and(|before| before.flaw != seen.flaw);
        if is_new || !can_serve {
            return Err(flaw.error.into());
        }
        tracing::warn!("{}; going on without the users that auth_file may have from there on", flaw.error);
    } else if users.is_empty()
        && config.auth_file_seen.is_some_and(|before| before.had_users)
        && path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
    {
        let advice = "if it is to have no users, leave a comment line in it";
        return Err(SetupError::Invalid(format!("{} is empty, as if half written; {advice}", path.display())));
    }
    Ok((users, seen))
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
        crl_file: settings.client_tls_crl_file.clone(),
        crl_dir: settings.client_tls_crl_dir.clone(),
        cert_file: settings.client_tls_cert_file.clone(),
        key_file: settings.client_tls_key_file.clone(),
        protocols: settings.client_tls_protocols.clone(),
        ciphers: settings.client_tls_ciphers.clone(),
        tls13_ciphers: settings.client_tls13_ciphers.clone(),
        ecdhcurve: settings.client_tls_ecdhcurve.clone(),
        ..Options::default()
    };
    Ok(Some(Acceptor::new(&options, client_certs)?))
}

fn server_tls(entry: &DatabaseEntry, settings: &Settings) -> Option<(Options, Verify)> {
    let verify = match entry.sslmode.unwrap_or(settings.server_tls_sslmode) {
        _ if !entry.uses_tcp() => return None,
        SslMode::Disable => return None,
        SslMode::VerifyFull => Verify::Full,
        SslMode::VerifyCa => Verify::Ca,
        // As in libpq.
        SslMode::Require if entry.sslrootcert.is_some() => Verify::Ca,
        _ => Verify::None,
    };
    let file = |own: &Option<PathBuf>, global: &Option<PathBuf>| own.as_ref().or(global.as_ref()).cloned();
    let shows_certificate = entry.sslcertmode != Some(SslCertMode::Disable);
    let ban = match (entry.ssl_min_protocol_version, entry.ssl_max_protocol_version) {
        (Some(TlsVersion::V1_3), _) => ",!tlsv1.2",
        (_, Some(TlsVersion::V1_2)) => ",!tlsv1.3",
        _ => "",
    };
    let options = Options {
        ca_file: file(&entry.sslrootcert, &settings.server_tls_ca_file),
        crl_file: file(&entry.sslcrl, &settings.server_tls_crl_file),
        crl_dir: file(&entry.sslcrldir, &settings.server_tls_crl_dir),
        cert_file: file(&entry.sslcert, &settings.server_tls_cert_file).filter(|_| shows_certificate),
        key_file: file(&entry.sslkey, &settings.server_tls_key_file).filter(|_| shows_certificate),
        protocols: format!("{}{ban}", settings.server_tls_protocols),
        ciphers: settings.server_tls_ciphers.clone(),
        tls13_ciphers: settings.server_tls13_ciphers.clone(),
        ecdhcurve: String::new(),
        omit_sni: entry.sslsni == Some(false),
        is_direct: entry.sslnegotiation == Some(SslNegotiation::Direct),
    };
    Some((options, verify))
}
