//! A setting is neither lost nor leaked, however it was named, and the catalog shows who sets and reads one.

use lockkeeper::catalog::{Reader, Snapshot};
use lockkeeper::sql::{self, Dialect, Effects, Verdict};
use rig::{Database, Rig, eventually};

use crate::catalog_changes::settle;
use crate::setup;

const ROUTINES: &str = "
    create function set_context(k text, v text) returns text language plpgsql
        as $$ begin return set_config('app.' || k, v, false); end $$;
    create function set_dynamic(k text) returns void language plpgsql
        as $$ begin execute format('set app.%I = a', k); end $$;
    create function set_standard(k text) returns text return set_config('app.' || k, 'a', false);
    create function set_local(k text) returns text return set_config('app.' || k, 'a', true);
    create function run(q text) returns void language plpgsql as 'begin execute q; end';
    create function set_through(k text) returns void language sql as $$ select run('set app.' || k || ' = a') $$;
    create function describe(k text) returns text language sql as $$ select 'set app.' || k $$;
    create function alias(text, text, bool) returns text language internal as 'set_config_by_name';
    create table t (n int);
    create function change(c text) returns void language plpgsql
        as $$ begin execute format('update t set %I = 1', c); end $$;
    create view options as select name, setting from pg_settings";

fn custom(name: &str) -> String {
    format!("select coalesce(current_setting('{name}', true), '')")
}

/// `check` gives `own` to the client alone, and its backend is closed once it has left.
pub fn assert_pins_for_good(rig: &Rig, sql: &str, check: &str, own: &str, others: &str) {
    let mut client = rig.client();
    client.run(sql);
    rig.assert_private(&mut client, check, own, others);
    let pid = rig.assert_pinned(&mut client);
    client.close();
    eventually("the backend is closed", || !rig.db.backends().contains(&pid));
}

fn pins(sql: &str) {
    assert_pins_for_good(&setup().sql(ROUTINES).start(), sql, &custom("app.tenant"), "a", "");
}

cases!(pins {
    name_computed_in_a_routine_pins: "select set_context('tenant', 'a')";
    name_computed_in_a_standard_body_pins: "select set_standard('tenant')";
    name_computed_in_dynamic_sql_pins: "select set_dynamic('tenant')";
    name_computed_in_a_do_block_pins: "do $$ begin execute 'set app.' || 'tenant = a'; end $$";
    name_computed_for_another_routine_pins: "select set_through('tenant')";
    name_computed_in_an_argument_pins: "select run('set app.' || lower('tenant') || ' = a')";
    name_given_to_an_alias_pins: "select alias('app.' || 'tenant', 'a', false)";
    name_in_a_block_too_long_to_read_pins:
        &format!("do $$ begin /* {} */ set app.tenant = a; end $$", "x".repeat(1 << 20));
    name_from_a_row_pins: r#"select set_config(key, value, false) from json_each_text('{"app.tenant": "a"}')"#;
});

fn shares(sql: &str) {
    let rig = setup().sql(ROUTINES).start();
    let mut client = rig.client();
    client.run(sql);
    rig.assert_shared(&mut client);
}

cases!(shares {
    computed_local_name_pins_nothing: "select set_local('tenant')";
    string_that_nothing_runs_pins_nothing: "select describe('tenant')";
    dynamic_update_pins_nothing: "select change('n')";
    defining_a_setter_pins_nothing: "create function f() returns text language sql as $$ select set_context('a', 'b') $$";
    dropping_a_setter_pins_nothing: "drop function set_context";
});

fn carries(sql: &str, check: &str, own: &str, others: &str) {
    let rig = setup().sql(ROUTINES).start();
    let mut client = rig.client();
    client.run(sql);
    rig.assert_private(&mut client, check, own, others);
    rig.assert_shared(&mut client);
}

cases!(carries {
    name_of_many_parts_is_carried: "set a.b.c.d.e.f.g.h = 'a'", &custom("a.b.c.d.e.f.g.h"), "a", "";
    long_name_is_carried:
        &format!("set app.{} = 'a'", "x".repeat(70)), &custom(&format!("app.{}", "x".repeat(63))), "a", "";
    update_of_a_view_over_pg_settings_is_carried:
        "update options set setting = '9MB' where name = 'work_mem'", "show work_mem", "9MB", "4MB";
});

#[test]
fn routine_that_creates_a_temporary_table_leaves_the_snapshot_alone() {
    needs_proxy!();
    let scratch = "create function scratch() returns void language plpgsql
        as 'begin drop table if exists pg_temp.s; create temp table s (n serial) on commit drop; end'";
    let rig = setup().sql(scratch).start();
    let (mut busy, mut client) = (rig.client(), rig.client());
    settle(&rig, &mut client);
    for sql in ["select scratch()", "do 'begin perform scratch(); create local temp table u () on commit drop; end'"] {
        busy.run("begin");
        busy.run(sql);
        let cost = rig.cost(|| (0..2).for_each(|_| drop(client.run("select 1"))));
        assert_eq!(cost.probes, 0, "{sql}");
        busy.run("commit");
        busy.run("select 1");
    }
}

/// Reads a database's catalog as the proxy does.
pub fn snapshot(db: &Database) -> Snapshot {
    let (mut reader, mut connection) = (Reader::default(), db.direct());
    while let Some(query) = reader.next_query() {
        for row in connection.run(query).rows() {
            let columns: Vec<_> =
                row.iter().map(|column| if column == "NULL" { "" } else { column }.as_bytes()).collect();
            reader.row(&columns);
        }
    }
    reader.finish()
}

pub fn judge(snapshot: &Snapshot, text: &str) -> Verdict {
    sql::analyze(text.as_bytes(), Dialect::default(), &snapshot.vocabulary)
}

const ROUTES: &str = r"
    create table rates (n int);
    create table log (id serial);
    create function tenant() returns int immutable language sql as $$ select current_setting('app.tenant')::int $$;
    create function rate() returns int immutable language plpgsql as 'begin return (select n from rates); end';
    create function standard_rate() returns int immutable return (select n from rates);
    create function moment() returns timestamptz immutable language sql as 'select now()';
    create function standard_user() returns text immutable return current_user;
    create function honest(text) returns text immutable language sql as $$ select substring(lower($1) from '\w+') $$;
    create function standard_honest(text) returns text immutable return lower($1);
    create function uses_tenant() returns int language plpgsql as 'begin return tenant(); end';
    create function stamp() returns timestamptz language plpgsql as $$ begin return 'now'; end $$;
    create table documents (owner int);
    create policy own on documents using (owner = tenant());
    create table notes (author text default current_setting('app.user'), at int default currval('log_id_seq'));
    create view next_id as select nextval('log_id_seq');
    create table audited (n int);
    create function audit() returns trigger language plpgsql as 'begin insert into log default values; return null; end';
    create trigger audit after update on audited execute function audit();
    create table ruled (n int);
    create rule audit as on delete to ruled do also insert into log default values;
    create function standard_log() returns void begin atomic insert into log default values; end;
    create view entered as select set_config('App.view', 'a', true), set_config('timezone', 'UTC', true) as zone;
    create function scoped() returns int set app.clause = 1 set work_mem = '9MB' return 1;
    create function tidy() returns void language plpgsql as 'begin reset search_path; set app.ratio = 0.25; end';
    create function outer_tidy() returns void language sql as 'select tidy(), scoped()';
    create function extend() returns void language plpgsql as 'begin create table more () inherits (documents); end'";

#[test]
fn catalog_shows_the_mild_effects() {
    let rig = setup().sql(ROUTES).without_proxy().start();
    let snapshot = snapshot(&rig.db);
    for (text, effects) in [
        ("select * from documents", Effects::FOLDS | Effects::READS_CUSTOM),
        ("select rate()", Effects::FOLDS),
        ("select standard_rate()", Effects::FOLDS),
        ("select moment()", Effects::FOLDS),
        ("select standard_user()", Effects::FOLDS),
        ("select honest('a'), standard_honest('a') from notes, audited, log", Effects::empty()),
        ("select uses_tenant()", Effects::KEEPS_PLANS | Effects::READS_CUSTOM),
        ("select stamp()", Effects::KEEPS_PLANS),
        (
            "insert into notes default values",
            Effects::READS_CUSTOM | Effects::READS_SEQUENCE | Effects::ADVANCES_SEQUENCE,
        ),
        ("table next_id", Effects::ADVANCES_SEQUENCE),
        ("update audited set n = 1", Effects::ADVANCES_SEQUENCE),
        ("delete from ruled", Effects::ADVANCES_SEQUENCE),
        ("select standard_log()", Effects::ADVANCES_SEQUENCE),
        ("delete from log", Effects::empty()),
        ("table entered", Effects::DEFINES | Effects::REINTERPRETS),
    ] {
        assert_eq!(
            judge(&snapshot, text).effects - Effects::WRITES - Effects::RUNS_CODE - Effects::READS_TABLE,
            effects,
            "{text}"
        );
    }
    assert!(judge(&snapshot, "select extend()").effects.contains(Effects::RESHAPES));
    assert_eq!(snapshot.nameless.always, Effects::empty());
}

#[test]
fn catalog_shows_the_names_that_code_sets() {
    let rig = setup().sql(ROUTES).without_proxy().start();
    let snapshot = snapshot(&rig.db);
    let name = |name: &str| Box::<[u8]>::from(name.as_bytes());
    let verdict = judge(&snapshot, "select outer_tidy() from entered");
    let mut details = verdict.details.as_deref().cloned().unwrap();
    details.defines.sort();
    assert_eq!(details.defines, ["app.clause", "app.ratio", "app.view"].map(name));
    assert_eq!(details.numbers, [(name("app.ratio"), name("0.25"))]);
    assert!(verdict.effects.contains(Effects::RESETS) && details.settings.contains(&name("search_path")));
    assert_eq!((snapshot.resets.always, snapshot.resets.settings), (Effects::RESETS, vec![name("search_path")]));
}

#[test]
fn catalog_shows_cached_sequences_and_login_settings() {
    let rig = setup().sql("create sequence s").without_proxy().start();
    assert!(!snapshot(&rig.db).caches_sequences);
    rig.db.run("alter sequence s cache 10");
    assert!(snapshot(&rig.db).caches_sequences);
    if rig.db.value("select current_setting('server_version_num')::int >= 170000") == "f" {
        return;
    }
    rig.db.run(
        "create function greet() returns event_trigger language plpgsql as 'begin set app.region = eu; set jit = off; end';
         create event trigger greet on login execute function greet()",
    );
    assert_eq!(snapshot(&rig.db).login_settings, [b"app.region".as_slice().into()]);
    rig.db.run("alter event trigger greet disable");
    assert!(snapshot(&rig.db).login_settings.is_empty());
}
