//! The probe cannot be seen, fooled or blocked by what a client does.

use rig::frontend::*;

use crate::setup;

const SUSPECT_LOCK: &str = "select pg_catalog.pg_advisory_lock(7), 1";
const SUSPECT_NO_LOCK: &str = "select pg_catalog.pg_advisory_lock(7) where false";

fn probe_is_right_after(schema: &str, sabotage: &str) {
    let rig = setup().sql(schema).start();
    let mut client = rig.client();
    client.run(SUSPECT_NO_LOCK);
    client.run(format!("{sabotage}; {SUSPECT_LOCK}"));
    rig.assert_holds(&mut client, &["7"]);
    client.run("discard all");
    rig.assert_shared(&mut client);
}

cases!(probe_is_right_after {
    shadowed_catalog_does_not_fool_it:
        "create view public.pg_locks as select * from pg_catalog.pg_locks where false;
         create function public.pg_backend_pid() returns int return 0;
         create function public.pg_lock_status() returns setof pg_catalog.pg_locks language sql as 'table public.pg_locks'",
        "set search_path = public, pg_catalog";
    shadowed_operators_do_not_fool_it:
        "create function never(text, text) returns bool return false;
         create function never(int, int) returns bool return false;
         create operator public.= (leftarg = text, rightarg = text, function = never);
         create operator public.= (leftarg = int, rightarg = int, function = never)",
        "set search_path = public, pg_catalog";
    deallocate_all_does_not_disarm_it: "", "deallocate all";
    hidden_deallocate_does_not_disarm_it: "", "do $$ begin execute 'deallo' || 'cate all'; end $$";
    failed_probe_keeps_the_pin:
        "revoke all on pg_locks from public; revoke all on function pg_lock_status from public", "set role alice";
});

#[test]
fn deferrable_default_does_not_block_it() {
    let rig = setup().sql("create table t (id int)").start();
    let mut client = rig.client();
    client.run("set session characteristics as transaction isolation level serializable, read only, deferrable");
    let mut writer = rig.db.direct();
    writer.run("begin isolation level serializable; insert into t values (1)");
    let committed = |sql| format!("begin isolation level read committed; {sql}; commit");
    client.run(committed(SUSPECT_LOCK));
    assert_eq!(client.value(committed("select pg_advisory_unlock(7), 1")), "t");
    client.run(committed("select 1"));
}

#[test]
fn unnamed_statement_survives_it() {
    let rig = setup().start();
    let mut client = rig.client();
    client.sync(&[parse("", "select pg_try_advisory_lock($1), 1")]).ok();
    for key in ["7", "8"] {
        assert_eq!(client.sync(&[call("", &[key])]).kinds(), "2DCZ");
    }
    rig.assert_holds_until_released(&mut client, &["7", "8"]);
}

#[test]
fn it_never_commits_unsynced_work() {
    let rig = setup().sql("create table t (id int)").start();
    let mut client = rig.client();
    client.send(&[query(SUSPECT_LOCK), unnamed("insert into t values (1)", &[]), flush()]).reply().ok();
    assert_eq!(client.read_until(b"C").kinds(), "12C");
    client.execute("select 1 / 0", &[]).fails("22012");
    assert_eq!(rig.db.value("select count(*) from t"), "0");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn notifications_pass_through_it() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("listen jobs");
    let mut notifier = rig.db.direct();
    for n in 0..100 {
        client.start(SUSPECT_NO_LOCK);
        notifier.run(format!("notify jobs, '{n}'"));
        assert_eq!(client.reply().kinds(), "TCZ");
    }
    while client.notifications.len() < 100 {
        client.read().expect("a notification");
    }
    assert!(client.notifications.iter().map(|(_, payload)| payload.parse::<i32>().unwrap()).eq(0..100));
}
