//! A client waits only for what is really in its way, and under one deadline.

use rig::{Client, Cluster, Database, eventually, eventually_eq};

use super::{clients, login, meanwhile, wait_for_waiting, with_aliases};
use crate::catalog_changes::{detection, settle};
use crate::setup;

const LOCK: &str = "select pg_advisory_lock(7)";

#[test]
fn snapshot_is_believed_again_while_the_queue_stays_long() {
    needs_proxy!();
    let rig = setup().sql("create table t ()").start();
    settle(&rig, &mut rig.client());
    meanwhile(
        clients(&rig, 60),
        |client| drop(client.run("select count(*), pg_sleep(0.02) from t")),
        || {
            let before = rig.console().counters();
            rig.db.run("create function f() returns int return 1");
            eventually("the snapshot is read again", || (rig.console().counters() - before).snapshots > 0);
            eventually_eq("probing", "as needed", || detection(&rig)["probing"].clone());
        },
    );
}

fn free_lock_is_not_parked_behind(stop: fn(&rig::Proxy) -> Option<Client>) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = with_aliases(&db, &["one", "two"], "default_pool_size = 1");
    let mut stuck = login(&proxy, "alice", "one");
    let _busy = stop(&proxy);
    stuck.start(LOCK);
    wait_for_waiting(&mut proxy.console(), 1);
    let mut free = login(&proxy, "bob", "two");
    free.run(LOCK);
    assert_eq!(db.held(), ["7"]);
}

fn fill_alices_pool(proxy: &rig::Proxy) -> Option<Client> {
    let mut busy = login(proxy, "alice", "one");
    busy.run("begin");
    Some(busy)
}

cases!(free_lock_is_not_parked_behind {
    call_that_waits_for_a_full_pool_parks_nobody: fill_alices_pool;
    call_that_waits_for_a_paused_alias_parks_nobody: |proxy| {
        proxy.console().0.run("pause one");
        None
    };
});

#[test]
fn next_in_line_that_finds_its_pool_full_lets_the_others_try() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = with_aliases(&db, &["one", "two"], "default_pool_size = 1");
    let (mut holder, mut stuck) = (db.direct(), login(&proxy, "alice", "one"));
    let [mut leader, mut last] = [(); 2].map(|()| login(&proxy, "bob", "two"));
    let _busy = fill_alices_pool(&proxy);
    holder.run(LOCK);
    for (count, client) in [&mut leader, &mut stuck, &mut last].into_iter().enumerate() {
        client.start(LOCK);
        eventually_eq("rows", count + 2, || proxy.console().show("LOCKS").len());
    }
    drop(holder);
    leader.reply().ok();
    leader.close();
    last.reply().ok();
}

#[test]
fn identical_calls_share_no_deadline() {
    needs_proxy!();
    let rig = setup().pool_size(1).set("query_wait_timeout", 1).start();
    let (mut waiters, _blocker) = (clients(&rig, 60), rig.stranger());
    for waiter in &mut waiters {
        waiter.start(LOCK);
    }
    // If each deadline began when the one before had ended, the last would outlast the test's patience.
    for waiter in waiters.iter_mut().rev() {
        assert!(waiter.reply().fails("53300").text.contains("pool_size is 1"));
    }
}

#[test]
fn raising_the_budget_wakes_those_who_wait() {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", 1).start();
    let mut crowd = clients(&rig, 6);
    for (n, client) in crowd.iter_mut().enumerate() {
        client.start(format!("select pg_try_advisory_lock({n})"));
    }
    eventually("one holds", || rig.db.held().len() == 1);
    wait_for_waiting(&mut rig.console(), 5);
    rig.console().0.run("set max_pinned_connections = 'auto'");
    crowd.iter_mut().for_each(|client| assert_eq!(client.reply().value(), "t"));
}

#[test]
fn wait_for_a_shared_cap_names_it() {
    needs_proxy!();
    let rig = setup().set("max_db_connections", 1).set("query_wait_timeout", 1).start();
    let (mut late, _blocker) = (rig.client(), rig.stranger());
    assert!(late.query("select 1").fails("53300").text.contains("max_db_connections"));
}

#[test]
fn long_wait_is_logged_with_those_that_have_the_backends() {
    needs_proxy!();
    let rig = setup().pool_size(2).start();
    let mut jobs = [(); 3].map(|()| rig.client_with(&[("application_name", "pg_dump")]));
    jobs[0].run("begin; select 1");
    jobs[1].run("begin; select 1");
    jobs[2].start("begin");
    rig.proxy()
        .wait_for_log("no backend came free (pool_size is 2); backends that were kept all that time: 2 by application");
    jobs[0].run("commit");
    jobs[2].reply().ok();
}
