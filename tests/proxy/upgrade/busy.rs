//! What is running ends in the old process, within reach of the new one and within its budgets.

use rig::frontend::{VERSION, copy_data, copy_done, packet, parse, query, startup};
use rig::{Client, NULL, Rig, eventually_eq};

use super::{LOCK, holder, upgrade, upgrade_all_but};
use crate::console::find;
use crate::overload::{assert_backends_at_most, wait_for_waiting};
use crate::setup;

fn start_sleep(rig: &Rig, client: &mut Client) {
    client.start("select pg_sleep(60)");
    eventually_eq("sleepers", 1, || rig.db.backends_where("wait_event = 'PgSleep'").len());
}

fn cancel_key_works_in_both_processes(minor: u32) {
    needs_proxy!();
    let rig = setup().start();
    let mut client = Client::open(rig.port());
    let parameters = &startup(&[("user", "postgres"), ("database", rig.db.name())])[8..];
    client.send(&[packet(VERSION + minor, parameters)]).reply().ok();
    assert_eq!(client.cancel_key.len() > 8, minor == 2);
    start_sleep(&rig, &mut client);
    upgrade_all_but(rig.proxy(), 1);
    client.cancel();
    client.reply().fails("57014");

    assert_eq!(rig.proxy().first().wait(), Some(0));
    start_sleep(&rig, &mut client);
    client.cancel();
    client.reply().fails("57014");
}

cases!(cancel_key_works_in_both_processes {
    short_cancel_key_works_in_both_processes: 0;
    long_cancel_key_works_in_both_processes: 2;
});

#[test]
fn cancel_reaches_a_process_that_was_replaced_two_upgrades_ago() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client();
    start_sleep(&rig, &mut client);
    upgrade_all_but(rig.proxy(), 1);
    rig.proxy().take_over();
    client.cancel();
    client.reply().fails("57014");
    assert_eq!(rig.proxy().first().wait(), Some(0));
}

fn ends_a_holder_in_the_old_process(command: fn(&Rig) -> String) {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut waiter) = (holder(&rig), rig.client());
    start_sleep(&rig, &mut holder);
    upgrade_all_but(rig.proxy(), 1);
    waiter.start(LOCK);
    rig.wait_for_waiters(1);
    rig.console().0.run(command(&rig));
    waiter.reply().ok();
    assert!(holder.has_input(), "the lock was granted before its holder was told");
    assert_eq!(holder.reply().fatal().code, "57P01");
    assert_eq!(rig.proxy().first().wait(), Some(0));
    rig.assert_holds(&mut waiter, &["7"]);
}

cases!(ends_a_holder_in_the_old_process {
    kill_lock_reaches_the_old_process: |rig| format!("KILL_LOCK {} 7", rig.db.name());
    kill_client_reaches_the_old_process: |rig| {
        format!("KILL_CLIENT {}", find(&rig.console().show("CLIENTS"), "application_name", "holder")["id"])
    };
});

#[test]
fn copy_ends_where_it_began_and_the_console_says_where() {
    needs_proxy!();
    let rig = setup().sql("create table t (n int)").start();
    let (mut copier, _holder) = (rig.client_with(&[("application_name", "copier")]), holder(&rig));
    copier.start("copy t from stdin").read_until(b"G");
    copier.send(&[copy_data("1\n2")]);
    upgrade_all_but(rig.proxy(), 1);
    let (clients, old) = (rig.console().show("CLIENTS"), rig.proxy().pid().to_string());
    let own = find(&clients, "application_name", "copier");
    assert_eq!(own["old_process"], old);
    assert_eq!(find(&rig.console().show("SERVERS"), "link", &own["ptr"])["old_process"], old);
    assert_eq!(find(&clients, "application_name", "holder")["old_process"], NULL);

    assert_eq!(copier.send(&[copy_data("0\n"), copy_done()]).reply().ok().tags(), ["COPY 2"]);
    assert_eq!(rig.proxy().first().wait(), Some(0));
    assert_eq!(copier.value("select sum(n) from t"), "21");
}

#[test]
fn result_that_is_half_read_arrives_whole() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client();
    client.start("select repeat('x', 100000) from generate_series(1, 300)").read_until(b"D");
    upgrade_all_but(rig.proxy(), 1);
    assert_eq!(client.reply().ok().of_kind(b"D").count(), 299);
    assert_eq!(rig.proxy().first().wait(), Some(0));
    client.run("select 1");
}

#[test]
fn statement_that_is_held_behind_the_proxys_own_close_is_answered() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.stranger();
    upgrade_all_but(rig.proxy(), 1);
    client.sync(&[parse("named", "table missing")]).fails("42P01");
    client.query("listen jobs").fails("25P02");
}

#[test]
fn request_that_is_half_sent_is_answered() {
    needs_proxy!();
    let rig = setup().start();
    let (mut client, request) = (rig.client(), query("select 42"));
    client.send(&[request[..3].to_vec()]);
    upgrade(rig.proxy());
    assert_eq!(client.send(&[request[3..].to_vec()]).reply().value(), "42");
}

#[test]
fn transactions_in_the_old_process_count_against_the_new_ones_cap() {
    needs_proxy!();
    let rig = setup().pool_size(5).set("max_db_connections", 3).start();
    let mut old = [(); 2].map(|()| rig.stranger());
    upgrade_all_but(rig.proxy(), 2);
    // The backend that the new process opens as it starts may be one too many for a moment.
    let (_third, mut fourth) = (rig.stranger(), rig.client());
    eventually_eq("backends", 3, || rig.db.backends().len());
    assert_backends_at_most(&rig.db, 3, || {
        fourth.start("select 1");
        wait_for_waiting(&mut rig.console(), 1);
        old[0].run("commit");
        fourth.reply().ok();
        old[1].run("commit");
        assert_eq!(rig.proxy().first().wait(), Some(0));
    });
}

#[test]
fn backend_that_read_the_catalog_does_not_stay_above_a_cap() {
    needs_proxy!();
    let rig = setup().pool_size(3).set("max_db_connections", 3).start();
    let _holders = [7, 8].map(|key| {
        let mut client = rig.client();
        client.run(format!("select pg_advisory_lock({key})"));
        client
    });
    rig.client().run("select 1");
    super::upgrade(rig.proxy());
    rig::eventually_eq("the backends", 3, || rig.db.backends().len());
}
