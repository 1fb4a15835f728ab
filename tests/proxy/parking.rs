//! Clients that wait for the same lock share one waiting backend, and cannot tell.

use rig::frontend::*;
use rig::{Client, Rig, eventually, eventually_eq};

use crate::setup;

const LOCK: &str = "select pg_advisory_lock(7)";
const UNLOCK: &str = "select pg_advisory_unlock(7)";

/// A holder, and a client whose call for the same lock is in flight.
fn contended(setup: rig::Setup) -> (Rig, Client, Client) {
    let rig = setup.start();
    let (mut holder, mut first) = (rig.client(), rig.client());
    holder.run(LOCK);
    first.start(LOCK);
    rig.wait_for_waiters(1);
    (rig, holder, first)
}

/// Waits until this many clients wait for a lock, parked or not.
fn wait_for_waiting(rig: &Rig, count: usize) {
    if rig.proxy.is_none() {
        return rig.wait_for_waiters(count);
    }
    let waiting = || rig.console().show("LOCKS").iter().filter(|row| row["state"] == "waiting").count();
    eventually_eq("waiting clients", count, waiting);
}

fn parked(rig: &Rig, parameters: &[(&str, &str)]) -> Client {
    let mut client = rig.client_with(parameters);
    client.start(LOCK);
    wait_for_waiting(rig, 2);
    client
}

#[test]
fn crowd_waits_on_one_backend_and_each_gets_a_turn() {
    let rig = setup().set("max_pinned_connections", 4).start();
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(hashtext('job'))");
    let mut crowd: Vec<_> = (0..20).map(|_| rig.client()).collect();
    for (n, client) in crowd.iter_mut().enumerate() {
        client.send(&[unnamed("select pg_advisory_lock(hashtext($1::text))", &["job"]), sync()]);
        wait_for_waiting(&rig, n + 1);
    }
    assert_eq!(rig.db.waiters(), if rig.proxy.is_some() { 1 } else { 20 });
    holder.close();
    for client in &mut crowd {
        assert_eq!(client.reply().kinds(), "12DCZ");
        assert_eq!(client.value("select pg_advisory_unlock(hashtext('job'))"), "t");
    }
}

#[test]
fn parked_client_can_cancel() {
    let (rig, holder, mut first) = contended(setup());
    let mut second = parked(&rig, &[]);
    second.cancel();
    second.reply().fails("57014");
    holder.close();
    first.reply().ok();
    assert_eq!(second.value("select pg_try_advisory_lock(7)"), "f");
}

fn parked_client_times_out(configure: &str, code: &str) {
    let (rig, _holder, _first) = contended(setup());
    let mut client = rig.client();
    client.run(configure);
    client.query(LOCK).fails(code);
    assert_eq!(client.value("select 1"), "1");
}

cases!(parked_client_times_out {
    lock_timeout_applies_while_parked: "set lock_timeout = '150ms'", "55P03";
    statement_timeout_applies_while_parked: "set statement_timeout = '0.3s'", "57014";
});

#[test]
fn lock_timeout_of_the_database_applies_while_parked() {
    let default = "do $$ begin execute format('alter database %I set lock_timeout = 150', current_database()); end $$";
    let rig = setup().sql(default).start();
    let (mut holder, mut first) = (rig.client(), rig.client_with(&[("lock_timeout", "0")]));
    holder.run(LOCK);
    first.start(LOCK);
    rig.wait_for_waiters(1);
    rig.client().query(LOCK).fails("55P03");
}

#[test]
fn query_wait_timeout_does_not_apply_while_parked() {
    let (rig, _holder, _first) = contended(setup().set("query_wait_timeout", 1));
    parked(&rig, &[("lock_timeout", "2s")]).reply().fails("55P03");
}

fn next_in_line_takes_over(give_up: fn(Client)) {
    let (rig, mut holder, first) = contended(setup());
    let mut second = parked(&rig, &[]);
    give_up(first);
    holder.run(UNLOCK);
    second.reply().ok();
    rig.assert_holds_until_released(&mut second, &["7"]);
}

cases!(next_in_line_takes_over {
    parked_client_outlives_a_leader_that_crashes: Client::crash;
    parked_client_outlives_a_leader_that_cancels: |mut first| {
        first.cancel();
        first.reply().fails("57014");
    };
});

#[test]
fn parked_client_that_left_takes_nothing() {
    let (rig, mut holder, mut first) = contended(setup());
    parked(&rig, &[]).crash();
    holder.run(UNLOCK);
    first.reply().ok();
    first.run(UNLOCK);
    rig.wait_for_no_locks();
}

#[test]
fn holder_is_not_parked_behind_its_own_waiter() {
    let (rig, mut holder, _first) = contended(setup());
    holder.run(LOCK);
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn client_that_holds_another_lock_waits_on_the_server() {
    let (rig, _holder, _first) = contended(setup());
    let mut other = rig.client();
    other.run("select pg_advisory_lock(8)");
    other.start(LOCK);
    rig.wait_for_waiters(2);
}

#[test]
fn same_text_with_another_key_is_not_parked() {
    let rig = setup().sql("create sequence keys start 7").start();
    let mut holder = rig.client();
    holder.run(LOCK);
    let mut waiters = Vec::new();
    for (sql, blocked, free) in [
        ("select pg_advisory_lock($1)", &["7"][..], &["9"][..]),
        ("select pg_advisory_lock(nextval('keys'))", &[], &[]),
    ] {
        let (before, mut waiter) = (rig.db.waiters(), rig.client());
        waiter.send(&[unnamed(sql, blocked), sync()]);
        eventually("the first call blocks", || rig.db.waiters() > before);
        rig.client().execute(sql, free).ok();
        waiters.push(waiter);
    }
}
