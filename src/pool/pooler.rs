//! All the databases, users and clients of the process.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use dashmap::{DashMap, Entry};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::{Admission, BackendInfo, Client, Database, Events, Order, Pool, Registered, ServerDatabase, User};
use crate::backend::Target;
use crate::config::FALLBACK_DATABASE;
use crate::net::Resolver;
use crate::session::MemoryBudget;
use crate::setup::Setup;
use crate::threads::Threads;
use crate::wire::{Report, sqlstate};

/// The console's clients are listed under this database, which has no pools.
pub const CONSOLE: &str = "pgbouncer";

/// The hosts, the port and the database's name there.
type ServerDatabaseKey = (Vec<String>, u16, String);

/// What a graceful shutdown waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shutdown {
    WaitForClients,
    WaitForServers,
    Immediate,
}

#[derive(Debug)]
pub struct Pooler {
    pub threads: Arc<Threads>,
    pub resolver: Resolver,
    pub events: Events,
    pub statement_memory: Arc<MemoryBudget>,
    pub is_paused: AtomicBool,
    pub(super) wake_janitor: Notify,
    /// By cancel key.
    pub(super) clients: DashMap<u64, Arc<Client>, foldhash::fast::RandomState>,
    pub(super) client_count: AtomicUsize,
    pub(super) databases: RwLock<BTreeMap<String, Arc<Database>>>,
    pub(super) users: Mutex<BTreeMap<String, Arc<User>>>,
    pub(super) server_databases: Mutex<HashMap<ServerDatabaseKey, Weak<ServerDatabase>>>,
    setup: ArcSwap<Setup>,
    shutdown: Mutex<Option<Shutdown>>,
    last_id: AtomicU64,
}

impl Pooler {
    pub fn start(setup: Setup, threads: Threads) -> Arc<Pooler> {
        let pooler = Arc::new(Pooler {
            threads: Arc::new(threads),
            resolver: Resolver::default(),
            events: Events::default(),
            statement_memory: Arc::default(),
            is_paused: AtomicBool::new(false),
            wake_janitor: Notify::new(),
            clients: DashMap::default(),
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
        pooler.threads.spawn(super::janitor::run(pooler.clone()));
        pooler
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.load_full()
    }

    pub fn configure(self: &Arc<Self>, setup: Arc<Setup>) {
        self.setup.store(setup.clone());
        self.statement_memory.set_limit(setup.settings().max_prepared_memory);
        self.databases()
            .iter()
            .filter(|database| database.name != CONSOLE)
            .for_each(|database| database.configure(&setup));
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
            .filter(|pool| Arc::ptr_eq(&pool.config.load().server_database, server_database))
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
        let create = || Arc::new(User { name: name.into(), ..User::default() });
        users.get(name).cloned().unwrap_or_else(|| users.entry(name.into()).or_insert_with(create).clone())
    }

    /// Those that have clients or pools.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.users.lock().values().cloned().collect()
    }

    pub(super) fn server_database(&self, target: &Target) -> Arc<ServerDatabase> {
        let mut server_databases = self.server_databases.lock();
        let slot = server_databases.entry((target.hosts.clone(), target.port, target.dbname.clone())).or_default();
        let server_database = slot.upgrade().unwrap_or_else(|| Arc::new(ServerDatabase::new(&target.dbname)));
        *slot = Arc::downgrade(&server_database);
        server_database
    }

    /// Counts and lists a client, unless a limit forbids it. `limits` are for all clients, for its
    /// database's and for its user's, and zero is none. `new_key` is asked until its key is unique.
    pub fn register(
        &self,
        mut client: Client,
        limits: [usize; 3],
        new_key: impl Fn() -> u64,
    ) -> Result<Registered, Report> {
        let counts = [&self.client_count, &client.database.clients, &client.user.clients]
            .map(|count| count.fetch_add(1, Ordering::Relaxed));
        let registered = loop {
            client.key = new_key();
            if let Entry::Vacant(entry) = self.clients.entry(client.key) {
                break Registered(entry.insert(Arc::new(client)).clone());
            }
        };
        let names = ["max_client_conn", "max_db_client_connections", "max_user_client_connections"];
        match (0..names.len()).find(|&index| limits[index] != 0 && counts[index] >= limits[index]) {
            Some(index) => Err(Report::fatal(
                sqlstate::TOO_MANY_CONNECTIONS,
                format!("no more connections allowed ({})", names[index]),
            )),
            None => Ok(registered),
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
        self.clients.get(&key).map(|entry| entry.value().clone())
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
        self.clients().iter().for_each(|client| client.order(Order::Refresh));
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
        if database.is_removed() || self.shutdown() > Some(Shutdown::WaitForClients) {
            Admission::Refusing
        } else if self.is_paused.load(Ordering::Relaxed) || database.is_paused.load(Ordering::Relaxed) {
            Admission::Paused
        } else {
            Admission::Open
        }
    }

    /// Brings each database's admission up to date. Call this after a pause or a resume.
    pub fn review(&self) {
        self.databases().iter().for_each(|database| database.admit(self.stop_for(database)));
    }
}
