//! The ways to lose a primary. A [`Cast`] is on the first of two instances, and an [`Election`] goes on through both.

use rig::{Database, Forwarder, Rig, eventually_eq};

use super::cast::Cast;
use super::dialect::Dialect;
use super::election::Election;
use super::pair::{Pair, catch_up};
use super::{LOCK, assert_served_by, port, wait_for_state};
use crate::console::event;

/// They differ in all that should not matter.
fn instances(db: &Database, [first, second]: [u16; 2]) -> [Rig; 2] {
    [Dialect::Toml.start(db, &[first, second], &[]), Dialect::Url.start(db, &[second, first], &[])]
}

/// The leader is on the other instance than the cast.
fn set_the_scene(rigs: &[Rig], election: &Election, primary: &Database, standby: &Database) -> Cast {
    let cast = Cast::gather(&rigs[0], primary);
    catch_up(standby.cluster(), primary.cluster());
    election.seat_leader_on(1);
    cast
}

#[track_caller]
fn assert_all_moved(rigs: &[Rig], election: &Election, cast: Cast, new: &Database) -> Vec<String> {
    let codes = cast.assert_moved_to(&rigs[0], new);
    election.wait_for_progress();
    assert!(!election.has_seated_leader(), "the old leader has not been told");
    for rig in rigs {
        assert_served_by(rig, &[new]);
    }
    codes
}

#[test]
fn restart_of_the_primary_sends_nobody_to_the_standby() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    let rigs = instances(primary, pair.ports());
    Election::around(&rigs, |election| {
        let mut cast = set_the_scene(&rigs, election, primary, standby);
        primary.cluster().stop();
        cast.ask();
        rigs.iter().for_each(|rig| wait_for_state(rig, port(primary), "down"));
        assert_eq!(standby.locks(), []);
        primary.cluster().resume();
        assert_eq!(assert_all_moved(&rigs, election, cast, primary), ["57P01"; 7]);
    });
    eventually_eq("no lock is left", [], || primary.locks());
}

#[test]
fn crash_and_promotion_and_then_the_old_primary_comes_back() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    let rigs = instances(primary, pair.ports());
    Election::around(&rigs, |election| {
        let mut cast = set_the_scene(&rigs, election, primary, standby);
        primary.cluster().crash();
        cast.ask();
        standby.cluster().promote();
        assert_eq!(assert_all_moved(&rigs, election, cast, standby), ["08006"; 7]);

        election.seat_leader_on(1);
        primary.cluster().resume();
        // This one has never seen the old primary in office.
        let newcomer = Dialect::Toml.start(primary, &[port(primary), port(standby)], &[]);
        for rig in rigs.iter().chain([&newcomer]) {
            wait_for_state(rig, port(primary), "superseded");
            assert_served_by(rig, &[standby]);
            assert_eq!(rig.client().value("select pg_try_advisory_lock(1)"), "f");
        }
        assert_eq!(primary.locks(), []);
        assert!(election.has_seated_leader(), "the old primary's return ended the leader");
    });
}

#[test]
fn planned_switchover_there_and_back() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    let rigs = instances(primary, pair.ports());
    Election::around(&rigs, |election| {
        for (old, new) in [(primary, standby), (standby, primary)] {
            let mut cast = set_the_scene(&rigs, election, old, new);
            old.cluster().stop();
            cast.ask();
            new.cluster().promote();
            old.cluster().resume_as_standby_of(new.cluster());
            rigs.iter().for_each(|rig| wait_for_state(rig, port(old), "up"));
            assert_eq!(assert_all_moved(&rigs, election, cast, new), ["57P01"; 7]);
            assert_eq!(old.locks(), []);
        }
    });
}

#[test]
fn silent_partition_of_the_primary_which_later_heals() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::start();
    let link = Forwarder::to(port(primary));
    let rigs = instances(primary, [port(standby), link.port()]);
    Election::around(&rigs, |election| {
        let mut cast = set_the_scene(&rigs, election, primary, standby);
        link.go_silent();
        wait_for_state(&rigs[0], link.port(), "silent");
        cast.ask();
        standby.cluster().promote();
        assert_eq!(assert_all_moved(&rigs, election, cast, standby), ["57P01"; 7]);
        assert_eq!(primary.held(), ["1", "7", "9"], "the old primary has heard nothing");

        link.mend();
        for rig in &rigs {
            wait_for_state(rig, link.port(), "superseded");
            assert_served_by(rig, &[standby]);
        }
        eventually_eq("the old primary's locks", [], || primary.locks());
        assert_eq!(primary.run("select who from audit"), [["runner"]]);
        election.wait_for_progress();
    });
}

/// Nothing but lockkeeper ends the holders here.
#[test]
fn promotion_beside_a_primary_that_still_runs() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    let rigs = instances(primary, pair.ports());
    Election::around(&rigs, |election| {
        let mut cast = set_the_scene(&rigs, election, primary, standby);
        standby.cluster().promote();
        event(&rigs[0], "server_change");
        cast.ask();
        assert_eq!(assert_all_moved(&rigs, election, cast, standby), ["57P01"; 7]);
        eventually_eq("the old primary's locks", [], || primary.locks());
    });
}

#[test]
fn switchover_during_a_pause_is_seen_by_nobody() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    pair.run("create table audit ()");
    let rig = Dialect::Toml.start(primary, &pair.ports(), &[]);
    let (mut writer, mut locker) = (rig.client(), rig.client());
    rig.console().0.run("PAUSE");
    eventually_eq("the servers are left alone", 0, || primary.backends().len() + standby.backends().len());
    writer.start("insert into audit default values");
    locker.start(LOCK);
    primary.cluster().stop();
    standby.cluster().promote();
    primary.cluster().resume_as_standby_of(standby.cluster());
    rig.console().0.run("RESUME");
    writer.reply().ok();
    locker.reply().ok();
    assert_eq!(standby.value("select count(*) from audit"), "1");
    assert_eq!(standby.held(), ["7"]);
}

#[test]
fn backends_on_a_silent_primary_leave_their_places_to_the_new_one() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::start();
    let link = Forwarder::to(port(primary));
    let caps = [("pool_size", "2"), ("max_db_connections", "2"), ("query_wait_timeout", "6")];
    let rig = Dialect::Toml.start(primary, &[port(standby), link.port()], &caps);
    let mut clients = [rig.client(), rig.client()];
    let (mut stuck, mut idle) = (rig.stranger(), rig.stranger());
    idle.run("commit");
    link.go_silent();
    stuck.start("commit");
    // Meanwhile a sweep gets stuck on the idle one.
    wait_for_state(&rig, link.port(), "silent");
    standby.cluster().promote();
    assert_eq!(stuck.reply().fatal().code, "57P01");
    for client in &mut clients {
        assert_eq!(client.value("begin; select inet_server_port()"), port(standby).to_string());
    }
}
