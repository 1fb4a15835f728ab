//! Every parser takes valid input that has been spoiled at random, and must neither panic nor hang.
//!
//! `FUZZ_SEED` is the first seed. `FUZZ_ITERATIONS` replaces each test's own count.

mod files;
mod framing;
mod live;
mod parsers;

use std::panic::{AssertUnwindSafe, catch_unwind};

use rig::{Dice, number};

/// What lengths, counts, quotes and encodings go wrong on.
const EDGES: &[&[u8]] = &[
    b"\0",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"\x80",
    b"\x95\\",
    b"\xef\xbb\xbf",
    b"\xc3\xa9",
    b"\xf0\x9f\x94\x92",
    b"'",
    b"\"",
    b"\\",
    b"$",
    b"$$",
    b"/*",
    b"*/",
    b"--",
    b"(",
    b")",
    b"[",
    b"]",
    b",",
    b";",
    b"=",
    b":",
    b"@",
    b"%",
    b"/",
    b".",
    b"#",
    b" ",
    b"\n",
    b"\r",
    b"-1",
    b"0",
    b"1e400",
    b"NaN",
    b"4294967296",
    b"9223372036854775808",
    b"18446744073709551615",
];

fn fuzz(iterations: u64, mut check: impl FnMut(&mut Dice)) {
    let first = number("FUZZ_SEED", 1);
    for seed in first..first + number("FUZZ_ITERATIONS", iterations) {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Dice(seed))));
        assert!(outcome.is_ok(), "FUZZ_SEED={seed} FUZZ_ITERATIONS=1 fails");
    }
}

/// One to four edits. Some put in a piece of one of the `others`.
fn spoil(dice: &mut Dice, input: &[u8], others: &[&str]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    for _ in 0..=dice.below(4) {
        let start = dice.below(bytes.len() + 1);
        let end = (start + dice.below(8)).min(bytes.len());
        match dice.below(12) {
            0 => bytes.truncate(start),
            1 | 2 => drop(bytes.drain(start..end)),
            3 => bytes.get_mut(start).into_iter().for_each(|byte| *byte ^= 1 << dice.below(8)),
            4 => drop(bytes.splice(start..end, bytes[start..end].repeat(dice.pick(&[2, 20, 300])))),
            5 | 6 => drop(bytes.splice(start..end, dice.pick(EDGES).iter().copied())),
            7..10 if !others.is_empty() => {
                let other = dice.pick(others).as_bytes();
                let from = dice.below(other.len() + 1) * dice.below(2);
                bytes.splice(start..start, other[from..].iter().copied().take(1 + dice.below(60)));
            }
            _ => drop(bytes.splice(start..start, dice.pick(EDGES).iter().copied())),
        }
    }
    bytes
}

fn spoil_one_of(dice: &mut Dice, corpus: &[&str]) -> Vec<u8> {
    let chosen = dice.pick(corpus);
    spoil(dice, chosen.as_bytes(), corpus)
}
