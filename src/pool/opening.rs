//! Opens a backend for a pool, and makes it ready for its first client.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::server::Server;
use super::{BackendState, Clean, Lease, Permit, Pool, PoolConfig, catalog_refresh};
use crate::backend::{Backend, ConnectError, Endpoint, LoginFingerprint, QueryError, read_baseline};
use crate::clock::Moment;
use crate::config::{LoadBalance, PoolMode};
use crate::net::descriptors;
use crate::session::Profile;
use crate::wire::{Report, sqlstate};

pub async fn fill(permit: Permit, mut profile: Profile) {
    let (pool, entry, began) = (permit.pool().clone(), permit.entry(), Moment::now());
    let (config, id) = (pool.config(), pool.database.pooler.new_id());
    let secrets = pool.secrets(&config);
    // There all clients are strict, and there is nobody to keep off.
    profile.is_strict &= config.policy.mode != PoolMode::Session;
    let note_failure = |error| {
        // Under an old password or address, it says nothing about the next attempt.
        if pool.config().target == config.target && pool.secrets(&pool.config()) == secrets {
            pool.accounts(|accounts| accounts.failed(entry, error, Moment::now()));
        }
    };
    let mut backend = match connect(&pool, &config, id, &profile, None).await {
        Ok(backend) => backend,
        Err(error) => return note_failure(error),
    };
    let read = async {
        if profile.startup.is_replication() {
            Ok(Arc::default())
        } else {
            Server::read(&mut backend, &pool, entry).await
        }
    };
    let server = in_time(&config, read).await;
    let mut lease = Lease::new(backend, permit, id, server.clone().unwrap_or_default(), &config);
    let prepared = if let Err(failure) = server { Err(failure) } else { prepare(&mut lease, &config, began).await };
    let (lease, failure) = match prepared {
        Ok(fingerprint) => match lease.into_clean() {
            Ok(clean) => return offer(clean, &config, fingerprint, began),
            Err(dirty) => (dirty, "it did not answer in time".into()),
        },
        Err(failure) => (lease, failure),
    };
    lease.close(&failure);
    note_failure(ConnectError::Unreachable(failure));
}

fn offer(mut clean: Clean, config: &PoolConfig, fingerprint: LoginFingerprint, began: Moment) {
    let pool = clean.pool().clone();
    if pool.config().target != config.target {
        clean.info.retire("database configuration changed");
    } else if pool.logins.distrusts(began) {
        clean.info.retire("a new login may not be given the same");
    } else if !clean.startup().is_replication() && pool.logins.is_expected(&clean.info.key.endpoint, &fingerprint) {
        pool.logins.note(clean.startup().clone(), began, Ok(()));
    }
    clean.rest(Moment::now());
    pool.accounts(|accounts| accounts.opened(clean, Moment::now()));
}

pub async fn in_time<T>(config: &PoolConfig, step: impl Future<Output = Result<T, QueryError>>) -> Result<T, String> {
    let result = config.dialer.threads.within(config.setup.settings().server_connect_timeout, step).await;
    result.ok_or("connect timeout")?.map_err(|error| error.to_string())
}

/// All that must happen before a client's first statement, on a backend whose login `began` then.
pub async fn prepare(lease: &mut Lease, config: &PoolConfig, began: Moment) -> Result<LoginFingerprint, String> {
    if lease.startup().is_replication() {
        return Ok(LoginFingerprint::default());
    }
    let (pool, is_plain) = (lease.pool().clone(), lease.startup().parameters().is_none());
    let (baseline, fingerprint) = in_time(config, read_baseline(&mut lease.backend)).await?;
    let shared =
        pool.greetings.defaults().map(|defaults| defaults.baseline().clone()).filter(|shared| **shared == baseline);
    if let Some(shared) = shared.as_ref().filter(|_| is_plain) {
        shared.update(&baseline);
    }
    lease.backend.link.state_mut().set_baseline(shared.unwrap_or_else(|| Arc::new(baseline)));
    let mut login_settings = None;
    if fingerprint.has_trigger() {
        catalog_refresh::before_first_use(lease).await.map_err(|error| error.to_string())?;
        login_settings = Some(lease.server_database.catalog.snapshot().login_settings.clone());
    }
    let initialize = lease.backend.initialize(config.target.connect_query.as_deref(), login_settings.as_deref());
    let origin = pool.greetings.note_origin(in_time(config, initialize).await?, lease.startup(), began);
    lease.set_origin(origin, fingerprint.has_trigger());
    catalog_refresh::before_first_use(lease).await.map_err(|error| error.to_string())?;
    Ok(fingerprint)
}

/// Connects to `endpoint`, or else tries each address of each host.
pub async fn connect(
    pool: &Pool,
    config: &PoolConfig,
    id: u64,
    profile: &Profile,
    endpoint: Option<&Endpoint>,
) -> Result<Backend, ConnectError> {
    let (target, pooler) = (&config.target, &pool.database.pooler);
    let dial = async |endpoint: &Endpoint| {
        if !descriptors::has_room_for_backend() {
            return Err(Report::fatal(sqlstate::TOO_MANY_CONNECTIONS, "lockkeeper is out of file descriptors").into());
        }
        config.dialer.connect(target, endpoint, &pool.secrets(config), profile).await
    };
    if let Some(endpoint) = endpoint {
        return dial(endpoint).await;
    }
    let takes_turns = config.load_balance == LoadBalance::RoundRobin;
    let is_failover = !takes_turns && target.hosts.len() > 1;
    // Each host has its own locks, so none is left while a backend there is alive.
    let backends = if is_failover { pooler.backends_at(&config.server_database) } else { vec![] };
    let live = backends.iter().find(|info| info.state() != BackendState::Closing);
    let (first, count) =
        match live.and_then(|info| target.hosts.iter().position(|host| *host == info.key.endpoint.host)) {
            Some(current) => (current, 1),
            None => (pool.next_host.fetch_add(takes_turns.into(), Ordering::Relaxed), target.hosts.len()),
        };
    let log = |place: &dyn std::fmt::Display, error: &ConnectError| {
        let label = format!("S-{id}: {}/{}@{place}", pool.database.name, target.user);
        if let ConnectError::Refused(report) = error {
            tracing::warn!("{label} server login failed: {} {report}", report.severity.name());
        }
        let reason = if !error.is_passing() && profile.startup.is_replication() {
            "login failed".into()
        } else {
            error.to_string()
        };
        tracing::warn!("{label} closing because: {reason} (age=0s)");
    };
    let mut failure = ConnectError::Unreachable("there is no host".into());
    for index in (first..).take(count).map(|index| index % target.hosts.len()) {
        let host = &target.hosts[index];
        let addresses =
            pooler.resolver.resolve(host, target.port, config.setup.settings()).await.unwrap_or_else(|error| {
                failure = ConnectError::Unreachable(format!("server DNS lookup failed: {error}"));
                log(host, &failure);
                Default::default()
            });
        for address in addresses {
            let endpoint = Endpoint { host: host.clone(), address };
            failure = match dial(&endpoint).await {
                Ok(backend) if takes_turns => return Ok(backend),
                Ok(backend) => {
                    pool.next_host.store(index, Ordering::Relaxed);
                    return Ok(backend);
                }
                Err(error) => error,
            };
            log(&endpoint.address, &failure);
            // A host that refuses is in service.
            match !failure.is_passing() || failure.is_server_full() {
                true if is_failover => return Err(failure),
                true => break,
                false => {}
            }
        }
    }
    Err(failure)
}
