//! Drives the accounts through random histories, with no sockets and a clock of its own. The checks
//! count connections and pins for themselves, and believe nothing that the ledger says.

mod clients;
mod limits;
mod world;

use std::time::Duration;

use rig::{Dice, number};

use self::clients::{Crowd, DEADLINE};
use self::world::World;

const STEP: Duration = Duration::from_millis(10);

fn run(world: &mut World, crowd: &mut Crowd, time: Duration, mut each_step: impl FnMut(&mut World)) {
    for _ in 0..time.as_millis() / STEP.as_millis() {
        each_step(world);
        world.advance(STEP);
        crowd.act(world);
    }
}

fn history(seed: u64) {
    let mut world = World::new(Dice(seed));
    let mut crowd = Crowd::new(&mut world);

    // Reloads, pauses, outages, and connections that fail or die.
    let is_stormy = world.dice.one_in(2);
    if is_stormy {
        run(&mut world, &mut crowd, Duration::from_secs(1), World::upset);
        if world.dice.one_in(8) {
            world.stop_server();
            crowd.expect_errors(world.now());
            run(&mut world, &mut crowd, DEADLINE + STEP, |_| {});
        }
        crowd.leave(&mut world, false);
        world.calm();
        run(&mut world, &mut crowd, Duration::from_millis(100), |_| {});
    }

    // Pins pile up and are never given back, and ordinary transactions must still run.
    crowd.expect_progress();
    run(&mut world, &mut crowd, DEADLINE + Duration::from_millis(500), |_| {});

    // Once the holders let go, everyone who still waits is served.
    crowd.wind_down();
    for _ in 0..2 * DEADLINE.as_millis() / STEP.as_millis() {
        if crowd.is_done() {
            break;
        }
        run(&mut world, &mut crowd, STEP, |_| {});
    }
    assert!(crowd.is_done(), "a client is still waiting");
    crowd.leave(&mut world, true);
    world.assert_nothing_leaks();
}

fn histories(half: u64) {
    let first = number("SIMULATION_SEED", 1);
    let seeds = (first..first + number("SIMULATION_COUNT", 2000)).filter(|seed| seed % 2 == half);
    let failed: Vec<u64> = seeds.filter(|&seed| std::panic::catch_unwind(|| history(seed)).is_err()).take(5).collect();
    assert!(failed.is_empty(), "{failed:?} failed; replay one with SIMULATION_SEED and SIMULATION_COUNT=1");
}

cases!(histories {
    even_seeds_keep_every_cap_and_starve_nobody: 0;
    odd_seeds_keep_every_cap_and_starve_nobody: 1;
});
