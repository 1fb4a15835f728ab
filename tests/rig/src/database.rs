//! One test's own database, and the server's view of what goes on in it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Client, Cluster};

/// The application name of direct connections, which are not counted as backends.
const OBSERVER: &str = "rig observer";

/// An advisory lock in `pg_locks`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lock {
    /// As an application writes it: `-5`, or `1,2` for the two-key form.
    pub key: String,
    pub shared: bool,
    pub granted: bool,
    pub pid: u32,
}

pub struct Database {
    cluster: Arc<Cluster>,
    name: String,
    observer: Mutex<Option<Client>>,
    created: bool,
}

impl Database {
    /// A new database, dropped with this value. Every role may create objects in its `public`.
    pub fn create(cluster: Arc<Cluster>) -> Database {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        cluster.connect("postgres").run(format!("create database {name}"));
        let database = Database { cluster, name, observer: Mutex::default(), created: true };
        database.run("grant all on schema public to public; alter default privileges grant all on tables to public");
        database
    }

    /// A database that is already there, as on a standby.
    pub fn existing(cluster: Arc<Cluster>, name: &str) -> Database {
        Database { cluster, name: name.to_owned(), observer: Mutex::default(), created: false }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    /// The server's own URL; `login` is `user` or `user:password`.
    pub fn url(&self, login: &str) -> String {
        self.url_at(login, self.cluster.port())
    }

    /// The URL of this database through a proxy on `port`.
    pub fn url_at(&self, login: &str, port: u16) -> String {
        format!("postgres://{login}@127.0.0.1:{port}/{}", self.name)
    }

    /// A new superuser connection that passes through no proxy.
    #[track_caller]
    pub fn direct(&self) -> Client {
        let parameters = [("user", "postgres"), ("database", &self.name), ("application_name", OBSERVER)];
        Client::login(self.cluster.port(), &parameters).expect("a direct login")
    }

    fn observer(&self) -> MutexGuard<'_, Option<Client>> {
        let mut observer = self.observer.lock().unwrap_or_else(PoisonError::into_inner);
        // An idle connection has something to read only if the server went away.
        observer.take_if(|client| client.has_input());
        observer
    }

    /// Runs SQL directly, and returns its rows.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<Vec<String>> {
        self.observer().get_or_insert_with(|| self.direct()).run(sql).rows()
    }

    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.observer().get_or_insert_with(|| self.direct()).value(sql)
    }

    /// Every advisory lock in this database, held or awaited, in order of key.
    pub fn locks(&self) -> Vec<Lock> {
        let rows = self.run(
            "select case objsubid when 1 then (classid::int8 << 32 | objid::int8)::text
                        else concat(classid::int4, ',', objid::int4) end, mode, granted, pid
             from pg_locks where locktype = 'advisory'
                and database = (select oid from pg_database where datname = current_database())",
        );
        let lock = |row: Vec<String>| Lock {
            key: row[0].clone(),
            shared: row[1] == "ShareLock",
            granted: row[2] == "t",
            pid: row[3].parse().expect("a pid"),
        };
        let mut locks: Vec<_> = rows.into_iter().map(lock).collect();
        locks.sort();
        locks
    }

    /// The keys of the advisory locks that are held.
    pub fn held(&self) -> Vec<String> {
        self.locks().into_iter().filter(|lock| lock.granted).map(|lock| lock.key).collect()
    }

    /// How many backends wait for an advisory lock.
    pub fn waiters(&self) -> usize {
        self.locks().iter().filter(|lock| !lock.granted).count()
    }

    /// The pids of this database's backends, direct connections aside.
    pub fn backends(&self) -> Vec<u32> {
        self.backends_where("true")
    }

    /// Those for which a condition on `pg_stat_activity` holds.
    pub fn backends_where(&self, condition: &str) -> Vec<u32> {
        let rows = self.run(&format!(
            "select pid from pg_stat_activity where datname = current_database()
                and backend_type = 'client backend' and application_name <> '{OBSERVER}' and ({condition}) order by 1"
        ));
        rows.iter().map(|row| row[0].parse().expect("a pid")).collect()
    }

    /// Ends one of this database's backends, as an operator would, and waits until it is gone.
    pub fn terminate(&self, pid: u32) {
        self.run(&format!("select pg_terminate_backend({pid})"));
        crate::eventually("the backend exits", || !self.backends().contains(&pid));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A cluster that nobody else uses is about to go, and may be stopped already.
        if self.created
            && Arc::strong_count(&self.cluster) > 1
            && !std::thread::panicking()
            && std::net::TcpStream::connect(crate::port::loopback(self.cluster.port())).is_ok()
        {
            self.observer().take();
            self.cluster.connect("postgres").query(format!("drop database {} with (force)", self.name));
        }
    }
}
