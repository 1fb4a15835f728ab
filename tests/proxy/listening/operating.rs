//! Listeners hold up no operator, who can see them.

use rig::{Signal, eventually, eventually_eq};

use super::{assert_all_shared, heard, listeners, shared_listeners};
use crate::setup;

fn pause_ends_listeners_last(max_db_connections: usize) {
    needs_proxy!();
    let rig = setup().set("max_db_connections", max_db_connections).start();
    let (mut listener, mut console) = (listeners(&rig, 1, "listen jobs").remove(0), rig.console());
    console.0.run("pause");
    assert!(listener.reply().fatal().text.contains("paused"));
    eventually("every backend is closed", || rig.db.backends().is_empty());
}

cases!(pause_ends_listeners_last {
    pause_ends_a_shared_listener: 0;
    pause_ends_a_pinned_listener: 1;
});

fn pause_that_waits_serves_listeners_and_transactions(pin: &str) {
    needs_proxy!();
    let rig = setup().start();
    let (mut listener, mut worker, mut pauser) =
        (listeners(&rig, 1, "listen jobs").remove(0), rig.client(), rig.console());
    let _pinned = listeners(&rig, 1, pin);
    eventually_eq("the pins", 1, || pauser.show("PINS").len());
    pauser.0.start("pause");
    rig.proxy().wait_for_log("PAUSE waits");
    worker.run("notify jobs, 'end'");
    assert_eq!(heard(&mut listener), ["end"]);
    rig.console().0.run("resume");
    worker.run("notify jobs, 'end'");
    assert_eq!(heard(&mut listener), ["end"]);
}

cases!(pause_that_waits_serves_listeners_and_transactions {
    pause_waits_for_a_holder: "select pg_advisory_lock(7)";
    pause_waits_for_a_temporary_table: "create temp table t ()";
});

#[test]
fn stop_ends_listeners_without_waiting() {
    needs_proxy!();
    let mut rig = setup().start();
    let mut crowd = listeners(&rig, 3, "listen jobs");
    rig.proxy().signal(Signal::INT);
    for client in &mut crowd {
        assert_eq!(client.reply().fatal().code, "57P01");
    }
    assert!(rig.proxy.as_mut().unwrap().wait().status.success());
}

#[test]
fn stop_that_waits_for_a_holder_refuses_lock_calls_at_once() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut worker) = (listeners(&rig, 1, "select pg_advisory_lock(7)").remove(0), rig.client());
    let mut callers = [rig.client(), rig.client()];
    rig.proxy().signal(Signal::INT);
    rig.proxy().wait_for_log("the shutdown waits");
    for (caller, function) in callers.iter_mut().zip(["pg_try_advisory_lock", "pg_advisory_lock"]) {
        assert_eq!(caller.query(format!("select {function}(8)")).fatal().code, "57P01");
    }
    assert_eq!(worker.value("select 1"), "1");
    assert_eq!(holder.value("select pg_try_advisory_lock(8)"), "t");
}

#[test]
fn console_lists_channels() {
    needs_proxy!();
    let rig = setup().start();
    let mut crowd = listeners(&rig, 3, "listen jobs");
    assert_all_shared(&rig);
    rig.db.run("notify jobs, 'first'; notify jobs, 'end'");
    heard(&mut crowd[0]);
    let _holder = listeners(&rig, 1, "listen \"Mail\"; listen jobs; select pg_advisory_lock(7)");
    let pid = shared_listeners(&rig)[0].to_string();
    let wanted = [["Mail", "1", "1", "0", rig::NULL], ["jobs", "4", "1", "2", &pid]];
    eventually_eq::<Vec<_>, _>("the channels", wanted, || {
        let rows = rig.console().show("CHANNELS");
        rows.iter()
            .map(|row| ["channel", "listeners", "pinned", "notifications", "pid"].map(|name| row[name].clone()))
            .collect()
    });
    crowd.remove(0).close();
    crowd[0].run("unlisten *");
    eventually_eq("the listeners", "2", || rig.console().show("CHANNELS")[1]["listeners"].clone());
}

fn pause_takes_no_new_pins_once_it_waits_for_no_holder(steps: &[&str]) {
    needs_proxy!();
    let rig = setup().start();
    let (mut early, mut late, mut pauser) = (rig.client(), rig.client(), rig.console());
    early.run("create temp table t ()");
    eventually_eq("the pins", 1, || pauser.show("PINS").len());
    let mut worker = rig.client();
    worker.run("begin; select 1");
    pauser.0.start("pause");
    rig.proxy().wait_for_log("PAUSE waits");
    for step in steps {
        late.run(step);
    }
    late.start("create temp table t ()");
    eventually("it waits", || rig.console().show("CLIENTS").iter().any(|client| client["state"] == "waiting"));
    worker.run("create temp table t () on commit drop");
    worker.run("commit");
    early.run("drop table t");
    pauser.0.reply().ok();
    pauser.0.run("resume");
    late.reply().ok();
}

cases!(pause_takes_no_new_pins_once_it_waits_for_no_holder {
    pause_holds_back_a_lone_pin: &[];
    pause_holds_back_a_pin_that_begins_a_transaction: &["begin"];
});

#[test]
fn pause_that_waits_for_a_holder_lets_its_work_pin() {
    needs_proxy!();
    let rig = setup().start();
    let (_holder, mut worker) = (listeners(&rig, 1, "select pg_advisory_lock(7)"), rig.client());
    let mut pauser = rig.console();
    pauser.0.start("pause");
    rig.proxy().wait_for_log("PAUSE waits");
    worker.run("create temp table t ()");
    rig.assert_pinned(&mut worker);
}
