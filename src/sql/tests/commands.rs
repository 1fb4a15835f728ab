//! The commands and the names that a verdict lists.

use super::*;

fn details(sql: &str) -> Details {
    verdict(sql).details.as_deref().cloned().unwrap_or_default()
}

fn joined(names: &[Box<[u8]>]) -> String {
    String::from_utf8(names.join(&b' ')).unwrap()
}

#[test]
fn only_names_that_are_certainly_set_are_defined() {
    for (sql, names) in [
        ("set A.b = 1; set local c.d = 1; reset e.f; set work_mem = 1", "a.b c.d e.f"),
        ("select set_config('A.b', 'c.d', true), current_setting('e.f')", "a.b"),
        ("select set_config(k, v, true) from t", "?"),
        ("do $$ begin set local a.b = 1; perform 'c.d'; execute 'set e.f = 1'; end $$", "a.b e.f"),
        ("set a.b = 1; create view v as select set_config('c.d', '', true)", "a.b"),
        ("select set_config($1, $2, true)", ""),
    ] {
        assert_eq!(joined(&details(sql).defines), names, "{sql}");
    }
    let many: String = (0..1001).map(|n| format!("set local a.b{n} = 1;")).collect();
    assert!(details(&many).defines.contains(&UNKNOWN_SETTING.into()));
    let call = SettingCall { name: Argument::Parameter(1), value: Argument::Parameter(2), is_local: true };
    assert_eq!(details("select set_config($1, $2, true), set_config('a.b', $2, true)").setting_calls, [call]);
}

#[test]
fn names_are_those_that_the_server_keeps() {
    let long = "x".repeat(70);
    assert_eq!(settings(&format!("set a.{long}.b = 1")), [format!("a.{}.b", &long[..63])]);
    assert_eq!(settings("set a.b.c.d.e.f.g.h to 1"), ["a.b.c.d.e.f.g.h"]);
    assert_eq!(
        settings("set sort_mem = 1; select set_config('Vacuum_Mem', '1', false)"),
        ["work_mem", "maintenance_work_mem"]
    );
}

#[test]
fn only_fractions_are_kept_of_values() {
    for (value, number) in [
        ("0.3333334", "0.3333334"),
        ("-.05", "-.05"),
        ("1.5E-3", "1.5e-3"),
        ("' 2.5 '", "2.5"),
        ("12", ""),
        ("1.5e3", ""),
        ("'nan'", ""),
        ("'secret'", ""),
        ("1.5, 2", ""),
    ] {
        let numbers: Vec<_> = details(&format!("set a.b = {value}")).numbers.into_iter().map(|pair| pair.1).collect();
        assert_eq!(joined(&numbers), number, "{value}");
    }
    assert_eq!(
        details("do $$ begin perform set_config('a', '0.5', false); set local b = 0.5; end $$").numbers.len(),
        1
    );
}

#[test]
fn text_that_only_sets_values_is_recognised() {
    for sql in ["set a = 1", "set session a.b to 'x'; set time zone 'UTC'; set role r;"] {
        assert_eq!(details(sql).command, Some(Command::Set), "{sql}");
    }
    for sql in [
        "set a to default",
        "set local a = 1",
        "set a from current",
        "set time zone local",
        "set transaction read only",
        "set seed = 1",
        "set a = 1; select 1",
        "set a = 1; reset b",
    ] {
        assert_eq!(details(sql).command, None, "{sql}");
    }
}

#[test]
fn a_lone_signal_is_recognised() {
    let signal = |terminates, pid| Some(Command::Signal { terminates, pid });
    assert_eq!(details("SELECT pg_cancel_backend($1::int);").command, signal(false, Argument::Parameter(1)));
    assert_eq!(
        details("select pg_catalog.pg_terminate_backend(7, 100) as ok").command,
        signal(true, Argument::Number(7))
    );
    for sql in ["select pg_cancel_backend(pid)", "select pg_cancel_backend(1 + 1)", "select pg_cancel_backend(1), 2"] {
        assert_eq!(verdict(sql), Verdict::default(), "{sql}");
    }
}

#[test]
fn a_database_that_must_be_empty_is_named() {
    for (sql, name) in [
        ("drop database if exists \"A\" with (force)", "A"),
        ("DROP DATABASE A", "a"),
        ("alter database a rename to b", "a b"),
        ("alter database a set tablespace t", "a"),
        ("alter database a set work_mem = 1", ""),
        ("create database a", "template1 a"),
        ("create database a template default", "template1 a"),
        ("create database a with owner = template connection limit = -1 encoding = 'UTF8' template = 'B'", "B a"),
    ] {
        assert_eq!(joined(&details(sql).vacates), name, "{sql}");
    }
}
