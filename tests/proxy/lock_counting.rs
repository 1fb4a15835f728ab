//! A pin lasts exactly as long as the locks do, through stacking, errors, pipelines and resets.

use rig::frontend::*;

use crate::setup;

/// Runs each statement, whether or not it fails, on whichever backend the client is given.
fn leaves(script: &[&str], keys: &[&str]) {
    let rig = setup().start();
    let (mut simple, mut extended) = (rig.client(), rig.client());
    let check = |client: &mut rig::Client| match keys {
        [] => {
            assert_eq!(rig.db.locks(), []);
            rig.assert_shared(client);
        }
        _ => rig.assert_holds_until_released(client, keys),
    };
    for sql in script {
        simple.query(sql);
    }
    check(&mut simple);
    for sql in script {
        extended.execute(sql, &[]);
    }
    check(&mut extended);
}

const LOCK: &str = "select pg_advisory_lock(7)";
const UNLOCK: &str = "select pg_advisory_unlock(7)";
const FAIL: &str = "select 1 / 0";

cases!(leaves {
    stacked_lock_outlives_one_unlock: &[LOCK, LOCK, UNLOCK], &["7"];
    stacked_lock_ends_with_the_last_unlock: &[LOCK, LOCK, UNLOCK, UNLOCK], &[];
    refused_unlock_is_not_counted: &[UNLOCK, LOCK, "select pg_advisory_unlock(8)"], &["7"];
    unlock_in_the_wrong_mode_is_not_counted: &[LOCK, "select pg_advisory_unlock_shared(7)"], &["7"];
    unlock_of_null_is_not_counted: &[LOCK, "select pg_advisory_unlock(null::bigint)"], &["7"];
    negated_unlock_is_not_counted: &[LOCK, "select not pg_advisory_unlock(8)"], &["7"];
    compared_try_lock_is_not_taken_for_a_refusal: &["select pg_try_advisory_lock(7) = false"], &["7"];
    try_lock_cast_to_a_number_pins: &["select pg_try_advisory_lock(7)::int"], &["7"];
    set_returning_argument_takes_several: &["select pg_advisory_lock(generate_series(7, 8))", UNLOCK], &["8"];
    one_row_may_take_several:
        &["select pg_advisory_lock(n) from generate_series(7, 8) n offset 1", "select pg_advisory_unlock(8)"], &["7"];
    counted_unlock_does_not_end_an_uncounted_lock:
        &["do 'begin perform pg_advisory_lock(8); end'", LOCK, UNLOCK], &["8"];
    uncounted_unlock_ends_a_counted_lock: &[LOCK, "do 'begin perform pg_advisory_unlock(7); end'"], &[];
    lock_survives_rollback_to_a_savepoint: &["begin", "savepoint s", LOCK, "rollback to s", "commit"], &["7"];
    lock_survives_an_aborted_transaction: &["begin", LOCK, FAIL, UNLOCK, "commit"], &["7"];
    unlock_survives_rollback: &[LOCK, "begin", UNLOCK, "rollback"], &[];
    lock_refused_by_an_aborted_transaction_pins_nothing: &["begin", FAIL, LOCK, "rollback"], &[];
    lock_survives_an_error_on_a_later_row: &["select pg_advisory_lock(7 / generate_series(1, 0, -1))"], &["7"];
    session_lock_outlives_a_transaction_lock_on_its_key:
        &["begin", "select pg_advisory_xact_lock(7)", LOCK, "commit"], &["7"];
    transaction_lock_beside_a_suspect_statement_pins_nothing:
        &["begin", "select pg_advisory_xact_lock(7)", "do 'begin end'", "commit"], &[];
    reset_all_releases_nothing: &[LOCK, "reset all", "discard plans", "discard temp", "deallocate all"], &["7"];
    discard_all_releases_everything: &[LOCK, LOCK, "select pg_advisory_lock_shared(1, 2)", "discard all"], &[];
    refused_discard_all_releases_nothing: &[LOCK, "begin", "discard all", "rollback"], &["7"];
    refused_unlock_all_releases_nothing: &[LOCK, "begin", FAIL, "select pg_advisory_unlock_all()", "rollback"], &["7"];
    unlock_all_that_never_runs_releases_nothing: &[LOCK, "select pg_advisory_unlock_all() where false"], &["7"];
});

#[test]
fn reset_query_that_fails_early_releases_nothing() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run(LOCK);
    client.query("close nothing; select pg_advisory_unlock_all(); reset all").fails("34000");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn binary_results_are_counted() {
    let rig = setup().start();
    let mut other = rig.db.direct();
    other.run("select pg_advisory_lock(8)");
    let mut client = rig.client();
    client
        .sync(&[parse("try", "select pg_try_advisory_lock($1)"), parse("free", "select pg_advisory_unlock($1)")])
        .ok();
    let binary = |name, key: i64| [bind_portal("", name, &[Some(&key.to_be_bytes())], Format::Binary), execute()];

    assert_eq!(client.sync(&binary("try", 8)).value(), "\0");
    rig.assert_shared(&mut client);
    assert_eq!(client.sync(&binary("try", -7)).value(), "\x01");
    assert_eq!(client.sync(&binary("free", 8)).value(), "\0");
    rig.assert_holds(&mut client, &["-7"]);
    assert_eq!(client.sync(&binary("free", -7)).value(), "\x01");
    rig.assert_shared(&mut client);
}

#[test]
fn unlock_that_an_error_skipped_is_not_counted() {
    let rig = setup().start();
    let mut client = rig.client();
    client.sync(&[unnamed(LOCK, &[]), unnamed(FAIL, &[]), unnamed(UNLOCK, &[])]).fails("22012");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn unlock_that_is_bound_but_never_executed_is_not_counted() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run(LOCK);
    client.sync(&[parse("", UNLOCK), bind("", &[]), describe_portal("")]).ok();
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn portal_keeps_the_verdict_of_its_own_statement() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("begin");
    client.sync(&[parse("", LOCK), bind_portal("p", "", &[], Format::Text), unnamed("select 1", &[])]).ok();
    client.sync(&[execute_portal("p", 0)]).ok();
    client.run("commit");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn portal_run_by_fetch_pins() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("begin");
    client.sync(&[parse("", LOCK), bind_portal("p", "", &[], Format::Text)]).ok();
    client.run("fetch all from p; commit");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn suspended_portal_pins_for_the_rows_it_ran() {
    let rig = setup().start();
    let mut client = rig.client();
    let sql = "select pg_try_advisory_lock(generate_series(7, 9))";
    assert_eq!(client.sync(&[parse("", sql), bind("", &[]), execute_portal("", 2)]).kinds(), "12DDsZ");
    client.run(UNLOCK);
    rig.assert_holds_until_released(&mut client, &["8"]);
}

#[test]
fn function_that_shadows_an_unlock_is_not_counted() {
    let rig = setup().sql("create function public.pg_advisory_unlock(int) returns bool return true").start();
    let mut client = rig.client();
    client.run(LOCK);
    assert_eq!(client.value(UNLOCK), "t");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn function_that_shadows_a_refusal_is_not_believed() {
    let shadow = "create function public.pg_try_advisory_lock(k int) returns bool
        return not pg_catalog.pg_try_advisory_lock(k::bigint)";
    let rig = setup().sql(shadow).start();
    let mut client = rig.client();
    assert_eq!(client.value("select pg_try_advisory_lock(7)"), "f");
    rig.assert_holds_until_released(&mut client, &["7"]);
}

#[test]
fn lock_in_the_argument_of_a_counted_call_is_found() {
    let rig = setup().sql("create function key() returns bigint return 6 + pg_try_advisory_lock(8)::int").start();
    let mut client = rig.client();
    client.run("select pg_advisory_lock(key())");
    client.run(UNLOCK);
    rig.assert_holds_until_released(&mut client, &["8"]);
}

#[test]
fn two_proxies_and_a_direct_client_share_one_lock() {
    let rig = setup().start();
    let second = setup().start_in(rig::Database::existing(rig.db.cluster().clone(), rig.db.name()));
    let (mut holder, mut waiter) = (rig.client(), second.client());
    holder.run(LOCK);
    assert_eq!(rig.db.value("select pg_try_advisory_lock(7)"), "f");
    waiter.start(LOCK);
    rig.wait_for_waiters(1);
    holder.run(UNLOCK);
    waiter.reply().ok();
    second.assert_holds_until_released(&mut waiter, &["7"]);
}
