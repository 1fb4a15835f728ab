//! A Parse means what it would directly, though other clients prepared the same text in other circumstances.
//!
//! PostgreSQL may analyse a statement again at any time. So one whose meaning can change is run only straight
//! after its Parse, and is then left for the next client's Parse to meet.

use super::super::program::{Action, Company, Extended, Prepare, Request};
use super::{Theme, filled, query, send};
use rig::Dice;

pub const THEME: Theme = Theme { schema: SCHEMA, logins: &[&[]], scenes: 70, scene };

// The planner folds a call of tenant(), so a plan belongs to the tenant that it was made for.
const SCHEMA: &str = "
    create table staging (place text default 'permanent');
    create function kind(numeric) returns text language sql as $$ select 'numeric' $$;
    create function tenant() returns text immutable language sql as $$ select current_setting('app.tenant', true) $$;
    create table documents as select generate_series(1, 4)::text as owner;
    create view own_documents as select owner from documents where owner = tenant();
    alter table documents enable row level security;
    create policy own on documents using (owner = tenant())";

const NAMES: &[&str] = &["s1", "s2", "s3"];
const STAGE: &str = "insert into staging default values returning place";
const OVERLOADED: &str = "select kind(1)";
const INSTANT: &str = "select extract(epoch from '1970-01-02 00:00'::timestamptz)::int";
const DAY: &str = "select extract(doy from '01/02/2003'::date)::int";
/// Inside a transaction, 'now' is when that began.
const NOW_IS_NEW: &str = "select 'now'::timestamptz >= least(now(), $1)";

const OVERLOADS: &[&str] = &[
    "create or replace function kind(int) returns text language sql as $$ select 'int' $$",
    "drop function if exists kind(int)",
];

fn scene(dice: &mut Dice) -> Vec<Action> {
    match dice.below(16) {
        0..2 => temporary_table(dice),
        2..5 => tenant(dice),
        5..7 => local_time_zone(dice),
        7 => frozen_literal(dice),
        8 => overload(dice),
        9 => execute_by_name(dice),
        10 => vec![Action::Login { parameters: &[], pool_is_full: false }],
        11 => vec![query(dice.pick(&["begin", "commit", "commit", "rollback", "discard all"]))],
        _ => {
            let sql = dice.pick(&[STAGE, OVERLOADED, INSTANT, NOW_IS_NEW, NOW_IS_NEW]);
            vec![prepare(dice, sql)]
        }
    }
}

fn prepare(dice: &mut Dice, sql: &str) -> Action {
    Action::Prepare(statement(dice, sql))
}

fn statement(dice: &mut Dice, sql: &str) -> Prepare {
    let company = dice.pick(&[Company::Alone, Company::Alone, Company::Displaced, Company::FullPool]);
    Prepare { name: dice.pick(NAMES), sql: sql.to_owned(), describe: dice.one_in(3), meanwhile: None, company }
}

/// A backend's first temporary table changes its search path, and so renews its statements. Later ones do not.
fn temporary_table(dice: &mut Dice) -> Vec<Action> {
    vec![
        prepare(dice, STAGE),
        query("create temp table if not exists staging (place text default 'temporary')"),
        prepare(dice, STAGE),
        query(dice.pick(&["discard temp", "drop table pg_temp.staging"])),
    ]
}

fn tenant(dice: &mut Dice) -> Vec<Action> {
    // No policy binds a superuser.
    let (role, sql) = dice.pick(&[("set local role alice;", "table documents"), ("", "table own_documents")]);
    let set = filled(dice, &["set local app.tenant = {n}", "select set_config('app.tenant', '{n}', true)"]);
    vec![query("begin"), query(format!("{role}{set}")), prepare(dice, sql), query("commit")]
}

/// With no Sync before the Parse, no ParameterStatus tells of the zone that it is read in.
fn local_time_zone(dice: &mut Dice) -> Vec<Action> {
    let name = dice.pick(NAMES);
    let run = |statement, sql| {
        let bind = Extended::Bind { portal: "", statement, value: None };
        vec![Extended::Parse(statement, sql), bind, Extended::Execute { portal: "", limit: 0 }]
    };
    let set = filled(dice, &["select set_config('TimeZone', 'Etc/GMT-{n}', true)"]);
    let messages = [vec![Extended::CloseStatement(name)], run("", set), run(name, INSTANT.to_owned())];
    vec![send(Request::Synced(messages.concat()))]
}

/// A literal keeps the meaning that the session's settings gave it at the Parse.
fn frozen_literal(dice: &mut Dice) -> Vec<Action> {
    let (sql, set) = dice.pick(&[(INSTANT, "set time zone {n}"), (DAY, "set datestyle = dmy")]);
    let meanwhile = Some(filled(dice, &[set]));
    vec![Action::Prepare(Prepare { meanwhile, ..statement(dice, sql) }), prepare(dice, sql), query("reset all")]
}

fn overload(dice: &mut Dice) -> Vec<Action> {
    vec![prepare(dice, OVERLOADED), Action::Migrate(filled(dice, OVERLOADS)), prepare(dice, OVERLOADED)]
}

/// `kept` outlives its scene, so nothing may change its meaning or its columns.
fn execute_by_name(dice: &mut Dice) -> Vec<Action> {
    let sql = filled(dice, &["select {n} as n, 'text' as t"]);
    vec![
        Action::Prepare(Prepare { name: "kept", ..statement(dice, &sql) }),
        Action::Prepare(Prepare { describe: true, ..statement(dice, "execute kept") }),
    ]
}
