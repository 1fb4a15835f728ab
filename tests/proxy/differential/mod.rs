//! Random multi-client programs must give the same answers through the proxy as directly.
//!
//! `DIFFERENTIAL_SEED` is the first seed and `DIFFERENTIAL_COUNT` the number of programs per test.
//! `DIFFERENTIAL_PRINT=1` with `--nocapture` shows each step and its answer.

mod generate;
mod inbox;
mod play;
mod program;
mod shrink;
mod stage;
mod statements;
mod themes;

use program::Program;
use rig::{Dice, number};
use statements::Topic;
use themes::Theme;

const TOPIC_COUNT: u64 = 12;
/// Two programs for each size of pool.
const THEME_COUNT: u64 = 6;
const UPGRADED_COUNT: u64 = 1;
const UPGRADES: usize = 6;
const ALL_TOPICS: &[Topic] = &[Topic::Locks, Topic::Settings, Topic::Statements, Topic::Channels, Topic::PinnedState];

fn agrees_with_postgresql(default_count: u64, generate: impl Fn(u64) -> Program) {
    let first = number("DIFFERENTIAL_SEED", 1);
    for seed in first..first + number("DIFFERENTIAL_COUNT", default_count) {
        // Shown on any failure, even one that cannot be shrunk, such as a panic in the proxy.
        println!("DIFFERENTIAL_SEED={seed}");
        let program = generate(seed);
        if let Some(difference) = play::compare(&program) {
            let (program, difference) = shrink::shrink(program, difference);
            panic!("DIFFERENTIAL_SEED={seed} DIFFERENTIAL_COUNT=1 differs. Shrunk:\n{program}\n{difference}");
        }
    }
}

fn topics_agree(topics: &[Topic]) {
    agrees_with_postgresql(TOPIC_COUNT, |seed| generate::program(seed, topics));
}

fn theme_agrees(theme: &Theme) {
    agrees_with_postgresql(THEME_COUNT, |seed| theme.program(seed));
}

cases!(theme_agrees {
    parse_programs_agree: &themes::parsing::THEME;
    default_programs_agree: &themes::defaults::THEME;
    name_programs_agree: &themes::names::THEME;
    sequence_programs_agree: &themes::sequences::THEME;
    notification_programs_agree: &themes::notifications::THEME;
});

cases!(topics_agree {
    lock_programs_agree: &[Topic::Locks];
    setting_programs_agree: &[Topic::Settings];
    statement_programs_agree: &[Topic::Statements];
    listener_programs_agree: &[Topic::Locks, Topic::Channels, Topic::Channels];
    mixed_programs_agree: ALL_TOPICS;
});

fn agrees_across_upgrades(generate: fn(u64) -> Program) {
    agrees_with_postgresql(UPGRADED_COUNT, |seed| generate(seed).with_upgrades(UPGRADES, Dice(seed)));
}

cases!(agrees_across_upgrades {
    mixed_programs_agree_across_upgrades: |seed| generate::program(seed, ALL_TOPICS);
    statement_programs_agree_across_upgrades: |seed| generate::program(seed, &[Topic::Locks, Topic::Statements]);
    parse_programs_agree_across_upgrades: |seed| themes::parsing::THEME.program(seed);
    default_programs_agree_across_upgrades: |seed| themes::defaults::THEME.program(seed);
    name_programs_agree_across_upgrades: |seed| themes::names::THEME.program(seed);
    sequence_programs_agree_across_upgrades: |seed| themes::sequences::THEME.program(seed);
    notification_programs_agree_across_upgrades: |seed| themes::notifications::THEME.program(seed);
});
