//! Opens a backend for a pool, and makes it ready for its first client.

use std::sync::Arc;

use super::route::{self, Host, Leaving};
use super::server::Server;
use super::{Clean, Lease, Permit, Placement, Pool, PoolConfig, catalog_refresh};
use crate::backend::{Backend, ConnectError, Endpoint, LoginFingerprint, QueryError, read_baseline};
use crate::clock::Moment;
use crate::config::PoolMode;
use crate::net::descriptors;
use crate::session::Profile;
use crate::wire::{Report, sqlstate};

/// Why a backend that has logged in cannot serve.
pub struct Unready {
    pub reason: String,
    /// It was `connect_query` that failed, which may be meant to rule the host out.
    is_rejected: bool,
}

impl From<String> for Unready {
    fn from(reason: String) -> Unready {
        Unready { reason, is_rejected: false }
    }
}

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
    let mut backend = match connect(&pool, &config, id, &profile).await {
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
    let prepared = match server {
        Err(failure) => Err(failure.into()),
        Ok(_) if !lease.info.placement().suits(profile.needs_home) && pool.config().target == config.target => {
            Err(format!("{} leads to a server that does not suit", lease.info.key.endpoint.name()).into())
        }
        Ok(_) => prepare(&mut lease, &config, began).await,
    };
    let (lease, failure) = match prepared {
        Ok(fingerprint) => match lease.into_clean() {
            Ok(clean) => return offer(clean, &config, fingerprint, began),
            Err(dirty) => (dirty, String::from("it did not answer in time").into()),
        },
        Err(failure) => (lease, failure),
    };
    let has_other_host =
        failure.is_rejected && !profile.needs_home && pool.database.route.reject(&pool.database, &lease.info);
    lease.close(&failure.reason);
    if !has_other_host {
        note_failure(ConnectError::Unreachable(failure.reason));
    }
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
pub async fn prepare(lease: &mut Lease, config: &PoolConfig, began: Moment) -> Result<LoginFingerprint, Unready> {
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
    let placement = lease.info.placement();
    let is_strict =
        config.target.hosts.len() > 1 && !placement.contains(Placement::HOME) && !lease.info.server.identity.is_empty();
    let initialize =
        lease.backend.initialize(config.target.connect_query.as_deref(), login_settings.as_deref(), is_strict);
    let is_rejected = config.target.connect_query.is_some();
    let origin = in_time(config, initialize).await.map_err(|reason| Unready { reason, is_rejected })?;
    // Clients are greeted by a server that gets their statements.
    let shows_defaults = is_plain && placement.contains(Placement::SERVES);
    let origin = pool.greetings.note_origin(origin, shows_defaults, began);
    lease.set_origin(origin, fingerprint.has_trigger());
    catalog_refresh::before_first_use(lease).await.map_err(|error| error.to_string())?;
    Ok(fingerprint)
}

pub async fn dial(
    pool: &Pool,
    config: &PoolConfig,
    endpoint: &Endpoint,
    profile: &Profile,
) -> Result<Backend, ConnectError> {
    if !descriptors::has_room_for_backend() {
        return Err(Report::fatal(sqlstate::TOO_MANY_CONNECTIONS, "lockkeeper is out of file descriptors").into());
    }
    config.dialer.connect(&config.target, endpoint, &pool.secrets(config), profile).await
}

/// Tries each host that the route has for this profile. A server that has been replaced is not waited for.
pub async fn connect(
    pool: &Arc<Pool>,
    config: &PoolConfig,
    id: u64,
    profile: &Profile,
) -> Result<Backend, ConnectError> {
    let route = &pool.database.route;
    let mut failure = ConnectError::Unreachable("there is no host".into());
    for host in route.candidates(pool, profile.needs_home).await? {
        failure = loop {
            let attempt = async {
                let mut backend = connect_to(&host, pool, config, id, profile).await?;
                if !profile.startup.is_replication() {
                    let asking = in_time(config, host.note_login(&mut backend, &pool.database.pooler));
                    asking.await.map_err(ConnectError::Unreachable)?;
                }
                Ok(backend)
            };
            tokio::select! {
                biased;
                result = attempt => match result {
                    Ok(backend) => return Ok(backend),
                    Err(error) => break error,
                },
                leaving = route.leaves(&host, profile.needs_home) => if let Leaving::Host = leaving {
                    return Err(ConnectError::Unreachable(format!("{} is no longer the server to use", host.name)));
                },
            }
        };
    }
    Err(failure)
}

/// Tries each address of one host.
async fn connect_to(
    host: &Arc<Host>,
    pool: &Pool,
    config: &PoolConfig,
    id: u64,
    profile: &Profile,
) -> Result<Backend, ConnectError> {
    let log = |place: &dyn std::fmt::Display, error: &ConnectError| {
        let label = format!("S-{id}: {}/{}@{place}", pool.database.name, config.target.user);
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
    let pooler = &pool.database.pooler;
    let mut failure = ConnectError::Unreachable("the host has no address".into());
    for endpoint in route::endpoints(host, config, pooler).await.inspect_err(|error| log(&host.name.host, error))? {
        failure = match dial(pool, config, &endpoint, profile).await {
            Ok(backend) => return Ok(backend),
            Err(error) => error,
        };
        log(&endpoint.address, &failure);
        // A host that refuses is in service.
        if !failure.is_passing() || failure.is_server_full() {
            return Err(failure);
        }
    }
    // A host in a list has a connection of its own to judge it by.
    if !pool.database.route.must_ask() && !matches!(failure, ConnectError::Timeout) {
        host.note_failure(failure.clone(), pooler);
    }
    Err(failure)
}
