//! All the databases, users and clients of the process.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use dashmap::{DashMap, Entry};
use parking_lot::{Mutex, RwLock};

use super::accounts::{Accounts, Action, CapId, Count, Limit};
use super::route::Host;
use super::server::Server;
use super::{Admission, BackendInfo, BackendState, Clean, Client, Database, Events, Order, Permit, Pool, Registered};
use super::{ServerDatabase, User, janitor, keys, opening};
use crate::auth::CONSOLE;
use crate::backend::Target;
use crate::clock::{AtomicMoment, Moment};
use crate::config::{FALLBACK_DATABASE, HostName};
use crate::net::Resolver;
use crate::saved;
use crate::session::{MemoryBudget, Profile};
use crate::setup::Setup;
use crate::threads::{Threads, vital};
use crate::wire::{Report, sqlstate};

/// A new process is taking the clients and the backends. This one opens none for its own sake.
pub static IS_HANDING_OVER: AtomicBool = AtomicBool::new(false);

/// So many pids in a row are taken only if nearly all are.
const MOST_PID_TRIES: usize = 100;

/// The hosts, and the database's name there.
type ServerDatabaseKey = (Vec<HostName>, String);
/// With the database that asks it, if that depends on whether its own sessions may write.
type HostKey = (HostName, Option<String>);

/// What a graceful shutdown waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shutdown {
    WaitForClients,
    WaitForServers,
    Immediate,
}

pub struct Pooler {
    pub threads: Arc<Threads>,
    pub resolver: Resolver,
    pub events: Events,
    pub statement_memory: Arc<MemoryBudget>,
    pub is_paused: AtomicBool,
    /// When a client last changed what new sessions start with, on any server.
    pub defaults_altered: AtomicMoment,
    accounts: Mutex<Accounts<Clean>>,
    /// As the accounts last had it.
    pub(super) has_pin_waiters: AtomicBool,
    /// The one that all pools are under.
    cap: CapId,
    /// By what each says of itself.
    servers: Mutex<HashMap<Vec<u8>, Weak<Server>>>,
    hosts: Mutex<HashMap<HostKey, Weak<Host>>>,
    /// By pid.
    clients: DashMap<u32, Arc<Client>, foldhash::fast::RandomState>,
    /// Those of an older process's clients, which are about to come.
    expected_pids: RwLock<HashSet<u32>>,
    client_count: AtomicUsize,
    databases: RwLock<BTreeMap<String, Arc<Database>>>,
    users: Mutex<BTreeMap<String, Arc<User>>>,
    server_databases: Mutex<HashMap<ServerDatabaseKey, Weak<ServerDatabase>>>,
    setup: ArcSwap<Setup>,
    shutdown: Mutex<Option<Shutdown>>,
    last_id: AtomicU64,
}

pub(super) fn shared<K: std::hash::Hash + Eq, T>(
    all: &Mutex<HashMap<K, Weak<T>>>,
    key: K,
    create: impl FnOnce() -> T,
) -> Arc<T> {
    let mut all = all.lock();
    let slot = all.entry(key).or_default();
    let value = slot.upgrade().unwrap_or_else(|| Arc::new(create()));
    *slot = Arc::downgrade(&value);
    value
}

impl Pooler {
    pub fn start(setup: Setup, threads: Threads) -> Arc<Pooler> {
        let mut accounts = Accounts::default();
        let pooler = Arc::new(Pooler {
            threads: Arc::new(threads),
            resolver: Resolver::default(),
            events: Events::default(),
            statement_memory: Arc::default(),
            is_paused: AtomicBool::new(false),
            defaults_altered: AtomicMoment::default(),
            cap: accounts.add_cap(Limit::new("the process", 0)),
            accounts: Mutex::new(accounts),
            has_pin_waiters: AtomicBool::new(false),
            servers: Mutex::default(),
            hosts: Mutex::default(),
            clients: DashMap::default(),
            expected_pids: RwLock::default(),
            client_count: AtomicUsize::new(0),
            databases: RwLock::default(),
            users: Mutex::default(),
            server_databases: Mutex::default(),
            setup: ArcSwap::from_pointee(setup),
            shutdown: Mutex::new(None),
            last_id: AtomicU64::new(0),
        });
        pooler.databases.write().insert(CONSOLE.into(), Arc::new(Database::new(CONSOLE, pooler.clone())));
        pooler.configure(pooler.setup());
        pooler.threads.spawn(vital("the janitor", janitor::run(pooler.clone())));
        pooler
    }

    /// The one way to the accounts. What they decide is done once they are unlocked.
    pub(super) fn accounts<T>(&self, event: impl FnOnce(&mut Accounts<Clean>) -> T) -> T {
        let mut accounts = self.accounts.lock();
        let (result, actions) = (event(&mut accounts), accounts.take_actions());
        self.has_pin_waiters.store(accounts.has_pin_waiters(), Ordering::Relaxed);
        drop(accounts);
        for action in actions {
            match action {
                Action::Close(clean, reason) => clean.into_lease().close(reason),
                Action::Open(pool, entry, profile) => self.open(pool, entry, profile),
            }
        }
        result
    }

    fn open(&self, pool: Weak<Pool>, entry: usize, profile: Profile) {
        match pool.upgrade() {
            Some(pool) => drop(self.threads.spawn(opening::fill(Permit::new(pool, entry), profile))),
            None => self.accounts(|accounts| accounts.remove(entry, Moment::now())),
        }
    }

    pub(super) fn cap(&self) -> &CapId {
        &self.cap
    }

    /// Of one user or of all, with those that are being opened or closed.
    pub fn connection_count(&self, user: Option<&User>) -> usize {
        self.accounts(|accounts| accounts.cap_tally(user.map_or(&self.cap, |user| &user.cap))[Count::Connections])
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.load_full()
    }

    pub fn configure(self: &Arc<Self>, setup: Arc<Setup>) {
        self.setup.store(setup.clone());
        self.statement_memory.set_limit(setup.settings().max_prepared_memory);
        for database in self.databases().iter().filter(|database| database.name != CONSOLE) {
            database.configure(&setup);
        }
        for name in setup.config.databases.keys().filter(|name| *name != FALLBACK_DATABASE) {
            self.database(name);
        }
        self.review();
        self.refresh_clients();
    }

    /// For clients and backends alike.
    pub fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn skip_ids_to(&self, id: u64) {
        self.last_id.fetch_max(id, Ordering::Relaxed);
    }

    /// In order of name, with the console's.
    pub fn databases(&self) -> Vec<Arc<Database>> {
        self.databases.read().values().cloned().collect()
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.databases().iter().flat_map(|database| database.pools()).collect()
    }

    /// The backends of every pool that leads there.
    pub fn backends_at(&self, server_database: &Arc<ServerDatabase>) -> Vec<Arc<BackendInfo>> {
        self.pools()
            .iter()
            .filter(|pool| Arc::ptr_eq(&pool.config().server_database, server_database))
            .flat_map(|pool| pool.backends())
            .collect()
    }

    /// One that has a name in the configuration, or is in use.
    pub fn known_database(&self, name: &str) -> Option<Arc<Database>> {
        self.databases.read().get(name).cloned()
    }

    /// The `*` entry gives one for any name.
    pub fn database(self: &Arc<Self>, name: &str) -> Option<Arc<Database>> {
        if let Some(database) = self.known_database(name) {
            return Some(database).filter(|database| !database.is_removed());
        }
        let setup = self.setup();
        setup.config.database(name)?;
        let create = || {
            if !setup.config.databases.contains_key(name) {
                tracing::info!("registered new auto-database: {name}");
            }
            let database = Arc::new(Database::new(name, self.clone()));
            database.configure(&self.setup());
            database.admit(self.stop_for(&database));
            database
        };
        Some(self.databases.write().entry(name.into()).or_insert_with(create).clone())
    }

    pub fn user(&self, name: &str) -> Arc<User> {
        let mut users = self.users.lock();
        let create = || {
            let cap = self.accounts(|accounts| accounts.add_cap(Limit::new("max_user_connections", 0)));
            Arc::new(User { name: name.into(), clients: AtomicUsize::new(0), cap })
        };
        users.get(name).cloned().unwrap_or_else(|| users.entry(name.into()).or_insert_with(create).clone())
    }

    /// Those that have clients or pools.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.users.lock().values().cloned().collect()
    }

    pub(super) fn server_database(&self, target: &Target) -> Arc<ServerDatabase> {
        let key = (target.hosts.clone(), target.dbname.clone());
        shared(&self.server_databases, key, || ServerDatabase::new(target))
    }

    pub(super) fn server(&self, identity: Vec<u8>) -> Arc<Server> {
        shared(&self.servers, identity.clone(), || Server::new(identity))
    }

    pub(super) fn backends_beside(&self, database: &Arc<Database>) -> Vec<Arc<BackendInfo>> {
        let others = self.databases().into_iter().filter(|other| !Arc::ptr_eq(other, database));
        others.flat_map(|other| other.all_backends()).collect()
    }

    pub(super) fn has_backends_on(&self, identity: &[u8]) -> bool {
        let is_there = |info: &Arc<BackendInfo>| info.is_on(identity) && info.state() != BackendState::Closing;
        self.pools().iter().any(|pool| pool.backends().iter().any(is_there))
    }

    pub(super) fn host(&self, name: HostName, asker: Option<&str>) -> Arc<Host> {
        shared(&self.hosts, (name.clone(), asker.map(Into::into)), || Host::new(name))
    }

    pub(super) fn hosts(&self) -> Vec<Arc<Host>> {
        self.hosts.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// Forgets the databases, users and servers that nothing refers to.
    pub(super) fn forget_unused(&self) {
        let setup = self.setup();
        self.databases.write().retain(|name, database| {
            let is_held = database.is_paused.load(Ordering::Relaxed) || database.is_disabled.load(Ordering::Relaxed);
            let is_named = name == CONSOLE || setup.config.databases.contains_key(name);
            is_named || Arc::strong_count(database) > 1 || is_held && !database.is_removed()
        });
        self.users.lock().retain(|_, user| Arc::strong_count(user) > 1);
        self.server_databases.lock().retain(|_, known| known.strong_count() > 0);
        self.servers.lock().retain(|_, known| known.strong_count() > 0);
        self.hosts.lock().retain(|_, known| known.strong_count() > 0);
    }

    /// Counts and lists a client, unless a limit forbids it. `limits` are for all clients, for its
    /// database's and for its user's, and zero is none. `new_key` is asked until its pid is unique.
    pub fn register(
        &self,
        client: Client,
        limits: [usize; 3],
        new_key: impl Fn() -> u64,
    ) -> Result<Registered, Report> {
        let is_free = |key: &u64| !self.expected_pids.read().contains(&keys::pid_of(*key));
        let (registered, counts) = self.list(client, (0..MOST_PID_TRIES).map(|_| new_key()).filter(is_free));
        let names = ["max_client_conn", "max_db_client_connections", "max_user_client_connections"];
        match (0..names.len()).find(|&index| limits[index] != 0 && counts[index] >= limits[index]) {
            Some(index) => Err(Report::fatal(
                sqlstate::TOO_MANY_CONNECTIONS,
                format!("no more connections allowed ({})", names[index]),
            )),
            None => Ok(registered),
        }
    }

    /// With the first of `keys` whose pid is not taken. Also returns how many clients there were under each limit.
    fn list(&self, mut client: Client, mut keys: impl Iterator<Item = u64>) -> (Registered, [usize; 3]) {
        let counts = [&self.client_count, &client.database.clients, &client.user.clients]
            .map(|count| count.fetch_add(1, Ordering::Relaxed));
        loop {
            // When this peer's pids have run out, one that no peer can route is better than a refusal.
            client.key = keys.next().unwrap_or_else(|| keys::new_key(0));
            if let Entry::Vacant(entry) = self.clients.entry(client.pid()) {
                return (Registered(entry.insert(Arc::new(client)).clone()), counts);
            }
        }
    }

    /// For an older process's client, whatever the limits. `None` if its database is gone.
    pub fn register_saved(self: &Arc<Self>, saved: &saved::ClientInfo) -> Option<Registered> {
        let client = Client::load(saved, self.database(&saved.database)?, self.user(&saved.user));
        Some(self.list(client, std::iter::once(saved.key)).0)
    }

    pub fn expect_pids(&self, pids: HashSet<u32>) {
        *self.expected_pids.write() = pids;
    }

    pub(super) fn unregister(&self, client: &Client) {
        self.clients.remove(&client.pid());
        for count in [&self.client_count, &client.database.clients, &client.user.clients] {
            count.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// In order of id.
    pub fn clients(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.clients.iter().map(|entry| entry.value().clone()).collect();
        clients.sort_unstable_by_key(|client| client.id);
        clients
    }

    pub fn client_count(&self) -> usize {
        self.client_count.load(Ordering::Relaxed)
    }

    pub fn client(&self, id: u64) -> Option<Arc<Client>> {
        self.clients.iter().find(|client| client.id == id).map(|entry| entry.value().clone())
    }

    pub fn client_by_key(&self, key: u64) -> Option<Arc<Client>> {
        self.client_by_pid(keys::pid_of(key)).filter(|client| client.key == key)
    }

    pub fn client_by_pid(&self, pid: u32) -> Option<Arc<Client>> {
        self.clients.get(&pid).map(|entry| entry.value().clone())
    }

    pub fn describe_client(&self, id: u64) -> String {
        match self.client(id) {
            Some(client) => format!(
                "client {id} ({}@{}, application \"{}\")",
                client.user.name,
                client.address,
                client.application_name()
            ),
            None => format!("client {id} (gone)"),
        }
    }

    pub fn refresh_clients(&self) {
        for client in &self.clients() {
            client.order(Order::Refresh);
        }
    }

    pub fn shutdown(&self) -> Option<Shutdown> {
        *self.shutdown.lock()
    }

    /// A shutdown can only become more abrupt.
    pub fn shut_down(&self, how: Shutdown) {
        let mut shutdown = self.shutdown.lock();
        *shutdown = (*shutdown).max(Some(how));
        drop(shutdown);
        self.review();
    }

    fn stop_for(&self, database: &Database) -> Admission {
        if database.is_removed() {
            Admission::Removed
        } else if self.shutdown() > Some(Shutdown::WaitForClients) {
            Admission::ShuttingDown
        } else if self.is_paused.load(Ordering::Relaxed) || database.is_paused.load(Ordering::Relaxed) {
            Admission::Paused
        } else {
            Admission::Open
        }
    }

    /// Brings each database's admission up to date. Call this after a pause or a resume.
    pub fn review(&self) {
        for database in &self.databases() {
            database.admit(self.stop_for(database));
        }
    }
}
