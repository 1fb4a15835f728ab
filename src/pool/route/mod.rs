//! Which servers a database uses now. Its statements may be spread over several, and its advisory locks have one home.

mod check;
mod choice;
mod deposal;
mod home;
mod host;
mod host_state;
mod placement;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub(super) use self::check::tend;
use self::choice::Choice;
pub(super) use self::choice::Rules;
pub use self::deposal::{Deposal, Fence};
use self::home::{Change, Home};
pub(super) use self::host::Host;
pub use self::host_state::{Condition, HostState};
pub use self::placement::Placement;
use super::{Admission, BackendInfo, Database, EventKind, LockEvent, Pool, PoolConfig, Pooler};
use crate::backend::{ConnectError, Endpoint, Status};
use crate::clock::Moment;
use crate::config::HostName;
use crate::saved;

/// A host in a rotation is tried again this long after `connect_query` failed there.
const REJECTION: Duration = Duration::from_secs(10);
/// Between attempts on a host whose first login takes long.
const SLOW_HOST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Route {
    state: Mutex<State>,
    /// These three follow from the state, for clients' tasks.
    is_spread: AtomicBool,
    serves_at_home: AtomicBool,
    lacks_home: AtomicBool,
    fences: AtomicUsize,
    /// The open connections that check hosts as one of its users.
    checks: AtomicUsize,
    turn: AtomicUsize,
    changed: Notify,
}

#[derive(Default)]
struct State {
    hosts: Vec<Arc<Host>>,
    /// `None` for the console.
    rules: Option<Rules>,
    dbname: String,
    /// The choice was made from these.
    host_states: Vec<HostState>,
    choice: Choice,
    /// It stays until there is another, so that a holder outlasts a doubt about its server.
    home: Option<Home>,
    /// Each with the server that it led to, and until when. A promotion ends one too.
    rejections: Vec<(usize, Status, Moment)>,
    /// How many different servers take writes.
    primaries: usize,
}

/// What a route has given up.
pub(super) enum Leaving {
    Host,
    /// The host has come to lead to another.
    Server,
}

/// One host, as a route sees it.
#[derive(Debug, Clone)]
pub struct HostReport {
    pub name: HostName,
    pub host_state: HostState,
    pub is_serving: bool,
    pub is_home: bool,
    pub is_superseded: bool,
    pub is_lagging: bool,
}

impl HostReport {
    pub fn role(&self) -> Option<&'static str> {
        self.host_state.status().map(|status| if status.is_standby { "standby" } else { "primary" })
    }

    pub fn state(&self) -> &'static str {
        match self.host_state.condition() {
            Condition::Unknown => "unknown",
            Condition::Down(_) => "down",
            Condition::Silent(_) => "silent",
            Condition::Refusing(_) => "refusing",
            Condition::Up if self.is_superseded => "superseded",
            Condition::Up if self.is_lagging => "lagging",
            Condition::Up => "up",
        }
    }

    pub fn error(&self) -> Option<&ConnectError> {
        if let Condition::Down(error) | Condition::Refusing(error) = self.host_state.condition() {
            Some(error)
        } else {
            None
        }
    }
}

/// A host's addresses. The one that answered last comes first, so that a name with several stays on one server.
pub(super) async fn endpoints(
    host: &Host,
    config: &PoolConfig,
    pooler: &Pooler,
) -> Result<Vec<Endpoint>, ConnectError> {
    let HostName { host: name, port } = &host.name;
    let addresses = pooler.resolver.resolve(name, *port, config.setup.settings()).await;
    let addresses =
        addresses.map_err(|error| ConnectError::Unreachable(format!("server DNS lookup failed: {error}")))?;
    let mut endpoints: Vec<_> =
        addresses.into_iter().map(|address| Endpoint { host: name.clone(), port: *port, address }).collect();
    let host_state = host.host_state();
    let known = endpoints.iter().position(|endpoint| Some(endpoint) == host_state.endpoint());
    endpoints.rotate_left(known.unwrap_or(0));
    Ok(endpoints)
}

/// For clients.
impl Route {
    /// Whether some backends are for other statements than lock calls, or the reverse.
    #[inline]
    pub fn is_spread(&self) -> bool {
        self.is_spread.load(Ordering::Relaxed)
    }

    /// Whether the home of the locks gets ordinary statements too.
    pub fn serves_at_home(&self) -> bool {
        self.serves_at_home.load(Ordering::Relaxed)
    }

    /// Whether its hosts have been asked, and none that answers can have the locks.
    pub fn lacks_home(&self) -> bool {
        self.lacks_home.load(Ordering::Relaxed)
    }

    /// Whether lock calls must wait, because another server's holders may not have heard yet.
    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.fences.load(Ordering::SeqCst) > 0
    }
}

/// For operators.
impl Route {
    pub fn has_checks(&self) -> bool {
        self.checks.load(Ordering::Relaxed) > 0
    }

    pub fn reports(&self) -> Vec<HostReport> {
        let state = self.state.lock();
        let report = |(index, host): (usize, &Arc<Host>)| HostReport {
            name: host.name.clone(),
            is_serving: state.choice.serving.contains(&index),
            is_home: state.choice.home == Some(index),
            is_superseded: state.choice.superseded.contains(&index),
            is_lagging: state.rules.as_ref().is_some_and(|rules| rules.lags(&host.host_state())),
            host_state: host.host_state(),
        };
        state.hosts.iter().enumerate().map(report).collect()
    }

    pub fn primaries(&self) -> usize {
        self.state.lock().primaries
    }

    /// Why no host will do: a refusal that will not pass, or else what each one is.
    pub fn failure(&self) -> ConnectError {
        let reports = self.reports();
        let refusal =
            reports.iter().filter(|report| report.host_state.status().is_none()).filter_map(HostReport::error);
        if let Some(refusal) = refusal.into_iter().find(|error| !error.is_passing()) {
            return refusal.clone();
        }
        let describe = |report: &HostReport| match (report.error(), report.role()) {
            (Some(error), _) => format!("{}: {error}", report.name),
            (None, role) => format!("{} is {} ({})", report.name, report.state(), role.unwrap_or("role unknown")),
        };
        ConnectError::Unreachable(format!(
            "no host suits: {}",
            reports.iter().map(describe).collect::<Vec<_>>().join("; ")
        ))
    }
}

/// For the pools.
impl Route {
    pub(super) fn configure(&self, database: &Arc<Database>, hosts: Vec<Arc<Host>>, rules: Rules, dbname: String) {
        let mut state = self.state.lock();
        state.hosts = hosts;
        state.rules = Some(rules);
        state.dbname = dbname;
        state.rejections.clear();
        drop(state);
        self.review(database);
    }

    pub(super) fn must_ask(&self) -> bool {
        self.state.lock().rules.as_ref().is_some_and(Rules::must_ask)
    }

    /// A choice among hosts depends on every answer, since those give the lag and the time.
    fn depends_on(&self, host: &Arc<Host>, is_news: bool) -> bool {
        let state = self.state.lock();
        state.hosts.iter().any(|own| Arc::ptr_eq(own, host))
            && (is_news || state.rules.as_ref().is_some_and(Rules::must_ask))
    }

    fn hosts(&self) -> Vec<Arc<Host>> {
        self.state.lock().hosts.clone()
    }

    fn serves_nothing(&self) -> bool {
        self.state.lock().choice.serving.is_empty()
    }

    /// An open backend may be used or hold a lock at any time. With none, a pause leaves the servers alone, and a host
    /// by itself is asked by the next login.
    fn is_watched(&self, database: &Database) -> bool {
        let has_backends = !database.all_backends().is_empty();
        let state = self.state.lock();
        let is_wanted = match &state.rules {
            Some(rules) if rules.must_ask() => rules.is_eager || database.has_had_login(),
            _ => state.host_states.iter().any(|host| matches!(host.condition(), Condition::Down(_))),
        };
        has_backends || is_wanted && database.admission() < Admission::Paused
    }

    /// The hosts to try for a new backend, in order.
    pub(super) async fn candidates(&self, pool: &Arc<Pool>, needs_home: bool) -> Result<Vec<Arc<Host>>, ConnectError> {
        let mut chosen = self.chosen(needs_home);
        if chosen.is_empty() {
            let mut unseen = self.state.lock().hosts.clone();
            unseen.retain(|host| matches!(host.host_state().condition(), Condition::Unknown | Condition::Refusing(_)));
            let checks = unseen.into_iter().map(|host| check::first_check(host, pool.clone()));
            checks.collect::<JoinSet<()>>().join_all().await;
            chosen = self.chosen(needs_home);
        }
        let patience = pool.config().setup.settings().server_connect_timeout;
        let may_be_slow = |host: &HostState| host.is_unseen_and_silent(patience, Moment::now());
        while chosen.is_empty() && self.state.lock().host_states.iter().any(may_be_slow) {
            tokio::time::sleep(SLOW_HOST_PAUSE).await;
            let checks = self.hosts().into_iter().filter(|host| may_be_slow(&host.host_state()));
            checks.map(|host| check::first_check(host, pool.clone())).collect::<JoinSet<()>>().join_all().await;
            chosen = self.chosen(needs_home);
        }
        let first =
            self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(chosen.len()).ok_or_else(|| self.failure())?;
        chosen.rotate_left(first);
        Ok(chosen)
    }

    /// Returns when a login to a host that was a candidate is no longer worth waiting for.
    pub(super) async fn leaves(&self, host: &Arc<Host>, needs_home: bool) -> Leaving {
        let destination = || {
            let state = host.host_state();
            Some((state.endpoint()?.clone(), state.status()?.identity.clone()))
        };
        let former = destination();
        loop {
            let changed = self.changed.notified();
            if !self.chosen(needs_home).iter().any(|chosen| Arc::ptr_eq(chosen, host)) {
                return Leaving::Host;
            } else if former.is_some() && destination() != former {
                return Leaving::Server;
            }
            changed.await;
        }
    }

    fn chosen(&self, needs_home: bool) -> Vec<Arc<Host>> {
        let state = self.state.lock();
        let is_asked = state.rules.as_ref().is_some_and(Rules::must_ask);
        let places = if needs_home && is_asked { state.choice.home.as_slice() } else { &state.choice.serving };
        places.iter().map(|&index| state.hosts[index].clone()).collect()
    }

    /// `connect_query` has failed on this backend. Says whether another host is to be tried instead.
    pub(super) fn reject(&self, database: &Arc<Database>, info: &BackendInfo) -> bool {
        let mut state = self.state.lock();
        let Some(index) = state.place_of(info).filter(|_| state.hosts.len() > 1) else { return false };
        // With one host in use at a time, a second try would move every backend there and back.
        let takes_turns = state.rules.as_ref().is_some_and(|rules| rules.takes_turns);
        let until = if takes_turns { Moment::now() + REJECTION } else { Moment::NEVER };
        let status = state.host_states[index].status().cloned().unwrap_or_default();
        state.rejections.push((index, status, until));
        let has_other = !state.choose(Moment::now()).serving.is_empty();
        if !has_other {
            state.rejections.clear();
        }
        drop(state);
        self.review(database);
        has_other
    }

    /// For a backend that has just been listed.
    pub(super) fn place(&self, info: &BackendInfo) {
        self.state.lock().place(info);
    }

    /// Chooses anew from what the hosts have said.
    fn review(&self, database: &Arc<Database>) {
        let mut state = self.state.lock();
        state.host_states = state.hosts.iter().map(|host| host.host_state()).collect();
        let choice = state.choose(Moment::now());
        let has_changed = std::mem::replace(&mut state.choice, choice) != state.choice;
        let backends = database.all_backends();
        let has_moved = state.move_home(database, &backends);
        state.count_primaries(database);
        let mut is_news = has_changed || has_moved;
        for info in &backends {
            is_news |= state.place(info);
        }
        let Choice { home, serving, .. } = &state.choice;
        let has_balancer = state.host_states.iter().any(HostState::is_balancer);
        let is_asked = state.rules.as_ref().is_some_and(Rules::must_ask);
        let is_known = !state.host_states.iter().any(|host| matches!(host.condition(), Condition::Unknown));
        let has_home = home.is_some_and(|home| state.host_states[home].live().is_some());
        self.is_spread.store(has_balancer || is_asked && home.as_slice() != serving, Ordering::Relaxed);
        self.serves_at_home.store(home.is_some_and(|home| serving.contains(&home)), Ordering::Relaxed);
        self.lacks_home.store(is_asked && is_known && !has_home, Ordering::Relaxed);
        let can_serve = is_asked && !serving.is_empty() || has_moved;
        drop(state);
        if is_news {
            self.changed.notify_waiters();
            for pool in database.pools() {
                pool.follow_route(can_serve);
            }
        }
    }
}

/// Between processes.
impl Route {
    pub(super) fn save(&self) -> (Option<saved::Home>, Vec<saved::Host>) {
        let state = self.state.lock();
        (state.home.as_ref().map(Home::save), state.hosts.iter().filter_map(|host| host.host_state().save()).collect())
    }

    pub(super) fn load(&self, saved: &saved::Database) {
        let mut state = self.state.lock();
        state.home = saved.home.as_ref().map(Home::load);
        for (host, saved) in state.hosts.iter().flat_map(|host| saved.hosts.iter().map(move |saved| (host, saved))) {
            if host.has(&Endpoint::load(&saved.endpoint)) {
                host.load(saved);
            }
        }
    }

    /// Whether its locks are elsewhere than an older process has them.
    pub fn has_left(&self, old: &saved::Home) -> bool {
        let state = self.state.lock();
        state.dbname != old.dbname
            || state.home.as_ref().is_some_and(|home| home.status.identity != old.status.identity)
    }

    /// A new process has the locks elsewhere. No more are granted here while the result is kept.
    pub async fn give_up_home(&self, database: &Arc<Database>) -> Fence {
        let (fence, home) = (Fence::new(database), self.state.lock().home.clone());
        if let Some(home) = home {
            let deposed = database.all_backends().into_iter().filter(|info| home.has(info)).collect();
            let cause = "the new process has another configuration";
            _ = Fence::new(database).lift_after(deposed, home, Change::Reload, cause).await;
        }
        fence
    }
}

impl State {
    fn choose(&self, now: Moment) -> Choice {
        let is_rejected = |index: usize| {
            let is_same = |then: &Status| {
                let status = self.host_states[index].status();
                status.is_some_and(|status| status.identity == then.identity && status.is_standby == then.is_standby)
            };
            self.rejections.iter().any(|(host, then, until)| *host == index && is_same(then) && now < *until)
        };
        self.rules.as_ref().map(|rules| rules.choose(&self.host_states, is_rejected, now)).unwrap_or_default()
    }

    fn place_of(&self, info: &BackendInfo) -> Option<usize> {
        self.hosts.iter().position(|host| host.has(&info.key.endpoint))
    }

    /// Says whether its placement has changed. One that is of no more use is retired.
    fn place(&self, info: &BackendInfo) -> bool {
        let host = self.place_of(info).map(|index| (index, &self.host_states[index]));
        let is_on = |host: &HostState| {
            host.is_balancer() || host.status().is_none_or(|status| info.may_be_on(&status.identity))
        };
        let answers = host.is_some_and(|(_, host)| !matches!(host.condition(), Condition::Silent(_)));
        let is_chosen = |(index, host): (usize, &HostState)| {
            // A host may stand in the list twice.
            is_on(host) && self.choice.serving.iter().any(|&chosen| self.hosts[chosen].name == self.hosts[index].name)
        };
        let mut placement = info.placement() & Placement::ABANDONED;
        let is_home = placement.is_empty() && self.home.as_ref().is_some_and(|home| home.has(info));
        placement.set(Placement::SERVES, placement.is_empty() && answers && host.is_some_and(is_chosen));
        placement.set(Placement::HOME, is_home);
        placement.set(Placement::TAKES_LOCKS, is_home && answers && self.choice.home.is_some());
        let is_decided = self.choice != Choice::default() && host.is_some_and(|(_, host)| host.live().is_some());
        if is_decided && !placement.intersects(Placement::SERVES | Placement::HOME) {
            info.retire("its database uses another server now");
        }
        info.set_placement(placement) != placement
    }

    /// Says whether the locks have a new home.
    fn move_home(&mut self, database: &Arc<Database>, backends: &[Arc<BackendInfo>]) -> bool {
        let chosen = self.choice.home.and_then(|index| Some((index, self.host_states[index].status()?.clone())));
        let Some((index, status)) = chosen else { return false };
        let new = Home { host: self.hosts[index].name.clone(), dbname: self.dbname.clone(), status };
        let Some(old) = self.home.replace(new.clone()) else {
            // This process may have started in the middle of a failover.
            let may_be_deposed = |host: &HostState| {
                host.live().is_none_or(|other| !other.is_standby && other.identity != new.status.identity)
            };
            if new.status.timeline() > Some(1) && self.host_states.iter().any(may_be_deposed) {
                Fence::new(database).lift_once_others_know();
            }
            return true;
        };
        let Some(change) = old.change_to(&new, self.hosts.iter().any(|host| host.name == old.host)) else {
            return false;
        };
        let (fence, cause) = (Fence::new(database), old.describe(change, &new));
        let deposed: Vec<_> = backends.iter().filter(|info| old.has(info)).cloned().collect();
        for info in &deposed {
            if change.abandons_server() {
                info.abandon();
            } else {
                info.set_placement(info.placement() & Placement::SERVES);
            }
        }
        fence.lift_after(deposed, old, change, &cause);
        let detail = format!("{cause}; the locks that were held before are gone");
        database.pooler.events.record(LockEvent::new(EventKind::ServerChange, &database.name, detail));
        true
    }

    fn count_primaries(&mut self, database: &Database) {
        let mut primaries = std::collections::BTreeMap::new();
        for (host, host_state) in self.hosts.iter().zip(&self.host_states) {
            if let Some(status) = host_state.live().filter(|status| !status.is_read_only) {
                let timeline = status.timeline().map_or("unknown".into(), |timeline| timeline.to_string());
                primaries.entry(&status.identity).or_insert_with(|| format!("{} (timeline {timeline})", host.name));
            }
        }
        if std::mem::replace(&mut self.primaries, primaries.len()) < primaries.len() && primaries.len() > 1 {
            let names = primaries.into_values().collect::<Vec<_>>().join(" and ");
            let detail = format!(
                "several servers take writes: {names}; one of an earlier timeline is not used, and locks stay on one"
            );
            tracing::error!("database {}: {detail}", database.name);
            database.pooler.events.record(LockEvent::new(EventKind::TwoPrimaries, &database.name, detail));
        }
    }
}
