//! What the safeguards cost PostgreSQL itself, while many locks are held elsewhere on the server.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rig::{Client, Cluster, Rig, Setup};

use super::Cost;
use crate::machine::{Cores, cpu_time};
use crate::report::Unit;

const SCHEMA: &str = "
    create table accounts as select id, 0 as balance from generate_series(1, 100000) id;
    alter table accounts add primary key (id);
    create table events (id bigserial, body text);
    create table stamped (id bigserial, changed timestamptz);
    create function stamp() returns trigger language plpgsql as 'begin new.changed = now(); return new; end';
    create trigger stamp before insert on stamped for each row execute function stamp();
    create function balance(int) returns int language plpgsql
        as 'begin return (select balance from accounts where id = $1); end';
    create procedure visit(int) language plpgsql as 'begin perform from accounts where id = $1; end';
    create function run(q text, key int) returns int language plpgsql
        as 'declare n int; begin execute q into n using key; return n; end';
    analyze";

const SELECT: &str = "select balance from accounts where id = $1";
const UNLOCK: &str = "select pg_advisory_unlock(1, $1)";

/// A name, the statements of one round, and the bound. Each statement with a parameter gets the round's key.
const WORKLOADS: [(&str, &[&str], f64); 10] = [
    ("a SELECT", &[SELECT], 1.2),
    ("an INSERT", &["insert into events (body) values ($1)"], 1.2),
    ("lock, query, unlock", &["select pg_advisory_lock(1, $1)", SELECT, UNLOCK], 1.2),
    ("a trigger", &["insert into stamped default values"], 1.3),
    ("a routine", &["select balance($1)"], 1.3),
    ("`CALL`", &["call visit($1)"], 1.3),
    ("`DO`", &["do 'begin perform from accounts where id = 7; end'"], 1.3),
    ("a job queue", &["select id from accounts where id = $1 and pg_try_advisory_lock(1, id)", SELECT, UNLOCK], 1.5),
    ("`set_config` and a query", &["select set_config('app.tenant', $1, false)", SELECT], 1.5),
    ("dynamic SQL that cannot be read", &["select run('select balance from accounts where id = $' || 1, $1)"], 2.0),
];

const POOL_SIZE: usize = 16;
/// Each with the least bound. Sixty-four holders have a backend each, and those crowd the processor's caches.
const CLIENT_COUNTS: [(usize, f64); 2] = [(8, 0.0), (64, 2.0)];
const HELD: usize = 10_000;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(500);
const UNLOCKS: usize = 2_000;
const DATABASES: usize = 150;
const UPKEEP: Duration = Duration::from_secs(10);

/// The rig, and a direct connection that holds the locks.
fn start(setup: Setup) -> (Rig, Client) {
    let cluster = Cluster::start_with(&["max_connections = 400", "max_locks_per_transaction = 256"], &[]);
    let rig = setup.on(&cluster).pool_size(POOL_SIZE).start();
    let mut outsider = rig.db.direct();
    outsider.run(format!("select pg_advisory_lock(n) from generate_series(1, {HELD}) n"));
    (rig, outsider)
}

/// The time that backends run during `work`. Any that ends meanwhile takes its time with it.
pub fn server_time(rig: &Rig, work: impl FnOnce()) -> Duration {
    let times = || -> HashMap<u32, Duration> {
        let rows = rig
            .db
            .run("select pid from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()");
        rows.iter().filter_map(|row| row[0].parse().ok()).map(|pid| (pid, cpu_time(pid))).collect()
    };
    let before = times();
    work();
    times().into_iter().map(|(pid, time)| time.saturating_sub(before.get(&pid).copied().unwrap_or_default())).sum()
}

/// Seconds of the server's time for each round of `statements`.
fn load(rig: &Rig, clients: &mut [Client], statements: &[&str]) -> f64 {
    let (mut count, stride, end) = (0, clients.len(), Instant::now() + ROUND);
    let run = |first: usize, client: &mut Client| {
        let keys = (first + 1..100_000).step_by(stride).cycle().take_while(|_| Instant::now() < end);
        let round = |key: usize| {
            let key = key.to_string();
            for sql in statements {
                client.execute(sql, &[key.as_str()][..usize::from(sql.contains("$1"))]).ok();
            }
        };
        keys.map(round).count()
    };
    let time = server_time(rig, || {
        std::thread::scope(|scope| {
            let clients = clients.iter_mut().enumerate();
            let threads: Vec<_> = clients.map(|(first, client)| scope.spawn(move || run(first, client))).collect();
            count = threads.into_iter().map(|thread| thread.join().expect("a client's thread")).sum();
        })
    });
    time.as_secs_f64() / count as f64
}

/// Noise only adds, so the least of each side counts.
fn ratio(mut measure: impl FnMut(bool) -> f64) -> f64 {
    let least = |[direct, pooled]: [f64; 2], _| [direct.min(measure(false)), pooled.min(measure(true))];
    let [direct, pooled] = (0..ROUNDS).fold([f64::MAX; 2], least);
    pooled / direct
}

/// Across cores, waking a backend costs it more than the safeguards do.
pub fn on_one_core<T>(measure: impl FnOnce() -> T) -> T {
    let (cores, own) = (Cores::allowed(), [std::process::id()]);
    cores.pin(&own);
    let figures = measure();
    cores.unpin(&own);
    figures
}

pub fn workloads(setup: Setup) -> Vec<Cost> {
    let (rig, _outsider) = start(setup.sql(SCHEMA));
    let mut costs = Vec::new();
    for (count, least_bound) in CLIENT_COUNTS {
        for (name, statements, bound) in WORKLOADS {
            let mut direct: Vec<_> = (0..count).map(|_| rig.db.direct()).collect();
            let mut pooled: Vec<_> = (0..count).map(|_| rig.client()).collect();
            let ratio = ratio(|is_pooled| load(&rig, if is_pooled { &mut pooled } else { &mut direct }, statements));
            costs.push(Cost::new(
                format!("Server CPU over direct, {count} clients: {name}"),
                ratio,
                bound.max(least_bound),
                Unit::Ratio,
            ));
        }
    }
    costs
}

pub fn unlocks(setup: Setup) -> Vec<Cost> {
    let (rig, _outsider) = start(setup);
    let ratio = ratio(|is_pooled| {
        let mut client = if is_pooled { rig.client() } else { rig.db.direct() };
        client.run(format!("select pg_advisory_lock(1, n) from generate_series(1, {UNLOCKS}) n"));
        let release = || (1..=UNLOCKS).for_each(|key| drop(client.execute(UNLOCK, &[&key.to_string()]).ok()));
        server_time(&rig, release).as_secs_f64()
    });
    vec![Cost::new("Server CPU over direct: releasing 2,000 locks one by one", ratio, 2.0, Unit::Ratio)]
}

pub fn upkeep(setup: Setup) -> Vec<Cost> {
    let (rig, _outsider) = start(setup.for_any_database());
    let connect = |number: usize| {
        rig.db.run(&format!("create database tenant_{number}"));
        let mut client = rig.client_with(&[("database", &format!("tenant_{number}"))]);
        client.run("select 1");
        client
    };
    let mut clients: Vec<_> = (0..DATABASES).map(connect).collect();
    let at_rest = server_time(&rig, || std::thread::sleep(UPKEEP));
    let query_each = |clients: &mut [Client]| {
        let start = Instant::now();
        for turn in 0..DATABASES * UPKEEP.as_secs() as usize {
            clients[turn % DATABASES].run("select count(*) from pg_am");
            std::thread::sleep(
                Duration::from_secs_f64((turn + 1) as f64 / DATABASES as f64).saturating_sub(start.elapsed()),
            );
        }
    };
    let pooled = server_time(&rig, || query_each(&mut clients));
    let mut clients: Vec<_> =
        (0..DATABASES).map(|number| rig.db.cluster().connect(&format!("tenant_{number}"))).collect();
    // A first query fills the caches, as on the pooled backends.
    clients.iter_mut().for_each(|client| drop(client.run("select count(*) from pg_am")));
    // The upkeep at rest goes on meanwhile.
    let direct = server_time(&rig, || query_each(&mut clients)).saturating_sub(at_rest);
    let share = |time: Duration| time.div_duration_f64(UPKEEP) * 100.0;
    vec![
        Cost::new("150 databases at rest, of a server core", share(at_rest), 1.0, Unit::Percent),
        Cost::new(
            format!("The same with one query a second each, beyond the {:.2}% that those cost directly", share(direct)),
            share(pooled.saturating_sub(direct)),
            5.0,
            Unit::Percent,
        ),
    ]
}
