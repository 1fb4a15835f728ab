//! Finds the locks that no client is known to own.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::server::Lockers;
use super::{BackendState, EventKind, Lease, LockEvent};
use crate::backend::QueryError;
use crate::catalog::PRELUDE;
use crate::clock::Moment;
use crate::session::{Question, READ_COMMITTED};
use crate::sql::Effects;
use crate::stats::Count;

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Marks the backends of this one's database that have a lock which their clients did not ask for.
pub async fn run(lease: &mut Lease, started: Moment) -> Result<(), QueryError> {
    let mut lockers = Lockers::default();
    lease.backend.query(&format!("{READ_COMMITTED}{PRELUDE}{}", Lockers::QUERY), |row| lockers.add(row)).await?;
    let database = &lease.pool().database;
    database.counters().add(Count::Sweeps, 1);
    if lockers.is_empty() {
        return Ok(());
    }
    for info in database.pooler.backends_at(&lease.server_database) {
        let is_here = info.address() == lease.info.address();
        if lockers.has(info.pid()) && is_here && info.activity.explained_until.get() < started {
            info.activity.is_suspected.store(true, Ordering::Relaxed);
        }
    }
    Ok(())
}

/// The sweep saw a lock on this backend, which is now idle and should have none.
pub fn inspect(mut lease: Box<Lease>) {
    lease.info.set_state(BackendState::Upkeep);
    let database = lease.pool().database.clone();
    database.pooler.threads.clone().spawn(async move {
        lease.info.activity.is_suspected.store(false, Ordering::Relaxed);
        database.counters().add(Count::Probes, 1);
        let probe = lease.backend.probe(Question { effects: Effects::LOCKS, settings: vec![] });
        let Ok(Ok(findings)) = tokio::time::timeout(PROBE_TIMEOUT, probe).await else {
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
        lease.server_database.schedule.note_stray(&lease.server_database.catalog);
        lease.close("it holds a stray lock");
    });
}
