//! The tables of keys for one database, one user and one peer. An unset key inherits.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Secret;
use super::error::{ConfigError, Result};
use super::key::{Key, key};
use super::keywords::{
    ChannelBinding, LoadBalance, PoolMode, SessionAttrs, SslCertMode, SslMode, SslNegotiation, TlsVersion,
};
use super::limits::PinLimit;
use super::syntax::Plain;

pub(super) trait Entry: Default + 'static {
    const WHAT: &'static str;
    const KEYS: &'static [Key<Self>];

    fn key(name: &str) -> Result<&'static Key<Self>> {
        // PgBouncer's older spelling.
        let name = if name == "reserve_pool" { "reserve_pool_size" } else { name };
        let unknown = || ConfigError::unknown(Self::WHAT, name, Self::KEYS.iter().map(|key| key.name));
        Self::KEYS.iter().find(|key| key.name == name).ok_or_else(unknown)
    }
}

macro_rules! entries {
    ($(#[doc = $about:literal] $entry:ident, $what:literal {$(#[doc = $doc:literal] $name:ident: $type:ty,)+})+) => {$(
        #[doc = $about]
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $entry {
            $(#[doc = $doc] pub $name: $type,)+
        }

        impl Entry for $entry {
            const WHAT: &'static str = $what;
            const KEYS: &'static [Key<Self>] = &[$(key!($name, $type, Plain, $doc)),+];
        }
    )+};
}

entries! {
    /// A database that clients can ask for, and the server behind it.
    DatabaseEntry, "database key" {
        /// Host names, addresses or Unix socket directories; by default, the local Unix socket.
        host: Vec<String>,
        /// The server's port, or one for each host; by default, 5432.
        port: Vec<u16>,
        /// The database's name on the server; by default, the name that the client asked for.
        dbname: Option<String>,
        /// The role for every backend; by default, the client's own.
        user: Option<String>,
        /// That role's password; by default, the one on file for it.
        password: Option<Secret>,
        /// Of the hosts that suit, `round-robin`, the default, takes each in turn, and `disable` the first.
        load_balance_hosts: Option<LoadBalance>,
        /// Which hosts suit, as in libpq; see [Failover](failover.md#choosing-hosts) for the default.
        target_session_attrs: Option<SessionAttrs>,
        /// Replaces the global setting.
        max_replica_lag: Option<Duration>,
        /// Replaces the global setting.
        failover_timeout: Option<Duration>,
        /// Replaces `server_tls_sslmode`.
        sslmode: Option<SslMode>,
        /// Replaces `server_tls_ca_file`; `system` means the system's authorities.
        sslrootcert: Option<PathBuf>,
        /// Replaces `server_tls_crl_file`.
        sslcrl: Option<PathBuf>,
        /// Replaces `server_tls_crl_dir`.
        sslcrldir: Option<PathBuf>,
        /// Replaces `server_tls_cert_file`.
        sslcert: Option<PathBuf>,
        /// Replaces `server_tls_key_file`.
        sslkey: Option<PathBuf>,
        /// `disable` shows the server no certificate, whatever is set.
        sslcertmode: Option<SslCertMode>,
        /// Whether the handshake names the host; by default, it does.
        sslsni: Option<bool>,
        /// `direct` saves a round trip, and needs PostgreSQL 17 and an `sslmode` of `require` or above.
        sslnegotiation: Option<SslNegotiation>,
        /// Narrows `server_tls_protocols`.
        ssl_min_protocol_version: Option<TlsVersion>,
        /// Narrows `server_tls_protocols`.
        ssl_max_protocol_version: Option<TlsVersion>,
        /// As in libpq; by default, `prefer`.
        channel_binding: Option<ChannelBinding>,
        /// Sent in each backend's start-up packet.
        options: Option<String>,
        /// Sent in each backend's start-up packet.
        application_name: Option<String>,
        /// Sent in each backend's start-up packet.
        client_encoding: Option<String>,
        /// Sent in each backend's start-up packet.
        datestyle: Option<String>,
        /// Sent in each backend's start-up packet.
        timezone: Option<String>,
        /// Runs on each new backend.
        connect_query: Option<String>,
        /// Replaces the global setting.
        auth_user: Option<String>,
        /// Replaces the global setting.
        auth_query: Option<String>,
        /// Replaces the global setting.
        auth_dbname: Option<String>,
        /// Replaces the global setting.
        pool_mode: Option<PoolMode>,
        /// Replaces `default_pool_size`.
        pool_size: Option<usize>,
        /// Replaces the global setting.
        min_pool_size: Option<usize>,
        /// Replaces the global setting. Also spelled `reserve_pool`.
        reserve_pool_size: Option<usize>,
        /// Replaces the global setting, unless 0.
        max_db_connections: Option<usize>,
        /// Replaces the global setting, unless 0.
        max_db_client_connections: Option<usize>,
        /// Replaces the global setting.
        max_pinned_connections: Option<PinLimit>,
        /// Replaces the global setting, unless 0.
        server_lifetime: Option<Duration>,
        /// Replaces the global setting.
        query_wait_timeout: Option<Duration>,
        /// Replaces the global setting.
        lock_hold_warning: Option<Duration>,
        /// Replaces the global setting.
        lock_hold_timeout: Option<Duration>,
        /// Replaces the global setting.
        lock_idle_timeout: Option<Duration>,
    }

    /// What is particular to one user.
    UserEntry, "user key" {
        /// The password, MD5 hash or SCRAM verifier, in place of a line in `auth_file`.
        password: Option<Secret>,
        /// For backends of this role.
        pool_mode: Option<PoolMode>,
        /// For backends of this role.
        pool_size: Option<usize>,
        /// For backends of this role.
        reserve_pool_size: Option<usize>,
        /// For backends of this role, unless 0.
        max_user_connections: Option<usize>,
        /// For backends of this role, unless 0.
        query_timeout: Option<Duration>,
        /// For backends of this role, unless 0.
        idle_transaction_timeout: Option<Duration>,
        /// For backends of this role, unless 0.
        transaction_timeout: Option<Duration>,
        /// For clients that log in by this name, unless 0.
        max_user_client_connections: Option<usize>,
        /// For clients that log in by this name, unless 0.
        client_idle_timeout: Option<Duration>,
        /// For clients that log in by this name.
        query_wait_timeout: Option<Duration>,
        /// For clients that log in by this name.
        lock_hold_warning: Option<Duration>,
        /// For clients that log in by this name.
        lock_hold_timeout: Option<Duration>,
        /// For clients that log in by this name.
        lock_idle_timeout: Option<Duration>,
    }

    /// Another lockkeeper behind the same address, to which cancels are forwarded.
    PeerEntry, "peer key" {
        /// Its host name, address or Unix socket directory. Required.
        host: Option<String>,
        /// Its port; by default, 6432.
        port: Option<u16>,
        /// Cancels in flight to it at one time; by default, `default_pool_size`.
        pool_size: Option<usize>,
    }
}

impl DatabaseEntry {
    /// Whether any of its hosts is reached over TCP, and so may use TLS.
    pub fn uses_tcp(&self) -> bool {
        self.host.iter().any(|host| !host.starts_with(['/', '@']))
    }

    /// Options and queries are left out, since they may rightly speak of a password.
    fn check_no_stray_password(&self) -> Result<()> {
        let names = [
            ("dbname", &self.dbname),
            ("user", &self.user),
            ("application_name", &self.application_name),
            ("client_encoding", &self.client_encoding),
            ("datestyle", &self.datestyle),
            ("timezone", &self.timezone),
            ("auth_user", &self.auth_user),
            ("auth_dbname", &self.auth_dbname),
        ];
        let files = [
            ("sslrootcert", &self.sslrootcert),
            ("sslcrl", &self.sslcrl),
            ("sslcrldir", &self.sslcrldir),
            ("sslcert", &self.sslcert),
            ("sslkey", &self.sslkey),
        ];
        let hosts = self.host.iter().map(|host| ("host", Some(host.as_str())));
        let names = names.map(|(key, name)| (key, name.as_deref()));
        let files = files.map(|(key, file)| (key, file.as_deref().and_then(Path::to_str)));
        for (key, value) in hosts.chain(names).chain(files) {
            if value.is_some_and(seems_to_hold_password) {
                let advice = "give password as a key of its own, after a space in an ini file";
                return Err(ConfigError::new(format!(
                    "a password seems to have run into a database's {key}; {advice}"
                )));
            }
        }
        Ok(())
    }

    /// The rules that span several of its keys.
    pub(super) fn check(&self, global_mode: SslMode) -> Result<()> {
        self.check_no_stray_password()?;
        let lowest = self.ssl_min_protocol_version.unwrap_or(TlsVersion::V1_2).max(TlsVersion::V1_2);
        if self.ssl_max_protocol_version.is_some_and(|highest| highest < lowest) {
            return Err(ConfigError::new(format!("ssl_max_protocol_version must be at least {lowest}")));
        }
        let is_optional = self.sslmode.unwrap_or(global_mode) < SslMode::Require;
        if self.sslnegotiation == Some(SslNegotiation::Direct) && is_optional {
            return Err(ConfigError::new("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full"));
        }
        Ok(())
    }
}

impl PeerEntry {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(6432)
    }
}

/// After a wrong separator, a password would end up in a host, database or file name, and those are logged.
pub(super) fn seems_to_hold_password(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let Some((keys, _)) = value.rsplit_once('=') else { return false };
    keys.split('=').map(str::trim_end).any(|key| {
        // The short spellings also end other words, such as "bypass".
        let word = key.rsplit(|c: char| !c.is_ascii_alphabetic()).next();
        key.ends_with("password") || key.ends_with("passwd") || matches!(word, Some("pass" | "pwd"))
    })
}
