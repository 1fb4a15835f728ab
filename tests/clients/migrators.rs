//! Several copies of a migration tool start at once, and each migration runs once.

use rig::{Client, eventually, eventually_eq};

use crate::program::Program;
use crate::stage::Stage;

const RUNS: &str = "create table runs (migration text)";
const LATECOMERS: usize = 2;

/// Starts a migrator and stops it inside its first migration, until the gate commits.
fn stop_midway(stage: &Stage, tool: &str) -> (Program, Client) {
    let mut gate = stage.rig.db.direct();
    gate.run("begin; lock table runs");
    let first = stage.run(tool, &[]);
    first.reaches("starting");
    let at_gate = "wait_event_type = 'Lock' and query like '%runs%'";
    eventually("a migration runs", || !stage.rig.db.backends_where(at_gate).is_empty());
    let locks = stage.rig.db.locks();
    assert_eq!(locks.len(), 1, "the migrator's lock");
    stage.assert_held(&locks[0].key, locks[0].pid);
    (first, gate)
}

fn start_latecomers(stage: &Stage, tool: &str) -> [Program; LATECOMERS] {
    let latecomers = std::array::from_fn(|_| stage.run(tool, &[]));
    for latecomer in &latecomers {
        latecomer.reaches("starting");
    }
    latecomers
}

fn assert_each_ran_once(stage: &Stage) {
    assert_eq!(stage.rig.db.run("select migration from runs order by 1"), [["add_price"], ["create_widgets"]]);
    assert_eq!(stage.rig.db.value("select count(price) from widgets"), "0");
    assert_eq!(stage.rig.db.locks(), []);
}

/// Rails tries the lock on a connection of its own, and gives up if it is taken.
#[test]
fn rails_runs_each_migration_once() {
    let stage = Stage::new(RUNS);
    let (first, mut gate) = stop_midway(&stage, "ruby/migrate.rb");
    let mut latecomers = start_latecomers(&stage, "ruby/migrate.rb");
    for latecomer in &latecomers {
        latecomer.reaches("refused");
    }
    gate.run("commit");
    assert_eq!(first.reaches("ran"), "2");
    for latecomer in &mut latecomers {
        assert_eq!(latecomer.go_on().reaches("ran"), "0");
    }
    assert_each_ran_once(&stage);
    latecomers.into_iter().chain([first]).for_each(Program::finish);
}

/// node-pg-migrate waits for the lock, and migrates on the connection that holds it.
#[test]
fn node_pg_migrate_runs_each_migration_once() {
    let stage = Stage::new(RUNS);
    let (first, mut gate) = stop_midway(&stage, "node/migrate.js");
    let latecomers = start_latecomers(&stage, "node/migrate.js");
    // A parked waiter has no backend, so only the console knows of it.
    eventually_eq("migrators that wait", LATECOMERS, || match &stage.rig.proxy {
        Some(proxy) => proxy.console().show("LOCKS").iter().filter(|lock| lock["state"] == "waiting").count(),
        None => stage.rig.db.waiters(),
    });
    gate.run("commit");
    assert_eq!(first.reaches("ran"), "2");
    for latecomer in &latecomers {
        assert_eq!(latecomer.reaches("ran"), "0");
    }
    assert_each_ran_once(&stage);
    latecomers.into_iter().chain([first]).for_each(Program::finish);
}
