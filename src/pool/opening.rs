//! Opens a backend for a pool, and makes it ready for its first client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::dispatch::{balance, fail_waiters};
use super::lease::{Charge, ConnectionPermit};
use super::ledger::Ledger;
use super::{BackendInfo, BackendState, Lease, Pool, PoolConfig, upkeep};
use crate::backend::{Backend, ConnectError, Defaults, Endpoint, QueryError, Secrets};
use crate::clock::Moment;
use crate::config::LoadBalance;
use crate::session::Vars;
use crate::stats::Count;
use crate::tls;

fn count_below(count: &AtomicUsize, limit: usize) -> bool {
    count
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| (limit == 0 || count < limit).then_some(count + 1))
        .is_ok()
}

/// Starts to open a backend, and says whether the caps allowed that.
pub(super) fn open(pool: &Arc<Pool>, ledger: &mut Ledger, profile: Option<Vars>) -> bool {
    let (config, pooler) = (pool.config(), &pool.database.pooler);
    if !count_below(&pool.database.backends, config.limits.max_db_connections) {
    } else if !count_below(&pool.user.backends, config.limits.max_user_connections) {
        pool.database.backends.fetch_sub(1, Ordering::Relaxed);
    } else {
        ledger.charged += 1;
        ledger.opening.push(profile.clone());
        let first_host = ledger.host;
        ledger.host += usize::from(config.load_balance == LoadBalance::RoundRobin);
        let permit = ConnectionPermit { pool: pool.clone(), id: pooler.new_id(), charge: Charge::Pool };
        pooler.threads.spawn(fill(permit, config, profile, first_host));
        return true;
    }
    ledger.is_capped = true;
    false
}

async fn fill(permit: ConnectionPermit, config: Arc<PoolConfig>, profile: Option<Vars>, first_host: usize) {
    let pool = permit.pool.clone();
    let opened = match connect(&pool, &config, permit.id, profile.as_ref(), first_host).await {
        Ok(backend) => prepare(new_lease(backend, permit, &config, profile.clone()), &config).await,
        Err(error) => Err((error, Some(permit))),
    };
    let now = Moment::now();
    let mut ledger = pool.ledger.lock();
    let finish = |ledger: &mut Ledger| {
        ledger.opening.iter().position(|opening| *opening == profile).map(|index| ledger.opening.swap_remove(index))
    };
    match opened {
        Ok(lease) => {
            ledger.outage = None;
            drop(ledger);
            if pool.config().target != config.target {
                lease.info.retire("database configuration changed");
            }
            // It stays promised until it is offered, or a second would be opened for the same waiter.
            lease.give_back();
            let mut ledger = pool.ledger.lock();
            finish(&mut ledger);
            ledger.streak = if pool.oldest_wait() == Moment::NEVER { 0 } else { ledger.streak + 1 };
        }
        Err((error, permit)) => {
            finish(&mut ledger);
            let report = error.report();
            // A bad start-up role says nothing about the pool's other clients.
            let is_own = profile.as_ref().is_some_and(|profile| !profile.is_empty()) && !error.is_passing();
            if !is_own && pool.config().target == config.target {
                ledger.note_failure(error, config.setup.settings().server_login_retry, now);
            }
            let is_hopeless = ledger.is_hopeless(now);
            drop(ledger);
            fail_waiters(&pool, &report, |waiter| if is_own { waiter.profile == profile } else { is_hopeless });
            drop(permit);
        }
    }
    balance(&pool);
}

pub(super) fn secrets(pool: &Pool, config: &PoolConfig) -> Secrets {
    let learned = pool.learned.lock().clone();
    let configured = config.credential.clone();
    let credential =
        configured.clone().filter(|credential| credential.password().is_some()).or(learned.credential).or(configured);
    Secrets { credential, keys: learned.keys }
}

/// Tries each address of each host.
pub(super) async fn connect(
    pool: &Pool,
    config: &PoolConfig,
    id: u64,
    profile: Option<&Vars>,
    first_host: usize,
) -> Result<Backend, ConnectError> {
    let (target, settings) = (&config.target, config.setup.settings());
    let is_failover = config.load_balance == LoadBalance::Disable && target.hosts.len() > 1;
    // Each host has its own locks, so none is left while a backend there is alive.
    let backends = if is_failover { pool.database.pooler.backends_at(&config.server_database) } else { vec![] };
    let live = backends.iter().find(|info| info.state() != BackendState::Closing);
    let current = live.and_then(|info| target.hosts.iter().position(|host| *host == info.key.endpoint.host));
    let (first_host, count) = current.map_or((first_host, target.hosts.len()), |host| (host, 1));
    let mut failure = ConnectError::Unreachable("there is no host".into());
    // Says whether the host is out of service, rather than refusing.
    let mut fail = |place: &dyn std::fmt::Display, error: ConnectError| {
        let label = format!("S-{id}: {}/{}@{place}", pool.database.name, target.user);
        if let ConnectError::Refused(report) = &error {
            tracing::warn!("{label} server login failed: {} {report}", report.severity.name());
        }
        let is_refused_replica = !error.is_passing() && is_replication(profile);
        tracing::warn!(
            "{label} closing because: {} (age=0s)",
            if is_refused_replica { "login failed".into() } else { error.to_string() }
        );
        failure = error;
        failure.is_passing() && !failure.is_server_full()
    };
    'hosts: for index in (first_host..).take(count).map(|index| index % target.hosts.len()) {
        let host = &target.hosts[index];
        let resolved = pool.database.pooler.resolver.resolve(host, target.port, settings).await;
        for address in resolved
            .inspect_err(|error| {
                _ = fail(host, ConnectError::Unreachable(format!("server DNS lookup failed: {error}")))
            })
            .unwrap_or_default()
        {
            let endpoint = Endpoint { host: host.clone(), address };
            match config.dialer.connect(target, &endpoint, &secrets(pool, config), profile).await {
                Ok(backend) => {
                    if config.load_balance == LoadBalance::Disable {
                        pool.ledger.lock().host = index;
                    }
                    return Ok(backend);
                }
                Err(error) => match fail(&endpoint.address, error) {
                    true => {}
                    false if is_failover => break 'hosts,
                    false => continue 'hosts,
                },
            }
        }
    }
    Err(failure)
}

pub(super) fn is_replication(profile: Option<&Vars>) -> bool {
    profile.is_some_and(|profile| profile.get(b"replication").is_some())
}

fn new_lease(backend: Backend, permit: ConnectionPermit, config: &PoolConfig, profile: Option<Vars>) -> Box<Lease> {
    let (pool, now, stream) = (&permit.pool, Moment::now(), &backend.connection.stream);
    let info = Arc::new(BackendInfo {
        id: permit.id,
        database: pool.database.name.clone(),
        user: pool.user.name.clone(),
        key: backend.key.clone(),
        local_address: stream.socket().local_address(),
        tls: stream.tls().map(tls::describe),
        connected: now,
        holdings: backend.link.holdings().clone(),
        activity: Default::default(),
    });
    info.activity.used.set(now);
    info.set_state(BackendState::Upkeep);
    if config.setup.settings().log_connections {
        tracing::info!(
            "{info} new connection to server (from {})",
            info.local_address.as_ref().unwrap_or(info.address())
        );
    }
    pool.database.counters().add(Count::Connects, 1);
    pool.ledger.lock().backends.insert(info.id, info.clone());
    Box::new(Lease {
        backend,
        info,
        server_database: config.server_database.clone(),
        profile,
        heard: now,
        has_served: false,
        permit,
    })
}

/// All that must happen before a client's first statement.
async fn prepare(
    mut lease: Box<Lease>,
    config: &PoolConfig,
) -> Result<Box<Lease>, (ConnectError, Option<ConnectionPermit>)> {
    if is_replication(lease.profile.as_ref()) {
        return Ok(lease);
    }
    let initialize = async {
        lease.backend.initialize(config.target.connect_query.as_deref()).await?;
        lease.backend.defaults().await
    };
    let defaults = config.dialer.threads.within(config.setup.settings().server_connect_timeout, initialize).await;
    let mut failure = defaults
        .as_ref()
        .map_or(Some("connect timeout".into()), |defaults| defaults.as_ref().err().map(QueryError::to_string));
    if let Some(Ok(defaults)) = defaults {
        let has_role = lease.profile.as_ref().is_some_and(|profile| !profile.is_empty());
        if !has_role || lease.pool().defaults().is_none() {
            lease.pool().set_defaults(Defaults { has_role, ..defaults });
        }
        failure = upkeep::before_first_use(&mut lease).await.err().map(|error| error.to_string());
    }
    let Some(failure) = failure else { return Ok(lease) };
    lease.close(&failure);
    Err((ConnectError::Unreachable(failure), None))
}
