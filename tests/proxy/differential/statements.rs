//! The SQL that programs are made of. None of it blocks, and its answers depend on no clock or pid.
//!
//! `{key}` is a key that clients compete for, `{own}` one that only this client uses, `{n}` a small
//! number, and `{name}` the name of a protocol-level statement.

pub const SCHEMA: &str = "
    create table plain (n int);
    create table shape as select 1 as a;
    create function grab(k bigint) returns bool language plpgsql as 'begin return pg_try_advisory_lock(k); end';
    create function nested(k bigint) returns bool return grab(k);
    create function release(k bigint) returns bool language sql as 'select pg_advisory_unlock(k)';
    create function chameleon(k bigint) returns bool language plpgsql as 'begin return false; end';
    create function run(q text) returns void language plpgsql as 'begin execute q; end';
    create function tune(v text) returns text return set_config('app.tenant', v, false);
    create procedure claim(k bigint) language plpgsql as 'begin perform grab(k); end';
    create view leader as select pg_try_advisory_lock(1) as elected;
    create table guarded (n int);
    create function guard() returns trigger language plpgsql as 'begin perform grab(new.n); return new; end';
    create trigger guard before insert on guarded for each row execute function guard();
    create schema other; grant usage on schema other to public;
    create view public.place as select 'public'::text; create view other.place as select 'other'::text";

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Locks,
    Settings,
    Statements,
    Channels,
    PinnedState,
}

impl Topic {
    /// Statements that change this kind of state, and statements that show it.
    pub fn sql(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Topic::Locks => (LOCKS, SHOW_LOCKS),
            Topic::Settings => (SETTINGS, SHOW_SETTINGS),
            Topic::Statements => (STATEMENTS, SHOW_STATEMENTS),
            Topic::Channels => (CHANNELS, SHOW_CHANNELS),
            Topic::PinnedState => (PINNED_STATE, SHOW_PINNED_STATE),
        }
    }
}

pub const CONTROL: &[&str] = &[
    "begin",
    "begin",
    "start transaction",
    "commit",
    "commit",
    "rollback",
    "commit and chain",
    "savepoint s",
    "rollback to s",
    "release s",
    "select 1 / (count(*) * 0) from plain",
    "selec",
    "",
    "insert into plain values ({n})",
    "select count(*), sum(n) from plain",
    "copy (select count(*) from plain) to stdout",
    "discard all",
    "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;",
];

pub const BLOCKING: &[&str] = &[
    "select pg_advisory_lock({key})",
    "select pg_advisory_lock_shared({key})",
    "select pg_advisory_xact_lock({key})",
    "select pg_advisory_lock({own}), pg_advisory_lock({key})",
    "select pg_advisory_lock(generate_series(1, 3))",
    "do $$ begin perform pg_advisory_lock({own}); perform pg_advisory_lock({key});
     exception when others then perform pg_advisory_unlock_all(); end $$",
];

pub const MIGRATIONS: &[&str] = &[
    "alter table public.shape add c{n} int default {n}",
    "create or replace function public.chameleon(k bigint) returns bool language plpgsql as 'begin return grab(k); end'",
    "create or replace trigger guard before insert on public.plain for each row execute function public.guard()",
    "drop trigger if exists guard on public.plain",
];

const LOCKS: &[&str] = &[
    "select pg_try_advisory_lock({key})",
    "SELECT pg_catalog.pg_try_advisory_lock({key}) AS ok;",
    "select pg_try_advisory_lock_shared({key})",
    "select pg_try_advisory_lock({key}, -1)",
    "select pg_try_advisory_xact_lock({key})",
    "select pg_advisory_lock({own})",
    "select pg_advisory_lock(nullif({own}, {own}))",
    "select ({own}::bigint).pg_advisory_lock",
    r#"select U&"pg\005ftry_advisory_lock" /* ' */ ({key})"#,
    r"select E'\'', $q$'$q$, pg_try_advisory_lock({key}) -- '",
    "select 'pg_advisory_lock({key})' -- pg_advisory_lock(1)",
    "select not pg_try_advisory_lock({key})",
    "select pg_try_advisory_lock(generate_series(1, {key}))",
    "select pg_try_advisory_lock({key} / generate_series(1, 0, -1))",
    "select query_to_xml('select pg_try_advi' || 'sory_lock({key})', true, true, '')",
    "do $$ begin perform pg_try_advisory_lock({key}); end $$",
    "select nested({key})",
    "select chameleon({key})",
    "select run('select gr' || 'ab({key})')",
    "call claim({key})",
    "table leader",
    "insert into guarded values ({key})",
    "select pg_advisory_unlock({key})",
    "select pg_advisory_unlock({key})",
    "select pg_advisory_unlock({key})",
    "select pg_advisory_unlock({own})",
    "select pg_advisory_unlock({own})",
    "select pg_advisory_unlock_shared({key})",
    "select pg_advisory_unlock({key}, -1)",
    "select release({key})",
    "select pg_advisory_unlock_all()",
    "select pg_advisory_unlock_all()",
];

const SHOW_LOCKS: &[&str] = &["select classid, objid, mode from pg_locks
    where locktype = 'advisory' and pid = pg_backend_pid() order by 1, 2, 3"];

const SETTINGS: &[&str] = &[
    "set work_mem = '1{n}MB'",
    "SET SESSION \"work_mem\" TO 'lots'",
    "set local work_mem = '2{n}MB'",
    "set work_mem to default",
    "reset work_mem",
    "reset all",
    "select set_config('work_mem', '3{n}MB', false)",
    "select set_config('work_mem', '4{n}MB', true)",
    "select run('set work' || '_mem = 500{n}')",
    "set app.tenant = 'o''{n}'",
    "select set_config('app.tenant', {n}::text, false)",
    "select tune('t{n}')",
    "reset app.tenant",
    "set search_path = other, public",
    "set schema 'public'",
    "reset search_path",
    "set time zone {n}",
    "set time zone local",
    "set datestyle = german",
    "set names 'latin1'",
    "set application_name = 'app {n}'",
    "set standard_conforming_strings = off",
    "set session characteristics as transaction isolation level repeatable read",
    "set default_transaction_read_only = on",
    "set role alice",
    "set local role bob",
    "set role none",
    "reset role",
    "set session authorization bob",
    "reset session authorization",
];

// A custom setting that was once set on a backend reads '' rather than NULL, as the docs say.
const SHOW_SETTINGS: &[&str] = &[
    "select current_setting('work_mem'), coalesce(current_setting('app.tenant', true), ''), current_user,
        session_user, current_setting('search_path'), current_setting('default_transaction_isolation')",
    "select current_setting('work_mem'), current_user, to_timestamp(0), current_setting('application_name')",
    "table place",
];

const STATEMENTS: &[&str] = &[
    "deallocate {name}",
    "deallocate prepare {name}",
    "deallocate all",
    "prepare q as select {n}",
    "deallocate q",
    "set search_path = other, public",
    "reset search_path",
];

const SHOW_STATEMENTS: &[&str] =
    &["select {n}", "select {n}", "table shape", "table place", "select generate_series(1, {n})", "execute q"];

const CHANNELS: &[&str] = &[
    "listen c{key}",
    "listen c{key}",
    "listen c{key}",
    "select run('lis' || 'ten c{key}')",
    "unlisten c{key}",
    "select run('unlis' || 'ten c{key}')",
    "unlisten *",
    "notify c{key}, '{own} {n}'",
    "select pg_notify('c' || generate_series(1, 3), '{own} {n}')",
    "select pg_notify('c' || generate_series(1, 3), '{own} {n}')",
];

const SHOW_CHANNELS: &[&str] = &["select pg_listening_channels() order by 1", "select {n}"];

const PINNED_STATE: &[&str] = &[
    "create temp table mine as select {n} as n",
    "create temp table brief (n int) on commit drop",
    "drop table mine",
    "discard temp",
    "declare c cursor with hold for select generate_series(1, 9)",
    "close c",
    "close all",
];

const SHOW_PINNED_STATE: &[&str] = &["select to_regclass('mine') is null", "table mine", "fetch c"];
