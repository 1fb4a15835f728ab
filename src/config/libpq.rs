//! What libpq adds to a URL about the safety of its connection: variables, and files in `~/.postgresql`.
//!
//! They fill what neither the URL nor lockkeeper's own settings say, and never weaken those.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};

use super::env::Environment;
use super::error::{ConfigError, Result};
use super::url::Url;
use super::{Config, DatabaseEntry, Settings, SslMode};

/// Each variable with its parameter. One that cannot be honoured is refused, as it is in a URL.
const VARIABLES: [(&str, &str); 17] = [
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCOMPRESSION", "sslcompression"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLSNI", "sslsni"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
];

/// Completes each database that came from a URL. Files are looked for now, and again at a reload.
pub(super) fn apply(config: &mut Config, environment: &Environment) -> Result<()> {
    for (name, entry) in &mut config.databases {
        let Some(given) = config.url_parameters.get(name) else { continue };
        let mut defaults = variables(given, environment)?;
        add_files(&mut defaults, entry, &config.settings, environment);
        merge(entry, defaults, &config.settings);
        if entry.sslrootcert.as_deref().is_some_and(is_system)
            && *entry.sslmode.get_or_insert(SslMode::VerifyFull) != SslMode::VerifyFull
        {
            return Err(ConfigError::new("sslrootcert=system needs sslmode=verify-full"));
        }
    }
    Ok(())
}

fn variables(given: &BTreeSet<String>, environment: &Environment) -> Result<DatabaseEntry> {
    let mut defaults = Url::default();
    for (variable, parameter) in VARIABLES.into_iter().filter(|(_, parameter)| !given.contains(*parameter)) {
        if let Some(value) = lookup(environment, variable) {
            let value = value.to_str().ok_or_else(|| ConfigError::new("the value is not UTF-8"));
            value.and_then(|value| defaults.set(parameter, value)).map_err(|error| error.at(variable))?;
        }
    }
    if lookup(environment, "PGREQUIRESSL").is_some_and(|value| value.as_encoded_bytes().starts_with(b"1")) {
        defaults.entry.sslmode.get_or_insert(SslMode::Require);
    }
    Ok(defaults.entry)
}

fn add_files(defaults: &mut DatabaseEntry, entry: &DatabaseEntry, settings: &Settings, environment: &Environment) {
    let home = lookup(environment, "HOME").map(PathBuf::from).or_else(|| Some(User::from_uid(geteuid()).ok()??.dir));
    let file = |name: &str| home.as_ref().map(|home| home.join(".postgresql").join(name));

    defaults.sslrootcert = defaults.sslrootcert.take().or(file("root.crt").filter(|path| path.exists()));
    let root = entry.sslrootcert.as_ref().or(settings.server_tls_ca_file.as_ref()).or(defaults.sslrootcert.as_ref());
    let names_lists = [&entry.sslcrl, &entry.sslcrldir, &defaults.sslcrl, &defaults.sslcrldir];
    if root.is_some_and(|root| !is_system(root)) && names_lists.iter().all(|path| path.is_none()) {
        defaults.sslcrl = file("root.crl").filter(|path| path.exists());
    }
    // Pointing PGSSLCERT at nothing is the usual way to keep an older libpq from sending a certificate.
    defaults.sslcert = defaults.sslcert.take().or(file("postgresql.crt")).filter(|path| path.exists());
    let has_certificate =
        [&entry.sslcert, &settings.server_tls_cert_file, &defaults.sslcert].iter().any(|path| path.is_some());
    defaults.sslkey = defaults.sslkey.take().or(file("postgresql.key")).filter(|_| has_certificate);
}

fn merge(entry: &mut DatabaseEntry, mut defaults: DatabaseEntry, settings: &Settings) {
    let global_mode = settings.server_tls_sslmode;
    if global_mode != SslMode::Prefer {
        defaults.sslmode = defaults.sslmode.map(|mode| mode.max(global_mode));
    }
    entry.sslmode = entry.sslmode.or(defaults.sslmode);
    // Under `require`, libpq would verify the server against its root file, so we do against ours.
    if settings.server_tls_ca_file.is_some() && defaults.sslrootcert.is_some() && entry.sslrootcert.is_none() {
        let is_system = defaults.sslrootcert.as_deref().is_some_and(is_system);
        match entry.sslmode.unwrap_or(global_mode) {
            _ if is_system => entry.sslmode = Some(SslMode::VerifyFull),
            SslMode::Require => entry.sslmode = Some(SslMode::VerifyCa),
            _ => {}
        }
    }
    for (own, global, default) in [
        (&mut entry.sslrootcert, &settings.server_tls_ca_file, defaults.sslrootcert),
        (&mut entry.sslcrl, &settings.server_tls_crl_file, defaults.sslcrl),
        (&mut entry.sslcrldir, &settings.server_tls_crl_dir, defaults.sslcrldir),
        (&mut entry.sslcert, &settings.server_tls_cert_file, defaults.sslcert),
        (&mut entry.sslkey, &settings.server_tls_key_file, defaults.sslkey),
    ] {
        if own.is_none() && global.is_none() {
            *own = default;
        }
    }
    entry.sslcertmode = entry.sslcertmode.or(defaults.sslcertmode);
    entry.target_session_attrs = entry.target_session_attrs.or(defaults.target_session_attrs);
    entry.sslsni = entry.sslsni.or(defaults.sslsni);
    entry.sslnegotiation = entry.sslnegotiation.or(defaults.sslnegotiation);
    entry.ssl_min_protocol_version = entry.ssl_min_protocol_version.or(defaults.ssl_min_protocol_version);
    entry.ssl_max_protocol_version = entry.ssl_max_protocol_version.or(defaults.ssl_max_protocol_version);
    entry.channel_binding = entry.channel_binding.or(defaults.channel_binding);
}

fn lookup<'a>(environment: &'a Environment, name: &str) -> Option<&'a OsStr> {
    environment.get(OsStr::new(name)).map(|value| value.as_os_str()).filter(|value| !value.is_empty())
}

fn is_system(root: &Path) -> bool {
    root == Path::new("system")
}
