//! Which statements run code that others can redefine, and which code needs no probe.

use super::vocabulary;
use crate::sql::{Dialect, Effects, Listed, analyze, analyze_routine};

fn effects(sql: &str) -> Effects {
    let mut vocabulary = vocabulary();
    for (name, kind) in [("t", Listed::empty()), ("public", Listed::empty()), ("v", Listed::VIEW)] {
        vocabulary.list(name.as_bytes(), kind);
    }
    vocabulary.list(b"visit", Listed::CALLABLE | Listed::ROUTINE);
    analyze(sql.as_bytes(), Dialect::default(), &vocabulary).effects
}

#[test]
fn plain_tables_run_no_code() {
    for sql in [
        "select 1",
        "select v, lower(x), y from t v, public.t join only t on a = b where c in (d, e) order by f, g",
        "select (select a, b from t), c from (select d, e from t) f, unnest(g) h union select i, j",
    ] {
        assert_eq!(effects(sql) - Effects::READS_TABLE, Effects::empty(), "{sql}");
    }
}

#[test]
fn routines_views_and_unknown_relations_run_code() {
    for sql in [
        "select visit(1)",
        "call visit(1)",
        "table v",
        "select * from public.\"v\"",
        "select * from t, unknown",
        "select * from t a join t b on f = g, v",
        "select * from (select from t) a, v",
        "select * from ((v cross join t))",
        "select exists (select from only v)",
        "do 'begin perform from t; end'",
    ] {
        let found = effects(sql) - Effects::UNKNOWN - Effects::READS_TABLE;
        assert_eq!(found, Effects::RUNS_CODE, "{sql}");
    }
}

#[test]
fn block_is_probed_only_for_what_it_may_do() {
    for (sql, is_probed) in [
        ("call visit(1)", false),
        ("call leader()", true),
        ("call unknown()", true),
        ("do $$ begin update t set a = 1; end $$", false),
        ("do language plpgsql $$ begin execute 'select 1'; end $$", false),
        ("do $$ begin delete from orders; end $$", true),
        ("do $$ begin set work_mem = 1; end $$", true),
        ("do $$ begin execute q; end $$", true),
        ("do $$ begin perform '\\'; end $$", true),
        ("do 'pass' language plpython3u", true),
        ("do language 'plperl' 'return'", true),
    ] {
        assert_eq!(effects(sql).intersects(Effects::PROBED), is_probed, "{sql}");
    }
}

#[test]
fn dynamic_sql_is_read_only_if_all_of_it_is_known() {
    for (statement, is_probed) in [
        ("execute 'select a from t where b = $1' into n using x", false),
        ("return query execute 'select 1'", false),
        ("for r in execute format('select %L', lower(x)) loop null; end loop", false),
        ("execute 'select pg_advisory_lock(1)'", true),
        ("execute 'listen x'", true),
        ("execute 'execute p'", true),
        ("execute 'select ' || x", true),
        ("execute 'select pg_advisory'\n'_lock(1)'", true),
        ("execute format('select %L', x) || y", true),
        ("execute format('select * from %I', x)", true),
        ("execute format('select %s', x)", true),
        ("execute format('select ''%L''', x)", true),
        ("execute", true),
    ] {
        let routine = analyze_routine(format!("begin {statement}; end").as_bytes(), &vocabulary());
        assert_eq!(routine.effects.intersects(Effects::PROBED), is_probed, "{statement}");
    }
}
