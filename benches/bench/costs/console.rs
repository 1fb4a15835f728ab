//! `SHOW LOCKS` with many locks: its own time, and what it does to another client.

use std::thread;
use std::time::{Duration, Instant};

use rig::{Client, Setup};

use super::Cost;
use crate::report::Unit;
use crate::rounds::percentile;

const LOCKS: usize = 5000;
const HOLDERS: usize = 25;
const REPEATS: usize = 5;
const ANSWER_MICROS: f64 = 100_000.0;
/// Longer than a few of the kernel's time slices, a wait is the proxy's doing.
const STALL_MICROS: f64 = 20_000.0;

pub fn show_locks(setup: Setup) -> Vec<Cost> {
    let rig = setup.start();
    let mut holders: Vec<_> = (0..HOLDERS).map(|_| rig.client()).collect();
    for key in 0..LOCKS {
        holders[key % HOLDERS].run(format!("select pg_advisory_lock({key})"));
    }
    let (mut console, mut bystander) = (rig.console(), rig.client());
    bystander.run("select 1");
    let operator = thread::spawn(move || (0..REPEATS).map(|_| list_locks(&mut console.0)).collect());
    let mut worst = Duration::ZERO;
    while !operator.is_finished() {
        let start = Instant::now();
        bystander.run("select 1");
        worst = worst.max(start.elapsed());
        // Flat out, it would take the core from what it is watching.
        thread::sleep(Duration::from_micros(500));
    }
    let median = percentile(operator.join().expect("SHOW LOCKS answers"), 0.5);
    vec![
        Cost::new("`SHOW LOCKS` with 5,000 locks", median, ANSWER_MICROS, Unit::Micros),
        Cost::new("Another client's worst latency meanwhile", worst.as_secs_f64() * 1e6, STALL_MICROS, Unit::Micros),
    ]
}

fn list_locks(console: &mut Client) -> f64 {
    let start = Instant::now();
    let reply = console.run("SHOW LOCKS");
    let micros = start.elapsed().as_secs_f64() * 1e6;
    assert_eq!(reply.of_kind(b"D").count(), LOCKS, "rows of SHOW LOCKS");
    micros
}
