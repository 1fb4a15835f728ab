//! LISTEN, UNLISTEN and `pg_listening_channels()` mean what they do directly, and leave no backend pinned.

use rig::eventually_eq;

use super::{assert_all_shared, listeners, shared_listeners, taken};
use crate::setup;

const ROUTINES: &str = "
    create table t (n int);
    create function subscribe() returns void language plpgsql as 'begin listen c; end';
    create function leave() returns trigger language plpgsql as 'begin unlisten a; return null; end';
    create trigger leave after delete on t execute function leave();
    create function run(q text) returns void language plpgsql as 'begin execute q; end';
    create view mine as select pg_listening_channels()";

/// The client starts out on `a` and `b`. Each step is a round trip of its own.
fn listens_on(steps: &[&str], wanted: &[&str]) {
    let rig = setup().sql(ROUTINES).start();
    for is_extended in [false, true] {
        let mut client = listeners(&rig, 1, "listen a; listen b").remove(0);
        assert_all_shared(&rig);
        for step in steps {
            let reply = if is_extended { client.execute(step, &[]) } else { client.query(step) };
            assert_eq!(reply.error().is_some(), step.contains("1 / 0"), "{step}: {reply:?}");
        }
        assert_all_shared(&rig);
        rig.db.run(r#"select pg_notify(name, name) from unnest(array['a', 'b', 'c', 'C', 'x"; --']) name"#);
        assert_eq!(taken(&mut client), wanted);
        for list in ["select pg_listening_channels()", "select * from mine"] {
            assert_all_shared(&rig);
            assert_eq!(client.run(list).rows().concat(), wanted);
        }
    }
}

cases!(listens_on {
    listen_adds_a_channel: &["listen C", "listen a"], &["a", "b", "c"];
    names_stay_names: &["listen \"C\"", "listen \"x\"\"; --\""], &["a", "b", "C", "x\"; --"];
    unlisten_drops_one: &["unlisten a"], &["b"];
    unlisten_drops_all: &["unlisten *"], &[];
    discard_all_drops_all: &["discard all"], &[];
    listen_after_discard_all: &["discard all", "listen c"], &["c"];
    commit_after_other_work: &["begin", "insert into t values (1)", "unlisten a", "listen c", "commit"], &["b", "c"];
    rollback_changes_nothing: &["begin", "unlisten *", "listen c", "rollback"], &["a", "b"];
    failure_changes_nothing: &["begin", "unlisten a", "select 1 / 0", "commit"], &["a", "b"];
    savepoints_count: &["begin", "unlisten a", "savepoint s", "unlisten b", "rollback to s", "commit"], &["b"];
    routine_listens: &["select subscribe()"], &["a", "b", "c"];
    trigger_unlistens: &["delete from t"], &["b"];
    dynamic_sql_does_both: &["select run('unlis' || 'ten a')", "select run('lis' || 'ten c')"], &["b", "c"];
    block_unlistens: &["do 'begin unlisten b; end'"], &["a"];
    pin_comes_and_goes: &["select pg_advisory_lock(7)", "unlisten a", "select pg_advisory_unlock(7)"], &["b"];
});

#[test]
fn transaction_sees_the_channels_that_it_began_with() {
    let rig = setup().start();
    let mut client = listeners(&rig, 1, "listen a").remove(0);
    assert_all_shared(&rig);
    for step in ["begin", "select 1", "unlisten a", "listen b"] {
        client.run(step);
    }
    assert_eq!(client.run("select pg_listening_channels()").rows(), [["a"]]);
}

#[test]
fn routine_that_is_replaced_from_outside_can_unlisten() {
    let rig = setup().sql("create function f() returns void language plpgsql as 'begin end'").start();
    let mut client = listeners(&rig, 1, "listen a").remove(0);
    client.run("select f()");
    assert_all_shared(&rig);
    rig.db.run("create or replace function f() returns void language plpgsql as 'begin unlisten a; end'");
    client.run("select f()");
    assert_all_shared(&rig);
    rig.db.run("notify a");
    assert_eq!(taken(&mut client), [""; 0]);
}

#[test]
fn statement_too_long_to_carry_can_unlisten() {
    let rig = setup().start();
    let mut client = listeners(&rig, 1, "listen a; listen b").remove(0);
    assert_all_shared(&rig);
    client.execute(format!("unlisten a -- {}", "x".repeat(17 << 20)), &[]).ok();
    rig.db.run("notify a, 'a'; notify b, 'b'");
    assert_eq!(taken(&mut client), ["b"]);
}

#[test]
fn plain_reads_move_nothing() {
    needs_proxy!();
    let rig = setup().sql(ROUTINES).start();
    let (mut client, mut console) = (listeners(&rig, 1, "listen a").remove(0), rig.console());
    assert_all_shared(&rig);
    let before = console.counters();
    client.run("select 1");
    client.execute("select n from t where n = $1", &["1"]).ok();
    assert_eq!((console.counters() - before).subscription_moves, 0);
}

#[test]
fn users_share_one_connection() {
    needs_proxy!();
    let rig = setup().start();
    let mut crowd = ["alice", "bob"].map(|user| rig.client_with(&[("user", user)]));
    for client in &mut crowd {
        client.run("listen jobs");
    }
    assert_all_shared(&rig);
    assert_eq!(shared_listeners(&rig).len(), 1);
    rig.db.run("notify jobs, 'both'");
    assert_eq!(crowd.each_mut().map(taken), [["both"], ["both"]]);
}

#[test]
fn client_with_very_many_channels_keeps_its_backend_until_it_has_fewer() {
    needs_proxy!();
    let rig = setup().sql(ROUTINES).start();
    let (mut client, mut console) = (rig.client(), rig.console());
    client.run("select run('listen c' || n) from generate_series(0, 1000) n");
    eventually_eq::<Vec<_>, _>("the pins", ["listen"], || {
        console.show("PINS").iter().map(|pin| pin["reasons"].clone()).collect()
    });
    rig.db.run("notify c1000, 'pinned'");
    client.run("select 1");
    client.run("unlisten c0");
    assert_all_shared(&rig);
    rig.db.run("notify c1000, 'shared'");
    assert_eq!(taken(&mut client), ["pinned", "shared"]);
}

#[test]
fn listener_keeps_its_backend_until_there_is_room_for_a_shared_one() {
    needs_proxy!();
    let rig = setup().set("max_db_connections", 1).start();
    let (mut client, mut console) = (listeners(&rig, 1, "listen jobs").remove(0), rig.console());
    eventually_eq("the pins", 1, || console.show("PINS").len());
    rig.db.run("notify jobs, 'pinned'");
    assert_eq!(taken(&mut client), ["pinned"]);
    console.0.run("set max_db_connections = 3");
    assert_all_shared(&rig);
    rig.db.run("notify jobs, 'shared'");
    assert_eq!(taken(&mut client), ["shared"]);
}

#[test]
fn pins_leave_room_for_transactions_beside_the_shared_listener_and_keep_nobody_from_listening() {
    needs_proxy!();
    let rig = setup().set("max_db_connections", 4).set("query_wait_timeout", 1).start();
    let _listener = listeners(&rig, 1, "listen jobs");
    assert_all_shared(&rig);
    let _holders = listeners(&rig, 2, "select pg_advisory_lock({n})");
    rig.client().query("select pg_advisory_lock(2)").fails("53300");
    let mut late = listeners(&rig, 1, "listen mail").remove(0);
    rig.client().run("notify mail, 'sent'");
    assert_eq!(taken(&mut late), ["sent"]);
}
