//! A lock is never lost in silence, and no timer takes one away.

use rig::{Cluster, eventually};

use crate::setup;

fn hears_of_its_backends_death(state: &str) {
    let rig = setup().start();
    let mut client = rig.client();
    let pid = client.value(format!("{state}; select pg_backend_pid()"));
    rig.db.terminate(pid.parse().unwrap());
    assert_eq!(client.reply().fatal().code, "57P01");
    assert_eq!(rig.client().value("select pg_try_advisory_lock(7)"), "t");
}

cases!(hears_of_its_backends_death {
    idle_holder_gets_a_fatal: "select pg_advisory_lock(7)";
    holder_in_a_transaction_gets_a_fatal: "begin; select pg_advisory_lock(7)";
    owner_of_a_temporary_table_gets_a_fatal: "create temp table t ()";
});

#[test]
fn busy_holder_gets_a_fatal() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("select pg_advisory_lock(7)");
    client.start("select pg_sleep(60)");
    rig.db.terminate(rig.db.locks()[0].pid);
    assert_eq!(client.reply().fatal().code, "57P01");
}

#[test]
fn holder_gets_a_fatal_even_when_the_server_sends_none() {
    needs_proxy!();
    let cluster = Cluster::start();
    let rig = setup().on(&cluster).start();
    let (mut holder, mut bystander) = (rig.client(), rig.client());
    holder.run("select pg_advisory_lock(7)");
    bystander.run("select 1");
    cluster.crash();
    holder.reply().fatal();
    cluster.resume();
    eventually("new clients are served", || {
        rig.login(&[]).is_ok_and(|mut client| client.query("select 1").error().is_none())
    });
    assert_eq!(bystander.value("select pg_try_advisory_lock(7)"), "t");
}

#[test]
fn timers_that_retire_other_backends_spare_a_holder() {
    needs_proxy!();
    let rig = setup().set("server_idle_timeout", 1).set("server_lifetime", 1).start();
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(7)");
    let younger = rig.client().pid();
    eventually("a younger backend is retired", || !rig.db.backends().contains(&younger));
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn reload_and_reconnect_spare_a_holder() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(7)");
    let idle = rig.client().pid();
    rig.console().0.run("RELOAD");
    rig.console().0.run("RECONNECT");
    eventually("an idle backend is retired", || !rig.db.backends().contains(&idle));
    rig.assert_holds_until_released(&mut holder, &["7"]);
}

#[test]
fn locks_end_when_the_proxy_is_killed() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(7)");
    rig.proxy().signal(rig::Signal::KILL);
    assert_eq!(holder.read(), None);
    rig.wait_for_no_locks();
}

#[test]
fn server_is_told_to_drop_a_vanished_proxy_within_a_minute() {
    needs_proxy!();
    let rig = setup().start();
    let seconds = rig.client().value(
        "select current_setting('tcp_keepalives_idle')::int
            + current_setting('tcp_keepalives_interval')::int * current_setting('tcp_keepalives_count')::int",
    );
    assert!((31..=60).contains(&seconds.parse().unwrap()), "{seconds}");
}
