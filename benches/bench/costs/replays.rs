//! The round trips that carrying settings and prepared statements adds.

use rig::frontend::{call, parse};
use rig::{Client, Rig, Setup};

use super::Cost;
use crate::report::Unit;

const POOL_SIZE: usize = 4;
const PASSES: usize = 10;

const RESETS: &[(&str, &str)] = &[
    ("asyncpg's reset", "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;"),
    (
        "Npgsql's reset",
        "SET SESSION AUTHORIZATION DEFAULT;RESET ALL;CLOSE ALL;UNLISTEN *;\
         SELECT pg_advisory_unlock_all();DISCARD SEQUENCES;DISCARD TEMP",
    ),
    ("`DISCARD ALL`", "DISCARD ALL"),
];

pub fn same_settings(setup: Setup) -> Vec<Cost> {
    let rig = setup.pool_size(POOL_SIZE).start();
    let mut clients: Vec<_> = (0..100).map(|_| rig.client_with(&[("search_path", "app")])).collect();
    at_once(&mut clients, "set work_mem = '8MB'; select 1");
    fill_pool(&rig, &mut clients);
    let cost = rig.cost(|| (0..PASSES).for_each(|_| drop(at_once(&mut clients, "select 1"))));
    vec![Cost::none("Replays for 100 clients with the same settings", cost.setting_replays)]
}

pub fn own_search_paths(setup: Setup) -> Vec<Cost> {
    let rig = setup.pool_size(POOL_SIZE).set("max_client_conn", 2000).start();
    let paths: Vec<_> = (0..1000).map(|n| format!("tenant_{n}")).collect();
    let mut clients: Vec<_> = paths.iter().map(|path| rig.client_with(&[("search_path", path)])).collect();
    fill_pool(&rig, &mut clients);
    let cost = rig.cost(|| {
        for _ in 0..PASSES {
            assert!(at_once(&mut clients, "show search_path") == paths, "a client got another's search_path");
        }
    });
    let per_checkout = cost.setting_replays as f64 / (PASSES * clients.len()) as f64;
    vec![
        Cost::new("Replays per checkout, with 1,000 search paths", per_checkout, 1.0, Unit::Count),
        Cost::none("Reconnects, with 1,000 search paths", cost.connects),
    ]
}

pub fn resets(setup: Setup) -> Vec<Cost> {
    let rig = setup.pool_size(1).start();
    let (mut keeper, mut resetter) = (rig.client(), rig.client());
    keeper.sync(&[parse("kept", "select $1::int + 1"), call("kept", &["1"])]).ok();
    let measure = |(name, reset): &(&str, &str)| {
        let cost = rig.cost(|| {
            for _ in 0..PASSES {
                resetter.run("select 1");
                resetter.run(reset);
                assert_eq!(keeper.sync(&[call("kept", &["1"])]).value(), "2");
            }
        });
        Cost::none(format!("Statements prepared again after {name}"), cost.statement_replays)
    };
    RESETS.iter().map(measure).collect()
}

/// A backend's first connect and first replay are not what is being counted.
fn fill_pool(rig: &Rig, clients: &mut [Client]) {
    for sql in ["begin; select 1", "commit; select 1"] {
        at_once(&mut clients[..rig.pool_size], sql);
    }
}

/// All send before any reads, so that they compete for the backends.
fn at_once(clients: &mut [Client], sql: &str) -> Vec<String> {
    for client in clients.iter_mut() {
        client.start(sql);
    }
    clients.iter_mut().map(|client| client.reply().value()).collect()
}
