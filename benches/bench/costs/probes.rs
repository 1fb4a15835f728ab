//! Statements that must cause no probe.

use std::time::{Duration, Instant};

use rig::frontend::{call, parse};
use rig::{Client, Cluster, Rig, Setup};

use super::Cost;

/// Spans several sweeps and checks of the catalog.
const LENGTH: Duration = Duration::from_secs(3);

const SCHEMA: &str = "
    create extension citext;
    create extension pgcrypto;
    create table users (id serial primary key, email citext unique, secret bytea, updated_at timestamptz);
    create function touch() returns trigger language plpgsql as 'begin new.updated_at = now(); return new; end';
    create trigger touch before update on users for each row execute function touch();
    create function claim(job bigint) returns bool language sql as 'select pg_try_advisory_lock(job)';
    create function await(job bigint) returns void language plpgsql as 'begin perform pg_advisory_lock(job); end';
    create function finish(job bigint) returns bool language sql as 'select pg_advisory_unlock(job)'";

const ORDINARY: &[&str] = &[
    "insert into users (email) values ('Ann@example.com') on conflict (email) do nothing",
    "update users set secret = digest(gen_random_bytes(8), 'sha256') where email = 'ann@example.com'",
    "select id, lower(email), coalesce(updated_at, now()) from users order by id limit 10",
    "begin; set local work_mem = '8MB'; select count(*) from users; commit",
];

const SPATIAL_SCHEMA: &str = "create extension postgis; create table places (at geometry)";

const SPATIAL: &[&str] = &[
    "insert into places values (st_point(1, 2))",
    "select st_astext(at) from places where st_dwithin(at, st_point(1, 1), 5) limit 1",
];

pub fn ordinary_statements(setup: Setup) -> Vec<Cost> {
    let available = "select count(*) from pg_available_extensions where name = 'postgis'";
    let (setup, statements, beside) = if Cluster::shared().connect("postgres").value(available) == "0" {
        (setup, ORDINARY.to_vec(), "PostGIS is not installed")
    } else {
        (setup.sql(SPATIAL_SCHEMA), [ORDINARY, SPATIAL].concat(), "with PostGIS")
    };
    let rig = setup.sql(SCHEMA).start();
    let work = |client: &mut Client| statements.iter().for_each(|sql| drop(client.run(sql)));
    let alone = probes(&rig, work);
    // Their own probes may come at any time. Others would be probed only under a stale snapshot.
    let mut others = [rig.client(), rig.db.direct()];
    let before = rig.console().counters();
    probes(&rig, |client| {
        for other in &mut others {
            other.run("drop table if exists pg_temp.scratch");
            other.run("create temporary table scratch (id serial primary key, note text)");
        }
        work(client);
    });
    let disturbed = (rig.console().counters() - before).snapshots;
    vec![
        Cost::none(format!("Probes for ordinary statements ({beside})"), alone),
        Cost::none("Snapshots read again, while others create temporary tables", disturbed),
    ]
}

pub fn locks(setup: Setup) -> Vec<Cost> {
    let rig = setup.start();
    let steps = ["select pg_advisory_lock($1)", "select $1::int", "select pg_advisory_unlock($1)"];
    let simple = |client: &mut Client| steps.iter().for_each(|sql| drop(client.run(sql.replace("$1", "7"))));
    let extended = |client: &mut Client| {
        for sql in steps {
            client.sync(&[parse("", sql), call("", &["7"])]).ok();
        }
    };
    vec![
        Cost::none("Probes for lock, query, unlock: simple protocol", probes(&rig, simple)),
        Cost::none("Probes for lock, query, unlock: extended protocol", probes(&rig, extended)),
    ]
}

/// The probes during repeated `work`. The counter covers all clients, so what `between` causes is left out.
fn probes(rig: &Rig, mut work: impl FnMut(&mut Client)) -> u64 {
    let (mut client, mut console) = (rig.client(), rig.console());
    client.run("select 1");
    let (start, mut probes) = (Instant::now(), 0);
    while start.elapsed() < LENGTH {
        let before = console.counters();
        work(&mut client);
        // A probe follows the reply, so only a further statement shows that it has been counted.
        client.run("select 1");
        probes += (console.counters() - before).probes;
    }
    probes
}
