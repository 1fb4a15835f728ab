//! How many clients and backends each pool has, by what they are doing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::clock::Moment;
use crate::config::{LoadBalance, PoolMode};
use crate::pool::{BackendState, ClientState, Pool, Pooler};

#[derive(Debug, Clone)]
pub struct PoolRow {
    pub database: String,
    /// The role of its backends.
    pub user: String,
    pub mode: PoolMode,
    pub size: usize,
    /// Only for a list of hosts.
    pub load_balance: Option<LoadBalance>,
    pub clients: ClientCounts,
    pub backends: BackendCounts,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ClientCounts {
    /// Those that wait for nothing, with a backend or without.
    pub active: usize,
    /// For a backend, or for room among the pinned ones.
    pub waiting: usize,
    pub parked: usize,
    /// The longest of the waits for a backend. A parked client waits for a lock, not for the pool.
    pub max_wait: Duration,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct BackendCounts {
    pub active: usize,
    /// These are among the active ones.
    pub pinned: usize,
    pub listening: usize,
    pub idle: usize,
    pub upkeep: usize,
    pub opening: usize,
    /// Without a client, and kept from the next until a cancel has arrived.
    pub being_canceled: usize,
    pub cancels_in_flight: usize,
}

/// In order of database and user. The console has no pool.
pub fn pools(pooler: &Pooler) -> Vec<PoolRow> {
    let (setup, clients, now) = (pooler.setup(), pooler.clients(), Moment::now());
    let mut counts = BTreeMap::<(&str, &str), ClientCounts>::new();
    for client in &clients {
        let forced = setup.config.database(&client.database.name).and_then(|entry| entry.user.as_deref());
        let counts = counts.entry((&client.database.name, forced.unwrap_or(&client.user.name))).or_default();
        match client.state() {
            ClientState::Idle | ClientState::Active => counts.active += 1,
            ClientState::Parked => counts.parked += 1,
            ClientState::Waiting => {
                counts.waiting += 1;
                counts.max_wait = counts.max_wait.max(now.since(client.requested.get()));
            }
        }
    }
    let rows = pooler.pools().into_iter().map(|pool| {
        let (database, user, limits) = (&pool.database.name, &pool.user.name, pool.config().limits);
        let host_list = setup.config.database(database).filter(|entry| entry.host.len() > 1);
        PoolRow {
            database: database.clone(),
            user: user.clone(),
            mode: limits.pool_mode,
            size: limits.pool_size,
            load_balance: host_list.map(|entry| entry.load_balance()),
            clients: counts.get(&(database.as_str(), user.as_str())).copied().unwrap_or_default(),
            backends: count_backends(&pool),
        }
    });
    rows.collect()
}

fn count_backends(pool: &Pool) -> BackendCounts {
    let mut counts = BackendCounts { opening: pool.opening_count(), ..BackendCounts::default() };
    for info in pool.backends() {
        let cancels = info.activity.cancels.load(Ordering::Relaxed) as usize;
        counts.cancels_in_flight += cancels;
        match info.state() {
            BackendState::Active => {
                counts.active += 1;
                counts.pinned += usize::from(!info.pins().is_empty());
            }
            _ if cancels > 0 => counts.being_canceled += 1,
            BackendState::Idle => counts.idle += 1,
            BackendState::Upkeep => counts.upkeep += 1,
            BackendState::Listening => {
                counts.active += 1;
                counts.listening += 1;
            }
            BackendState::Closing => {}
        }
    }
    counts
}
