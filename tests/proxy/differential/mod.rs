//! Random multi-client programs must give the same answers through the proxy as directly.
//!
//! `DIFFERENTIAL_SEED` is the first seed and `DIFFERENTIAL_COUNT` the number of programs per test.
//! `DIFFERENTIAL_PRINT=1` with `--nocapture` shows each step and its answer.

mod generate;
mod play;
mod program;
mod shrink;
mod statements;

use rig::number;
use statements::Topic;

const DEFAULT_COUNT: u64 = 12;

fn agrees_with_postgresql(topics: &[Topic]) {
    let first = number("DIFFERENTIAL_SEED", 1);
    for seed in first..first + number("DIFFERENTIAL_COUNT", DEFAULT_COUNT) {
        // Shown on any failure, even one that cannot be shrunk, such as a panic in the proxy.
        println!("DIFFERENTIAL_SEED={seed}");
        let program = generate::program(seed, topics);
        if let Some(difference) = play::compare(&program) {
            let (program, difference) = shrink::shrink(program, difference);
            panic!("DIFFERENTIAL_SEED={seed} DIFFERENTIAL_COUNT=1 differs. Shrunk:\n{program}\n{difference}");
        }
    }
}

cases!(agrees_with_postgresql {
    lock_programs_agree: &[Topic::Locks];
    setting_programs_agree: &[Topic::Settings];
    statement_programs_agree: &[Topic::Statements];
    mixed_programs_agree: &[Topic::Locks, Topic::Settings, Topic::Statements, Topic::PinnedState];
});
