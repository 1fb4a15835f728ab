//! Every connection and permit, and what they add up to under each cap. Each change goes through
//! [`Ledger::update`], so the sums cannot drift from the entries.

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;

use super::entry::{Charge, Count, Entry, Stage, Tally};
use crate::session::PinKind;

pub type EntryId = usize;
pub type PoolId = usize;

/// A limit that several pools share. The ledger forgets it when the last clone is gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CapId(Arc<usize>);

/// The caps over a pool, its database's first.
pub type Caps = Arc<[CapId]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    /// What an error calls it.
    pub name: &'static str,
    pub connections: usize,
    /// `max_pinned_connections`, where that is a number.
    pub pinned: Option<usize>,
    /// For a limit of the server's, what is left for others. Such a limit is only as good as its last reading.
    pub margin: Option<usize>,
}

/// What keeps a client waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    /// Of the pool's backends, this many are pinned or wait for a permit.
    Pool {
        size: usize,
        stuck: usize,
    },
    Connections(Limit),
    /// `max_pinned_connections`, which is this number.
    Budget(usize, PinKind),
    /// The room for pins under a limit on all connections.
    Pins(Limit, usize),
    /// This many shared listeners take all of that room.
    Listeners(Limit, usize),
}

/// Whether a pin counts against `max_pinned_connections`, or stays in its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Budget,
    Pool,
}

#[derive(Debug)]
struct Cap {
    id: CapId,
    limit: Limit,
    tally: Tally,
    /// The pools in use, with their connections.
    pools: BTreeMap<PoolId, usize>,
}

#[derive(Debug)]
struct PoolLine {
    caps: Caps,
    size: usize,
    tally: Tally,
}

#[derive(Debug, Default)]
pub struct Ledger {
    entries: Slab<Entry>,
    pools: Slab<PoolLine>,
    caps: Slab<Cap>,
}

impl CapId {
    pub fn index(&self) -> usize {
        *self.0
    }
}

impl Limit {
    /// For a setting, where zero is no limit.
    pub fn new(name: &'static str, connections: usize) -> Limit {
        Limit { name, connections: if connections == 0 { UNLIMITED } else { connections }, pinned: None, margin: None }
    }
}

/// Sums of this do not overflow.
pub const UNLIMITED: usize = u32::MAX as usize;

/// The part of a pool or a cap that is kept for ordinary transactions.
pub fn quarter(size: usize) -> usize {
    (size / 4).max(1)
}

/// How much of `room` pins of this kind may fill. The rest is left for locks.
fn share(kind: PinKind, room: usize, is_budget: bool) -> usize {
    match kind {
        PinKind::LockCall | PinKind::Lock | PinKind::LateLock => room,
        PinKind::State | PinKind::LateState if is_budget => room / 2,
        PinKind::State | PinKind::LateState => room - room.div_ceil(4),
        PinKind::Unknown => room - room.div_ceil(8),
    }
}

/// How much of `room` a statement of this kind leaves for those that are less likely to keep their permits.
/// Otherwise holders and their waiters would take all, and the work that the holders do could not run.
fn left_for_work(kind: PinKind, room: usize) -> usize {
    let nearest = |part: usize| (room + part / 2) / part;
    match kind {
        PinKind::LockCall | PinKind::State | PinKind::LateState => nearest(16),
        PinKind::Lock => nearest(32),
        PinKind::LateLock | PinKind::Unknown => 0,
    }
}

impl Ledger {
    pub fn add_cap(&mut self, limit: Limit) -> CapId {
        let id = CapId(Arc::new(self.caps.vacant_key()));
        self.caps.insert(Cap { id: id.clone(), limit, tally: Tally::default(), pools: BTreeMap::new() });
        id
    }

    pub fn set_limit(&mut self, cap: &CapId, limit: Limit) {
        self.caps[cap.index()].limit = limit;
    }

    pub fn add_pool(&mut self, caps: Caps) -> PoolId {
        self.pools.insert(PoolLine { caps, size: UNLIMITED, tally: Tally::default() })
    }

    pub fn set_size(&mut self, pool: PoolId, size: usize) {
        self.pools[pool].size = size;
    }

    pub fn remove_pool(&mut self, pool: PoolId) {
        self.pools.remove(pool);
    }

    pub fn forget_unused_caps(&mut self) {
        self.caps.retain(|_, cap| Arc::strong_count(&cap.id.0) > 1);
    }

    pub fn insert(&mut self, pool: PoolId, stage: Stage, charge: Charge) -> EntryId {
        let caps = self.pools[pool].caps.clone();
        let id = self.entries.insert(Entry { pool, caps, stage: Stage::Queued, charge, pin: None });
        self.update(id, |entry| entry.stage = stage);
        id
    }

    pub fn update(&mut self, id: EntryId, change: impl FnOnce(&mut Entry)) {
        let entry = &mut self.entries[id];
        let before = entry.tally();
        change(entry);
        let after = entry.tally();
        self.pools[entry.pool].tally.replace(before, after);
        for cap in entry.caps.iter() {
            let cap = &mut self.caps[cap.index()];
            cap.tally.replace(before, after);
            if before[Count::Connections] != after[Count::Connections] {
                let count = cap.pools.remove(&entry.pool).unwrap_or(0) + after[Count::Connections];
                cap.pools.extend(Some((entry.pool, count - before[Count::Connections])).filter(|pool| pool.1 > 0));
            }
        }
    }

    pub fn remove(&mut self, id: EntryId) -> Entry {
        self.update(id, |entry| (entry.stage, entry.pin) = (Stage::Queued, None));
        self.entries.remove(id)
    }

    /// A new connection has learnt which server it is on. Its pool's next will probably be there too.
    pub fn locate(&mut self, id: EntryId, caps: Caps) {
        let Entry { pool, stage, .. } = self.entries[id];
        self.update(id, |entry| entry.stage = Stage::Queued);
        self.entries[id].caps = caps.clone();
        self.pools[pool].caps = caps;
        self.update(id, |entry| entry.stage = if stage == Stage::Dialing { Stage::Starting } else { stage });
    }

    pub fn entry(&self, id: EntryId) -> &Entry {
        &self.entries[id]
    }

    pub fn caps(&self, pool: PoolId) -> &Caps {
        &self.pools[pool].caps
    }

    pub fn database_cap(&self, pool: PoolId) -> &CapId {
        &self.caps(pool)[0]
    }

    pub fn pool_tally(&self, pool: PoolId) -> &Tally {
        &self.pools[pool].tally
    }

    pub fn cap_tally(&self, cap: &CapId) -> &Tally {
        &self.caps[cap.index()].tally
    }

    pub fn limit(&self, cap: &CapId) -> Limit {
        self.caps[cap.index()].limit
    }

    pub fn pools_under(&self, cap: &CapId) -> impl Iterator<Item = PoolId> {
        self.caps[cap.index()].pools.keys().copied()
    }

    /// How many more connections a cap allows. The margin never takes what the pools themselves are sized for.
    pub fn headroom(&self, cap: &CapId) -> usize {
        self.usable(&self.caps[cap.index()]).saturating_sub(self.cap_tally(cap)[Count::Connections])
    }

    /// Whether more are open under a configured cap than it allows, as after a reload or a takeover.
    pub fn is_over(&self, cap: &CapId) -> bool {
        let Cap { limit, tally, .. } = &self.caps[cap.index()];
        limit.margin.is_none() && tally[Count::Connections] - tally[Count::Closing] > limit.connections
    }

    fn usable(&self, cap: &Cap) -> usize {
        let Some(margin) = cap.limit.margin else { return cap.limit.connections };
        let sizes: usize = cap.pools.keys().map(|&pool| self.pools[pool].size).sum();
        cap.limit.connections.saturating_sub(margin).max(sizes.min(cap.limit.connections))
    }

    /// How many connections under a cap may pin or be shared listeners, leaving a quarter of each pool in use.
    fn lasting_room(&self, cap: &CapId) -> usize {
        let cap = &self.caps[cap.index()];
        let (usable, quarters) = (self.usable(cap), cap.pools.keys().map(|&pool| quarter(self.pools[pool].size)));
        usable.saturating_sub(quarters.sum::<usize>().clamp(1, quarter(usable))).max(1)
    }

    /// How many of those may pin. A lock always has one.
    pub fn pin_room(&self, cap: &CapId) -> usize {
        self.lasting_room(cap).saturating_sub(self.cap_tally(cap)[Count::Listening]).max(1)
    }

    /// Whether pins, and transactions that wait for a permit, are in the part of a cap that is kept for others.
    pub fn is_cap_overrun(&self, cap: &CapId) -> bool {
        let taken = self.pin_room(cap) + self.cap_tally(cap)[Count::Listening];
        let kept = self.usable(&self.caps[cap.index()]).saturating_sub(taken);
        self.cap_tally(cap).unstuck() < kept.max(1)
    }

    /// Whether `max_pinned_connections` has a place for one more. `reserved` places count as taken.
    pub fn fits_budget(&self, pool: PoolId, kind: PinKind, reserved: usize) -> bool {
        let Cap { limit, tally, .. } = &self.caps[self.database_cap(pool).index()];
        limit.pinned.is_none_or(|size| {
            tally[Count::Budgeted] + reserved < size
                && (!kind.may_be_state() || tally[Count::BudgetedState] + reserved < share(kind, size, true))
        })
    }

    /// How many more pins the pool itself can carry, or `None` if it has too many.
    pub fn room_in_pool(&self, pool: PoolId) -> Option<usize> {
        let PoolLine { size, tally, .. } = &self.pools[pool];
        (size - quarter(*size)).checked_sub(tally[Count::Permits] - tally[Count::Budgeted])
    }

    /// Where one more pin of this kind could go. With `yields`, permits that are only reserved count as taken.
    pub fn admit_pin(&self, pool: PoolId, kind: PinKind, yields: bool) -> Result<Place, Shortage> {
        let reserved = |tally: &Tally| if yields { tally[Count::Reserved] } else { 0 };
        for id in self.caps(pool).iter() {
            let Cap { limit, tally, .. } = &self.caps[id.index()];
            let permits = tally[Count::Permits] + reserved(tally);
            // Far from the limit, there is no need to add up the pools.
            if permits + tally[Count::Listening] < limit.connections.saturating_sub(limit.margin.unwrap_or(0)) / 3 {
                continue;
            }
            let room = self.pin_room(id);
            let state = tally[Count::StatePermits] + reserved(tally);
            if kind >= PinKind::State && tally[Count::Listening] >= self.lasting_room(id) {
                return Err(Shortage::Listeners(*limit, tally[Count::Listening]));
            } else if permits + left_for_work(kind, room) >= room
                || kind.may_be_state() && state >= share(kind, room, false).max(1)
            {
                return Err(Shortage::Pins(*limit, room));
            }
        }
        let (database, tally) = (&self.caps[self.database_cap(pool).index()], self.pool_tally(pool));
        let fits_budget = self.fits_budget(pool, kind, reserved(&database.tally));
        let budget = database.limit.pinned.unwrap_or(UNLIMITED);
        // A pool of one with no budget would otherwise never pin at all.
        let is_only_way = share(kind, budget, true) == 0 && tally[Count::Permits] + reserved(tally) == 0;
        let left = left_for_work(kind, self.pools[pool].size);
        let fits_pool = is_only_way || self.room_in_pool(pool).is_some_and(|room| room > reserved(tally) + left);
        match kind {
            PinKind::LockCall if fits_budget => Ok(Place::Budget),
            PinKind::LockCall if budget > 0 => Err(Shortage::Budget(budget, kind)),
            // Most of the others turn out to pin nothing, so they leave the budget to those that do.
            _ if fits_pool => Ok(Place::Pool),
            _ if fits_budget => Ok(Place::Budget),
            _ => Err(Shortage::Budget(budget, kind)),
        }
    }
}

impl std::fmt::Display for Shortage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Shortage::Pool { size, stuck: 0 } => write!(f, "no backend came free (pool_size is {size})"),
            Shortage::Pool { size, stuck } => write!(
                f,
                "no backend came free: pins take {stuck} of the pool's {size}, since max_pinned_connections is used up"
            ),
            Shortage::Connections(Limit { name, connections, .. }) => {
                write!(f, "no backend came free, and {name} allows no more than {connections}")
            }
            Shortage::Budget(size, kind) if !kind.may_be_state() => {
                write!(f, "max_pinned_connections ({size}) backends are pinned or waiting for locks")
            }
            Shortage::Budget(size, _) => {
                write!(f, "max_pinned_connections ({size}) is used up, but for the part that is kept for locks")
            }
            Shortage::Pins(Limit { name, .. }, room) => {
                write!(f, "max_pinned_connections is used up: {name} leaves room for {room} pinned backends")
            }
            Shortage::Listeners(Limit { name, .. }, count) => {
                write!(f, "{name} leaves no room for a pinned backend beside the shared listeners ({count})")
            }
        }
    }
}
