//! However many clients pin, the rest are served.

use rig::frontend::*;
use rig::{Client, Cluster, Rig, eventually};

use super::{clients, meanwhile, wait_for_waiting, waiting};
use crate::setup;

const CLAIM: &str = "create function claim(k bigint) returns bool language sql as 'select pg_try_advisory_lock(k)'";

fn hundred_workers_finish(lock: &[&str]) {
    let rig = setup().on(&Cluster::start()).sql(CLAIM).sql("create table done (n int)").start();
    let mut pairs: Vec<_> = clients(&rig, 100).into_iter().zip(clients(&rig, 100)).enumerate().collect();
    for (n, (guard, _)) in &mut pairs {
        lock.iter().for_each(|sql| drop(guard.run(sql.replace("{n}", &n.to_string()))));
    }
    assert_eq!(rig.db.held().len(), 100);
    for (n, (guard, work)) in &mut pairs {
        work.run(format!("insert into done values ({n})"));
        assert_eq!(guard.value(format!("select pg_advisory_unlock({n})")), "t");
    }
    assert_eq!((rig.db.value("select count(*) from done"), rig.db.locks()), ("100".into(), vec![]));
}

cases!(hundred_workers_finish {
    workers_that_lock_directly_finish: &["select pg_try_advisory_lock({n})"];
    workers_that_lock_in_a_function_finish: &["select claim({n})"];
    workers_that_lock_in_a_transaction_finish: &["begin", "select pg_advisory_lock({n})", "commit"];
});

fn open_transactions_that_hold_a_lock_leave_the_pool(function: &str) {
    let rig = setup().pool_size(4).start();
    let mut guards = clients(&rig, 12);
    for (n, guard) in guards.iter_mut().enumerate() {
        guard.run("begin");
        guard.run(format!("select {function}({n})"));
    }
    rig.client().run("select 'the work that the locks guard'");
    assert_eq!(rig.db.held().len(), 12);
}

cases!(open_transactions_that_hold_a_lock_leave_the_pool {
    transaction_lock_leaves_the_pool: "pg_advisory_xact_lock";
    tried_transaction_lock_leaves_the_pool: "pg_try_advisory_xact_lock";
    session_lock_in_an_open_transaction_leaves_the_pool: "pg_try_advisory_lock";
});

fn idle_transactions_keep_to_their_bounds(mode: &str, begun: usize) {
    needs_proxy!();
    let setup = setup().set("pool_mode", mode).pool_size(4).set("max_pinned_connections", 2);
    let rig = setup.set("query_wait_timeout", 1).start();
    let mut guards = Vec::new();
    loop {
        let mut guard = rig.client();
        if guard.query("begin").error().is_some() {
            break;
        }
        guard.run(format!("select pg_try_advisory_xact_lock({})", guards.len()));
        guards.push(guard);
    }
    assert_eq!((guards.len(), rig.db.held().len()), (begun, begun));
    guards.pop();
    assert_eq!(rig.client().value("select pg_try_advisory_lock(-1)"), "t");
}

cases!(idle_transactions_keep_to_their_bounds {
    idle_transactions_leave_half_of_the_budget_for_locks: "transaction", 4 + 1;
    idle_transactions_stay_in_a_session_pool: "session", 4;
});

fn idle_state_stops_nobody(sql: &str) {
    let rig = setup().pool_size(20).start();
    let mut idlers = clients(&rig, 45);
    idlers.iter_mut().for_each(|idler| drop(idler.run(sql)));
    assert_eq!(rig.client().value("select 1"), "1");
    assert_eq!(rig.client().value("select pg_try_advisory_lock(7)"), "t");
}

cases!(idle_state_stops_nobody {
    temporary_tables_stop_nobody: "create temp table scratch ()";
    listeners_stop_nobody: "listen jobs";
});

#[test]
fn pollers_in_the_queue_take_no_room_from_blocked_writers() {
    let rig = setup().pool_size(20).set("max_pinned_connections", 50).start();
    let (mut holder, mut second, mut writers) = (rig.client(), rig.client(), clients(&rig, 25));
    holder.run("select pg_advisory_lock(7)");
    let poll = |poller: &mut Client| assert_eq!(poller.value("select pg_try_advisory_lock(7), pg_sleep(0.01)"), "f");
    meanwhile(clients(&rig, 60), poll, || {
        for writer in &mut writers {
            writer.start("begin").start("select pg_advisory_xact_lock(7)").start("commit");
        }
        rig.wait_for_waiters(25);
        second.run("select 'the work that the lock guards'");
    });
    holder.run("select pg_advisory_unlock(7)");
    writers.iter_mut().for_each(|writer| (0..3).for_each(|_| drop(writer.reply().ok())));
}

/// Clients run `sql` one after the other until one is refused. Returns the others, and the refusal.
fn pin_until_refused(rig: &Rig, sql: &str) -> (Vec<Client>, String) {
    let mut pinned = Vec::new();
    loop {
        let mut client = rig.client();
        let reply = client.query(sql.replace("{n}", &pinned.len().to_string()));
        if reply.error().is_some() {
            assert_eq!(client.value("select 1"), "1");
            return (pinned, reply.fails("53300").text);
        }
        pinned.push(client);
    }
}

fn last_quarter_stays_free(sql: &str, admitted: usize, has_room_for_locks: bool) {
    needs_proxy!();
    let rig = setup().sql(CLAIM).pool_size(4).set("max_pinned_connections", 4).set("query_wait_timeout", 1).start();
    let (pinned, refusal) = pin_until_refused(&rig, sql);
    assert_eq!(pinned.len(), admitted);
    assert!(refusal.contains("max_pinned_connections (4)"), "{refusal}");
    assert_eq!(rig.client().query("select pg_try_advisory_lock(-1)").error().is_none(), has_room_for_locks);
    rig.client().run("select pg_advisory_unlock_all(); close all; unlisten *; reset all");
}

cases!(last_quarter_stays_free {
    routines_that_lock_leave_a_quarter: "select claim({n})", 4 + 3, false;
    temporary_tables_leave_a_quarter_and_room_for_locks: "create temp table scratch ()", 2 + 3, true;
    unreadable_code_leaves_a_quarter_and_room_for_locks: "do $$ begin execute 'prep' || 'are p as select'; end $$", 3 + 3, true;
});

fn default_leaves_room_on_the_server(limit: &str, user: &str, cause: &str) {
    needs_proxy!();
    let cluster = Cluster::with_roles(&["max_connections = 40"]);
    let rig = setup().on(&cluster).sql(limit).pool_size(4).set("query_wait_timeout", 1).start();
    let mut holders = Vec::new();
    let refusal = loop {
        let mut client = rig.client_with(&[("user", user)]);
        match client.query(format!("select pg_try_advisory_lock({})", holders.len())).error() {
            Some(refusal) => break refusal,
            None => holders.push(client),
        }
    };
    assert!(refusal.text.contains("max_pinned_connections") && refusal.text.contains(cause), "{refusal:?}");
    assert!(holders.len() >= 15, "only {} holders", holders.len());
    assert_eq!(rig.client_with(&[("user", user)]).value("select 1"), "1");
    Client::login(cluster.port(), &[("user", user), ("database", rig.db.name())]).expect("room for others");
}

cases!(default_leaves_room_on_the_server {
    default_stays_within_max_connections: "select", "alice", "max_connections";
    default_stays_within_the_roles_limit: "alter role alice connection limit 20", "alice", "role's CONNECTION LIMIT";
    default_stays_within_the_databases_limit:
        "do $$ begin execute format('alter database %I connection limit 22', current_database()); end $$",
        "alice", "database's CONNECTION LIMIT";
});

fn holders_that_fill_the_server_can_work(lock: &str, work: &[&str]) {
    needs_proxy!();
    let setup = setup().on(&Cluster::with_roles(&["max_connections = 40"])).sql(CLAIM);
    let setup = setup.sql("create procedure work() language sql as 'select 1'");
    let rig = setup.pool_size(4).set("query_wait_timeout", 1).start();
    let (holders, _) = pin_until_refused(&rig, lock);
    let mut second = rig.client();
    for sql in work {
        second.run(sql);
    }
    assert_eq!(rig.db.held().len(), holders.len());
}

const MIGRATION: [&str; 2] = ["create table t ()", "do $$ begin execute format('drop table %I', 't'); end $$"];

cases!(holders_that_fill_the_server_can_work {
    holders_can_call_a_procedure: "select pg_advisory_lock({n})", &["call work()", "vacuum pg_am"];
    holders_can_lock_in_a_transaction: "select pg_advisory_lock({n})",
        &["begin", "select pg_advisory_xact_lock(-1)", "commit"];
    holders_can_migrate: "select pg_advisory_lock({n})", &MIGRATION;
    holders_in_a_routine_can_migrate: "select claim({n})", &MIGRATION;
});

fn waiters_leave_a_permit_for_the_transaction_that_they_wait_for(budget: &str) {
    needs_proxy!();
    let setup = setup().on(&Cluster::with_roles(&["max_connections = 40"]));
    let rig = setup.pool_size(20).set("max_pinned_connections", budget).start();
    let (mut first, mut writers) = (rig.client(), clients(&rig, 40));
    first.run("begin; select from pg_am for share");
    let mut blocker = rig.db.direct();
    blocker.run("select pg_advisory_lock(1)");
    for writer in &mut writers {
        writer.start("begin").start("select pg_advisory_xact_lock(1)").start("commit");
    }
    eventually("the permits are gone", || {
        let (blocked, waiting) = (rig.db.locks().len() - 1, waiting(&mut rig.console()));
        blocked >= 18 && waiting > 0 && blocked + waiting == 40 && rig.db.value(IDLE_IN_TRANSACTION) == "1"
    });
    first.run("select pg_advisory_xact_lock(2)");
    first.run("commit");
    blocker.run("select pg_advisory_unlock(1)");
    for writer in &mut writers {
        for _ in 0..3 {
            writer.reply().ok();
        }
    }
}

const IDLE_IN_TRANSACTION: &str = "select count(*) from pg_stat_activity where state = 'idle in transaction'";

cases!(waiters_leave_a_permit_for_the_transaction_that_they_wait_for {
    waiters_leave_a_permit_on_the_server: "auto";
    waiters_leave_a_permit_in_the_pool: "4";
});

#[test]
fn spares_that_no_pin_needs_are_closed() {
    needs_proxy!();
    let rig = setup().pool_size(2).start();
    let mut holders = clients(&rig, 10);
    for function in ["pg_advisory_lock", "pg_advisory_unlock"] {
        for (n, holder) in holders.iter_mut().enumerate() {
            holder.run(format!("select {function}({n})"));
        }
    }
    eventually("only the pool is left", || rig.db.backends().len() <= 2);
}

#[test]
fn room_that_others_give_up_is_found() {
    needs_proxy!();
    let cluster = Cluster::with_roles(&["max_connections = 20"]);
    let rig = setup().on(&cluster).start();
    let (others, mut crowd): (Vec<_>, _) = ((0..10).map(|_| rig.db.direct()).collect(), clients(&rig, 10));
    for (n, client) in crowd.iter_mut().enumerate() {
        client.start(format!("select pg_advisory_lock({n})"));
    }
    eventually("some hold and the rest wait", || {
        let held = rig.db.held().len();
        (3..8).contains(&held) && held + waiting(&mut rig.console()) == 10
    });
    drop(others);
    crowd.iter_mut().for_each(|client| drop(client.reply().ok()));
}

/// A pool of one whose budget is full, its holder, and a client with a write in an open transaction.
fn in_mid_transaction(query_wait_timeout: usize) -> (Rig, Client, Client) {
    let setup = setup().sql("create table t ()").pool_size(1).set("max_pinned_connections", 1);
    let rig = setup.set("query_wait_timeout", query_wait_timeout).start();
    let (mut holder, mut client) = (rig.client(), rig.client());
    holder.run("select pg_advisory_lock(1)");
    client.run("begin; insert into t default values");
    (rig, holder, client)
}

const LOCK: &str = "select pg_advisory_lock(2)";

#[test]
fn lock_in_a_transaction_waits_for_a_permit() {
    needs_proxy!();
    let (rig, mut holder, mut client) = in_mid_transaction(0);
    client.start(LOCK);
    wait_for_waiting(&mut rig.console(), 1);
    assert_eq!(rig.db.held(), ["1"]);
    holder.run("select pg_advisory_unlock(1)");
    client.reply().ok();
    client.run("commit");
    assert_eq!((rig.db.held(), rig.db.value("select count(*) from t")), (vec!["2".into()], "1".into()));
}

fn refused_wait_fails_the_transaction(
    request: Vec<u8>,
    timeout: usize,
    end: fn(&Rig, &Client) -> Option<Client>,
    code: &str,
) {
    needs_proxy!();
    let (rig, _holder, mut client) = in_mid_transaction(timeout);
    client.send(&[request]);
    let other = end(&rig, &client);
    let reply = client.reply();
    assert_eq!(reply.status(), Some('E'));
    assert!(reply.fails(code).text.contains(if code == "53300" { "max_pinned_connections" } else { "user request" }));
    assert_eq!(client.run("commit").tags(), ["ROLLBACK"]);
    assert_eq!((rig.db.held(), rig.db.value("select count(*) from t")), (vec!["1".into()], "0".into()));
    other.into_iter().for_each(|mut other| drop(other.reply().ok()));
}

cases!(refused_wait_fails_the_transaction {
    simple_wait_in_a_transaction_times_out: query(LOCK), 1, |_, _| None, "53300";
    extended_wait_in_a_transaction_times_out: [unnamed(LOCK, &[]), sync()].concat(), 1, |_, _| None, "53300";
    wait_in_a_transaction_can_be_cancelled: query(LOCK), 0, |rig, client| {
        wait_for_waiting(&mut rig.console(), 1);
        client.cancel();
        None
    }, "57014";
    wait_in_a_transaction_gives_the_last_backend_up: query(LOCK), 0, |rig, _| {
        let mut other = rig.client();
        other.start("select 1");
        Some(other)
    }, "53300";
});

#[test]
fn short_jam_fails_few_of_those_in_line() {
    needs_proxy!();
    let (rig, mut holder) = full_budget(0);
    let mut writers = clients(&rig, 20);
    for writer in &mut writers {
        writer.start("begin; select 1").start("select pg_advisory_xact_lock(1)").start("commit");
    }
    eventually("one has given its backend up", || rig.proxy().log().contains("others need this transaction's backend"));
    holder.run("select pg_advisory_unlock(1)");
    let outcomes = writers.iter_mut().map(|writer| [writer.reply(), writer.reply(), writer.reply()]);
    let committed = outcomes.filter(|[.., end]| end.tags() == ["COMMIT"]).count();
    assert!((10..20).contains(&committed), "{committed} committed");
}

#[test]
fn idle_transaction_does_not_hide_a_jam() {
    needs_proxy!();
    let rig = setup().pool_size(8).set("max_pinned_connections", 0).set("query_wait_timeout", 0).start();
    let (mut idler, mut holders, mut writer) = (rig.client(), clients(&rig, 6), rig.client());
    idler.run("begin; select 1");
    for (n, holder) in holders.iter_mut().enumerate() {
        holder.run("begin; select 1");
        holder.run(format!("select pg_advisory_lock({n}); commit"));
    }
    writer.run("begin; select 1");
    writer.start("select pg_advisory_xact_lock(1)").start("rollback");
    wait_for_waiting(&mut rig.console(), 1);
    assert_eq!(rig.client().value("select 1"), "1");
    writer.reply().fails("53300");
}

#[test]
fn begin_that_failed_is_not_put_off() {
    needs_proxy!();
    let (rig, mut holder) = full_budget(0);
    rig.client().query("begin isolation level bogus").fails("42601");
    let mut client = rig.client();
    client.send(&[parse("", "select pg_advisory_lock(2)"), flush()]).read_until(b"1");
    client.send(&[bind("", &[]), execute(), sync()]);
    wait_for_waiting(&mut rig.console(), 1);
    holder.run("select pg_advisory_unlock(1)");
    assert_eq!(client.reply().ok().status(), Some('I'));
    assert_eq!(rig.db.held(), ["2"]);
}

/// A pool of one whose budget is full, and its holder.
fn full_budget(query_wait_timeout: usize) -> (Rig, Client) {
    let (rig, holder, mut client) = in_mid_transaction(query_wait_timeout);
    client.run("rollback");
    (rig, holder)
}

const BEGIN: &str = "begin isolation level serializable read only";
const CHECK: &str = "select pg_advisory_xact_lock(1), current_setting('transaction_isolation'),
    current_setting('transaction_read_only'), current_setting('work_mem')";

fn transaction_that_has_only_begun_waits_without_a_backend(begin: fn(&mut Client), request: Vec<u8>) {
    needs_proxy!();
    let (rig, mut holder) = full_budget(0);
    let mut writers = clients(&rig, 5);
    for (count, writer) in writers.iter_mut().enumerate() {
        writer.run("set work_mem = '9MB'");
        begin(writer);
        writer.send(std::slice::from_ref(&request));
        wait_for_waiting(&mut rig.console(), count + 1);
    }
    rig.client().run("select 'the work that the lock guards'");
    holder.run("select pg_advisory_unlock(1)");
    for writer in &mut writers {
        let reply = std::iter::repeat_with(|| writer.reply().ok()).find(|reply| !reply.rows().is_empty()).unwrap();
        assert_eq!(
            (reply.status(), &reply.rows()[0][1..]),
            (Some('T'), &["serializable", "on", "9MB"].map(String::from)[..])
        );
        assert_eq!(rig.db.held(), ["1"]);
        assert_eq!(writer.run("commit").tags(), ["COMMIT"]);
    }
}

cases!(transaction_that_has_only_begun_waits_without_a_backend {
    simple_begin_is_put_off: |client| drop(client.run(BEGIN)), query(CHECK);
    extended_begin_is_put_off: |client| drop(client.execute(BEGIN, &[])), [unnamed(CHECK, &[]), sync()].concat();
    pipelined_begin_is_put_off: |_| {}, [query(BEGIN), query(CHECK)].concat();
    begin_in_the_same_batch_is_put_off: |_| {}, [unnamed(BEGIN, &[]), unnamed(CHECK, &[]), sync()].concat();
});

#[test]
fn transaction_that_was_put_off_fails_when_its_wait_does() {
    needs_proxy!();
    let (rig, _holder) = full_budget(1);
    let mut client = rig.client();
    client.run("start transaction");
    let reply = client.query(LOCK);
    assert_eq!(reply.status(), Some('E'));
    assert!(reply.fails("53300").text.contains("max_pinned_connections"));
    client.query("insert into t default values").fails("25P02");
    assert_eq!(client.run("commit").tags(), ["ROLLBACK"]);
}
