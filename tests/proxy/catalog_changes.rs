//! The snapshot follows DDL, made through the proxy or elsewhere, and the console says when it cannot help.

use rig::frontend::*;
use rig::{Client, Record, Rig, eventually};

use crate::setup;

const HARMLESS: &str = "create function job() returns bool language plpgsql as 'begin return true; end';
    create table t (id bigint)";
const LOCKING: &str =
    "create or replace function job() returns bool language plpgsql as 'begin return pg_try_advisory_lock(7); end'";

pub fn detection(rig: &Rig) -> Record {
    rig.console().show("DETECTION").into_iter().find(|row| row["database"] == rig.db.name()).expect("a row")
}

/// Waits until the snapshot is current, so that a lock can be found by the snapshot alone.
pub fn settle(rig: &Rig, client: &mut Client) {
    eventually("plain statements are not probed", || {
        rig.cost(|| (0..2).for_each(|_| drop(client.run("select 1")))).probes == 0
            && (rig.proxy.is_none() || detection(rig)["probing"] == "as needed")
    });
}

#[test]
fn prepared_statement_is_judged_again_after_ddl() {
    let rig = setup().sql(HARMLESS).start();
    let mut client = rig.client();
    client.sync(&[parse("s", "select job()"), call("s", &[])]).ok();
    rig.client().run(LOCKING);
    for _ in ["while the snapshot is stale", "once it is reloaded"] {
        client.sync(&[call("s", &[])]).ok();
        rig.assert_holds_until_released(&mut client, &["7"]);
        settle(&rig, &mut client);
    }
}

#[test]
fn snapshot_read_before_the_ddl_commits_is_not_trusted() {
    needs_proxy!();
    let rig = setup().sql(HARMLESS).pool_size(3).start();
    let (mut migrator, mut client) = (rig.client(), rig.client());
    migrator.run(format!("begin; {LOCKING}"));
    // Two sweeps leave time for any reload that is going to start too early.
    let before = rig.console().counters();
    eventually("two sweeps pass", || {
        client.run("select job()");
        (rig.console().counters() - before).sweeps >= 2
    });
    migrator.run("commit");
    client.run("select job()");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

fn ddl_is_noticed_at_once(sql: &str) {
    let migrate = format!("create function migrate() returns void language plpgsql as $$ begin {LOCKING}; end $$");
    let rig = setup().sql(HARMLESS).sql(&migrate).start();
    let mut client = rig.client();
    client.run("select job()");
    rig.client().run(sql);
    client.run("select job()");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

cases!(ddl_is_noticed_at_once {
    ddl_in_a_do_block_is_noticed: &format!("do $$ begin {LOCKING}; end $$");
    ddl_in_a_function_is_noticed: "select migrate()";
    ddl_after_a_temporary_table_is_noticed: &format!("create temp table x (); {LOCKING}; drop table x");
});

#[test]
fn function_created_elsewhere_is_suspect_from_its_first_call() {
    let rig = setup().start();
    let mut client = rig.client();
    settle(&rig, &mut client);
    rig.db.run(LOCKING);
    client.run("select job()");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

fn fingerprint_finds(ddl: &str, sql: &str) {
    needs_proxy!();
    let rig = setup().sql(HARMLESS).start();
    let mut client = rig.client();
    settle(&rig, &mut client);
    let before = detection(&rig)["watched_names"].clone();
    let exposed = client.pid();
    rig.db.run(ddl);
    eventually("more names are watched", || {
        client.run("select 1");
        detection(&rig)["watched_names"] != before
    });
    eventually("backends that may hold an unseen lock are retired", || !rig.db.backends().contains(&exposed));
    settle(&rig, &mut client);
    client.run(sql);
    rig.assert_holds_until_released(&mut client, &["7"]);
}

cases!(fingerprint_finds {
    function_replaced_elsewhere_is_found: LOCKING, "select job()";
    constraint_added_elsewhere_is_found:
        "alter table t add check (pg_try_advisory_lock(id))", "insert into t values (7)";
});

#[test]
fn snapshot_does_not_wait_behind_ddl() {
    let schema = "create table t (id bigint default 1 check (id > 0)); create view v as select job() from t";
    let rig = setup().sql(LOCKING).sql(schema).start();
    let mut migrator = rig.db.direct();
    migrator.run("begin; lock table t, v in access exclusive mode");
    let mut client = rig.client();
    client.run("create function later() returns bool return job()");
    settle(&rig, &mut client);
    client.run("select later()");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn unreadable_catalog_means_probing_everything() {
    let rig = setup().sql(LOCKING).sql("revoke select on pg_proc from public").pool_size(1).start();
    let alice = || rig.client_with(&[("user", "alice")]);
    let mut holder = alice();
    holder.run("select job()");
    assert_eq!(alice().value("select pg_try_advisory_lock(7)"), "f");
    needs_proxy!();
    assert_eq!(detection(&rig)["probing"], "always");
}

#[test]
fn operator_that_locks_is_named_as_the_reason_until_it_is_dropped() {
    needs_proxy!();
    let operator = "create function sneaky(bigint) returns bool return pg_try_advisory_lock($1);
        create operator ### (rightarg = bigint, function = sneaky)";
    let rig = setup().sql(operator).start();
    let mut client = rig.client();
    client.run("select 1");
    let row = detection(&rig);
    assert_eq!((&*row["mode"], &*row["probing"]), ("auto", "always"));
    assert!(row["reason"].contains("###") || row["reason"].contains("sneaky"), "{row:?}");
    eventually("the log names it", || ["###", "sneaky"].iter().any(|name| rig.proxy().log().contains(name)));

    client.run("drop function sneaky cascade");
    settle(&rig, &mut client);
    assert_eq!(detection(&rig)["probing"], "as needed");
}

#[test]
fn detection_always_leaves_no_gap_after_ddl_made_elsewhere() {
    let rig = setup().sql(HARMLESS).set("lock_detection", "always").start();
    let mut client = rig.client();
    client.run("select job()");
    rig.db.run(LOCKING);
    client.run("select job()");
    rig.assert_holds_until_released(&mut client, &["7"]);
    needs_proxy!();
    assert_eq!(detection(&rig)["mode"], "always");
}
