//! The usual arrangement: a fresh database, and a proxy with a small pool in front of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Client, Cluster, Console, Counters, Database, Launch, Proxy, Report};

/// Whether `RIG_DIRECT` asks for runs with no proxy.
pub fn is_direct() -> bool {
    std::env::var_os("RIG_DIRECT").is_some_and(|value| !value.is_empty() && value != "0")
}

pub struct Setup {
    binary: Option<PathBuf>,
    cluster: Option<Arc<Cluster>>,
    sql: Vec<String>,
    is_for_any_database: bool,
    settings: BTreeMap<String, String>,
}

impl Setup {
    /// Transaction mode with a pool of two. `postgres` (the admin), `alice` and `bob` are trusted.
    pub fn new(binary: impl Into<PathBuf>) -> Setup {
        let defaults = [
            ("listen_addr", "127.0.0.1"),
            ("listen_port", "{port}"),
            ("unix_socket_dir", ""),
            ("auth_type", "trust"),
            ("auth_file", "{folder}/userlist.txt"),
            ("admin_users", "postgres"),
            ("pool_mode", "transaction"),
            ("default_pool_size", "2"),
            ("max_client_conn", "1000"),
        ];
        let settings = defaults.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        Setup {
            binary: (!is_direct()).then(|| binary.into()),
            cluster: None,
            sql: Vec::new(),
            is_for_any_database: false,
            settings,
        }
    }

    /// SQL that runs directly, as the superuser, before the proxy starts.
    pub fn sql(mut self, sql: &str) -> Setup {
        self.sql.push(sql.to_owned());
        self
    }

    /// A key in the `[pgbouncer]` section.
    pub fn set(mut self, key: &str, value: impl ToString) -> Setup {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn pool_size(self, size: usize) -> Setup {
        self.set("default_pool_size", size)
    }

    /// Uses this cluster instead of the shared one.
    pub fn on(self, cluster: &Arc<Cluster>) -> Setup {
        Setup { cluster: Some(cluster.clone()), ..self }
    }

    /// With a `*` entry in place of the one for its own database.
    pub fn for_any_database(self) -> Setup {
        Setup { is_for_any_database: true, ..self }
    }

    pub fn without_proxy(self) -> Setup {
        Setup { binary: None, ..self }
    }

    #[track_caller]
    pub fn start(self) -> Rig {
        let database = Database::create(self.cluster.clone().unwrap_or_else(Cluster::shared));
        self.start_in(database)
    }

    #[track_caller]
    pub fn start_in(self, db: Database) -> Rig {
        for sql in &self.sql {
            db.run(sql);
        }
        let settings: String = self.settings.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
        let (name, port) = (if self.is_for_any_database { "*" } else { db.name() }, db.cluster().port());
        let ini = format!("[databases]\n{name} = host=127.0.0.1 port={port}\n\n[pgbouncer]\n{settings}");
        let users = "\"postgres\" \"\"\n\"alice\" \"\"\n\"bob\" \"\"\n";
        let proxy = self.binary.map(|binary| Launch::new(binary).file("userlist.txt", users).ini(&ini).start());
        Rig { proxy, db, pool_size: self.settings["default_pool_size"].parse().expect("a pool size") }
    }
}

pub struct Rig {
    /// `None` when clients go straight to PostgreSQL.
    pub proxy: Option<Proxy>,
    pub db: Database,
    pub pool_size: usize,
}

impl Rig {
    /// Where clients connect.
    pub fn port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.db.cluster().port(), Proxy::port)
    }

    #[track_caller]
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("this test needs a proxy")
    }

    #[track_caller]
    pub fn console(&self) -> Console {
        self.proxy().console()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.client_with(&[])
    }

    #[track_caller]
    pub fn client_with(&self, parameters: &[(&str, &str)]) -> Client {
        self.login(parameters).expect("a login")
    }

    /// Logs in to the test's database as `postgres`, unless `parameters` say otherwise.
    #[track_caller]
    pub fn login(&self, parameters: &[(&str, &str)]) -> Result<Client, Report> {
        let defaults = [("user", "postgres"), ("database", self.db.name())];
        let missing = defaults.iter().filter(|(name, _)| parameters.iter().all(|(given, _)| given != name));
        Client::login(self.port(), &missing.chain(parameters).copied().collect::<Vec<_>>())
    }

    /// What `work` added to the proxy's counters; nothing if there is no proxy.
    pub fn cost(&self, work: impl FnOnce()) -> Counters {
        let read = || self.proxy.as_ref().map(|proxy| proxy.console().counters()).unwrap_or_default();
        let before = read();
        work();
        read() - before
    }
}
