//! Who may have a backend, who waits, and what they are told when the wait is too long.

use rig::{Client, Cluster, Rig, eventually};

use crate::setup;

/// Waits until this many clients are queued for a backend.
fn wait_for_queue(rig: &Rig, length: usize) {
    crate::overload::wait_for_waiting(&mut rig.console(), length);
}

fn clients_that_ran(rig: &Rig, count: usize, sql: impl Fn(usize) -> String) -> Vec<Client> {
    let mut clients: Vec<_> = (0..count).map(|_| rig.client()).collect();
    clients.iter_mut().enumerate().for_each(|(n, client)| drop(client.run(sql(n))));
    clients
}

fn holders(rig: &Rig, count: usize) -> Vec<Client> {
    clients_that_ran(rig, count, |n| format!("select pg_advisory_lock({n})"))
}

#[test]
fn many_busy_clients_share_the_pool() {
    needs_proxy!();
    let rig = setup().start();
    let mut clients: Vec<_> = (0..200).map(|_| rig.client()).collect();
    clients.iter_mut().enumerate().for_each(|(n, client)| _ = client.start(format!("select {n}")));
    clients.iter_mut().enumerate().for_each(|(n, client)| assert_eq!(client.reply().value(), n.to_string()));
    assert!(rig.db.backends().len() <= rig.pool_size);
}

#[test]
fn queue_is_first_in_first_out() {
    needs_proxy!();
    let rig = setup().sql("create sequence turn").pool_size(1).start();
    let mut clients: Vec<_> = (0..5).map(|_| rig.client()).collect();
    let mut blocker = rig.stranger();
    for (n, client) in clients.iter_mut().enumerate() {
        client.start("select nextval('turn')");
        wait_for_queue(&rig, n + 1);
    }
    blocker.run("commit");
    assert_eq!(clients.iter_mut().map(|client| client.reply().value()).collect::<String>(), "12345");
}

#[test]
fn long_wait_is_an_error_that_names_the_setting_and_keeps_the_connection() {
    needs_proxy!();
    let rig = setup().pool_size(1).set("query_wait_timeout", 1).start();
    let (mut simple, mut extended) = (rig.client(), rig.client());
    let mut blocker = rig.stranger();
    simple.start("select 1");
    let reply = extended.execute("select 1", &[]);
    assert_eq!(reply.kinds(), "EZ");
    assert!(reply.fails("53300").text.contains("query_wait_timeout"));
    assert!(simple.reply().fails("53300").text.contains("query_wait_timeout"));
    blocker.run("commit");
    assert_eq!(simple.value("select 2"), "2");
    assert_eq!(extended.execute("select 2", &[]).value(), "2");
}

#[test]
fn queued_client_can_cancel_or_leave() {
    needs_proxy!();
    let rig = setup().sql("create table t ()").pool_size(1).start();
    let (mut cancelling, mut leaving) = (rig.client(), rig.client());
    let mut blocker = rig.stranger();
    cancelling.start("insert into t default values");
    leaving.start("select 1");
    wait_for_queue(&rig, 2);
    cancelling.cancel();
    cancelling.reply().fails("57014");
    leaving.crash();
    wait_for_queue(&rig, 0);
    blocker.run("commit");
    assert_eq!(cancelling.value("select count(*) from t"), "0");
}

#[test]
fn holders_take_nothing_from_the_pool() {
    let rig = setup().start();
    let _holders = holders(&rig, 6);
    rig.on_every_backend(|stranger| assert_eq!(stranger.value("select pg_try_advisory_xact_lock(0)"), "f"));
}

fn waiters_take_nothing_from_the_pool(call: &str) {
    let rig = setup().start();
    let mut holders = holders(&rig, 4);
    let mut waiters: Vec<_> = (0..4).map(|_| rig.client()).collect();
    for (n, waiter) in waiters.iter_mut().enumerate() {
        waiter.start(format!("select {call}({n})"));
    }
    rig.wait_for_waiters(4);
    rig.on_every_backend(|stranger| assert_eq!(stranger.value("select 1"), "1"));
    holders.clear();
    waiters.iter_mut().for_each(|waiter| drop(waiter.reply().ok()));
}

cases!(waiters_take_nothing_from_the_pool {
    session_lock_waiters_leave_the_pool: "pg_advisory_lock";
    transaction_lock_waiters_leave_the_pool: "pg_advisory_xact_lock_shared";
});

#[test]
fn spare_backends_do_not_raise_the_pool_size() {
    needs_proxy!();
    let rig = setup().pool_size(1).start();
    for holder in &mut holders(&rig, 3) {
        holder.run("select pg_advisory_unlock_all()");
    }
    assert!(rig.db.backends().len() >= 3, "spares stay open");
    let (mut client, _blocker) = (rig.client(), rig.stranger());
    client.start("select 1");
    wait_for_queue(&rig, 1);
}

#[test]
fn full_pin_budget_refuses_new_locks_but_not_ordinary_work() {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", 2).set("query_wait_timeout", 1).start();
    let mut holders = holders(&rig, 2);
    let mut late = rig.client();
    assert!(late.query("select pg_try_advisory_lock(7)").fails("53300").text.contains("max_pinned_connections"));
    assert_eq!(late.value("select pg_try_advisory_xact_lock(7)"), "t");
    holders[0].run("select pg_advisory_lock(8)");
    assert_eq!(rig.db.held(), ["0", "1", "8"]);
}

#[test]
fn lock_waits_for_room_in_the_pin_budget() {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", 2).start();
    let mut holders = holders(&rig, 2);
    let mut late = rig.client();
    late.start("select pg_try_advisory_lock(7)");
    wait_for_queue(&rig, 1);
    rig.client().run("select 'ordinary work overtakes it'");
    holders[0].run("select pg_advisory_unlock(0)");
    assert_eq!(late.reply().value(), "t");
}

#[test]
fn lock_taken_past_the_pin_budget_is_honoured_and_charged_to_the_pool() {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", 2).start();
    let (_holders, mut extra, mut worker) = (holders(&rig, 2), rig.client(), rig.client());
    for sql in ["begin", "select 1", "select pg_advisory_lock(7)", "commit"] {
        extra.run(sql);
    }
    let _blocker = rig.stranger();
    worker.start("select pg_try_advisory_xact_lock(7)");
    wait_for_queue(&rig, 1);
    assert_eq!(extra.value("select pg_advisory_unlock(7)"), "t");
    assert_eq!(worker.reply().value(), "t");
}

#[test]
fn other_state_fills_only_half_of_the_pin_budget() {
    needs_proxy!();
    let rig = setup().pool_size(3).set("max_pinned_connections", 4).start();
    let _others = clients_that_ran(&rig, 4, |_| "create temp table scratch ()".into());
    let _holders = holders(&rig, 2);
    // Two of the others are charged to the pool, which leaves it one backend.
    let (mut client, _blocker) = (rig.client(), rig.stranger());
    client.start("select 1");
    wait_for_queue(&rig, 1);
}

fn ceiling_covers_pinned_backends(setting: &str) {
    needs_proxy!();
    let rig = setup().set(setting, 3).start();
    let (mut holders, mut late, mut worker) = (holders(&rig, 2), rig.client(), rig.client());
    late.start("select pg_advisory_lock(2)");
    wait_for_queue(&rig, 1);
    let mut blocker = rig.stranger();
    worker.start("select 1");
    wait_for_queue(&rig, 2);
    assert_eq!(rig.db.backends().len(), 3);
    blocker.run("commit");
    worker.reply().ok();
    holders[0].run("select pg_advisory_unlock(0)");
    late.reply().ok();
}

cases!(ceiling_covers_pinned_backends {
    max_db_connections_caps_everything: "max_db_connections";
    max_user_connections_caps_everything: "max_user_connections";
});

#[test]
fn clients_wait_for_the_backends_that_exist_when_the_server_is_full() {
    needs_proxy!();
    let cluster = Cluster::start_with(&["max_connections = 4", "superuser_reserved_connections = 0"], &[]);
    let rig = setup().on(&cluster).pool_size(10).start();
    let mut clients: Vec<_> = (0..8).map(|_| rig.client()).collect();
    let mut gate = rig.db.direct();
    gate.run("create table gate ()");
    gate.run("begin; lock table gate");
    // Others fill the server after lockkeeper has read its room.
    let _others: Vec<_> = std::iter::from_fn(|| Client::login(cluster.port(), &[("user", "postgres")]).ok()).collect();
    clients.iter_mut().for_each(|client| _ = client.start("table gate"));
    rig.proxy().wait_for_log("too many clients");
    gate.run("commit");
    clients.iter_mut().for_each(|client| drop(client.reply().ok()));
}

#[test]
fn clients_keep_their_state_when_they_move_to_other_workers() {
    needs_proxy!();
    let rig = setup().set("workers", 4).set("worker_busy_percent", 100).start();
    let mut clients: Vec<_> = (0..12).map(|_| rig.client()).collect();
    for (key, client) in clients.iter_mut().enumerate() {
        client.run(format!("set app.key = '{key}'; select pg_advisory_lock({key})"));
    }
    let wake_ups = || -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", rig.proxy().pid())).unwrap().flatten();
        let statuses = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("status")).ok());
        let workers = statuses.filter(|status| status.contains("worker-"));
        workers
            .filter_map(|status| Some(status.lines().find(|line| line.starts_with("voluntary"))?.to_owned()))
            .collect()
    };
    let before = wake_ups();
    rig.console().0.run("SET worker_busy_percent = 0");
    eventually("all four workers serve clients", || {
        clients.iter_mut().for_each(|client| drop(client.run("select 1")));
        wake_ups().iter().zip(&before).filter(|(now, before)| now != before).count() == 4
    });
    for client in &mut clients {
        assert_eq!(client.value("select pg_advisory_unlock(current_setting('app.key')::int)"), "t");
    }
    assert_eq!(rig.db.locks(), []);
}
