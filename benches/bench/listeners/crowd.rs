//! Ten thousand idle listeners: what they keep, and how soon one NOTIFY reaches them all.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::{Client, Cluster, PATIENCE, Rig, Setup};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use super::{listener, receive};
use crate::costs::Cost;
use crate::memory::settled;
use crate::report::Unit;
use crate::rounds::percentile;

const LISTENERS: usize = 10_000;
const CHANNELS: usize = 1_000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const BROADCASTS: usize = 20;
const BROADCAST_MICROS: f64 = 100_000.0;
/// A reader that waited on the sockets would have to be woken, at the proxy's expense.
const LOOK_INTERVAL: Duration = Duration::from_micros(500);

pub fn measure(setup: Setup) -> Vec<Cost> {
    let setup = setup.set("max_client_conn", 2 * LISTENERS).set("server_idle_timeout", IDLE_TIMEOUT.as_secs());
    let rig = setup.on(&Cluster::start()).start();
    // What the first listener sets up is not a cost of each.
    let _first = listener(&rig, "first");
    let before = settled(rig.proxy());
    let mut listeners: Vec<_> = (0..LISTENERS).map(|n| listener(&rig, &format!("queue_{}", n % CHANNELS))).collect();
    let bytes = (settled(rig.proxy()) - before) / LISTENERS as f64;
    let kept = kept_backends(&rig);
    let micros = broadcasts(&rig, &mut listeners);
    vec![
        Cost::new("10,000 idle listeners on 1,000 channels: backends kept", kept as f64, 1.0, Unit::Count),
        Cost::new("The same: memory for each, the client included", bytes, 1500.0, Unit::Bytes),
        Cost::new("One NOTIFY to all 10,000: median", percentile(micros.clone(), 0.5), BROADCAST_MICROS, Unit::Micros),
        Cost::new("The same: worst", percentile(micros, 1.0), BROADCAST_MICROS, Unit::Micros),
    ]
}

/// Those that outlast the pool's idle ones.
fn kept_backends(rig: &Rig) -> usize {
    sleep(5 * IDLE_TIMEOUT);
    rig.db.backends().len()
}

/// For each NOTIFY, the microseconds from its sending until it is in the last listener's socket.
fn broadcasts(rig: &Rig, listeners: &mut [Client]) -> Vec<f64> {
    let arrivals = epoll::create(epoll::CreateFlags::CLOEXEC).expect("epoll_create");
    for (index, listener) in listeners.iter_mut().enumerate() {
        listener.run("listen everyone");
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&arrivals, listener.socket(), epoll::EventData::new_u64(index as u64), flags).expect("epoll_ctl");
    }
    let mut sender = rig.client();
    let broadcast = |number: usize| {
        let (payload, start) = (number.to_string(), Instant::now());
        sender.start(format!("notify everyone, '{payload}'"));
        wait_for_all(&arrivals);
        let micros = start.elapsed().as_secs_f64() * 1e6;
        sender.reply().ok();
        for listener in listeners.iter_mut() {
            receive(listener, "everyone", &payload);
        }
        micros
    };
    (0..BROADCASTS).map(broadcast).collect()
}

fn wait_for_all(arrivals: &OwnedFd) {
    let start = Instant::now();
    let (mut reached, mut events) = (HashSet::with_capacity(LISTENERS), Vec::with_capacity(LISTENERS));
    while reached.len() < LISTENERS {
        assert!(start.elapsed() < PATIENCE, "the notification reached only {} listeners", reached.len());
        sleep(LOOK_INTERVAL);
        epoll::wait(arrivals, spare_capacity(&mut events), Some(&Timespec::default())).expect("epoll_wait");
        reached.extend(events.drain(..).map(|event| event.data.u64()));
    }
}
