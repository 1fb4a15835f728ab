//! Plays a program directly and through the proxy, each in a fresh database, and compares the two.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::program::{Program, Step};
use super::stage::Stage;

pub struct Difference {
    pub step: usize,
    direct: String,
    proxied: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "step {}\n direct: {}\nproxied: {}", self.step, self.direct, self.proxied)
    }
}

pub fn compare(program: &Program) -> Option<Difference> {
    let setup = || crate::setup().sql(program.schema).pool_size(program.pool_size).set("max_prepared_statements", 4);
    let wanted: Vec<_> = {
        let mut direct = Stage::new(setup().without_proxy(), program);
        let play = |step: &Step| {
            trace(step);
            let outcome = direct.play(step, None);
            trace(&outcome);
            outcome
        };
        program.steps.iter().map(play).collect()
    };
    let mut proxied = Stage::new(setup(), program);
    program.steps.iter().zip(&wanted).enumerate().find_map(|(n, (step, wanted))| {
        // The rig panics when a reply never comes, which is a difference like any other.
        let proxied = match catch_unwind(AssertUnwindSafe(|| proxied.play(step, Some(wanted)))) {
            Ok(outcome) if outcome == *wanted => return None,
            Ok(outcome) => format!("{outcome:?}"),
            Err(panic) => panic.downcast_ref::<String>().cloned().unwrap_or_default(),
        };
        Some(Difference { step: n, direct: format!("{wanted:?}"), proxied })
    })
}

fn trace(what: &dyn fmt::Debug) {
    if std::env::var_os("DIFFERENTIAL_PRINT").is_some() {
        println!("{what:?}");
    }
}
