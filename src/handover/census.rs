//! What an old process tells the new one about itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;

use crate::clock::Moment;
use crate::pool::{ClientState, Database, EventKind, LockEvent, Pooler};
use crate::saved::{self, Census, Counts, Pauses};
use crate::stats::Totals;

/// All that has been said so far. The new process adds each census to its own counts.
#[derive(Default)]
pub struct Reported {
    databases: HashMap<String, DatabaseCounts>,
    event_counts: [u64; EventKind::ALL.len()],
    newest_event: Moment,
}

#[derive(Default, Clone, PartialEq)]
struct DatabaseCounts {
    totals: Totals,
    holds: Vec<u64>,
    hold_micros: u64,
    pools: Vec<saved::Pool>,
}

impl DatabaseCounts {
    fn of(database: &Database) -> DatabaseCounts {
        let ((holds, held), pools) = (database.hold_times.read(), database.save().pools);
        DatabaseCounts { totals: database.totals(), holds: holds.into(), hold_micros: held.as_micros() as u64, pools }
    }

    fn since(&self, before: &DatabaseCounts, database: &str) -> Counts {
        let earlier = before.holds.iter().chain(std::iter::repeat(&0));
        Counts {
            database: database.into(),
            counters: (self.totals - before.totals).save(),
            holds: self.holds.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then)).collect(),
            hold_micros: self.hold_micros.saturating_sub(before.hold_micros),
            pools: if self.pools == before.pools { vec![] } else { self.pools.clone() },
        }
    }
}

impl Reported {
    pub fn census(&mut self, pooler: &Pooler, lists_clients: bool, tunnels: usize) -> Census {
        let mut counts = Vec::new();
        for database in pooler.databases() {
            let (now, before) =
                (DatabaseCounts::of(&database), self.databases.entry(database.name.clone()).or_default());
            if now != *before {
                counts.push(now.since(before, &database.name));
                *before = now;
            }
        }
        let mut event_counts = BTreeMap::new();
        for (kind, before) in EventKind::ALL.into_iter().zip(&mut self.event_counts) {
            let now = pooler.events.count(kind);
            event_counts.extend((now > *before).then(|| (kind.name().into(), now - *before)));
            *before = now;
        }
        let mut events = if event_counts.is_empty() { vec![] } else { pooler.events.recent() };
        events.retain(|event| event.at > self.newest_event);
        self.newest_event = events.last().map_or(self.newest_event, |event| event.at);
        let backends = pooler.databases().into_iter().flat_map(|database| database.all_backends());
        Census {
            predecessors: vec![],
            clients: lists_clients.then(|| remaining_clients(pooler)),
            backends: backends.filter(|info| !info.is_remote).map(|info| info.save()).collect(),
            tunnels,
            counts,
            event_counts,
            events: events.into_iter().map(LockEvent::save).collect(),
        }
    }
}

fn remaining_clients(pooler: &Pooler) -> Vec<saved::RemainingClient> {
    let clients = pooler.clients().into_iter().filter(|client| !client.is_remote());
    clients
        .map(|client| saved::RemainingClient {
            info: client.save(None),
            backend: client.backend(),
            is_waiting: matches!(client.state(), ClientState::Waiting | ClientState::Parked),
        })
        .collect()
}

pub fn pauses(pooler: &Pooler) -> Pauses {
    let names = |has: fn(&Database) -> bool| {
        pooler.databases().iter().filter(|database| has(database)).map(|database| database.name.clone()).collect()
    };
    Pauses {
        is_paused: pooler.is_paused.load(Ordering::Relaxed),
        paused: names(|database| database.is_paused.load(Ordering::Relaxed)),
        disabled: names(|database| database.is_disabled.load(Ordering::Relaxed)),
        fenced: names(|database| database.route.is_fenced()),
    }
}
