//! A backend as the rest of the process sees it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::server::Server;
use super::{Client, Placement, Pool};
use crate::backend::{Backend, CancelKey, Endpoint};
use crate::clock::{AtomicMoment, Moment};
use crate::net::Address;
use crate::saved;
use crate::session::{Holdings, Pins};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendState {
    Idle,
    Active,
    /// The proxy is running a query of its own on it.
    Upkeep,
    Closing,
    /// It is a shared listener's.
    Listening,
}

pub struct BackendInfo {
    pub id: u64,
    pub database: String,
    pub user: String,
    pub(super) dbname: String,
    pid: u32,
    pub key: Arc<CancelKey>,
    abandonment: CancellationToken,
    pub local_address: Option<Address>,
    pub tls: Option<String>,
    /// The older process that has it, or that passes its bytes.
    pub old_process: Option<u32>,
    /// That process has it.
    pub is_remote: bool,
    pub connected: Moment,
    pub holdings: Arc<Mutex<Holdings>>,
    pub activity: Activity,
    pub(super) server: Arc<Server>,
}

#[derive(Default)]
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
    /// When a client last gave it back for others to use.
    pub(super) shared: AtomicMoment,
    /// When it was last seen without a lock.
    pub(super) lock_free: AtomicMoment,
    /// The client that keeps it only for a doubt, and from when that one would give way to a waiter.
    pub(super) lingerer: Mutex<Option<(Weak<Client>, Moment)>>,
    /// It may have a lock that no client is known to own.
    pub(super) is_suspected: AtomicBool,
    state: AtomicU8,
    placement: AtomicU8,
    pins: AtomicU8,
    /// Its latest client.
    client: AtomicU64,
    retired: OnceLock<&'static str>,
}

impl BackendInfo {
    pub(super) fn new(
        id: u64,
        pool: &Pool,
        backend: &Backend,
        server: Arc<Server>,
        dbname: &str,
        now: Moment,
    ) -> BackendInfo {
        let (stream, state) = (&backend.connection.stream, AtomicU8::new(BackendState::Upkeep as u8));
        BackendInfo {
            id,
            database: pool.database.name.clone(),
            user: pool.user.name.clone(),
            dbname: dbname.into(),
            pid: backend.link.state().pid(),
            key: backend.key.clone(),
            abandonment: backend.abandonment.clone(),
            local_address: stream.socket().local_address(),
            tls: stream.tls().map(crate::tls::describe),
            old_process: None,
            is_remote: false,
            connected: now,
            server,
            holdings: backend.link.holdings().clone(),
            activity: Activity { used: AtomicMoment::new(now), state, ..Activity::default() },
        }
    }

    pub fn save(&self) -> saved::BackendInfo {
        saved::BackendInfo {
            id: self.id,
            database: self.database.clone(),
            user: self.user.clone(),
            dbname: self.dbname.clone(),
            server: saved::bytes(&self.server.identity),
            endpoint: self.key.endpoint.save(),
            pid: self.pid,
            cancel_key: self.key.key.clone(),
            local_address: self.local_address.as_ref().map(Address::save),
            tls: self.tls.clone(),
            carrier: self.old_process.or(self.tls.is_some().then(std::process::id)),
            connected: self.connected,
            client: self.client(),
            pins: self.pins().names().collect(),
            pinned_since: self.activity.pinned_since.get(),
            is_set_aside: self.activity.is_set_aside.load(Ordering::Relaxed),
            may_hold_locks: self.activity.explained_until.get() == Moment::NEVER,
            notes: self.holdings.lock().save(),
        }
    }

    /// `owner` is the process that has it, unless this one does.
    pub(super) fn load(
        saved: &saved::BackendInfo,
        pool: &Pool,
        holdings: Arc<Mutex<Holdings>>,
        abandonment: CancellationToken,
        owner: Option<u32>,
    ) -> Arc<BackendInfo> {
        let tls = pool.config().target.tls.clone().filter(|_| saved.tls.is_some());
        let key = CancelKey { endpoint: Endpoint::load(&saved.endpoint), key: saved.cancel_key.clone(), tls };
        let info = BackendInfo {
            id: saved.id,
            database: saved.database.clone(),
            user: saved.user.clone(),
            dbname: saved.dbname.clone(),
            pid: saved.pid,
            key: Arc::new(key),
            local_address: saved.local_address.as_ref().map(Address::load),
            tls: saved.tls.clone(),
            old_process: owner.or(saved.carrier),
            is_remote: owner.is_some(),
            connected: saved.connected,
            server: pool.database.pooler.server(saved.server.to_vec()),
            holdings,
            abandonment,
            activity: Activity::default(),
        };
        info.set_state(BackendState::Upkeep);
        info.set_pins(Pins::load(&saved.pins), saved.pinned_since);
        info.activity.is_set_aside.store(saved.is_set_aside, Ordering::Relaxed);
        if let Some(client) = saved.client {
            info.set_client(client, Moment::now());
        }
        Arc::new(info)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn address(&self) -> &Address {
        &self.key.endpoint.address
    }

    pub fn state(&self) -> BackendState {
        use BackendState::*;
        [Idle, Active, Upkeep, Closing, Listening][usize::from(self.activity.state.load(Ordering::SeqCst))]
    }

    pub(super) fn set_state(&self, state: BackendState) {
        self.activity.state.store(state as u8, Ordering::Relaxed);
    }

    /// The id of its client.
    pub fn client(&self) -> Option<u64> {
        self.last_client().filter(|_| self.state() == BackendState::Active)
    }

    pub fn last_client(&self) -> Option<u64> {
        Some(self.activity.client.load(Ordering::Relaxed)).filter(|id| *id != 0)
    }

    pub fn note_lock_free(&self, seen: Moment) {
        self.activity.lock_free.set(seen.max(self.activity.lock_free.get()));
    }

    pub fn set_client(&self, id: u64, now: Moment) {
        self.activity.client.store(id, Ordering::Relaxed);
        self.activity.used.set(now);
        // Either the client sees that the locks have moved, or whoever moves them sees the client.
        self.activity.state.store(BackendState::Active as u8, Ordering::SeqCst);
    }

    #[inline]
    pub fn placement(&self) -> Placement {
        Placement::from_bits_retain(self.activity.placement.load(Ordering::SeqCst))
    }

    /// Returns the one before.
    pub(super) fn set_placement(&self, placement: Placement) -> Placement {
        Placement::from_bits_retain(self.activity.placement.swap(placement.bits(), Ordering::SeqCst))
    }

    /// Another server has taken the place of its own, and nothing is to wait for it any more.
    pub(super) fn abandon(&self) {
        self.set_placement(Placement::ABANDONED);
        self.retire("its server has been replaced");
        self.abandonment.cancel();
    }

    pub(super) fn is_on(&self, identity: &[u8]) -> bool {
        self.server.identity == identity
    }

    /// A replication connection cannot be asked.
    pub(super) fn may_be_on(&self, identity: &[u8]) -> bool {
        self.is_on(identity) || self.server.identity.is_empty()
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
