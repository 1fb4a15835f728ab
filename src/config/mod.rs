//! Configuration: what a TOML file, a pgbouncer.ini or a URL says, checked and typed.
//!
//! A [`Source`] loads a [`Config`]. A `Config` is a value: `SET` and `RELOAD` make a new one, so a
//! refused change leaves the running one as it was.

mod conninfo;
mod entries;
mod env;
mod error;
mod exposure;
mod hosts;
mod ini;
mod ini_numbers;
mod key;
mod keywords;
mod libpq;
mod limits;
mod reference;
mod secret;
mod settings;
mod source;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod toml;
mod url;
mod url_mode;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use entries::{DatabaseEntry, PeerEntry, UserEntry};
pub use error::ConfigError;
use error::Result;
use exposure::ListenChoice;
pub use exposure::keeps_out;
pub use hosts::{HostName, HostTarget};
pub use keywords::{
    AuthType, ChannelBinding, LoadBalance, LockDetection, LogFormat, PoolMode, SessionAttrs, SslCertMode, SslMode,
    SslNegotiation, SyslogFacility, TlsVersion,
};
pub use limits::Limits;
pub use reference::reference;
pub use secret::Secret;
pub use settings::Settings;
pub use source::{Listen, Origin, Overrides, Source};
pub use table::Dialect;

/// The name of the entry that serves every database without one of its own.
pub const FALLBACK_DATABASE: &str = "*";

/// The console's name, which no entry may take.
const RESERVED_DATABASE: &str = "pgbouncer";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    pub settings: Settings,
    pub databases: BTreeMap<String, DatabaseEntry>,
    pub users: BTreeMap<String, UserEntry>,
    pub peers: BTreeMap<u16, PeerEntry>,
    /// The file that this was read from, if any.
    pub path: Option<PathBuf>,
    pub dialect: Dialect,
    /// The values given to keys that have no effect, kept for `SHOW CONFIG`.
    no_effect: BTreeMap<&'static str, String>,
    from_url: bool,
    /// For each database that came from a URL, the parameters that it was given.
    url_parameters: BTreeMap<String, BTreeSet<String>>,
    listen_choice: ListenChoice,
    /// `None` until the start. `SET` and `RELOAD` pass it on, so that a file caught half written can be told.
    pub auth_file_seen: Option<AuthFileSeen>,
}

/// What `auth_file` was like when it was last read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AuthFileSeen {
    pub had_users: bool,
    /// Identifies a fault that was put up with.
    pub flaw: Option<u64>,
}

/// One row of `SHOW CONFIG`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    pub key: &'static str,
    pub value: String,
    pub default: &'static str,
    pub changeable: bool,
}

impl Config {
    /// The console's `SET`: a copy with one global setting changed.
    pub fn set(&self, key: &str, value: &str) -> Result<Config> {
        let key = key.to_ascii_lowercase();
        if self.rows().iter().any(|row| row.key == key && !row.changeable) {
            return Err(ConfigError::new(format!("{key} cannot be changed without a restart")));
        }
        let mut changed = self.clone();
        changed.assign(&key, value)?;
        changed.check()?;
        Ok(changed)
    }

    /// Every global setting, in alphabetical order.
    pub fn rows(&self) -> Vec<Row> {
        let working = settings::all().map(|setting| Row {
            key: setting.key.name,
            value: (setting.show)(&self.settings),
            default: setting.default_in(self.dialect),
            changeable: setting.reloadable,
        });
        let no_effect = settings::NO_EFFECT.iter().map(|setting| Row {
            key: setting.name,
            value: self.no_effect.get(setting.name).map_or(setting.default, String::as_str).to_owned(),
            default: setting.default,
            changeable: setting.reloadable,
        });
        let mut rows: Vec<Row> = working.chain(no_effect).collect();
        rows.sort_by_key(|row| row.key);
        rows
    }

    /// The keys that were set but tune something that lockkeeper does not have, once each.
    pub fn no_effect_keys(&self) -> impl Iterator<Item = &'static str> {
        self.no_effect.keys().copied()
    }

    /// The entry that serves a database: its own, or else the fallback.
    pub fn database(&self, name: &str) -> Option<&DatabaseEntry> {
        self.databases.get(name).or_else(|| self.databases.get(FALLBACK_DATABASE))
    }

    /// Restores the running value of each setting that needs a restart, and names those that differed.
    fn keep_fixed(&mut self, running: &Config) -> Vec<&'static str> {
        if self.settings.listen_addr != running.settings.listen_addr {
            self.listen_choice = running.listen_choice;
        }
        let mut kept = Vec::new();
        for setting in settings::all().filter(|setting| !setting.reloadable) {
            if (setting.show)(&self.settings) != (setting.show)(&running.settings) {
                (setting.copy)(&running.settings, &mut self.settings);
                kept.push(setting.key.name);
            }
        }
        kept
    }

    /// Sets one global setting. Every source goes through here.
    fn assign(&mut self, key: &str, value: &str) -> Result<()> {
        let known = settings::find(key);
        let in_ini = known.filter(|_| self.dialect == Dialect::Ini);
        let respelled = in_ini.and_then(|setting| ini_numbers::setting(key, setting.key.kind, value));
        let value = respelled.as_deref().unwrap_or(value);
        if key == "listen_addr" {
            self.listen_choice = ListenChoice::Operator;
        }
        if let Some(reason) = refusal(key, value) {
            return Err(ConfigError::new(reason));
        }
        if let Some(setting) = known {
            setting.key.set(&mut self.settings, value)?;
            // PgBouncer takes 777 for a decimal number. Elsewhere it can only be a slip.
            if self.dialect == Dialect::Native && self.settings.unix_socket_mode > 0o777 {
                return Err(ConfigError::invalid(key, value, &setting.key.kind.to_string()));
            }
            return Ok(());
        }
        let setting =
            settings::find_no_effect(key).ok_or_else(|| ConfigError::unknown("setting", key, settings::names()))?;
        self.no_effect.insert(setting.name, value.to_owned());
        Ok(())
    }

    fn add_database(&mut self, name: &str, entry: DatabaseEntry) -> Result<()> {
        if name == RESERVED_DATABASE {
            return Err(ConfigError::new("the database name \"pgbouncer\" is reserved for the console"));
        }
        entry.port.iter().try_for_each(|port| check_port(Some(*port)))?;
        let (hosts, ports) = (entry.host.len().max(1), entry.port.len());
        if ports > 1 && ports != hosts {
            let noun = if hosts == 1 { "host" } else { "hosts" };
            return Err(ConfigError::new(format!(
                "there are {ports} ports for {hosts} {noun}; give one for all, or one for each"
            )));
        }
        self.databases.insert(name.to_owned(), entry);
        Ok(())
    }

    fn add_peer(&mut self, id: &str, entry: PeerEntry) -> Result<()> {
        let number = id.parse().ok().filter(|id| *id > 0);
        let id = number.ok_or_else(|| ConfigError::invalid("a peer's id", id, "a number from 1 to 65535"))?;
        if entry.host.is_none() {
            return Err(ConfigError::new(format!("peer {id} needs a host")));
        }
        check_port(entry.port)?;
        self.peers.insert(id, entry);
        Ok(())
    }

    /// The rules that span several settings.
    fn check(&self) -> Result<()> {
        for entry in self.databases.values() {
            entry.check(self.settings.server_tls_sslmode)?;
        }
        if self.from_url {
            url_mode::check(self)?;
        }
        exposure::check(self)
    }
}

/// Values that are well formed, but that cannot be honoured and would be unsafe to ignore.
fn refusal(key: &str, value: &str) -> Option<&'static str> {
    match key {
        "auth_type" if value.eq_ignore_ascii_case("pam") || value.eq_ignore_ascii_case("ldap") => {
            Some("auth_type pam and ldap are not supported; use scram-sha-256, cert or hba")
        }
        "auth_ldap_options" if !value.is_empty() => Some("LDAP is not supported; remove auth_ldap_options"),
        "auth_dbname" if value == RESERVED_DATABASE => {
            Some("cannot use the reserved \"pgbouncer\" database as an auth_dbname")
        }
        "scram_iterations" if !value.parse::<i32>().is_ok_and(|rounds| rounds > 0) => {
            Some("scram_iterations must be a whole number from 1 to 2147483647")
        }
        _ => None,
    }
}

fn check_port(port: Option<u16>) -> Result<()> {
    if port == Some(0) { Err(ConfigError::invalid("port", "0", "a number from 1 to 65535")) } else { Ok(()) }
}
