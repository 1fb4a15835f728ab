//! Asks each host what it is, so that a change is noticed with no traffic too.
//!
//! A host that must be chosen from has a connection kept for this. One by itself is asked on an idle backend. These
//! connections are outside the accounts, since a failover must be noticed however full the caps are.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::host::Host;
use super::host_state::{Answer, Condition, HostState};
use crate::backend::{Backend, ConnectError, QueryError};
use crate::clock::Moment;
use crate::pool::{Database, Loan, Pool, Pooler};
use crate::session::Profile;

const PERIOD: Duration = Duration::from_millis(500);
/// For a host by itself, which is mostly a server that nothing will replace.
const LONE_PERIOD: Duration = Duration::from_secs(1);
/// While a route has no primary.
const SEARCH_PERIOD: Duration = Duration::from_millis(100);
/// Each refusal is a line in the server's log.
const REFUSED_PERIOD: Duration = Duration::from_secs(2);
/// For an answer, and again for a login.
const PATIENCE: Duration = Duration::from_secs(1);
const DNS_PATIENCE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Watch {
    kept: Option<CheckConnection>,
    /// One that has outlasted `PATIENCE` goes on beside later ones, in case the server is only slow.
    slow_login: JoinSet<Result<CheckConnection, ConnectError>>,
    checked: Moment,
    logged_in: Moment,
    /// Which pool logs in. After a refusal it is the next, since the server may refuse only some.
    turn: usize,
    refusals_in_a_row: usize,
}

/// A connection that is in its database's way, as a backend would be.
struct CheckConnection {
    backend: Option<Backend>,
    pool: Arc<Pool>,
}

impl CheckConnection {
    fn new(pool: &Arc<Pool>) -> CheckConnection {
        pool.database.route.checks.fetch_add(1, Ordering::Relaxed);
        CheckConnection { backend: None, pool: pool.clone() }
    }
}

impl Drop for CheckConnection {
    fn drop(&mut self) {
        let (backend, pool) = (self.backend.take(), self.pool.clone());
        pool.database.pooler.threads.clone().spawn(async move {
            if let Some(backend) = backend {
                backend.close(&pool.config().dialer).await;
            }
            pool.database.route.checks.fetch_sub(1, Ordering::Relaxed);
        });
    }
}

/// Starts the checks that are due.
pub fn tend(pooler: &Arc<Pooler>, now: Moment) {
    let mut users = std::collections::HashMap::<_, Vec<Arc<Database>>>::new();
    for database in pooler.databases() {
        for host in database.route.hosts() {
            users.entry(Arc::as_ptr(&host)).or_default().push(database.clone());
        }
    }
    for host in pooler.hosts() {
        let Ok(mut watch) = host.watch.clone().try_lock_owned() else { continue };
        let users = users.remove(&Arc::as_ptr(&host)).unwrap_or_default();
        let mut askers: Vec<_> = users.iter().filter(|database| database.route.is_watched(database)).collect();
        if askers.is_empty() && users.iter().all(|database| database.connection_count() == 0) {
            host.note_unwatched(pooler);
        }
        // A `DROP DATABASE` needs its database left alone.
        askers.retain(|database| database.allows_upkeep(now));
        if let Some(Ok(Ok(kept))) = watch.slow_login.try_join_next() {
            watch.kept = Some(kept);
        }
        watch.kept.take_if(|kept| !askers.iter().any(|database| Arc::ptr_eq(database, &kept.pool.database)));
        let Some(period) = askers.iter().map(|database| period(database, &host.host_state())).min() else {
            watch.slow_login.abort_all();
            continue;
        };
        if now < watch.checked + period {
            continue;
        }
        let mut pools: Vec<_> = askers.iter().flat_map(|database| database.pools_to_ask_with()).collect();
        if watch.refusals_in_a_row >= pools.len() && now < watch.checked + REFUSED_PERIOD {
            continue;
        }
        let first = watch.turn.checked_rem(pools.len()).unwrap_or(0);
        pools.rotate_left(first);
        let keeps_connection = askers.iter().any(|database| database.route.must_ask());
        tokio::spawn(async move { watch.check(&host, &pools, keeps_connection).await });
    }
}

fn period(database: &Database, host: &HostState) -> Duration {
    match host.condition() {
        _ if !database.route.must_ask() => LONE_PERIOD,
        Condition::Up if database.route.lacks_home() => SEARCH_PERIOD,
        _ => PERIOD,
    }
}

/// For a pool that needs a backend now. Nothing is done if the host has answered meanwhile.
pub async fn first_check(host: Arc<Host>, pool: Arc<Pool>) {
    let mut watch = host.watch.lock().await;
    if host.host_state().live().is_none() {
        watch.check(&host, &[pool], true).await;
    }
}

/// What an open connection gave.
enum Outcome {
    Answer(Answer),
    Failure,
    NoConnection,
}

async fn ask_open(host: &Host, kept: Option<&mut CheckConnection>, pools: &[Arc<Pool>]) -> Outcome {
    let ask = async |backend: &mut Backend| match timeout(PATIENCE, host.ask(backend, false)).await {
        Ok(Ok(answer)) => Outcome::Answer(answer),
        _ => Outcome::Failure,
    };
    if let Some(backend) = kept.and_then(|kept| kept.backend.as_mut()) {
        return ask(backend).await;
    }
    // A client's role or timeout could spoil the answer.
    let suits = |lease: &crate::pool::Lease| host.has(&lease.info.key.endpoint) && lease.has_harmless_settings();
    match pools.iter().find_map(|pool| Loan::idle(pool, suits)) {
        Some(mut loan) => ask(&mut loan.backend).await,
        None => Outcome::NoConnection,
    }
}

/// What the new connection says is noted at once.
async fn log_in(host: Arc<Host>, pool: Arc<Pool>) -> Result<CheckConnection, ConnectError> {
    let (config, pooler, mut kept) = (pool.config(), &pool.database.pooler, CheckConnection::new(&pool));
    let mut endpoints = super::endpoints(&host, &config, pooler).await?;
    if host.host_state().live().is_some() && pool.database.route.serves_nothing() {
        // The server at its next address may suit.
        let next = endpoints.len().min(1);
        endpoints.rotate_left(next);
    }
    let mut failure = ConnectError::Unreachable("the host has no address".into());
    for endpoint in endpoints {
        match config.dialer.connect(&config.target, &endpoint, &pool.secrets(&config), &Profile::default()).await {
            Ok(backend) => {
                let asking = host.ask(kept.backend.insert(backend), true);
                match config.dialer.threads.within(config.setup.settings().server_connect_timeout, asking).await {
                    Some(Ok(answer)) => host.note_answer(answer, pooler),
                    // It runs, and may have holders.
                    Some(Err(QueryError::Failed(_))) | None => return Err(ConnectError::Timeout),
                    Some(Err(QueryError::Broken(error))) => return Err(error.into()),
                }
                return Ok(kept);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl Watch {
    async fn check(&mut self, host: &Arc<Host>, pools: &[Arc<Pool>], keeps_connection: bool) {
        let Some(pool) = pools.first() else { return };
        self.checked = Moment::now();
        let is_up = matches!(host.host_state().condition(), Condition::Up);
        // This looks its name up again, which a host that is down needs most.
        let may_lead_elsewhere = self.may_lead_elsewhere(host, pool).await;
        let mut kept = self.kept.take();
        let (outcome, login) = if !is_up || keeps_connection && kept.is_none() || may_lead_elsewhere {
            let (outcome, login) = tokio::join!(ask_open(host, kept.as_mut(), pools), self.await_login(host, pool));
            (outcome, Some(login))
        } else {
            match ask_open(host, kept.as_mut(), pools).await {
                Outcome::Failure => (Outcome::Failure, Some(self.await_login(host, pool).await)),
                outcome => (outcome, None),
            }
        };
        let pooler = &pool.database.pooler;
        match (outcome, login) {
            (_, Some(Ok(new))) => self.kept = Some(new),
            (Outcome::Answer(answer), _) => {
                let is_known = host.host_state().status().is_some_and(|known| known.identity == answer.status.identity);
                self.kept = kept.filter(|_| is_known);
                host.note_answer(answer, pooler);
            }
            // The backends that are busy may be well.
            (Outcome::NoConnection, Some(Err(ConnectError::Timeout))) if !keeps_connection => {}
            (_, Some(Err(error))) => {
                if matches!(host.host_state().condition(), Condition::Unknown) {
                    tracing::warn!("first check of host {} closing because: {error}", host.name);
                }
                host.note_failure(error, pooler);
            }
            (_, None) => {}
        }
        self.kept.take_if(|_| !keeps_connection);
    }

    /// Whether a new connection could meet something else than an open one does.
    async fn may_lead_elsewhere(&self, host: &Host, pool: &Pool) -> bool {
        let (pooler, host_state, config) = (&pool.database.pooler, host.host_state(), pool.config());
        let lookup =
            timeout(DNS_PATIENCE, pooler.resolver.refresh(&host.name.host, host.name.port, config.setup.settings()));
        let addresses = lookup.await.ok().flatten().unwrap_or_default();
        let (Some(known), Some(status)) = (host_state.endpoint(), host_state.status()) else { return false };
        let has_moved = !addresses.is_empty() && !addresses.contains(&known.address);
        let is_forwarded = config.target.hosts.len() == 1 && status.is_forwarded;
        // No backend is opened on a host that does not suit, and `ALTER DATABASE` binds only new sessions.
        let may_suit_now = pool.database.route.serves_nothing() && (addresses.len() > 1 || !status.is_standby);
        let is_due = self.checked >= self.logged_in.timeout(config.setup.settings().host_login_period);
        has_moved || (is_forwarded || may_suit_now) && is_due || host.has_news.swap(false, Ordering::Relaxed)
    }

    async fn await_login(&mut self, host: &Arc<Host>, pool: &Arc<Pool>) -> Result<CheckConnection, ConnectError> {
        self.logged_in = self.checked;
        let mut login = JoinSet::new();
        login.spawn(log_in(host.clone(), pool.clone()));
        let result = tokio::select! {
            Some(Ok(result)) = login.join_next() => result,
            Some(Ok(result @ (Ok(_) | Err(ConnectError::Refused(_))))) = self.slow_login.join_next() => result,
            () = tokio::time::sleep(PATIENCE) => {
                if self.slow_login.is_empty() {
                    self.slow_login = login;
                }
                Err(ConnectError::Timeout)
            }
        };
        let is_refused = result.as_ref().is_err_and(|error| !error.is_passing() || error.is_server_full());
        self.turn += usize::from(is_refused);
        self.refusals_in_a_row = if is_refused { self.refusals_in_a_row + 1 } else { 0 };
        result
    }
}
