//! What a server says of itself: which one it is, and its part in replication.

use std::net::SocketAddr;
use std::time::Duration;

use super::room::IDENTITY;
use super::{Backend, QueryError};
use crate::catalog::PRELUDE;
use crate::net::Address;
use crate::saved;
use crate::session::READ_COMMITTED;

const ROLE: &str = "pg_is_in_recovery(), current_setting('default_transaction_read_only')::bool, \
    host(inet_server_addr()), inet_server_port()";
/// Some services forbid these. A primary's checkpoint has its old timeline for a while after a promotion.
const HISTORY: &str = "SELECT system_identifier, \
    CASE WHEN pg_is_in_recovery() \
        THEN to_hex(greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline)) \
        ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END, \
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0', \
    (SELECT pg_last_wal_receive_lsn() - '0/0' FROM pg_stat_wal_receiver), \
    extract(epoch FROM now() - pg_last_xact_replay_timestamp()), NULL \
    FROM pg_control_system()";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    /// As in [`Room`](super::Room). A restart changes it.
    pub identity: Vec<u8>,
    pub is_standby: bool,
    /// Whether a session's transactions are, unless it says otherwise.
    pub is_read_only: bool,
    /// It was reached at another address than its own, so what lies between could come to lead elsewhere.
    pub is_forwarded: bool,
    pub history: Option<History>,
}

/// Where a server stands in the write-ahead log.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct History {
    /// Copies of one cluster share it, and only their timelines can be compared.
    pub system: i64,
    pub timeline: u32,
    /// How far it has written, or replayed.
    pub position: u64,
    /// How far a standby has received, while it streams.
    pub received: Option<u64>,
    /// The age of the last commit that a standby has replayed.
    pub replay_age: Option<Duration>,
}

fn parse<T: std::str::FromStr>(column: &[u8]) -> Option<T> {
    str::from_utf8(column).ok()?.parse().ok()
}

impl Status {
    /// What is unable to say is taken for a primary.
    pub async fn read(backend: &mut Backend, with_history: bool) -> Result<Status, QueryError> {
        let address = backend.key.endpoint.address.clone();
        let mut status = Status { identity: address.to_string().into(), ..Status::default() };
        let history = if with_history { HISTORY } else { "" };
        let sql = format!("{READ_COMMITTED}{PRELUDE}SELECT {IDENTITY}, {ROLE}; {history}");
        match backend.query(&sql, |row| _ = status.add(row, &address)).await {
            Err(error) if !error.is_lasting() => Err(error),
            _ => Ok(status),
        }
    }

    fn add(&mut self, row: &[&[u8]], dialed: &Address) -> Option<()> {
        match *row {
            [identity, is_standby, is_read_only, address, port] => {
                self.identity = identity.into();
                self.is_standby = is_standby == b"t";
                self.is_read_only = self.is_standby || is_read_only == b"t";
                let own = parse(address).zip(parse(port)).map(|(ip, port)| Address::Tcp(SocketAddr::new(ip, port)));
                self.is_forwarded =
                    dialed.ip().is_some() && own.is_none_or(|own| own.host_and_port() != dialed.host_and_port());
            }
            [system, timeline, position, received, replay_age, _] => {
                self.history = Some(History {
                    system: parse(system)?,
                    timeline: u32::from_str_radix(str::from_utf8(timeline).ok()?, 16).ok()?,
                    position: parse(position)?,
                    received: parse(received),
                    replay_age: parse(replay_age)
                        .and_then(|seconds: f64| Duration::try_from_secs_f64(seconds.max(0.0)).ok()),
                });
            }
            _ => {}
        }
        Some(())
    }

    /// Whether it has gone on from a promotion that `other` knows nothing of.
    pub fn is_later_than(&self, other: &Status) -> bool {
        self.history
            .zip(other.history)
            .is_some_and(|(own, other)| own.system == other.system && own.timeline > other.timeline)
    }

    pub fn timeline(&self) -> Option<u32> {
        self.history.map(|history| history.timeline)
    }
}

impl Status {
    pub fn save(&self) -> saved::ServerStatus {
        let Status { is_standby, is_read_only, is_forwarded, .. } = *self;
        let history = self.history.map(|history| (history.system, history.timeline));
        saved::ServerStatus { identity: saved::bytes(&self.identity), is_standby, is_read_only, is_forwarded, history }
    }

    pub fn load(saved: &saved::ServerStatus) -> Status {
        let saved::ServerStatus { is_standby, is_read_only, is_forwarded, .. } = *saved;
        let history = saved.history.map(|(system, timeline)| History { system, timeline, ..History::default() });
        Status { identity: saved.identity.to_vec(), is_standby, is_read_only, is_forwarded, history }
    }
}
