//! Clients that die at any byte, or cancel at any moment, harm only themselves.

use rig::frontend::*;
use rig::{Client, Dice, eventually};

use super::crowd::{Crowd, Harm};
use super::setup;

#[test]
fn client_killed_at_any_byte_leaves_no_lock_and_commits_nothing() {
    needs_proxy!();
    let rig = setup().sql("create table t (n int)").start();
    let script = [
        startup(&[("user", "postgres"), ("database", rig.db.name())]),
        query("select pg_advisory_lock(8)"),
        unnamed("select pg_advisory_lock($1),1", &["9"]),
        sync(),
        query("begin;copy t from stdin"),
        copy_data("1\n"),
        copy_done(),
    ];
    Crowd::around(&rig, Harm::None, 1, |crowd| {
        for cut in 0..=script.concat().len() {
            let (mut client, mut left) = (Client::open(rig.port()), cut);
            for part in &script {
                let sent = left.min(part.len());
                client.send(&[part[..sent].to_vec()]);
                left -= sent;
                // Every other one dies with its whole pipeline in flight.
                if left > 0 && (part[0] == 0 || cut % 2 == 0 && b"QS".contains(&part[0])) {
                    assert_eq!(client.read_until(b"ZG").error(), None);
                }
            }
            if cut % 3 == 0 { client.crash() } else { drop(client) }
        }
        crowd.wait_for_progress();
    });
    rig.wait_for_no_locks();
    assert_eq!(rig.db.value("select count(*) from t"), "0");
}

#[test]
fn cancel_that_races_a_grant_leaves_the_lock_with_its_client_or_nobody() {
    needs_proxy!();
    let rig = setup().start();
    let (mut rival, mut client, mut dice) = (rig.db.direct(), rig.client(), Dice(1));
    Crowd::around(&rig, Harm::None, 2, |_| {
        for _ in 0..100 {
            rival.run("select pg_advisory_lock(8)");
            client.start(dice.pick(&["select pg_advisory_lock(8)", "select 1, pg_advisory_lock(8)"]));
            if dice.one_in(2) {
                eventually("the call waits", || rig.db.locks().iter().any(|lock| lock.key == "8" && !lock.granted));
            }
            rival.start(format!("select pg_sleep(0.00{}), pg_advisory_unlock(8)", dice.below(6)));
            client.cancel();
            rival.reply().ok();
            let error = client.reply().error();
            assert!(error.as_ref().is_none_or(|error| error.code == "57014"), "{error:?}");
            // As on a direct connection, a cancelled call may have got its lock.
            let was_held = client.value("select pg_advisory_unlock(8)") == "t";
            assert!(was_held || error.is_some(), "a granted lock was lost");
            assert!(!rig.db.held().contains(&"8".into()), "the lock is on a backend that its client does not have");
        }
    });
    rig.wait_for_no_locks();
}

#[test]
fn cancels_at_any_moment_hit_no_other_client_and_cost_no_lock() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut sharer, mut dice) = (super::idle_holder(&rig), rig.client(), Dice(2));
    Crowd::around(&rig, Harm::None, 3, |_| {
        for round in 0..150 {
            let client = if round % 2 == 0 { &mut holder } else { &mut sharer };
            // The last two are followed by a probe, which the cancel may meet instead.
            client.start(dice.pick(&["select pg_sleep(0.002)", "set work_mem = '5MB'", "do $$ begin end $$"])).cancel();
            let error = client.reply().error();
            assert!(error.as_ref().is_none_or(|error| error.code == "57014"), "{error:?}");
        }
    });
    super::assert_kept_its_lock(holder);
    rig.assert_shared(&mut sharer);
    rig.wait_for_no_locks();
}
