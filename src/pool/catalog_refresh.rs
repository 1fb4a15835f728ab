//! Keeps a server database's catalog snapshot current, and has it swept while there is traffic.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Lease, Loan, Pool, ServerDatabase, sweep};
use crate::backend::QueryError;
use crate::catalog::{Catalog, PRELUDE, Reader, Scope, fingerprint_query};
use crate::clock::Moment;
use crate::config::PoolMode;
use crate::session::READ_COMMITTED;
use crate::stats::Count;

const PERIOD: Duration = Duration::from_secs(1);
/// Each fingerprint is followed by a pause of this many times its cost: together, under 1% of a core.
const REST: u32 = 250;
/// As `REST`, for reading the whole snapshot while DDL keeps coming.
const READING_REST: u32 = 5;
/// If no backend has come free by this long after a check is due, one is opened.
const PATIENCE: Duration = Duration::from_secs(1);
/// A snapshot whose check is this late is not believed.
const EXPIRY: Duration = Duration::from_millis(1500);
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Schedule {
    times: Mutex<Times>,
    /// Held while the catalog is being read or checked.
    running: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Times {
    /// For each scope.
    fingerprints_due: [Moment; 2],
    reading_allowed: Moment,
    traffic: Moment,
    /// When the last sweep began.
    swept: Moment,
    sweeps: usize,
    /// When a snapshot last showed a new way to leave state behind.
    learned: Option<Moment>,
    has_stray: bool,
    is_expired: bool,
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
        times.is_expired = true;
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
    fn needs_sweep(&self) -> bool {
        self.traffic > self.swept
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
    let (check_due, is_shared) = (times.fingerprints_due[0], pool.config().policy.mode != PoolMode::Session);
    if now > check_due + EXPIRY && !std::mem::replace(&mut times.is_expired, true) {
        database.catalog.set_expired(true);
        if is_shared && pool.lanes().is_saturated() && activity.has_clients && database.catalog.snapshot().version != 0
        {
            times.report_probing(database);
        }
    }
    let is_sweep_due = times.needs_sweep() && now >= times.swept + PERIOD;
    let is_reading_due = database.catalog.needs_reading() && now >= times.reading_allowed;
    let is_due = is_sweep_due || activity.has_clients && (now >= check_due || is_reading_due);
    if !is_due || !pool.database.allows_upkeep(now) || database.schedule.running.try_lock().is_err() {
        return;
    }
    let Ok(asking) = pool.upkeep.clone().try_lock_owned() else { return };
    // With several hosts, each has its turn.
    let endpoints: Vec<_> = pool.backends().iter().map(|info| info.key.endpoint.clone()).collect();
    let (endpoint, is_failing) = (endpoints.get(times.sweeps % endpoints.len().max(1)), pool.outage().is_some());
    if endpoint.is_none() && (!is_reading_due || is_failing || !pool.greetings.has_met_server()) {
        return;
    }
    let is_here = |lease: &Lease| Arc::ptr_eq(&lease.server_database, database);
    let idle = Loan::idle(pool, |lease| is_here(lease) && Some(&lease.info.key.endpoint) == endpoint)
        .or_else(|| Loan::idle(pool, is_here));
    // Another pool of the server database may have one idle, and gets a tick to offer it.
    if idle.is_none() && (now < check_due + PERIOD / 5 && !is_reading_due || !is_shared) {
        return;
    }
    let opens_at = match is_reading_due {
        _ if is_failing => Moment::NEVER,
        true => now,
        false if times.needs_sweep() || !times.is_expired => check_due + PATIENCE,
        false => Moment::NEVER,
    };
    let pool = pool.clone();
    tokio::spawn(async move {
        let waited = async { timeout(PERIOD, Loan::ahead(&pool, opens_at)).await.ok()?.ok() };
        let Some(mut loan) = (if idle.is_some() { idle } else { waited.await }) else { return };
        if let Ok(_running) = loan.server_database.clone().schedule.running.try_lock() {
            _ = timeout(TIMEOUT, run(&mut loan, true)).await;
        }
        drop(asking);
    });
}

/// A client's first statement is judged by a snapshot that has been read, and checked lately.
pub async fn before_first_use(lease: &mut Lease) -> Result<(), QueryError> {
    let database = lease.server_database.clone();
    let is_needed = || database.schedule.times.lock().is_expired || database.catalog.snapshot().version == 0;
    if !is_needed() {
        return Ok(());
    }
    let Ok(_running) = timeout(PERIOD * 2, database.schedule.running.lock()).await else { return Ok(()) };
    if is_needed() { timeout(TIMEOUT, run(lease, false)).await.unwrap_or(Ok(())) } else { Ok(()) }
}

/// Fails only if the backend is broken.
async fn run(lease: &mut Lease, sweeps: bool) -> Result<(), QueryError> {
    let database = lease.server_database.clone();
    let (catalog, times) = (&database.catalog, &database.schedule.times);
    let mut result = if catalog.snapshot().version == 0 { Ok(()) } else { check(lease, &database, sweeps).await };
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
    (times.fingerprints_due[0], times.swept, times.is_expired) = (now + PERIOD, now, true);
    catalog.set_expired(true);
    let QueryError::Failed(error) = error else { return Err(error) };
    times.reading_allowed = now + PERIOD;
    catalog.fail(format!("the catalog cannot be read: {error}"));
    times.report_probing(&database);
    Ok(())
}

async fn check(lease: &mut Lease, database: &ServerDatabase, sweeps: bool) -> Result<(), QueryError> {
    let (catalog, times) = (&database.catalog, &database.schedule.times);
    for scope in [Scope::Code, Scope::Tables] {
        let started = Moment::now();
        if started < times.lock().fingerprints_due[scope as usize] && !times.lock().is_expired {
            continue;
        }
        let mut fingerprint = Vec::new();
        let sql = format!("{READ_COMMITTED}{PRELUDE}{}", fingerprint_query(scope));
        lease.backend.query(&sql, |row| fingerprint = row.last().copied().unwrap_or_default().into()).await?;
        if fingerprint != catalog.snapshot().fingerprints[scope as usize] {
            catalog.changed();
        }
        // A slow answer may be the network's, or a busy machine's, so the pause has a bound.
        let longest = if scope == Scope::Code { PERIOD } else { PERIOD * 30 };
        times.lock().fingerprints_due[scope as usize] =
            started + (Moment::now().since(started) * REST).clamp(PERIOD, longest);
    }
    times.lock().is_expired = false;
    catalog.set_expired(false);
    if sweeps && times.lock().needs_sweep() {
        let started = Moment::now();
        sweep::run(lease, started).await?;
        let mut times = times.lock();
        times.swept = started;
        times.sweeps += 1;
    }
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
    lease.pool().database.counters().add(Count::Snapshots, 1);
    let (snapshot, old) = (reader.finish(), catalog.snapshot().clone());
    let has_news = old.version != 0 && snapshot.watches_more_than(&old);
    if has_news {
        for info in lease.pool().database.pooler.backends_at(database).iter().filter(|info| info.connected < started) {
            info.retire("it may have run code that is now watched");
        }
    }
    let (now, mut times) = (Moment::now(), database.schedule.times.lock());
    times.learned = has_news.then_some(now).or(times.learned);
    if std::mem::take(&mut times.has_stray) && times.learned.is_none_or(|learned| now > learned + PERIOD * 5) {
        catalog.set_unexplained_stray(true);
    }
    times.reading_allowed = now + now.since(started) * READING_REST;
    times.is_expired = false;
    times.fingerprints_due = [started + PERIOD, times.fingerprints_due[1].max(started + PERIOD)];
    catalog.publish(reading, snapshot);
    if !catalog.needs_reading() {
        times.report_probing(database);
    }
    Ok(())
}
