//! The server's CPU for a NOTIFY that many clients hear.

use std::time::{Duration, Instant};

use rig::{Cluster, Rig};

use super::{Fresh, listener, receive};
use crate::costs::{Cost, server_time};
use crate::report::Unit;
use crate::{Options, rounds};

const LISTENERS: usize = 200;

pub fn measure(setup: Fresh, options: &Options) -> Vec<Cost> {
    let cluster = Cluster::start();
    let figures = rounds::interleave(&[false, true], options.rounds, |&is_pooled| {
        let setup = if is_pooled { setup() } else { setup().without_proxy() };
        Ok(micros_per_notify(&setup.on(&cluster).start(), options.seconds).into())
    });
    let [direct, pooled] = [0, 1].map(|side| figures[side].as_ref().expect("a figure").value);
    let (shown_direct, shown_pooled) = (Unit::Micros.show(direct), Unit::Micros.show(pooled));
    let what = format!("Server CPU per NOTIFY to 200 listeners: {shown_pooled}, of {shown_direct} directly");
    vec![Cost::new(what, pooled / direct * 100.0, 10.0, Unit::Percent)]
}

fn micros_per_notify(rig: &Rig, length: Duration) -> f64 {
    let mut listeners: Vec<_> = (0..LISTENERS).map(|_| listener(rig, "jobs")).collect();
    let mut sender = rig.client();
    // Each reaches all before the next is sent, so that no backend reads two at one waking.
    let mut notify_for = |length: Duration| {
        let (mut count, start) = (0, Instant::now());
        while start.elapsed() < length {
            sender.run("notify jobs, 'new'");
            for listener in &mut listeners {
                receive(listener, "jobs", "new");
            }
            count += 1;
        }
        count
    };
    notify_for(length / 4);
    let mut count = 0;
    let time = server_time(rig, || count = notify_for(length));
    time.as_secs_f64() * 1e6 / f64::from(count)
}
