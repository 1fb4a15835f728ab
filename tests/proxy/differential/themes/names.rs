//! A custom setting is neither lost nor leaked, however it was named, and reads NULL until its client names it.

use super::super::program::{Action, Parameters};
use super::{Theme, filled, query};
use rig::Dice;

pub const THEME: Theme = Theme { schema: SCHEMA, logins: LOGINS, scenes: 40, scene };

const SCHEMA: &str = "
    create function set_context(key text, value text) returns void language plpgsql
        as $$ begin perform set_config('app.' || key, value, false); end $$";

const LOGINS: &[Parameters] = &[&[], &[], &[], &[("options", "-c app.tenant=start")]];

/// PostgreSQL cuts an identifier to this many bytes, but not a string.
const IDENTIFIER_LEN: usize = 63;
const LONG: &str = "request.organization_organization_organization_organization_organization_id";
const NAMES: &[&str] = &["app.tenant", "app.locale", "request.jwt.claim.app.meta.tenant.id", LONG];

const SESSION_CHANGES: &[&str] =
    &["set {name} = 'v{n}'", "set {name} = 'v{n}'", "select set_config('{text}', 'v{n}', false)", "reset {name}"];
const LOCAL_CHANGES: &[&str] = &["set local {name} = 'l{n}'", "select set_config('{text}', 'l{n}', true)"];

/// No statement that sets `app.hidden` has that name in its text.
const COMPUTED_CHANGES: &[&str] = &[
    "select set_context('tenant', 'c{n}')",
    "select set_context('hidden', 'c{n}')",
    r#"select set_config('app.' || key, value, false) from json_each_text('{"hidden": "j{n}"}')"#,
];

fn scene(dice: &mut Dice) -> Vec<Action> {
    let name = dice.pick(NAMES);
    match dice.below(12) {
        0..4 => vec![query(change(dice, SESSION_CHANGES, name)), Action::Shuffle, query(show_all())],
        4..6 => vec![transaction(dice, name), Action::Shuffle, query(show_all())],
        6 => vec![query(filled(dice, COMPUTED_CHANGES)), Action::Shuffle, query(show_all())],
        7 => vec![query(dice.pick(&["reset all", "discard all"])), query(show_all())],
        8 => vec![Action::Dialogue(vec!["begin".into(), show_all(), "commit".into()])],
        9 => vec![query(show_all())],
        _ => vec![Action::Login { parameters: dice.pick(LOGINS), pool_is_full: false }, query(show_all())],
    }
}

/// It reads only what it sets: the backend that suits its first statement may know other names too.
fn transaction(dice: &mut Dice, name: &str) -> Action {
    let changes = dice.pick(&[LOCAL_CHANGES, LOCAL_CHANGES, SESSION_CHANGES]);
    let show = format!("select nullif(current_setting('{name}', true), '')");
    Action::Dialogue(vec!["begin".into(), change(dice, changes, name), show, dice.pick(&["commit", "rollback"]).into()])
}

fn change(dice: &mut Dice, templates: &[&str], name: &str) -> String {
    let identifier = if name == LONG { format!("\"{name}\"") } else { name.to_owned() };
    filled(dice, templates).replace("{name}", &identifier).replace("{text}", name)
}

fn show_all() -> String {
    let names = NAMES.iter().chain(&["app.hidden"]).copied().chain([&LONG[..IDENTIFIER_LEN]]);
    format!("select {}", names.map(|name| format!("current_setting('{name}', true)")).collect::<Vec<_>>().join(", "))
}
