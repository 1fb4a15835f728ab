//! A Parse means what it would directly, though another client has prepared the same text.

use rig::Client;
use rig::frontend::*;

use crate::setup;

/// Prepares in one round trip and runs in another, as most drivers do.
fn prepare_and_run(client: &mut Client, sql: &str) -> String {
    client.sync(&[close_statement("s"), parse("s", sql)]).ok();
    client.sync(&[call("s", &[])]).value()
}

#[test]
fn statement_finds_its_clients_temporary_table() {
    let rig = setup().sql("create table staging as select 'permanent' as kind").pool_size(1).start();
    let (mut first, mut second) = (rig.client(), rig.client());
    first.run("create temp table other () on commit drop");
    assert_eq!(prepare_and_run(&mut first, "select kind from staging"), "permanent");
    second.run("create temp table staging as select 'temporary' as kind");
    assert_eq!(prepare_and_run(&mut second, "select kind from staging"), "temporary");
    assert_eq!(first.sync(&[call("s", &[])]).value(), "permanent");
}

#[test]
fn routine_finds_its_clients_temporary_table() {
    let routine = "create table staging as select 'permanent' as kind;
        create function kind() returns text language plpgsql as 'begin return (select kind from staging); end'";
    let rig = setup().sql(routine).pool_size(1).start();
    let (mut first, mut second) = (rig.client(), rig.client());
    first.run("create temp table other () on commit drop");
    assert_eq!(first.value("select kind()"), "permanent");
    second.run("create temp table staging as select 'temporary' as kind");
    assert_eq!(second.value("select kind()"), "temporary");
}

#[test]
fn now_is_read_at_each_parse() {
    let rig = setup().pool_size(1).start();
    let sql = "select 'now'::timestamptz";
    let (mut first, mut second) = (rig.client(), rig.client());
    let early = prepare_and_run(&mut first, sql);
    assert_ne!(prepare_and_run(&mut second, sql), early);
    assert_eq!(first.sync(&[call("s", &[])]).value(), early);
}

fn each_tenant_gets_its_own_plan(sql: &str) {
    let routines =
        "create function tenant() returns text immutable language sql as $$ select current_setting('app.tenant') $$;
        create view visible as select tenant();
        create function wrapped() returns text language plpgsql as 'begin return (select tenant()); end'";
    let rig = setup().sql(routines).pool_size(1).start();
    let mut clients = [rig.client(), rig.client()];
    for round in 0..2 {
        for (tenant, client) in clients.iter_mut().enumerate() {
            client.run(format!("begin; set local app.tenant = {tenant}"));
            let seen = if round == 0 { prepare_and_run(client, sql) } else { client.sync(&[call("s", &[])]).value() };
            assert_eq!(seen, tenant.to_string());
            client.run("commit");
        }
    }
}

cases!(each_tenant_gets_its_own_plan {
    folded_call_is_not_shared: "select tenant()";
    folded_view_is_not_shared: "select * from visible";
    folded_plan_in_a_routine_is_not_shared: "select wrapped()";
});

#[test]
fn literal_is_read_under_its_clients_local_time_zone() {
    let rig = setup().pool_size(1).start();
    let sql = "select extract(epoch from '1970-01-02 00:00'::timestamptz)::int";
    let (mut first, mut second) = (rig.client_with(&[("TimeZone", "UTC")]), rig.client_with(&[("TimeZone", "UTC")]));
    first.sync(&[unnamed("select set_config('TimeZone', 'Asia/Tokyo', true)", &[]), parse("s", sql)]).ok();
    assert_eq!(prepare_and_run(&mut second, sql), "86400");
    assert_eq!(first.sync(&[call("s", &[])]).value(), "54000");
}

#[test]
fn new_parse_finds_a_new_overload_on_every_backend() {
    let rig = setup().sql("create function kind(numeric) returns text return 'numeric'").start();
    let mut old = rig.client();
    assert_eq!(prepare_and_run(&mut old, "select kind(1)"), "numeric");
    assert_eq!(rig.displaced(|| old.sync(&[call("s", &[])]).value()), "numeric");
    old.run("create function kind(int) returns text return 'int'");
    let mut new = rig.client();
    assert_eq!(prepare_and_run(&mut new, "select kind(1)"), "int");
    assert_eq!(rig.displaced(|| new.sync(&[call("s", &[])]).value()), "int");
}

#[test]
fn describe_of_execute_gives_the_columns() {
    let rig = setup().start();
    let mut client = rig.client();
    client.sync(&[parse("inner_one", "select 1 as n")]).ok();
    rig.displaced(|| client.sync(&[parse("s", "execute inner_one")]).ok());
    for _ in 0..2 {
        let reply = rig.displaced(|| client.sync(&[describe_statement("s")]));
        assert_eq!(reply.of_kind(b"T").flat_map(rig::Message::columns).collect::<Vec<_>>(), [("n".into(), 23)]);
    }
}

#[test]
fn ordinary_statement_is_prepared_once_on_each_backend() {
    let rig = setup().start();
    let mut clients: Vec<_> = (0..4).map(|_| rig.client()).collect();
    for client in &mut clients {
        prepare_and_run(client, "select 'text'");
    }
    let mut run_all = || {
        for client in &mut clients {
            rig.displaced(|| client.sync(&[call("s", &[])]).ok());
        }
    };
    run_all();
    assert_eq!(rig.cost(run_all).statement_replays, 0);
}
