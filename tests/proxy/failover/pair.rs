//! A primary and its streaming standby, each seen through one database.

use std::sync::{Arc, LazyLock};

use rig::{Cluster, Database, eventually};

use super::port;

/// The fields are named for their roles at the start.
pub struct Pair {
    pub primary: Database,
    pub standby: Database,
}

static SHARED: LazyLock<[Arc<Cluster>; 3]> = LazyLock::new(|| {
    let primary = Cluster::start();
    [primary.standby(), primary.standby(), primary]
});

impl Pair {
    /// Servers of the caller's own.
    pub fn start() -> Pair {
        let primary = Cluster::start();
        let standby = primary.standby();
        Pair { primary: Database::existing(primary, "postgres"), standby: Database::existing(standby, "postgres") }
    }

    /// A new database on servers that must not be disturbed.
    pub fn shared() -> Pair {
        let [standby, _, primary] = SHARED.clone();
        let primary = Database::create(primary);
        catch_up(&standby, primary.cluster());
        Pair { standby: Database::existing(standby, primary.name()), primary }
    }

    /// The same, with a second standby.
    pub fn shared_with_third() -> (Pair, Database) {
        let (pair, third) = (Pair::shared(), SHARED[1].clone());
        catch_up(&third, pair.primary.cluster());
        let third = Database::existing(third, pair.primary.name());
        (pair, third)
    }

    /// The standby comes first, so that no test passes by taking the first host.
    pub fn ports(&self) -> [u16; 2] {
        [port(&self.standby), port(&self.primary)]
    }

    /// Runs SQL on the primary, and waits until the standby has it.
    pub fn run(&self, sql: &str) {
        self.primary.run(sql);
        catch_up(self.standby.cluster(), self.primary.cluster());
    }
}

/// Waits until the standby has replayed all that has been committed.
pub fn catch_up(standby: &Cluster, primary: &Cluster) {
    let end = primary.connect("postgres").value("select pg_current_wal_flush_lsn()");
    let mut observer = standby.connect("postgres");
    eventually("the standby catches up", || {
        observer.value(format!("select pg_last_wal_replay_lsn() >= '{end}'")) == "t"
    });
}
