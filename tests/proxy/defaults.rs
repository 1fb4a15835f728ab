//! Defaults change, and a value that a client chose does not, even if it equalled the default.

use rig::frontend::*;
use rig::{Client, Cluster, Rig, eventually_eq};

use crate::settings::WORK_MEM;
use crate::setup;

const TIDY: &str = "create function tidy() returns void language plpgsql as 'begin reset work_mem; end'";

fn assert_always(rig: &Rig, client: &mut Client, sql: &str, wanted: &str) {
    for _ in 0..2 {
        assert_eq!(rig.displaced(|| client.value(sql)), wanted, "{sql}");
    }
}

fn alter(rig: &Rig, assignment: &str) -> String {
    format!("alter database {} {assignment}", rig.db.name())
}

#[test]
fn default_value_overrides_a_startup_value() {
    let rig = setup().start();
    let mut client = rig.client_with(&[("statement_timeout", "30s")]);
    client.run("set statement_timeout = 0");
    assert_always(&rig, &mut client, "show statement_timeout", "0");
    client.run("reset statement_timeout");
    assert_always(&rig, &mut client, "show statement_timeout", "30s");
}

fn outlasts_a_reload(choose: fn(&Rig) -> Client, wanted: &str) {
    let cluster = Cluster::with_roles(&[]);
    let rig = setup().on(&cluster).start();
    let mut client = choose(&rig);
    cluster.append_settings("work_mem = '9MB'");
    cluster.reload();
    eventually_eq("a new client's value", "9MB".to_owned(), || rig.client().value(WORK_MEM));
    eventually_eq("the client's value", wanted.to_owned(), || client.value(WORK_MEM));
    rig.assert_private(&mut client, WORK_MEM, wanted, "9MB");
}

fn after(rig: &Rig, script: &[&str]) -> Client {
    let mut client = rig.client();
    for sql in script {
        client.run(sql);
    }
    client
}

cases!(outlasts_a_reload {
    startup_value_outlasts_a_reload: |rig| rig.client_with(&[("work_mem", "4MB")]), "4MB";
    set_outlasts_a_reload: |rig| after(rig, &["set work_mem = '4MB'"]), "4MB";
    set_in_a_transaction_outlasts_a_reload: |rig| after(rig, &["begin", "set work_mem = '4MB'", "commit"]), "4MB";
    set_that_is_rolled_back_follows_a_reload: |rig| after(rig, &["begin", "set work_mem = '4MB'", "rollback"]), "9MB";
    reset_follows_a_reload: |rig| after(rig, &["set work_mem = '4MB'", "reset work_mem"]), "9MB";
});

fn binds_only_new_sessions(assignment: &str, check: &str, new: &str) {
    let rig = setup().start();
    let mut old = rig.client();
    let before = old.value(check);
    old.run(alter(&rig, assignment));
    rig.assert_private(&mut old, check, &before, new);
    old.run("discard all");
    assert_always(&rig, &mut old, check, &before);

    let mut second = rig.client();
    rig.db.run(&alter(&rig, "reset all"));
    eventually_eq("a new client's value", before.clone(), || rig.client().value(check));
    assert_always(&rig, &mut second, check, new);
    assert_always(&rig, &mut old, check, &before);
}

cases!(binds_only_new_sessions {
    altered_setting_binds_only_new_sessions: "set work_mem = '9MB'", WORK_MEM, "9MB";
    altered_time_zone_binds_only_new_sessions: "set timezone = 'Asia/Tokyo'", "show timezone", "Asia/Tokyo";
    altered_custom_setting_binds_only_new_sessions: "set app.tenant = 'a'", crate::settings::TENANT, "a";
    altered_role_binds_only_new_sessions: "set role = alice", "select current_user", "alice";
});

#[test]
fn login_on_a_full_pool_is_told_the_altered_default() {
    let rig = setup().pool_size(1).start();
    rig.client().run(alter(&rig, "set standard_conforming_strings = off"));
    let _busy = rig.stranger();
    rig.db.run(&alter(&rig, "set timezone = 'Asia/Tokyo'"));
    eventually_eq("the time zone at login", "Asia/Tokyo".to_owned(), || rig.client().parameters["TimeZone"].clone());
    assert_eq!(rig.client().parameters["standard_conforming_strings"], "off");
}

#[test]
fn login_on_a_full_pool_is_told_the_servers_spelling() {
    let rig = setup().pool_size(1).start();
    let _busy = rig.stranger();
    let client = rig.client_with(&[("client_encoding", "shift_jis"), ("standard_conforming_strings", "true")]);
    assert_eq!(client.parameters["client_encoding"], "SJIS");
    assert_eq!(client.parameters["standard_conforming_strings"], "on");
}

fn code_resets_to_the_startup_value(script: &[&str]) {
    let rig = setup().sql(TIDY).start();
    for extended in [false, true] {
        let mut client = rig.client_with(&[("work_mem", "9MB")]);
        for sql in ["begin"].iter().chain(script) {
            if extended { client.execute(sql, &[]) } else { client.query(sql) }.ok();
        }
        assert_eq!(client.value(WORK_MEM), "9MB");
        client.run("commit");
        rig.assert_private(&mut client, WORK_MEM, "9MB", "4MB");
    }
}

cases!(code_resets_to_the_startup_value {
    routine_resets_to_the_startup_value: &["set work_mem = '5MB'", "select tidy()"];
    first_block_resets_to_the_startup_value: &["do 'begin reset all; end'"];
    later_block_resets_to_the_startup_value: &["set statement_timeout = '1h'", "do 'begin reset all; end'"];
});

#[test]
fn long_query_resets_to_the_startup_value_or_is_refused() {
    let rig = setup().start();
    let mut client = rig.client_with(&[("work_mem", "9MB")]);
    let padded = |len: usize| format!("reset work_mem; /* {} */ {WORK_MEM}", "x".repeat(len));
    assert_eq!(client.value(padded(100_000)), "9MB");
    needs_proxy!();
    client.run("set work_mem = '5MB'");
    client.query(padded(17 << 20)).fails("54000");
    assert_eq!(client.value(WORK_MEM), "5MB");
}

#[test]
fn login_trigger_binds_every_client() {
    let rig = setup().start();
    if rig.db.value("select current_setting('server_version_num')::int >= 170000") == "f" {
        return;
    }
    let check = "select concat_ws(' ', current_user, current_setting('app.region', true), current_setting('work_mem'))";
    let mut old = rig.client();
    old.run(
        "create function greet() returns event_trigger language plpgsql
             as $$ begin set role alice; set app.region = 'eu'; set work_mem = '9MB'; end $$;
         create event trigger greet on login execute function greet()",
    );
    let mut client = rig.client_with(&[("work_mem", "5MB")]);
    assert_always(&rig, &mut client, check, "alice eu 9MB");
    client.run("reset work_mem");
    assert_always(&rig, &mut client, check, "alice eu 5MB");
    client.run("select pg_advisory_lock(1)");
    client.close();
    rig.wait_for_no_locks();
    rig.on_every_backend(|stranger| assert_eq!(stranger.value(check), "alice eu 9MB"));
    assert_always(&rig, &mut old, "select current_user || ' ' || current_setting('work_mem')", "postgres 4MB");
}

#[test]
fn real_number_keeps_its_digits() {
    let rig = setup().sql("create extension pg_trgm").start();
    let mut client = rig.client();
    client.run("select show_limit()");
    client.sync(&[unnamed("select set_config('pg_trgm.similarity_threshold', $1, false)", &["0.3333334"])]).ok();
    assert_always(&rig, &mut client, "select show_limit()", "0.3333334");
}
