//! The web page's login, and the state that it shows.

use rig::{Rig, Signal, eventually, eventually_eq};
use serde_json::Value;

use super::{Web, start};
use crate::setup;

/// `alice` may look, and `bob` is no console user.
fn with_passwords() -> (Rig, Web) {
    let (rig, web) = start(setup().set("auth_type", "scram-sha-256").set("stats_users", "alice"));
    rig.proxy().folder().write("userlist.txt", "\"alice\" \"op:en\"\n\"bob\" \"sesame\"\n");
    rig.proxy().signal(Signal::HUP);
    rig.proxy().wait_for_log("reloaded");
    (rig, web)
}

fn state(web: &Web) -> Value {
    serde_json::from_str(&web.get_as("postgres:", "/state").body).expect("JSON")
}

#[test]
fn only_a_console_user_with_its_password_gets_in() {
    needs_proxy!();
    let (_rig, web) = with_passwords();
    for path in ["/", "/main.js", "/state"] {
        let response = web.get(path);
        assert!(response.status == 401 && response.head.contains("www-authenticate: basic"), "{path}");
        let response = web.get_as("alice:op:en", path);
        assert!(response.status == 200 && response.head.contains("content-security-policy: default-src 'none'"));
    }
    for login in ["alice:wrong", "alice:", "alice", "bob:sesame", "nobody:x", ":"] {
        assert_eq!(web.get_as(login, "/state").status, 401, "{login}");
    }
    assert_eq!(web.send("GET / HTTP/1.1\r\nAuthorization: Basic é!\r\n\r\n").status, 401);
}

#[test]
fn a_changed_password_ends_the_login() {
    needs_proxy!();
    let (rig, web) = with_passwords();
    assert_eq!(web.get_as("alice:op:en", "/").status, 200);
    rig.proxy().folder().write("userlist.txt", "\"alice\" \"new\"\n");
    rig.proxy().signal(Signal::HUP);
    eventually_eq("the old password", 401, || web.get_as("alice:op:en", "/").status);
    assert_eq!(web.get_as("alice:new", "/").status, 200);
}

#[test]
fn failures_are_slowed_down_and_successes_are_not() {
    needs_proxy!();
    let (_rig, web) = with_passwords();
    assert!((0..50).all(|_| web.get_as("alice:op:en", "/").status == 200));
    eventually("even the right password must wait", || {
        web.get_as("alice:guess", "/").status == 429 && web.get_as("alice:op:en", "/").head.contains("retry-after")
    });
    assert_eq!(web.get("/metrics").status, 200);
    eventually_eq("it is let in again", 200, || web.get_as("alice:op:en", "/").status);
}

#[test]
fn the_state_lists_holders_waiters_and_pool_history() {
    needs_proxy!();
    let (rig, web) = start(setup());
    let (mut holder, mut waiter) = (rig.client_with(&[("application_name", "cron")]), rig.client());
    holder.run("select pg_advisory_lock(hashtext('report'))");
    let pid = holder.pid();
    waiter.start("select pg_advisory_lock(hashtext('report'))");
    let find = |wanted: &str| state(&web)["locks"].as_array()?.iter().find(|row| row["state"] == wanted).cloned();
    eventually("the waiter", || find("waiting").is_some_and(|row| row["blocked_by"][0] == pid));
    let row = find("held").unwrap();
    assert!(row["name"] == "report" && row["application_name"] == "cron" && row["pid"] == pid, "{row}");
    eventually("a sample", || state(&web)["pools"][0]["history"][0].is_array());
}

#[test]
fn open_pages_share_their_queries_to_the_server() {
    needs_proxy!();
    let (rig, web) = start(setup());
    // A lock's age differs between any two readings, so equal bodies come from one.
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(1)");
    eventually("eight pages get one reading", || {
        let bodies: Vec<_> = (0..8).map(|_| web.get_as("postgres:", "/state").body).collect();
        bodies[0].contains("pg_advisory_lock") && bodies.iter().all(|body| *body == bodies[0])
    });
}
