//! `lastval` and `currval` are there in the transaction that advanced the sequence, and are never another client's.

use super::super::program::Action;
use super::{Theme, query};
use rig::Dice;

pub const THEME: Theme = Theme { schema: SCHEMA, logins: &[&[]], scenes: 30, scene };

const SCHEMA: &str = "
    create table orders (id serial);
    create table notes (note text);
    create view next_id as select nextval('orders_id_seq');
    create function place_order() returns void language plpgsql as 'begin insert into orders default values; end'";

const ADVANCES: &[&str] =
    &["insert into orders default values", "select nextval('orders_id_seq')", "table next_id", "select place_order()"];
const RECALLS: &[&str] = &["select lastval()", "select currval('orders_id_seq')"];
/// It looks as if it might advance a sequence.
const NOTE: &str = "insert into notes values ('no sequence here')";

fn scene(dice: &mut Dice) -> Vec<Action> {
    let recall = Action::Recall(dice.pick(RECALLS));
    match dice.below(12) {
        0..4 => vec![query(dice.pick(ADVANCES))],
        4..6 => vec![query(NOTE), recall],
        6 => vec![recall],
        7 => vec![query("begin; select 1 / 0"), recall],
        8 => vec![Action::Login { parameters: &[], pool_is_full: false }],
        _ => vec![transaction(dice)],
    }
}

fn transaction(dice: &mut Dice) -> Action {
    let advance = dice.pick(ADVANCES);
    // This fails if any query has run in the transaction, be it the proxy's.
    let isolate = "set transaction isolation level repeatable read";
    let mut statements = match dice.below(4) {
        0 => vec!["begin".to_owned(), format!("{isolate}; {advance}")],
        1 => vec!["begin".to_owned(), isolate.to_owned(), advance.to_owned()],
        _ => vec!["begin".to_owned(), advance.to_owned()],
    };
    statements.extend([dice.pick(RECALLS), dice.pick(RECALLS), dice.pick(&["commit", "rollback"])].map(String::from));
    Action::Dialogue(statements)
}
