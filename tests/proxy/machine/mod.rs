//! The state machine by itself, against a real backend, with both byte streams cut at random.
//!
//! `MACHINE_SEED` is the first seed and `MACHINE_COUNT` the number of programs.

pub mod driver;
pub mod programs;
pub mod server;

use rig::frontend::*;
use rig::{Dice, Message, number};

use self::programs::{LOCK, LOCKS_BY_ROW, UNLOCK, UNLOCK_ALL, bind_to};
use self::server::{Cuts, Server};

/// PostgreSQL 18 can lose track of its transaction after a Query or a FunctionCall in an unsynced batch.
/// The next statement fails, and whether that is the client's or a probe depends on the cuts.
fn is_server_bug(message: &Message) -> bool {
    message.kind == b'E' && message.report().text.contains("unexpected state STARTED")
}

/// Each play also checks every proof of cleanliness against `pg_locks`.
fn check(server: &mut Server, program: &[Vec<u8>], dice: &mut Dice) {
    let expected = server.play(program, Cuts::Steps, dice);
    for cuts in [Cuts::Nowhere, Cuts::Anywhere, Cuts::Anywhere] {
        let seen = server.play(program, cuts, dice);
        if seen.iter().chain(&expected).any(is_server_bug) {
            continue;
        }
        let same = expected.iter().zip(&seen).take_while(|(a, b)| a == b).count();
        assert_eq!(
            seen.get(same),
            expected.get(same),
            "message {same}, cut {cuts:?} and by steps, after {:?}, in\n{}",
            &seen[same.saturating_sub(6)..same],
            programs::show(program)
        );
    }
}

#[test]
fn clean_backend_has_no_lock_and_replies_do_not_depend_on_the_cuts() {
    let (mut server, first) = (Server::start(), number("MACHINE_SEED", 1));
    for seed in first..first + number("MACHINE_COUNT", 150) {
        println!("MACHINE_SEED={seed}");
        let mut dice = Dice(seed);
        check(&mut server, &programs::random(&mut dice), &mut dice);
    }
    assert!(server.proofs > 0, "no backend was ever called clean");
}

fn lock_is_not_overlooked(program: &[Vec<u8>]) {
    check(&mut Server::start(), program, &mut Dice(1));
}

cases!(lock_is_not_overlooked {
    portal_that_is_bound_again_forgets_its_unlock:
        &[query(LOCK), parse("", UNLOCK), bind("", &[]), unnamed("select true", &[]), sync()];
    portal_executed_after_unlock_all_is_in_doubt:
        &[bind_to("p", LOCKS_BY_ROW), unnamed(UNLOCK_ALL, &[]), execute_portal("p", 0), sync()];
    portal_resumed_after_unlock_all_is_in_doubt:
        &[bind_to("p", LOCKS_BY_ROW), execute_portal("p", 1), unnamed(UNLOCK_ALL, &[]), execute_portal("p", 0), sync()];
    cursor_fetched_after_unlock_all_is_in_doubt:
        &[query(format!("begin; declare p cursor for {LOCK}")), query(UNLOCK_ALL), query("fetch p"), query("commit")];
    trigger_deferred_past_unlock_all_is_in_doubt:
        &[query("begin; insert into late values (1)"), query(UNLOCK_ALL), query("commit")];
});
