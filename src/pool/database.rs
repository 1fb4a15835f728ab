//! A name that clients connect to: its pools, and the budgets that they share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::accounts::{CapId, Count, Limit};
use super::admission::Awaited;
use super::route::Rules;
use super::{
    Admission, BackendInfo, HoldTimes, IS_HANDING_OVER, Order, Plan, Pool, PoolConfig, Pooler, Route, SharedListeners,
};
use crate::clock::{AtomicMoment, Moment};
use crate::config::{DatabaseEntry, Dialect, HostTarget, LoadBalance, PoolMode, SessionAttrs};
use crate::saved;
use crate::session::Pins;
use crate::setup::Setup;
use crate::stats::{self, Counters, Totals};
use crate::threads;

/// A pool that never reached its server, such as one for a mistyped name, is forgotten after this.
const UNREACHED_LIFE: Duration = Duration::from_secs(10);
/// And one in a database of the `*` entry that nobody has logged in to, backends and all.
const STRANGERS_LIFE: Duration = Duration::from_secs(1);
const RENEWED: &str = "its database may have been dropped or renamed";

/// A user name, for the limits that span databases.
pub struct User {
    pub name: String,
    pub clients: AtomicUsize,
    pub(super) cap: CapId,
}

/// How much of `max_pinned_connections` is in use.
#[derive(Debug, Clone, Copy, Default)]
pub struct PinUsage {
    pub used: usize,
    /// Zero while it depends on a server that has not been asked.
    pub size: usize,
    pub waiting: usize,
}

#[derive(Default)]
struct Tenants {
    /// By server user.
    pools: BTreeMap<String, Arc<Pool>>,
    /// By client user.
    plans: BTreeMap<String, Arc<Plan>>,
    /// Pools that were replaced, until nothing refers to them.
    former: Vec<Arc<Pool>>,
}

pub struct Database {
    pub name: String,
    pub pooler: Arc<Pooler>,
    pub clients: AtomicUsize,
    pub is_paused: AtomicBool,
    pub is_disabled: AtomicBool,
    pub hold_times: HoldTimes,
    pub listeners: SharedListeners,
    pub route: Route,
    is_removed: AtomicBool,
    cap: CapId,
    admission: AtomicU8,
    upkeep_resumes: AtomicMoment,
    /// One for each thread.
    counters: Box<[Counters]>,
    tenants: Mutex<Tenants>,
}

impl Database {
    pub(super) fn new(name: &str, pooler: Arc<Pooler>) -> Database {
        Database {
            name: name.into(),
            counters: (0..pooler.threads.count()).map(|_| Counters::default()).collect(),
            cap: pooler.accounts(|accounts| accounts.add_cap(Limit::new("max_db_connections", 0))),
            pooler,
            clients: AtomicUsize::new(0),
            is_paused: AtomicBool::new(false),
            is_disabled: AtomicBool::new(false),
            hold_times: HoldTimes::default(),
            listeners: SharedListeners::default(),
            route: Route::default(),
            is_removed: AtomicBool::new(false),
            admission: AtomicU8::default(),
            upkeep_resumes: AtomicMoment::default(),
            tenants: Mutex::default(),
        }
    }

    /// This thread's.
    pub fn counters(&self) -> &Counters {
        &self.counters[threads::index()]
    }

    pub fn totals(&self) -> Totals {
        self.counters.iter().map(Counters::read).sum()
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.tenants.lock().pools.values().cloned().collect()
    }

    pub fn backends(&self) -> Vec<Arc<BackendInfo>> {
        self.pools().iter().flat_map(|pool| pool.backends()).collect()
    }

    /// With those of pools that have been replaced.
    pub fn all_backends(&self) -> Vec<Arc<BackendInfo>> {
        let former = self.tenants.lock().former.clone();
        former.iter().flat_map(|pool| pool.backends()).chain(self.backends()).collect()
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Relaxed)
    }

    pub fn has_had_login(&self) -> bool {
        self.totals()[stats::Count::Logins] > 0
    }

    pub(super) fn cap(&self) -> &CapId {
        &self.cap
    }

    /// With those that are being opened or closed.
    pub fn connection_count(&self) -> usize {
        self.pooler.accounts(|accounts| accounts.cap_tally(&self.cap)[Count::Connections])
    }

    pub fn pin_usage(&self) -> PinUsage {
        let pools = self.pools();
        self.pooler.accounts(|accounts| PinUsage {
            used: accounts.cap_tally(&self.cap)[Count::Pinned],
            size: accounts.pin_limit(&self.cap).unwrap_or(0),
            waiting: pools.iter().map(|pool| accounts.pin_waiters(pool.id())).sum(),
        })
    }

    pub fn admission(&self) -> Admission {
        Admission::ALL[usize::from(self.admission.load(Ordering::Relaxed))]
    }

    /// `stop` is what it becomes once no client is pinned.
    pub(super) fn admit(&self, stop: Admission) {
        let backends = if stop == Admission::Open { vec![] } else { self.backends() };
        let awaited = backends.iter().filter_map(|info| Awaited::of(info.pins())).max();
        let admission = awaited.map_or(stop, |awaited| stop.while_waiting(awaited));
        let listeners = backends.iter().filter(|info| awaited.is_none() && info.pins() == Pins::LISTEN);
        for client in listeners.filter_map(|info| self.pooler.client(info.client()?)) {
            client.order(Order::Settle);
        }
        let index = Admission::ALL.partition_point(|earlier| *earlier < admission) as u8;
        if self.admission.swap(index, Ordering::SeqCst) != index {
            for pool in &self.pools() {
                pool.apply_rules();
            }
        }
    }

    /// `None` if the configuration no longer has this database.
    pub fn plan(self: &Arc<Self>, client_user: &str) -> Option<Arc<Plan>> {
        let mut tenants = self.tenants.lock();
        if let Some(plan) = tenants.plans.get(client_user) {
            return Some(plan.clone());
        }
        let setup = self.pooler.setup();
        let entry = setup.config.database(&self.name)?;
        let server_user = entry.user.as_deref().unwrap_or(client_user);
        let pool = self.pool_in(&mut tenants, &setup, server_user)?;
        let plan = Arc::new(Plan { pool, config: PoolConfig::new(&setup, self, entry, server_user, client_user) });
        tenants.plans.insert(client_user.into(), plan.clone());
        Some(plan)
    }

    pub fn pool(self: &Arc<Self>, server_user: &str) -> Option<Arc<Pool>> {
        self.pool_in(&mut self.tenants.lock(), &self.pooler.setup(), server_user)
            .inspect(|pool| pool.used.set(Moment::now()))
    }

    fn pool_in(self: &Arc<Self>, tenants: &mut Tenants, setup: &Arc<Setup>, user: &str) -> Option<Arc<Pool>> {
        let entry = setup.config.database(&self.name)?;
        let create =
            || Pool::new(self.clone(), self.pooler.user(user), PoolConfig::new(setup, self, entry, user, user));
        Some(tenants.pools.entry(user.into()).or_insert_with(create).clone())
    }

    /// Takes a new configuration. No pinned backend is touched.
    pub(super) fn configure(self: &Arc<Self>, setup: &Arc<Setup>) {
        let entry = setup.config.database(&self.name);
        self.is_removed.store(entry.is_none(), Ordering::Relaxed);
        let plans = std::mem::take(&mut self.tenants.lock().plans);
        let Some(entry) = entry else { return };
        self.configure_route(setup, entry);
        let limits = setup.config.limits(entry, "", "");
        let limit = Limit::new("max_db_connections", limits.max_db_connections);
        let pinned = limits.max_pinned_connections.number();
        self.pooler.accounts(|accounts| accounts.set_limit(&self.cap, Limit { pinned, ..limit }));
        if let Some(user) =
            entry.user.as_deref().filter(|user| setup.config.limits(entry, user, user).min_pool_size > 0)
        {
            self.pool(user);
        }
        for pool in self.pools() {
            let config = PoolConfig::new(setup, self, entry, &pool.user.name, &pool.user.name);
            let was_forced = plans.values().any(|plan| Arc::ptr_eq(&plan.pool, &pool) && plan.config.is_forced);
            let is_replaced = was_forced && !config.is_forced;
            pool.configure(config, is_replaced);
        }
    }

    /// Before its pools take the same, so that they open nothing on a host that has left the list.
    fn configure_route(self: &Arc<Self>, setup: &Setup, entry: &DatabaseEntry) {
        let (config, names) = (&setup.config, setup.config.hosts(entry));
        let preferred = config.hosts_for_locks(entry);
        let mut home_order: Vec<usize> = (0..names.len()).collect();
        home_order.sort_by_key(|&index| preferred.iter().position(|name| *name == names[index]));
        let rules = Rules {
            host_target: config.host_target(entry),
            takes_turns: entry.load_balance() == LoadBalance::RoundRobin,
            max_lag: config.limits(entry, "", "").max_replica_lag,
            is_eager: config.databases.contains_key(&self.name)
                && (config.dialect != Dialect::Ini || entry.target_session_attrs.is_some()),
            home_order,
        };
        let asker = matches!(rules.host_target, HostTarget::Only(SessionAttrs::ReadWrite | SessionAttrs::ReadOnly))
            .then_some(&*self.name);
        let hosts = names.into_iter().map(|name| self.pooler.host(name, asker)).collect();
        self.route.configure(self, hosts, rules, entry.dbname.clone().unwrap_or_else(|| self.name.clone()));
    }

    /// Its pools, or else one for a user that the configuration gives it.
    pub fn pools_to_ask_with(self: &Arc<Self>) -> Vec<Arc<Pool>> {
        let (mut pools, setup) = (self.pools(), self.pooler.setup());
        let entry = setup.config.database(&self.name).filter(|_| pools.is_empty());
        let user = entry
            .and_then(|entry| entry.user.as_ref().or(entry.auth_user.as_ref()).or(setup.settings().auth_user.as_ref()));
        pools.extend(user.and_then(|user| self.pool(user)));
        pools
    }

    /// No backend is opened or used for the proxy's own sake before then.
    pub(super) fn suspend_upkeep(&self, until: Moment) {
        self.upkeep_resumes.set(until);
    }

    pub(super) fn allows_upkeep(&self, now: Moment) -> bool {
        now >= self.upkeep_resumes.get() && !IS_HANDING_OVER.load(Ordering::Relaxed)
    }

    /// Replaces its pools, so that nothing survives that they have learnt about the server's database.
    /// A client keeps its old pool until it is told to refresh.
    pub(super) fn renew_pools(self: &Arc<Self>) {
        self.renew(&mut self.tenants.lock());
    }

    /// The same, unless a client has a plan. One that is logging in has it before it is counted.
    /// Says whether they were replaced.
    pub(super) fn renew_unused_pools(self: &Arc<Self>) -> bool {
        let mut tenants = self.tenants.lock();
        let is_unused = tenants.plans.values().all(|plan| Arc::strong_count(plan) == 1);
        if is_unused {
            self.renew(&mut tenants);
        }
        is_unused
    }

    fn renew(self: &Arc<Self>, tenants: &mut Tenants) {
        tenants.plans.clear();
        for (user, pool) in std::mem::take(&mut tenants.pools) {
            let config = pool.config();
            config.server_database.schedule.start_over(&config.server_database.catalog);
            pool.retire_all(RENEWED);
            tenants.former.push(pool);
            if config.is_forced {
                self.pool_in(tenants, &self.pooler.setup(), &user);
            }
        }
    }

    /// Notes which pools have clients, and forgets those that have had none for `life`.
    pub(super) fn prune(&self, life: Duration, is_automatic: bool, now: Moment) {
        let mut tenants = self.tenants.lock();
        for plan in tenants.plans.values().filter(|plan| Arc::strong_count(plan) > 1) {
            plan.pool.used.set(now);
        }
        tenants.former.retain(|pool| {
            pool.retire_all(RENEWED);
            Arc::strong_count(pool) > 1
        });
        let is_strangers = is_automatic && !self.has_had_login();
        let is_stale = |pool: &Pool| {
            let config = pool.config();
            let life = if self.is_removed() {
                Duration::from_micros(1)
            } else if is_strangers {
                STRANGERS_LIFE
            } else if !pool.greetings.has_met_server() {
                UNREACHED_LIFE
            } else {
                life
            };
            now >= pool.used.get().timeout(life)
                && (self.is_removed() || !config.is_forced || config.limits.min_pool_size == 0)
        };
        tenants.plans.retain(|_, plan| !is_stale(&plan.pool));
        tenants.pools.retain(|user, pool| {
            if is_strangers && is_stale(pool) {
                pool.retire_all("nobody has logged in to its database");
            }
            let is_gone = Arc::strong_count(pool) == 1 && is_stale(pool);
            if is_gone {
                tracing::info!("cleaning up idle pool for user {user} on db {}", self.name);
            }
            !is_gone
        });
    }
}

/// For a new process.
impl Database {
    pub fn save(&self) -> saved::Database {
        let (home, hosts) = self.route.save();
        saved::Database {
            name: self.name.clone(),
            pools: self.pools().iter().map(|pool| pool.save()).collect(),
            home,
            hosts,
        }
    }

    /// Before it has a backend.
    pub fn load(self: &Arc<Self>, saved: &saved::Database) {
        self.route.load(saved);
        self.load_pools(&saved.pools);
    }

    pub fn add_saved(self: &Arc<Self>, saved: &saved::Counts) {
        self.counters().add_saved(&saved.counters);
        self.hold_times.add_saved(saved);
        self.load_pools(&saved.pools);
    }

    fn load_pools(self: &Arc<Self>, pools: &[saved::Pool]) {
        for saved in pools {
            if let Some(pool) = self.pool(&saved.user) {
                pool.load(saved);
            }
        }
    }

    /// The plan of a client that has a backend of this server user's, in this mode. It may not be the current one.
    pub fn plan_as(
        self: &Arc<Self>,
        client_user: &str,
        server_user: &str,
        mode: Option<PoolMode>,
    ) -> Option<Arc<Plan>> {
        let current = self.plan(client_user)?;
        if current.pool.user.name == server_user && mode.is_none_or(|mode| mode == current.config.policy.mode) {
            return Some(current);
        }
        let setup = self.pooler.setup();
        let mut config = PoolConfig::new(&setup, self, setup.config.database(&self.name)?, server_user, client_user);
        config.policy.mode = mode.unwrap_or(config.policy.mode);
        Some(Arc::new(Plan { pool: self.pool(server_user)?, config }))
    }
}
