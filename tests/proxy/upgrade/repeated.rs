//! Fifty upgrades in a row, under traffic.

use rig::{Process, Rig, eventually, eventually_eq};

use super::old_processes;
use super::tls::{Encryptor, secure};
use super::traffic::{SCHEMA, Traffic};
use crate::setup;

const UPGRADES: usize = 50;

/// `after` is called with the process that has just been replaced. Returns the last one.
fn upgrade_under_traffic(rig: &Rig, traffic: &Traffic, mut after: impl FnMut(Process)) -> Process {
    let (mut holder, mut waiter) = (traffic.client(), traffic.client());
    holder.run("select pg_advisory_lock(7)");
    waiter.start("select pg_advisory_lock(7)");
    rig.wait_for_waiters(1);
    let (locks, mut newest) = (rig.db.locks(), rig.proxy().first());
    traffic.during(|progress| {
        for _ in 0..UPGRADES {
            progress.wait();
            after(std::mem::replace(&mut newest, rig.proxy().take_over()));
        }
        progress.wait();
    });
    eventually_eq("the locks of the holder and the waiter", locks, || rig.db.locks());
    assert!(!waiter.has_input());
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
    waiter.reply().ok();
    assert_eq!(waiter.value("select pg_advisory_unlock(7)"), "t");
    assert_eq!(rig.db.locks(), []);
    newest
}

#[test]
fn fifty_upgrades_go_unnoticed() {
    needs_proxy!();
    let rig = setup().sql(SCHEMA).pool_size(4).start();
    upgrade_under_traffic(&rig, &Traffic::new(rig.port(), &rig.db), |old| assert_eq!(old.wait(), Some(0)));
    eventually_eq("old processes", [0; 0], || old_processes(rig.proxy()));
}

#[test]
fn fifty_upgrades_go_unnoticed_with_tls_and_old_processes_stay_for_their_connections() {
    needs_proxy!();
    let rig = secure(setup()).sql(SCHEMA).pool_size(4).start();
    let encryptor = Encryptor::to(rig.port());
    let traffic = Traffic::new(encryptor.port(), &rig.db);
    let (mut replaced, mut residents) = (Vec::new(), Vec::new());
    upgrade_under_traffic(&rig, &traffic, |old| {
        replaced.push(old);
        if replaced.len() % 20 == 0 {
            residents.push((replaced.len(), traffic.client()));
        }
    });

    while !residents.is_empty() {
        let mut wanted: Vec<_> = residents.iter().map(|(index, _)| replaced[*index].pid()).collect();
        wanted.sort();
        eventually_eq("old processes", wanted, || old_processes(rig.proxy()));
        let (index, mut resident) = residents.remove(0);
        assert_eq!(resident.value("select ssl from pg_stat_ssl where pid = pg_backend_pid()"), "t");
        assert!(!replaced[index].has_exited());
        resident.close();
    }
    for old in replaced {
        assert_eq!(old.wait(), Some(0));
    }
}

#[test]
fn old_process_does_not_stay_for_a_tls_client_that_has_been_ended() {
    needs_proxy!();
    let rig = secure(setup()).start();
    let encryptor = Encryptor::to(rig.port());
    let _client = Traffic::new(encryptor.port(), &rig.db).client();
    rig.proxy().take_over();
    let mut console = rig.console();
    eventually("the client has moved", || {
        console.show("OLD_PROCESSES").iter().any(|row| row["tls_connections"] == "1")
    });
    console.0.run("kill");
    assert_eq!(rig.proxy().first().wait(), Some(0));
}
