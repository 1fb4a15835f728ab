//! A client keeps the defaults of its login and the values that it chose, even those that equalled a default.

use super::super::program::{Action, Parameters};
use super::{Theme, filled, query};
use rig::Dice;

pub const THEME: Theme = Theme { schema: SCHEMA, logins: LOGINS, scenes: 60, scene };

const SCHEMA: &str = "
    create function tidy() returns void language plpgsql
        as 'begin reset search_path; reset work_mem; reset statement_timeout; reset timezone; end'";

const LOGINS: &[Parameters] = &[
    &[],
    // The server's own defaults.
    &[("TimeZone", "UTC"), ("options", "-c work_mem=4MB -c statement_timeout=0")],
    &[("options", "-c search_path=tenant -c statement_timeout=5min")],
    &[("TimeZone", "Asia/Tokyo"), ("work_mem", "7MB"), ("search_path", "tenant")],
];

/// The server reports each of these in a spelling of its own.
const ODD_LOGINS: &[Parameters] = &[
    &[("client_encoding", "utf-8"), ("standard_conforming_strings", "true")],
    &[("client_encoding", "iso_8859_1"), ("standard_conforming_strings", "0")],
    &[("datestyle", "german"), ("timezone", "asia/tokyo")],
    &[("options", "-c DateStyle=dmy,iso -c intervalstyle=ISO_8601")],
];

const CHANGES: &[&str] = &[
    "set work_mem = '4MB'",
    "set statement_timeout = 0",
    "set time zone 'UTC'",
    "select set_config('statement_timeout', '0', false)",
    r#"set search_path = "$user", public"#,
    // What an ALTER may have made the default, or may yet.
    "set work_mem = '1{n}MB'",
    "set time zone 'Etc/GMT-{n}'",
    "reset work_mem",
    "set statement_timeout to default",
    "reset all",
    "discard all",
];

/// All are bound to the program's own database, so they reach no other test.
const ALTERATIONS: &[&str] = &[
    "alter database {database} set work_mem = '1{n}MB'",
    "alter database {database} set statement_timeout = '{n}0min'",
    "alter database {database} set timezone = 'Etc/GMT-{n}'",
    "alter database {database} set app.region = 'r{n}'",
    "alter database {database} reset all",
    "alter role postgres in database {database} set work_mem = '2{n}MB'",
    "alter role postgres in database {database} set search_path = v{n}",
    "alter role postgres in database {database} reset all",
];

// A custom setting that an ALTER introduced may read '' rather than NULL for older clients.
const SHOW: &str = "select current_setting('work_mem'), current_setting('statement_timeout'), \
    current_setting('TimeZone'), current_setting('search_path'), nullif(current_setting('app.region', true), '')";

fn scene(dice: &mut Dice) -> Vec<Action> {
    let reset = dice.pick(&["reset search_path", "reset work_mem", "reset all"]);
    match dice.below(16) {
        0..4 => vec![query(filled(dice, CHANGES)), Action::Shuffle, query(SHOW)],
        4..6 => vec![Action::Alter(filled(dice, ALTERATIONS)), query(SHOW)],
        6..9 => vec![Action::Login { parameters: dice.pick(LOGINS), pool_is_full: dice.one_in(4) }, query(SHOW)],
        9 => vec![Action::Login { parameters: dice.pick(ODD_LOGINS), pool_is_full: !dice.one_in(4) }, query(SHOW)],
        10 => vec![query("begin"), query("select public.tidy()"), query(SHOW), query("commit")],
        11 => vec![query(format!("{reset}\n;{SHOW} {{padding}}"))],
        12 => {
            let change = query(filled(dice, CHANGES));
            vec![query("begin"), change, query(SHOW), query(dice.pick(&["commit", "rollback"]))]
        }
        // Nothing undoes a seed, so the backend is replaced by one that has the latest defaults.
        13 => vec![query("select setseed(0)"), Action::Login { parameters: dice.pick(LOGINS), pool_is_full: false }],
        _ => vec![query(SHOW)],
    }
}
