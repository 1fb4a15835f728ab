//! What is known about one backend, and about the state that its present client has left on it.

use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::Mutex;

use super::begin::LoneBegin;
use super::cache::Cache;
use super::execution::Bound;
use super::locks::LockState;
use super::message::Streamed;
use super::requests::{Audience, Flow, Kind, Purpose};
use super::settings::put_replay;
use super::{Holdings, PinGate, Session, Vars};
use crate::catalog::Definition;
use crate::sql::Effects;
use crate::wire::Report;
use crate::wire::reply::Status;

bitflags::bitflags! {
    /// Why a client keeps its backend between transactions.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Pins: u8 {
        const LOCK = 1;
        const LISTEN = 1 << 1;
        const TEMP = 1 << 2;
        const CURSOR = 1 << 3;
        const PREPARED = 1 << 4;
        /// An unnamed statement that was too long to carry.
        const STATEMENT = 1 << 5;
        /// A random seed or a loaded library.
        const PERMANENT = 1 << 6;
        /// A probe failed.
        const UNVERIFIED = 1 << 7;
    }
}

impl Pins {
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }
}

/// What to do with a backend whose client has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Scrub,
    /// Nothing that is running can or should commit.
    Cancel,
    /// A statement that will commit is running.
    Finish {
        may_wait_for_lock: bool,
    },
}

/// What may have changed since the server was last asked.
#[derive(Debug, Default)]
pub(super) struct Doubt {
    pub effects: Effects,
    pub settings: Vec<Box<[u8]>>,
    pub failed_probes: u8,
}

#[derive(Debug, Default)]
pub struct Link {
    pub(super) flow: Flow,
    pub(super) status: Status,
    pub(super) locks: LockState,
    /// But for `LOCK`, which `locks` decides.
    pub(super) pins: Pins,
    pub(super) doubt: Doubt,
    /// The effects of the requests that are not answered yet.
    pub(super) in_flight: Effects,
    /// The effects of all that ran since the backend last settled.
    pub(super) ran: Effects,
    /// The catalog snapshot that vouched for all of that, or zero if no one snapshot did.
    pub(super) version: Option<u64>,
    pub(super) last_bound: Effects,
    pub(super) bound: Vec<Bound>,
    /// A client's message that has been sent in part.
    pub(super) streamed: Option<Box<Streamed>>,
    /// Bytes of a server's message that are still to come, and whether the client gets them.
    pub(super) reply_left: (usize, bool),
    /// The backend must be checked, or given the client's settings, before it gets the client's bytes.
    pub(super) needs_replay: bool,
    pub(super) needs_reset: bool,
    pub(super) check_query: Option<Box<str>>,
    pub(super) lone_begin: LoneBegin,
    pub(super) pin_gate: PinGate,
    /// The present client has sent it something.
    pub(super) used: bool,
    /// Counts the statements that have put the locks in doubt since the backend last settled.
    pub(super) lock_doubts: u32,
    pub(super) has_notes: bool,
    /// The client's statements that are prepared under its own names, for SQL to use.
    pub(super) lent: Vec<Box<[u8]>>,
    /// Names that the client may have given to SQL `PREPARE`.
    pub(super) sql_names: Vec<Box<[u8]>>,
    pub(super) definition: Option<Definition>,
    /// The client sees this in place of the error that the proxy's own cancel causes.
    pub(super) cancel_reason: Option<Report>,

    pub(super) settings: Vars,
    pub(super) reported: Vars,
    pub(super) cache: Cache,
    /// The last client's id, and its count of visits.
    last_visit: (u64, u32),
    /// The last client may have left a custom setting that cannot be read back.
    pub(super) hides_settings: bool,
    /// The values that `currval` gives here are the present client's latest.
    pub(super) has_own_sequences: bool,
    pub(super) user: Box<[u8]>,
    pub(super) holdings: Arc<Mutex<Holdings>>,
}

impl Link {
    /// For a backend that has just logged in as `user`.
    pub fn new(user: &[u8]) -> Link {
        Link { user: user.into(), ..Link::default() }
    }

    pub fn holdings(&self) -> &Arc<Mutex<Holdings>> {
        &self.holdings
    }

    pub fn settings(&self) -> &Vars {
        &self.settings
    }

    pub fn parameters(&self) -> &Vars {
        &self.reported
    }

    pub fn user(&self) -> &[u8] {
        &self.user
    }

    pub fn last_client(&self) -> u64 {
        self.last_visit.0
    }

    pub fn statement_count(&self) -> usize {
        self.cache.count()
    }

    pub fn status(&self) -> Status {
        self.status
    }

    /// The proxy sends a query of its own, outside the relay. If that is cut short, the backend stays busy.
    pub fn begin_own_query(&mut self) {
        self.flow.push(Kind::Simple, Audience::Proxy, Purpose::None);
        self.cache.unnamed = None;
    }

    pub fn end_own_query(&mut self, status: Status) {
        self.flow.requests.pop_front();
        self.status = status;
    }

    pub fn note_parameter(&mut self, name: &[u8], value: &[u8]) {
        self.reported = self.reported.with(name, value);
    }

    /// Writes what gives the backend these settings and no others. One ReadyForQuery answers it.
    pub fn put_replay(&self, out: &mut BytesMut, settings: &Vars) {
        put_replay(out, &self.settings, settings, self.hides_settings);
    }

    /// The backend has these settings and no others.
    pub fn note_settings(&mut self, settings: Vars) {
        (self.settings, self.hides_settings) = (settings, false);
    }

    /// `DISCARD ALL` has succeeded. It does not undo everything.
    pub fn note_scrubbed(&mut self) {
        *self.holdings.lock() = Holdings::default();
        *self = Link {
            pins: self.pins & Pins::PERMANENT,
            reported: self.reported.clone(),
            user: self.user.clone(),
            holdings: self.holdings.clone(),
            ..Link::default()
        };
    }

    /// Starts to serve `session`. `check_query` must succeed first, if there is one.
    #[inline]
    pub fn attach(&mut self, session: &mut Session, check_query: Option<Box<str>>) {
        let continues = self.last_visit == (session.id, session.visits);
        session.visits = session.visits.wrapping_add(1);
        self.last_visit = (session.id, session.visits);
        self.has_own_sequences &= continues;
        self.needs_reset = self.hides_settings && !continues;
        self.needs_replay = check_query.is_some() || self.needs_reset || self.settings != session.settings;
        self.check_query = check_query;
        self.used = false;
        self.lone_begin.forget();
    }

    pub fn set_pin_gate(&mut self, gate: PinGate) {
        self.pin_gate = gate;
    }

    #[inline]
    pub fn pins(&self) -> Pins {
        if self.locks.holds() { self.pins | Pins::LOCK } else { self.pins }
    }

    pub fn may_hold_locks(&self) -> bool {
        self.locks != LockState::Clean || self.ran.intersects(Effects::TAKES)
    }

    /// Whether a lock that the server shows on this backend may be one that its client asked for.
    #[inline]
    pub fn explains_locks(&self) -> bool {
        self.locks != LockState::Clean
            || !self.pins.is_empty()
            || self.ran.intersects(Effects::TAKES | Effects::TRANSACTION_LOCKS)
    }

    /// Whether the backend may be waiting for a lock, or holding one that only a probe can confirm.
    #[inline]
    pub fn may_be_locking(&self) -> bool {
        self.in_flight.contains(Effects::BLOCKS) || self.ran.contains(Effects::TAKES) && self.locks.is_unknown()
    }

    /// Whether its open transaction has called a lock function, of either level.
    pub fn has_locked_in_transaction(&self) -> bool {
        self.status != Status::Idle && self.ran.intersects(Effects::TAKES | Effects::TRANSACTION_LOCKS)
    }

    /// Whether any request is unanswered, or any message is half way.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.flow.requests.is_empty() || self.streamed.is_some() || self.reply_left.0 > 0
    }

    #[inline]
    pub fn accepts_input(&self) -> bool {
        !self.flow.held || self.flow.copying_in || self.streamed.is_some()
    }

    /// Whether the present client has sent it anything.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.used
    }

    /// Whether the backend is working for the client, so that a cancel is meant for it.
    #[inline]
    pub fn serves_request(&self) -> bool {
        self.flow.requests.iter().any(|request| request.audience != Audience::Proxy)
    }

    #[inline]
    pub fn is_between_transactions(&self) -> bool {
        self.status == Status::Idle && !self.flow.unsynced && !self.is_busy()
    }

    /// How much more of the server's present message goes to the client unread.
    #[inline]
    pub fn unread_reply(&self) -> usize {
        if self.reply_left.1 { self.reply_left.0 } else { 0 }
    }

    /// The caller passed on this much of [`Link::unread_reply`] by itself.
    pub fn note_reply_passed(&mut self, len: usize) {
        self.reply_left.0 -= len;
    }

    pub fn explain_cancel(&mut self, reason: Report) {
        self.cancel_reason = Some(reason);
    }

    /// Whether the client would lose nothing if this backend went away.
    pub fn is_expendable(&self, shares_backends: bool) -> bool {
        !self.used || shares_backends && self.is_clean()
    }

    /// Whether it holds nothing of any client's.
    #[inline]
    pub fn is_clean(&self) -> bool {
        let is_known = self.version.is_none() && self.doubt.effects.is_empty() && self.locks == LockState::Clean;
        is_known && self.pins.is_empty() && self.is_between_transactions()
    }

    /// Whether the server has been sent work that it would still do if the running statement failed.
    pub fn runs_on_after_an_error(&self) -> bool {
        self.flow.requests.iter().rev().skip(1).any(|request| request.kind != Kind::Extended)
    }

    pub fn departure(&self) -> Departure {
        let flow = &self.flow;
        let completes = flow.requests.iter().any(|request| request.kind != Kind::Extended);
        let commits = self.in_flight.contains(Effects::COMMITS)
            || self.status == Status::Idle && !self.in_flight.contains(Effects::BEGINS);
        if !self.is_busy() && !flow.unsynced {
            Departure::Scrub
        } else if flow.copying_in || !completes || !commits || self.streamed.is_some() && flow.requests.len() <= 1 {
            Departure::Cancel
        } else {
            Departure::Finish { may_wait_for_lock: self.in_flight.contains(Effects::BLOCKS) }
        }
    }
}
