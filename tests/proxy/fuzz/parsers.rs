//! The lexer and SCRAM, which read a client's bytes before any server has checked them.

use lockkeeper::auth::Credential;
use lockkeeper::auth::scram::{self, AwaitingChallenge, AwaitingProof, ClientSecret, ScramError};
use lockkeeper::sql::{self, Analyzer, Dialect, Effects, Vocabulary};
use rig::Dice;

use super::{fuzz, spoil, spoil_one_of};
use crate::machine::programs::STATEMENTS;

const MORE_STATEMENTS: &[&str] = &[
    "select pg_catalog.pg_advisory_lock(-9223372036854775808::int8), pg_try_advisory_lock($1, cast($2 as int))",
    "select pg_advisory_xact_lock(hashtextextended('a' \n 'b', 0)), x'1f', 0x1F, 1_000, 1.5e-3",
    "select U&'d!0061t!+000061' uescape '!', U&\"\\d83d\\dd12\"(1), E'\\u00e9\\x41\\101'",
    "select set_config($1, null, false); set local role none; set session time zone default; reset session authorization",
    "prepare \"a\"\"b\" (int) as select $1; execute \"a\"\"b\"(1); deallocate prepare a",
    "create or replace temp view v as select 1; select 1 into temp t; declare c cursor with hold for select lastval()",
    "create function f() returns int begin atomic select 1; end; explain analyze execute a; listen a; load 'b' -- c",
];

#[test]
fn verdict_on_any_text_does_not_depend_on_the_cuts() {
    let (corpus, vocabulary) = ([STATEMENTS, MORE_STATEMENTS, MORE_STATEMENTS].concat(), Vocabulary::default());
    fuzz(10_000, |dice| {
        let text = spoil_one_of(dice, &corpus);
        let (strings, encoding) = (dice.pick(&["on", "off"]), dice.pick(&["UTF8", "SJIS", "GB18030", "LATIN1"]));
        let dialect = Dialect::new(strings.as_bytes(), encoding.as_bytes(), b"UTF8");
        let whole = sql::analyze(&text, dialect, &vocabulary);
        for call in whole.details.iter().flat_map(|details| &details.calls) {
            call.resolve(&[], dialect.is_utf8());
        }
        sql::analyze_routine(&text, &vocabulary);

        let (mut analyzer, mut used, mut end) = (Analyzer::new(dialect), 0, 0);
        while used < text.len() {
            end = (end + 1 + dice.below(20)).min(text.len());
            used += analyzer.feed(&text[used..end], end == text.len(), &vocabulary);
            assert!(end < text.len() || used == end, "the end of {} was left unread", text.escape_ascii());
        }
        // In pieces it may say too much, never too little.
        let missed = (whole.effects - analyzer.finish(&vocabulary).effects) & Effects::PROBED;
        assert!(missed.is_empty(), "{missed:?} missed in {} ({strings}, {encoding})", text.escape_ascii());
    });
}

/// Spoils one of the four messages. `Ok` says whether it was changed before it was used in a proof.
fn exchange(dice: &mut Dice) -> Result<bool, ScramError> {
    let (victim, end_point) = (dice.below(4), dice.one_in(2).then_some(&[7; 32][..]));
    let mut is_changed = false;
    let mut pass = |turn: usize, message: Vec<u8>| {
        let pieces = ["n,,", "y,,", "p=tls-server-end-point,,", ",m=x", "a=b", ",r=", ",e=no", "=2C", "=="];
        let spoiled = if turn == victim { spoil(dice, &message, &pieces) } else { message.clone() };
        // The last message may have extensions.
        is_changed |= turn < 3 && spoiled != message;
        spoiled
    };
    let credential = Credential::plain(b"pencil");
    let secret = ClientSecret::Password(credential.clone());
    let (client, first) = AwaitingChallenge::start(secret, scram::mechanisms(end_point), end_point)?;
    let mechanism = client.mechanism().as_bytes();
    let (server, challenge) = AwaitingProof::start("ann", Some(&credential), 1, end_point, mechanism, &pass(0, first))?;
    let (client, proof) = client.respond(&pass(1, challenge))?;
    let (_, signature) = server.finish(&pass(2, proof))?;
    client.finish(&pass(3, signature))?;
    Ok(is_changed)
}

#[test]
fn scram_exchange_that_was_tampered_with_fails() {
    fuzz(2000, |dice| assert_ne!(exchange(dice), Ok(true)));
}
