//! What lockkeeper's safeguards cost, each figure against its bound.

mod catalog;
mod console;
mod probes;
mod replays;
mod server;

use rig::Setup;

use crate::report::{Unit, table};
use crate::{Options, rounds};

pub use server::{on_one_core, server_time};

pub const GROUP: &str = "costs";

type Check = fn(Setup) -> Vec<Cost>;

const CHECKS: &[(&str, Check)] = &[
    ("ordinary-probes", probes::ordinary_statements),
    ("lock-probes", probes::locks),
    ("same-settings", replays::same_settings),
    ("own-settings", replays::own_search_paths),
    ("resets", replays::resets),
    ("show-locks", console::show_locks),
    ("catalog", catalog::large),
    ("server-cpu", |setup| server::on_one_core(|| server::workloads(setup))),
    ("server-unlocks", |setup| server::on_one_core(|| server::unlocks(setup))),
    ("server-upkeep", server::upkeep),
];

pub struct Cost {
    what: String,
    value: f64,
    /// The most that passes.
    bound: f64,
    unit: Unit,
}

impl Cost {
    pub fn new(what: impl Into<String>, value: f64, bound: f64, unit: Unit) -> Cost {
        Cost { what: what.into(), value, bound, unit }
    }

    fn none(what: impl Into<String>, count: u64) -> Cost {
        Cost::new(what, count as f64, 0.0, Unit::Count)
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    CHECKS.iter().map(|(name, _)| *name)
}

/// Whether every bound holds.
pub fn check(options: &Options) -> bool {
    let chosen: Vec<_> = CHECKS.iter().filter(|(name, _)| options.wants(&[name, GROUP])).collect();
    if !chosen.is_empty() {
        println!("\n## Costs\n");
        head();
    }
    let mut passed = true;
    for (name, check) in chosen {
        eprintln!("{GROUP}, {name}");
        passed &= show(name, || check(setup(options)));
    }
    passed
}

pub fn setup(options: &Options) -> Setup {
    Setup::new(options.lockkeeper().binary).set("workers", 1).set("log_connections", 0).set("log_disconnections", 0)
}

pub fn head() {
    table::head(&["Cost", "Figure", "At most", "Holds"]);
}

/// Prints a row for each cost, and says whether all hold.
pub fn show(name: &str, measure: impl FnOnce() -> Vec<Cost>) -> bool {
    let Ok(costs) = rounds::surviving(|| Ok(measure())) else {
        table::line(&[name, "not measured", "", "**no**"]);
        return false;
    };
    let mut passed = true;
    for Cost { what, value, bound, unit } in costs {
        let holds = value <= bound;
        table::line(&[what.as_str(), &unit.show(value), &unit.show(bound), if holds { "yes" } else { "**no**" }]);
        passed &= holds;
    }
    passed
}
