//! The server loses backends, restarts, crashes, fails over or is full.

use std::sync::Arc;

use rig::{Client, Cluster, Database, Rig, eventually};

use super::crowd::{Crowd, Harm};
use super::{assert_kept_its_lock, idle_holder, setup};
use crate::{ini, launch};

fn holders_are_told_and_service_resumes(times: usize, fault: fn(&Rig)) {
    needs_proxy!();
    let rig = setup().on(&Cluster::start()).start();
    Crowd::around(&rig, Harm::Fatal, 5, |crowd| {
        for _ in 0..times {
            let mut holder = idle_holder(&rig);
            fault(&rig);
            holder.reply().fatal();
            crowd.wait_for_progress();
        }
    });
    rig.wait_for_no_locks();
}

fn terminate_all(rig: &Rig) {
    let pids = rig.db.backends();
    rig.db.run(&format!("select pg_terminate_backend(pid) from unnest(array{pids:?}) pid"));
    eventually("they exit", || rig.db.backends().iter().all(|pid| !pids.contains(pid)));
}

cases!(holders_are_told_and_service_resumes {
    every_backend_is_terminated: 8, terminate_all;
    server_restarts: 2, |rig| rig.db.cluster().restart();
    server_crashes: 2, |rig| {
        rig.db.cluster().crash();
        rig.db.cluster().resume();
    };
});

fn behind_a_host_list(db: Database, standby: &Cluster) -> Rig {
    let (name, first, second) = (db.name(), db.cluster().port(), standby.port());
    let entry =
        format!("{name} = host=127.0.0.1,127.0.0.1 port={first},{second} user=postgres load_balance_hosts=disable");
    let proxy = launch().ini(&ini(&entry, "auth_type = any")).start();
    Rig { proxy: Some(proxy), db, pool_size: 2 }
}

#[test]
fn failover_moves_everyone_to_the_promoted_standby() {
    needs_proxy!();
    let primary = Cluster::start();
    let db = Database::create(primary.clone());
    let standby = primary.standby();
    let rig = behind_a_host_list(db, &standby);
    Crowd::around(&rig, Harm::Fatal, 6, |crowd| {
        let mut holder = idle_holder(&rig);
        primary.crash();
        holder.reply().fatal();
        standby.promote();
        crowd.wait_for_progress();
        rig.client().run("create table written_after_the_failover ()");
    });
    let promoted = Database::existing(standby, rig.db.name());
    eventually("no lock is left", || promoted.locks().is_empty());
}

fn small_cluster() -> Arc<Cluster> {
    Cluster::start_with(&["max_connections = 14", "superuser_reserved_connections = 0"], &[])
}

/// Takes every connection that the server has left.
fn fill(db: &Database) -> Vec<Client> {
    std::iter::from_fn(|| Client::login(db.cluster().port(), &[("user", "postgres")]).ok()).collect()
}

#[test]
fn full_primary_does_not_send_a_lock_call_to_the_standby() {
    needs_proxy!();
    let primary = small_cluster();
    let db = Database::create(primary.clone());
    let standby = primary.standby();
    let rig = behind_a_host_list(db, &standby);
    let (holder, mut rival) = (idle_holder(&rig), rig.client());
    let squatters = fill(&rig.db);
    rival.start("select pg_try_advisory_lock(99)");
    eventually("the primary turns the proxy away", || rival.has_input() || rig.proxy().log().contains("too many"));
    drop(squatters);
    assert_eq!(rival.reply().value(), "f");
    assert_kept_its_lock(holder);
}

#[test]
fn full_server_costs_no_client_its_lock_or_its_connection() {
    needs_proxy!();
    let rig = setup().on(&small_cluster()).start();
    let holder = idle_holder(&rig);
    let mut squatters = fill(&rig.db);
    // Fewer than the crowd has clients.
    squatters.truncate(squatters.len() - 3);
    Crowd::around(&rig, Harm::None, 7, |crowd| {
        eventually("the proxy has all the room that is left", || rig.db.backends().len() >= 3);
        (0..5).for_each(|_| crowd.wait_for_progress());
        drop(squatters);
        crowd.wait_for_progress();
    });
    assert_kept_its_lock(holder);
    rig.wait_for_no_locks();
}
