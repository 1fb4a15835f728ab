//! How long a new process takes to have every client, and how long that keeps a query waiting.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rig::{Client, Cluster, PATIENCE, Process, Rig};

use crate::Options;
use crate::costs::{self, Cost};
use crate::poolers::POOL_SIZE;
use crate::report::Unit;
use crate::rounds::percentile;

pub const NAME: &str = "upgrade";

const CLIENTS: usize = 10_000;
const HOLDERS: usize = 100;
const BUSY_CLIENTS: usize = 4;
const MOVE_MICROS: f64 = 1e6;
const QUERY_MICROS: f64 = 100_000.0;
/// Between a busy client's queries, so that the load leaves the processes a core.
const THINK: Duration = Duration::from_millis(1);
/// The busy clients run for this long before and after.
const MARGIN: Duration = Duration::from_millis(200);
const GLANCE: Duration = Duration::from_millis(1);

/// Whether every bound holds.
pub fn check(options: &Options) -> bool {
    if !options.wants(&[NAME]) {
        return true;
    }
    println!("\n## Upgrade\n\nFrom the new process's start to the old one's exit.\n");
    costs::head();
    eprintln!("{NAME}");
    costs::show(NAME, || measure(options))
}

fn measure(options: &Options) -> Vec<Cost> {
    let cluster = Cluster::start_with(&["max_connections = 300"], &[]);
    let setup = costs::setup(options).on(&cluster).pool_size(POOL_SIZE);
    let rig = setup.set("max_client_conn", 2 * CLIENTS).set("max_pinned_connections", 2 * HOLDERS).start();
    let used = |sql: String| {
        let mut client = rig.client();
        client.run(sql);
        client
    };
    let mut clients: Vec<_> = (0..HOLDERS).map(|key| used(format!("select pg_advisory_lock({key})"))).collect();
    clients.extend((0..CLIENTS).map(|n| used(format!("set application_name = 'client {n}'"))));
    let (locks, mut running) = (rig.db.locks(), rig.proxy().first());
    let (moves, queries): (Vec<_>, Vec<_>) = (0..options.rounds).map(|_| upgrade(&rig, &mut running)).unzip();

    assert_eq!(rig.db.locks(), locks);
    for (n, client) in clients[HOLDERS..].iter_mut().enumerate() {
        assert_eq!(client.value("show application_name"), format!("client {n}"));
    }
    let cost =
        |what, times: &[f64], share, bound| Cost::new(what, percentile(times.to_vec(), share), bound, Unit::Micros);
    vec![
        cost("10,000 clients and 100 holders move: median", &moves, 0.5, MOVE_MICROS),
        cost("The same: worst", &moves, 1.0, MOVE_MICROS),
        cost("The slowest query of an upgrade: median", &queries, 0.5, QUERY_MICROS),
        cost("The same: worst", &queries, 1.0, QUERY_MICROS),
    ]
}

/// The microseconds that it took, and those of the slowest query meanwhile.
fn upgrade(rig: &Rig, running: &mut Process) -> (f64, f64) {
    let is_over = AtomicBool::new(false);
    thread::scope(|threads| {
        let clients = [(); BUSY_CLIENTS].map(|()| rig.client());
        let busy = clients.map(|client| threads.spawn(|| slowest_query(client, &is_over)));
        thread::sleep(MARGIN);
        let start = Instant::now();
        let old = std::mem::replace(running, rig.proxy().spawn_again(&["-R"]));
        while !old.has_exited() && start.elapsed() < PATIENCE {
            thread::sleep(GLANCE);
        }
        let time = start.elapsed();
        thread::sleep(MARGIN);
        is_over.store(true, Ordering::Relaxed);
        let slowest = busy.into_iter().map(|client| client.join().expect("a busy client")).max().unwrap_or_default();
        assert_eq!(old.wait(), Some(0));
        (time.as_secs_f64() * 1e6, slowest.as_secs_f64() * 1e6)
    })
}

fn slowest_query(mut client: Client, is_over: &AtomicBool) -> Duration {
    let mut slowest = Duration::ZERO;
    while !is_over.load(Ordering::Relaxed) {
        let start = Instant::now();
        client.run("select 1");
        slowest = slowest.max(start.elapsed());
        thread::sleep(THINK);
    }
    slowest
}
