//! A listener gets each notification on its channels once, in order and in its encoding, however it came to listen.
//!
//! LATIN1 can hold all the text here, since PostgreSQL may end a listener for which it cannot convert a payload.

use super::super::program::{Action, Extended, Parameters, Request};
use super::{Theme, query, send};
use rig::Dice;

pub const THEME: Theme = Theme { schema: SCHEMA, logins: LOGINS, scenes: 60, scene };

const SCHEMA: &str = r#"
    create table channels as select unnest(array['jobs', 'Jobs', 'café', 'it''s "a\b"', rpad('', 63, 'long')]) as name;
    create function announce(channel text, payload text) returns void language plpgsql
        as 'begin perform pg_notify(channel, payload); end';
    create function subscribe() returns void language plpgsql as 'begin listen jobs; end';
    create function unsubscribe() returns void language sql as 'unlisten jobs';
    create function subscriptions() returns text return (select string_agg(c, ',' order by c) from pg_listening_channels() c);
    create view listening as select pg_listening_channels() order by 1;
    create function run(q text) returns void language plpgsql as 'begin execute q; end';
    create procedure visit(payload text) language plpgsql as $$ begin
        listen jobs; perform pg_notify('jobs', payload); commit; unlisten jobs; rollback; notify jobs, 'left'; end $$;

    create function post() returns trigger language plpgsql
        as 'begin perform pg_notify(new.channel, new.payload); return new; end';
    create table posts (channel text, payload text);
    create trigger post after insert on posts for each row execute function post();
    create table late_posts (like posts);
    create constraint trigger post after insert on late_posts initially deferred for each row execute function post();
    create function enrol() returns trigger language plpgsql
        as 'begin if new.joins then listen jobs; else unlisten jobs; end if; return new; end';
    create table members (joins bool);
    create trigger enrol before insert on members for each row execute function enrol();
    create table late_members (like members);
    create constraint trigger enrol after insert on late_members initially deferred for each row execute function enrol();
    create table ruled (n int);
    create rule ring as on insert to ruled do also notify jobs;
    create table plain (n int);
    create table doomed (n int unique initially deferred)"#;

const LOGINS: &[Parameters] = &[&[], &[], &[("client_encoding", "LATIN1")], &[("user", "alice")]];

/// Each as an identifier and as a string. Most are one channel, so that clients meet on it.
const CHANNELS: &[(&str, &str)] = &[
    ("jobs", "jobs"),
    ("jobs", "jobs"),
    ("JOBS", "jobs"),
    (r#""jobs""#, "jobs"),
    (r#""Jobs""#, "Jobs"),
    ("café", "café"),
    (r#"U&"caf\00e9""#, "café"),
    (r#""it's ""a\b""""#, r#"it''s "a\b""#),
    // An identifier is cut to 63 bytes.
    (
        "longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong",
        "longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglon",
    ),
];

/// These can also stand in a `DO`, or in dynamic SQL.
const COMMANDS: &[&str] = &[
    "listen {channel}",
    "listen {channel}",
    "listen {channel}",
    "LISTEN /* ; */ {channel}",
    "unlisten {channel}",
    "unlisten {channel}",
    "unlisten *",
    "notify {channel}, '{payload}'",
];

const BROADCAST: &str = "select pg_notify(name, '{payload}') from channels";

const NOTIFICATIONS: &[&str] = &[
    BROADCAST,
    BROADCAST,
    "notify {channel}, '{payload}'",
    "notify {channel}",
    "select pg_notify('{text}', '{payload}')",
    // A transaction sends equal ones once.
    "select pg_notify('{text}', '{payload}' || n % 2) from generate_series(1, 3) n",
    "select announce('{text}', '{payload}')",
    "insert into posts values ('{text}', '{payload}')",
    "insert into late_posts values ('{text}', '{payload}')",
    "insert into ruled values (1)",
];

const HIDDEN_CHANGES: &[&str] = &[
    "select subscribe()",
    "select unsubscribe()",
    "insert into members values (true)",
    "insert into members values (false)",
    "insert into late_members values (true)",
    "insert into late_members values (false)",
];

const SHOW: &[&str] = &[
    "select pg_listening_channels()",
    "select * from pg_catalog.pg_listening_channels() order by 1",
    "select subscriptions()",
    "table listening",
];

const WORK: &[&str] = &["select 1", "insert into plain values (1)", "select count(*) from channels"];

/// The last fails only at the commit.
const FAILURES: &[&str] = &["select 1 / 0", "select pg_notify('', '')", "insert into doomed values (1), (1)"];

/// A listener keeps its backend while it has one of these, and goes on listening when it lets go.
const PINS: &[&str] = &[
    "select pg_try_advisory_lock(1)",
    "select pg_try_advisory_lock_shared(2)",
    "select pg_advisory_unlock(1)",
    "select pg_advisory_unlock_all()",
    "select pg_advisory_unlock_all()",
    "create temp table if not exists mine (n int)",
    "drop table if exists mine",
    "discard temp",
];

const ENCODINGS: &[&str] = &[
    "set client_encoding = latin1",
    "set names 'utf8'",
    "set local client_encoding = latin1",
    "select set_config('client_encoding', 'latin1', false)",
    "reset client_encoding",
];

/// Neither runs in a transaction block.
const LONE: &[&str] = &["discard all", "call visit('{payload}')"];

const NAMES: &[&str] = &["s1", "s2"];

fn scene(dice: &mut Dice) -> Vec<Action> {
    let mut actions = match dice.below(24) {
        0..4 => vec![query(filled(dice, &["listen {channel}"]))],
        4..8 => vec![send(request(dice))],
        8..10 => vec![query(several(dice, statement).join("\n;"))],
        10..12 => vec![pipeline(dice)],
        12..17 => transaction(dice),
        17..19 => prepared(dice),
        19 => vec![send(Request::Synced(run(dice.pick(NAMES), None)))],
        20 => vec![query(filled(dice, LONE))],
        21 if dice.one_in(2) => vec![Action::Login { parameters: dice.pick(LOGINS), pool_is_full: false }],
        21 => vec![Action::Reconnect { crash: dice.one_in(2) }],
        _ => vec![query("commit")],
    };
    // This shows what the scene did to the client's channels, on whichever backend comes next.
    if dice.one_in(2) {
        actions.extend(dice.one_in(2).then_some(Action::Shuffle));
        actions.push(outside(dice));
        actions.extend(dice.one_in(2).then(|| query(dice.pick(WORK))));
    }
    actions
}

fn statement(dice: &mut Dice) -> String {
    match dice.below(20) {
        0..5 => filled(dice, COMMANDS),
        5..7 => wrapped_command(dice),
        7..9 => filled(dice, HIDDEN_CHANGES),
        9..13 => filled(dice, NOTIFICATIONS),
        13..15 => filled(dice, SHOW),
        15..17 => filled(dice, PINS),
        17 => filled(dice, ENCODINGS),
        18 if dice.one_in(2) => filled(dice, FAILURES),
        _ => filled(dice, WORK),
    }
}

fn wrapped_command(dice: &mut Dice) -> String {
    let command = filled(dice, COMMANDS);
    let (head, tail) = command.split_at(3);
    match dice.below(5) {
        0 | 1 => format!("do $$ begin {command}; end $$"),
        2 => format!("do $$ begin {command}; perform 1 / 0; exception when others then null; end $$"),
        3 => format!("select run($q${command}$q$)"),
        _ => format!("select run('{head}' || $q${tail}$q$)"),
    }
}

fn request(dice: &mut Dice) -> Request {
    let sql = statement(dice);
    in_either_protocol(dice, sql)
}

fn in_either_protocol(dice: &mut Dice, sql: String) -> Request {
    if dice.one_in(3) { Request::Synced(unnamed(sql)) } else { Request::Query(sql) }
}

fn pipeline(dice: &mut Dice) -> Action {
    let requests = several(dice, |dice| match dice.below(8) {
        0 | 1 => Request::Synced(several(dice, statement).into_iter().flat_map(unnamed).collect()),
        2 => Request::Query(format!("begin\n;{}\n;{}", statement(dice), dice.pick(&["commit", "rollback"]))),
        3 if dice.one_in(2) => Request::Query(filled(dice, LONE)),
        _ => request(dice),
    });
    Action::Send { requests, split: dice.one_in(8).then(|| dice.roll()) }
}

fn transaction(dice: &mut Dice) -> Vec<Action> {
    let mut actions = vec![query(dice.pick(&["begin", "begin", "begin isolation level repeatable read"]))];
    // After this, the proxy can no longer prepare the backend in a transaction of its own.
    actions.extend(dice.one_in(2).then(|| query(dice.pick(WORK))));
    for _ in 0..1 + dice.below(4) {
        match dice.below(10) {
            0 | 1 => actions.push(outside(dice)),
            2 | 3 => actions.extend(savepoint(dice)),
            4 if dice.one_in(2) => actions.push(query(dice.pick(&["commit and chain", "commit\n;begin"]))),
            _ => actions.push(send(request(dice))),
        }
    }
    match dice.below(10) {
        // It stays open, while the other clients go on.
        0 => {}
        1 => actions.extend([query(dice.pick(FAILURES)), query("commit")]),
        2 | 3 => actions.push(query("rollback")),
        4 => actions.push(query(format!("commit\n;{}", statement(dice)))),
        _ => actions.push(send(in_either_protocol(dice, "commit".to_owned()))),
    }
    actions
}

fn savepoint(dice: &mut Dice) -> Vec<Action> {
    let end = dice.pick::<&[&str]>(&[&["release s"], &["rollback to s"], &["select 1 / 0", "rollback to s"]]);
    [query("savepoint s"), send(request(dice))].into_iter().chain(end.iter().copied().map(query)).collect()
}

/// The statement runs on another backend than the one that parsed it, and stays for later scenes.
fn prepared(dice: &mut Dice) -> Vec<Action> {
    let name = dice.pick(NAMES);
    let (sql, value) = match dice.below(4) {
        0 => (filled(dice, &["select pg_notify('{text}', $1)"]), Some(filled(dice, &["{payload}"]))),
        1 => (filled(dice, COMMANDS), None),
        _ => (statement(dice), None),
    };
    let parse = vec![Extended::CloseStatement(name), Extended::Parse(name, sql)];
    let messages = run(name, value);
    let call = if dice.one_in(4) { Action::Flush { messages, vanish: false } } else { send(Request::Synced(messages)) };
    vec![send(Request::Synced(parse)), Action::Shuffle, call]
}

fn unnamed(sql: String) -> Vec<Extended> {
    [vec![Extended::Parse("", sql)], run("", None)].concat()
}

fn run(statement: &'static str, value: Option<String>) -> Vec<Extended> {
    vec![Extended::Bind { portal: "", statement, value }, Extended::Execute { portal: "", limit: 0 }]
}

fn outside(dice: &mut Dice) -> Action {
    Action::Outside(filled(dice, &[BROADCAST]))
}

fn several<T>(dice: &mut Dice, make: fn(&mut Dice) -> T) -> Vec<T> {
    (0..2 + dice.below(3)).map(|_| make(dice)).collect()
}

/// Payloads seldom repeat, so that one which is lost, doubled or out of order shows.
fn filled(dice: &mut Dice, templates: &[&str]) -> String {
    let (channel, text) = dice.pick(CHANNELS);
    let payload = format!("{}{}", dice.pick(&["", "größe "]), dice.below(1000));
    dice.pick(templates).replace("{channel}", channel).replace("{text}", text).replace("{payload}", &payload)
}
