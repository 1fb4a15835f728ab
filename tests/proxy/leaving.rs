//! What happens to a backend, its locks and its work when the client goes away.

use rig::frontend::*;
use rig::{Client, Rig, eventually, eventually_eq};

use crate::setup;

const INSERT: &str = "insert into t values (1)";

/// A client that holds a lock, and its backend's pid.
fn holder(setup: rig::Setup) -> (Rig, Client, u32) {
    let rig = setup.sql("create table t (id int); create table gate ()").start();
    let mut client = rig.client();
    client.run("select pg_advisory_lock(7)");
    let pid = client.pid();
    (rig, client, pid)
}

/// Statements that read `gate` run until this connection is dropped.
fn close_gate(rig: &Rig) -> Client {
    let mut keeper = rig.db.direct();
    keeper.run("begin; lock table gate");
    keeper
}

fn wait_at_gate(rig: &Rig) {
    eventually("a statement waits at the gate", || !rig.db.backends_where("wait_event = 'relation'").is_empty());
}

fn assert_closed_with_nothing_written(rig: &Rig, pid: u32) {
    eventually("the backend is closed", || !rig.db.backends().contains(&pid));
    assert_eq!(rig.db.locks(), []);
    assert_eq!(rig.db.value("select count(*) from t"), "0");
}

fn backend_is_scrubbed_and_reused(last: &str, leave: fn(Client)) {
    let (rig, mut client, pid) = holder(setup());
    client.run("create temp table mine (); listen jobs; prepare p as select; set work_mem = '9MB'; set role alice");
    client.run("declare c cursor with hold for select");
    client.query(last);
    leave(client);
    rig.wait_for_no_locks();
    assert_eq!(rig.db.value("select count(*) from t"), "0");
    needs_proxy!();
    let leftovers = "select concat_ws(' ', current_user, current_setting('work_mem'), to_regclass('mine'),
        (select pg_listening_channels()), (select name from pg_cursors where is_holdable),
        (select name from pg_prepared_statements where from_sql))";
    eventually("the backend is back in the pool", || {
        let mut found = false;
        rig.on_every_backend(|stranger| {
            assert_eq!(stranger.value(leftovers), "postgres 4MB");
            found |= stranger.pid() == pid;
        });
        found
    });
}

cases!(backend_is_scrubbed_and_reused {
    goodbye_while_idle_is_scrubbed: "select 1", Client::close;
    reset_while_idle_is_scrubbed: "select 1", Client::crash;
    open_transaction_is_rolled_back: &format!("begin; {INSERT}"), drop;
    aborted_transaction_is_rolled_back: &format!("begin; {INSERT}; select 1 / 0"), Client::close;
});

#[test]
fn scrub_that_hangs_closes_the_backend() {
    needs_proxy!();
    let (rig, mut client, pid) = holder(setup());
    client.run("create temp table mine ()");
    let table = client.value("select pg_my_temp_schema()::regnamespace || '.mine'");
    let mut obstacle = rig.db.direct();
    obstacle.run(format!("begin; lock table {table} in access share mode"));
    client.close();
    rig.wait_for_no_locks();
    rig.on_every_backend(|stranger| assert_ne!(stranger.pid(), pid));
    eventually("the scrub is given up", || rig.proxy().log().contains("the scrub took too long"));
    drop(obstacle);
    assert_closed_with_nothing_written(&rig, pid);
}

#[test]
fn half_a_message_closes_the_backend() {
    let (rig, mut client, pid) = holder(setup());
    let mut half = query(format!("{INSERT} -- {}", "x".repeat(4 << 20)));
    half.truncate(3 << 20);
    client.send(&[half]);
    drop(client);
    assert_closed_with_nothing_written(&rig, pid);
}

#[test]
fn unfinished_copy_writes_nothing() {
    let (rig, mut client, pid) = holder(setup());
    client.start("copy t from stdin").read_until(b"G");
    client.send(&[copy_data("1\n2\n")]);
    drop(client);
    assert_closed_with_nothing_written(&rig, pid);
}

#[test]
fn unsynced_work_is_not_committed_by_a_goodbye() {
    let (rig, mut client, pid) = holder(setup());
    client.send(&[unnamed(INSERT, &[]), flush()]).read_until(b"C");
    client.close();
    assert_closed_with_nothing_written(&rig, pid);
}

fn statement_is_cancelled(before: &str, running: &str) {
    needs_proxy!();
    let (rig, mut client, pid) = holder(setup().set("abandoned_query_timeout", 3600));
    let mut other = rig.db.direct();
    other.run("select pg_advisory_lock(8)");
    client.run(before);
    client.start(running);
    eventually_eq("the statement runs", [pid], || rig.db.backends_where("wait_event in ('advisory', 'PgSleep')"));
    client.crash();
    eventually("the backend is closed", || !rig.db.backends().contains(&pid));
    assert_eq!(rig.db.locks().len(), 1, "only the other client's lock is left");
}

cases!(statement_is_cancelled {
    blocked_lock_call_is_cancelled: "select 1", "select pg_advisory_lock(8)";
    blocked_transaction_lock_call_is_cancelled: "select 1", "select pg_advisory_xact_lock(8)";
    statement_in_a_doomed_transaction_is_cancelled: "begin", "select pg_sleep(60)";
});

fn work_is_committed(before: &str, last_words: &[Vec<u8>]) {
    let (rig, mut client, _) = holder(setup().set("abandoned_query_timeout", 3600));
    let gate = close_gate(&rig);
    client.run(before);
    client.send(last_words);
    wait_at_gate(&rig);
    client.close();
    assert_eq!(rig.client().value("select pg_try_advisory_lock(7)"), "f", "the lock covers the last write");
    drop(gate);
    rig.wait_for_no_locks();
    assert_eq!(rig.db.value("select count(*) from t"), "1");
}

const GATED_INSERT: &str = "insert into t select count(*) from gate";

cases!(work_is_committed {
    autocommit_statement_finishes: "select 1", &[query(GATED_INSERT)];
    synced_statement_finishes: "select 1", &[unnamed(GATED_INSERT, &[]), sync()];
    transaction_whose_commit_was_sent_finishes: "begin", &[query(format!("{GATED_INSERT}; commit"))];
});

#[test]
fn abandoned_statement_that_holds_locks_is_cancelled_in_the_end() {
    needs_proxy!();
    let (rig, mut client, _) = holder(setup().set("abandoned_query_timeout", 1));
    let _gate = close_gate(&rig);
    client.start(GATED_INSERT);
    wait_at_gate(&rig);
    client.close();
    rig.wait_for_no_locks();
    assert_eq!(rig.db.value("select count(*) from t"), "0");
}

#[test]
fn abandoned_statement_without_locks_runs_on_and_counts_against_the_pool() {
    needs_proxy!();
    let setup = setup().pool_size(1).set("abandoned_query_timeout", 1).set("query_wait_timeout", 2);
    let (rig, mut client, _) = holder(setup);
    client.run("select pg_advisory_unlock(7)");
    let (gate, mut next) = (close_gate(&rig), rig.client());
    client.start(GATED_INSERT);
    wait_at_gate(&rig);
    client.close();
    next.query("select 1").fails("53300");
    drop(gate);
    eventually_eq("rows written", "1", || rig.db.value("select count(*) from t"));
}

#[test]
fn late_cancel_never_hits_a_later_query() {
    let rig = setup().pool_size(1).start();
    let (mut hasty, mut victim) = (rig.client(), rig.client());
    for _ in 0..40 {
        hasty.start("select 1");
        victim.start("select pg_sleep(0.005)");
        hasty.cancel();
        hasty.reply();
        victim.reply().ok();
        hasty.run("select pg_sleep(0.002)");
    }
}

#[test]
fn departed_clients_leave_no_descriptors() {
    needs_proxy!();
    let rig = setup().start();
    rig.on_every_backend(|_| ());
    let spare = || rig.proxy().descriptors() - rig.db.backends().len();
    let before = spare();
    for n in 0..60 {
        let mut client = rig.client();
        client.run(["select pg_try_advisory_lock(7)", "begin", "select 1"][n % 3]);
        [Client::close, Client::crash][n % 2](client);
    }
    rig.wait_for_no_locks();
    eventually("the descriptors are closed", || spare() <= before);
}
