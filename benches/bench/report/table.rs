//! The Markdown tables, printed a row at a time.

use std::borrow::Borrow;

use super::{LOST_LOCKS, Row};
use crate::poolers::{POOL_SIZE, Pooler};
use crate::workloads::{CORE, Measure};
use crate::{Options, machine};

pub fn line(cells: &[impl Borrow<str>]) {
    println!("| {} |", cells.join(" | "));
}

pub fn head(titles: &[&str]) {
    line(titles);
    line(&vec!["---"; titles.len()]);
}

pub fn preamble(options: &Options) {
    let postgres = rig::output_of(rig::program("postgres").arg("--version")).expect("run postgres");
    let versions: Vec<_> = options.poolers().iter().map(Pooler::version).collect();
    println!("# Benchmark\n\n- {}\n- {postgres}\n- {}", machine::describe(), versions.join("\n- "));
    println!(
        "- Rounds: {}, of {:?} each; times are medians, and memory is measured once",
        options.rounds, options.seconds
    );
}

pub fn header(names: &[&str]) {
    println!("\n## Poolers\n\nCPU is the pooler's, per transaction. Each has one worker and a pool of {POOL_SIZE},");
    println!("and shares one core with the clients and PostgreSQL. Lower is better.");
    println!("The advantage is the best peer's figure over lockkeeper's.\n");
    head(&[&["Workload", "Size", "Measure"], names, &["Advantage"]].concat());
}

pub fn row(row: &Row) {
    let workload = row.workload;
    let mut cells = vec![workload.name.to_owned(), workload.describe(row.size), workload.quantity().0.to_owned()];
    cells.extend((0..row.cells.len()).map(|pooler| row.text(pooler)));
    cells.push(row.advantage().map_or("-".into(), |ratio| format!("{ratio:.2}x")));
    line(&cells);
}

pub fn footer(names: &[&str], rows: &[Row]) {
    if rows.iter().any(Row::has_lost_locks) {
        println!("\n{LOST_LOCKS}");
    }
    let mut failures = Vec::new();
    for row in rows {
        for (name, result) in names.iter().zip(&row.cells) {
            let Err(reason) = result else { continue };
            failures.push(format!("- {name} in {}: {:.300}", row.title(), reason.replace('\n', " ")));
        }
    }
    if !failures.is_empty() {
        println!("\nWhere there is no figure:\n\n{}", failures.join("\n"));
    }
    let timed = || rows.iter().filter(|row| matches!(row.workload.measure, Measure::Cpu(_)));
    if timed().any(|row| row.advantage().is_some()) {
        println!();
        head(&["CPU advantage", "Geometric mean", "Rows compared"]);
        let is_headline = |row: &&Row| row.workload.group == CORE && row.size == row.workload.headline;
        mean("Core workloads: small, but `crowd` large", timed().filter(is_headline).collect());
        mean("All, small", timed().filter(|row| row.size == row.workload.small).collect());
        mean("All, large", timed().filter(|row| row.size != row.workload.small).collect());
    }
}

fn mean(title: &str, rows: Vec<&Row>) {
    let logarithms: Vec<_> = rows.iter().filter_map(|row| row.advantage()).map(f64::ln).collect();
    if !logarithms.is_empty() {
        let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
        line(&[title, &format!("{mean:.2}x"), &format!("{} of {}", logarithms.len(), rows.len())]);
    }
}
