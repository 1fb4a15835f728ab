//! Keeps a server database's catalog snapshot current, where the checks that clients' transactions cause do not.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::server::Server;
use super::{Lease, Loan, Pool, ServerDatabase, stray};
use crate::backend::QueryError;
use crate::catalog::{Catalog, PRELUDE, Reader, Scope, fingerprint_query};
use crate::clock::Moment;
use crate::config::PoolMode;
use crate::session::READ_COMMITTED;
use crate::stats::Count;

const PERIOD: Duration = Duration::from_secs(1);
/// A check is followed by a pause of this many times its cost, up to `LONGEST_PERIOD`.
const REST: u32 = 250;
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
/// The same for all the databases of a server together: for those with traffic, and for those at rest.
const SERVER_RESTS: [u32; 2] = [200, 600];
/// As `REST`, for reading the whole snapshot while DDL keeps coming.
const READING_REST: u32 = 5;
/// A reading costs about this many checks.
const READING_COST: u32 = 6;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Schedule {
    times: Mutex<Times>,
    /// Held while the catalog is being read or checked.
    running: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Times {
    checked: Moment,
    /// What that took, more or less, so that databases which began together do not stay so.
    check_cost: Duration,
    server: Weak<Server>,
    reading_allowed: Moment,
    traffic: Moment,
    /// When a snapshot last showed a new way to leave state behind.
    learned: Option<Moment>,
    has_stray: bool,
    /// No backend may serve before the snapshot has been read again.
    is_void: bool,
    /// What the log last said about probing every transaction.
    reported: Option<String>,
}

impl Schedule {
    pub fn note_stray(&self, catalog: &Catalog) {
        self.times.lock().has_stray = true;
        catalog.changed();
    }

    /// The name may mean another database now, so the next backend reads the snapshot before it serves.
    pub fn start_over(&self, catalog: &Catalog) {
        let mut times = self.times.lock();
        times.is_void = true;
        times.reading_allowed = Moment::default();
        drop(times);
        catalog.changed();
    }

    /// After a reload, the snapshot is believed again.
    pub fn forget_strays(&self, catalog: &Catalog) {
        self.times.lock().has_stray = false;
        catalog.set_unexplained_stray(false);
    }
}

impl Times {
    fn note_check(&mut self, started: Moment, cost: Duration, lease: &Lease) {
        self.checked = started;
        self.check_cost = cost.mul_f64(rand::random_range(0.5..1.5));
        self.server = Arc::downgrade(&lease.info.server);
    }

    fn is_check_due(&self, now: Moment) -> bool {
        let databases = self.server.upgrade().map_or(1, |server| server.database_count());
        let shared = self.check_cost * SERVER_RESTS[usize::from(self.traffic <= self.checked)] * (databases.max(1) - 1);
        now >= self.checked + (self.check_cost * REST).clamp(PERIOD, LONGEST_PERIOD).max(shared)
    }

    fn report_probing(&mut self, database: &ServerDatabase) {
        let reason = database.catalog.reason_to_probe();
        match &reason {
            _ if reason == self.reported => {}
            Some(reason) => tracing::warn!("database {}: probing every transaction, because {reason}", database.dbname),
            None => tracing::info!("database {}: probing only as needed again", database.dbname),
        }
        self.reported = reason;
    }
}

/// What the janitor knows about a pool at one tick.
#[derive(Debug, Clone, Copy)]
pub struct Activity {
    pub has_clients: bool,
    pub had_traffic: bool,
}

/// Starts the upkeep of the pool's server database on a backend of this pool, if it is due.
pub fn tend(pool: &Arc<Pool>, database: &Arc<ServerDatabase>, activity: Activity, now: Moment) {
    let mut times = database.schedule.times.lock();
    if activity.had_traffic {
        times.traffic = now;
    }
    let is_reading_due = database.catalog.needs_reading() && now >= times.reading_allowed;
    let is_due = activity.has_clients && (times.is_check_due(now) || is_reading_due);
    if !is_due || !pool.database.allows_upkeep(now) || database.schedule.running.try_lock().is_err() {
        return;
    }
    let Ok(asking) = pool.upkeep.clone().try_lock_owned() else { return };
    let idle = Loan::idle(pool, |lease| Arc::ptr_eq(&lease.server_database, database));
    let may_open = is_reading_due && pool.outage().is_none() && pool.greetings.has_met_server();
    let is_shared = pool.config().policy.mode != PoolMode::Session;
    if idle.is_none() && !(is_shared && (may_open || activity.had_traffic)) {
        return;
    }
    let opens_at = if may_open { now } else { Moment::NEVER };
    let pool = pool.clone();
    tokio::spawn(async move {
        let waited = async { timeout(PERIOD, Loan::ahead(&pool, opens_at)).await.ok()?.ok() };
        let Some(mut loan) = (if idle.is_some() { idle } else { waited.await }) else { return };
        if let Ok(_running) = loan.server_database.clone().schedule.running.try_lock() {
            _ = timeout(TIMEOUT, run(&mut loan)).await;
        }
        drop(asking);
    });
}

/// A client's first statement is judged by a snapshot that has been read.
pub async fn before_first_use(lease: &mut Lease) -> Result<(), QueryError> {
    let database = lease.server_database.clone();
    let is_needed = || database.schedule.times.lock().is_void || database.catalog.snapshot().version == 0;
    if !is_needed() {
        return Ok(());
    }
    let Ok(_running) = timeout(PERIOD * 2, database.schedule.running.lock()).await else { return Ok(()) };
    if is_needed() { timeout(TIMEOUT, run(lease)).await.unwrap_or(Ok(())) } else { Ok(()) }
}

/// Fails only if the backend is broken.
async fn run(lease: &mut Lease) -> Result<(), QueryError> {
    let database = lease.server_database.clone();
    let (catalog, times) = (&database.catalog, &database.schedule.times);
    let mut result = if catalog.needs_reading() { Ok(()) } else { check(lease, &database).await };
    if result.is_ok() && catalog.needs_reading() && Moment::now() >= times.lock().reading_allowed {
        result = read(lease, &database).await;
    }
    let (now, mut times) = (Moment::now(), times.lock());
    let Err(error) = result else {
        // DDL that is still running is no news.
        if times.reported.is_some() && catalog.reason_to_probe().is_none() {
            times.report_probing(&database);
        }
        return Ok(());
    };
    times.checked = now;
    catalog.changed();
    let QueryError::Failed(error) = error else { return Err(error) };
    times.reading_allowed = now + PERIOD;
    catalog.fail(format!("the catalog cannot be read: {error}"));
    times.report_probing(&database);
    Ok(())
}

async fn check(lease: &mut Lease, database: &ServerDatabase) -> Result<(), QueryError> {
    let (started, mut tables) = (Moment::now(), Vec::new());
    // A client's timeout or role can fail this one, and that says nothing about the catalog.
    if let Ok(code) = lease.backend.check_definitions().await {
        database.catalog.check(Scope::Code, &code, started);
    }
    let sql = format!("{READ_COMMITTED}{PRELUDE}{}", fingerprint_query(Scope::Tables));
    lease.backend.query(&sql, |row| tables = row.last().copied().unwrap_or_default().into()).await?;
    database.catalog.check(Scope::Tables, &tables, started);
    database.schedule.times.lock().note_check(started, Moment::now().since(started), lease);
    Ok(())
}

async fn read(lease: &mut Lease, database: &Arc<ServerDatabase>) -> Result<(), QueryError> {
    let (catalog, started) = (&database.catalog, Moment::now());
    let (reading, mut reader, mut result) = (catalog.begin_reading(), Reader::default(), Ok(()));
    while let Some(sql) = reader.next_query().filter(|_| result.is_ok()) {
        result = lease.backend.query(&sql, |row| reader.row(row)).await;
    }
    lease.backend.end_transaction().await?;
    result?;
    // Its first run costs the most, and is better had now than behind a client's transaction.
    _ = lease.backend.check_definitions().await;
    lease.pool().database.counters().add(Count::Snapshots, 1);
    let (snapshot, old) = (reader.finish(), catalog.snapshot().clone());
    let has_news = old.version != 0 && snapshot.watches_more_than(&old);
    if let Some(since) = catalog.note_read(started) {
        stray::end_unchecked_readers(lease, snapshot.state_from_former_tables(&old), since);
    }
    if has_news {
        for info in lease.pool().database.pooler.backends_at(database).iter().filter(|info| info.connected < started) {
            info.activity.is_suspected.store(true, Ordering::Relaxed);
            info.retire("it may have run code that is now watched");
        }
    }
    let (now, mut times) = (Moment::now(), database.schedule.times.lock());
    times.learned = has_news.then_some(now).or(times.learned);
    if std::mem::take(&mut times.has_stray) && times.learned.is_none_or(|learned| now > learned + PERIOD * 5) {
        catalog.set_unexplained_stray(true);
    }
    times.reading_allowed = now + now.since(started) * READING_REST;
    times.is_void = false;
    times.note_check(started, now.since(started) / READING_COST, lease);
    catalog.publish(reading, snapshot);
    if !catalog.needs_reading() {
        times.report_probing(database);
    }
    Ok(())
}
