//! What is known of the hosts is never older than a backend's use, and a check that fails changes nothing.

use rig::{Cluster, Database, Forwarder, eventually, eventually_eq};

use super::dialect::Dialect;
use super::pair::Pair;
use super::{LOCK, TRY_LOCK, holder, host, port, server_of, wait_for_state};
use crate::console::event;

#[test]
fn error_in_a_check_is_no_change_of_server() {
    needs_proxy!();
    let pair = Pair::shared();
    for (dialect, ports) in [(Dialect::Url, &pair.ports()[1..]), (Dialect::Toml, &pair.ports()[..])] {
        let rig = dialect.start(&pair.primary, ports, &[]);
        let mut holder = holder(&rig);
        rig.client().run("select 1");
        pair.run(
            "create sequence asked; alter function pg_postmaster_start_time rename to started; \
             create function pg_catalog.pg_postmaster_start_time() returns timestamptz language plpgsql as $$ begin \
             if not pg_is_in_recovery() then perform nextval('public.asked'); end if; raise out_of_memory; end $$",
        );
        eventually("it has failed a few times", || pair.primary.value("select last_value > 2 from asked") == "t");
        pair.run(
            "drop function pg_postmaster_start_time; alter function started rename to pg_postmaster_start_time; \
             drop sequence asked",
        );
        wait_for_state(&rig, port(&pair.primary), "up");
        assert_eq!(rig.client().value(TRY_LOCK), "f");
        assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
    }
}

#[test]
fn pause_watches_for_as_long_as_it_waits_and_asks_again_before_it_serves() {
    needs_proxy!();
    let pair = Pair::start();
    let [waiting, paused] = [(); 2].map(|()| Dialect::Toml.start(&pair.primary, &pair.ports(), &[]));
    let (mut guard, mut queued, mut pauser) = (waiting.client(), paused.client(), waiting.console());
    guard.run("begin; select pg_advisory_xact_lock(7)");
    pauser.0.start("pause");
    paused.console().0.run("pause");
    queued.start("select inet_server_port()");
    pair.standby.cluster().promote();
    assert!(guard.reply().fatal().text.contains("changed servers"));
    pauser.0.reply().ok();
    paused.console().0.run("resume");
    assert_eq!(queued.reply().value(), port(&pair.standby).to_string());
}

#[test]
fn endpoint_is_followed_with_no_client_and_after_a_refused_login() {
    needs_proxy!();
    let pair = Pair::start();
    pair.run("create role app login");
    let endpoint = Forwarder::to(port(&pair.primary));
    let rig = Dialect::Toml.start(&pair.primary, &[endpoint.port()], &[("user", "app")]);
    let mut holders = vec![holder(&rig)];
    pair.run("alter role app nologin");
    eventually("it has no idle backend to ask, and cannot log in", || {
        if rig.console().show("SERVERS").iter().any(|server| server["state"] == "idle") {
            let mut client = rig.client();
            client.query(format!("select pg_advisory_lock({})", 100 + holders.len()));
            holders.push(client);
        }
        host(&rig, endpoint.port())["state"] == "refusing"
    });
    pair.run("alter role app login");
    wait_for_state(&rig, endpoint.port(), "up");
    drop(holders);
    eventually_eq("the locks", [], || pair.primary.locks());

    pair.standby.cluster().promote();
    endpoint.lead_to(port(&pair.standby));
    event(&rig, "server_change");
    assert_eq!(server_of(&mut rig.client()), port(&pair.standby));
}

#[test]
fn standby_that_connect_query_ruled_out_serves_once_it_is_promoted() {
    needs_proxy!();
    let pair = Pair::start();
    let keys = [
        ("connect_query", "select 1 / (not pg_is_in_recovery())::int"),
        ("load_balance_hosts", "disable"),
        ("target_session_attrs", "any"),
    ];
    let rig = Dialect::Ini.start(&pair.primary, &pair.ports(), &keys);
    let mut client = rig.client();
    assert_eq!(server_of(&mut client), port(&pair.primary));
    pair.primary.cluster().crash();
    pair.standby.cluster().promote();
    event(&rig, "server_change");
    assert_eq!(server_of(&mut client), port(&pair.standby));
}

#[test]
fn primary_that_is_slow_to_answer_at_the_start_gets_the_locks() {
    needs_proxy!();
    let Pair { primary, standby } = &Pair::shared();
    let slow = Forwarder::to(port(primary));
    slow.go_silent();
    let rig = Dialect::Toml.start(primary, &[port(standby), slow.port()], &[]);
    wait_for_state(&rig, slow.port(), "silent");
    wait_for_state(&rig, port(standby), "up");
    assert_eq!(host(&rig, port(standby))["gets_locks"], "0");
    slow.mend();
    let _holder = holder(&rig);
    assert_eq!((primary.locks().len(), standby.locks().len()), (1, 0));
}

#[test]
fn holder_is_pinned_behind_a_pooler_that_makes_up_its_pids() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    db.run(&format!("create function claim() returns void language plpgsql as $$ begin execute '{LOCK}'; end $$"));
    let inner = Dialect::Toml.start(&db, &[port(&db)], &[("pool_mode", "session")]);
    let outer = Dialect::Toml.start(&db, &[inner.port()], &[]);
    let mut holder = outer.client();
    holder.run("select claim()");
    eventually_eq("the pins", 1, || outer.console().show("PINS").len());
    assert_eq!(outer.client().value(TRY_LOCK), "f");
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}
