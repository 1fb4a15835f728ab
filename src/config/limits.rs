//! The values in force for one pool: the user's, else the database's, else the global ones.

use std::time::Duration;

use super::syntax::{Kind, Plain, Syntax};
use super::{Config, DatabaseEntry, PoolMode, UserEntry};

/// `max_pinned_connections`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PinLimit {
    /// The room that the server has.
    Auto,
    Number(usize),
}

impl PinLimit {
    pub fn number(self) -> Option<usize> {
        if let PinLimit::Number(number) = self { Some(number) } else { None }
    }
}

impl Syntax<PinLimit> for Plain {
    const KIND: Kind = Kind::Number("auto, or a whole number, 0 or more");

    fn parse(text: &str) -> Option<PinLimit> {
        if text.eq_ignore_ascii_case("auto") { Some(PinLimit::Auto) } else { Plain::parse(text).map(PinLimit::Number) }
    }

    fn show(limit: &PinLimit) -> String {
        limit.number().map_or("auto".into(), |number| number.to_string())
    }
}

/// The settings of the same names, after inheritance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub pool_mode: PoolMode,
    pub pool_size: usize,
    pub min_pool_size: usize,
    pub reserve_pool_size: usize,
    pub server_lifetime: Duration,
    pub max_db_connections: usize,
    pub max_db_client_connections: usize,
    pub max_user_connections: usize,
    pub max_user_client_connections: usize,
    pub max_pinned_connections: PinLimit,
    pub query_timeout: Duration,
    pub query_wait_timeout: Duration,
    pub failover_timeout: Duration,
    pub max_replica_lag: Duration,
    pub idle_transaction_timeout: Duration,
    pub transaction_timeout: Duration,
    pub client_idle_timeout: Duration,
    pub lock_hold_warning: Duration,
    pub lock_hold_timeout: Duration,
    pub lock_idle_timeout: Duration,
}

impl Config {
    /// `server_user` is the role of the backends and `client_user` the name that the client logged in
    /// by. They differ when the database forces a user.
    pub fn limits(&self, db: &DatabaseEntry, server_user: &str, client_user: &str) -> Limits {
        let unlisted = UserEntry::default();
        let server = self.users.get(server_user).unwrap_or(&unlisted);
        let client = self.users.get(client_user).unwrap_or(&unlisted);
        let all = &self.settings;
        Limits {
            pool_mode: server.pool_mode.or(db.pool_mode).unwrap_or(all.pool_mode),
            pool_size: server.pool_size.or(db.pool_size).unwrap_or(all.default_pool_size),
            min_pool_size: db.min_pool_size.unwrap_or(all.min_pool_size),
            reserve_pool_size: server.reserve_pool_size.or(db.reserve_pool_size).unwrap_or(all.reserve_pool_size),
            server_lifetime: nonzero_or(db.server_lifetime, all.server_lifetime),
            max_db_connections: nonzero_or(db.max_db_connections, all.max_db_connections),
            max_db_client_connections: nonzero_or(db.max_db_client_connections, all.max_db_client_connections),
            max_user_connections: nonzero_or(server.max_user_connections, all.max_user_connections),
            max_user_client_connections: nonzero_or(
                client.max_user_client_connections,
                all.max_user_client_connections,
            ),
            max_pinned_connections: db.max_pinned_connections.unwrap_or(all.max_pinned_connections),
            query_timeout: nonzero_or(server.query_timeout, all.query_timeout),
            query_wait_timeout: client.query_wait_timeout.or(db.query_wait_timeout).unwrap_or(all.query_wait_timeout),
            failover_timeout: db.failover_timeout.unwrap_or(all.failover_timeout),
            max_replica_lag: db.max_replica_lag.unwrap_or(all.max_replica_lag),
            idle_transaction_timeout: nonzero_or(server.idle_transaction_timeout, all.idle_transaction_timeout),
            transaction_timeout: nonzero_or(server.transaction_timeout, all.transaction_timeout),
            client_idle_timeout: nonzero_or(client.client_idle_timeout, all.client_idle_timeout),
            lock_hold_warning: client.lock_hold_warning.or(db.lock_hold_warning).unwrap_or(all.lock_hold_warning),
            lock_hold_timeout: client.lock_hold_timeout.or(db.lock_hold_timeout).unwrap_or(all.lock_hold_timeout),
            lock_idle_timeout: client.lock_idle_timeout.or(db.lock_idle_timeout).unwrap_or(all.lock_idle_timeout),
        }
    }
}

/// For the keys where PgBouncer reads 0 as "inherit", not as "off".
fn nonzero_or<T: Default + PartialEq>(own: Option<T>, inherited: T) -> T {
    own.filter(|value| *value != T::default()).unwrap_or(inherited)
}
