//! The work behind a [`Vacancy`](super::Vacancy).
//!
//! Anyone can send the statement, so a database that has clients is left alone until the server itself says
//! that it is gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::oneshot;

use super::{BackendState, Database, Lease, Order, Pool, PoolConfig, internal_query};
use crate::backend::{ConnectError, Endpoint};
use crate::clock::Moment;
use crate::wire::request::MAX_NAME_LEN;
use crate::wire::{Report, sqlstate};

/// Clients leave and backends finish opening at any time. It looks less often as the statement drags on.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Upkeep stays away for this long after each look.
const UPKEEP_PAUSE: Duration = Duration::from_secs(1);
const REASON: &str = "a statement needs its database to have no sessions";

pub struct Vacating {
    dbname: Box<[u8]>,
    /// Where the statement runs.
    pool: Arc<Pool>,
    endpoint: Endpoint,
    server: Option<Vec<u8>>,
    /// Some database still had clients when the statement ended.
    has_kept_pools: AtomicBool,
}

/// What `pg_database` has under the name.
enum Listing {
    Absent,
    Oid(Vec<u8>),
    Unknown,
}

/// As the server cuts the name in a login.
fn truncated(name: &[u8]) -> &[u8] {
    name.get(..MAX_NAME_LEN).unwrap_or(name)
}

impl Vacating {
    pub fn new(from: &Lease, dbname: &[u8]) -> Vacating {
        let endpoint = from.info.key.endpoint.clone();
        let server = from.server_database.server_at(&endpoint.address);
        Vacating {
            dbname: truncated(dbname).into(),
            pool: from.pool().clone(),
            endpoint,
            server,
            has_kept_pools: AtomicBool::new(false),
        }
    }

    pub async fn run(self: Arc<Self>, ended: oneshot::Receiver<Moment>) {
        // A session cannot drop or rename its own database, and a query there would be in its way.
        let is_own = self.has_name(&self.pool.config());
        let may_lose_clients = !is_own && self.databases().iter().any(|database| self.has_clients(database));
        let first_listing = async { if may_lose_clients { self.listing().await } else { Listing::Unknown } };
        let (before, ended) = tokio::join!(first_listing, self.close_backends_until(ended));
        for database in self.databases() {
            database.suspend_upkeep(Moment::default());
        }
        if is_own || !self.has_kept_pools.load(Ordering::Relaxed) {
            return;
        }
        let asked = Moment::now();
        match (before, self.listing().await) {
            (_, Listing::Absent) => self.end_clients(asked),
            (Listing::Oid(old), Listing::Oid(new)) if old != new => self.end_clients(ended),
            _ => {}
        }
    }

    /// The name may now mean another database, or none, and a database that was missing may be there.
    pub fn finish(&self) {
        for database in self.databases() {
            if database.clients.load(Ordering::Relaxed) > 0 || !database.renew_unused_pools() {
                self.has_kept_pools.store(true, Ordering::Relaxed);
            }
        }
        let is_missing = |error: &ConnectError| error.report().code == sqlstate::UNKNOWN_DATABASE;
        for pool in self.pool.database.pooler.pools() {
            if pool.accounts(|accounts| accounts.outage(pool.id()).is_some_and(is_missing)) {
                pool.accounts(|accounts| accounts.forget_outage(pool.id()));
                pool.logins.forget_refusals();
            }
        }
    }

    fn has_name(&self, config: &PoolConfig) -> bool {
        truncated(config.target.dbname.as_bytes()) == &*self.dbname
    }

    /// A host that is spelled differently is known only once a backend has been opened there.
    fn leads_here(&self, config: &PoolConfig) -> bool {
        let has_host = config.target.hosts.contains(&self.endpoint.name());
        let has_server = || self.server.as_ref().is_some_and(|server| config.server_database.is_on(server));
        self.has_name(config) && (has_host || has_server())
    }

    fn databases(&self) -> Vec<Arc<Database>> {
        let mut databases = self.pool.database.pooler.databases();
        databases.retain(|database| database.pools().iter().any(|pool| self.leads_here(&pool.config())));
        databases
    }

    /// Other than the one that sent the statement.
    fn has_clients(&self, database: &Arc<Database>) -> bool {
        database.clients.load(Ordering::Relaxed) > usize::from(Arc::ptr_eq(database, &self.pool.database))
    }

    /// Returns when the statement's transaction ended.
    async fn close_backends_until(&self, mut ended: oneshot::Receiver<Moment>) -> Moment {
        let mut pause = SHORTEST_PAUSE;
        loop {
            self.close_backends();
            if let Ok(moment) = tokio::time::timeout(pause, &mut ended).await {
                return moment.unwrap_or_else(|_| Moment::now());
            }
            pause = (pause + SHORTEST_PAUSE).min(LONGEST_PAUSE);
        }
    }

    fn close_backends(&self) {
        for database in self.databases() {
            if self.has_clients(&database) {
                database.suspend_upkeep(Moment::default());
                continue;
            }
            database.suspend_upkeep(Moment::now() + UPKEEP_PAUSE);
            for pool in database.pools() {
                // An active one runs the statement, or belongs to a client that has only just come.
                for info in pool.backends().iter().filter(|info| info.state() != BackendState::Active) {
                    info.retire(REASON);
                }
                pool.close_retired();
            }
        }
    }

    async fn listing(&self) -> Listing {
        // In hex, the name needs no quoting and has no encoding.
        let name: String = self.dbname.iter().map(|byte| format!("{byte:02x}")).collect();
        let sql = format!(
            "SELECT oid FROM pg_database WHERE encode(convert_to(datname::text, 'SQL_ASCII'), 'hex') = '{name}'"
        );
        let mut listing = Listing::Absent;
        let read = |row: &[&[u8]]| listing = Listing::Oid(row.concat());
        match internal_query::run(&self.pool, Some(&self.endpoint), &sql, read).await {
            Ok(_) => listing,
            Err(_) => Listing::Unknown,
        }
    }

    /// The server could end only those clients that had a backend.
    fn end_clients(&self, connected_before: Moment) {
        let mut databases = self.databases();
        // With several hosts, the database may live on at another.
        databases.retain(|database| database.pools().iter().all(|pool| pool.config().target.hosts.len() == 1));
        for database in &databases {
            database.renew_pools();
        }
        for client in self.pool.database.pooler.clients() {
            if !databases.iter().any(|database| Arc::ptr_eq(database, &client.database)) {
                continue;
            }
            if client.connected < connected_before {
                let message = "terminating connection because its database was dropped or renamed";
                client.kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, message));
            } else {
                client.order(Order::Refresh);
            }
        }
    }
}
