//! A lock is found whichever stored object takes it.

use rig::{Cluster, Database, eventually};

use crate::catalog_changes::settle;
use crate::setup;

/// Each takes its argument as a lock. `pure` lies about that.
const WRAPPERS: &str = "
    create function grab(k bigint) returns bool language plpgsql as 'begin return pg_try_advisory_lock(k); end';
    create function pure(k bigint) returns bigint immutable language plpgsql as 'begin perform grab(k); return k; end';
    create function fire() returns trigger language plpgsql as 'begin perform grab(7); return new; end';
    create table t (id bigint primary key);";

fn reaches_the_lock(schema: &str, sql: &str) {
    let rig = setup().sql(WRAPPERS).sql(schema).sql("select pg_advisory_unlock_all()").start();
    let mut client = rig.client();
    client.run(sql);
    rig.assert_holds_until_released(&mut client, &["7"]);
}

const INSERT: &str = "insert into t values (7)";
const TRIGGER: &str = "create trigger g after insert on t for each row execute function fire()";

cases!(reaches_the_lock {
    function_falsely_marked_immutable_pins: "", "select pure(7)";
    function_with_a_parsed_body_pins:
        "create function f() returns bool begin atomic select pg_try_advisory_lock(7); end", "select f()";
    function_with_an_escaped_body_pins:
        r"create function f() returns bool language sql as E'select pg_try_advisory\x5flock(7)'", "select f()";
    function_with_a_quoted_name_pins:
        r#"create schema s; create function s."Grab ""it"""() returns bool return grab(7)"#,
        r#"select s."Grab ""it"""()"#;
    function_with_a_non_ascii_name_pins: "create function Élan() returns bool return grab(7)", "select ÉLAN()";
    function_with_a_truncated_name_pins:
        &format!("create function {}a() returns bool return grab(7)", "f".repeat(63)),
        &format!("select {}b()", "f".repeat(63));
    function_named_like_a_keyword_pins: "create function refresh() returns bool return grab(7)", "select refresh()";
    function_named_like_a_reserved_word_pins:
        r#"create function "cast"() returns bool return grab(7)"#, "select public.cast()";
    function_that_overloads_a_built_in_pins:
        "create function lower(k int) returns bool return grab(k)", "select lower(7)";
    function_called_like_a_column_pins:
        "insert into t values (7); create function taken(r t) returns bool return grab(r.id)", "select t.taken from t";
    function_with_dynamic_sql_pins:
        "create function f(q text) returns void language plpgsql as 'begin execute q; end'",
        "select f('select gr' || 'ab(7)')";
    function_with_a_dynamic_loop_pins:
        "create function f(q text) returns setof bool language plpgsql as 'begin return query execute q; end'",
        "select f('select gr' || 'ab(7)')";
    mutually_recursive_functions_pin:
        "create function a(n int) returns bool language plpgsql as 'begin return b(n - 1); end';
         create function b(n int) returns bool language plpgsql
            as 'begin if n > 0 then return a(n); end if; return grab(7); end'",
        "select a(3)";
    internal_alias_pins:
        "create function f(bigint) returns bool language internal strict as 'pg_try_advisory_lock_int8'", "select f(7)";
    default_argument_pins:
        "create function f(ok bool default grab(7)) returns bool language sql as 'select ok'", "select f()";
    procedure_pins: "create procedure p() language plpgsql as 'begin perform grab(7); commit; end'", "call p()";
    aggregate_pins:
        "create function step(bool, bigint) returns bool return grab($2);
         create aggregate grab_each(bigint) (sfunc = step, stype = bool)",
        "select grab_each(7)";
    view_of_a_view_pins:
        "create view v as select pg_try_advisory_lock(7); create view w as table v", "table w";
    view_read_by_a_function_pins:
        "create view v as select grab(7); create function f() returns bool language sql as 'table v'", "select f()";
    view_read_by_name_pins:
        "create view vw as select grab(7)", "select table_to_xml(('v' || 'w')::regclass, true, true, '')";
    refreshed_materialized_view_pins:
        "create materialized view m as select grab(7) with no data", "refresh materialized view m";
    row_trigger_pins: TRIGGER, INSERT;
    trigger_behind_an_updatable_view_pins: &format!("{TRIGGER}; create view v as table t"), "insert into v values (1)";
    trigger_behind_a_function_pins:
        &format!("{TRIGGER}; create function f() returns void language sql as '{INSERT}'"), "select f()";
    trigger_behind_another_trigger_pins:
        &format!("{TRIGGER}; create table u (id int);
            create function relay() returns trigger language plpgsql as 'begin {INSERT}; return new; end';
            create trigger r after insert on u execute function relay()"),
        "insert into u values (1)";
    trigger_condition_pins:
        "create trigger g before insert on t for each row when (not pg_try_advisory_lock(new.id))
            execute function suppress_redundant_updates_trigger()",
        INSERT;
    deferred_trigger_pins:
        "create constraint trigger g after insert on t initially deferred for each row execute function fire()",
        "begin; insert into t values (1); select pg_advisory_unlock_all(); commit";
    truncate_trigger_pins: "create trigger g after truncate on t execute function fire()", "truncate t";
    instead_of_trigger_pins:
        "create view v as select 1 as id; create trigger g instead of insert on v for each row execute function fire()",
        "insert into v values (1)";
    event_trigger_pins:
        "create function on_ddl() returns event_trigger language plpgsql as 'begin perform grab(7); end';
         create event trigger e on ddl_command_end execute function on_ddl()",
        "comment on table t is 'noted'";
    rule_pins: "create rule r as on insert to t do also select pg_advisory_lock(new.id)", INSERT;
    rule_that_writes_to_a_watched_table_pins:
        &format!("{TRIGGER}; create table u (id int); create rule r as on insert to u do instead {INSERT}"),
        "insert into u values (1)";
    column_default_pins: "alter table t add ok bool default pg_try_advisory_lock(7)", INSERT;
    generated_column_pins: "alter table t add twin bigint generated always as (pure(id)) stored", INSERT;
    check_constraint_pins: "alter table t add check (pg_try_advisory_lock(id))", INSERT;
    index_expression_pins: "create index on t (pure(id))", INSERT;
    index_predicate_pins: "create index on t (id) where pure(id) > 0", INSERT;
    policy_pins:
        "insert into t values (7); alter table t enable row level security;
         create policy p on t using (pg_try_advisory_lock(id))",
        "set local role alice; select * from t";
    policy_that_reads_a_view_pins:
        "insert into t values (1); alter table t enable row level security;
         create view v as select grab(7); create policy p on t using ((table v))",
        "set local role alice; select * from t";
    trigger_on_a_partition_pins:
        &format!("{TRIGGER}; create table p (id bigint not null) partition by list (id);
            alter table p attach partition t default"),
        "insert into p values (1)";
    partition_key_pins:
        "create table p (id bigint) partition by list (pure(id)); create table leaf partition of p for values in (7)",
        "insert into leaf values (7)";
    trigger_on_an_inheriting_table_pins:
        "create table child () inherits (t); insert into child values (1);
         create trigger g after delete on child for each row execute function fire()",
        "delete from t";
    cascading_foreign_keys_pin:
        "create table u (id bigint primary key references t on delete cascade);
         create table v (id bigint references u on delete set null);
         insert into t values (1); insert into u values (1); insert into v values (1);
         create trigger g after update on v for each row execute function fire()",
        "delete from t";
    cascading_truncate_pins:
        "create table u (id bigint references t); create trigger g after truncate on u execute function fire()",
        "truncate t cascade";
    operator_pins: "create operator ### (rightarg = bigint, function = grab)", "select ### 7";
    operator_on_the_built_in_pins:
        "create operator ### (rightarg = bigint, function = pg_try_advisory_lock)", "select ### 7";
    cast_pins: "create cast (bigint as bool) with function grab(bigint) as implicit", "select not 7::bigint";
    domain_check_pins:
        "create domain d as bigint check (pg_try_advisory_lock(value)); alter table t alter id type d", INSERT;
    domain_default_pins:
        "create domain d as bool default pg_try_advisory_lock(7); create table u (id int, ok d)",
        "insert into u (id) values (1)";
    temporary_function_pins:
        "", "create function pg_temp.f() returns bool return grab(7); select pg_temp.f(); discard temp";
});

#[test]
fn copy_into_a_table_with_a_trigger_pins() {
    use rig::frontend::{copy_data, copy_done};
    let rig = setup().sql(WRAPPERS).sql(TRIGGER).start();
    let mut client = rig.client();
    client.start("copy t from stdin").read_until(b"G");
    client.send(&[copy_data("1\n"), copy_done()]).reply().ok();
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn unprivileged_role_needs_no_help() {
    let rig = setup().sql(WRAPPERS).sql(TRIGGER).pool_size(1).start();
    let alice = || rig.client_with(&[("user", "alice")]);
    let mut holder = alice();
    holder.run(INSERT);
    assert_eq!(alice().value("select pg_try_advisory_lock(7)"), "f");
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
    settle(&rig, &mut holder);
}

#[test]
fn hot_standby_is_covered_before_and_after_promotion() {
    let primary = Database::create(Cluster::start());
    primary.run(WRAPPERS);
    let standby = primary.cluster().standby();
    let rig = setup().start_in(Database::existing(standby.clone(), primary.name()));
    let mut client = rig.client();
    assert_eq!(client.value("select grab(7), pg_is_in_recovery()"), "t");
    rig.assert_holds(&mut client, &["7"]);

    standby.promote();
    eventually("the holder hears of the promotion", || {
        client.run("select 1");
        client.parameters["in_hot_standby"] == "off"
    });
    rig.assert_holds_until_released(&mut client, &["7"]);
}
