//! The four classic mistakes, made with node-postgres, are named by the console.

use rig::{Record, eventually};

use crate::stage::Stage;

const PROGRAM: &str = "node/mistakes.js";

/// Waits for the console to list an event of this kind. With no proxy there is no console, and no event.
#[track_caller]
fn event(stage: &Stage, kind: &str) -> Option<Record> {
    let mut console = stage.rig.proxy.as_ref()?.console();
    let mut find = || console.show("LOCK_EVENTS").into_iter().find(|row| row["event"] == kind);
    eventually(&format!("the console lists {kind}"), || find().is_some());
    find()
}

fn key_of(stage: &Stage, name: &str) -> String {
    stage.rig.db.value(&format!("select hashtext('{name}')"))
}

#[test]
fn forgotten_unlock_is_a_long_hold_and_then_abandoned() {
    let stage = Stage::with_settings("", "lock_hold_warning = 0.2");
    let program = stage.run(PROGRAM, &["forgottenUnlock", "invoices"]);
    let (pid, key) = (program.holds(), key_of(&stage, "invoices"));
    let names_the_lock = |row: &Record| {
        assert_eq!([&row["key"], &row["name"], &row["application_name"]], [&key, "invoices", "forgottenUnlock"]);
    };
    event(&stage, "long_hold").inspect(names_the_lock);
    stage.assert_held(&key, pid);
    program.finish();
    stage.rig.wait_for_no_locks();
    event(&stage, "abandoned").inspect(names_the_lock);
}

#[test]
fn unlock_on_another_connection_names_the_real_holder() {
    let stage = Stage::new("");
    let mut program = stage.run(PROGRAM, &["wrongUnlock", "invoices"]);
    let pid = program.holds();
    assert_eq!(program.go_on().reaches("unlocked"), "false");
    stage.assert_held(&key_of(&stage, "invoices"), pid);
    if let Some(row) = event(&stage, "wrong_unlock") {
        let locks = stage.rig.console().show("LOCKS");
        assert_eq!((&*row["name"], &locks[0]["pid"]), ("invoices", &pid.to_string()));
        assert_ne!(row["client_id"], locks[0]["client_id"]);
        assert!(row["detail"].contains(&format!("client {}", locks[0]["client_id"])), "{row:?}");
    }
    program.finish();
}

#[test]
fn two_names_with_one_hash_are_a_collision() {
    let stage = Stage::new("");
    let names = &stage.rig.db.run(
        "select min(name), max(name) from (select 'order-' || n from generate_series(1, 200000) n) names (name)
         group by hashtext(name) having count(*) > 1 limit 1",
    )[0];
    let mut program = stage.run(PROGRAM, &["collision", &names[0], &names[1]]);
    let (pid, key) = (program.holds(), key_of(&stage, &names[0]));
    assert_eq!(program.go_on().reaches("second taken"), "false");
    stage.assert_held(&key, pid);
    if let Some(row) = event(&stage, "collision") {
        assert_eq!(row["key"], key);
        assert!(names.iter().all(|name| row["detail"].contains(&format!("\"{name}\""))), "{row:?}");
    }
    program.finish();
}

#[test]
fn locks_taken_in_opposite_orders_are_a_deadlock() {
    let stage = Stage::new("");
    let program = stage.run(PROGRAM, &["deadlock", "accounts", "ledger"]);
    let refused = program.reaches("40P01");
    assert_eq!(stage.rig.db.locks(), []);
    if let Some(row) = event(&stage, "deadlock") {
        assert_eq!([&row["name"], &row["key"]], [&refused, &key_of(&stage, &refused)]);
    }
    program.finish();
}
