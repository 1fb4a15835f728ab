//! The benchmark: lockkeeper beside other poolers, then its own costs against their bounds.
//! Results go to standard output as Markdown, and progress to standard error.

mod costs;
mod failover;
mod listeners;
mod load;
mod machine;
mod memory;
mod options;
mod poolers;
mod report;
mod rounds;
mod stage;
mod upgrade;
mod workers;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

use machine::Cores;
use options::Options;
use report::{Row, chart, svg, table};
use stage::Stage;

/// The error says why there is no figure.
type Outcome<T> = Result<T, String>;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, but only `cargo bench` passes the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    if let Some(folder) = std::env::var_os("BENCH_FOLDER") {
        std::env::set_current_dir(folder).expect("enter BENCH_FOLDER");
    }
    let options = Options::parse();
    machine::allow_many_sockets();
    let cores = Cores::allowed();
    table::preamble(&options);

    let mut passed = true;
    let chosen: Vec<_> = workloads::all().into_iter().filter(|workload| options.wants(&workload.names())).collect();
    if !chosen.is_empty() || options.wants(&[workers::NAME]) {
        let stage = Stage::build();
        cores.pin(&stage.processes());
        passed &= compare(&stage, &options, &chosen);
        if options.wants(&[workers::NAME]) {
            passed &= workers::compare(&stage, &options, &cores);
        }
        cores.unpin(&stage.processes());
    }
    passed &= costs::check(&options);
    passed &= listeners::check(&options);
    passed &= failover::check(&options);
    passed &= upgrade::check(&options);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Whether lockkeeper completed every workload.
fn compare(stage: &Stage, options: &Options, chosen: &[workloads::Workload]) -> bool {
    if chosen.is_empty() {
        return true;
    }
    let poolers = options.poolers();
    let names: Vec<_> = poolers.iter().map(|pooler| pooler.kind.name()).collect();
    let mut rows = Vec::new();
    table::header(&names);
    for (index, workload) in chosen.iter().enumerate() {
        for size in workload.sizes() {
            eprintln!("[{}/{}] {}, {}", index + 1, chosen.len(), workload.name, workload.describe(size));
            let cells = rounds::interleave(&poolers, workload.rounds(options.rounds), |pooler| {
                workload.measure(stage, pooler, size, options.seconds)
            });
            let row = Row { workload, size, cells };
            table::row(&row);
            rows.push(row);
        }
    }
    table::footer(&names, &rows);
    chart::print(&names, &rows);
    if let Some(path) = &options.svg
        && let Err(error) = std::fs::write(path, svg::draw(&names, &rows))
    {
        eprintln!("cannot write {}: {error}", path.display());
        return false;
    }
    rows.iter().all(|row| row.cells[0].as_ref().is_ok_and(|figure| !figure.lost_locks))
}
