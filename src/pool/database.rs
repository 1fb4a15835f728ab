//! A name that clients connect to: its pools, and the budgets that they share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::budget::PinBudget;
use super::{BackendInfo, HoldTimes, PinPermit, Plan, Pool, PoolConfig, Pooler, dispatch};
use crate::clock::Moment;
use crate::config::LoadBalance;
use crate::session::Pins;
use crate::setup::Setup;
use crate::stats::{Counters, Totals};
use crate::threads;
use crate::wire::{Report, sqlstate};

/// A pool that never reached its server, such as one for a mistyped name, is forgotten after this.
const UNREACHED_LIFE: Duration = Duration::from_secs(10);

/// Which clients may have a backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admission {
    Open,
    /// It will stop once its lock holders are done. Until then it serves all but new lock calls,
    /// since many holders do their work on a second connection.
    Draining,
    Paused,
    /// It was removed, or the process is shutting down.
    Refusing,
}

/// A user name, for the limits that span databases.
#[derive(Debug, Default)]
pub struct User {
    pub name: String,
    pub clients: AtomicUsize,
    pub backends: AtomicUsize,
}

#[derive(Debug, Default)]
struct Tenants {
    /// By server user.
    pools: BTreeMap<String, Arc<Pool>>,
    /// By client user.
    plans: BTreeMap<String, Arc<Plan>>,
}

#[derive(Debug)]
pub struct Database {
    pub name: String,
    pub pooler: Arc<Pooler>,
    pub clients: AtomicUsize,
    pub backends: AtomicUsize,
    pub is_paused: AtomicBool,
    pub is_disabled: AtomicBool,
    pub hold_times: HoldTimes,
    pub(super) is_removed: AtomicBool,
    pub(super) pin_budget: Arc<PinBudget>,
    admission: AtomicU8,
    admission_changed: Notify,
    /// One for each thread.
    counters: Box<[Counters]>,
    tenants: Mutex<Tenants>,
}

impl Database {
    pub(super) fn new(name: &str, pooler: Arc<Pooler>) -> Database {
        Database {
            name: name.into(),
            counters: (0..pooler.threads.count()).map(|_| Counters::default()).collect(),
            pooler,
            clients: AtomicUsize::new(0),
            backends: AtomicUsize::new(0),
            is_paused: AtomicBool::new(false),
            is_disabled: AtomicBool::new(false),
            hold_times: HoldTimes::default(),
            is_removed: AtomicBool::new(false),
            pin_budget: Arc::new(PinBudget::new()),
            admission: AtomicU8::new(Admission::Open as u8),
            admission_changed: Notify::new(),
            tenants: Mutex::default(),
        }
    }

    /// This thread's.
    #[inline]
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

    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn admission(&self) -> Admission {
        match self.admission.load(Ordering::Relaxed) {
            0 => Admission::Open,
            1 => Admission::Draining,
            2 => Admission::Paused,
            _ => Admission::Refusing,
        }
    }

    /// `stop` is what it becomes once it has no lock holders.
    pub(super) fn admit(&self, stop: Admission) {
        let has_holders =
            stop != Admission::Open && self.backends().iter().any(|info| info.pins().contains(Pins::LOCK));
        let admission = if has_holders { Admission::Draining } else { stop };
        if self.admission.swap(admission as u8, Ordering::SeqCst) != admission as u8 {
            self.admission_changed.notify_waiters();
            self.pools().iter().for_each(dispatch::balance);
        }
    }

    pub fn refusal(&self) -> Report {
        Report::fatal(
            sqlstate::ADMIN_SHUTDOWN,
            if self.is_removed() { "database removed" } else { "server shutting down" },
        )
    }

    /// Room for a client that is about to take a lock, if it need not wait. The inner `None` means that
    /// there is no budget for pins, and they stay charged to the pool.
    #[inline]
    pub fn try_room(&self) -> Option<Option<PinPermit>> {
        match self.admission() {
            Admission::Draining | Admission::Paused => None,
            _ if self.pin_budget.size() == 0 => Some(None),
            _ => self.pin_budget.try_take().map(Some),
        }
    }

    pub async fn room(self: Arc<Self>) -> Option<PinPermit> {
        loop {
            let changed = self.admission_changed.notified();
            match self.admission() {
                Admission::Refusing => return None,
                Admission::Open if self.pin_budget.size() == 0 => return None,
                Admission::Open => tokio::select! {
                    room = self.pin_budget.take() => return room,
                    () = changed => {}
                },
                Admission::Draining | Admission::Paused => changed.await,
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
    }

    fn pool_in(self: &Arc<Self>, tenants: &mut Tenants, setup: &Arc<Setup>, user: &str) -> Option<Arc<Pool>> {
        let entry = setup.config.database(&self.name)?;
        let create = || {
            Arc::new(Pool::new(self.clone(), self.pooler.user(user), PoolConfig::new(setup, self, entry, user, user)))
        };
        Some(tenants.pools.entry(user.into()).or_insert_with(create).clone())
    }

    /// Takes a new configuration. No pinned backend is touched.
    pub(super) fn configure(self: &Arc<Self>, setup: &Arc<Setup>) {
        let entry = setup.config.database(&self.name);
        self.is_removed.store(entry.is_none(), Ordering::Relaxed);
        let plans = std::mem::take(&mut self.tenants.lock().plans);
        let Some(entry) = entry else { return };
        if entry.host.len() > 1 && entry.load_balance_hosts != Some(LoadBalance::Disable) && plans.is_empty() {
            tracing::warn!(
                "database {} uses its hosts in turn, and each server has its own advisory locks; for failover, set load_balance_hosts = disable",
                self.name
            );
        }
        self.pin_budget.resize(setup.config.limits(entry, "", "").max_pinned_connections);
        if let Some(user) =
            entry.user.as_deref().filter(|user| setup.config.limits(entry, user, user).min_pool_size > 0)
        {
            self.pool(user);
        }
        for pool in self.pools() {
            let old = pool.config.swap(Arc::new(PoolConfig::new(setup, self, entry, &pool.user.name, &pool.user.name)));
            let new = pool.config();
            let was_replaced =
                plans.values().any(|plan| Arc::ptr_eq(&plan.pool, &pool) && plan.config.is_forced) && !new.is_forced;
            if old.credential != new.credential {
                *pool.learned.lock() = Default::default();
                pool.ledger.lock().outage = None;
            }
            if old.target != new.target || was_replaced {
                pool.retire_all("database configuration changed");
                *pool.greetings.lock() = Default::default();
            }
            new.server_database.forget_strays();
            dispatch::balance(&pool);
        }
    }

    /// Notes which pools have clients, and forgets those that have had none for `life`.
    pub(super) fn prune(&self, life: Duration, now: Moment) {
        let mut tenants = self.tenants.lock();
        tenants.plans.values().filter(|plan| Arc::strong_count(plan) > 1).for_each(|plan| plan.pool.used.set(now));
        let is_stale = |pool: &Pool| {
            let config = pool.config.load();
            let life = if self.is_removed() {
                Duration::from_micros(1)
            } else if pool.defaults.load().is_none() {
                UNREACHED_LIFE
            } else {
                life
            };
            now >= pool.used.get().timeout(life)
                && (self.is_removed() || !config.is_forced || config.limits.min_pool_size == 0)
        };
        tenants.plans.retain(|_, plan| !is_stale(&plan.pool));
        tenants.pools.retain(|user, pool| {
            let is_gone = Arc::strong_count(pool) == 1 && is_stale(pool);
            is_gone.then(|| tracing::info!("cleaning up idle pool for user {user} on db {}", self.name)).is_none()
        });
    }
}
