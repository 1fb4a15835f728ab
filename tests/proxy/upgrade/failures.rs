//! Either process hangs or dies. Each client is then served or disconnected, and none goes on without its lock.

use std::net::TcpListener;

use rig::frontend::query;
use rig::{Client, Process, Rig, Signal, eventually, eventually_eq};

use super::{assert_undisturbed, edit, holder, upgrade_all_but};
use crate::setup;

const HOLDERS: usize = 10;
/// Enough for several shipments.
const CLIENTS: usize = 400;

/// Gives the new process a server that never answers, and returns while it waits for that.
fn unready_successor(rig: &Rig, signal: Signal) -> Process {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let [real, fake] = [rig.db.cluster().port(), mute.local_addr().unwrap().port()].map(|port| format!("port={port}"));
    edit(rig.proxy(), &real, &fake);
    let new = rig.proxy().spawn_again(&["-R"]);
    new.wait_for_log("taking over");
    new.signal(signal);
    edit(rig.proxy(), &fake, &real);
    new
}

#[test]
fn new_process_that_dies_before_it_is_ready_changes_nothing() {
    needs_proxy!();
    let rig = setup().set("pidfile", "{folder}/pid").start();
    let mut holder = holder(&rig);
    unready_successor(&rig, Signal::KILL);
    rig.proxy().wait_for_log("has not taken over");
    eventually_eq("the pidfile", format!("{}\n", rig.proxy().pid()), || rig.proxy().folder().read("pid"));
    assert_undisturbed(&rig, &mut holder);
}

#[test]
fn new_process_that_is_stopped_before_it_is_ready_takes_nothing() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    assert_eq!(unready_successor(&rig, Signal::INT).wait(), Some(1));
    assert_undisturbed(&rig, &mut holder);
}

#[test]
fn new_process_that_hangs_before_it_is_ready_is_given_up() {
    needs_proxy!();
    let rig = setup().set("unix_socket_dir", "{folder}").start();
    let mut holder = holder(&rig);
    let new = unready_successor(&rig, Signal::STOP);
    rig.assert_holds(&mut holder, &["7"]);
    rig.proxy().wait_for_log("has not taken over");
    new.signal(Signal::CONT);
    assert_eq!(new.wait(), Some(1));
    assert!(rig.proxy().folder().path().join(format!(".s.PGSQL.{}", rig.port())).exists());
    assert_undisturbed(&rig, &mut holder);
}

/// The holders, each of the key that is its index, are spread among the rest.
fn crowd(rig: &Rig) -> Vec<Client> {
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| rig.client()).collect();
    for (index, client) in clients.iter_mut().enumerate().step_by(CLIENTS / HOLDERS) {
        client.run(format!("select pg_advisory_lock({index})"));
    }
    clients
}

/// Returns how many are served.
fn assert_served_or_disconnected(rig: &Rig, clients: &mut [Client]) -> usize {
    let (mut served, mut wanted) = (0, Vec::new());
    for (index, client) in clients.iter_mut().enumerate() {
        _ = client.try_send(&query("select pg_backend_pid()"));
        let reply = client.reply();
        if reply.status().is_some() {
            let pid: u32 = reply.value().parse().unwrap();
            served += 1;
            if index % (CLIENTS / HOLDERS) == 0 {
                wanted.push((index.to_string(), pid));
            }
        }
    }
    wanted.sort();
    let held = || rig.db.locks().into_iter().map(|lock| (lock.key, lock.pid)).collect::<Vec<_>>();
    eventually_eq("the locks of those that are served", wanted, held);
    served
}

/// Returns the old process and the new, as the first clients move.
fn begin_to_move(rig: &Rig) -> [Process; 2] {
    let (old, new) = (rig.proxy().first(), rig.proxy().spawn_again(&["-R"]));
    new.wait_for_log("listening on");
    [old, new]
}

fn dies_half_way(victim: usize) {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", HOLDERS).start();
    let mut clients = crowd(&rig);
    let victim = &begin_to_move(&rig)[victim];
    victim.signal(Signal::KILL);
    victim.wait();
    assert_served_or_disconnected(&rig, &mut clients);
}

cases!(dies_half_way {
    old_process_dies_half_way: 0;
    new_process_dies_half_way: 1;
});

#[test]
fn new_process_that_hangs_half_way_loses_nobody() {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", HOLDERS).start();
    let mut clients = crowd(&rig);
    let [old, new] = begin_to_move(&rig);
    new.signal(Signal::STOP);
    eventually("the old process gives up, or is done", || old.has_exited() || old.log().contains("has not taken over"));
    new.signal(Signal::CONT);
    eventually("one of them has everything", || old.has_exited() || new.has_exited());
    assert_eq!(assert_served_or_disconnected(&rig, &mut clients), CLIENTS);
}

fn one_dies_while_both_have_a_holder(is_old: bool) {
    needs_proxy!();
    let rig = setup().start();
    let (moved, mut stayed) = (holder(&rig), rig.client());
    stayed.run("begin; select pg_advisory_lock(8)");
    let (old, new) = (rig.proxy().first(), upgrade_all_but(rig.proxy(), 1));
    let (victim, mut lost, mut survivor, key) =
        if is_old { (old, stayed, moved, "7") } else { (new, moved, stayed, "8") };
    victim.signal(Signal::KILL);
    assert_eq!(lost.read(), None);
    eventually_eq("the locks", [key], || rig.db.held());
    survivor.run("commit");
    assert_eq!(survivor.value(format!("select pg_advisory_unlock({key})")), "t");
}

cases!(one_dies_while_both_have_a_holder {
    old_process_takes_only_its_own_holder_with_it: true;
    new_process_takes_only_its_own_holder_with_it: false;
});
