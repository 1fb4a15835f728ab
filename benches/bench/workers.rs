//! What a second worker adds to lockkeeper's CPU per transaction.

use crate::load::{Load, Protocol, Script};
use crate::machine::Cores;
use crate::poolers::Needs;
use crate::report::{Unit, cell, table};
use crate::{Options, Stage, rounds};

pub const NAME: &str = "workers";

/// Whether every measurement gave a figure.
pub fn compare(stage: &Stage, options: &Options, cores: &Cores) -> bool {
    println!("\n## A second worker\n\nlockkeeper's CPU per transaction of `select`.\n");
    table::head(&["Cores", "Clients", "1 worker", "2 workers", "Added", "2, both always in use", "Added"]);
    let (pooler, mut completed) = (options.lockkeeper(), true);
    for (label, confine) in [("one", Cores::pin as fn(&Cores, &[u32])), ("all", Cores::unpin)] {
        confine(cores, &stage.processes());
        for clients in [64, 640] {
            eprintln!("{NAME}, {clients} clients, cores: {label}");
            let cells =
                rounds::interleave(&[(1, false), (2, false), (2, true)], options.rounds, |&(workers, spread)| {
                    let load = Load::new(clients, Script::Select(Protocol::Simple));
                    Ok(load
                        .needing(Needs { workers, spread, ..Needs::PLAIN })
                        .run(stage, &pooler, options.seconds)?
                        .cpu())
                });
            let added = |index: usize| match [&cells[0], &cells[index]] {
                [Ok(one), Ok(two)] => format!("{:+.1}%", (two.value / one.value - 1.0) * 100.0),
                _ => String::new(),
            };
            for reason in cells.iter().filter_map(|result| result.as_ref().err()) {
                eprintln!("{reason}");
                completed = false;
            }
            let [one, two, both] = [0, 1, 2].map(|index| cell(&cells[index], Unit::Micros));
            table::line(&[label, &clients.to_string(), &one, &two, &added(1), &both, &added(2)]);
        }
    }
    completed
}
