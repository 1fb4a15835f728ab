//! Verdicts for the spellings that PostgreSQL accepts.

mod code;
mod commands;
mod effects;

use proptest::prelude::*;

use super::*;
use crate::wire::request::Parameter;

fn vocabulary() -> Vocabulary {
    let mut vocabulary = Vocabulary::default();
    for name in
        "values in count lower hashtext hashtextextended cast unnest generate_series varchar conflict".split(' ')
    {
        vocabulary.vouch(name.as_bytes());
    }
    vocabulary.watch(b"leader", &Watch::always(Effects::LOCKS));
    vocabulary.watch(b"orders", &Watch { on_write: Effects::LOCKS, ..Watch::default() });
    vocabulary.watch(b"documents", &Watch::always(Effects::FOLDS | Effects::READS_CUSTOM));
    vocabulary.watch(b"connect", &Watch::always(Effects::PERMANENT));
    vocabulary.watch(b"remote", &Watch { on_write: Effects::PERMANENT, ..Watch::default() });
    vocabulary.watch(b"scratch", &Watch::always(Effects::DDL | Effects::TEMP | Effects::CREATES_TEMP));
    vocabulary.watch(b"cast", &Watch::always(Effects::LOCKS));
    vocabulary.reserve(b"cast");
    vocabulary
}

fn verdict(sql: &str) -> Verdict {
    analyze(sql.as_bytes(), Dialect::default(), &vocabulary())
}

fn probed(sql: &str) -> Effects {
    verdict(sql).effects & Effects::PROBED
}

fn settings(sql: &str) -> Vec<String> {
    let details = verdict(sql).details.unwrap_or_default();
    details.settings.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect()
}

#[test]
fn ordinary_statements_are_inert() {
    for sql in [
        "",
        "select 'pg_advisory_lock(1)' -- pg_advisory_lock(2)",
        "select /* a /* pg_advisory_lock(1) */ leader */ 1",
        "select $a$ $$ leader $a$, E'\\' leader', 'it''s leader'",
        "select \"PG_ADVISORY_LOCK\", a$leader$ from orders",
        "update t set a = lower(b) where c in (1, 2)",
        "insert into s.fresh (a) values (1) on conflict (a) do update set a = 2",
        "with a(x) as (select 1), b(y) as (select 2) select * from unnest(z) u(v), a as c(d)",
        "begin; set local work_mem = '1MB'; select set_config('app.x', $1, true), pg_advisory_xact_lock(1); commit",
        "set transaction isolation level serializable; set constraints all deferred",
        "select cast(a as varchar(3)), comment, temp, listen from t",
        "select e'a'\n'\\' leader'",
    ] {
        assert_eq!(probed(sql), Effects::empty(), "{sql}");
    }
}

#[test]
fn every_spelling_of_a_lock_is_found() {
    for sql in [
        "SELECT PG_Advisory_Lock/**/(1), 2",
        "select (7::bigint).pg_advisory_lock",
        "select \"pg_advisory_lock\"(1), 2",
        "select U&\"pg\\005fadvisory\\+00005Flock\"(1), 2",
        "select U&\"pg!005fadvisory_lock\" uescape '!' (1)",
        "select '\\', pg_advisory_lock(1) --'",
        "select 1 --\r, pg_advisory_lock(1)",
        "select $1$a, pg_advisory_lock(1)",
        "select * from Leader",
        "delete from orders",
        "select public.cast(1)",
        "select nobody_knows(1)",
        "select distinct on (a) nobody_knows(1)",
        "select query_to_xml('select 1', true, true, '')",
        "do 'begin perform leader(); end'",
        "call p()",
        "explain analyze execute p",
    ] {
        assert!(probed(sql).contains(Effects::LOCKS), "{sql}");
    }
}

#[test]
fn the_dialect_decides_where_a_string_ends() {
    let locks = |sql: &[u8], dialect| analyze(sql, dialect, &vocabulary()).effects.contains(Effects::LOCKS);
    let off = Dialect::new(b"off", b"UTF8", b"UTF8");
    assert!(locks(b"select '\\'', leader --'", off));
    assert!(!locks(b"select '\\'', leader --'", Dialect::default()));
    let sjis = Dialect::new(b"on", b"SJIS", b"UTF8");
    assert!(locks(b"select E'\x95\\', leader --'", sjis));
    assert!(!locks(b"select E'\xb1\\', leader --'", sjis));
    assert!(locks(b"select '\\'", Dialect::UNKNOWN));
    assert!(!locks(b"select 'leader'", Dialect::UNKNOWN));
}

#[test]
fn only_a_statement_that_is_one_call_is_counted() {
    for sql in [
        "select pg_advisory_lock(1)",
        "SELECT pg_catalog.pg_try_advisory_lock(hashtext($1)) AS ok;",
        "select pg_advisory_unlock_shared(1, 2) \"done\" /* why */",
    ] {
        assert!(verdict(sql).counted_call().is_some(), "{sql}");
    }
    for sql in [
        "select pg_try_advisory_lock(1) isnull",
        "select not pg_try_advisory_lock(1)",
        "select pg_try_advisory_lock(1)::text",
        "select pg_advisory_lock(1) from t",
        "select pg_advisory_lock(1), 2",
        "select pg_advisory_lock(1); select 1",
        "select 1; select pg_advisory_lock(1)",
        "select other.pg_advisory_lock(1)",
        "select pg_advisory_lock((select 1 from leader))",
        "select pg_advisory_lock(pg_try_advisory_lock(1)::int)",
        "select pg_advisory_xact_lock(1)",
    ] {
        assert!(verdict(sql).counted_call().is_none(), "{sql}");
    }
}

#[test]
fn keys_are_read_as_the_application_wrote_them() {
    let call = |sql, parameters: &[Parameter<'_>]| verdict(sql).lone_call().unwrap().resolve(parameters, true);
    assert_eq!(call("select pg_advisory_lock(-5)", &[]).key, Some(Key::Single(-5)));
    assert_eq!(
        call("select pg_advisory_lock(cast('9' as int), $1::int4)", &[Parameter::Text(b"2")]).key,
        Some(Key::Pair(9, 2))
    );
    assert_eq!(call("select pg_advisory_lock($1)", &[Parameter::Binary(&[255; 8])]).key, Some(Key::Single(-1)));
    assert_eq!(call("select pg_advisory_lock(1 + 1::int)", &[]).key, None);
    assert_eq!(call("select pg_advisory_lock(hashtext('it''s'))", &[]).name.as_deref(), Some(&b"it's"[..]));
}

/// The values are PostgreSQL's.
#[test]
fn names_hash_as_on_the_server() {
    let text = "a name longer than one block é".as_bytes();
    assert_eq!(hashtext::hashtext(b"nightly"), 2091003772);
    assert_eq!(hashtext::hashtext(b"elevenbytes"), -353398116);
    assert_eq!(hashtext::hashtextextended(text, 0), 4719127320390547581);
    assert_eq!(hashtext::hashtextextended(text, -7), 7529726553378136408);
}

#[test]
fn special_spellings_name_their_settings() {
    for (sql, name) in [
        ("SET TIME ZONE 'UTC'", "timezone"),
        ("set session names 'LATIN1'", "client_encoding"),
        ("set schema 'a'", "search_path"),
        ("set role admin", "role"),
        ("set session session authorization x", "session_authorization"),
        ("set session authorization default", "session_authorization"),
        ("set xml option document", "xmloption"),
        ("set local.a = 1", "local.a"),
        ("set session \"App\".Tenant to 1", "app.tenant"),
        ("reset time zone", "timezone"),
        ("select pg_catalog.set_config('A.b', 'x', false)", "a.b"),
        ("do $$ begin execute 'set app.x = 1'; perform 1 from s.t; end $$", "app.x"),
    ] {
        assert_eq!(settings(sql), [name], "{sql}");
    }
    assert_eq!(settings("set session characteristics as transaction read only").len(), 3);
}

#[test]
fn resets_know_where_their_statement_ends() {
    let details = verdict(";select 1; reset all ; set local a to default").details.unwrap();
    let found: Vec<_> =
        details.resets.iter().map(|reset| (reset.name.is_some(), reset.local, reset.index, reset.end)).collect();
    assert_eq!(found, [(false, false, 1, 21), (true, true, 2, 45)]);
}

#[test]
fn a_drivers_reset_is_recognised() {
    let asyncpg = verdict("SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;");
    assert_eq!(asyncpg.command(), Some(&Command::Cleanup { unlocks_all: true, resets_all: true }));
    assert_eq!(verdict("select pg_advisory_lock(1); reset all").command(), None);
    assert_eq!(verdict("deallocate prepare \"A\"").command(), Some(&Command::Deallocate(b"A".as_slice().into())));
}

#[test]
fn only_ddl_that_can_open_a_route_makes_the_snapshot_stale() {
    let reshapes = |sql| verdict(sql).effects.contains(Effects::RESHAPES);
    for sql in [
        "create function f() returns int language sql as 'select 1'",
        "create view v as select 1",
        "create table t (a bool default pg_try_advisory_lock(1))",
        "alter table orders rename to sales",
        "create table t (a int check (unknown(a)))",
        "do $$ begin execute 'create view v as select 1'; end $$",
    ] {
        assert!(reshapes(sql), "{sql}");
    }
    for sql in [
        "create temp table t as select * from leader",
        "create index on t using btree (a)",
        "drop view leader",
        "truncate orders",
        "vacuum",
        "do $$ begin create temp table t (); end $$",
    ] {
        assert!(!reshapes(sql), "{sql}");
    }
}

#[test]
fn a_routine_is_read_past_its_control_words_and_into_its_strings() {
    let routine = |body: &str| analyze_routine(body.as_bytes(), &Vocabulary::default());
    assert_eq!(
        routine("begin new.at := now(); update t set a = 1; return new; end").effects & Effects::PROBED,
        Effects::empty()
    );
    assert!(routine("begin if a then listen x; end if; end").effects.contains(Effects::LISTEN));
    assert!(routine("begin return query execute q; end").effects.contains(Effects::OPAQUE));
    assert!(routine("select crosstab('select pg_advisory_lock(1)')").effects.contains(Effects::LOCKS));
    assert_eq!(routine("begin set app.x = 1; end").settings, [b"app.x".as_slice().into()]);
    assert!(routine("select Claim(1)").mentions.contains(&NameHash::of(b"claim")));
}

#[test]
fn a_remembered_start_does_not_hide_what_follows_it() {
    let (mut memo, vocabulary) = (Memo::default(), vocabulary());
    let columns = "t.some_column as alias, ".repeat(20);
    for (end, is_suspect) in [
        ("1 from lead", false),
        ("1 from leader", true),
        ("1 from t", false),
        ("unknown(1)", true),
        ("1 from t", false),
    ] {
        let verdict = memo.analyze(format!("select {columns}{end}").as_bytes(), Dialect::default(), &vocabulary, 1);
        assert_eq!(verdict.effects.contains(Effects::LOCKS), is_suspect, "{end}");
    }
    let mut newer = vocabulary.clone();
    newer.watch(b"some_column", &Watch::always(Effects::LOCKS));
    let verdict = memo.analyze(format!("select {columns}1 from t").as_bytes(), Dialect::default(), &newer, 2);
    assert!(verdict.effects.contains(Effects::LOCKS));
}

fn in_pieces(text: &[u8], size: usize, dialect: Dialect, vocabulary: &Vocabulary) -> (Verdict, usize) {
    let (mut analyzer, mut used, mut most_kept) = (Analyzer::new(dialect), 0, 0);
    for end in (size..text.len()).step_by(size) {
        used += analyzer.feed(&text[used..end], false, vocabulary);
        most_kept = most_kept.max(end - used);
    }
    analyzer.feed(&text[used..], true, vocabulary);
    (analyzer.finish(vocabulary), most_kept)
}

#[test]
fn long_constructs_are_not_kept() {
    let filler = "x'' \\\\ $ * ".repeat(20_000);
    for (open, close) in [("'", "'"), ("e'", "'"), ("$tag$", "$tag$"), ("/* /*", "*/ */"), ("--", "\n")] {
        let text = format!("select {open}{filler} pg_temp {close}, leader");
        let (verdict, most_kept) = in_pieces(text.as_bytes(), 997, Dialect::default(), &vocabulary());
        assert_eq!(verdict.effects - Effects::FOLDS, Effects::LOCKS, "{open}");
        assert!(most_kept <= 1024, "{open}: {most_kept}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_verdict_does_not_depend_on_where_reads_end(
        parts in prop::collection::vec(prop::sample::select(vec![
            &b"select "[..], b"leader", b"pg_advisory_lock", b"set_config", b"set ", b"reset all", b"current_setting", b"show ", b"now", b"(", b")", b";", b",", b" ", b"\n",
            b"'", b"e'", b"u&", b"\"", b"\\", b"$", b"$a$", b"$1", b"-", b"/", b"*", b"1", b".", b"\x95", b"\xb1",
        ]), 0..24),
        size in 1..9usize,
        (strings, encoding) in (prop::sample::select(&["on", "off"][..]), prop::sample::select(&["UTF8", "SJIS", "GBK"][..])),
    ) {
        let (text, vocabulary) = (parts.concat(), vocabulary());
        let dialect = Dialect::new(strings.as_bytes(), encoding.as_bytes(), b"UTF8");
        prop_assert_eq!(in_pieces(&text, size, dialect, &vocabulary).0, analyze(&text, dialect, &vocabulary));
    }
}
