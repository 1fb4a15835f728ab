//! For each effect, text that has it and similar text that does not.

use super::*;

#[track_caller]
fn check(effects_of: impl Fn(&str) -> Effects, effect: Effects, with: &[&str], without: &[&str]) {
    let wrong: Vec<_> = with
        .iter()
        .filter(|sql| !effects_of(sql).contains(effect))
        .chain(without.iter().filter(|sql| effects_of(sql).intersects(effect)))
        .collect();
    assert!(wrong.is_empty(), "{effect:?} is wrong for {wrong:#?}");
}

#[track_caller]
fn statements(effect: Effects, with: &[&str], without: &[&str]) {
    check(|sql| verdict(sql).effects, effect, with, without);
}

/// Each is checked as the body of a routine and of a `DO`.
#[track_caller]
fn bodies(effect: Effects, with: &[&str], without: &[&str]) {
    let routine = |body: &str| analyze_routine(format!("begin {body}; end").as_bytes(), &Vocabulary::default());
    check(|body| routine(body).effects, effect, with, without);
    check(|body| verdict(&format!("do $do$ begin {body}; end $do$")).effects, effect, with, without);
}

#[test]
fn a_literal_that_may_name_a_moment_folds() {
    statements(
        Effects::FOLDS,
        &[
            "select 'now'",
            "select ' Tomorrow 10:00'::timestamp",
            "select '{2020-01-01,YESTERDAY}'",
            "select $$[today,)$$",
            r#"select '(1,no"w")'"#,
            r"select '{toda\y}'",
            r"select e'\156ow'",
            r"select e'\nnow'",
            r"select u&'\006eow'",
            "select 'no'\n'w'",
            &format!("select '{}now'", " ".repeat(5000)),
            "select nobody_knows(1)",
            "select * from documents",
        ],
        &[
            "select 'know', 'nowhere', 'todays', 'a', 'b', now",
            r"select e'a\nb\\x'",
            "do $$ begin perform 'now'; end $$",
        ],
    );
    for offset in 0..40 {
        statements(Effects::FOLDS, &[&format!("select '{}now'", " ".repeat(offset))], &[]);
    }
    statements(Effects::KEEPS_PLANS, &["select nobody_knows(1)"], &["select 'now'", "do $$ begin execute q; end $$"]);
}

#[test]
fn mild_effects_cause_no_probe_and_leave_a_lock_call_alone() {
    let sql = "select 'now', current_setting('a.b'), set_config('timezone', 'UTC', true), lastval() from documents";
    assert!(Effects::MILD.contains(verdict(sql).effects - Effects::READS_TABLE));
    assert!(verdict("select pg_advisory_lock((select 1 from documents))").counted_call().is_some());
    for sql in ["select 'now', current_setting('a.b') from documents", "show a.b", "begin", "lock t"] {
        assert_eq!(verdict(sql).details, None, "{sql}");
    }
}

#[test]
fn a_change_of_how_text_is_read_is_noted() {
    statements(
        Effects::REINTERPRETS,
        &[
            "set local time zone 'UTC'",
            "set datestyle = iso",
            "reset xmloption",
            "reset all",
            "discard all",
            "select set_config('TimeZone', $1, true)",
            "select set_config(k, v, true) from t",
        ],
        &["set work_mem = 1", "select set_config($1, $2, true)", "select set_config('a.b', 'c', true)"],
    );
    bodies(Effects::REINTERPRETS, &["set local timezone = 'UTC'", "execute 'set local ' || x"], &["execute q"]);
    assert!(setting_effects(b"DateStyle").contains(Effects::REINTERPRETS));
}

#[test]
fn a_read_of_a_custom_setting_is_noted() {
    statements(
        Effects::READS_CUSTOM,
        &[
            "show a.b",
            "show \"a.b\" ",
            "select pg_catalog.current_setting('a.b', true)",
            "select current_setting($1)",
            "select current_setting('a' || '.b')",
            "select current_setting('a'::text || b)",
            "select name.current_setting",
        ],
        &["show work_mem", "show all", "select current_setting('work_mem'::text, true), t.a from t"],
    );
}

#[test]
fn the_name_of_a_setting_reaches_no_table() {
    let body = b"select current_setting('app.orders'), set_config('app.leader', '', true), f('app.jobs')";
    let mentions = analyze_routine(body, &Vocabulary::default()).mentions;
    let is_mentioned = |name: &str| mentions.contains(&NameHash::of(name.as_bytes()));
    assert_eq!(["orders", "leader", "jobs"].map(is_mentioned), [false, false, true]);
}

#[test]
fn a_reset_in_code_is_noted() {
    bodies(
        Effects::RESETS,
        &[
            "reset search_path",
            "set local a.b to default",
            "perform set_config('a.b', null, false)",
            "q := 'reset work_mem'; execute q",
        ],
        &["reset role", "reset session authorization", "reset := 1", "execute q", "raise notice 'reset work_mem'"],
    );
    bodies(
        Effects::RESETS_ALL,
        &["reset all", "execute 'reset ' || x", "execute format('reset %I', x)"],
        &["reset a.b"],
    );
    statements(Effects::RESETS | Effects::RESETS_ALL, &[], &["reset all", "reset a.b"]);
    assert_eq!(settings("do 'begin reset Sort_Mem; end'"), ["work_mem"]);
    let routine = analyze_routine(b"set a.b = 1; reset c.d", &Vocabulary::default());
    assert_eq!(routine.resets, [b"c.d".as_slice().into()]);
}

#[test]
fn statements_that_precede_a_snapshot_are_noted() {
    statements(
        Effects::PRECEDES_SNAPSHOT,
        &[
            "set transaction isolation level serializable; select 1",
            "set local transaction snapshot 'a'",
            "set local transaction_read_only = on",
            "start transaction",
            "lock table t",
            "select 1; abort",
            "rollback to s",
        ],
        &["select lock from t", "set constraints all deferred", "do 'begin end'", "commit"],
    );
}

#[test]
fn a_change_of_defaults_is_noted() {
    statements(
        Effects::ALTERS_DEFAULTS,
        &[
            "alter database d set a = 1",
            "alter role r in database d reset all",
            "alter system set a = 1",
            "drop event trigger t",
        ],
        &["alter role r login", "alter table t set (a = 1)", "alter user mapping for r server s options (set a 'b')"],
    );
    bodies(
        Effects::ALTERS_DEFAULTS,
        &[
            "alter user u set a = 1",
            "execute format('alter database %I set a = 1', d)",
            "execute 'alter role ' || r || ' set a = 1'",
        ],
        &["execute q"],
    );
}

#[test]
fn a_temporary_object_is_noted_and_leaves_the_snapshot_alone() {
    let temporary = [
        "select 1 into temp t",
        "select * into local temporary t from leader",
        "create table pg_temp.t ()",
        "select scratch()",
    ];
    statements(
        Effects::CREATES_TEMP,
        &temporary,
        &["insert into temp values (1)", "create table t as table pg_temp.u"],
    );
    statements(Effects::RESHAPES, &[], &temporary);
    let temporary = [
        "create temp table t ()",
        "drop table if exists t; create local temporary table t ()",
        "execute format('create temp table %I ()', t)",
        "create table if not exists pg_temp.t ()",
        "execute 'select 1 into temp t'",
    ];
    bodies(Effects::CREATES_TEMP, &temporary, &["select 1 into temp", "execute q"]);
    bodies(Effects::RESHAPES, &["execute 'create view v as select 1'"], &temporary);
}

#[test]
fn ddl_that_opens_a_route_to_a_mild_effect_is_noticed() {
    statements(
        Effects::RESHAPES,
        &[
            "create table t (a text default current_setting('a.b'))",
            "create table t (a text check (set_config('a.b', a, true) > ''))",
            "create table t partition of documents default",
        ],
        &["create table t (a int default nextval('s'), b date default 'today')", "create table t as table documents"],
    );
}

#[test]
fn every_way_to_advance_a_sequence_is_noted() {
    statements(
        Effects::ADVANCES_SEQUENCE,
        &["copy t from stdin", "update t set id = default"],
        &["update t set id = 1"],
    );
    bodies(Effects::READS_SEQUENCE, &["execute 'select lastval()'", "perform currval('s')"], &["execute q"]);
}

#[test]
fn a_setting_whose_name_cannot_be_learnt_pins() {
    statements(
        Effects::PERMANENT,
        &[
            "select set_config(k, v, false) from t",
            "select set_config('a.' || $1, $2, $3)",
            "prepare p as select set_config($1, $2, false)",
            &format!("set {}a = 1", "a.".repeat(200)),
            &(0..1001).map(|n| format!("set a.b{n} = 1;")).collect::<String>(),
            "set u&\"a!002eb\" uescape '!' = 1",
        ],
        &[
            "select set_config($1, $2, false)",
            "select set_config(k, v, true) from t",
            "select set_config('a.' || 'b', v, false) from t",
            &format!("select set_config('a.b', {}1, false)", "1 + ".repeat(1000)),
            "select 1 as set_config",
        ],
    );
    bodies(
        Effects::PERMANENT,
        &[
            "perform set_config('a.' || k, v, false)",
            "execute 'set ' || x",
            "q := 'set a.' || k; execute 'update t set a = 1'; execute q",
            "q := 'load ' || quote_literal(x); execute q",
            "execute 'set a.' || k || ' = 1'",
            "execute 'set a.b_' || k || ' = 1'",
            "execute format('SET SESSION %I = %L', k, v)",
            "execute format('set \"a.%s\" = 1', k)",
            "q := format('set a.%s = 1', k); execute q",
            "execute 'select set_config($1, $2, false)' using k, v",
            "execute 'update t set a = 1'; execute 'set ' || x",
        ],
        &[
            "execute q",
            "execute 'set local ' || x",
            "execute 'set role ' || r",
            "execute format('set search_path = %I', s)",
            "execute 'set a.b to ' || v",
            "execute format('update t set %I = 1', c)",
            "execute 'update ' || t || ' set ' || c",
            "execute 'alter table t ' || format('set %s', x)",
            "q := 'set ' || c; execute 'update t ' || q",
            "execute q; raise exception 'set % first', x",
            "q := 'set ' || c",
            "execute 'update t ' || 'set address.' || f",
            "execute q; perform note('load ' || t); insert into log values ('Set ' || n); call note('load %')",
            "create function f(k text) returns text language sql as 'select set_config(k, k, false)'",
        ],
    );
}

#[test]
fn only_running_a_routine_pins() {
    statements(
        Effects::PERMANENT,
        &[
            "select connect()",
            "insert into remote values (1)",
            "create table t as select connect()",
            "do 'begin perform connect(); end'",
            "create function f() returns int begin atomic select 1; end; select connect()",
            "do $$ GD['a'] = 1 $$ language plpython3u",
            "load 'auto_explain'",
        ],
        &[
            "create function f() returns void language sql as 'select connect(), setseed(1)'",
            "create function f(k text) returns text begin atomic select 1; select set_config(k, k, false); end",
            "create view v as select set_config(k, v, false) from t",
            "create trigger t before insert on t execute function connect()",
            "alter table remote add a int",
            "drop function connect()",
            "grant execute on function connect() to public",
            "do 'begin drop function connect(); end'",
            "do 'declare GD int; begin end'",
        ],
    );
}

#[test]
fn only_a_slot_that_may_be_temporary_pins() {
    statements(
        Effects::PERMANENT,
        &[
            "select pg_create_physical_replication_slot('s', true, true)",
            "select pg_create_logical_replication_slot('s', 'p', $1)",
            "select pg_create_physical_replication_slot('s', temporary => true)",
            "select pg_copy_physical_replication_slot('s', 't')",
        ],
        &[
            "select pg_create_physical_replication_slot('s', true)",
            "select pg_create_logical_replication_slot('s', 'p', false, true)",
            "select pg_create_logical_replication_slot('s', 'p', twophase := true)",
            "select pg_copy_physical_replication_slot('s', 't', false)",
        ],
    );
}

#[test]
fn a_column_in_a_case_expression_is_no_command() {
    let routine = |body: &str| analyze_routine(body.as_bytes(), &Vocabulary::default()).effects;
    for column in ["load", "listen", "reset", "set", "close", "call", "do", "prepare", "cluster"] {
        let body = format!("select case when a then {column} else case b when 1 then {column} end end from t");
        assert_eq!(routine(&body), Effects::empty(), "{column}");
    }
    for body in [
        "begin case a when 1 then listen x; end case; end",
        "begin if case when a then b end then listen x; end if; end",
    ] {
        assert!(routine(body).contains(Effects::LISTEN), "{body}");
    }
}
