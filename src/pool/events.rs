//! The things that go wrong with locks: kept for the console, counted, and logged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::Client;
use crate::clock::Moment;
use crate::saved;
use crate::sql::Key;

/// Of each kind, so that a flood of one cannot push out the rest.
const KEPT: usize = 128;
const LOGGED_PER_SECOND: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    Abandoned,
    WrongUnlock,
    Collision,
    Deadlock,
    LongHold,
    Lost,
    Stray,
    Killed,
    ServerChange,
    TwoPrimaries,
}

impl EventKind {
    pub const ALL: [EventKind; 10] = {
        use EventKind::*;
        [Abandoned, WrongUnlock, Collision, Deadlock, LongHold, Lost, Stray, Killed, ServerChange, TwoPrimaries]
    };

    pub fn name(self) -> &'static str {
        [
            "abandoned",
            "wrong_unlock",
            "collision",
            "deadlock",
            "long_hold",
            "lost",
            "stray",
            "killed",
            "server_change",
            "two_primaries",
        ][self as usize]
    }
}

#[derive(Debug, Clone)]
pub struct LockEvent {
    pub at: Moment,
    pub kind: EventKind,
    pub database: String,
    pub key: Option<Key>,
    pub name: Option<String>,
    pub client_id: Option<u64>,
    pub user: Option<String>,
    pub application_name: Option<String>,
    pub addr: Option<String>,
    pub pid: Option<u32>,
    pub detail: String,
}

impl LockEvent {
    pub fn new(kind: EventKind, database: &str, detail: String) -> LockEvent {
        let (key, name, client_id, user, application_name, addr, pid) = Default::default();
        LockEvent {
            at: Moment::now(),
            kind,
            database: database.into(),
            key,
            name,
            client_id,
            user,
            application_name,
            addr,
            pid,
            detail,
        }
    }

    pub fn by(kind: EventKind, client: &Client, detail: String) -> LockEvent {
        LockEvent {
            client_id: Some(client.id),
            user: Some(client.user.name.clone()),
            application_name: Some(client.application_name()),
            addr: Some(client.address.to_string()),
            ..LockEvent::new(kind, &client.database.name, detail)
        }
    }

    pub fn save(self) -> saved::Event {
        let LockEvent { at, kind, database, key, name, client_id, user, application_name, addr, pid, detail } = self;
        let (kind, key) = (kind.name().into(), key.map(Key::save));
        saved::Event { at, kind, database, key, name, client_id, user, application_name, addr, pid, detail }
    }

    fn load(saved: saved::Event) -> Option<LockEvent> {
        let saved::Event { at, kind, database, key, name, client_id, user, application_name, addr, pid, detail } =
            saved;
        let (kind, key) = (EventKind::ALL.into_iter().find(|known| known.name() == kind)?, key.map(Key::load));
        Some(LockEvent { at, kind, database, key, name, client_id, user, application_name, addr, pid, detail })
    }

    pub fn about(self, key: Option<Key>, name: Option<&[u8]>) -> LockEvent {
        LockEvent { key, name: name.map(|name| String::from_utf8_lossy(name).into_owned()), ..self }
    }
}

#[derive(Debug, Default)]
struct Log {
    recent: VecDeque<LockEvent>,
    count: u64,
    second: Moment,
    logged: u32,
    unlogged: u64,
}

impl Log {
    fn keep(&mut self, event: LockEvent) {
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(event);
    }
}

#[derive(Debug, Default)]
pub struct Events([Mutex<Log>; EventKind::ALL.len()]);

impl Events {
    pub fn record(&self, event: LockEvent) {
        let mut log = self.0[event.kind as usize].lock();
        log.count += 1;
        if event.at.since(log.second) >= Duration::from_secs(1) {
            (log.second, log.logged) = (event.at, 0);
        }
        let not_logged = (log.logged < LOGGED_PER_SECOND).then(|| std::mem::take(&mut log.unlogged));
        log.logged += u32::from(not_logged.is_some());
        log.unlogged += u64::from(not_logged.is_none());
        log.keep(event.clone());
        drop(log);
        if let Some(not_logged) = not_logged {
            let LockEvent { kind, database, key, name, client_id, application_name, addr, pid, detail, .. } = event;
            let (key, not_logged) = (key.map(tracing::field::display), Some(not_logged).filter(|&count| count > 0));
            tracing::warn!(
                database,
                key,
                name,
                client_id,
                application_name,
                addr,
                pid,
                not_logged,
                "lock event {}: {detail}",
                kind.name()
            );
        }
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<LockEvent> {
        let mut events: Vec<LockEvent> = self.0.iter().flat_map(|log| log.lock().recent.clone()).collect();
        events.sort_by_key(|event| event.at);
        events
    }

    /// For those of an older process, which has logged them.
    pub fn add_saved(&self, counts: &BTreeMap<String, u64>, events: Vec<saved::Event>) {
        for kind in EventKind::ALL {
            self.0[kind as usize].lock().count += counts.get(kind.name()).copied().unwrap_or(0);
        }
        for event in events.into_iter().filter_map(LockEvent::load) {
            self.0[event.kind as usize].lock().keep(event);
        }
    }

    pub fn count(&self, kind: EventKind) -> u64 {
        self.0[kind as usize].lock().count
    }
}

/// Upper bounds, in seconds.
pub const HOLD_BUCKETS: [f64; 8] = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0];

/// How long clients were pinned by locks.
#[derive(Debug, Default)]
pub struct HoldTimes {
    counts: [AtomicU64; HOLD_BUCKETS.len() + 1],
    micros: AtomicU64,
}

impl HoldTimes {
    pub fn observe(&self, held: Duration) {
        self.counts[HOLD_BUCKETS.partition_point(|&bound| bound < held.as_secs_f64())].fetch_add(1, Ordering::Relaxed);
        self.micros.fetch_add(held.as_micros() as u64, Ordering::Relaxed);
    }

    pub fn add_saved(&self, saved: &saved::Counts) {
        for (count, more) in self.counts.iter().zip(&saved.holds) {
            count.fetch_add(*more, Ordering::Relaxed);
        }
        self.micros.fetch_add(saved.hold_micros, Ordering::Relaxed);
    }

    /// The count in each bucket alone, with one more for the rest; and the sum.
    pub fn read(&self) -> ([u64; HOLD_BUCKETS.len() + 1], Duration) {
        (
            self.counts.each_ref().map(|count| count.load(Ordering::Relaxed)),
            Duration::from_micros(self.micros.load(Ordering::Relaxed)),
        )
    }
}
