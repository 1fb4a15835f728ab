//! While there is no server to use.

use rig::{Database, Forwarder, eventually};

use super::dialect::{Dialect, reload};
use super::pair::Pair;
use super::{LOCK, TRY_LOCK, already_ended, assert_served_by, holder, port, server_of, transaction_on, wait_for_state};
use crate::overload::wait_for_waiting;

const CANNOT_CONNECT_NOW: &str = "57P03";
const IMPATIENT: (&str, &str) = ("failover_timeout", "0.3");

#[test]
fn query_gives_up_after_failover_timeout_and_its_client_stays() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    let list = Dialect::Toml.start(primary, &pair.ports(), &[IMPATIENT]);
    let alone = Dialect::Toml.start(primary, &[port(primary)], &[IMPATIENT]);
    let fallback = Dialect::Ini.start(primary, &pair.ports(), &[IMPATIENT, ("load_balance_hosts", "disable")]);
    let mut clients = [&list, &alone, &fallback].map(|rig| rig.client());
    for client in &mut clients {
        assert_eq!(server_of(client), port(primary));
    }
    primary.cluster().stop();
    wait_for_state(&fallback, port(primary), "down");

    let [of_list, of_alone, of_fallback] = &mut clients;
    for client in [of_list, of_alone] {
        assert!(client.query("select 1").fails(CANNOT_CONNECT_NOW).text.contains("failover_timeout"));
        client.execute(LOCK, &[]).fails(CANNOT_CONNECT_NOW);
    }
    eventually("the standby steps in", || of_fallback.query("select pg_is_in_recovery()").rows() == [["t"]]);
    of_fallback.query(TRY_LOCK).fails(CANNOT_CONNECT_NOW);
    assert_eq!(standby.locks(), []);

    primary.cluster().resume();
    for client in &mut clients {
        eventually("the primary serves again", || {
            client.query("select inet_server_port(), pg_try_advisory_xact_lock(7)").rows()
                == [[port(primary).to_string(), "t".into()]]
        });
    }
    assert_served_by(&fallback, &[primary]);
}

#[test]
fn silence_with_no_promotion_costs_no_holder_its_lock() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::shared();
    let link = Forwarder::to(port(primary));
    let rig = Dialect::Toml.start(primary, &[port(standby), link.port()], &[]);
    let (mut holder, mut rival) = (holder(&rig), rig.client());
    link.go_silent();
    wait_for_state(&rig, link.port(), "silent");
    rival.start(TRY_LOCK);
    link.mend();
    assert_eq!(rival.reply().value(), "f");
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}

#[test]
fn superseded_primary_is_not_used_until_its_successor_leaves_the_list() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    // Timelines can be read with no privilege.
    pair.run("create role app login");
    let rig = Dialect::Toml.start(primary, &pair.ports(), &[IMPATIENT, ("user", "app")]);
    let mut client = rig.client();
    standby.cluster().promote();
    wait_for_state(&rig, port(primary), "superseded");
    standby.cluster().stop();
    wait_for_state(&rig, port(standby), "down");
    for sql in ["select 1", TRY_LOCK] {
        let error = client.query(sql).fails(CANNOT_CONNECT_NOW);
        assert!(error.text.contains("superseded"), "{error:?}");
    }

    reload(&rig, &[port(primary)], &[]);
    assert_eq!(client.value(TRY_LOCK), "t");
    assert_eq!(primary.held(), ["7"]);
}

#[test]
fn locks_leave_a_list_of_standbys_for_the_one_that_is_promoted() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::start();
    let other = &Database::existing(primary.cluster().standby(), primary.name());
    let rig = Dialect::Toml.start(primary, &[port(standby), port(other)], &[]);
    let (holder, mut reader) = (holder(&rig), transaction_on(&rig, standby));
    assert_eq!(standby.held(), ["7"]);
    other.cluster().promote();
    let mut rival = rig.client();
    eventually("the lock is granted anew", || rival.value(TRY_LOCK) == "t");
    assert_eq!(already_ended(holder, "the holder").code, "57P01");
    assert_eq!(other.held(), ["7"]);
    assert_eq!(server_of(&mut reader), port(standby));
    reader.run("commit");
    assert_served_by(&rig, &[other]);
}

/// Another instance, which has seen the primary, would not know of a lock on the standby.
#[test]
fn instance_that_starts_while_the_primary_is_down_grants_nothing_on_its_standby() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    primary.cluster().stop();
    eventually("the standby stops streaming", || standby.run("table pg_stat_wal_receiver").is_empty());
    let rig = Dialect::Toml.start(primary, &pair.ports(), &[IMPATIENT]);
    let mut client = rig.client();
    assert_eq!(server_of(&mut client), port(standby));
    client.query(TRY_LOCK).fails(CANNOT_CONNECT_NOW);
    primary.cluster().resume();
    eventually("the lock is granted", || client.query(TRY_LOCK).rows() == [["t"]]);
    assert_eq!(primary.held(), ["7"]);
}

#[test]
fn wait_for_a_server_can_be_cancelled() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::shared();
    let link = Forwarder::to(port(primary));
    let rig = Dialect::Toml.start(primary, &[port(standby), link.port()], &[]);
    let mut client = rig.client();
    link.go_silent();
    wait_for_state(&rig, link.port(), "silent");
    for sql in ["select 1", LOCK] {
        client.start(sql);
        wait_for_waiting(&mut rig.console(), 1);
        client.cancel();
        client.reply().fails("57014");
    }
    link.mend();
    assert_eq!(server_of(&mut client), port(primary));
    assert_eq!(primary.locks(), []);
}
