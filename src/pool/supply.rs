//! Finds backends for waiting clients: from another worker, from the spares, or by opening one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::lease::{Charge, Seat};
use super::ledger::Ledger;
use super::queue::{Locked, Queue, Waiter};
use super::{Admission, Lease, Member, MemberState, Pool, Terms, Wish, upkeep};
use crate::backend::{Backend, ConnectError, Defaults, Endpoint, QueryError, Secrets};
use crate::clock::Moment;
use crate::config::LoadBalance;
use crate::session::Vars;
use crate::stats::Count;
use crate::wire::Report;
use crate::{threads, tls};

/// A client waits this long for upkeep to give a backend back, rather than have another opened.
const LOAN: Duration = Duration::from_millis(50);

/// Serves the waiters in order of age, as far as the budgets allow.
pub fn balance(pool: &Arc<Pool>) {
    match pool.database.admission() {
        Admission::Paused => return,
        Admission::Refusing => return fail_waiters(pool, &pool.database.refusal(), |_| true),
        Admission::Open | Admission::Draining => {}
    }
    let mut ledger = pool.ledger.lock();
    let now = Moment::now();
    let unwanted = Supply {
        pool,
        ledger: &mut ledger,
        queues: pool.queues.iter().map(Queue::lock).collect(),
        unwanted: vec![],
        now,
    }
    .serve();
    pool.note_room(&ledger);
    let refusal = ledger
        .outage
        .as_ref()
        .filter(|outage| !outage.error.is_passing() && now < outage.retry_at && ledger.is_hopeless(now));
    let refusal = refusal.map(|outage| outage.error.report());
    drop(ledger);
    unwanted.into_iter().for_each(|(lease, reason)| lease.close(reason));
    refusal.inspect(|report| fail_waiters(pool, report, |_| true));
}

/// Opens a backend that nobody waits for, if the pool has fewer than `min_pool_size`.
pub fn top_up(pool: &Arc<Pool>, terms: &Terms) {
    let mut ledger = pool.ledger.lock();
    if ledger.charged < terms.limits.min_pool_size && pool.note_room(&ledger) && may_open(&ledger, Moment::now()) {
        open(pool, &mut ledger, None);
        pool.note_room(&ledger);
    }
}

fn fail_waiters(pool: &Pool, report: &Report, is_affected: impl Fn(&Waiter) -> bool) {
    for queue in &pool.queues {
        queue.lock().waiters.retain(|waiter| {
            !is_affected(waiter) || {
                waiter.recipient.deliver(Err(report.clone()));
                false
            }
        });
    }
}

struct Supply<'a> {
    pool: &'a Arc<Pool>,
    ledger: &'a mut Ledger,
    queues: Vec<Locked<'a>>,
    unwanted: Vec<(Box<Lease>, &'static str)>,
    now: Moment,
}

impl Supply<'_> {
    /// Returns the backends to close once the locks are released.
    fn serve(mut self) -> Vec<(Box<Lease>, &'static str)> {
        let mut promised = self.ledger.opening.clone();
        promised.extend(self.ledger.lent.filter(|&since| self.now < since + LOAN).map(|_| None));
        self.ledger.is_capped = false;
        // For each queue, how many at its front have been passed over.
        let mut passed = vec![0; self.queues.len()];
        loop {
            let next = self
                .queues
                .iter()
                .zip(&passed)
                .enumerate()
                .filter_map(|(index, (lines, &passed))| Some((index, lines.waiters.get(passed)?)));
            let Some((index, waiter)) = next.min_by_key(|(_, waiter)| waiter.since) else { return self.unwanted };
            let (flavor, is_passive) = (waiter.flavor.clone(), waiter.is_passive);
            if let Some(lease) = self.existing(index, flavor.as_ref()) {
                if let Some(waiter) = self.queues[index].waiters.remove(passed[index]) {
                    waiter.recipient.deliver(Ok(lease));
                }
                continue;
            }
            passed[index] += 1;
            if is_passive {
                continue;
            }
            if let Some(promise) = promised.iter().position(|promise| *promise == flavor) {
                promised.swap_remove(promise);
            } else if !(may_open(self.ledger, self.now) && self.make_room() && open(self.pool, self.ledger, flavor)) {
                // Those behind it may still suit a backend that is idle.
                if self.queues.iter().all(|lines| lines.idle.is_empty()) {
                    return self.unwanted;
                }
            }
        }
    }

    fn existing(&mut self, home: usize, flavor: Option<&Vars>) -> Option<Box<Lease>> {
        loop {
            let (wish, count) = (Wish { flavor, ..Wish::default() }, self.queues.len());
            let idle = (0..count).find_map(|offset| self.queues[(home + offset) % count].take_idle(wish));
            let lease = idle.or_else(|| self.spare(flavor))?;
            match lease.fault() {
                None => return Some(lease),
                Some(reason) => self.unwanted.push((lease, reason)),
            }
        }
    }

    fn spare(&mut self, flavor: Option<&Vars>) -> Option<Box<Lease>> {
        let index = self
            .ledger
            .spares
            .iter()
            .rposition(|lease| lease.flavor.as_ref() == flavor)
            .filter(|_| self.pool.note_room(self.ledger))?;
        let mut lease = self.ledger.spares.remove(index);
        self.ledger.charged += 1;
        lease.charge(Charge::Pool);
        Some(lease)
    }

    /// An idle backend of another flavor gives way.
    fn make_room(&mut self) -> bool {
        if !self.pool.note_room(self.ledger)
            && let Some(mut lease) = self.queues.iter_mut().find_map(|lines| lines.idle.pop_front())
        {
            self.ledger.charged -= 1;
            lease.charge(Charge::Spare);
            self.unwanted.push((lease, "evicted"));
        }
        self.pool.note_room(self.ledger)
    }
}

fn may_open(ledger: &Ledger, now: Moment) -> bool {
    ledger.opening.len() <= ledger.streak && ledger.outage.as_ref().is_none_or(|outage| now >= outage.retry_at)
}

fn count_below(count: &AtomicUsize, limit: usize) -> bool {
    count
        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| (limit == 0 || count < limit).then_some(count + 1))
        .is_ok()
}

/// Starts to open a backend, and says whether the caps allowed that.
fn open(pool: &Arc<Pool>, ledger: &mut Ledger, flavor: Option<Vars>) -> bool {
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
        tracing::warn!("{label} closing because: {error} (age=0s)");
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
    Box::new(Lease {
        backend,
        member,
        site: terms.site.clone(),
        flavor,
        heard: now,
        has_served: false,
        thread: threads::index(),
        seat,
    })
}

/// All that must happen before a client's first statement.
async fn prepare(mut lease: Box<Lease>, terms: &Terms) -> Result<Box<Lease>, (ConnectError, Option<Seat>)> {
    if lease.flavor.as_ref().is_some_and(|flavor| flavor.get(b"replication").is_some()) {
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
