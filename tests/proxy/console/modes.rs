//! Pool modes, limits and timeouts, and the lock promises under each.

use rig::{Cluster, Database, eventually, eventually_eq};

use super::{configured, holder, login, wait_for_waiting};
use crate::setup;

fn keeps_the_lock_promises(mode: &str) {
    needs_proxy!();
    let rig = setup().set("pool_mode", mode).pool_size(3).start();
    let (mut first, mut second) = (holder(&rig), rig.client());
    assert_eq!(second.value("select pg_try_advisory_lock(7)"), "f");
    assert_eq!(second.value("select pg_advisory_unlock(7)"), "f");
    assert_eq!(rig.db.locks()[0].pid, first.pid());
    assert_eq!(rig.console().show("LOCKS")[0]["application_name"], "holder");

    second.start("select pg_advisory_lock(7)");
    rig.wait_for_waiters(1);
    first.crash();
    second.reply().ok();
    rig.db.terminate(second.pid());
    assert_eq!(second.reply().fatal().code, "57P01");
    assert_eq!(rig.client().value("select pg_try_advisory_lock(7)"), "t");
}

cases!(keeps_the_lock_promises {
    session_mode_keeps_the_lock_promises: "session";
    transaction_mode_keeps_the_lock_promises: "transaction";
    statement_mode_keeps_the_lock_promises: "statement";
});

#[test]
fn session_mode_keeps_a_backend_until_its_client_leaves() {
    needs_proxy!();
    let rig = setup().set("pool_mode", "session").pool_size(1).start();
    let (mut first, mut second) = (rig.client(), rig.client());
    let pid = first.pid();
    second.start("select pg_backend_pid()");
    wait_for_waiting(&mut rig.console(), 1);
    first.close();
    assert_eq!(second.reply().value(), pid.to_string());
}

#[test]
fn statement_mode_refuses_a_transaction_block() {
    needs_proxy!();
    let rig = setup().set("pool_mode", "statement").start();
    assert!(rig.client().query("begin").error().unwrap().text.contains("statement pooling"));
}

fn spares_a_holder(mode: &str, setting: &str, state: &str) {
    needs_proxy!();
    let rig = setup().set("pool_mode", mode).set(setting, 1).start();
    let mut holder = holder(&rig);
    holder.run(state);
    let mut younger = rig.client();
    younger.run(state);
    assert!(younger.reply().fatal().text.contains(setting));
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}

cases!(spares_a_holder {
    client_idle_timeout_spares_a_holder: "transaction", "client_idle_timeout", "select 1";
    client_idle_timeout_spares_a_holder_in_session_mode: "session", "client_idle_timeout", "select 1";
    client_idle_timeout_spares_a_holder_in_statement_mode: "statement", "client_idle_timeout", "select 1";
    idle_transaction_timeout_spares_a_holder: "transaction", "idle_transaction_timeout", "begin";
});

fn ends_a_running_holder_with_a_fatal(setting: &str) {
    needs_proxy!();
    let rig = setup().set(setting, 1).start();
    assert!(holder(&rig).query("begin; select pg_sleep(60)").fatal().text.contains(setting));
    rig.wait_for_no_locks();
}

cases!(ends_a_running_holder_with_a_fatal {
    query_timeout_tells_a_holder: "query_timeout";
    transaction_timeout_tells_a_holder: "transaction_timeout";
});

#[test]
fn reserve_pool_serves_a_client_that_has_waited_and_no_more() {
    needs_proxy!();
    let rig = setup().pool_size(1).set("reserve_pool_size", 1).set("reserve_pool_timeout", 0.2).start();
    let (mut first, mut second, mut third) = (rig.client(), rig.client(), rig.client());
    first.run("begin");
    second.run("begin");
    rig.console().0.run("set query_wait_timeout = 0.5");
    third.query("select 1").fails("53300");
}

#[test]
fn min_pool_size_opens_backends_with_no_client() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let _proxy = configured(&db, "app = {server} user=alice min_pool_size=3", "").start();
    eventually_eq("backends", 3, || db.backends().len());
}

fn limits_clients(setting: &str, stranger: (&str, &str)) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = configured(&db, "a = {server}\nb = {server}", &format!("{setting} = 1")).start();
    let first = login(&proxy, "alice", "a");
    let again = || rig::Client::login(proxy.port(), &[("user", "alice"), ("database", "a")]);
    assert!(again().unwrap_err().text.contains(setting));
    login(&proxy, stranger.0, stranger.1).run("select 1");
    first.close();
    eventually("its place is free", || again().is_ok());
}

cases!(limits_clients {
    clients_are_limited_per_database: "max_db_client_connections", ("alice", "b");
    clients_are_limited_per_user: "max_user_client_connections", ("bob", "a");
});
