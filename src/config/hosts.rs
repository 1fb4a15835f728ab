//! The servers behind a database, and what it wants of them.

use std::fmt;
use std::path::Path;

use super::syntax::{Kind, Plain, Syntax};
use super::{Config, DatabaseEntry, Dialect, LoadBalance, SessionAttrs};

const DEFAULT_PORT: u16 = 5432;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostName {
    /// A name, an address, or the directory of a Unix socket.
    pub host: String,
    pub port: u16,
}

/// Which hosts get a database's statements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostTarget {
    Only(SessionAttrs),
    /// The primary, unless there has never been one.
    PrimaryIfKnown,
    /// The primary, or any other while that is away.
    PrimaryIfUp,
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let HostName { host, port } = self;
        if host.parse::<std::net::Ipv6Addr>().is_ok() {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

impl Syntax<Vec<u16>> for Plain {
    const KIND: Kind = Kind::Ports;

    /// As in libpq, an empty item is the default.
    fn parse(text: &str) -> Option<Vec<u16>> {
        text.split(',')
            .map(str::trim)
            .map(|port| if port.is_empty() { Some(DEFAULT_PORT) } else { port.parse().ok() })
            .collect()
    }

    fn show(ports: &Vec<u16>) -> String {
        ports.iter().map(u16::to_string).collect::<Vec<_>>().join(",")
    }
}

impl DatabaseEntry {
    /// That of its first host.
    pub fn port(&self) -> u16 {
        self.port.first().copied().unwrap_or(DEFAULT_PORT)
    }

    pub fn load_balance(&self) -> LoadBalance {
        self.load_balance_hosts.unwrap_or(LoadBalance::RoundRobin)
    }
}

impl Config {
    /// An entry's hosts, never empty. With none given, the server's Unix socket is looked for in
    /// `unix_socket_dir`, as PgBouncer does, or else where PostgreSQL's packages put it.
    pub fn hosts(&self, entry: &DatabaseEntry) -> Vec<HostName> {
        let port = |index| entry.port.get(index).copied().unwrap_or(entry.port());
        if !entry.host.is_empty() {
            return entry
                .host
                .iter()
                .enumerate()
                .map(|(index, host)| HostName { host: host.clone(), port: port(index) })
                .collect();
        }
        let packaged = Path::new("/var/run/postgresql");
        let usual = if packaged.is_dir() { packaged } else { Path::new("/tmp") };
        vec![HostName {
            host: self.settings.unix_socket_dir.as_deref().unwrap_or(usual).display().to_string(),
            port: entry.port(),
        }]
    }

    /// The same, in the order of the first entry that lists just these, so that all of those give locks one home.
    pub fn hosts_for_locks(&self, entry: &DatabaseEntry) -> Vec<HostName> {
        let own = self.hosts(entry);
        let has_same = |other: &Vec<HostName>| {
            other.iter().all(|host| own.contains(host)) && own.iter().all(|host| other.contains(host))
        };
        let mut lists = self
            .databases
            .values()
            .filter(|other| own.len() > 1 && other.host.len() > 1)
            .map(|other| self.hosts(other));
        lists.find(has_same).unwrap_or_else(|| own.clone())
    }

    pub fn host_target(&self, entry: &DatabaseEntry) -> HostTarget {
        match (entry.target_session_attrs, self.dialect, entry.load_balance()) {
            (Some(attrs), ..) => HostTarget::Only(attrs),
            (None, Dialect::Native, _) => HostTarget::PrimaryIfKnown,
            (None, Dialect::Ini, LoadBalance::RoundRobin) => HostTarget::Only(SessionAttrs::Any),
            (None, Dialect::Ini, LoadBalance::Disable) => HostTarget::PrimaryIfUp,
        }
    }
}
