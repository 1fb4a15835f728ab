//! However a lock call is written or sent, its client keeps the backend, and only until it lets go.

use rig::frontend::*;

use crate::setup;

fn takes_the_lock(sql: &str) {
    let rig = setup().start();
    let mut client = rig.client();
    client.run(sql);
    rig.assert_holds_until_released(&mut client, &["7"]);
}

cases!(takes_the_lock {
    mixed_case_pins: "SeLeCt Pg_Try_Advisory_LOCK(7)";
    quoted_name_pins: r#"select "pg_catalog" . "pg_advisory_lock_shared"(7)"#;
    unicode_identifier_pins: r#"select U&"pg\005Fadvisory\+00005Flock"(7)"#;
    unicode_identifier_with_its_own_escape_pins: r#"select u&"pg!005Fadvisory!005flock" /**/ UESCAPE '!' (7)"#;
    attribute_notation_pins: "select (7::bigint).pg_advisory_lock";
    comments_before_the_parenthesis_pin: "select pg_advisory_lock /* a /* b */ c */ -- d\n\t\x0c(7)";
    call_in_from_pins: "select * from pg_try_advisory_lock(7)";
    call_in_values_pins: "values (pg_try_advisory_lock(7))";
    call_in_where_with_no_rows_pins: "select 1 where not pg_try_advisory_lock(7)";
    call_under_explain_analyze_pins: "explain (analyze) select pg_advisory_lock(7)";
    call_in_copy_pins: "copy (select pg_try_advisory_lock(7)) to stdout";
    call_in_a_cursor_pins: "begin; declare c cursor for select pg_advisory_lock(7); fetch c; commit";
    call_in_the_argument_of_another_pins: "select pg_advisory_unlock(8 * pg_try_advisory_lock(7)::int)";
    call_after_empty_statements_pins: ";;select 1;;select pg_advisory_lock(7);;";
    call_after_a_comment_ended_by_carriage_return_pins: "select 1 -- no\r, pg_advisory_lock(7)";
    call_after_a_comment_inside_an_operator_pins: "select 1 +/* ' */ 1, pg_advisory_lock(7) -- '";
    call_after_a_string_ending_in_backslash_pins: r"select 'a\', pg_advisory_lock(7) -- '";
    call_after_an_escaped_quote_pins: r"select E'a\'', pg_advisory_lock(7) -- '";
    call_after_a_continued_escape_string_pins: "select e'a' -- b\n '\\'', pg_advisory_lock(7) -- '";
    call_after_a_type_name_ending_in_e_pins: r"select name'a\', pg_advisory_lock(7) -- '";
    call_after_nested_dollar_quotes_pins: "select $a$ $$ ' $A$ $a$, pg_advisory_lock(7) -- '";
    call_between_identifiers_with_dollars_pins: "select 1 as a$$, pg_advisory_lock(7), 2 as b$$";
    call_after_a_quote_in_an_identifier_pins: r#"select 1 as "it's ""--", pg_advisory_lock(7)"#;
    call_after_bit_strings_pins: "select b'01', x'1f', n'a', u&'\\0041', pg_advisory_lock(7)";
    call_built_for_query_to_xml_pins: "select query_to_xml('select pg_try_advi' || 'sory_lock(7)', true, true, '')";
    call_built_for_ts_stat_pins: "select ts_stat('select (pg_try_advi' || 'sory_lock(7))::text::tsvector')";
    call_built_in_a_do_block_pins: "do $$ begin execute reverse(')7(kcol_yrosivda_gp tceles'); end $$";
    call_in_a_deallocated_statement_pins: "prepare p as select pg_advisory_lock(7); execute p; deallocate p";
    call_after_an_unlock_of_everything_pins: "select pg_advisory_unlock_all(); select pg_advisory_lock(7); reset all";
});

fn takes_nothing(sql: &str) {
    let rig = setup().start();
    let mut client = rig.client();
    client.run(sql);
    assert_eq!(rig.db.locks(), []);
    rig.assert_shared(&mut client);
}

cases!(takes_nothing {
    null_key_pins_nothing: "select pg_advisory_lock(null::bigint)";
    call_that_never_runs_pins_nothing: "select pg_advisory_lock(7) where false";
    call_limited_to_no_rows_pins_nothing: "select pg_advisory_lock(7) limit 0";
    plain_explain_pins_nothing: "explain select pg_advisory_lock(7)";
    column_named_like_a_lock_pins_nothing: "select true as pg_try_advisory_lock";
    transaction_lock_pins_nothing: "select pg_try_advisory_xact_lock_shared(7)";
    unlock_of_nothing_pins_nothing: "select pg_advisory_unlock(7)";
    lock_and_unlock_in_one_statement_pin_nothing: "select pg_advisory_lock(7), pg_advisory_unlock(7)";
});

#[test]
fn backslash_follows_standard_conforming_strings() {
    let rig = setup().start();
    let mut set_at_login = rig.client_with(&[("standard_conforming_strings", "off")]);
    let sql = r"select 'a\'', pg_advisory_lock(7) -- '";
    set_at_login.run(sql);
    rig.assert_holds_until_released(&mut set_at_login, &["7"]);

    // The second Query is sent before any ParameterStatus can tell how it will be read.
    let mut pipelined = rig.client();
    pipelined.send(&[query("set standard_conforming_strings = off"), query(sql)]).reply().ok();
    pipelined.reply().ok();
    rig.assert_holds_until_released(&mut pipelined, &["7"]);
}

fn trailing_byte_is_not_a_backslash(encoding: &str, character: &[u8]) {
    let rig = setup().start();
    let sql = [b"select E'", character, b"', pg_advisory_lock(7) -- '"].concat();
    let mut set_at_login = rig.client_with(&[("client_encoding", encoding)]);
    set_at_login.run(&sql);
    rig.assert_holds_until_released(&mut set_at_login, &["7"]);

    let mut pipelined = rig.client();
    pipelined.send(&[query(format!("set names '{encoding}'")), query(&sql)]).reply().ok();
    pipelined.reply().ok();
    rig.assert_holds_until_released(&mut pipelined, &["7"]);
}

cases!(trailing_byte_is_not_a_backslash {
    sjis_hides_no_call: "SJIS", b"\x95\x5c";
    big5_hides_no_call: "BIG5", b"\xb3\x5c";
    gbk_hides_no_call: "GBK", b"\x95\x5c";
    latin1_hides_no_call: "LATIN1", b"\xe9";
});

#[test]
fn call_sent_a_byte_at_a_time_pins() {
    let rig = setup().start();
    let mut client = rig.client();
    for bytes in
        [query("select pg_advisory_lock(7)"), [unnamed("select pg_advisory_lock($1)", &["7"]), sync()].concat()]
    {
        client.send_in_pieces(&bytes, || 1).reply().ok();
        rig.assert_holds_until_released(&mut client, &["7"]);
    }
}

#[test]
fn every_locking_function_call_message_pins() {
    let rig = setup().start();
    let mut client = rig.client();
    for (oids, arguments) in [(2880..=2883, &["7"][..]), (2886..=2889, &["-1", "2"])] {
        for oid in oids {
            client.send(&[function_call(oid, arguments)]).reply().ok();
            rig.assert_holds_until_released(&mut client, &[&arguments.join(",")]);
        }
    }
}

#[test]
fn function_call_message_to_a_wrapper_pins() {
    let rig = setup().sql("create function grab() returns bool return pg_try_advisory_lock(7)").start();
    let oid = rig.db.value("select 'grab'::regproc::oid").parse().unwrap();
    let mut client = rig.client();
    assert_eq!(client.send(&[function_call(oid, &[])]).reply().value(), "t");
    rig.assert_holds_until_released(&mut client, &["7"]);
}
