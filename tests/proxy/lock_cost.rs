//! Only statements that can reach session state cost a probe.

use rig::frontend::*;
use rig::{Client, Rig};

use crate::catalog_changes::settle;
use crate::setup;

const SCHEMA: &str = r#"
    create extension citext; create extension pgcrypto;
    create table users (id serial primary key, email citext unique, updated_at timestamptz);
    create function touch() returns trigger language plpgsql as 'begin new.updated_at = now(); return new; end';
    create trigger touch before update on users for each row execute function touch();
    create function cron_guard() returns bool language plpgsql as 'begin return pg_try_advisory_lock(7); end';
    create function "cast"(q text) returns void language plpgsql as 'begin execute q; end';
    create materialized view totals as select count(*) from users"#;

const ORDINARY: &[&str] = &[
    "insert into users (email) values (md5(random()::text)) on conflict (email) do nothing returning id",
    "update users set email = lower(email) where id in (select max(id) from users)",
    "with u(n) as (select count(*) filter (where email = 'A') from users) select coalesce(n, 0) from u",
    "select digest('a', 'sha256'), cast(1 as numeric(5, 2)), exists (select), extract(year from now())",
    "select * from (values (1)) as v(n) join users u on (u.id = v.n) for update of u",
    "select 'pg_advisory_lock(7)', $$cron_guard()$$ /* set role alice */ -- listen x",
    "begin; set local work_mem = '8MB'; select set_config('app.tenant', '1', true); commit",
    "begin; select pg_advisory_xact_lock(7); savepoint s; release s; commit",
    "show work_mem",
];

/// The probe follows the reply, so one more statement makes sure that it has been counted.
fn probes(rig: &Rig, client: &mut Client, work: impl FnOnce(&mut Client)) -> u64 {
    let cost = rig.cost(|| {
        work(client);
        client.run("select 1");
    });
    cost.probes
}

fn assert_free(rig: &Rig, statements: &[&str]) {
    let mut client = rig.client();
    client.run("select 1");
    for sql in statements {
        assert_eq!(probes(rig, &mut client, |client| drop(client.run(sql))), 0, "probes after {sql}");
    }
}

#[test]
fn ordinary_statements_cause_no_probe() {
    assert_free(&setup().sql(SCHEMA).start(), ORDINARY);
}

#[test]
fn ordinary_statements_cause_no_probe_beside_postgis() {
    let available = "select count(*) from pg_available_extensions where name = 'postgis'";
    if rig::Cluster::shared().connect("postgres").value(available) == "0" {
        return eprintln!("skipped: PostGIS is not installed");
    }
    let rig = setup().sql(SCHEMA).sql("create extension postgis; create table places (at geometry)").start();
    assert_free(&rig, ORDINARY);
    assert_free(
        &rig,
        &["insert into places values (st_point(1, 2))", "select st_astext(at) from places where at && at"],
    );
}

#[test]
fn temporary_tables_and_maintenance_cost_other_clients_nothing() {
    let rig = setup().sql(SCHEMA).start();
    let (mut busy, mut client) = (rig.client(), rig.client());
    for sql in [
        "create temp table a (id serial primary key)",
        "create temporary table b as select 1",
        "truncate users",
        "refresh materialized view totals",
        "vacuum analyze users",
    ] {
        busy.run(sql);
        busy.run("select 1");
        assert_eq!(probes(&rig, &mut client, |client| drop(client.run(ORDINARY[1]))), 0, "probes after {sql}");
    }
}

#[test]
fn usual_lock_calls_cause_no_probe() {
    let rig = setup().sql(SCHEMA).start();
    let mut other = rig.db.direct();
    other.run("select pg_advisory_lock(9)");
    assert_free(
        &rig,
        &[
            "select pg_try_advisory_lock(9)",
            "SELECT pg_advisory_lock(7);",
            "select pg_catalog.pg_try_advisory_lock_shared(-1, 2::int) AS ok",
            "/* job */ select pg_advisory_unlock(7) -- done",
            "select pg_advisory_unlock_shared(-1, 2)",
            "select pg_advisory_lock(hashtext('a'))",
            "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;",
            "select pg_advisory_lock(7)",
            "discard all",
        ],
    );
    let mut client = rig.client();
    let locked_query = |client: &mut Client| {
        client.execute("select pg_try_advisory_lock(hashtext($1)) as ok", &["job"]).ok();
        client.execute("select count(*) from users", &[]).ok();
        client.execute("select pg_advisory_unlock(hashtext($1))", &["job"]).ok();
    };
    assert_eq!(probes(&rig, &mut client, locked_query), 0);
}

#[test]
fn large_object_function_calls_cause_no_probe() {
    const LO_CREATE: u32 = 715;
    let rig = setup().start();
    let mut client = rig.client();
    client.run("select 1");
    assert_eq!(probes(&rig, &mut client, |c| drop(c.send(&[function_call(LO_CREATE, &["0"])]).reply().ok())), 0);
}

#[test]
fn suspect_transaction_costs_one_probe() {
    needs_proxy!();
    let rig = setup().sql(SCHEMA).start();
    let mut client = rig.client();
    settle(&rig, &mut client);
    let transaction = |client: &mut Client| {
        for sql in ["begin", "select cron_guard()", "select cron_guard()", "select 1", "commit"] {
            client.run(sql);
        }
    };
    assert_eq!(probes(&rig, &mut client, transaction), 1);
    assert_eq!(probes(&rig, &mut client, |client| drop(client.run("select 2"))), 0, "while pinned");
}

#[test]
fn detection_always_probes_every_transaction() {
    needs_proxy!();
    let rig = setup().set("lock_detection", "always").start();
    assert!(probes(&rig, &mut rig.client(), |client| (0..5).for_each(|_| drop(client.run("select 1")))) >= 5);
}

#[test]
fn repeated_locking_costs_no_connect() {
    let rig = setup().pool_size(1).start();
    let (mut holder, mut worker) = (rig.client(), rig.client());
    let mut round = || {
        holder.run("select pg_advisory_lock(7)");
        worker.run("select 1");
        holder.run("select pg_advisory_unlock(7)");
    };
    round();
    // A sweep that borrows a backend at the wrong moment may add one.
    assert!(rig.cost(|| (0..30).for_each(|_| round())).connects <= 1);
}

#[test]
fn burst_of_ddl_causes_few_reloads() {
    let rig = setup().start();
    let mut client = rig.client();
    let cost = rig.cost(|| (0..100).for_each(|n| drop(client.run(format!("create table t{n} ()")))));
    assert!(cost.snapshots < 50, "{cost:?}");
}
