//! A database behind lockkeeper, with strangers at work in the same pool as the drivers.

use rig::{Cluster, Database, Launch, Lock, PASSWORD, Rig, SCRAM_USER, eventually};

use crate::program::Program;
use crate::traffic::{self, Traffic};

const POOL_SIZE: usize = 3;

pub struct Stage {
    /// First, so that it stops before the proxy does.
    pub traffic: Traffic,
    pub rig: Rig,
}

impl Stage {
    pub fn new(schema: &str) -> Stage {
        Stage::with_settings(schema, "")
    }

    /// `settings` are lines of the `[pgbouncer]` section.
    pub fn with_settings(schema: &str, settings: &str) -> Stage {
        let db = Database::create(Cluster::shared());
        db.run(&format!("set role {SCRAM_USER}; {}; {schema}; reset role", traffic::SCHEMA));
        // The rig's client knows no passwords. Forcing one role puts it in the drivers' pool all the same.
        let ini = format!(
            "[databases]\n{} = host=127.0.0.1 port={} user={SCRAM_USER} password={PASSWORD}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {{port}}\nunix_socket_dir =\n\
             auth_type = hba\nauth_hba_file = hba\nauth_file = users\nadmin_users = postgres\n\
             pool_mode = transaction\ndefault_pool_size = {POOL_SIZE}\n{settings}",
            db.name(),
            db.cluster().port()
        );
        let hba = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        let users = format!("\"postgres\" \"\"\n\"{SCRAM_USER}\" \"{PASSWORD}\"\n");
        let launch = || Launch::new(env!("CARGO_BIN_EXE_lockkeeper")).file("hba", hba).file("users", &users);
        let proxy = (!rig::is_direct()).then(|| launch().ini(&ini).start());
        let rig = Rig { proxy, db, pool_size: POOL_SIZE };
        Stage { traffic: Traffic::start(&rig), rig }
    }

    pub fn url(&self) -> String {
        self.rig.db.url_at(&format!("{SCRAM_USER}:{PASSWORD}"), self.rig.port())
    }

    pub fn run(&self, name: &str, arguments: &[&str]) -> Program {
        Program::start(name, arguments, &self.url())
    }

    /// After a shuffle, the only lock in the database is `key`, held by this backend.
    #[track_caller]
    pub fn assert_held(&self, key: &str, pid: u32) {
        self.traffic.shuffle();
        assert_eq!(self.rig.db.locks(), [Lock { key: key.into(), shared: false, granted: true, pid }]);
    }

    /// No lock is left, and this backend is shared again.
    #[track_caller]
    pub fn assert_released(&self, pid: u32) {
        assert_eq!(self.rig.db.locks(), []);
        if self.rig.proxy.is_some() {
            eventually("a stranger gets the backend", || self.rig.can_be_taken(pid));
        }
    }
}
