//! The safety net: a lock that nothing announced is found, and its backend is not left in the pool.

use rig::{eventually, eventually_eq};

use crate::catalog_changes::{detection, settle};
use crate::setup;

/// The C routine behind an operator counts as inert, and this one runs the SQL in its operand.
const OPERATOR: &str = "create extension tablefunc; create operator ### (function = crosstab2, rightarg = text)";
const HIDDEN_LOCK: &str = "select ### $$select 'a', 'b', pg_try_advisory_lock(7)::text$$";

#[test]
fn stray_from_c_code_is_released_reported_and_not_repeated() {
    let rig = setup().sql(OPERATOR).start();
    let mut client = rig.client();
    settle(&rig, &mut client);
    let pid: u32 = client.value(format!("{HIDDEN_LOCK}; select pg_backend_pid()")).parse().unwrap();
    needs_proxy!();

    // No more traffic follows, so this is the sweep that comes after it stops.
    eventually("the stray's backend is closed", || !rig.db.backends().contains(&pid));
    rig.proxy().wait_for_log("stray");
    assert!(rig.console().show("LOCK_EVENTS").iter().any(|row| row["event"] == "stray"));

    eventually_eq("probing", "always", || detection(&rig)["probing"].clone());
    client.run(HIDDEN_LOCK);
    rig.assert_holds_until_released(&mut client, &["7"]);
    rig.console().0.run("RELOAD");
    settle(&rig, &mut client);
}

#[test]
fn stray_from_ddl_made_elsewhere_does_not_stay_in_the_pool() {
    needs_proxy!();
    let rig = setup().sql("create function job() returns bool language sql as 'select true'").start();
    let mut client = rig.client();
    settle(&rig, &mut client);
    rig.db.run("create or replace function job() returns bool language sql as 'select pg_try_advisory_lock(7)'");
    client.run("select job()");
    // If the fingerprint won the race, the client owns the lock and this releases it.
    client.close();
    rig.wait_for_no_locks();
    settle(&rig, &mut rig.client());
}

#[test]
fn sweep_leaves_honest_locks_alone() {
    needs_proxy!();
    let rig = setup().pool_size(3).start();
    let (mut holder, mut in_transaction, mut busy) = (rig.client(), rig.client(), rig.client());
    let mut outsider = rig.db.direct();
    outsider.run("select pg_advisory_lock(6)");
    holder.run("select pg_advisory_lock(7)");
    in_transaction.run("begin; select pg_advisory_xact_lock(8)");
    let before = rig.console().counters();
    eventually("two sweeps pass", || {
        busy.run("select pg_advisory_xact_lock(9), pg_sleep(0.02)");
        (rig.console().counters() - before).sweeps >= 2
    });
    assert_eq!(rig.db.held(), ["6", "7", "8"]);
    in_transaction.run("commit");
    rig.assert_holds(&mut holder, &["7"]);
    assert_eq!(detection(&rig)["probing"], "as needed");
}
