//! The load generator: many clients on one thread, each running one transaction after another.
//! Unlike pgbench it checks every answer, and leaves logins and warm-up out of the measurement.

mod connection;
mod dialer;
mod requests;
mod scram;
mod script;

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rig::PATIENCE;
use rig::frontend::query;
use tokio::task::{JoinSet, LocalSet};

pub use script::{Protocol, Script};

use crate::machine::cpu_time;
use crate::poolers::{Needs, POOL_SIZE, Pooler};
use crate::rounds::{Figure, percentile};
use crate::{Outcome, Stage};
use dialer::Dialer;
use script::{Actor, Play};

const FILLING_PASSES: usize = 25;

pub struct Load {
    pub clients: usize,
    pub script: Script,
    pub needs: Needs,
}

pub struct Sample {
    cpu: Duration,
    /// One for each transaction, in microseconds.
    latencies: Vec<f64>,
    lost_locks: bool,
}

impl Sample {
    /// The pooler's CPU per transaction, in microseconds.
    pub fn cpu(self) -> Figure {
        Figure { value: self.cpu.as_secs_f64() * 1e6 / self.latencies.len() as f64, lost_locks: self.lost_locks }
    }

    pub fn p99(self) -> Figure {
        percentile(self.latencies, 0.99).into()
    }
}

impl Load {
    pub fn new(clients: usize, script: Script) -> Load {
        Load { clients, script, needs: Needs::PLAIN }
    }

    pub fn needing(self, needs: Needs) -> Load {
        Load { needs, ..self }
    }

    /// Runs against a fresh process.
    pub fn run(&self, stage: &Stage, pooler: &Pooler, length: Duration) -> Outcome<Sample> {
        let proxy = pooler.start(stage, self.needs)?;
        let play = Rc::new(Play::new(self.script, Dialer::new(stage, proxy.port(), self.needs)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        LocalSet::new().block_on(&runtime, async {
            let logins = (0..self.clients).map(|number| Actor::enter(play.clone(), number));
            let mut actors = together(logins, PATIENCE * 3).await?;
            let filling = fill_pool(&mut actors[..self.clients.min(POOL_SIZE)]);
            tokio::time::timeout(PATIENCE, filling).await.map_err(|_| "stalls: the pool does not fill")??;
            let (actors, _) = perform(actors, length / 4).await?;
            let before = cpu_time(proxy.pid());
            let (_still_connected, latencies) = perform(actors, length).await?;
            let cpu = cpu_time(proxy.pid()).checked_sub(before).filter(|cpu| !cpu.is_zero());
            let cpu = cpu.ok_or("not measured: schedstat shows no CPU time")?;
            Ok(Sample { cpu, latencies, lost_locks: play.lost_locks() })
        })
    }
}

/// Opens the backends now, since a pooler that grows its pool slowly would be charged for it later.
async fn fill_pool(actors: &mut [Actor]) -> Outcome<()> {
    // Open transactions would be simpler, but pg_doorman can drop a TLS backend that idles in one.
    let request = query("select pg_backend_pid(), pg_sleep(0.02)");
    for _ in 0..FILLING_PASSES {
        let mut backends = HashSet::new();
        for actor in actors.iter_mut() {
            actor.connection.send(&request).await?;
        }
        for actor in actors.iter_mut() {
            backends.insert(actor.connection.read_until(b'Z').await?.value);
        }
        if backends.len() == actors.len() {
            break;
        }
    }
    Ok(())
}

/// Every client runs at least one transaction and finishes its last, so that none is counted in part.
async fn perform(actors: Vec<Actor>, length: Duration) -> Outcome<(Vec<Actor>, Vec<f64>)> {
    let end = Instant::now() + length;
    let parts = actors.into_iter().map(|mut actor| async move {
        let (mut latencies, mut start) = (Vec::new(), Instant::now());
        while start < end || latencies.is_empty() {
            actor.transact().await?;
            let now = Instant::now();
            latencies.push((now - start).as_secs_f64() * 1e6);
            start = now;
        }
        Ok((actor, latencies))
    });
    let (actors, latencies): (_, Vec<_>) = together(parts, length + PATIENCE).await?.into_iter().unzip();
    Ok((actors, latencies.concat()))
}

/// Runs the tasks at once, and gives up at the first failure.
async fn together<T: 'static>(
    tasks: impl Iterator<Item = impl Future<Output = Outcome<T>> + 'static>,
    limit: Duration,
) -> Outcome<Vec<T>> {
    let mut running = JoinSet::new();
    for task in tasks {
        running.spawn_local(task);
    }
    let gather = async {
        let mut results = Vec::new();
        while let Some(result) = running.join_next().await {
            results.push(result.map_err(|panic| format!("fails: {panic}"))??);
        }
        Ok(results)
    };
    tokio::time::timeout(limit, gather).await.map_err(|_| format!("stalls: not finished after {limit:.0?}"))?
}
