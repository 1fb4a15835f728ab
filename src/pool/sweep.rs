//! Finds the locks that no client is known to own, with one reading for a whole server.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use super::server::{Lockers, Server};
use super::{Lease, Loan, Pool};
use crate::catalog::PRELUDE;
use crate::clock::Moment;
use crate::session::READ_COMMITTED;
use crate::stats::Count;

const PERIOD: Duration = Duration::from_secs(1);
/// A slow sweep is followed by a pause of this many times its duration, up to `LONGEST_PAUSE`.
const REST: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);

/// Starts a sweep on a backend of this pool, if one of them has been shared since its server's last.
pub fn tend(pool: &Arc<Pool>, now: Moment) {
    let backends = pool.backends();
    let is_due = |server: &Server, shared| shared > server.swept.get() && now >= server.sweep_due.get();
    let mut pooled = backends.iter().filter(|info| !info.activity.is_set_aside.load(Ordering::Relaxed));
    let Some(info) = pooled.find(|info| is_due(&info.server, info.activity.shared.get())) else { return };
    let Some(asking) = pool.upkeep.clone().try_lock_owned().ok().filter(|_| pool.database.allows_upkeep(now)) else {
        return;
    };
    let idle = Loan::idle(pool, |lease| Arc::ptr_eq(&lease.info.server, &info.server)).filter(claim);
    let pool = pool.clone();
    tokio::spawn(async move {
        let waited = async { timeout(PERIOD, Loan::ahead(&pool, Moment::NEVER)).await.ok()?.ok().filter(claim) };
        if let Some(mut loan) = if idle.is_some() { idle } else { waited.await } {
            _ = timeout(TIMEOUT, run(&mut loan)).await;
        }
        drop(asking);
    });
}

/// Says whether no other pool has been quicker.
fn claim(loan: &Loan) -> bool {
    let (due, now) = (&loan.info.server.sweep_due, Moment::now());
    let is_due = now >= due.get();
    if is_due {
        due.set(now + PERIOD);
    }
    is_due
}

/// Marks the backends that have a lock which their clients did not ask for.
async fn run(lease: &mut Lease) {
    let (mut lockers, server, started) = (Lockers::default(), lease.info.server.clone(), Moment::now());
    let answer =
        lease.backend.query(&format!("{READ_COMMITTED}{PRELUDE}{}", Lockers::QUERY), |row| lockers.add(row)).await;
    server.swept.set(started);
    server.sweep_due.set(started + (Moment::now().since(started) * REST).clamp(PERIOD, LONGEST_PAUSE));
    let database = &lease.pool().database;
    if let Err(error) = answer {
        return tracing::debug!("{} could not look for stray locks: {error}", lease.info);
    }
    database.counters().add(Count::Sweeps, 1);
    let backends = database.pooler.pools().into_iter().flat_map(|pool| pool.backends());
    for info in backends.filter(|info| Arc::ptr_eq(&info.server, &server)) {
        if !lockers.has(info.pid()) {
            info.note_lock_free(started);
        } else if info.activity.explained_until.get() < started {
            info.activity.is_suspected.store(true, Ordering::Relaxed);
        }
    }
}
