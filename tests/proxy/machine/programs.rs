//! Random client programs, as steps of whole messages. They need not make sense, and often fail.

use rig::Dice;
use rig::frontend::*;

pub const SCHEMA: &str = "
    create function guard() returns bool language plpgsql as 'begin return pg_try_advisory_lock(4); end';
    create function take() returns trigger language plpgsql as 'begin perform guard(); return new; end';
    create view guarded as select guard();
    create table early (n int);
    create table late (n int);
    create trigger take after insert on early for each row execute function take();
    create constraint trigger take after insert on late initially deferred for each row execute function take()";

pub const LOCK: &str = "select pg_advisory_lock(1)";
pub const UNLOCK: &str = "select pg_advisory_unlock(1)";
pub const UNLOCK_ALL: &str = "select pg_advisory_unlock_all()";
pub const LOCKS_BY_ROW: &str = "select pg_advisory_lock(n) from generate_series(1, 3) n";

pub const STATEMENTS: &[&str] = &[
    LOCK,
    LOCK,
    UNLOCK,
    UNLOCK,
    UNLOCK_ALL,
    UNLOCK_ALL,
    LOCKS_BY_ROW,
    "select pg_try_advisory_lock_shared(hashtext('job')) as ok",
    "select pg_advisory_unlock_shared(hashtext('job'))",
    "select pg_advisory_xact_lock(1)",
    "select pg_advisory_lock(null)",
    "select pg_advisory_lock(2), 1 / (random() * 0)::int",
    "select U&\"pg_advisory_loc\\006b\"(3) /* /* */ */, $a$'$a$, E'\\''",
    "select * from guarded",
    "do $$ begin perform guard(); end $$",
    "insert into early values (1)",
    "insert into late values (1)",
    "declare p cursor for select guard()",
    "fetch p",
    "select true",
    "select repeat('x', 9000)",
    "select 1 / 0",
    "",
    "begin",
    "begin",
    "commit",
    "commit",
    "rollback",
    "savepoint a",
    "rollback to a",
    "set work_mem = '5MB'",
    "select set_config('app.tenant', 'a', false)",
    "select pg_advisory_unlock_all(); close all; unlisten *; reset all",
    "deallocate all",
    "discard all",
];

/// Prepares the unnamed statement and binds it.
pub fn bind_to(portal: &str, sql: &str) -> Vec<u8> {
    [parse("", sql), bind_portal(portal, "", &[], Format::Text)].concat()
}

pub fn step(dice: &mut Dice) -> Vec<u8> {
    let (sql, name, portal) = (dice.pick(STATEMENTS), dice.pick(&["", "s", "t"]), dice.pick(&["", "p"]));
    match dice.below(40) {
        0..14 => query(sql),
        14..16 => query(format!("{sql}; {}", dice.pick(STATEMENTS))),
        16..21 => [unnamed(sql, &[]), sync()].concat(),
        21..23 => unnamed(sql, &[]),
        23..25 => [close_statement(name), parse(name, sql), sync()].concat(),
        25..28 => [bind_portal("", name, &[], dice.pick(&[Format::Text, Format::Binary])), execute(), sync()].concat(),
        28..31 => bind_to(portal, sql),
        31..33 => execute_portal(portal, dice.pick(&[0, 1])),
        33 => [describe_statement(name), close_portal(portal)].concat(),
        34 => flush(),
        35 => function_call(dice.pick(&[2880, 2884]), &["1"]),
        36 => [query("copy early from stdin"), copy_data(dice.pick(&["1\n", "x\n"])), copy_done()].concat(),
        // Too long to be read whole.
        37 => query(format!("/* {} */ {sql}", "x".repeat(65_500 + dice.below(100)))),
        _ => sync(),
    }
}

pub fn random(dice: &mut Dice) -> Vec<Vec<u8>> {
    let steps: Vec<_> = (0..2 + dice.below(12)).map(|_| step(dice)).collect();
    [steps, vec![sync(), query("commit")]].concat()
}

pub fn show(program: &[Vec<u8>]) -> String {
    let show = |step: &Vec<u8>| step.escape_ascii().to_string().replace("\\x00", "·").replace(&"x".repeat(100), "");
    program.iter().map(show).collect::<Vec<_>>().join("\n")
}
