//! A lock on a backend that no client has: it goes to its owner, or each client that may own it hears of its loss.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{BackendState, Client, Database, EventKind, Lease, LockEvent, Order};
use crate::clock::Moment;
use crate::session::Question;
use crate::sql::{Effects, Key};
use crate::stats::Count;
use crate::wire::{Report, sqlstate};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A backend that is being closed may be so because its server is silent.
const LAST_PROBE_TIMEOUT: Duration = Duration::from_millis(250);
/// Longer than a client has to take its FATAL.
const FAREWELL: Duration = Duration::from_secs(2);
/// A visit's end is dated from a clock that may have been read this much too early.
const CLOCK_SLACK: Duration = Duration::from_millis(10);
/// With more visits than this since it was last seen without a lock, a backend is asked.
const MOST_VISITS: usize = 65_536;
const CLIENTS_NAMED: usize = 4;

/// The clients that have had a backend since it was last seen without a lock, each with the end of its visit.
#[derive(Default)]
pub struct Visits(VecDeque<(u64, Moment)>);

impl Visits {
    pub fn save(&self) -> Vec<(u64, Moment)> {
        self.0.iter().copied().collect()
    }

    pub fn load(saved: Vec<(u64, Moment)>) -> Visits {
        Visits(saved.into())
    }

    /// Says whether there are too many.
    #[inline]
    pub fn add(&mut self, client: u64, now: Moment, lock_free: Moment) -> bool {
        self.forget_before(lock_free);
        match self.0.back_mut() {
            Some((last, ended)) if *last == client => *ended = now,
            _ => self.0.push_back((client, now)),
        }
        self.0.len() > MOST_VISITS
    }

    #[inline]
    fn forget_before(&mut self, lock_free: Moment) {
        while self.0.pop_front_if(|(_, ended)| *ended + CLOCK_SLACK < lock_free).is_some() {}
    }

    fn take_clients(&mut self, lock_free: Moment) -> HashSet<u64> {
        self.forget_before(lock_free);
        std::mem::take(&mut self.0).into_iter().map(|(client, _)| client).collect()
    }
}

/// A lock on a backend, and the clients that may have taken it.
struct Stray {
    key: Key,
    suspects: Vec<Arc<Client>>,
    /// No other client could have.
    is_owner_known: bool,
}

/// For a backend that is idle, and may have a lock.
pub fn inspect(mut lease: Box<Lease>) {
    lease.info.set_state(BackendState::Upkeep);
    lease.pool().database.pooler.threads.clone().spawn(async move {
        lease.info.activity.is_suspected.store(false, Ordering::Relaxed);
        match find(&mut lease, PROBE_TIMEOUT).await {
            Ok(Some(stray)) => resolve(lease, stray).await,
            Ok(None) => lease.give_back(),
            Err(()) => lease.close("it could not be probed"),
        }
    });
}

/// For a backend that is about to be closed, perhaps before any sweep has seen its last visits.
pub async fn before_close(lease: &mut Lease) {
    lease.visits.forget_before(lease.info.activity.lock_free.get());
    if lease.backend.link.is_clean()
        && !lease.visits.0.is_empty()
        && lease.backend.is_alive()
        && let Ok(Some(stray)) = find(lease, LAST_PROBE_TIMEOUT).await
    {
        end_suspects(lease, &stray).await;
    }
}

/// At some time after `since`, reading a plain table came to leave `state` behind. Another client may have wiped or
/// inherited that by now, so no probe could tell whose it was.
pub fn end_unchecked_readers(lease: &Lease, state: Effects, since: Moment) {
    if state.is_empty() {
        return;
    }
    let database = &lease.pool().database;
    let is_here = |client: &Client| {
        let plan = client.database.plan(&client.user.name);
        plan.is_some_and(|plan| Arc::ptr_eq(&plan.config.server_database, &lease.server_database))
    };
    let mut clients = database.pooler.clients();
    clients
        .retain(|client| client.requested.get().max(client.presence.read_unchecked.get()) > since && is_here(client));
    // A lock whose owner has had no company is found, and given back.
    if state == Effects::LOCKS && clients.len() <= 1 {
        return;
    }
    clients.retain(|client| client.presence.read_unchecked.get() > since);
    let cause = "DDL made elsewhere has made the reading of a table take locks or leave other state";
    for client in &clients {
        client.kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, format!("terminating connection because {cause}")));
    }
    if clients.is_empty() {
        return;
    }
    let detail = format!("{cause}; the clients that may have read it unchecked ({}) were ended", clients.len());
    database.pooler.events.record(LockEvent::new(EventKind::Stray, &database.name, detail));
}

async fn find(lease: &mut Lease, limit: Duration) -> Result<Option<Stray>, ()> {
    let database = lease.pool().database.clone();
    database.counters().add(Count::Probes, 1);
    let visitors = lease.visits.take_clients(lease.info.activity.lock_free.get());
    let probe = lease.backend.probe(Question { effects: Effects::LOCKS, ..Question::default() });
    let findings = timeout(limit, probe).await.map_err(drop)?.map_err(drop)?;
    let Some(lock) = findings.locks.first() else { return Ok(None) };
    lease.server_database.schedule.note_stray(&lease.server_database.catalog);
    let mut suspects = database.pooler.clients();
    suspects.retain(|client| visitors.contains(&client.id));
    Ok(Some(Stray { key: lock.key, suspects, is_owner_known: visitors.len() == 1 }))
}

async fn resolve(mut lease: Box<Lease>, stray: Stray) {
    if let Some(owner) = stray.suspects.first().filter(|_| stray.is_owner_known) {
        let ((refusal, is_refused), pid) = (oneshot::channel(), lease.info.pid());
        let database = lease.pool().database.clone();
        owner.order(Order::Adopt(lease, refusal));
        let Ok(refused) = is_refused.await else {
            return record(
                &database,
                pid,
                stray.key,
                format!("it went back to {}", database.pooler.describe_client(owner.id)),
            );
        };
        lease = refused;
    }
    end_suspects(&lease, &stray).await;
    lease.close("it holds a stray lock");
}

fn record(database: &Database, pid: u32, key: Key, outcome: String) {
    let detail = format!("a shared backend held a lock that no statement showed; {outcome}");
    let event = LockEvent::new(EventKind::Stray, &database.name, detail).about(Some(key), None);
    database.pooler.events.record(LockEvent { pid: Some(pid), ..event });
}

/// Returns once each has had its FATAL.
async fn end_suspects(lease: &Lease, stray: &Stray) {
    let (Stray { key, suspects, .. }, database) = (stray, &lease.pool().database);
    let named: Vec<_> =
        suspects.iter().take(CLIENTS_NAMED).map(|client| database.pooler.describe_client(client.id)).collect();
    let outcome =
        format!("it was closed, with the clients that may have owned it ({}): {}", suspects.len(), named.join(", "));
    record(database, lease.info.pid(), *key, outcome);
    let message =
        format!("terminating connection because it may have taken advisory lock {key}, which is being released");
    let report = Report::fatal(sqlstate::ADMIN_SHUTDOWN, message).with_hint(
        "Code that lockkeeper could not see took the lock on a backend that this session shared with others.",
    );
    for client in suspects {
        client.kill(report.clone());
    }
    await_farewells(suspects).await;
}

/// Returns once each of these clients, which are being ended, has had its FATAL.
pub async fn await_farewells(clients: &[Arc<Client>]) {
    let deadline = Moment::now() + FAREWELL;
    for client in clients {
        while client.database.pooler.client_by_key(client.key).is_some() && Moment::now() < deadline {
            sleep(CLOCK_SLACK).await;
        }
    }
}
