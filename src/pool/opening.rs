//! Opens a backend for a pool, and makes it ready for its first client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::lease::{Charge, Seat};
use super::ledger::Ledger;
use super::supply::{balance, fail_waiters};
use super::{Lease, Member, MemberState, Pool, Terms, upkeep};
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
pub(super) fn open(pool: &Arc<Pool>, ledger: &mut Ledger, flavor: Option<Vars>) -> bool {
    let (terms, pooler) = (pool.terms(), &pool.database.pooler);
    if !count_below(&pool.database.backends, terms.limits.max_db_connections) {
    } else if !count_below(&pool.user.backends, terms.limits.max_user_connections) {
        pool.database.backends.fetch_sub(1, Ordering::Relaxed);
    } else {
        ledger.charged += 1;
        ledger.opening.push(flavor.clone());
        let first_host = ledger.host;
        ledger.host += usize::from(terms.load_balance == LoadBalance::RoundRobin);
        let seat = Seat { pool: pool.clone(), id: pooler.new_id(), charge: Charge::Pool };
        pooler.threads.spawn(fill(seat, terms, flavor, first_host));
        return true;
    }
    ledger.is_capped = true;
    false
}

async fn fill(seat: Seat, terms: Arc<Terms>, flavor: Option<Vars>, first_host: usize) {
    let pool = seat.pool.clone();
    let opened = match connect(&pool, &terms, seat.id, flavor.as_ref(), first_host).await {
        Ok(backend) => prepare(new_lease(backend, seat, &terms, flavor.clone()), &terms).await,
        Err(error) => Err((error, Some(seat))),
    };
    let now = Moment::now();
    let mut ledger = pool.ledger.lock();
    let finish = |ledger: &mut Ledger| {
        ledger.opening.iter().position(|opening| *opening == flavor).map(|index| ledger.opening.swap_remove(index))
    };
    match opened {
        Ok(lease) => {
            ledger.outage = None;
            drop(ledger);
            if pool.terms().target != terms.target {
                lease.member.retire("database configuration changed");
            }
            // It stays promised until it is offered, or a second would be opened for the same waiter.
            lease.give_back();
            let mut ledger = pool.ledger.lock();
            finish(&mut ledger);
            ledger.streak = if pool.oldest_wait() == Moment::NEVER { 0 } else { ledger.streak + 1 };
        }
        Err((error, seat)) => {
            finish(&mut ledger);
            let report = error.report();
            // A bad start-up role says nothing about the pool's other clients.
            let is_own = flavor.as_ref().is_some_and(|flavor| !flavor.is_empty()) && !error.is_passing();
            if !is_own && pool.terms().target == terms.target {
                ledger.note_failure(error, terms.setup.settings().server_login_retry, now);
            }
            let is_hopeless = ledger.is_hopeless(now);
            drop(ledger);
            fail_waiters(&pool, &report, |waiter| if is_own { waiter.flavor == flavor } else { is_hopeless });
            drop(seat);
        }
    }
    balance(&pool);
}

pub(super) fn secrets(pool: &Pool, terms: &Terms) -> Secrets {
    let learned = pool.learned.lock().clone();
    let configured = terms.credential.clone();
    let credential =
        configured.clone().filter(|credential| credential.password().is_some()).or(learned.credential).or(configured);
    Secrets { credential, keys: learned.keys }
}

/// Tries each address of each host.
pub(super) async fn connect(
    pool: &Pool,
    terms: &Terms,
    id: u64,
    flavor: Option<&Vars>,
    first_host: usize,
) -> Result<Backend, ConnectError> {
    let (target, settings) = (&terms.target, terms.setup.settings());
    let is_failover = terms.load_balance == LoadBalance::Disable && target.hosts.len() > 1;
    // Each host has its own locks, so none is left while a backend there is alive.
    let members = if is_failover { pool.database.pooler.members_at(&terms.site) } else { vec![] };
    let live = members.iter().find(|member| member.state() != MemberState::Closing);
    let current = live.and_then(|member| target.hosts.iter().position(|host| *host == member.key.endpoint.host));
    let (first_host, count) = current.map_or((first_host, target.hosts.len()), |host| (host, 1));
    let mut failure = ConnectError::Unreachable("there is no host".into());
    // Says whether the host is out of service, rather than refusing.
    let mut fail = |place: &dyn std::fmt::Display, error: ConnectError| {
        let label = format!("S-{id}: {}/{}@{place}", pool.database.name, target.user);
        if let ConnectError::Refused(report) = &error {
            tracing::warn!("{label} server login failed: {} {report}", report.severity.name());
        }
        let is_refused_replica = !error.is_passing() && is_replication(flavor);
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
            match terms.dialer.connect(target, &endpoint, &secrets(pool, terms), flavor).await {
                Ok(backend) => {
                    if terms.load_balance == LoadBalance::Disable {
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

pub(super) fn is_replication(flavor: Option<&Vars>) -> bool {
    flavor.is_some_and(|flavor| flavor.get(b"replication").is_some())
}

fn new_lease(backend: Backend, seat: Seat, terms: &Terms, flavor: Option<Vars>) -> Box<Lease> {
    let (pool, now, stream) = (&seat.pool, Moment::now(), &backend.connection.stream);
    let member = Arc::new(Member {
        id: seat.id,
        database: pool.database.name.clone(),
        user: pool.user.name.clone(),
        key: backend.key.clone(),
        local_address: stream.socket().local_address(),
        tls: stream.tls().map(tls::describe),
        connected: now,
        holdings: backend.link.holdings().clone(),
        activity: Default::default(),
    });
    member.activity.used.set(now);
    member.set_state(MemberState::Upkeep);
    if terms.setup.settings().log_connections {
        tracing::info!(
            "{member} new connection to server (from {})",
            member.local_address.as_ref().unwrap_or(member.address())
        );
    }
    pool.database.counters().add(Count::Connects, 1);
    pool.ledger.lock().members.insert(member.id, member.clone());
    Box::new(Lease { backend, member, site: terms.site.clone(), flavor, heard: now, has_served: false, seat })
}

/// All that must happen before a client's first statement.
async fn prepare(mut lease: Box<Lease>, terms: &Terms) -> Result<Box<Lease>, (ConnectError, Option<Seat>)> {
    if is_replication(lease.flavor.as_ref()) {
        return Ok(lease);
    }
    let initialize = async {
        lease.backend.initialize(terms.target.connect_query.as_deref()).await?;
        lease.backend.defaults().await
    };
    let defaults = terms.dialer.threads.within(terms.setup.settings().server_connect_timeout, initialize).await;
    let mut failure = defaults
        .as_ref()
        .map_or(Some("connect timeout".into()), |defaults| defaults.as_ref().err().map(QueryError::to_string));
    if let Some(Ok(defaults)) = defaults {
        let has_role = lease.flavor.as_ref().is_some_and(|flavor| !flavor.is_empty());
        if !has_role || lease.pool().defaults().is_none() {
            lease.pool().set_defaults(Defaults { has_role, ..defaults });
        }
        failure = upkeep::before_first_use(&mut lease).await.err().map(|error| error.to_string());
    }
    let Some(failure) = failure else { return Ok(lease) };
    lease.close(&failure);
    Err((ConnectError::Unreachable(failure), None))
}
