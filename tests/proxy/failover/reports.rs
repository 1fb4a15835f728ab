//! What an operator sees of the hosts.

use rig::eventually_eq;

use super::dialect::{Dialect, in_front_of};
use super::pair::Pair;
use super::{holder, host, port, wait_for_state};
use crate::console::{event, pick};
use crate::http::metrics::sum;
use crate::http::start_with;

#[test]
fn console_events_and_metrics_follow_a_failover() {
    needs_proxy!();
    let pair @ Pair { primary: old, standby: new } = &Pair::start();
    let (proxy, web) = start_with(Dialect::Toml.launch(old, &pair.ports(), &[]));
    let rig = in_front_of(old, proxy);
    let name = |db| format!("127.0.0.1:{}", port(db));
    let row = |db| pick(&host(&rig, port(db)), ["role", "timeline", "state", "gets_statements", "gets_locks"]);
    let metric = |metric, db, labels: &[&str]| sum(&web, metric, &[&[name(db).as_str()], labels].concat());
    let health = || ["primaries", "primary_missing"].map(|metric| sum(&web, metric, &[]));
    let lock_hosts = || rig.console().show("LOCKS").iter().map(|row| row["host"].clone()).collect::<Vec<_>>();

    // No client has come yet.
    eventually_eq("the primary", ["primary", "1", "up", "1", "1"], || row(old));
    assert_eq!(row(new), ["standby", "1", "up", "0", "0"]);
    assert_eq!(metric("host_info", new, &["role=\"standby\"", "state=\"up\""]), 1.0);
    eventually_eq("the lag", 0.0, || metric("host_lag_seconds", new, &[]));
    assert_eq!(health(), [1.0, 0.0]);
    let _first = holder(&rig);
    assert_eq!(lock_hosts(), [name(old)]);

    old.cluster().crash();
    wait_for_state(&rig, port(old), "down");
    assert_ne!(host(&rig, port(old))["error"], rig::NULL);
    eventually_eq("the health", [0.0, 1.0], health);

    new.cluster().promote();
    let change = event(&rig, "server_change");
    assert!([old, new].iter().all(|db| change["detail"].contains(&name(db))), "{change:?}");
    assert_eq!(row(new), ["primary", "2", "up", "1", "1"]);
    assert_eq!([old, new].map(|db| metric("host_timeline", db, &[])), [1.0, 2.0]);
    assert_eq!(health(), [1.0, 0.0]);
    let _second = holder(&rig);
    assert_eq!(lock_hosts(), [name(new)]);

    old.cluster().resume();
    let alarm = event(&rig, "two_primaries");
    assert!(alarm["detail"].contains(&format!("{} (timeline 1)", name(old))), "{alarm:?}");
    rig.proxy().wait_for_log("several servers take writes");
    assert_eq!(row(old), ["primary", "1", "superseded", "0", "0"]);
    assert_eq!(metric("host_info", old, &["state=\"superseded\""]), 1.0);
    assert_eq!(health(), [2.0, 0.0]);
    for kind in ["server_change", "two_primaries"] {
        assert_eq!(sum(&web, "lock_events_total", &[kind]), 1.0, "{kind}");
    }
}
