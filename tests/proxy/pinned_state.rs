//! State that cannot be carried pins its client until it is gone, and no longer.

use crate::setup;

const ROUTINES: &str = "
    create function stage() returns void language plpgsql as 'begin create temp table t (); end';
    create function run(q text) returns void language plpgsql as 'begin execute q; end'";

fn pins_until(create: &str, remove: &str) {
    let rig = setup().sql(ROUTINES).start();
    let mut client = rig.client();
    client.run(create);
    rig.assert_pinned(&mut client);
    client.run(remove);
    rig.assert_shared(&mut client);
}

cases!(pins_until {
    temporary_table_pins: "create local temporary table t (id serial primary key)", "drop table t";
    table_in_pg_temp_pins: "create table pg_temp.t ()", "discard temp";
    table_made_temporary_by_the_search_path_pins: "set search_path = pg_temp; create table t (); reset all", "drop table t";
    select_into_temp_pins: "select 1 as n into temp t", "drop table t";
    temporary_table_in_a_routine_pins: "select stage()", "drop table t";
    temporary_sequence_pins: "create temp sequence s", "drop sequence s";
    temporary_view_pins: "create temp view v as select 1", "drop view v";
    temporary_function_pins: "create function pg_temp.f() returns int return 1", "drop function pg_temp.f";
    temporary_type_pins: "create type pg_temp.mood as enum ('ok')", "drop type pg_temp.mood";
    held_cursor_pins: "declare c scroll cursor with hold for select 1", "close c";
    held_cursor_in_dynamic_sql_pins: "select run('decl' || 'are c cursor with hold for select')", "close all";
    sql_prepare_pins: "prepare p as select 1", "deallocate prepare p";
    sql_prepare_outlives_rollback: "begin; prepare p as select 1; rollback", "deallocate all";
    lock_outlives_the_other_reason: "prepare p as select; select pg_advisory_lock(7); deallocate p", "select pg_advisory_unlock(7)";
    other_reason_outlives_the_lock: "prepare p as select; select pg_advisory_lock(7); select pg_advisory_unlock_all()", "deallocate p";
});

fn pins_nothing(sql: &str) {
    let rig = setup().start();
    let mut client = rig.client();
    client.run(sql);
    rig.assert_shared(&mut client);
}

cases!(pins_nothing {
    rolled_back_listen_pins_nothing: "begin; listen a; rollback";
    notify_pins_nothing: "notify a; select pg_notify('a', 'b')";
    table_dropped_on_commit_pins_nothing: "create temp table t () on commit drop";
    rolled_back_temporary_table_pins_nothing: "begin; create temp table t (); rollback";
    ordinary_cursor_pins_nothing: "begin; declare c cursor for select 1; fetch c; commit";
    ordinary_ddl_pins_nothing: "create table temp (hold int)";
});

#[test]
fn drivers_reset_keeps_the_pin_for_what_it_does_not_reset() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("create temp table t as select 1; select pg_advisory_lock(7)");
    client.run("SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;");
    rig.assert_private(&mut client, "select to_regclass('t') is null", "f", "t");
}

#[test]
fn console_says_who_is_pinned_and_why() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client_with(&[("application_name", "cron")]);
    client.run("listen jobs; select pg_advisory_lock(7)");
    let pid = client.pid().to_string();
    let [pin] = &rig.console().show("PINS")[..] else { panic!("wanted one pin") };
    assert_eq!((&*pin["application_name"], &pin["pid"]), ("cron", &pid));
    assert!(["lock", "listen"].iter().all(|reason| pin["reasons"].to_lowercase().contains(reason)), "{pin:?}");
    let [lock] = &rig.console().show("LOCKS")[..] else { panic!("wanted one lock") };
    assert_eq!((&*lock["key"], &*lock["state"], &lock["pid"]), ("7", "held", &pid));
}
