//! The state machine, between a client and a made-up server that both talk nonsense at times.

use std::sync::Arc;

use lockkeeper::catalog::{Catalog, Snapshot};
use lockkeeper::config::PoolMode;
use lockkeeper::session::{Failure, Policy};
use rig::Dice;
use rig::frontend::message;

use super::{fuzz, spoil};
use crate::machine::driver::{Driver, POLICY};
use crate::machine::programs::{STATEMENTS, step};
use crate::machine::server::messages;

const ROWS: &[&[&str]] = &[
    &["t"],
    &["lock", "0", "1", "1", "ExclusiveLock"],
    &["objects", "0", "1", "0", "0", "2"],
    &["objects", "", "", "", "", ""],
    &["identity", "706f737467726573", "6e6f6e65", "6e6f6e65", "none"],
    &["setting", "612e62", "31", ""],
];

const UNASKED: &[(u8, &[u8])] = &[
    (b'E', b"SERROR\0VERROR\0C57014\0Mcanceled\0\0"),
    (b'N', b"SNOTICE\0C00000\0Mhello\0\0"),
    (b'A', b"\0\0\0\x01jobs\0\0"),
    (b'S', b"client_encoding\0SJIS\0"),
    (b'G', b"\0\0\0"),
    (b's', b""),
    (b'Z', b"I"),
];

fn row(dice: &mut Dice) -> Vec<u8> {
    let values = dice.pick(ROWS);
    let value = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    message(b'D', &[vec![0, values.len() as u8], values.iter().flat_map(value).collect()].concat())
}

/// Near enough to a server's answer to get deep into the state machine.
fn answer(dice: &mut Dice, request: u8) -> Vec<u8> {
    let columns = message(b'T', b"\0\x01a\0\0\0\0\0\0\0\0\0\0\x10\0\x01\xff\xff\xff\xff\0\0");
    let done =
        message(b'C', dice.pick(&["SELECT 1\0", "DEALLOCATE\0", "DEALLOCATE ALL\0", "DISCARD ALL\0"]).as_bytes());
    let ready = message(b'Z', &[dice.pick(b"IIITE")]);
    let (kind, body) = dice.pick(UNASKED);
    let unasked = if dice.one_in(15) { message(kind, body) } else { vec![] };
    let asked = match request {
        b'Q' | b'F' => [columns, row(dice), row(dice), done, ready].concat(),
        b'P' => message(b'1', b""),
        b'B' => message(b'2', b""),
        b'C' => message(b'3', b""),
        b'D' => [message(b't', b"\0\0"), columns].concat(),
        b'E' => [row(dice), done].concat(),
        b'S' => ready,
        _ => vec![],
    };
    [unasked, asked].concat()
}

/// Most damage leaves the framing whole, or little else would ever be read.
fn spoil_some(dice: &mut Dice, stream: &[u8], odds: usize) -> Vec<u8> {
    let spoil_one = |whole: rig::Message| match dice.below(odds * 8) {
        0 => spoil(dice, &message(whole.kind, &whole.body), &[]),
        1 => message(dice.pick(b"QPBEDCSHFdcfXZT123"), &whole.body),
        2..8 => message(whole.kind, &spoil(dice, &whole.body, STATEMENTS)),
        _ => message(whole.kind, &whole.body),
    };
    messages(stream).into_iter().flat_map(spoil_one).collect()
}

fn converse(dice: &mut Dice, client_odds: usize, server_odds: usize) -> Result<(), Failure> {
    let catalog = Arc::new(Catalog::default());
    catalog.publish(catalog.begin_reading(), Snapshot::default());
    let mode = dice.pick(&[PoolMode::Transaction, PoolMode::Transaction, PoolMode::Session, PoolMode::Statement]);
    let policy = Policy { mode, probe_always: dice.one_in(4), max_prepared_statements: dice.below(3), ..POLICY };
    let mut driver = Driver::new(policy, catalog, [("client_encoding".into(), "UTF8".into())].into_iter());
    let (mut requests, mut replies, mut unanswered) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..30 {
        let next = step(dice);
        requests.extend(spoil_some(dice, &next, client_odds));
        let len = requests.len() - dice.below(requests.len() + 1) * dice.below(2);
        driver.client_sends(requests.drain(..len).as_slice())?;
        unanswered.extend_from_slice(&driver.out.to_server.split());
        for request in messages(&unanswered) {
            unanswered.drain(..5 + request.body.len());
            let reply = answer(dice, request.kind);
            replies.extend(spoil_some(dice, &reply, server_odds));
        }
        let len = replies.len() - dice.below(replies.len() + 1) * dice.below(2);
        driver.server_sends(replies.drain(..len).as_slice())?;
    }
    Ok(())
}

fn ends_without_a_panic(client_odds: usize, server_odds: usize) {
    fuzz(1000, |dice| drop(converse(dice, client_odds, server_odds)));
}

cases!(ends_without_a_panic {
    spoiled_requests_cause_no_panic: 4, 10_000;
    spoiled_replies_cause_no_panic: 10_000, 8;
});
