//! `/metrics`.

use rig::{Client, Cluster, Database, Port, Proxy, eventually, eventually_eq};

use super::{Web, start, start_with};
use crate::{ini, launch, setup};

/// The sum of the samples whose lines have all these parts.
pub fn sum(web: &Web, name: &str, labels: &[&str]) -> f64 {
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
    let (mut holder, mut preparer) = (rig.client(), rig.client());
    holder.run("select pg_advisory_lock(hashtext('payroll')), pg_advisory_lock(987654321987)");
    preparer.run("prepare p as select");
    for reason in ["lock", "prepared"] {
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
fn listeners_are_counted_without_their_channels() {
    needs_proxy!();
    let (rig, web) = start(setup());
    let mut crowd = [rig.client(), rig.client()];
    for client in &mut crowd {
        client.run("listen payroll");
    }
    eventually_eq("the moves", 2.0, || sum(&web, "subscription_moves_total", &[]));
    eventually_eq("backends in use", 0.0, || sum(&web, "pool_backends", &["state=\"active\""]));
    rig.db.run("notify payroll");
    eventually_eq("the copies", 2.0, || sum(&web, "notifications_passed_total", &[]));
    assert_eq!(
        ["listeners", "channels", "notifications_heard_total"].map(|name| sum(&web, name, &[])),
        [2.0, 1.0, 1.0]
    );
    assert_eq!(sum(&web, "pool_backends", &["state=\"listening\""]), 1.0);
    assert!(!web.get("/metrics").body.contains("payroll"));

    rig.db.terminate(rig.console().show("CHANNELS")[0]["pid"].parse().unwrap());
    eventually_eq("the losses", 2.0, || sum(&web, "subscriptions_lost_total", &[]));
}

#[test]
fn a_client_that_waits_for_a_permit_is_counted() {
    needs_proxy!();
    let (rig, web) = start(setup().pool_size(1).set("max_pinned_connections", 2));
    let (mut first, mut second) = (rig.client(), rig.client());
    first.run("create temp table scratch ()");
    second.start("prepare p as select");
    eventually_eq("the waiter", 1.0, || sum(&web, "pin_budget_waiting", &[]));
    first.close();
    second.reply().ok();
    eventually_eq("no waiter", 0.0, || sum(&web, "pin_budget_waiting", &[]));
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

fn series(web: &Web) -> Vec<String> {
    let body = web.get("/metrics").body;
    let names = body.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0);
    // A host has one series, whose last labels change.
    names.map(|name| name.split(",role=").next().unwrap().into()).collect()
}

/// `keys` are those of both `app` and the `*` entry.
fn serve_any_name(db: &Database, keys: &str, settings: &str) -> (Proxy, Web) {
    let server = format!("host=127.0.0.1 port={} {keys}", db.cluster().port());
    let databases = format!("app = {server} dbname={}\n* = {server}", db.name());
    let ini = ini(&databases, &format!("auth_type = trust\nauth_file = users\nauth_user = postgres\n{settings}"));
    start_with(launch().file("users", "\"postgres\" \"\"").ini(&ini))
}

fn log_in(proxy: &Proxy, user: &str, database: &str) -> Result<Client, rig::Report> {
    Client::login(proxy.port(), &[("user", user), ("database", database)])
}

#[test]
fn clients_that_never_log_in_add_no_series() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    db.run(&format!("revoke connect on database {} from public", db.name()));
    let (proxy, web) = serve_any_name(&db, "", "");
    let before = series(&web);
    for user in ["stranger", "alice"] {
        for database in ["app", db.name(), "nowhere", "*"] {
            log_in(&proxy, user, database).unwrap_err();
        }
    }
    log_in(&proxy, "postgres", "neither").unwrap_err();
    assert_eq!(series(&web), before);

    log_in(&proxy, "postgres", db.name()).unwrap();
    let labels = format!("database=\"{}\"", db.name());
    assert_eq!(sum(&web, "logins_total", &[&labels]), 1.0);
    assert_eq!(sum(&web, "pool_size", &[&labels, "user=\"postgres\""]), 2.0);
    assert!(!web.get("/metrics").body.contains("alice"));
}

#[test]
fn a_configured_pool_that_cannot_connect_is_shown_before_any_login() {
    needs_proxy!();
    let nobody = Port::reserve();
    let databases = format!("app = host=127.0.0.1 port={} user=alice", nobody.number());
    let (proxy, web) = start_with(launch().ini(&ini(&databases, "auth_type = any")));
    log_in(&proxy, "anyone", "app").unwrap_err();
    assert_eq!(sum(&web, "pool_connect_failing", &["database=\"app\""]), 1.0);
}

#[test]
fn databases_that_nobody_logs_in_to_are_bounded() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let (proxy, _web) = serve_any_name(&db, "dbname=postgres", "max_login_connections = 3");
    for number in 0..5 {
        log_in(&proxy, "alice", &format!("used_{number}")).unwrap().close();
    }
    let codes =
        [0, 1, 2, 3, 4].map(|number| log_in(&proxy, "stranger", &format!("made_up_{number}")).unwrap_err().code);
    assert_eq!(codes, ["28000", "28000", "28000", "53300", "53300"]);
    assert_eq!(proxy.console().show("DATABASES").iter().filter(|row| row["name"].starts_with("made_up")).count(), 3);
    for database in ["app", "used_0"] {
        log_in(&proxy, "alice", database).unwrap();
    }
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
