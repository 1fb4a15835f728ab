//! Asks each host what it is, so that a change is noticed with no traffic too.
//!
//! A host that must be chosen from has a connection kept for this. One by itself is asked on an idle backend. These
//! connections are outside the accounts, since a failover must be noticed however full the caps are.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use super::host::Host;
use super::sighting::{Condition, Sighting};
use crate::backend::{Backend, ConnectError, Endpoint, Status};
use crate::clock::Moment;
use crate::pool::{Admission, Database, Loan, Pool, Pooler};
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
/// One login in so many gets all of `server_connect_timeout`, in case the server is only slow.
const PATIENT_LOGINS: usize = 4;
const DNS_PATIENCE: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Watch {
    kept: Option<Kept>,
    checked: Moment,
    logged_in: Moment,
    failures: usize,
}

/// A connection that is in its database's way, as a backend would be.
struct Kept {
    backend: Option<Backend>,
    pool: Arc<Pool>,
}

impl Kept {
    fn new(pool: &Arc<Pool>) -> Kept {
        pool.database.route.checks.fetch_add(1, Ordering::Relaxed);
        Kept { backend: None, pool: pool.clone() }
    }
}

impl Drop for Kept {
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

/// A pause is a promise to leave the server alone, and a `DROP DATABASE` needs the same.
fn may_ask(database: &Database, now: Moment) -> bool {
    database.admission() < Admission::Paused && database.allows_upkeep(now)
}

/// Starts the checks that are due.
pub fn tend(pooler: &Arc<Pooler>, now: Moment) {
    let mut askers = std::collections::HashMap::<_, Vec<Arc<Database>>>::new();
    for database in pooler.databases().into_iter().filter(|database| may_ask(database, now)) {
        for host in database.route.watched_hosts(&database) {
            askers.entry(Arc::as_ptr(&host)).or_default().push(database.clone());
        }
    }
    for host in pooler.hosts() {
        let Ok(mut watch) = host.watch.clone().try_lock_owned() else { continue };
        let databases = askers.remove(&Arc::as_ptr(&host)).unwrap_or_default();
        watch.kept.take_if(|kept| !databases.iter().any(|database| Arc::ptr_eq(database, &kept.pool.database)));
        let Some(period) = databases.iter().map(|database| period(database, &host.sighting())).min() else { continue };
        if now < watch.checked + period {
            continue;
        }
        let is_listed = databases.iter().any(|database| database.route.must_ask());
        let mut pools: Vec<_> = databases.iter().flat_map(|database| database.pools_to_ask_with()).collect();
        // After a failure the next has a turn, since the server may refuse some.
        let first = watch.failures.checked_rem(pools.len()).unwrap_or(0);
        pools.rotate_left(first);
        tokio::spawn(async move { watch.check(&host, &pools, is_listed).await });
    }
}

fn period(database: &Database, host: &Sighting) -> Duration {
    match host.condition() {
        Condition::Refusing(_) => REFUSED_PERIOD,
        _ if !database.route.must_ask() => LONE_PERIOD,
        Condition::Up if database.route.lacks_home() => SEARCH_PERIOD,
        _ => PERIOD,
    }
}

/// For a pool that needs a backend now. Nothing is done if the host has answered meanwhile.
pub async fn first_check(host: Arc<Host>, pool: Arc<Pool>) {
    let mut watch = host.watch.lock().await;
    if host.sighting().live().is_none() {
        watch.check(&host, &[pool], true).await;
    }
}

/// What an open connection gave.
enum Answer {
    Status(Endpoint, Status),
    Silence,
    Broken,
    NoConnection,
}

async fn ask(host: &Host, backend: &mut Backend) -> Answer {
    match timeout(PATIENCE, host.ask(backend, false)).await {
        Ok(Ok(status)) => Answer::Status(backend.key.endpoint.clone(), status),
        Ok(Err(_)) => Answer::Broken,
        Err(_) => Answer::Silence,
    }
}

async fn ask_open(host: &Host, kept: Option<&mut Kept>, pools: &[Arc<Pool>]) -> Answer {
    if let Some(backend) = kept.and_then(|kept| kept.backend.as_mut()) {
        return ask(host, backend).await;
    }
    // A client's role or timeout could spoil the answer.
    let suits = |lease: &crate::pool::Lease| host.has(&lease.info.key.endpoint) && lease.has_harmless_settings();
    match pools.iter().find_map(|pool| Loan::idle(pool, suits)) {
        Some(mut loan) => ask(host, &mut loan.backend).await,
        None => Answer::NoConnection,
    }
}

impl Watch {
    async fn check(&mut self, host: &Arc<Host>, pools: &[Arc<Pool>], is_listed: bool) {
        let Some(pool) = pools.first() else { return };
        let (pooler, now, sighting) = (&pool.database.pooler, Moment::now(), host.sighting());
        self.checked = now;
        let is_up = matches!(sighting.condition(), Condition::Up);
        // This looks its name up again, which a host that is down needs most.
        let may_lead_elsewhere = self.may_lead_elsewhere(host, pool).await;
        let needs_login = !is_up || is_listed && self.kept.is_none() || may_lead_elsewhere;
        let mut kept = self.kept.take();
        let (answer, login) = if needs_login {
            let (answer, login) =
                tokio::join!(ask_open(host, kept.as_mut(), pools), self.log_in(host, pool, is_listed));
            (answer, Some(login))
        } else {
            match ask_open(host, kept.as_mut(), pools).await {
                answer @ (Answer::Silence | Answer::Broken) => (answer, Some(self.log_in(host, pool, is_listed).await)),
                answer => (answer, None),
            }
        };
        match (answer, login) {
            (_, Some(Ok(()))) | (Answer::NoConnection, None) => {}
            (Answer::Status(endpoint, status), _) => {
                self.kept = kept.filter(|_| is_listed);
                host.note_answer(endpoint, status, pooler);
            }
            // The backends that are busy may be well.
            (Answer::NoConnection, Some(Err(ConnectError::Timeout))) if !is_listed => {}
            (_, Some(Err(error))) => host.note_failure(error, pooler),
            (Answer::Silence | Answer::Broken, None) => {}
        }
    }

    /// Whether a new connection could meet something else than an open one does.
    async fn may_lead_elsewhere(&self, host: &Host, pool: &Pool) -> bool {
        let (pooler, sighting, config) = (&pool.database.pooler, host.sighting(), pool.config());
        let lookup =
            timeout(DNS_PATIENCE, pooler.resolver.refresh(&host.name.host, host.name.port, config.setup.settings()));
        let addresses = lookup.await.ok().flatten();
        let has_moved =
            addresses.zip(sighting.endpoint()).is_some_and(|(addresses, known)| !addresses.contains(&known.address));
        let is_forwarded =
            config.target.hosts.len() == 1 && sighting.status().is_some_and(|status| status.is_forwarded);
        // `ALTER DATABASE` binds only new sessions, and no backend is opened on a host that does not suit.
        let may_suit_now =
            sighting.status().is_some_and(|status| !status.is_standby) && pool.database.route.awaits_new_default();
        let is_due = self.checked >= self.logged_in.timeout(config.setup.settings().host_login_period);
        has_moved || (is_forwarded || may_suit_now) && is_due || host.has_news.swap(false, Ordering::Relaxed)
    }

    /// What the new connection says is noted at once.
    async fn log_in(&mut self, host: &Arc<Host>, pool: &Arc<Pool>, keeps: bool) -> Result<(), ConnectError> {
        let (config, pooler, mut kept) = (pool.config(), &pool.database.pooler, Kept::new(pool));
        self.logged_in = self.checked;
        self.failures += 1;
        let is_patient = self.failures.is_multiple_of(PATIENT_LOGINS) || host.sighting().status().is_none() && !keeps;
        let login = async {
            let mut failure = ConnectError::Unreachable("the host has no address".into());
            for endpoint in super::endpoints(host, &config, pooler).await? {
                match config
                    .dialer
                    .connect(&config.target, &endpoint, &pool.secrets(&config), &Profile::default())
                    .await
                {
                    Ok(mut backend) => {
                        let status = host.ask(&mut backend, true).await;
                        return Ok((status.map_err(|error| ConnectError::Unreachable(error.to_string()))?, backend));
                    }
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        };
        let limit = if is_patient { config.setup.settings().server_connect_timeout } else { PATIENCE };
        let (status, backend) = config.dialer.threads.within(limit, login).await.ok_or(ConnectError::Timeout)??;
        self.failures -= 1;
        host.note_answer(backend.key.endpoint.clone(), status, pooler);
        kept.backend = Some(backend);
        self.kept = keeps.then_some(kept);
        Ok(())
    }
}
