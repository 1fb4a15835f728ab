//! Keeps a server database's catalog snapshot current, and sweeps it for locks that no client is known to own.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{BackendState, EventKind, Lease, LockEvent, Pool, ServerDatabase};
use crate::backend::QueryError;
use crate::catalog::{PRELUDE, Reader, Scope, Snapshot, fingerprint_query};
use crate::clock::Moment;
use crate::config::PoolMode;
use crate::session::{Question, READ_COMMITTED};
use crate::sql::Effects;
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

#[derive(Debug, Default)]
pub struct Schedule {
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
    fn needs_sweep(&self) -> bool {
        self.traffic > self.swept
    }
}

impl ServerDatabase {
    /// After a reload, the snapshot is believed again.
    pub(super) fn forget_strays(&self) {
        self.schedule.lock().has_stray = false;
        self.catalog.set_unexplained_stray(false);
    }
}

/// What the janitor knows about a pool at one tick.
#[derive(Debug, Clone, Copy)]
pub struct Activity {
    pub has_clients: bool,
    pub had_traffic: bool,
}

/// Starts the server database's upkeep on a backend of this pool, if it is due.
pub fn tend(pool: &Arc<Pool>, server_database: &Arc<ServerDatabase>, activity: Activity, now: Moment) {
    let mut schedule = server_database.schedule.lock();
    if activity.had_traffic {
        schedule.traffic = now;
    }
    let check_due = schedule.fingerprints_due[0];
    if now > check_due + EXPIRY && !std::mem::replace(&mut schedule.is_expired, true) {
        server_database.catalog.set_expired(true);
    }
    let is_sweep_due = schedule.needs_sweep() && now >= schedule.swept + PERIOD;
    let is_reading_due = server_database.catalog.needs_reading() && now >= schedule.reading_allowed;
    if !is_sweep_due && !(activity.has_clients && (now >= check_due || is_reading_due)) {
        return;
    }
    let Ok(running) = server_database.upkeep.clone().try_lock_owned() else { return };
    // With several hosts, each has its turn.
    let endpoints: Vec<_> = pool.backends().iter().map(|info| info.key.endpoint.clone()).collect();
    let endpoint = endpoints.get(schedule.sweeps % endpoints.len().max(1));
    if endpoint.is_none() && (!is_reading_due || pool.outage().is_some() || pool.defaults().is_none()) {
        return;
    }
    let is_here = |lease: &Lease| Arc::ptr_eq(&lease.server_database, server_database);
    let idle = pool
        .borrow_idle(|lease| is_here(lease) && Some(&lease.info.key.endpoint) == endpoint)
        .or_else(|| pool.borrow_idle(is_here));
    // Another pool of the server database may have one idle, and gets a tick to offer it.
    if idle.is_none()
        && (now < check_due + PERIOD / 5 && !is_reading_due || pool.config().policy.mode == PoolMode::Session)
    {
        return;
    }
    let is_urgent = now >= check_due + PATIENCE && (schedule.needs_sweep() || !schedule.is_expired) || is_reading_due;
    let may_open = is_urgent && pool.outage().is_none();
    let pool = pool.clone();
    tokio::spawn(async move {
        let waited = async { tokio::time::timeout(PERIOD / 4, pool.stand_in_line(None, !may_open)).await.ok()?.ok() };
        let Some(mut lease) = (if idle.is_some() { idle } else { waited.await }) else { return };
        pool.ledger.lock().lent = Some(Moment::now());
        _ = tokio::time::timeout(TIMEOUT, run(&mut lease, true)).await;
        drop(running);
        pool.end_loan(lease);
    });
}

/// A client's first statement is judged by a snapshot that has been read, and checked lately.
pub async fn before_first_use(lease: &mut Lease) -> Result<(), QueryError> {
    let server_database = lease.server_database.clone();
    let is_needed = || server_database.schedule.lock().is_expired || server_database.catalog.snapshot().version == 0;
    if !is_needed() {
        return Ok(());
    }
    // Upkeep that holds this may be waiting for this very backend.
    let Ok(_running) = tokio::time::timeout(PERIOD * 2, server_database.upkeep.lock()).await else { return Ok(()) };
    if is_needed() { tokio::time::timeout(TIMEOUT, run(lease, false)).await.unwrap_or(Ok(())) } else { Ok(()) }
}

/// Fails only if the backend is broken.
async fn run(lease: &mut Lease, sweeps: bool) -> Result<(), QueryError> {
    let server_database = lease.server_database.clone();
    let checked = if server_database.catalog.snapshot().version == 0 { Ok(()) } else { check(lease, sweeps).await };
    let result = match checked {
        Ok(())
            if server_database.catalog.needs_reading()
                && Moment::now() >= server_database.schedule.lock().reading_allowed =>
        {
            read(lease).await
        }
        other => other,
    };
    let Err(error) = result else { return Ok(()) };
    let retry = Moment::now() + PERIOD;
    let mut schedule = server_database.schedule.lock();
    (schedule.fingerprints_due[0], schedule.swept, schedule.is_expired) = (retry, Moment::now(), true);
    server_database.catalog.set_expired(true);
    let QueryError::Failed(error) = error else { return Err(error) };
    schedule.reading_allowed = retry;
    server_database.catalog.fail(format!("the catalog cannot be read: {error}"));
    report_probing(&server_database, &mut schedule);
    Ok(())
}

async fn check(lease: &mut Lease, sweeps: bool) -> Result<(), QueryError> {
    let server_database = lease.server_database.clone();
    for scope in [Scope::Code, Scope::Tables] {
        let started = Moment::now();
        if started < server_database.schedule.lock().fingerprints_due[scope as usize]
            && !server_database.schedule.lock().is_expired
        {
            continue;
        }
        let mut fingerprint = Vec::new();
        let sql = format!("{READ_COMMITTED}{PRELUDE}{}", fingerprint_query(scope));
        lease.backend.query(&sql, |row| fingerprint = row.last().copied().unwrap_or_default().into()).await?;
        if fingerprint != server_database.catalog.snapshot().fingerprints[scope as usize] {
            server_database.catalog.changed();
        }
        // A slow answer may be the network's, or a busy machine's, so the pause has a bound.
        let longest = if scope == Scope::Code { PERIOD } else { PERIOD * 30 };
        server_database.schedule.lock().fingerprints_due[scope as usize] =
            started + (Moment::now().since(started) * REST).clamp(PERIOD, longest);
    }
    server_database.schedule.lock().is_expired = false;
    server_database.catalog.set_expired(false);
    if sweeps && server_database.schedule.lock().needs_sweep() { sweep(lease).await } else { Ok(()) }
}

async fn sweep(lease: &mut Lease) -> Result<(), QueryError> {
    let (started, mut pids) = (Moment::now(), HashSet::new());
    let sql = format!(
        "{READ_COMMITTED}{PRELUDE} SELECT DISTINCT pid FROM pg_lock_status() WHERE locktype = 'advisory' AND granted"
    );
    lease
        .backend
        .query(&sql, |row| pids.extend(row.first().and_then(|pid| str::from_utf8(pid).ok()?.parse::<u32>().ok())))
        .await?;
    lease.pool().database.counters().add(Count::Sweeps, 1);
    let mut schedule = lease.server_database.schedule.lock();
    (schedule.swept, schedule.sweeps) = (started, schedule.sweeps + 1);
    drop(schedule);
    if !pids.is_empty() {
        for info in lease.pool().database.pooler.backends_at(&lease.server_database) {
            if pids.contains(&info.pid())
                && info.address() == lease.info.address()
                && info.activity.explained_until.get() < started
            {
                info.activity.is_suspected.store(true, Ordering::Relaxed);
            }
        }
    }
    Ok(())
}

async fn read(lease: &mut Lease) -> Result<(), QueryError> {
    let (server_database, started) = (lease.server_database.clone(), Moment::now());
    let (reading, mut reader) = (server_database.catalog.begin_reading(), Reader::default());
    let mut result = Ok(());
    while let Some(sql) = reader.next_query().filter(|_| result.is_ok()) {
        result = lease.backend.query(&sql, |row| reader.row(row)).await;
    }
    lease.backend.end_transaction().await?;
    result?;
    lease.pool().database.counters().add(Count::Snapshots, 1);
    let (snapshot, old): (Snapshot, Arc<Snapshot>) = (reader.finish(), server_database.catalog.snapshot().clone());
    let has_news = old.version != 0 && snapshot.watches_more_than(&old);
    if has_news {
        for info in
            lease.pool().database.pooler.backends_at(&server_database).iter().filter(|info| info.connected < started)
        {
            info.retire("it may have run code that is now watched");
        }
    }
    let (now, mut schedule) = (Moment::now(), server_database.schedule.lock());
    schedule.learned = has_news.then_some(now).or(schedule.learned);
    if std::mem::take(&mut schedule.has_stray) && schedule.learned.is_none_or(|learned| now > learned + PERIOD * 5) {
        server_database.catalog.set_unexplained_stray(true);
    }
    (schedule.reading_allowed, schedule.is_expired) = (now + now.since(started) * READING_REST, false);
    schedule.fingerprints_due = [started + PERIOD, schedule.fingerprints_due[1].max(started + PERIOD)];
    server_database.catalog.publish(reading, snapshot);
    if !server_database.catalog.needs_reading() {
        report_probing(&server_database, &mut schedule);
    }
    Ok(())
}

fn report_probing(server_database: &ServerDatabase, schedule: &mut Schedule) {
    let reason = server_database.catalog.reason_to_probe();
    match &reason {
        _ if reason == schedule.reported => {}
        Some(reason) => {
            tracing::warn!("database {}: probing every transaction, because {reason}", server_database.dbname)
        }
        None => tracing::info!("database {}: probing only as needed again", server_database.dbname),
    }
    schedule.reported = reason;
}

/// The sweep saw a lock on this backend, which is now idle and should have none.
#[cold]
pub fn inspect(mut lease: Box<Lease>) {
    lease.info.set_state(BackendState::Upkeep);
    let database = lease.pool().database.clone();
    database.pooler.threads.clone().spawn(async move {
        lease.info.activity.is_suspected.store(false, Ordering::Relaxed);
        database.counters().add(Count::Probes, 1);
        let probe = lease.backend.probe(Question { effects: Effects::LOCKS, settings: vec![] });
        let Ok(Ok(findings)) = tokio::time::timeout(PERIOD, probe).await else {
            return lease.close("it could not be probed");
        };
        let Some(&(key, _)) = findings.locks.first() else { return lease.give_back() };
        let clients: Vec<String> = lease.info.recent_clients().map(|id| database.pooler.describe_client(id)).collect();
        let detail = format!(
            "a shared backend held a lock that no client is known to own, and was closed; it last served {}",
            clients.join(", ")
        );
        let event = LockEvent::new(EventKind::Stray, &database.name, detail).about(Some(key), None);
        database.pooler.events.record(LockEvent { pid: Some(lease.info.pid()), ..event });
        lease.server_database.schedule.lock().has_stray = true;
        lease.server_database.catalog.changed();
        lease.close("it holds a stray lock");
    });
}
