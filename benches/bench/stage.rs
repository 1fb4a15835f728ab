//! The PostgreSQL server that every pooler stands in front of, with its data and credentials.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use rig::{Cluster, Database, PASSWORD, Scratch};

pub const USER: &str = "postgres";
pub const DATABASE: &str = "bench";
pub const ACCOUNTS: usize = 100_000;
pub const TENANTS: usize = 1_000;

// A backend for each of 1,000 pools, and room for the locks that other poolers leave behind.
const SETTINGS: &[&str] = &["max_connections = 1200", "max_locks_per_transaction = 256", "shared_buffers = 128MB"];

pub struct Stage {
    database: Database,
    /// PEM. The server and the poolers share them.
    pub certificate: String,
    pub key: String,
    /// The SCRAM verifier of `USER`. Only poolers ask for the password.
    pub verifier: String,
}

impl Stage {
    pub fn build() -> Stage {
        eprintln!("starting PostgreSQL");
        let cluster = Cluster::start_with(SETTINGS, &[]);
        let (certificate, key) = self_signed();
        cluster.write_private("server.crt", &certificate);
        cluster.write_private("server.key", &key);
        cluster.append_settings("ssl = on");
        cluster.reload();
        cluster.connect("postgres").run(format!("create database {DATABASE}"));
        let database = Database::existing(Arc::clone(&cluster), DATABASE);
        database.run(&format!(
            "create table pgbench_accounts (aid int primary key, bid int, abalance int, filler char(84));
             insert into pgbench_accounts select n, 1, 0, '' from generate_series(1, {ACCOUNTS}) n;
             create table sink (line text);
             do $$ begin for n in 0..{TENANTS} loop execute 'create schema tenant_' || n; end loop; end $$;
             set password_encryption = 'scram-sha-256';
             alter role {USER} password '{PASSWORD}'"
        ));
        database.run("vacuum analyze");
        let verifier = database.value(&format!("select rolpassword from pg_authid where rolname = '{USER}'"));
        Stage { database, certificate, key, verifier }
    }

    pub fn port(&self) -> u16 {
        self.database.cluster().port()
    }

    /// The parents of every process that takes part in a measurement: this one and the postmaster.
    pub fn processes(&self) -> [u32; 2] {
        let file = self.database.cluster().socket_folder().join("data/postmaster.pid");
        let text = fs::read_to_string(file).expect("read postmaster.pid");
        [std::process::id(), text.lines().next().and_then(|line| line.parse().ok()).expect("a pid")]
    }

    /// Waits out the last pooler's backends, whose locks and exits would be charged to the next.
    pub fn clear(&self) {
        rig::eventually("the last pooler's backends exit", || {
            let pids = self.database.backends();
            self.database.run(&format!("select pg_terminate_backend(unnest(array{pids:?}::int[]))"));
            pids.is_empty()
        });
    }
}

fn self_signed() -> (String, String) {
    let folder = Scratch::create();
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
        -keyout key -out certificate";
    rig::output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(folder.path())).expect("openssl");
    (folder.read("certificate"), folder.read("key"))
}
