//! A notification carries the pid of its listener's cancel key if that client sent it, and only then.

use super::super::program::Action;
use super::{Theme, filled, query};
use rig::Dice;

pub const THEME: Theme = Theme { schema: SCHEMA, logins: &[&[]], scenes: 20, scene };

const SCHEMA: &str = "create function announce(job text) returns void language plpgsql as $$ begin perform pg_notify('jobs', job); end $$";

const NOTIFICATIONS: &[&str] = &["notify jobs, '{n}'", "select pg_notify('jobs', '{n}')", "select announce('{n}')"];

fn scene(dice: &mut Dice) -> Vec<Action> {
    let notify = filled(dice, NOTIFICATIONS);
    match dice.below(6) {
        0 => vec![query("listen jobs"), query(notify)],
        1 => vec![query(format!("listen jobs\n;{notify}"))],
        2 => vec![Action::Dialogue(vec!["begin".into(), notify, dice.pick(&["commit", "rollback"]).into()])],
        3 => vec![query("unlisten *")],
        _ => vec![query(notify)],
    }
}
