//! Ending holders, by command and by timer. Each gets a FATAL before its lock is released.

use rig::{Client, Cluster, Database, Rig, eventually, eventually_eq};

use super::{REFUSED, client_id, configured, event, holder, login, pick};
use crate::setup;

#[track_caller]
fn assert_killed(client: &mut Client, reason: &str) {
    let fatal = client.reply().fatal();
    assert!(fatal.code == "57P01" && fatal.text.contains(reason), "{fatal:?}");
}

fn kill_lock(rig: &Rig, key: &str) -> rig::Reply {
    rig.console().0.query(format!("KILL_LOCK {} {key}", rig.db.name()))
}

fn ends_the_holder(sql: &str, key: &str) {
    needs_proxy!();
    let rig = setup().start();
    let (mut victim, mut bystander) = (rig.client(), holder(&rig));
    victim.start(sql);
    eventually_eq("locks held", 2, || rig.db.held().len());
    kill_lock(&rig, key).ok();
    assert_eq!(rig.console().show("PINS").len(), 1);
    let mut messages = std::iter::from_fn(|| victim.read());
    let fatal = messages.find(|message| message.kind == b'E').expect("a FATAL").report();
    assert_eq!((&*fatal.severity, &*fatal.code), ("FATAL", "57P01"));
    eventually_eq("the locks that are left", ["7"], || rig.db.held());
    rig.assert_holds(&mut bystander, &["7"]);
}

cases!(ends_the_holder {
    kill_lock_takes_a_negative_key: "select pg_advisory_lock(-5)", "-5";
    kill_lock_takes_a_large_key: "select pg_advisory_lock(9000000000)", "9000000000";
    kill_lock_takes_a_pair: "select pg_advisory_lock(-1, 2)", "-1,2";
    kill_lock_takes_a_quoted_pair: "select pg_advisory_lock(-1, 2)", "'-1, 2'";
    kill_lock_ends_a_transaction_level_holder: "begin; select pg_advisory_xact_lock(8)", "8";
    kill_lock_ends_a_busy_holder: "select pg_advisory_lock(8); select pg_sleep(60)", "8";
    kill_lock_ends_a_holder_whose_key_was_computed: "do $$ begin perform pg_advisory_lock(4 + 4); end $$", "8";
});

#[test]
fn holder_has_its_fatal_before_the_waiter_has_the_lock() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut waiter, mut console) = (holder(&rig), rig.client(), rig.console());
    waiter.start("select pg_advisory_lock(7)");
    rig.wait_for_waiters(1);
    console.0.start(format!("kill_lock {} 7", rig.db.name()));
    waiter.reply().ok();
    assert!(holder.has_input());
    assert_killed(&mut holder, "lock 7");
    console.0.reply().ok();
    assert_eq!(pick(&event(&rig, "killed"), ["key", "application_name"]), ["7", "holder"]);
    rig.assert_holds(&mut waiter, &["7"]);
}

#[test]
fn every_shared_holder_is_ended_and_one_outside_is_only_named() {
    needs_proxy!();
    let rig = setup().start();
    let (mut first, mut second, mut outsider) = (rig.client(), rig.client(), rig.db.direct());
    for client in [&mut first, &mut second, &mut outsider] {
        client.run("select pg_advisory_lock_shared(7)");
    }
    let pid = format!("pid {}", outsider.pid());
    assert!(kill_lock(&rig, "7").ok().notices()[0].text.contains(&pid));
    assert_killed(&mut first, "lock 7");
    assert_killed(&mut second, "lock 7");
    eventually_eq("holders", 1, || rig.db.locks().len());
    assert!(kill_lock(&rig, "7").fails(REFUSED).text.contains(&pid));
    outsider.run("select 1");
}

#[test]
fn kill_client_returns_once_the_client_is_gone() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console) = (holder(&rig), rig.console());
    let id = client_id(&rig, "holder");
    console.0.run(format!("kill_client {id}"));
    assert!(console.show("CLIENTS").iter().all(|row| row["id"] != id));
    assert_killed(&mut holder, "administrator");
    rig.wait_for_no_locks();
}

#[test]
fn console_client_can_be_killed_by_another_or_by_itself() {
    needs_proxy!();
    let rig = setup().start();
    let (mut first, mut second) = (rig.console(), rig.console());
    first.0.run("set application_name = first");
    second.0.run("set application_name = second");
    second.0.run(format!("kill_client {}", client_id(&rig, "first")));
    assert_killed(&mut first.0, "administrator");
    assert_killed(second.0.start(format!("kill_client {}", client_id(&rig, "second"))), "administrator");
}

#[test]
fn kill_tells_holders_and_makes_new_work_wait_for_resume() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console) = (holder(&rig), rig.console());
    console.0.run(format!("kill {}", rig.db.name()));
    assert_killed(&mut holder, "killed");
    rig.wait_for_no_locks();
    assert_eq!(super::find(&console.show("DATABASES"), "name", rig.db.name())["paused"], "1");
    console.0.run(format!("resume {}", rig.db.name()));
    rig.client().run("select 1");
}

#[test]
fn lock_hold_timeout_ends_a_holder_however_busy() {
    needs_proxy!();
    let rig = setup().set("lock_hold_timeout", 1).start();
    let mut bystander = rig.client();
    assert_killed(holder(&rig).start("select pg_sleep(60)"), "lock_hold_timeout");
    rig.wait_for_no_locks();
    assert_eq!(event(&rig, "killed")["key"], "7");
    bystander.run("select 1");
}

#[test]
fn lock_idle_timeout_ends_an_idle_holder_and_spares_a_busy_one() {
    needs_proxy!();
    let rig = setup().set("lock_idle_timeout", 0.3).start();
    let mut busy = rig.client();
    busy.start("select pg_advisory_lock(8); select pg_sleep(60)");
    eventually("the busy one has its lock", || rig.db.held() == ["8"]);
    assert_killed(&mut holder(&rig), "lock_idle_timeout");
    eventually_eq("the locks that are left", ["8"], || rig.db.held());
}

fn applies_only_where_it_is_set(setting: &str) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let databases = format!("lax = {{server}}\nstrict = {{server}} {setting}=0.3");
    let proxy = configured(&db, &databases, &format!("[users]\nbob = {setting}=0.3")).start();
    let mut spared = login(&proxy, "alice", "lax");
    spared.run("select pg_advisory_lock(1)");
    for (user, database) in [("alice", "strict"), ("bob", "lax")] {
        let mut client = login(&proxy, user, database);
        client.run("select pg_advisory_lock(2)");
        assert_killed(&mut client, setting);
    }
    assert_eq!(spared.value("select pg_advisory_unlock(1)"), "t");
}

cases!(applies_only_where_it_is_set {
    lock_hold_timeout_is_per_database_and_user: "lock_hold_timeout";
    lock_idle_timeout_is_per_database_and_user: "lock_idle_timeout";
});
