//! A backend as the rest of the process sees it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Pool;
use crate::backend::{Backend, CancelKey};
use crate::clock::{AtomicMoment, Moment};
use crate::net::Address;
use crate::session::{Holdings, Pins};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendState {
    Idle,
    Active,
    /// The proxy is running a query of its own on it.
    Upkeep,
    Closing,
}

#[derive(Debug)]
pub struct BackendInfo {
    pub id: u64,
    pub database: String,
    pub user: String,
    pub key: Arc<CancelKey>,
    pub local_address: Option<Address>,
    pub tls: Option<String>,
    pub connected: Moment,
    pub holdings: Arc<Mutex<Holdings>>,
    pub activity: Activity,
}

#[derive(Debug, Default)]
pub struct Activity {
    /// When a client last took or returned it.
    pub used: AtomicMoment,
    pub pinned_since: AtomicMoment,
    /// Until this moment, a lock on it may have been one that its client asked for.
    pub explained_until: AtomicMoment,
    pub statements: AtomicU32,
    pub cancels: AtomicU32,
    /// It is pinned, or blocked on a lock.
    pub is_set_aside: AtomicBool,
    /// The sweep saw a lock on it.
    pub(super) is_suspected: AtomicBool,
    state: AtomicU8,
    pins: AtomicU8,
    /// Its latest clients, newest first.
    clients: [AtomicU64; 4],
    retired: OnceLock<&'static str>,
}

impl BackendInfo {
    pub(super) fn new(id: u64, pool: &Pool, backend: &Backend, now: Moment) -> BackendInfo {
        let (stream, state) = (&backend.connection.stream, AtomicU8::new(BackendState::Upkeep as u8));
        BackendInfo {
            id,
            database: pool.database.name.clone(),
            user: pool.user.name.clone(),
            key: backend.key.clone(),
            local_address: stream.socket().local_address(),
            tls: stream.tls().map(crate::tls::describe),
            connected: now,
            holdings: backend.link.holdings().clone(),
            activity: Activity { used: AtomicMoment::new(now), state, ..Activity::default() },
        }
    }

    pub fn pid(&self) -> u32 {
        self.key.pid()
    }

    pub fn address(&self) -> &Address {
        &self.key.endpoint.address
    }

    pub fn state(&self) -> BackendState {
        [BackendState::Idle, BackendState::Active, BackendState::Upkeep, BackendState::Closing]
            [usize::from(self.activity.state.load(Ordering::Relaxed))]
    }

    pub(super) fn set_state(&self, state: BackendState) {
        self.activity.state.store(state as u8, Ordering::Relaxed);
    }

    /// The id of its client.
    pub fn client(&self) -> Option<u64> {
        self.recent_clients().next().filter(|_| self.state() == BackendState::Active)
    }

    pub fn recent_clients(&self) -> impl Iterator<Item = u64> {
        self.activity.clients.iter().map(|id| id.load(Ordering::Relaxed)).filter(|&id| id != 0)
    }

    pub fn set_client(&self, id: u64, now: Moment) {
        let clients = &self.activity.clients;
        if clients[0].load(Ordering::Relaxed) != id {
            let mut newer = id;
            for slot in clients {
                let older = slot.load(Ordering::Relaxed);
                slot.store(newer, Ordering::Relaxed);
                newer = older;
            }
        }
        self.activity.used.set(now);
        self.set_state(BackendState::Active);
    }

    pub fn pins(&self) -> Pins {
        Pins::from_bits_retain(self.activity.pins.load(Ordering::Relaxed))
    }

    pub fn set_pins(&self, pins: Pins, now: Moment) {
        if self.pins().is_empty() {
            self.activity.pinned_since.set(now);
        }
        self.activity.pins.store(pins.bits(), Ordering::Relaxed);
    }

    /// It will be closed, for this reason, when no client needs it.
    pub fn retire(&self, reason: &'static str) {
        _ = self.activity.retired.set(reason);
    }

    pub fn retirement(&self) -> Option<&'static str> {
        self.activity.retired.get().copied()
    }
}

impl fmt::Display for BackendInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "S-{}: {}/{}@{}", self.id, self.database, self.user, self.address())
    }
}
