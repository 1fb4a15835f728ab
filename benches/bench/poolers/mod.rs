//! Starts any of the poolers, on loopback, with equivalent settings. All else keeps its default.

mod doorman;
mod ini;
mod odyssey;

use std::path::PathBuf;
use std::process::Command;

use rig::{Launch, Proxy};

use crate::Outcome;
use crate::stage::{DATABASE, Stage};

pub const POOL_SIZE: usize = 16;
const MAX_CLIENTS: usize = 15_000;
const BACKLOG: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lockkeeper,
    PgBouncer,
    Odyssey,
    Doorman,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Lockkeeper => "lockkeeper",
            Kind::PgBouncer => "PgBouncer",
            Kind::Odyssey => "Odyssey",
            Kind::Doorman => "pg_doorman",
        }
    }
}

/// What a workload needs of a pooler.
#[derive(Clone, Copy)]
pub struct Needs {
    pub workers: usize,
    /// lockkeeper uses all its workers, even for a load that fewer would carry.
    pub spread: bool,
    /// Each is a database name of its own for the one real database.
    pub pools: usize,
    /// From the client, and to the server.
    pub tls: bool,
    pub scram: bool,
    /// Each client has its own, in its start-up packet.
    pub search_path: bool,
}

impl Needs {
    pub const PLAIN: Needs =
        Needs { workers: 1, spread: false, pools: 1, tls: false, scram: false, search_path: false };

    /// The database that a client asks for.
    pub fn database(&self, client: usize) -> String {
        if self.pools == 1 { DATABASE.to_owned() } else { format!("{DATABASE}_{}", client % self.pools) }
    }

    fn databases(&self) -> impl Iterator<Item = String> {
        (0..self.pools).map(|pool| self.database(pool))
    }

    fn tls_mode(&self) -> &'static str {
        if self.tls { "require" } else { "disable" }
    }

    fn auth_method(&self) -> &'static str {
        if self.scram { "scram-sha-256" } else { "trust" }
    }
}

pub struct Pooler {
    pub kind: Kind,
    pub binary: PathBuf,
}

impl Pooler {
    pub fn start(&self, stage: &Stage, needs: Needs) -> Outcome<Proxy> {
        stage.clear();
        let launch = Launch::new(&self.binary).file("tls.crt", &stage.certificate).file("tls.key", &stage.key);
        let launch = match self.kind {
            Kind::Lockkeeper => ini::lockkeeper(launch, stage, needs),
            Kind::PgBouncer => ini::pgbouncer(launch, stage, needs),
            Kind::Odyssey => odyssey::configure(launch, stage, needs),
            Kind::Doorman => doorman::configure(launch, stage, needs),
        };
        let mut proxy = launch.spawn();
        rig::eventually("the pooler listens", || proxy.exit_status().is_some() || proxy.is_listening());
        match proxy.exit_status() {
            None => Ok(proxy),
            Some(status) => Err(format!("does not start: {status}, {}", proxy.log().trim())),
        }
    }

    pub fn version(&self) -> String {
        let output = rig::output_of(Command::new(&self.binary).arg("--version")).unwrap_or_default();
        output.lines().next().unwrap_or(self.kind.name()).to_owned()
    }
}
