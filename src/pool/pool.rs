//! The backends of one database and user, as clients take and return them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::accounts::{Accounts, CapId, Caps, Count, EntryId, Lanes, Limit, Need, PinWait, PoolId, PoolRules};
use super::accounts::{Recipient, Shortage, Ticket};
use super::greeting::Greetings;
use super::login_check::LoginChecks;
use super::{BackendInfo, Clean, Client, Database, Lease, Order, Pace, Permit, PoolConfig, User, stray};
use crate::auth::{Credential, ScramKeys};
use crate::backend::{ConnectError, Secrets};
use crate::clock::{AtomicMoment, Moment};
use crate::saved;
use crate::session::{PinKind, Profile, Registry, Vars};
use crate::threads;

const LOG_PAUSE: Duration = Duration::from_secs(10);

/// The backend that would suit a client best.
#[derive(Debug, Clone, Copy)]
pub struct Wish<'a> {
    pub profile: &'a Profile,
    pub settings: &'a Vars,
    /// The one that this client last used.
    pub last_client: Option<u64>,
    pub longest_idle: bool,
}

pub struct Pool {
    pub database: Arc<Database>,
    pub user: Arc<User>,
    pub registry: Registry,
    pub greetings: Greetings,
    pub logins: LoginChecks,
    /// Of the probes that serve one backend alone.
    pub probes: Pace,
    /// No client that keeps a backend for a doubt would give way before this.
    first_offer: AtomicMoment,
    /// Held while it is asked for a backend for upkeep.
    pub(super) upkeep: Arc<tokio::sync::Mutex<()>>,
    /// Until then, no more long waits are logged.
    quiet_until: AtomicMoment,
    /// When it last had a client.
    pub(super) used: AtomicMoment,
    id: PoolId,
    lanes: Arc<Lanes<Clean>>,
    config: ArcSwap<PoolConfig>,
    backends: Mutex<BTreeMap<EntryId, Arc<BackendInfo>>>,
    /// What its clients' logins have shown.
    learned: Mutex<Secrets>,
}

impl Wish<'_> {
    fn choose(&self, idle: &VecDeque<Clean>) -> Option<usize> {
        let find = |is_wanted: &dyn Fn(&Clean) -> bool| {
            let is_wanted = |clean: &Clean| clean.suits(self.profile) && is_wanted(clean);
            if self.longest_idle { idle.iter().position(is_wanted) } else { idle.iter().rposition(is_wanted) }
        };
        let suits = |clean: &Clean| {
            let link = &clean.backend.link;
            self.last_client.is_none_or(|id| link.last_client() == id)
                && link.state().settings() == self.settings
                && *link.state().defined() == self.profile.defined
        };
        find(&suits).or_else(|| find(&|_| true))
    }
}

/// The control thread uses the first worker's.
fn own_lane() -> usize {
    threads::index().saturating_sub(1)
}

fn caps(database: &Database, user: &User, on_server: Vec<CapId>) -> Caps {
    [database.cap(), &user.cap].into_iter().cloned().chain(on_server).chain([database.pooler.cap().clone()]).collect()
}

impl Pool {
    pub(super) fn new(database: Arc<Database>, user: Arc<User>, config: PoolConfig) -> Arc<Pool> {
        let pool = Arc::new_cyclic(|pool| {
            let (pooler, caps) = (&database.pooler, caps(&database, &user, vec![]));
            let (id, lanes) = pooler.accounts(|all| all.add_pool(pool.clone(), caps, pooler.threads.workers().len()));
            let (greetings, logins, upkeep, backends, learned) = Default::default();
            let (registry, used) = (Registry::new(pooler.statement_memory.clone()), AtomicMoment::new(Moment::now()));
            let config = ArcSwap::from_pointee(config);
            Pool {
                database,
                user,
                registry,
                greetings,
                logins,
                probes: Pace::default(),
                first_offer: AtomicMoment::new(Moment::NEVER),
                quiet_until: AtomicMoment::default(),
                upkeep,
                used,
                id,
                lanes,
                config,
                backends,
                learned,
            }
        });
        pool.apply_rules();
        pool
    }

    pub fn config(&self) -> Arc<PoolConfig> {
        self.config.load_full()
    }

    pub(super) fn accounts<T>(&self, event: impl FnOnce(&mut Accounts<Clean>) -> T) -> T {
        self.database.pooler.accounts(event)
    }

    pub(super) fn id(&self) -> PoolId {
        self.id
    }

    pub(super) fn lanes(&self) -> &Lanes<Clean> {
        &self.lanes
    }

    /// The caps over a connection of this pool that is under these of its server's.
    pub(super) fn caps_with(&self, on_server: Vec<CapId>) -> Caps {
        caps(&self.database, &self.user, on_server)
    }

    /// Takes a new configuration. No pinned backend is touched.
    pub(super) fn configure(&self, config: PoolConfig, is_replaced: bool) {
        let (old, new) = (self.config.swap(Arc::new(config)), self.config());
        if old.credential != new.credential {
            *self.learned.lock() = Secrets::default();
            self.forget_refusals();
        }
        if old.target != new.target || is_replaced {
            self.retire_all("database configuration changed");
            self.greetings.forget();
        }
        new.server_database.schedule.forget_strays(&new.server_database.catalog);
        self.apply_rules();
    }

    /// Tells the accounts what the configuration and the database's admission are now.
    pub(super) fn apply_rules(&self) {
        self.accounts(|accounts| {
            // Read under the lock, so that the last of two changes is the one that stays.
            let config = self.config.load();
            let (limits, settings) = (&config.limits, config.setup.settings());
            accounts.set_limit(&self.user.cap, Limit::new("max_user_connections", limits.max_user_connections));
            let rules = PoolRules {
                size: limits.pool_size,
                reserve: limits.reserve_pool_size,
                reserve_timeout: settings.reserve_pool_timeout,
                login_retry: settings.server_login_retry,
                wait_timeout: limits.query_wait_timeout,
                admission: self.database.admission(),
            };
            accounts.configure(self.id, rules, Moment::now());
        });
    }

    pub fn backends(&self) -> Vec<Arc<BackendInfo>> {
        self.backends.lock().values().cloned().collect()
    }

    pub(super) fn list(&self, entry: EntryId, info: Arc<BackendInfo>) {
        self.backends.lock().insert(entry, info);
    }

    pub(super) fn unlist(&self, entry: EntryId) {
        self.backends.lock().remove(&entry);
    }

    pub fn opening_count(&self) -> usize {
        self.accounts(|accounts| accounts.pool_tally(self.id)[Count::Opening])
    }

    /// Why the last attempt to open a backend failed, if it did.
    pub fn outage(&self) -> Option<String> {
        self.accounts(|accounts| accounts.outage(self.id).map(ToString::to_string))
    }

    /// The same, if time alone will not mend it.
    pub(super) fn refusal(&self) -> Option<ConnectError> {
        self.accounts(|accounts| accounts.outage(self.id).filter(|error| !error.is_passing()).cloned())
    }

    /// The same, if the server is away.
    pub fn server_outage(&self) -> Option<ConnectError> {
        self.accounts(|accounts| {
            accounts.outage(self.id).filter(|error| error.is_passing() && !error.is_server_full()).cloned()
        })
    }

    /// What a client waits for: a pin permit of this kind, or else a backend.
    pub fn shortage(&self, pin: Option<PinKind>) -> Shortage {
        self.accounts(|accounts| accounts.shortage(self.id, pin))
    }

    /// Says whether to log a long wait, which is done at most once in a while.
    pub fn claim_log_line(&self, now: Moment) -> bool {
        let is_due = now >= self.quiet_until.get();
        if is_due {
            self.quiet_until.set(now + LOG_PAUSE);
        }
        is_due
    }

    /// A client has proved its password. That may be the only way to log in to the server.
    pub fn learn(&self, shown: Secrets) {
        let mut learned = self.learned.lock();
        let credential = shown.credential.or_else(|| learned.credential.clone());
        let secrets = Secrets { credential, keys: shown.keys.or_else(|| learned.keys.clone()) };
        if secrets != *learned {
            *learned = secrets;
            drop(learned);
            self.forget_refusals();
        }
    }

    pub(super) fn secrets(&self, config: &PoolConfig) -> Secrets {
        let (learned, configured) = (self.learned.lock().clone(), config.credential.clone());
        let password = configured.clone().filter(|credential| credential.password().is_some());
        Secrets { credential: password.or(learned.credential).or(configured), keys: learned.keys }
    }

    fn forget_refusals(&self) {
        self.logins.forget_refusals();
        self.accounts(|accounts| accounts.forget_outage(self.id));
    }

    /// Whether a client that asks now must wait for another client to finish.
    pub fn is_saturated(&self, now: Moment) -> bool {
        self.lanes.is_saturated() && !(self.lanes.is_lent(now) && self.lanes.oldest_wait() == Moment::NEVER)
    }

    /// An idle backend of this worker's, unless another client has been waiting for one.
    pub fn try_take(&self, wish: Wish<'_>) -> Option<Clean> {
        loop {
            let clean = self.lanes.take(own_lane(), |idle| wish.choose(idle))?;
            match clean.fault() {
                None => return Some(clean),
                Some(reason) => clean.into_lease().close(reason),
            }
        }
    }

    /// `recipient` gets a backend or an error.
    pub fn wait(&self, need: Need, recipient: Arc<dyn Recipient<Clean>>) -> Ticket<Clean> {
        let ticket = self.lanes.wait(own_lane(), need, recipient);
        if self.first_offer.get() != Moment::NEVER {
            self.call_lingerers(Moment::now());
        }
        if !self.lanes.is_saturated() {
            self.serve();
        }
        ticket
    }

    /// Call this before [`Pool::wanted_since`], so that either this one sees a waiter or the waiter sees it.
    pub(super) fn note_offer(&self, from: Moment) {
        self.first_offer.lower(from);
        fence(Ordering::SeqCst);
    }

    /// Since when anyone has waited for one of its backends. `NEVER` if nobody does.
    pub fn wanted_since(&self, now: Moment) -> Moment {
        self.lanes.oldest_wait().min(if self.lanes.is_recalled() { now } else { Moment::NEVER })
    }

    fn call_lingerers(&self, now: Moment) {
        if now < self.first_offer.get() {
            return;
        }
        self.first_offer.set(Moment::NEVER);
        for info in self.backends() {
            let mut lingerer = info.activity.lingerer.lock();
            let due = lingerer.take_if(|(_, from)| *from <= now);
            self.first_offer.lower(lingerer.as_ref().map_or(Moment::NEVER, |(_, from)| *from));
            drop(lingerer);
            if let Some(client) = due.and_then(|(client, _)| client.upgrade()) {
                client.order(Order::Settle);
            }
        }
    }

    /// `client` is called when it should ask for its pin permit again.
    pub fn await_pin(self: &Arc<Self>, wait: PinWait, client: Arc<Client>, now: Moment) -> Permit {
        Permit::new(self.clone(), self.accounts(|accounts| accounts.await_pin(self.id, wait, client, now)))
    }

    pub(super) fn serve(&self) {
        self.accounts(|accounts| accounts.settle(self.id, Moment::now()));
    }

    /// A client is done with it.
    pub fn release(&self, mut clean: Clean, config: &PoolConfig, now: Moment) {
        if config.setup.settings().server_reset_query_always {
            return clean.into_lease().scrub();
        }
        clean.note_served(now);
        self.put(clean, config, now);
    }

    pub(super) fn put(&self, mut clean: Clean, config: &PoolConfig, now: Moment) {
        if clean.info.activity.is_suspected.load(Ordering::Relaxed) {
            stray::inspect(clean.into_lease());
        } else if let Some(reason) = clean.info.retirement().or_else(|| clean.expiry(config, now)) {
            clean.into_lease().close(reason);
        } else if clean.rest(now) || self.lanes.is_recalled() {
            self.accounts(|accounts| accounts.release(clean, own_lane(), now));
        } else if self.lanes.offer(own_lane(), clean, now) {
            self.serve();
        }
    }

    /// Takes out the spare and idle backends that `select` picks, oldest first.
    pub(super) fn extract(&self, select: impl FnMut(&Clean) -> bool) -> Vec<Clean> {
        let mut taken = self.accounts(|accounts| accounts.extract(self.id, select));
        for clean in &mut taken {
            clean.note_extracted();
        }
        taken
    }

    /// Its backends have been placed anew. With `can_serve`, a server that failed is no longer the one to try.
    pub(super) fn follow_route(&self, can_serve: bool) {
        self.close_retired();
        if can_serve {
            self.accounts(|accounts| accounts.forget_outage(self.id));
        }
        self.serve();
    }

    pub(super) fn close_retired(&self) {
        for clean in self.extract(|clean| clean.info.retirement().is_some()) {
            let reason = clean.info.retirement().unwrap_or_default();
            clean.into_lease().close(reason);
        }
    }

    /// Each backend is closed as soon as no client needs it.
    pub fn retire_all(&self, reason: &'static str) {
        for info in &self.backends() {
            info.retire(reason);
        }
        self.accounts(|accounts| accounts.note_retirement(self.id));
        self.close_retired();
        self.forget_refusals();
    }
}

/// For a new process.
impl Pool {
    pub(super) fn save(&self) -> saved::Pool {
        let Secrets { credential, keys } = self.learned.lock().clone();
        saved::Pool {
            user: self.user.name.clone(),
            has_backends: !self.backends.lock().is_empty(),
            credential: credential.as_ref().map(Credential::save),
            scram_keys: keys.as_ref().map(ScramKeys::save),
            logins: self.logins.save(),
        }
    }

    pub(super) fn load(&self, saved: &saved::Pool) {
        self.logins.load(&saved.logins);
        let credential = saved.credential.as_ref().map(Credential::load);
        self.learn(Secrets { credential, keys: saved.scram_keys.as_ref().map(ScramKeys::load) });
    }

    /// Takes out all its spare and idle backends.
    pub fn take_idle(&self) -> Vec<Box<Lease>> {
        self.extract(|_| true).into_iter().map(Clean::into_lease).collect()
    }
}
