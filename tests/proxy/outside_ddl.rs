//! DDL that did not pass through the proxy counts from the next statement.

use rig::{Client, Cluster, Database, Rig, eventually};

use crate::catalog_changes::{detection, settle};
use crate::settings::TENANT;
use crate::setup;

const SCHEMA: &str = "
    create function claim() returns bool language plpgsql as 'begin return true; end';
    create function outer_claim() returns bool language plpgsql as 'begin return claim(); end';
    create function kind(numeric) returns bool return true;
    create procedure work() language plpgsql as 'begin perform claim(); end';
    create view leader as select true as elected;
    create view spare as select pg_try_advisory_lock(7) as elected;
    create table orders (id int, taken bool);
    create table stamped (id int);
    create function stamp() returns trigger language plpgsql as 'begin perform claim(); return new; end';
    create trigger stamp before insert on stamped for each row execute function stamp();
    create function guard() returns trigger language plpgsql as 'begin perform pg_advisory_lock(7); return new; end'";
const LOCKING: &str =
    "create or replace function claim() returns bool language plpgsql as 'begin return pg_try_advisory_lock(7); end'";

fn settled(rig: &Rig) -> Client {
    let mut client = rig.client();
    settle(rig, &mut client);
    client
}

fn lock_has_its_owner(ddl: &str, sql: &str) {
    let rig = setup().sql(SCHEMA).start();
    let mut client = settled(&rig);
    rig.db.run(ddl);
    client.run(sql);
    rig.assert_holds_until_released(&mut client, &["7"]);
}

cases!(lock_has_its_owner {
    replaced_routine_is_noticed: LOCKING, "select claim()";
    replaced_callee_is_noticed: LOCKING, "select outer_claim()";
    replaced_callee_of_a_procedure_is_noticed: LOCKING, "call work()";
    replaced_callee_of_a_block_is_noticed: LOCKING, "do 'begin perform claim(); end'";
    replaced_callee_of_a_trigger_is_noticed: LOCKING, "insert into stamped values (1)";
    new_overload_is_noticed: "create function kind(int) returns bool return pg_try_advisory_lock(7)", "select kind(1)";
    replaced_view_is_noticed: "create or replace view leader as table spare", "select * from orders full join leader on true";
    new_view_is_noticed: "create view chief as table spare", "select * from (select) a, chief";
    swapped_view_is_noticed: "alter view leader rename to former; alter view spare rename to leader", "table leader";
    replaced_routine_after_an_operator_is_noticed: LOCKING, "select true operator(pg_catalog.=) claim()";
    first_trigger_is_noticed:
        "create trigger guard before insert on orders for each row execute function guard()", "insert into orders values (1)";
    first_default_is_noticed:
        "alter table orders alter taken set default pg_try_advisory_lock(7)", "insert into orders values (1)";
    first_rule_is_noticed:
        "create rule guard as on insert to orders do also select pg_advisory_lock(7)", "insert into orders values (1)";
});

#[test]
fn replaced_routine_behind_an_operator_is_noticed() {
    let operator = "create function same(int, int) returns bool language plpgsql as 'begin return claim(); end';
        create operator === (function = same, leftarg = int, rightarg = int)";
    let rig = setup().sql(SCHEMA).sql(operator).start();
    let mut client = settled(&rig);
    rig.db.run(LOCKING);
    client.run("select 1 === 1");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

fn reader_of_a_plain_table_hears_of_its_loss(column: &str, other: &str) {
    needs_proxy!();
    let rig = setup().sql(SCHEMA).pool_size(1).start();
    let (mut reader, mut stranger, mut bystander) = (settled(&rig), rig.client(), rig.client());
    rig.db.run(&format!("drop table orders; create view orders as select {column}"));
    reader.run("table orders");
    // If a check came first, the reader has been probed and keeps what it has.
    let was_seen = detection(&rig)["probing"] == "always" || rig.console().counters().snapshots > 1;
    stranger.run(other);
    if !was_seen {
        assert_eq!(reader.reply().fatal().code, "57P01");
    }
    assert_eq!(bystander.value(TENANT), "");
}

cases!(reader_of_a_plain_table_hears_of_its_loss {
    lock_that_another_client_releases_is_not_lost_silently: "pg_try_advisory_lock(7)", "select pg_advisory_unlock_all()";
    setting_is_not_lost_silently: "set_config('app.tenant', 'a', false)", "select 1";
});

#[test]
fn commit_prepared_is_noticed() {
    let rig = setup().on(&Cluster::with_roles(&["max_prepared_transactions = 1"])).sql(SCHEMA).start();
    rig.client().run(format!("begin; {LOCKING}; prepare transaction 'migration'"));
    let mut client = settled(&rig);
    client.run("commit prepared 'migration'");
    client.run("select claim()");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn ddl_on_the_primary_of_a_standby_is_noticed() {
    let primary = Database::create(Cluster::with_roles(&[]));
    primary.run(SCHEMA);
    let rig = setup().start_in(Database::existing(primary.cluster().standby(), primary.name()));
    let mut client = settled(&rig);
    primary.run(LOCKING);
    eventually("the standby has the new routine", || {
        client.run("select claim()");
        !rig.db.held().is_empty()
    });
    rig.assert_holds_until_released(&mut client, &["7"]);
}

fn setting_stays_with_its_client(ddl: &str, sql: &str) {
    let tune = "create function tune() returns text language plpgsql as $$ begin set app.other = 1; return ''; end $$";
    let rig = setup().sql(SCHEMA).sql(tune).start();
    let mut client = settled(&rig);
    rig.db.run(ddl);
    client.run(sql);
    rig.assert_private(&mut client, TENANT, "a", "");
}

cases!(setting_stays_with_its_client {
    new_name_in_a_watched_routine_is_carried:
        "create or replace function tune() returns text language plpgsql as $$ begin set app.tenant = 'a'; return ''; end $$",
        "select tune()";
    new_name_in_a_standard_body_is_carried:
        "create or replace function claim() returns bool return set_config('app.tenant', 'a', false) = ''", "select claim()";
    new_name_in_a_view_is_carried:
        "create or replace view leader as select set_config('app.tenant', 'a', false) = '' as elected", "table leader";
    new_name_in_a_default_is_carried:
        "alter table orders alter taken set default set_config('app.tenant', 'a', false) = ''", "insert into orders values (1)";
    new_name_in_a_rule_is_carried:
        "create rule r as on insert to orders do also select set_config('app.tenant', 'a', false)", "insert into orders values (1)";
    computed_name_in_a_new_routine_pins:
        "create function enter(k text) returns text language sql as $$ select set_config('app.' || k, 'a', false) $$",
        "select enter('tenant')";
});
