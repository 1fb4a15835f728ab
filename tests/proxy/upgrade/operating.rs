//! What an operator has set, and what the console and the metrics have counted, goes on.

use rig::{Cluster, Database, Rig, eventually_eq};

use super::{from_url, holder, upgrade, upgrade_all_but};
use crate::console::{event, find};
use crate::http::metrics::sum;
use crate::http::start_with;
use crate::overload::wait_for_waiting;
use crate::setup;

fn pause_lasts(target: fn(&Rig) -> &str) {
    needs_proxy!();
    let rig = setup().start();
    let (mut early, mut late, mut console) = (rig.client(), rig.client(), rig.console());
    console.0.run(format!("PAUSE {}", target(&rig)));
    early.start("select 1");
    wait_for_waiting(&mut console, 1);
    upgrade(rig.proxy());
    late.start("select 2");
    wait_for_waiting(&mut console, 2);
    eventually_eq("backends", [0; 0], || rig.db.backends());
    console.0.run(format!("RESUME {}", target(&rig)));
    assert_eq!([early.reply().value(), late.reply().value()], ["1", "2"]);
}

cases!(pause_lasts {
    pause_of_all_lasts: |_| "";
    pause_of_a_database_lasts: |rig| rig.db.name();
});

#[test]
fn disable_lasts() {
    needs_proxy!();
    let rig = setup().for_any_database().start();
    let (mut holder, mut console) = (holder(&rig), rig.console());
    console.0.run(format!("DISABLE {}", rig.db.name()));
    upgrade(rig.proxy());
    assert!(rig.login(&[]).unwrap_err().text.contains("disabled"));
    console.0.run(format!("ENABLE {}", rig.db.name()));
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn counters_and_events_go_on() {
    needs_proxy!();
    let rig = setup().start();
    holder(&rig).close();
    let abandoned = event(&rig, "abandoned");
    let (mut client, mut console) = (rig.client(), rig.console());
    for _ in 0..20 {
        client.run("select 1");
    }
    let queries = || find(&rig.console().show("STATS"), "database", rig.db.name())["total_query_count"].clone();
    eventually_eq("queries", "21", queries);
    let connects = console.counters().connects;
    let second = upgrade(rig.proxy());
    client.run("select 1");
    rig.proxy().take_over();
    assert_eq!(second.wait(), Some(0));
    eventually_eq("queries", "22", queries);
    assert!(console.counters().connects > connects);
    let events = console.show("LOCK_EVENTS");
    assert_eq!(events, [abandoned]);
}

#[test]
fn console_client_keeps_its_rights() {
    needs_proxy!();
    let rig = setup().set("stats_users", "alice").start();
    let (mut admin, mut reader) = (rig.console(), rig.client_with(&[("user", "alice"), ("database", "lockkeeper")]));
    upgrade(rig.proxy());
    admin.0.run("RELOAD");
    reader.run("SHOW POOLS");
    reader.query("RELOAD").fails("08P01");
}

#[test]
fn metrics_count_old_processes() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let (proxy, web) = start_with(from_url(&db));
    let mut client = rig::Client::login(proxy.port(), &[("user", "postgres"), ("database", db.name())]).unwrap();
    client.run("begin; select 1");
    assert_eq!(sum(&web, "old_processes", &[]), 0.0);
    upgrade_all_but(&proxy, 1);
    eventually_eq("old processes", 1.0, || sum(&web, "old_processes", &[]));
    client.run("commit");
    eventually_eq("old processes", 0.0, || sum(&web, "old_processes", &[]));
}
