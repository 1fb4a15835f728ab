//! Under load, doubts are settled late and in groups, and no promise bends for it.

use std::collections::HashSet;
use std::sync::Mutex;

use rig::{Client, Rig, eventually};

use crate::settings::TENANT;
use crate::setup;

const CLIENTS: usize = 12;
const ROUNDS: usize = 300;
const RUN: &str = "create function run(q text) returns text language plpgsql as 'declare r text; begin execute q into r; return r; end'";

/// Three clients for each backend.
fn crowd(rig: &Rig, work: impl Fn(&mut Client, usize) + Sync) -> Vec<Client> {
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| rig.client()).collect();
    std::thread::scope(|scope| {
        for (index, client) in clients.iter_mut().enumerate() {
            let work = &work;
            scope.spawn(move || (0..ROUNDS).for_each(|round| work(client, index * ROUNDS + round)));
        }
    });
    clients
}

fn jobs_have_one_holder(take: &str, budget: &str) {
    let rig = setup().sql(RUN).pool_size(4).set("max_pinned_connections", budget).start();
    let held = Mutex::new(HashSet::new());
    let mut clients = crowd(&rig, |client, n| {
        let key = n % 5;
        if client.value(take.replace("{key}", &key.to_string())).starts_with('t') {
            assert!(held.lock().unwrap().insert(key), "two clients hold {key}");
            client.run("select 1");
            held.lock().unwrap().remove(&key);
            assert_eq!(client.value(format!("select pg_advisory_unlock({key})")), "t");
        }
    });
    assert_eq!(rig.db.locks(), []);
    rig.assert_shared(&mut clients[0]);
}

cases!(jobs_have_one_holder {
    job_has_one_holder: "select pg_try_advisory_lock(id) from (values ({key})) jobs (id)", "auto";
    job_has_one_holder_with_no_budget: "select pg_try_advisory_lock(id) from (values ({key})) jobs (id)", "0";
    job_in_unreadable_sql_has_one_holder: "select run('select pg_try_' || 'advisory_lock({key})')", "auto";
});

#[test]
fn each_request_reads_its_own_tenant() {
    let rig = setup().pool_size(4).start();
    crowd(&rig, |client, n| {
        client.execute("select set_config('app.tenant', $1, false)", &[&n.to_string()]).ok();
        assert_eq!(client.value(TENANT), n.to_string());
    });
}

#[test]
fn writers_stay_within_their_pool() {
    needs_proxy!();
    let rig = setup().sql("create table t (n int)").pool_size(4).start();
    crowd(&rig, |client, _| drop(client.run("insert into t values (1)")));
    assert_eq!(rig.console().counters().connects, 4);
}

#[test]
fn locks_that_are_released_one_by_one_need_few_readings() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client();
    client.run("select pg_advisory_lock(n) from generate_series(1, 2000) n");
    let cost = rig.cost(|| (1..=2000).for_each(|n| drop(client.run(format!("select pg_advisory_unlock({n})")))));
    assert!(cost.probes < 500, "{cost:?}");
    rig.assert_shared(&mut client);
}

#[test]
fn client_that_leaves_after_a_write_costs_no_scrub() {
    needs_proxy!();
    let rig = setup().sql("create table t (n int)").pool_size(1).start();
    let mut stayer = rig.client();
    stayer.sync(&[rig::frontend::parse("s", "select 'kept'")]).ok();
    for _ in 0..50 {
        let mut client = rig.client();
        client.run("insert into t values (1)");
        client.close();
    }
    eventually("the statement is still there", || {
        stayer.value("select count(*) from pg_prepared_statements where statement = 'select ''kept'''") == "1"
    });
}
