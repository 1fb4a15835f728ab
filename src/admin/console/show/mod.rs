//! The subjects of `SHOW`. Those that PgBouncer has keep its columns, their order and their types.

mod configuration;
mod locks;
mod process;
mod sockets;
mod traffic;

use bytes::BytesMut;

use super::command::USAGE;
use super::table::Table;
use super::{known_database, list};
use crate::proxy::Proxy;
use crate::wire::Report;

macro_rules! subjects {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Subject {
            $($variant,)+
            /// A session setting that drivers ask about or set. On the console it has one value.
            Fixed { name: &'static str, value: &'static str },
        }

        const SUBJECTS: &[(&str, Subject)] = &[$(($name, Subject::$variant)),+];
    };
}

subjects! {
    Locks = "LOCKS", Pins = "PINS", Channels = "CHANNELS", LockEvents = "LOCK_EVENTS", Detection = "DETECTION",
    Counters = "COUNTERS", Hosts = "HOSTS", OldProcesses = "OLD_PROCESSES",
    Pools = "POOLS", Clients = "CLIENTS", Servers = "SERVERS", Sockets = "SOCKETS", ActiveSockets = "ACTIVE_SOCKETS",
    Stats = "STATS", StatsTotals = "STATS_TOTALS", StatsAverages = "STATS_AVERAGES", Totals = "TOTALS",
    Config = "CONFIG", Databases = "DATABASES", Users = "USERS", Peers = "PEERS", PeerPools = "PEER_POOLS",
    Lists = "LISTS", State = "STATE", Mem = "MEM", DnsHosts = "DNS_HOSTS", DnsZones = "DNS_ZONES",
    Version = "VERSION", Help = "HELP",
}

const FIXED: [(&str, &str); 6] = [
    ("client_encoding", "UTF-8"),
    ("datestyle", "ISO"),
    ("default_transaction_isolation", "read committed"),
    ("extra_float_digits", "1"),
    ("standard_conforming_strings", "on"),
    ("timezone", "GMT"),
];

const VERSION: &str = concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION"));

impl Subject {
    pub fn find(wanted: &str) -> Option<Subject> {
        let fixed = FIXED.map(|(name, value)| (name, Subject::Fixed { name, value }));
        SUBJECTS.iter().chain(&fixed).find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|&(_, subject)| subject)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        SUBJECTS.iter().map(|&(name, _)| name)
    }
}

pub async fn run(proxy: &Proxy, subject: Subject, database: Option<&str>, out: &mut BytesMut) -> Result<(), Report> {
    let pooler = &proxy.pooler;
    match subject {
        Subject::Locks => {
            let database = database.map(|name| known_database(pooler, name)).transpose()?;
            locks::locks(pooler, database.as_ref(), out).await;
        }
        Subject::Pins => locks::pins(pooler, out),
        Subject::Channels => traffic::channels(pooler, out),
        Subject::LockEvents => locks::events(pooler, out),
        Subject::Detection => locks::detection(pooler, out),
        Subject::Counters => traffic::counters(pooler, out),
        Subject::Pools => traffic::pools(pooler, out),
        Subject::Stats => traffic::stats(pooler, out),
        Subject::StatsTotals => traffic::stats_totals(pooler, out),
        Subject::StatsAverages => traffic::stats_averages(pooler, out),
        Subject::Totals => traffic::totals(pooler, out),
        Subject::Clients => sockets::clients(pooler, out),
        Subject::Servers => sockets::servers(pooler, out),
        Subject::Sockets => sockets::both(pooler, false, out),
        Subject::ActiveSockets => sockets::both(pooler, true, out),
        Subject::Config => configuration::settings(pooler, out),
        Subject::Databases => configuration::databases(pooler, out),
        Subject::OldProcesses => process::old_processes(proxy, out),
        Subject::Hosts => configuration::hosts(pooler, out),
        Subject::Users => configuration::users(pooler, out),
        Subject::Peers => configuration::peers(pooler, out),
        Subject::PeerPools => process::peer_pools(proxy, out),
        Subject::Lists => process::lists(proxy, out),
        Subject::State => process::state(pooler, out),
        Subject::Mem => process::memory(pooler, out),
        Subject::DnsHosts => process::dns_hosts(pooler, out),
        Subject::DnsZones => process::dns_zones(out),
        Subject::Version => Table::of(&[VERSION]).column("version", |version| version).put(out),
        Subject::Fixed { name, value } => Table::of(&[value]).column(name, |value| value).put(out),
        Subject::Help => help().put(out),
    }
    Ok(())
}

fn help() -> Report {
    let commands = USAGE.map(|(name, arguments)| format!("  {name} {arguments}").trim_end().to_owned()).join("\n");
    let names: Vec<_> = Subject::names().map(|name| if name == "LOCKS" { "LOCKS [database]" } else { name }).collect();
    let subjects: Vec<_> = names.chunks(5).map(list).collect();
    Report::notice(format!("Console usage\n{commands}\nSubjects of SHOW\n  {}", subjects.join(",\n  ")))
}
