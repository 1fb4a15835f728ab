//! How each pool was used over the last minutes, for the page's charts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::shown;
use crate::admin::views::{self, PoolRow};
use crate::pool::{BackendState, Pooler};

pub const INTERVAL: Duration = Duration::from_secs(2);
pub const KEPT: usize = 150;
/// Any more pools are shown without their past.
const MAX_POOLS: usize = 256;

/// Backends that run transactions, backends that are pinned or blocked in a lock call, and clients
/// that wait for a backend.
pub type Sample = [usize; 3];

pub struct Usage {
    pub row: PoolRow,
    pub sample: Sample,
    pub is_paused: bool,
    pub outage: Option<String>,
}

/// Each pool that is shown, as it is now.
pub fn usage(pooler: &Pooler) -> Vec<Usage> {
    let (mut all, setup) = (pooler.pools(), pooler.setup());
    all.retain(|pool| shown::pool(pool, &setup));
    let pools: BTreeMap<_, _> = all.iter().map(|pool| ((&pool.database.name, &pool.user.name), pool)).collect();
    let usage = views::pools(pooler).into_iter().filter_map(|row| {
        let pool = pools.get(&(&row.database, &row.user))?;
        let mut sample = [0, 0, row.clients.waiting];
        for info in pool.backends().iter().filter(|info| info.state() == BackendState::Active) {
            sample[usize::from(info.activity.is_set_aside.load(Ordering::Relaxed))] += 1;
        }
        let is_paused = pooler.is_paused.load(Ordering::Relaxed) || pool.database.is_paused.load(Ordering::Relaxed);
        Some(Usage { sample, is_paused, outage: pool.outage(), row })
    });
    usage.collect()
}

/// By database and user.
#[derive(Default)]
pub struct History(Mutex<BTreeMap<(String, String), VecDeque<Sample>>>);

impl History {
    pub async fn record(&self, pooler: &Pooler) {
        let mut ticks = tokio::time::interval(INTERVAL);
        loop {
            ticks.tick().await;
            let pools = usage(pooler);
            let mut history = self.0.lock();
            let mut old = std::mem::take(&mut *history);
            for Usage { row, sample, .. } in pools.into_iter().take(MAX_POOLS) {
                let key = (row.database, row.user);
                let mut samples = old.remove(&key).unwrap_or_default();
                if samples.len() == KEPT {
                    samples.pop_front();
                }
                samples.push_back(sample);
                history.insert(key, samples);
            }
        }
    }

    /// Oldest first.
    pub fn of(&self, pool: &PoolRow) -> Vec<Sample> {
        self.0.lock().get(&(pool.database.clone(), pool.user.clone())).into_iter().flatten().copied().collect()
    }
}
