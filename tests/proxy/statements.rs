//! Protocol-level prepared statements follow their client and behave as on a direct connection.

use rig::frontend::*;
use rig::{Rig, eventually};

use crate::setup;

/// Sends each batch with a Sync, on another backend than the last, and compares a summary of its
/// reply: the message kinds, then the last value or the SQLSTATE.
fn converses(batches: &[(&[Vec<u8>], &str)]) {
    let rig = setup().start();
    let mut client = rig.client();
    for (n, (messages, wanted)) in batches.iter().enumerate() {
        let is_query = messages[0][0] == b'Q';
        let reply = rig.displaced(|| if is_query { client.send(messages).reply() } else { client.sync(messages) });
        let outcome = reply.error().map(|error| error.code).or(reply.rows().pop().map(|row| row.join(" ")));
        assert_eq!(format!("{} {}", reply.kinds(), outcome.unwrap_or_default()).trim(), *wanted, "batch {n}");
    }
    rig.assert_shared(&mut client);
}

fn one() -> Vec<u8> {
    parse("s", "select 1")
}

fn two() -> Vec<u8> {
    parse("s", "select 2")
}

fn run() -> Vec<u8> {
    call("s", &[])
}

fn fail() -> Vec<u8> {
    parse("broken", "selec")
}

cases!(converses {
    statement_follows_its_client:
        &[(&[one()], "1Z"), (&[describe_statement("s")], "tTZ"), (&[run()], "2DCZ 1"), (&[run(), run()], "2DC2DCZ 1")];
    duplicate_name_is_refused: &[(&[one()], "1Z"), (&[two()], "EZ 42P05"), (&[one()], "EZ 42P05"), (&[run()], "2DCZ 1")];
    unknown_name_is_refused: &[(&[run()], "EZ 26000"), (&[describe_statement("s")], "EZ 26000")];
    unknown_name_aborts_the_rest_of_its_batch:
        &[(&[unnamed("create table t ()", &[]), run(), one()], "12CEZ 26000"), (&[query("table t")], "EZ 42P01")];
    closing_an_unknown_name_is_allowed: &[(&[close_statement("s")], "3Z")];
    closed_name_can_be_used_again:
        &[(&[one(), run(), close_statement("s"), two(), run()], "12DC312DCZ 2"), (&[run()], "2DCZ 2")];
    failed_parse_leaves_nothing: &[(&[parse("s", "selec")], "EZ 42601"), (&[run()], "EZ 26000"), (&[one()], "1Z")];
    skipped_parse_leaves_nothing: &[(&[fail(), one()], "EZ 42601"), (&[run()], "EZ 26000")];
    skipped_close_closes_nothing: &[(&[one(), fail(), close_statement("s")], "1EZ 42601"), (&[run()], "2DCZ 1")];
    two_names_for_one_text_are_independent:
        &[(&[one(), parse("t", "select 1"), close_statement("t")], "113Z"), (&[run()], "2DCZ 1")];
    long_names_are_cut_as_the_server_cuts_them:
        &[(&[parse(&"n".repeat(70), "select 1")], "1Z"), (&[call(&"n".repeat(63), &[])], "2DCZ 1")];
    empty_statement_is_carried: &[(&[parse("s", "")], "1Z"), (&[run()], "2IZ")];
    deallocate_closes_one_name:
        &[(&[one(), parse("S", "select 2")], "11Z"), (&[query("DEALLOCATE S")], "CZ"),
          (&[run()], "EZ 26000"), (&[call("S", &[])], "2DCZ 2"), (&[query("deallocate prepare \"S\"")], "CZ")];
    deallocate_of_an_unknown_name_is_refused: &[(&[query("deallocate s")], "EZ 26000")];
    deallocate_works_as_an_extended_statement:
        &[(&[one(), unnamed("deallocate s", &[]), two(), run()], "112C12DCZ 2")];
    deallocate_works_among_other_statements:
        &[(&[one()], "1Z"), (&[query("select 3; deallocate s; select 4")], "TDCCTDCZ 4"), (&[run()], "EZ 26000")];
    deallocate_after_an_error_closes_nothing:
        &[(&[one()], "1Z"), (&[query("close nothing; deallocate s")], "EZ 34000"), (&[run()], "2DCZ 1")];
    deallocate_all_closes_every_name: &[(&[one()], "1Z"), (&[query("deallocate all")], "CZ"), (&[run()], "EZ 26000")];
    discard_all_closes_every_name: &[(&[one()], "1Z"), (&[query("discard all")], "CZ"), (&[two(), run()], "12DCZ 2")];
    unnamed_statement_is_carried:
        &[(&[parse("", "select $1::int + 1")], "1Z"), (&[describe_statement("")], "tTZ"), (&[call("", &["1"])], "2DCZ 2")];
    query_destroys_the_unnamed_statement:
        &[(&[parse("", "select 1")], "1Z"), (&[query("")], "IZ"), (&[call("", &[])], "EZ 26000")];
    failed_parse_destroys_the_unnamed_statement:
        &[(&[parse("", "select 1")], "1Z"), (&[parse("", "selec")], "EZ 42601"), (&[call("", &[])], "EZ 26000")];
    parameter_types_tell_statements_apart:
        &[(&[parse_typed("s", "select pg_typeof($1)", &[23]), parse_typed("t", "select pg_typeof($1)", &[25])], "11Z"),
          (&[call("s", &["1"])], "2DCZ integer"), (&[call("t", &["1"])], "2DCZ text")];
    literal_keeps_the_date_style_of_its_parse:
        &[(&[parse("s", "select '01/02/2024'::date")], "1Z"), (&[query("set datestyle = dmy")], "CZ"),
          (&[parse("t", "select '01/02/2024'::date"), call("t", &[])], "12DCZ 2024-02-01"),
          (&[run()], "2DCZ 2024-01-02")];
});

#[test]
fn strangers_statements_are_out_of_reach() {
    let rig = setup().pool_size(1).start();
    let (mut owner, mut stranger) = (rig.client(), rig.client());
    owner.sync(&[one(), run(), unnamed("select 3", &[])]).ok();
    stranger.sync(&[call("", &[])]).fails("26000");
    stranger.sync(&[run()]).fails("26000");
    stranger.query("deallocate s").fails("26000");
    stranger.run("deallocate all");
    stranger.run("do $$ begin execute 'deallo' || 'cate all'; end $$");
    assert_eq!(owner.sync(&[run()]).value(), "1");
}

#[test]
fn error_that_skips_a_replayed_parse_does_not_break_the_next_batch() {
    let rig = setup().start();
    let mut client = rig.client();
    client.sync(&[one()]).ok();
    rig.displaced(|| {
        client.send(&[fail(), run(), sync(), run(), sync()]).reply().fails("42601");
        assert_eq!(client.reply().value(), "1");
    });
}

#[test]
fn prepared_rollback_works_in_an_aborted_transaction_on_a_new_backend() {
    let rig = setup().start();
    let mut client = rig.client();
    client.sync(&[one(), parse("undo", "rollback")]).ok();
    rig.displaced(|| {
        client.query("begin; select 1 / 0").fails("22012");
        client.sync(&[run()]).fails("25P02");
        client.sync(&[parse("t", "select 1")]).fails("25P02");
        assert_eq!(client.sync(&[call("undo", &[]), run()]).value(), "1");
    });
}

#[test]
fn same_text_under_another_search_path_is_another_statement() {
    let rig =
        setup().sql("create schema a; create schema b; create view a.v as select 1; create view b.v as select 'x'");
    let rig = rig.pool_size(1).start();
    let mut clients = ["a", "b"].map(|path| rig.client_with(&[("search_path", path)]));
    clients.iter_mut().for_each(|client| drop(client.sync(&[parse("s", "table v")]).ok()));
    assert_eq!(clients.map(|mut client| client.sync(&[run()]).value()), ["1", "x"]);
}

#[test]
fn old_statement_never_returns_rows_of_a_new_shape() {
    let rig = setup().sql("create table t as select 1 as a").start();
    let (mut old, mut new) = (rig.client(), rig.client());
    old.sync(&[parse("s", "table t")]).ok();
    rig.client().run("alter table t add b int default 2");
    rig.displaced(|| old.sync(&[run()]).fails("0A000"));
    assert_eq!(new.sync(&[parse("s", "table t"), run()]).rows(), [["1", "2"]]);
    old.sync(&[run()]).fails("0A000");
    assert_eq!(old.sync(&[close_statement("s"), parse("s", "table t"), run()]).rows(), [["1", "2"]]);
}

#[test]
fn parse_of_a_known_text_fails_once_its_table_is_gone() {
    let rig = setup().sql("create table t ()").pool_size(1).start();
    rig.client().sync(&[parse("s", "table t"), run()]).ok();
    rig.db.run("drop table t");
    // While the only backend is reading the catalog, the pool is saturated and the error is put off.
    eventually("the Parse reaches the server", || {
        let reply = rig.client().sync(&[parse("s", "table t")]);
        reply.error().is_some_and(|report| report.code == "42P01")
    });
}

fn prepared_on_the_backend(rig: &Rig, pattern: &str) -> usize {
    let sql = format!("select count(*) from pg_prepared_statements where statement like '{pattern}'");
    rig.client().value(sql).parse().unwrap()
}

#[test]
fn clients_share_a_statement_whatever_their_application_name() {
    needs_proxy!();
    let rig = setup().pool_size(1).start();
    let mut clients = ["a", "b", "c"].map(|name| rig.client_with(&[("application_name", name)]));
    clients.iter_mut().for_each(|client| drop(client.sync(&[one(), run()]).ok()));
    assert_eq!(prepared_on_the_backend(&rig, "select 1"), 1);
}

#[test]
fn backend_keeps_a_bounded_number_of_statements() {
    needs_proxy!();
    let rig = setup().pool_size(1).set("max_prepared_statements", 5).start();
    let mut client = rig.client();
    let names: Vec<_> = (100..130).map(|n| n.to_string()).collect();
    client.sync(&names.iter().map(|n| parse(n, format!("select {n}"))).collect::<Vec<_>>()).ok();
    let rows = client.sync(&names.iter().map(|n| call(n, &[])).collect::<Vec<_>>()).ok().rows();
    assert_eq!(rows.concat(), names);
    assert!(prepared_on_the_backend(&rig, "select 1__") <= 5);
}

fn reset_keeps_shared_statements(reset: &str) {
    let rig = setup().pool_size(1).start();
    let (mut user, mut resetter) = (rig.client(), rig.client());
    user.sync(&[one(), run()]).ok();
    resetter.run(reset);
    assert_eq!(rig.cost(|| drop(user.sync(&[run()]).ok())).statement_replays, 0);
}

cases!(reset_keeps_shared_statements {
    asyncpg_reset_costs_others_nothing: "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;";
    npgsql_reset_costs_others_nothing:
        "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;CLOSE ALL;UNLISTEN *;SELECT pg_advisory_unlock_all();\
         DISCARD SEQUENCES;DISCARD TEMP";
    discard_all_costs_others_nothing: "DISCARD ALL";
    deallocate_all_costs_others_nothing: "DEALLOCATE ALL";
});
