//! Settings follow their client from backend to backend, reach nobody else, and pin nothing.

use rig::frontend::*;
use rig::{Client, Rig};

use crate::setup;

const ROUTINES: &str = "
    create function tune() returns void language plpgsql as $$ begin set work_mem = '9MB'; end $$;
    create function enter(t text) returns text return set_config('app.tenant', t, false);
    create function run(q text) returns void language plpgsql as 'begin execute q; end';
    create function scoped() returns int set work_mem = '9MB' return 1;
    create table logins (tenant text check (enter(tenant) is not null))";

pub const WORK_MEM: &str = "show work_mem";
pub const TENANT: &str = "select coalesce(current_setting('app.tenant', true), '')";
pub const USERS: &str = "select session_user || ' as ' || current_user";

/// Runs a script, errors and all; `check` must then give `own` to this client and the default to others.
fn carries(script: &[&str], check: &str, own: &str) {
    let rig = setup().sql(ROUTINES).start();
    let mut client = rig.client();
    let default = client.value(check);
    for sql in script {
        client.query(sql);
    }
    rig.assert_private(&mut client, check, own, &default);
    rig.assert_shared(&mut client);
}

cases!(carries {
    set_session_is_carried: &["/* */ SET SESSION \"Work_Mem\" TO 9216"], WORK_MEM, "9MB";
    old_name_of_a_setting_is_carried: &["set sort_mem = '9MB'"], WORK_MEM, "9MB";
    set_time_zone_is_carried: &["set time zone interval '-08:00' hour to minute"], "show timezone", "<-08>+08";
    set_schema_is_carried: &["set schema 'a b'"], "show search_path", "\"a b\"";
    empty_search_path_is_carried: &["select set_config('search_path', '', false)"], "show search_path", "";
    statement_timeout_is_carried:
        &["set statement_timeout = '1h'", "set work_mem = '9MB'"], "show statement_timeout", "1h";
    set_names_is_carried: &["set names 'latin1'"], "show client_encoding", "LATIN1";
    set_xml_option_is_carried: &["set xml option document"], "show xmloption", "document";
    session_characteristics_are_carried:
        &["set session characteristics as transaction isolation level repeatable read"],
        "show transaction_isolation", "repeatable read";
    role_is_carried: &["set role alice"], USERS, "postgres as alice";
    role_set_as_a_setting_is_carried: &["select set_config('role', 'alice', false)"], USERS, "postgres as alice";
    session_authorization_is_carried: &["set session authorization alice"], USERS, "alice as alice";
    session_authorization_clears_the_role:
        &["set role bob", "set session authorization alice"], USERS, "alice as alice";
    role_survives_reset_all: &["set role alice", "reset all"], USERS, "postgres as alice";
    role_ends_with_discard_all: &["set role alice", "discard all"], USERS, "postgres as postgres";
    privileged_setting_is_carried_under_a_lesser_role:
        &["set session_replication_role = replica", "set role alice"], "show session_replication_role", "replica";
    custom_setting_is_carried: &["set App.\"Tenant\" = 42"], TENANT, "42";
    value_is_passed_as_data: &[r"set app.tenant = $$'; \ set role bob; -- é$$"], TENANT, r"'; \ set role bob; -- é";
    value_survives_a_change_of_encoding:
        &["set app.tenant = 'é'", "set names 'latin1'"], "select md5(coalesce(current_setting('app.tenant', true), ''))",
        "66ddcd97cfdeabb2f6fb8a999b4bc76f";
    set_config_with_a_computed_scope_is_carried: &["select set_config('app.tenant', 'a', true and false)"], TENANT, "a";
    set_config_with_a_computed_name_is_carried: &["select set_config('work' || '_mem', '9MB', false)"], WORK_MEM, "9MB";
    update_of_pg_settings_is_carried:
        &["update pg_settings set setting = '9MB' where name = 'work_mem'"], WORK_MEM, "9MB";
    set_in_a_routine_is_carried: &["select tune()"], WORK_MEM, "9MB";
    set_config_in_a_routine_is_carried: &["select enter('a')"], TENANT, "a";
    set_config_in_a_constraint_is_carried: &["insert into logins values ('a')"], TENANT, "a";
    set_in_a_do_block_is_carried: &["do $$ begin set app.tenant = 'a'; end $$"], TENANT, "a";
    set_in_dynamic_sql_is_carried: &["select run('se' || 't work_' || 'mem = 9216')"], WORK_MEM, "9MB";
    role_set_in_dynamic_sql_is_carried: &["select run('se' || 't ro' || 'le alice')"], USERS, "postgres as alice";
    known_custom_name_set_in_dynamic_sql_is_carried:
        &["set app.tenant = 'a'", "select run('se' || 't app.ten' || 'ant = b')"], TENANT, "b";
    set_clause_of_a_routine_is_not_carried: &["select scoped()"], WORK_MEM, "4MB";
    set_local_is_not_carried: &["begin; set work_mem = '8MB'; set local work_mem = '9MB'; commit"], WORK_MEM, "8MB";
    set_before_an_error_is_undone: &["set work_mem = '9MB'; select 1 / 0"], WORK_MEM, "4MB";
    set_committed_before_an_error_is_kept: &["begin; set work_mem = '9MB'; commit; select 1 / 0"], WORK_MEM, "9MB";
    refused_value_changes_nothing: &["set work_mem = '9MB'", "set work_mem = 'lots'"], WORK_MEM, "9MB";
    savepoint_is_honoured:
        &["begin", "set work_mem = '8MB'", "savepoint s", "set work_mem = '9MB'", "rollback to s", "commit"],
        WORK_MEM, "8MB";
    rolled_back_reset_is_undone: &["set work_mem = '9MB'", "begin", "reset all", "rollback"], WORK_MEM, "9MB";
    reset_is_carried: &["set work_mem = '9MB'", "reset work_mem"], WORK_MEM, "4MB";
    discard_all_is_carried: &["set app.tenant = 'a'", "discard all"], TENANT, "";
});

#[test]
fn custom_name_built_at_run_time_reaches_nobody_else() {
    let rig = setup().sql(ROUTINES).pool_size(1).start();
    let mut client = rig.client();
    for sql in ["select run('se' || 't app.ten' || 'ant = a')", "select set_config('app.ten' || 'ant', 'a', false)"] {
        client.run(sql);
        assert_eq!(rig.client().value(TENANT), "");
    }
}

#[test]
fn name_bound_to_a_prepared_set_config_is_carried() {
    let rig = setup().start();
    let mut client = rig.client();
    client.sync(&[parse("s", "select set_config($1, $2, $3)")]).ok();
    client.sync(&[call("s", &["app.tenant", "a", "f"]), call("s", &["work_mem", "9MB", "t"])]).ok();
    rig.assert_private(&mut client, TENANT, "a", "");
    rig.assert_private(&mut client, WORK_MEM, "4MB", "4MB");
}

#[test]
fn settings_changed_while_pinned_are_carried_afterwards() {
    let rig = setup().start();
    let mut client = rig.client();
    for sql in ["select pg_advisory_lock(7)", "set work_mem = '9MB'", "select pg_advisory_unlock(7)"] {
        client.run(sql);
    }
    rig.assert_private(&mut client, WORK_MEM, "9MB", "4MB");
}

#[test]
fn parameter_status_is_always_true() {
    let rig = setup().pool_size(1).start();
    let (mut client, mut other) = (rig.client(), rig.client_with(&[("DateStyle", "German")]));
    for sql in [
        "select 1",
        "set timezone = 'asia/tokyo'; set application_name = 'é'",
        "begin; set datestyle = sql; rollback",
        "set session authorization alice",
        "reset all",
        "discard all",
    ] {
        client.run(sql);
        for client in [&mut other, &mut client] {
            for (name, reported) in client.parameters.clone() {
                assert_eq!(client.value(format!("show {name}")), reported, "{name} after {sql}");
            }
        }
    }
}

#[test]
fn replay_does_not_wait_under_a_deferrable_default() {
    let rig = setup().sql("create table t (id int)").pool_size(1).start();
    let (mut client, mut other) = (rig.client(), rig.client());
    client.run("set work_mem = '9MB'");
    other.run("set session characteristics as transaction isolation level serializable, read only, deferrable");
    let mut writer = rig.db.direct();
    writer.run("begin isolation level serializable; insert into t values (1)");
    assert_eq!(client.value(WORK_MEM), "9MB");
}

#[test]
fn unnamed_statement_survives_a_replay() {
    let rig = setup().pool_size(1).start();
    let (mut client, mut other) = (rig.client_with(&[("work_mem", "9MB")]), rig.client());
    client.sync(&[parse("", WORK_MEM)]).ok();
    other.sync(&[call("", &[])]).fails("26000");
    assert_eq!(client.sync(&[call("", &[])]).value(), "9MB");
}

#[test]
fn query_never_runs_when_its_role_cannot_be_restored() {
    needs_proxy!();
    let rig = setup().sql("create table t (); create role short_lived").pool_size(1).start();
    let mut client = rig.client();
    client.run("set role short_lived");
    rig.client().run("select 1");
    rig.db.run("drop role short_lived");
    assert!(client.query("insert into t default values").error().is_some());
    assert_eq!(rig.db.value("select count(*) from t"), "0");
    assert_eq!(rig.client().value(USERS), "postgres as postgres");
}

#[test]
fn setting_that_a_used_backend_refuses_gets_a_new_one() {
    let rig = setup().pool_size(1).start();
    let mut client = rig.client();
    client.run("set temp_buffers = '9MB'");
    rig.client().run("create temp table t as select 1; drop table t");
    assert_eq!(client.value("show temp_buffers"), "9MB");
}

fn clients_with_paths(rig: &Rig, path: fn(usize) -> String) -> Vec<Client> {
    let mut clients: Vec<_> = (0..20).map(|_| rig.client()).collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.run(format!("set search_path = {}; set work_mem = '9MB'", path(n)));
        client.run("select 1");
    }
    clients
}

fn cost_of_a_round(path: fn(usize) -> String) -> rig::Counters {
    let rig = setup().pool_size(1).start();
    let mut clients = clients_with_paths(&rig, path);
    rig.wait_for_no_links();
    rig.cost(|| {
        for (n, client) in clients.iter_mut().enumerate() {
            assert_eq!(client.value("show search_path"), path(n));
        }
    })
}

#[test]
fn clients_with_the_same_settings_cost_nothing() {
    let cost = cost_of_a_round(|_| "common".into());
    assert_eq!((cost.setting_replays, cost.probes, cost.connects), (0, 0, 0));
}

#[test]
fn clients_with_their_own_settings_cost_one_round_trip_each() {
    let cost = cost_of_a_round(|n| format!("tenant_{n}"));
    assert!(cost.setting_replays <= 20 && cost.probes == 0 && cost.connects == 0, "{cost:?}");
}

#[test]
fn checkout_prefers_a_backend_that_matches() {
    let rig = setup().start();
    let mut clients = ["a", "b"].map(|path| rig.client_with(&[("search_path", path)]));
    clients.iter_mut().for_each(|client| drop(client.run("begin; select 1")));
    clients.iter_mut().for_each(|client| drop(client.run("commit")));
    let cost = rig.cost(|| (0..40).for_each(|n| drop(clients[n % 2].run("select 1"))));
    // A sweep may borrow one of the two backends.
    assert!(cost.setting_replays <= 6, "{cost:?}");
}
