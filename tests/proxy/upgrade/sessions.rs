//! All else that a session has moves with it, and reaches no stranger.

use std::io::Write;
use std::process::Stdio;

use rig::frontend::{call, parse};
use rig::{Cluster, Database, PASSWORD, SCRAM_USER, eventually_eq, psql};

use super::{holder, upgrade};
use crate::{ini, launch, setup};

const SCHEMA: &str = "
    create function enter() returns text language plpgsql as $$ begin return set_config('app.tenant', 'a', false); end $$;
    create function set_any(k text) returns text language plpgsql as $$ begin return set_config('app.' || k, 'a', false); end $$;
    create sequence ids";
const TENANT: &str = "select coalesce(current_setting('app.tenant', true), '')";

fn survives(sql: &str, check: &str, own: &str, others: &str) {
    needs_proxy!();
    let rig = setup().sql(SCHEMA).start();
    let mut client = rig.client();
    client.run(sql);
    upgrade(rig.proxy());
    rig.assert_private(&mut client, check, own, others);
}

cases!(survives {
    setting_survives: "set work_mem = '77MB'", "show work_mem", "77MB", "4MB";
    role_survives: "set role alice", "select current_user", "alice", "postgres";
    custom_setting_of_a_routine_survives: "select enter()", TENANT, "a", "";
    custom_setting_with_a_computed_name_survives: "select set_any('tenant')", TENANT, "a", "";
    temporary_table_survives: "create temp table mine ()", "select to_regclass('mine') is not null", "t", "f";
    sql_prepare_survives: "prepare mine as select", "select count(*) from pg_prepared_statements where from_sql", "1", "0";
});

#[test]
fn startup_settings_are_still_what_reset_returns_to() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client_with(&[("options", "-c work_mem=11MB"), ("TimeZone", "Asia/Tokyo")]);
    client.run("set work_mem = '77MB'; set timezone = 'UTC'");
    upgrade(rig.proxy());
    client.run("reset all");
    assert_eq!(client.parameters["TimeZone"], "Asia/Tokyo");
    rig.assert_private(&mut client, "show work_mem", "11MB", "4MB");
}

#[test]
fn default_that_was_altered_before_reaches_a_new_client_afterwards() {
    needs_proxy!();
    let rig = setup().start();
    rig.on_every_backend(|_| {});
    rig.client().run(format!("alter database {} set timezone = 'Asia/Tokyo'", rig.db.name()));
    upgrade(rig.proxy());
    let mut client = rig.client_with(&[("DateStyle", "German")]);
    assert_eq!(client.parameters["TimeZone"], "Asia/Tokyo");
    assert_eq!(client.value("show timezone"), "Asia/Tokyo");
}

#[test]
fn prepared_statements_work_on_old_and_new_backends() {
    needs_proxy!();
    let rig = setup().start();
    let mut clients = ["1", "2"].map(|own| (own, rig.client()));
    for (own, client) in &mut clients {
        client
            .sync(&[parse("named", format!("select {own}")), call("named", &[]), parse("", format!("select -{own}"))])
            .ok();
    }
    upgrade(rig.proxy());
    for _ in 0..2 {
        for (own, client) in &mut clients {
            assert_eq!(client.sync(&[call("", &[])]).value(), format!("-{own}"));
            assert_eq!(client.sync(&[call("named", &[])]).value(), *own);
            client.sync(&[parse("named", "select 3")]).fails("42P05");
        }
        for pid in rig.db.backends() {
            rig.db.terminate(pid);
        }
    }
}

#[test]
fn lastval_stays_with_a_holder_and_reaches_no_stranger() {
    needs_proxy!();
    let rig = setup().sql(SCHEMA).pool_size(1).start();
    let (mut holder, mut other) = (holder(&rig), rig.client());
    holder.run("select nextval('ids')");
    other.run("select nextval('ids')");
    upgrade(rig.proxy());
    assert_eq!(holder.value("select lastval()"), "1");
    rig.client().query("select lastval()").fails("55000");
}

#[test]
fn session_mode_client_keeps_its_backend() {
    needs_proxy!();
    let rig = setup().set("pool_mode", "session").start();
    let mut client = rig.client();
    client.run("create temp table mine (); select pg_advisory_lock(7)");
    let pid = client.pid();
    upgrade(rig.proxy());
    assert_ne!(rig.client().pid(), pid);
    assert_eq!(client.value("select pg_backend_pid(), count(*) from mine"), pid.to_string());
    assert_eq!(rig.db.held(), ["7"]);
    client.close();
    rig.wait_for_no_locks();
}

#[test]
fn secret_of_a_scram_login_still_opens_backends() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let verifier = db.value(&format!("select rolpassword from pg_authid where rolname = '{SCRAM_USER}'"));
    let entry = format!("app = host=127.0.0.1 port={} dbname={}", db.cluster().port(), db.name());
    let launch = launch().file("users", &format!("\"{SCRAM_USER}\" \"{verifier}\""));
    let proxy = launch.ini(&ini(&entry, "auth_type = scram-sha-256\nauth_file = users")).start();
    let mut command =
        psql(&format!("host=127.0.0.1 port={} dbname=app user={SCRAM_USER} password={PASSWORD}", proxy.port()));
    let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(client.stdin.as_ref().unwrap(), "create table begun ();").unwrap();
    eventually_eq("the table is there", "t", || db.value("select to_regclass('begun') is not null"));
    upgrade(&proxy);
    for pid in db.backends() {
        db.terminate(pid);
    }
    writeln!(client.stdin.take().unwrap(), "select current_user;").unwrap();
    let output = String::from_utf8(client.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().last(), Some(SCRAM_USER));
}
