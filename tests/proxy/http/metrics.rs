//! `/metrics`.

use rig::{eventually, eventually_eq};

use super::{Web, start};
use crate::setup;

/// The sum of the samples whose lines have all these parts.
fn sum(web: &Web, name: &str, labels: &[&str]) -> f64 {
    let body = web.get("/metrics").body;
    let lines = body.lines().filter(|line| line.split(['{', ' ']).next() == Some(&format!("lockkeeper_{name}")));
    let lines: Vec<_> = lines.filter(|line| labels.iter().all(|label| line.contains(label))).collect();
    assert!(!lines.is_empty(), "no {name} with {labels:?} in\n{body}");
    lines.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn pins_hold_times_and_events_are_counted_without_keys_or_queries() {
    needs_proxy!();
    let (rig, web) = start(setup());
    let (mut holder, mut listener) = (rig.client(), rig.client());
    holder.run("select pg_advisory_lock(hashtext('payroll')), pg_advisory_lock(987654321987)");
    listener.run("listen news");
    for reason in ["lock", "listen"] {
        eventually_eq(reason, 1.0, || sum(&web, "pinned_connections", &[&format!("reason=\"{reason}\"")]));
    }
    assert_eq!(sum(&web, "pinned_connections", &["reason=\"temp\""]), 0.0);
    eventually_eq("the budget", 2.0, || sum(&web, "pin_budget_used", &[]));
    assert!(sum(&web, "probes_total", &[]) >= 1.0 && sum(&web, "queries_total", &[]) >= 2.0);
    let body = web.get("/metrics").body;
    assert!(["payroll", "987654321987", "pg_advisory"].iter().all(|secret| !body.contains(secret)), "{body}");

    holder.crash();
    eventually_eq("the event", 1.0, || sum(&web, "lock_events_total", &["event=\"abandoned\""]));
    eventually_eq("the hold", 1.0, || sum(&web, "lock_hold_seconds_count", &[]));
    assert_eq!(sum(&web, "lock_hold_seconds_bucket", &["le=\"3600\""]), 1.0);
    eventually_eq("the pin", 0.0, || sum(&web, "pinned_connections", &["reason=\"lock\""]));
}

#[test]
fn a_client_that_waits_for_a_backend_is_counted() {
    needs_proxy!();
    let (rig, web) = start(setup().pool_size(1));
    let (mut first, mut second) = (rig.client(), rig.client());
    first.run("begin");
    second.start("select 1");
    eventually_eq("the waiter", 1.0, || sum(&web, "pool_clients", &["state=\"waiting\""]));
    eventually("the wait", || sum(&web, "longest_wait_seconds", &[]) > 0.0);
    assert_eq!(sum(&web, "pool_backends", &["state=\"active\""]), 1.0);
    first.run("commit");
    second.reply().ok();
    assert!(sum(&web, "wait_seconds_total", &[]) > 0.0);
}

#[test]
fn label_values_are_escaped() {
    needs_proxy!();
    let (rig, web) = start(setup());
    let ini = rig.proxy().folder().read("pgbouncer.ini");
    let fallback = format!("[databases]\n* = host=127.0.0.1 port={}", rig.db.cluster().port());
    rig.proxy().folder().write("pgbouncer.ini", ini.replace("[databases]", &fallback));
    rig.proxy().signal(rig::Signal::HUP);
    rig.proxy().wait_for_log("reloaded");
    rig.db.run("create database \"a\"\"b\\c\nd\"");
    rig.client_with(&[("database", "a\"b\\c\nd")]).run("select 1");
    assert_eq!(sum(&web, "logins_total", &[r#"database="a\"b\\c\nd""#]), 1.0);
}

#[test]
fn the_docs_and_the_alert_rules_name_the_metrics_that_exist() {
    needs_proxy!();
    let (rig, web) = start(setup());
    rig.client().run("select 1");
    let body = web.get("/metrics").body;
    let served: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let (docs, rules) = (include_str!("../../../docs/metrics.md"), include_str!("../../../deploy/alerts.yml"));
    for name in &served {
        assert!(docs.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
    for word in [docs, rules].iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')) {
        assert!(!word.starts_with("lockkeeper_") || served.contains(&word), "{word} is not served");
    }
}
