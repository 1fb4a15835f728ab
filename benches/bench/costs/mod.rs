//! What lockkeeper's safeguards cost, each figure against its bound.

mod catalog;
mod console;
mod probes;
mod replays;
mod server;

use rig::Setup;

use crate::report::{Unit, table};
use crate::{Options, rounds};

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

struct Cost {
    what: String,
    value: f64,
    /// The most that passes.
    bound: f64,
    unit: Unit,
}

impl Cost {
    fn new(what: impl Into<String>, value: f64, bound: f64, unit: Unit) -> Cost {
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
        table::head(&["Cost", "Figure", "At most", "Holds"]);
    }
    let mut passed = true;
    for (name, check) in chosen {
        eprintln!("{GROUP}, {name}");
        let setup = Setup::new(options.lockkeeper().binary).set("workers", 1).set("log_connections", 0);
        let costs = rounds::surviving(|| Ok(check(setup.set("log_disconnections", 0)))).unwrap_or_else(|_| {
            table::line(&[name, "not measured", "", "**no**"]);
            passed = false;
            Vec::new()
        });
        for Cost { what, value, bound, unit } in costs {
            let holds = value <= bound;
            table::line(&[what.as_str(), &unit.show(value), &unit.show(bound), if holds { "yes" } else { "**no**" }]);
            passed &= holds;
        }
    }
    passed
}
