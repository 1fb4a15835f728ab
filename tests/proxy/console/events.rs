//! What goes wrong with locks is listed and logged, with the names of those involved.

use rig::{Rig, eventually};

use super::{client_id, event, holder, pick};
use crate::setup;

#[test]
fn client_that_leaves_with_a_lock_has_abandoned_it() {
    needs_proxy!();
    let rig = setup().start();
    let mut tidy = holder(&rig);
    tidy.run("select pg_advisory_unlock(7)");
    tidy.close();
    let mut client = rig.client_with(&[("application_name", "nightly")]);
    client.run("select pg_advisory_lock(hashtext('report'))");
    client.close();
    assert_eq!(pick(&event(&rig, "abandoned"), ["name", "application_name"]), ["report", "nightly"]);
    assert_eq!(rig.console().show("LOCK_EVENTS").len(), 1);
    rig.proxy().wait_for_log("lock event abandoned");
}

#[test]
fn unlock_on_another_connection_names_the_real_holder() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut other) = (holder(&rig), rig.client_with(&[("application_name", "other")]));
    assert_eq!(other.value("select pg_advisory_unlock(7)"), "f");
    let event = event(&rig, "wrong_unlock");
    assert_eq!(pick(&event, ["key", "application_name"]), ["7", "other"]);
    assert!(event["detail"].contains(&format!("client {} ", client_id(&rig, "holder"))), "{event:?}");
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn two_names_with_one_hash_are_a_collision() {
    needs_proxy!();
    let rig = setup().start();
    let names = rig.db.run(
        "select min(name), max(name) from (select 'job-' || n from generate_series(1, 300000) n) names (name)
         group by hashtext(name) having count(*) > 1 limit 1",
    );
    let (mut first, mut second) = (rig.client(), rig.client());
    let lock = "select pg_try_advisory_lock(hashtext($1))";
    assert_eq!(first.execute(lock, &[&names[0][0]]).value(), "t");
    assert_eq!(second.execute(lock, &[&names[0][1]]).value(), "f");
    let event = event(&rig, "collision");
    assert!(names[0].iter().all(|name| event["detail"].contains(&format!("\"{name}\""))), "{event:?}");
}

#[test]
fn opposite_orders_are_a_deadlock_that_names_both_keys() {
    needs_proxy!();
    let rig = setup().start();
    let (mut first, mut second) = (rig.client(), rig.client());
    first.run("select pg_advisory_lock(111)");
    second.run("select pg_advisory_lock(222)");
    first.start("select pg_advisory_lock(222)");
    second.start("select pg_advisory_lock(111)");
    let event = event(&rig, "deadlock");
    let held = if event["key"] == "111" { "it held 222" } else { "it held 111" };
    assert!(event["detail"].contains(held), "{event:?}");
}

#[test]
fn long_hold_is_reported_and_goes_on() {
    needs_proxy!();
    let rig = setup().set("lock_hold_warning", 0.2).start();
    let mut holder = holder(&rig);
    assert_eq!(pick(&event(&rig, "long_hold"), ["key", "application_name"]), ["7", "holder"]);
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn holder_whose_backend_dies_has_lost_its_lock() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    let pid = holder.pid();
    rig.db.terminate(pid);
    assert_eq!(pick(&event(&rig, "lost"), ["key", "pid"]), ["7", &pid.to_string()]);
}

fn count(rig: &Rig, kind: &str) -> usize {
    rig.console().show("LOCK_EVENTS").iter().filter(|row| row["event"] == kind).count()
}

#[test]
fn flood_of_one_event_is_bounded_in_the_list_and_the_log_and_pushes_out_no_other() {
    needs_proxy!();
    const FLOOD: usize = 1000;
    let rig = setup().start();
    holder(&rig).close();
    event(&rig, "abandoned");
    let mut client = rig.client();
    for _ in 0..FLOOD {
        client.run("select pg_advisory_unlock(8)");
    }
    assert_eq!((count(&rig, "wrong_unlock"), count(&rig, "abandoned")), (128, 1));
    eventually("the log says how many it left out", || {
        client.run("select pg_advisory_unlock(8)");
        rig.proxy().log().contains("not_logged=")
    });
}

#[test]
fn json_log_has_an_object_a_line_with_the_events_fields() {
    needs_proxy!();
    let rig = setup().set("log_format", "json").start();
    let mut client = rig.client();
    client.execute("select pg_advisory_lock(hashtext($1))", &["two\n\"lines\""]).ok();
    client.close();
    rig.proxy().wait_for_log("lock event abandoned");
    let log = rig.proxy().log();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines: Vec<serde_json::Value> = whole_lines.map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().any(|line| line["name"] == "two\n\"lines\"" && line["client_id"].is_number()), "{log}");
}
