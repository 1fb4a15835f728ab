//! A pooler's resident memory, in bytes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rig::{Client, PATIENCE, Proxy};

use crate::Outcome;
use crate::poolers::{Needs, Pooler};
use crate::stage::{DATABASE, Stage, USER};

/// Memory that has not grown for this long has settled.
const QUIET: Duration = Duration::from_millis(300);
const ROW_BYTES: usize = 1000;

pub fn at_rest(stage: &Stage, pooler: &Pooler, pools: usize) -> Outcome<f64> {
    Ok(settled(&pooler.start(stage, Needs { pools, ..Needs::PLAIN })?))
}

pub fn per_idle_client(stage: &Stage, pooler: &Pooler, clients: usize) -> Outcome<f64> {
    let proxy = pooler.start(stage, Needs::PLAIN)?;
    // What the first client sets up is not a cost of each.
    let _first = used_client(&proxy)?;
    let before = settled(&proxy);
    let idle = (0..clients).map(|_| used_client(&proxy)).collect::<Outcome<Vec<_>>>()?;
    let added = settled(&proxy) - before;
    if idle.iter().any(Client::has_input) {
        return Err("fails: it closed idle clients".into());
    }
    Ok(added.max(0.0) / clients as f64)
}

pub fn added_by_unread_result(stage: &Stage, pooler: &Pooler, megabytes: usize) -> Outcome<f64> {
    let proxy = pooler.start(stage, Needs::PLAIN)?;
    let mut client = used_client(&proxy)?;
    let before = settled(&proxy);
    let rows = megabytes * 1_000_000 / ROW_BYTES;
    client.start(format!("select repeat('x', {ROW_BYTES}), generate_series(1, {rows})"));
    rig::eventually("the result starts to arrive", || client.has_input());
    let added = settled(&proxy) - before;
    if client.read_until(b"DE").kinds() != "TD" {
        return Err("fails: no rows came".into());
    }
    Ok(added.max(0.0))
}

/// A client that has run a query, so that buffers which are allocated late and kept are counted.
fn used_client(proxy: &Proxy) -> Outcome<Client> {
    let login = Client::login(proxy.port(), &[("user", USER), ("database", DATABASE)]);
    let mut client = login.map_err(|report| format!("fails: {}", report.text))?;
    client.run("select 1");
    Ok(client)
}

/// The most that is resident from now until growth stops.
pub fn settled(proxy: &Proxy) -> f64 {
    let start = Instant::now();
    let (mut most, mut grew) = (0, start);
    while grew.elapsed() < QUIET && start.elapsed() < PATIENCE {
        let resident = proxy.resident_bytes();
        if resident > most {
            (most, grew) = (resident, Instant::now());
        }
        sleep(QUIET / 10);
    }
    most as f64
}
