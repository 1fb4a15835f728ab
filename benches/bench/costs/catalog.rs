//! Reading and watching a very large catalog.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rig::{Cluster, Database, Setup};

use super::Cost;
use crate::machine::cpu_time;
use crate::report::Unit;

const ROUTINES: usize = 10_000;
const RELATIONS_PER_ROUTINE: usize = 10;
/// Routines per transaction: each new relation holds a lock until the commit.
const BATCH: usize = 100;
/// The checks that follow a snapshot at once are not the steady state.
const SETTLING: Duration = Duration::from_secs(2);
/// Long enough for a check of the catalog to be counted.
const IDLE: Duration = Duration::from_secs(30);

pub fn large(setup: Setup) -> Vec<Cost> {
    // A cluster of its own goes faster than a database of 100,000 files can be dropped.
    let database = Database::create(Cluster::start_with(&["shared_buffers = 256MB", "max_wal_size = 4GB"], &[]));
    populate(&database);
    let rig = setup.start_in(database);

    let (resident, start) = (rig.proxy().resident_bytes(), Instant::now());
    let mut client = rig.client();
    client.run("select 1");
    let micros = start.elapsed().as_secs_f64() * 1e6;
    let added = rig.proxy().peak_resident_bytes().saturating_sub(resident);
    assert!(rig.console().counters().snapshots > 0, "the first statement did not wait for a snapshot");

    eprintln!("idling for {IDLE:?}");
    std::thread::sleep(SETTLING);
    let before: HashMap<_, _> = rig.db.backends().into_iter().map(|pid| (pid, cpu_time(pid))).collect();
    std::thread::sleep(IDLE);
    let backends = rig.db.backends();
    assert!(before.keys().all(|pid| backends.contains(pid)), "a backend left, and took its CPU time with it");
    let spent: Duration =
        backends.iter().map(|pid| cpu_time(*pid) - before.get(pid).copied().unwrap_or_default()).sum();
    vec![
        Cost::new("Snapshot of 100,000 relations and 10,000 routines: time", micros, 2e6, Unit::Micros),
        Cost::new("The same: memory at its peak", added as f64, 20e6, Unit::Bytes),
        Cost::new("The same: idle upkeep, of a server core", spent.div_duration_f64(IDLE) * 100.0, 1.0, Unit::Percent),
    ]
}

/// The tables are bare, since indexes and sequences take several times as long to create.
fn populate(database: &Database) {
    eprintln!("creating {} tables and {ROUTINES} routines", ROUTINES * RELATIONS_PER_ROUTINE);
    for first in (0..ROUTINES).step_by(BATCH) {
        let mut sql = String::new();
        for routine in first..first + BATCH {
            for table in 0..RELATIONS_PER_ROUTINE {
                sql += &format!("create table orders_{routine}_{table} (id int);");
            }
            sql += &format!(
                "create function count_orders_{routine}(wanted int) returns bigint language plpgsql as
                 'begin return (select count(*) from orders_{routine}_0 where id = wanted); end';"
            );
        }
        database.run(&sql);
    }
    database.run("vacuum analyze pg_class, pg_type, pg_attribute, pg_depend, pg_proc");
}
