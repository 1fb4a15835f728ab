//! A backend, and its entry in the accounts. However it ends, the entry is given back.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::accounts::{self, EntryId};
use super::server::Server;
use super::stray::{self, Visits};
use super::{
    BackendInfo, BackendState, Client, Placement, Plan, Pool, PoolConfig, RemoteBackend, ServerDatabase, SharedCheck,
};
use crate::backend::Backend;
use crate::clock::Moment;
use crate::config::{PoolMode, SslMode};
use crate::net::Connection;
use crate::saved::{self, Loader, Saver};
use crate::session::{AUTHORIZATION, Link, LockGate, Origin, PinKind, Pins, Profile, ROLE, Session, StartupProfile};
use crate::stats::Count;

const SCRUB_TIMEOUT: Duration = Duration::from_secs(1);
/// A transaction of any kind is checked if no check has been made for this long, or for `CHECK_SHARE` for each of
/// its server's databases.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
const CHECK_SHARE: Duration = Duration::from_millis(40);

/// An entry in the accounts: a connection from before it is opened until after it is closed, or a
/// wait for a pin permit.
pub struct Permit {
    pool: Arc<Pool>,
    entry: EntryId,
}

impl Permit {
    pub(super) fn new(pool: Arc<Pool>, entry: EntryId) -> Permit {
        Permit { pool, entry }
    }

    /// For one that another process has opened.
    pub(super) fn for_open_connection(pool: Arc<Pool>) -> Permit {
        let entry = pool.accounts(|accounts| accounts.add_open(pool.id()));
        Permit { pool, entry }
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub(super) fn entry(&self) -> EntryId {
        self.entry
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pool.unlist(self.entry);
        self.pool.accounts(|accounts| accounts.remove(self.entry, Moment::now()));
    }
}

pub struct Lease {
    pub backend: Backend,
    pub info: Arc<BackendInfo>,
    pub server_database: Arc<ServerDatabase>,
    definitions: Arc<SharedCheck>,
    pub(super) visits: Visits,
    /// What its session started with.
    origin: Arc<Origin>,
    /// A scrub would undo what a login trigger did, and only a new login runs that again.
    has_login_trigger: bool,
    /// When it last answered.
    heard: Moment,
    has_served: bool,
    has_pin_permit: bool,
    /// It may count against `max_pinned_connections`, and not against its pool.
    may_be_spare: bool,
    permit: Permit,
}

/// A backend that holds nothing of any client's. The pool takes no other.
pub struct Clean(Box<Lease>);

impl Lease {
    pub(super) fn new(
        backend: Backend,
        permit: Permit,
        id: u64,
        server: Arc<Server>,
        config: &PoolConfig,
    ) -> Box<Lease> {
        let (pool, heard) = (&permit.pool, Moment::now());
        let definitions = server.definitions(&config.target.dbname);
        let info = Arc::new(BackendInfo::new(id, pool, &backend, server, &config.target.dbname, heard));
        if config.setup.settings().log_connections {
            let local = info.local_address.as_ref().unwrap_or(info.address());
            tracing::info!("{info} new connection to server (from {local})");
        }
        pool.database.counters().add(Count::Connects, 1);
        pool.list(permit.entry, info.clone());
        pool.database.route.place(&info);
        let server_database = config.server_database.clone();
        Box::new(Lease {
            backend,
            info,
            server_database,
            definitions,
            visits: Visits::default(),
            origin: Arc::default(),
            has_login_trigger: false,
            heard,
            has_served: false,
            has_pin_permit: false,
            may_be_spare: false,
            permit,
        })
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.permit.pool
    }

    pub fn has_served(&self) -> bool {
        self.has_served
    }

    pub(super) fn startup(&self) -> &StartupProfile {
        self.backend.link.state().startup()
    }

    #[inline]
    pub fn suits(&self, profile: &Profile) -> bool {
        self.backend.link.state().suits(profile) && self.info.placement().suits(profile.needs_home)
    }

    #[inline]
    pub fn lock_gate(&self) -> LockGate {
        match self.info.placement().contains(Placement::HOME) {
            false => LockGate::Away,
            true if self.pool().database.route.is_fenced() => LockGate::Fenced,
            true => LockGate::Open,
        }
    }

    /// Whether a query of the proxy's would find what it does on a new backend.
    pub(super) fn has_harmless_settings(&self) -> bool {
        let names = [ROLE, AUTHORIZATION, b"statement_timeout", b"default_transaction_read_only"];
        names.into_iter().all(|name| self.backend.link.state().settings().get(name).is_none())
    }

    pub(super) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    pub(super) fn set_origin(&mut self, origin: Arc<Origin>, has_login_trigger: bool) {
        self.origin = origin;
        self.has_login_trigger = has_login_trigger;
    }

    /// Nothing is on its way to it. Until a cancel has landed, it could hit whatever is sent next.
    pub fn is_quiet(&self) -> bool {
        self.backend.connection.backlog().is_none() && self.info.activity.cancels.load(Ordering::Acquire) == 0
    }

    /// Why an idle backend must not be handed out.
    pub fn fault(&self) -> Option<&'static str> {
        self.info.retirement().or_else(|| (!self.backend.is_alive()).then_some("the server closed an idle connection"))
    }

    /// Why it has served for long enough.
    pub(super) fn expiry(&self, config: &PoolConfig, now: Moment) -> Option<&'static str> {
        if self.has_served && now >= self.info.connected + config.limits.server_lifetime {
            Some("server lifetime over")
        } else {
            self.pool().logins.distrusts(self.info.connected).then_some("a new login may not be given the same")
        }
    }

    /// The query that must succeed before a client gets it, if it has been quiet for long.
    pub fn check_query<'a>(&self, config: &'a PoolConfig, now: Moment) -> Option<&'a str> {
        let settings = config.setup.settings();
        let is_due = self.has_served && now >= self.heard + settings.server_check_delay;
        settings.server_check_query.as_deref().filter(|_| is_due)
    }

    /// Asks to run a statement that may pin. The permit lasts until the backend goes back.
    pub fn request_pin(&mut self, kind: PinKind, has_priority: bool) -> bool {
        let entry = self.permit.entry;
        self.has_pin_permit =
            self.has_pin_permit || self.pool().accounts(|all| all.request_pin(entry, kind, has_priority));
        self.has_pin_permit
    }

    /// It is pinned, or blocked on a lock. It leaves its pool as soon as there is room.
    pub fn note_pinned(&mut self, kind: PinKind, now: Moment) {
        self.has_pin_permit = true;
        self.info.activity.is_set_aside.store(true, Ordering::Relaxed);
        self.pool().accounts(|accounts| accounts.pinned(self.permit.entry, kind, now));
    }

    /// For one that has a pin permit and a doubt. Says whether it has left its pool.
    pub fn set_aside(&mut self, now: Moment) -> bool {
        if self.has_pin_permit && !self.info.activity.is_set_aside.load(Ordering::Relaxed) {
            self.note_pinned(PinKind::Lock, now);
        }
        self.has_pin_permit && self.pool().accounts(|accounts| accounts.is_outside_its_pool(self.permit.entry))
    }

    pub fn is_permit_wanted(&self) -> bool {
        self.has_pin_permit && self.pool().database.pooler.has_pin_waiters.load(Ordering::Relaxed)
    }

    /// Its client keeps it only for a doubt, and is to be called if anyone waits for a backend after `from`.
    pub fn offer_at(&self, from: Moment, client: &Arc<Client>) {
        *self.info.activity.lingerer.lock() = Some((Arc::downgrade(client), from));
        self.pool().note_offer(from);
    }

    pub fn withdraw_offer(&self) {
        *self.info.activity.lingerer.lock() = None;
    }

    #[inline]
    pub fn is_check_due(&self, now: Moment) -> bool {
        let (catalog, checked) = (&self.server_database.catalog, self.server_database.catalog.checked());
        catalog.runs_unnamed_code()
            || now > checked + CHECK_PERIOD && now > checked + CHECK_SHARE * self.info.server.database_count()
    }

    pub fn definitions_check(&self) -> &Arc<SharedCheck> {
        &self.definitions
    }

    pub fn locks_check(&self) -> &Arc<SharedCheck> {
        &self.info.server.locks
    }

    /// It stays with a client that holds nothing.
    pub fn note_unpinned(&mut self, now: Moment) {
        if self.has_pin_permit && self.pool().accounts(|accounts| accounts.unpin(self.permit.entry, now)) {
            self.has_pin_permit = false;
            self.info.activity.is_set_aside.store(false, Ordering::Relaxed);
        }
    }

    /// Its client has left a statement running that may wait for a lock, or keep one.
    pub fn watch_locks(&self, client: Arc<Client>) {
        self.info.server.watch_departure(self.pool().clone(), self.info.clone(), client);
    }

    pub(super) async fn read_room(&mut self) -> Result<(), crate::backend::QueryError> {
        Server::read(&mut self.backend, &self.permit.pool, self.permit.entry).await.map(drop)
    }

    pub fn into_clean(self: Box<Self>) -> Result<Clean, Box<Lease>> {
        if self.backend.link.is_clean() { Ok(Clean(self)) } else { Err(self) }
    }

    pub fn close(mut self: Box<Self>, reason: &str) {
        self.info.set_state(BackendState::Closing);
        self.pool().accounts(|accounts| accounts.closing(self.permit.entry, Moment::now()));
        let config = self.pool().config();
        if config.setup.settings().log_disconnections {
            let age = Moment::now().since(self.info.connected).as_secs();
            tracing::info!("{} closing because: {reason} (age={age}s)", self.info);
        }
        config.dialer.threads.clone().spawn(async move {
            let is_abandoned = self.info.placement().contains(Placement::ABANDONED);
            if !is_abandoned {
                stray::before_close(&mut self).await;
            }
            let Lease { backend, permit, .. } = *self;
            // Its server may be silent, and its place is needed on the new one.
            let permit = Some(permit).filter(|_| !is_abandoned);
            backend.close(&config.dialer).await;
            drop(permit);
        });
    }

    /// Removes what its client left and gives it back to the pool. If that fails, it is closed.
    pub fn scrub(mut self: Box<Self>) {
        if self.has_login_trigger {
            return self.close("a scrub would undo its login trigger");
        }
        self.info.set_state(BackendState::Upkeep);
        self.has_served = true;
        let config = self.pool().config();
        config.dialer.threads.clone().spawn(async move {
            let settings = config.setup.settings();
            let runs_reset = config.policy.mode == PoolMode::Session || settings.server_reset_query_always;
            let reset_query = settings.server_reset_query.as_deref().filter(|_| runs_reset);
            let scrub = self.backend.scrub(reset_query, config.target.connect_query.as_deref());
            match tokio::time::timeout(SCRUB_TIMEOUT, scrub).await {
                Ok(Ok(())) => {
                    self.info.set_pins(Pins::empty(), Moment::now());
                    self.info.activity.explained_until.set(Moment::now());
                    self.info.note_lock_free(Moment::now());
                    self.give_back();
                }
                Ok(Err(error)) => self.close(&format!("the scrub failed: {error}")),
                Err(_) => self.close("the scrub took too long"),
            }
        });
    }

    /// Returns it to the pool if it is clean, and closes it if not.
    pub fn give_back(self: Box<Self>) {
        let pool = self.pool().clone();
        match self.into_clean() {
            Ok(clean) => pool.put(clean, &pool.config(), Moment::now()),
            Err(dirty) => dirty.close("it cannot be made clean"),
        }
    }
}

/// For a new process.
impl Lease {
    /// `session` is its client's, if it has one.
    pub fn save(&self, session: Option<&Session>, saver: &mut Saver) -> io::Result<saved::Backend> {
        let target = &self.pool().config().target;
        Ok(saved::Backend {
            info: self.info.save(),
            connection: self.backend.connection.save(saver)?,
            link: self.backend.link.save(session, saver),
            origin: self.origin.save(saver),
            parameters: target.parameters.save(),
            connect_query: target.connect_query.clone(),
            is_retired: self.info.retirement().is_some(),
            has_login_trigger: self.has_login_trigger,
            used: self.info.activity.used.get(),
            lock_free: self.info.activity.lock_free.get(),
            visits: self.visits.save(),
        })
    }

    /// It joins the pool of `plan`, in the place of `remote`.
    pub fn load(
        saved: saved::Backend,
        session: Option<&Session>,
        remote: Option<RemoteBackend>,
        plan: &Plan,
        loader: &mut Loader,
    ) -> io::Result<Box<Lease>> {
        let (Plan { pool, config }, now) = (plan, Moment::now());
        let (target, server_database) = (&config.target, config.server_database.clone());
        let link = Link::load(saved.link, &saved.info, session, &plan.context(&server_database, now), loader)?;
        let (connection, origin) = (Connection::load(saved.connection, loader)?, Origin::load(saved.origin, loader)?);
        let abandonment = CancellationToken::new();
        let info = BackendInfo::load(&saved.info, pool, link.holdings().clone(), abandonment.clone(), None);
        let is_same = target.dbname == info.dbname
            && target.hosts.contains(&info.key.endpoint.name())
            && target.parameters.save() == saved.parameters
            && target.connect_query == saved.connect_query
            && (target.sslmode < SslMode::Require || info.tls.is_some() || info.address().ip().is_none());
        if saved.is_retired || !is_same {
            info.retire("database configuration changed");
        } else if info.old_process.is_some() {
            info.retire("an older process passes its bytes");
        }
        // On a full server this process may get no backend of its own to greet clients by.
        let shows_defaults = is_same && !saved.is_retired && link.state().startup().parameters().is_none();
        let origin = match shows_defaults && !pool.greetings.has_met_server() {
            true => pool.greetings.note_origin(Origin::clone(&origin), true, info.connected),
            false => origin,
        };
        info.activity.used.set(saved.used);
        info.activity.shared.set(saved.used);
        info.activity.lock_free.set(saved.lock_free);
        info.activity.explained_until.set(if link.explains_locks() { Moment::NEVER } else { now });
        server_database.note_server(info.address(), &info.server.identity);
        let permit = remote.map_or_else(|| Permit::for_open_connection(pool.clone()), RemoteBackend::into_permit);
        pool.list(permit.entry, info.clone());
        pool.database.route.place(&info);
        Ok(Box::new(Lease {
            backend: Backend { connection, link, key: info.key.clone(), abandonment },
            definitions: info.server.definitions(&info.dbname),
            info,
            server_database,
            visits: Visits::load(saved.visits),
            origin,
            has_login_trigger: saved.has_login_trigger,
            heard: now,
            has_served: true,
            has_pin_permit: false,
            may_be_spare: true,
            permit,
        }))
    }

    /// For an idle one that has been loaded. It reads the catalog first, if no other backend could.
    pub fn enter_pool(mut self: Box<Self>) {
        if self.server_database.catalog.snapshot().version != 0 {
            return self.give_back();
        }
        self.pool().database.pooler.threads.clone().spawn(async move {
            _ = super::catalog_refresh::before_first_use(&mut self).await;
            self.give_back();
        });
    }

    pub(super) fn note_listening(&self) {
        self.info.set_state(BackendState::Listening);
        self.pool().accounts(|accounts| accounts.note_listening(self.permit.entry, Moment::now()));
    }

    /// Whether it is on another database of its server than its pool's.
    pub fn is_misplaced(&self) -> bool {
        self.info.dbname != self.server_database.dbname
    }

    /// The session goes on, in another process.
    pub fn into_connection(self: Box<Self>) -> Connection {
        self.backend.connection
    }
}

impl Clean {
    pub fn unwatch(&mut self) {
        self.0.backend.connection.unwatch();
    }

    pub fn into_lease(self) -> Box<Lease> {
        self.0
    }

    pub(super) fn note_served(&mut self, now: Moment) {
        let Lease { has_served, visits, info, backend, .. } = &mut *self.0;
        *has_served = true;
        info.activity.used.set(now);
        info.activity.shared.set(now);
        if visits.add(backend.link.last_client(), now, info.activity.lock_free.get()) {
            info.activity.is_suspected.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn note_extracted(&mut self) {
        self.0.may_be_spare = true;
    }

    /// Makes it an idle backend. Says whether the accounts must decide where it goes.
    pub(super) fn rest(&mut self, now: Moment) -> bool {
        let lease = &mut *self.0;
        lease.heard = now;
        if lease.has_served {
            lease.backend.link.state_mut().note_served();
        }
        lease.info.set_state(BackendState::Idle);
        lease.info.activity.is_set_aside.store(false, Ordering::Relaxed);
        std::mem::take(&mut lease.has_pin_permit) | std::mem::take(&mut lease.may_be_spare)
    }
}

impl Deref for Clean {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.0
    }
}

impl accounts::Backend for Clean {
    type Pool = std::sync::Weak<Pool>;

    fn entry(&self) -> EntryId {
        self.permit.entry
    }

    fn suits(&self, profile: &Profile) -> bool {
        self.0.suits(profile)
    }

    fn used(&self) -> Moment {
        self.info.activity.used.get()
    }

    fn fault(&self) -> Option<&'static str> {
        self.0.fault()
    }
}
