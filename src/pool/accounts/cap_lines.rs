//! The pools that wait for a connection under a cap that they share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::ledger::{CapId, PoolId};
use crate::clock::Moment;

#[derive(Debug, Clone)]
pub struct Hold {
    pub cap: CapId,
    /// When its first client began to wait.
    pub since: Moment,
    /// Under each of these, one connection is kept for it meanwhile. They come before `cap` in the
    /// pool's list, so no two pools can each keep what the other waits for.
    pub kept: Vec<CapId>,
}

#[derive(Debug, Default)]
pub struct CapLines {
    /// By cap, oldest first.
    lines: BTreeMap<usize, BTreeSet<(Moment, PoolId)>>,
    holds: BTreeMap<PoolId, Hold>,
    kept: BTreeMap<usize, usize>,
}

impl CapLines {
    pub fn join(&mut self, pool: PoolId, hold: Hold) {
        self.lines.entry(hold.cap.index()).or_default().insert((hold.since, pool));
        for cap in &hold.kept {
            *self.kept.entry(cap.index()).or_default() += 1;
        }
        self.holds.insert(pool, hold);
    }

    pub fn leave(&mut self, pool: PoolId) {
        let Some(hold) = self.holds.remove(&pool) else { return };
        for cap in &hold.kept {
            *self.kept.entry(cap.index()).or_default() -= 1;
        }
        self.lines.entry(hold.cap.index()).or_default().remove(&(hold.since, pool));
    }

    pub fn hold(&self, pool: PoolId) -> Option<&Hold> {
        self.holds.get(&pool)
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn len(&self, cap: &CapId) -> usize {
        self.lines.get(&cap.index()).map_or(0, BTreeSet::len)
    }

    pub fn next(&self, cap: &CapId, after: Bound<(Moment, PoolId)>) -> Option<(Moment, PoolId)> {
        self.lines.get(&cap.index())?.range((after, Bound::Unbounded)).next().copied()
    }

    pub fn kept(&self, cap: &CapId) -> usize {
        self.kept.get(&cap.index()).copied().unwrap_or(0)
    }
}
