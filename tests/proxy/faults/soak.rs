//! Mixed traffic for `SOAK_SECONDS`, seeded by `SOAK_SEED`, must leave memory and descriptors flat.

use std::time::{Duration, Instant};

use rig::{Dice, Rig, eventually, number};

use super::crowd::{Crowd, Harm};
use super::setup;

/// What the allocator may keep, whatever the length of the run.
const SLACK: usize = 4 << 20;

/// What the crowd does not do.
fn disturb(rig: &Rig, dice: &mut Dice) {
    let (mut client, n) = (rig.client(), dice.roll());
    match dice.below(8) {
        0 => rig.proxy().signal(rig::Signal::HUP),
        1 => drop(client.run(format!("create function f{n}() returns int return 1; drop function f{n}"))),
        2 => drop(client.run(format!("listen c{n}; notify c{n}; create temp table t (n int)"))),
        3 => client.start("select pg_sleep(0.01)").cancel(),
        4 => drop(client.run(format!("select '{}'", "x".repeat(200_000)))),
        5 => drop(client.run(format!("select pg_advisory_lock(hashtext('job {n}'))"))),
        6 => drop(rig.client_with(&[("application_name", &n.to_string())]).run("select 1")),
        _ => {
            rig.db.terminate(client.value("select pg_backend_pid(), pg_advisory_lock(8)").parse().unwrap());
            client.reply().fatal();
        }
    }
}

#[test]
fn memory_and_descriptors_stay_flat() {
    needs_proxy!();
    let (length, seed) = (Duration::from_secs(number("SOAK_SECONDS", 4)), number("SOAK_SEED", 1));
    let rig = setup().set("log_connections", 0).set("log_disconnections", 0).start();
    let (proxy, mut dice) = (rig.proxy(), Dice(seed));
    rig.client().run("select 1");
    let others = || proxy.descriptors().saturating_sub(rig.db.backends().len());
    let descriptors = others();
    Crowd::around(&rig, Harm::None, seed, |crowd| {
        // The least of a stretch leaves out buffers that are in flight.
        let mut stretch = || {
            let (start, mut least) = (Instant::now(), usize::MAX);
            while start.elapsed() < length / 4 {
                disturb(&rig, &mut dice);
                crowd.wait_for_progress();
                least = least.min(proxy.resident_bytes());
            }
            println!("{} KiB resident, {} descriptors", least >> 10, proxy.descriptors());
            least
        };
        let [_warming, early, _, late] = [(); 4].map(|()| stretch());
        assert!(late < early + SLACK, "memory grew from {early} to {late} bytes");
    });
    rig.wait_for_no_locks();
    // Each of the two workers opens a pipe for its first long message.
    eventually("only backends have added descriptors", || others() <= descriptors + 4);
}
