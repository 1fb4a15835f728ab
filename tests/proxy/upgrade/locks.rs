//! Holders keep their locks, and waiters their places.

use rig::frontend::{call, parse, query, sync, unnamed};
use rig::{Client, Record, Rig, eventually, eventually_eq};

use super::{LOCK, UNLOCK, holder, upgrade};
use crate::console::pick;
use crate::setup;

fn wait_for_waiting(rig: &Rig, count: usize) {
    let mut console = rig.console();
    eventually_eq("waiters", count, || console.show("LOCKS").iter().filter(|row| row["state"] == "waiting").count());
}

#[test]
fn holder_keeps_its_backend_counts_names_and_ages() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    holder.run(LOCK);
    holder.run("select pg_advisory_lock_shared(hashtext('report'))");
    let seconds = |row: &Record| row["seconds"].parse::<f64>().unwrap();
    let show = || {
        let mut rows = rig.console().show("LOCKS");
        rows.sort_by_key(|row| row["key"].clone());
        rows
    };
    eventually("the locks age", || show().iter().all(|row| seconds(row) > 0.3));
    let (locks, before) = (rig.db.locks(), show());
    upgrade(rig.proxy());

    let after = show();
    assert_eq!((rig.db.locks(), after.len()), (locks, 2));
    for (before, after) in before.iter().zip(&after) {
        let columns = ["key", "name", "mode", "level", "client_id", "application_name", "addr", "pid", "query"];
        assert_eq!(pick(after, columns), pick(before, columns));
        assert!(seconds(after) >= seconds(before), "{before:?} became {after:?}");
    }
    assert_eq!(holder.value("select pg_advisory_unlock_shared(hashtext('report'))"), "t");
    assert_eq!(holder.value(UNLOCK), "t");
    rig.assert_holds(&mut holder, &["7"]);
    assert_eq!(holder.value(UNLOCK), "t");
    assert_eq!(rig.db.locks(), []);
    rig.assert_shared(&mut holder);
}

#[test]
fn holder_that_leaves_afterwards_frees_its_lock() {
    needs_proxy!();
    let rig = setup().start();
    let holder = holder(&rig);
    upgrade(rig.proxy());
    holder.crash();
    rig.wait_for_no_locks();
}

/// `prepare` readies a client, and gives its call. The first waits at the server, and the others are parked behind it.
fn keep_their_order(prepare: fn(&mut Client) -> Vec<u8>, kinds: &str) {
    needs_proxy!();
    let rig = setup().pool_size(8).start();
    // Parked calls lose their order if the next has to wait for a backend.
    rig.on_every_backend(|_| {});
    // They queue in another order than that of their logins.
    let mut waiters: Vec<_> = (0..6).map(|_| rig.client()).collect();
    waiters.swap(0, 3);
    waiters.swap(1, 5);
    let requests: Vec<_> = waiters.iter_mut().map(prepare).collect();
    rig.wait_for_no_links();
    let mut holder = holder(&rig);
    let mut join = |index: usize| {
        waiters[index].send(&requests[index..=index]);
        wait_for_waiting(&rig, index + 1);
    };
    for index in 0..5 {
        join(index);
    }
    let locks = rig.db.locks();
    assert_eq!(locks.len(), 2);
    let second = upgrade(rig.proxy());
    rig.proxy().take_over();
    assert_eq!(second.wait(), Some(0));
    join(5);
    assert_eq!(rig.db.locks(), locks);

    assert_eq!(holder.value(UNLOCK), "t");
    while !waiters.is_empty() {
        let mut next = waiters.remove(0);
        assert_eq!(next.reply().ok().kinds(), kinds);
        let pid = next.pid();
        assert!(rig.db.locks().iter().any(|lock| lock.granted && lock.pid == pid));
        assert!(!waiters.iter().any(Client::has_input));
        assert_eq!(next.value(UNLOCK), "t");
    }
}

cases!(keep_their_order {
    simple_waiters_keep_their_order: |_| query(LOCK), "TDCZ";
    extended_waiters_keep_their_order: |_| [unnamed("select pg_advisory_lock($1)", &["7"]), sync()].concat(), "12DCZ";
    waiters_with_a_named_statement_keep_their_order: |client| {
        client.sync(&[parse("lock", "select pg_advisory_lock($1)")]).ok();
        [call("lock", &["7"]), sync()].concat()
    }, "2DCZ";
});

#[test]
fn waiters_in_transactions_keep_their_order_and_their_transactions() {
    needs_proxy!();
    let rig = setup().pool_size(4).start();
    let mut holder = holder(&rig);
    let mut waiters = [(); 3].map(|()| rig.client());
    for (index, waiter) in waiters.iter_mut().enumerate() {
        waiter.run("begin isolation level repeatable read");
        waiter.start("select pg_advisory_xact_lock(7)");
        wait_for_waiting(&rig, index + 1);
    }
    upgrade(rig.proxy());
    assert_eq!(holder.value(UNLOCK), "t");
    for waiter in &mut waiters {
        assert_eq!(waiter.reply().ok().status(), Some('T'));
        assert_eq!(waiter.value("show transaction_isolation"), "repeatable read");
        waiter.run("commit");
    }
    assert_eq!(rig.db.locks(), []);
}

#[test]
fn waiters_keep_their_lock_timeout() {
    needs_proxy!();
    let rig = setup().start();
    let _holder = holder(&rig);
    let mut waiters = ["2s", "0", "2s"].map(|timeout| rig.client_with(&[("lock_timeout", timeout)]));
    let [at_server, patient, parked] = &mut waiters;
    at_server.start(LOCK);
    // On a slow machine a timeout may come before the upgrade.
    eventually("the first waits", || rig.db.waiters() == 1 || at_server.has_input());
    patient.start(LOCK);
    parked.start(LOCK);
    let mut console = rig.console();
    eventually("all wait", || console.show("LOCKS").len() == 4 || at_server.has_input());
    upgrade(rig.proxy());
    at_server.reply().fails("55P03");
    parked.reply().fails("55P03");
    rig.wait_for_waiters(1);
    assert!(!patient.has_input());
}

#[test]
fn waiters_can_still_cancel() {
    needs_proxy!();
    let rig = setup().start();
    let _holder = holder(&rig);
    let mut waiters = [(); 2].map(|()| rig.client());
    for (index, waiter) in waiters.iter_mut().enumerate() {
        waiter.start(LOCK);
        wait_for_waiting(&rig, index + 1);
    }
    upgrade(rig.proxy());
    for waiter in waiters.iter_mut().rev() {
        waiter.cancel();
        waiter.reply().fails("57014");
    }
    assert_eq!(rig.db.waiters(), 0);
}
