//! A listener's own statements, beside those of a client that does not listen and of a direct listener.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::{Client, Cluster, Rig};

use super::{Fresh, listener};
use crate::costs::server_time;
use crate::report::{Unit, table};
use crate::rounds::percentile;
use crate::{Options, rounds};

const SCHEMA: &str = "create table events (body text)";
const STATEMENTS: [(&str, &str); 3] = [
    ("`SELECT 1`", "select 1"),
    ("An INSERT", "insert into events values ('new')"),
    ("A NOTIFY", "notify jobs, 'new'"),
];
/// Each with the pause after a statement.
const PACES: [(&str, Duration); 2] = [("every 50 ms", Duration::from_millis(50)), ("back to back", Duration::ZERO)];
/// However short a round is, so that one check of the proxy's does not make the figure.
const LEAST_STATEMENTS: u32 = 30;

#[derive(Clone, Copy)]
enum Contestant {
    Direct,
    Plain,
    Listener,
}

const CONTESTANTS: [Contestant; 3] = [Contestant::Direct, Contestant::Plain, Contestant::Listener];

/// In microseconds.
struct Sample {
    cpu: f64,
    latency: f64,
}

/// One round of one contestant: a sample for each of `cases`.
type Round = Vec<Sample>;

fn cases() -> impl Iterator<Item = ((&'static str, &'static str), (&'static str, Duration))> {
    PACES.into_iter().flat_map(|pace| STATEMENTS.map(|statement| (statement, pace)))
}

/// Whether it could be measured.
pub fn compare(setup: Fresh, options: &Options) -> bool {
    println!("\n## A listener's own statements\n");
    let Ok(results) = rounds::surviving(|| Ok(measure(setup, options))) else {
        println!("Not measured.");
        return false;
    };
    println!("Each cell has the server's CPU for a statement, and then its median latency.\n");
    table::head(&["Statement", "Sent", "Direct listener", "Pooled, not listening", "Pooled listener"]);
    for (case, ((name, _), (pace, _))) in cases().enumerate() {
        let cell = |rounds: &Vec<Round>| {
            let median = |part: fn(&Sample) -> f64| {
                Unit::Micros.show(percentile(rounds.iter().map(|round| part(&round[case])).collect(), 0.5))
            };
            format!("{}, {}", median(|sample| sample.cpu), median(|sample| sample.latency))
        };
        let cells: Vec<_> = [name, pace].map(String::from).into_iter().chain(results.iter().map(cell)).collect();
        table::line(&cells);
    }
    true
}

/// Each contestant's rounds.
fn measure(setup: Fresh, options: &Options) -> [Vec<Round>; 3] {
    let cluster = Cluster::start();
    let mut results: [Vec<Round>; 3] = Default::default();
    for _ in 0..options.rounds {
        for (contestant, rounds) in CONTESTANTS.into_iter().zip(&mut results) {
            let setup = setup().on(&cluster).sql(SCHEMA);
            let rig = if matches!(contestant, Contestant::Direct) { setup.without_proxy() } else { setup }.start();
            let mut client = match contestant {
                Contestant::Plain => rig.client(),
                Contestant::Direct | Contestant::Listener => listener(&rig, "jobs"),
            };
            let take = |((_, sql), (_, pause))| sample(&rig, &mut client, sql, pause, options.seconds);
            rounds.push(cases().map(take).collect());
        }
    }
    results
}

fn sample(rig: &Rig, client: &mut Client, sql: &str, pause: Duration, length: Duration) -> Sample {
    let length = length.max(pause * LEAST_STATEMENTS);
    repeat(client, sql, pause, length / 4);
    let mut latencies = Vec::new();
    let time = server_time(rig, || latencies = repeat(client, sql, pause, length));
    Sample { cpu: time.as_secs_f64() * 1e6 / latencies.len() as f64, latency: percentile(latencies, 0.5) }
}

/// Gives each statement's latency.
fn repeat(client: &mut Client, sql: &str, pause: Duration, length: Duration) -> Vec<f64> {
    let (mut latencies, end) = (Vec::new(), Instant::now() + length);
    while Instant::now() < end {
        let start = Instant::now();
        client.run(sql);
        latencies.push(start.elapsed().as_secs_f64() * 1e6);
        client.notifications.clear();
        sleep(pause);
    }
    latencies
}
