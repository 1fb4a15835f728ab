//! The safety net: a lock that nothing announced is found, and nobody loses it unawares.

use rig::{Rig, eventually, eventually_eq};

use crate::catalog_changes::{detection, settle};
use crate::setup;

/// The C routine behind an operator counts as inert, and this one runs the SQL in its operand.
const OPERATOR: &str = "create extension tablefunc; create operator ### (function = crosstab2, rightarg = text)";
const HIDDEN_LOCK: &str = "select ### $$select 'a', 'b', pg_try_advisory_lock(7)::text$$";

fn strays(rig: &Rig) -> usize {
    rig.console().show("LOCK_EVENTS").iter().filter(|row| row["event"] == "stray").count()
}

#[test]
fn stray_goes_back_to_its_only_possible_owner_and_is_not_repeated() {
    let rig = setup().sql(OPERATOR).start();
    let mut client = rig.client();
    settle(&rig, &mut client);
    client.run(HIDDEN_LOCK);
    needs_proxy!();

    // No more traffic follows, so this is the sweep that comes after it stops.
    eventually_eq("strays", 1, || strays(&rig));
    rig.assert_holds_until_released(&mut client, &["7"]);

    eventually_eq("probing", "always", || detection(&rig)["probing"].clone());
    client.run(HIDDEN_LOCK);
    rig.assert_holds_until_released(&mut client, &["7"]);
    rig.console().0.run("RELOAD");
    settle(&rig, &mut client);
}

#[test]
fn each_possible_owner_of_a_stray_has_its_fatal_before_the_release() {
    needs_proxy!();
    let rig = setup().sql(OPERATOR).pool_size(1).start();
    let (mut owner, mut other, mut bystander) = (rig.client(), rig.client(), rig.client());
    settle(&rig, &mut bystander);
    let before = rig.console().counters();
    eventually("a sweep passes", || {
        other.run("select 1");
        (rig.console().counters() - before).sweeps >= 2
    });
    other.run("select 1");
    owner.run(HIDDEN_LOCK);

    rig.db.direct().run("select pg_advisory_lock(7)");
    assert!(owner.has_input() && other.has_input(), "the lock was free before its possible owners heard");
    for mut suspect in [owner, other] {
        assert!(suspect.reply().fatal().text.contains("advisory lock 7"));
    }
    assert_eq!(bystander.value("select 1"), "1");
    assert_eq!(strays(&rig), 1);
}

#[test]
fn backend_that_is_closed_before_a_sweep_takes_no_lock_away_silently() {
    needs_proxy!();
    let rig = setup().sql(OPERATOR).set("server_lifetime", 0).start();
    let mut owner = rig.client();
    owner.run(HIDDEN_LOCK);
    assert!(owner.reply().fatal().text.contains("advisory lock 7"));
    rig.wait_for_no_locks();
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
