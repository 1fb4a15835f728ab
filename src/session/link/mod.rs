//! What is known about one backend, and about the state that its present client has left on it.

mod cache;
mod flow;
mod holdings;
mod leftovers;
mod locks;
mod lone_begin;
mod request;
mod residue;
mod state;
mod transaction;
mod visit;

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use cache::{PREFIX, ServerName};
pub use flow::Departure;
pub(super) use flow::Pending;
pub(super) use holdings::MAX_NOTES;
pub use holdings::{Holdings, LockNames, Note};
pub(super) use leftovers::Leftover;
pub(super) use lone_begin::lone_begin;
pub(super) use request::{Audience, Description, Kind, Purpose, Request};
pub use residue::Pins;
pub(super) use residue::Residue;
pub use state::ServerState;
pub(super) use transaction::{Bound, Ended};

use self::cache::Cache;
use self::flow::Flow;
use self::leftovers::Leftovers;
use self::transaction::Transaction;
use self::visit::Visit;
use super::client::Judged;
use super::prepared::Entry;
use super::{Context, Doubt, HeldLock, LockGate, Names, PinGate, Session};
use crate::clock::Moment;
use crate::saved::{self, Loader, Saver};
use crate::sql::Effects;
use crate::wire::Report;
use crate::wire::reply::{self, Status};

/// What a server's message is to the requests in flight.
#[derive(Debug)]
pub enum Reply {
    /// A notification, or a notice that no request caused.
    Unasked,
    Parameter,
    /// It belongs to the oldest request, which goes on.
    Part,
    /// The oldest request has failed.
    Error,
    /// It ends this extended request.
    Last(Request),
    Ready(Request),
}

/// Each part keeps its own rules. Questions that span them are answered here.
#[derive(Debug, Default)]
pub struct Link {
    /// The requests in flight.
    pub(super) flow: Flow,
    /// What has run since the backend last settled.
    pub(super) transaction: Transaction,
    /// What the present client has left, or may have.
    pub(super) residue: Residue,
    pub(super) visit: Visit,
    /// The rest outlasts clients.
    pub(super) state: ServerState,
    pub(super) cache: Cache,
    pub(super) leftovers: Leftovers,
}

impl Link {
    pub fn new(state: ServerState) -> Link {
        Link { state, ..Link::default() }
    }

    pub fn state(&self) -> &ServerState {
        &self.state
    }

    pub fn state_mut(&mut self) -> &mut ServerState {
        &mut self.state
    }

    pub fn holdings(&self) -> &Arc<Mutex<Holdings>> {
        self.residue.holdings()
    }

    pub fn last_client(&self) -> u64 {
        self.visit.client()
    }

    pub fn statement_count(&self) -> usize {
        self.cache.count()
    }

    pub fn status(&self) -> Status {
        self.flow.status()
    }

    /// The proxy sends a query of its own, outside the relay. If that is cut short, the backend stays busy.
    pub fn begin_own_query(&mut self) {
        self.flow.push(Kind::Simple, Audience::Proxy, Purpose::None);
        self.cache.set_unnamed(None);
    }

    /// Every message after the login passes through here. `Err` means that the backend is of no more use.
    #[inline(always)]
    pub fn read_reply(&mut self, tag: u8, body: &[u8]) -> Result<Reply, Box<Report>> {
        match tag {
            reply::NOTIFICATION => Ok(Reply::Unasked),
            reply::PARAMETER_STATUS => {
                self.state.note_parameter(body);
                if body.starts_with(b"client_encoding\0") {
                    self.residue.doubt_subscription();
                }
                Ok(Reply::Parameter)
            }
            _ => self.flow.answer(tag, body),
        }
    }

    /// `DISCARD ALL` has succeeded. It does not undo everything.
    pub fn note_scrubbed(&mut self) {
        self.residue.note_scrubbed();
        self.state.note_reset();
        *self = Link {
            residue: std::mem::take(&mut self.residue),
            state: std::mem::take(&mut self.state),
            ..Link::default()
        };
    }

    /// Starts to serve `session`. `check_query` must succeed first, if there is one.
    #[inline]
    pub fn attach(&mut self, session: &mut Session, check_query: Option<Box<str>>, gate: PinGate) {
        session.rebase(self.state.baseline());
        if !self.visit.begin(session, check_query, gate) {
            self.leftovers.change_hands();
            self.state.change_hands();
        }
        if self.state.differs_from(session) {
            self.visit.require_replay();
        }
        self.visit.set_may_leave(self.state.has_foreign_names(session) || session.may_need_own_startup());
        self.transaction.forget_begin();
    }

    /// Until when its client may come back for a value that a sequence gave it.
    #[inline]
    pub fn wanted_until(&self) -> Moment {
        self.visit.wanted_until()
    }

    /// The client has named these custom settings here.
    pub(super) fn define<'a>(&mut self, session: &mut Session, names: impl Iterator<Item = &'a [u8]>) {
        let names = Names::default().with(names.filter(|name| !self.state.baseline().overrides(name)));
        self.state.define(&names);
        session.set_defined(names.union(&session.profile.defined));
    }

    pub fn set_pin_gate(&mut self, gate: PinGate) {
        self.visit.set_gate(gate);
    }

    #[inline]
    pub fn set_lock_gate(&mut self, gate: LockGate) {
        self.visit.set_lock_gate(gate);
    }

    /// Whether its client may have a lock or a subscription here, or be about to.
    pub fn needs_home(&self) -> bool {
        self.may_hold_locks()
            || self.transaction.ran(Effects::TRANSACTION_LOCKS | Effects::BLOCKS)
            || self.residue.doubts(Effects::LISTEN)
            || self.doubts(Doubt::Subscription)
            || self.pins().contains(Pins::LISTEN)
    }

    #[inline]
    pub fn pins(&self) -> Pins {
        self.residue.pins()
    }

    #[inline]
    pub fn doubts(&self, doubt: Doubt) -> bool {
        match doubt {
            Doubt::Definitions => self.residue.unchecked().is_some(),
            Doubt::Locks => self.residue.doubts(Effects::LOCKS),
            Doubt::State => self.residue.doubts(Effects::SETTINGS | Effects::OBJECTS),
            Doubt::Subscription => self.residue.has_subscription_to_share(),
        }
    }

    /// Whether anything may be in doubt, of whichever kind.
    #[inline]
    pub fn has_doubt(&self) -> bool {
        self.doubts(Doubt::Definitions)
            || self.doubts(Doubt::Subscription)
            || self.residue.doubts(Effects::all())
            || self.residue.is_urgent()
    }

    #[inline]
    pub fn is_doubt_urgent(&self) -> bool {
        self.residue.is_urgent()
    }

    pub fn may_come_clean(&self) -> bool {
        self.residue.may_come_clean()
    }

    /// For as long as the shared listener cannot take it.
    pub fn set_subscription_pinned(&mut self, is_pinned: bool) {
        self.residue.set_subscription_pinned(is_pinned);
    }

    /// By a check that began after its last transaction.
    pub fn note_definitions_checked(&mut self) {
        self.residue.note_definitions_checked();
    }

    /// Its prepared statement may be what was missing.
    pub fn note_failed_check(&mut self) {
        self.cache.set_has_check(false);
    }

    /// From a reading that began after its last transaction. Says whether any are its own.
    pub fn note_locks(&mut self, locks: &[HeldLock], now: Moment) -> bool {
        let own: Vec<_> =
            locks.iter().filter(|lock| lock.pid == self.state.pid()).map(|lock| (lock.key, lock.mode)).collect();
        self.residue.note_locks(&own, now);
        !own.is_empty()
    }

    /// Its client turns out to have left a lock here.
    pub fn note_stray(&mut self) {
        self.visit.note_used();
        self.residue.doubt(Effects::LOCKS);
        self.residue.hasten();
    }

    pub fn may_hold_locks(&self) -> bool {
        self.residue.may_hold_locks() || self.transaction.ran(Effects::TAKES)
    }

    /// Whether a lock that the server shows on this backend may be one that its client asked for.
    #[inline]
    pub fn explains_locks(&self) -> bool {
        self.residue.may_hold_locks()
            || !self.pins().is_empty()
            || self.transaction.ran(Effects::TAKES | Effects::TRANSACTION_LOCKS)
    }

    /// Whether the backend may be waiting for a lock, or holding one that only a probe can confirm.
    #[inline]
    pub fn may_be_locking(&self) -> bool {
        self.flow.may_block() || self.transaction.ran(Effects::TAKES) && self.residue.doubts(Effects::LOCKS)
    }

    /// Whether its open transaction has called a lock function, of either level.
    pub fn has_locked_in_transaction(&self) -> bool {
        self.status() != Status::Idle && self.transaction.ran(Effects::TAKES | Effects::TRANSACTION_LOCKS)
    }

    /// Whether a statement with one of these effects may have run since the server last reported its parameters.
    pub(super) fn has_unreported(&self, effects: Effects) -> bool {
        self.transaction.ran(effects) && (self.flow.is_busy() || self.flow.is_unsynced())
    }

    /// Whether the settings that decide what text means may not be the session's own.
    #[inline]
    pub(super) fn may_reinterpret(&self) -> bool {
        self.transaction.ran(Effects::REINTERPRETS) || self.has_unreported(Effects::LISTED_SETTINGS)
    }

    /// Whether any request is unanswered, or any message is half way.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.flow.is_busy()
    }

    #[inline]
    pub fn accepts_input(&self) -> bool {
        !self.flow.is_held() || self.flow.is_streaming()
    }

    /// Whether the present client has sent it anything.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.visit.is_used()
    }

    /// Whether it has been readied for a request that it has not had yet, so that it should stay with its client.
    #[inline]
    pub fn expects_request(&self) -> bool {
        self.visit.expects_request()
    }

    /// Whether the backend is working for the client, so that a cancel is meant for it.
    #[inline]
    pub fn serves_request(&self) -> bool {
        self.flow.serves_client()
    }

    #[inline]
    pub fn is_between_transactions(&self) -> bool {
        self.flow.is_between_transactions()
    }

    /// How much more of the server's present message goes to the client unread.
    #[inline]
    pub fn unread_reply(&self) -> usize {
        let (left, is_wanted) = self.flow.reply_left();
        if is_wanted { left } else { 0 }
    }

    /// The caller passed on this much of [`Link::unread_reply`] by itself.
    pub fn note_reply_passed(&mut self, len: usize) {
        self.flow.set_reply_left(self.unread_reply() - len, true);
    }

    pub fn explain_cancel(&mut self, reason: Report) {
        self.flow.explain_cancel(reason);
    }

    /// Whether the client would lose nothing if this backend went away.
    pub fn is_expendable(&self, shares_backends: bool) -> bool {
        !self.is_used() || shares_backends && self.is_clean()
    }

    /// Whether it holds nothing of any client's.
    #[inline]
    pub fn is_clean(&self) -> bool {
        self.transaction.is_settled() && self.residue.is_empty() && self.is_between_transactions()
    }

    /// Whether the server has been sent work that it would still do if the running statement failed.
    pub fn runs_on_after_an_error(&self) -> bool {
        self.flow.runs_on_after_an_error()
    }

    pub fn departure(&self) -> Departure {
        self.flow.departure()
    }
}

/// For a new process. What has run since the backend last settled is not carried over: a probe finds what it left.
impl Link {
    pub fn can_be_saved(&self) -> bool {
        self.flow.can_be_saved() && !self.transaction.has_lent()
    }

    /// Whether the server has whole requests to answer, and needs no more of the client's for that.
    pub fn awaits_only_answers(&self) -> bool {
        let flow = &self.flow;
        flow.ends_with_sync_or_query() && !flow.is_unsynced() && !flow.is_copying_in() && !flow.is_streaming()
    }

    /// Call this before [`Link::save`], which leaves nobody to read the answers that would do it.
    pub fn define_names_in_flight(&mut self, session: &mut Session) {
        let names = Names::default().with(self.flow.defines());
        self.define(session, names.iter());
    }

    /// Only a link with a `session` has requests in flight.
    pub fn save(&self, session: Option<&Session>, saver: &mut Saver) -> saved::Link {
        let (mut statement_names, names_made) = self.cache.save();
        statement_names.extend(saved::list(self.flow.server_names()));
        let ((visitor, needs_replay), has_run) = (self.visit.save(), !self.transaction.is_settled());
        let [has_own_sequences, has_others_sequences] = self.leftovers.save();
        let dialect = session.map(|session| session.dialect).unwrap_or_default();
        saved::Link {
            state: self.state.save(saver),
            residue: self.residue.save(has_run),
            flow: self.flow.save(|entry| entry.save(dialect, saver)),
            visitor,
            needs_replay,
            has_run,
            has_called_lock: self.transaction.ran(Effects::TAKES | Effects::TRANSACTION_LOCKS),
            statement_names,
            names_made,
            has_own_sequences,
            has_others_sequences: has_others_sequences || self.flow.is_discarding(),
        }
    }

    pub fn load(
        saved: saved::Link,
        info: &saved::BackendInfo,
        session: Option<&Session>,
        cx: &Context<'_>,
        loader: &mut Loader,
    ) -> io::Result<Link> {
        let mut transaction = Transaction::default();
        if saved.has_run {
            transaction.record(&Judged::unseen(), b"", false);
        }
        if saved.has_called_lock {
            transaction.add(Effects::TAKES | Effects::TRANSACTION_LOCKS);
        }
        let dialect = session.map(|session| session.dialect).unwrap_or_default();
        Ok(Link {
            state: ServerState::load(saved.state, info, loader)?,
            flow: Flow::load(saved.flow, |prepared| Entry::load(prepared, dialect, cx, loader))?,
            transaction,
            residue: Residue::load(saved.residue, Holdings::load(&info.notes, cx.lock_names)),
            visit: Visit::load(saved.visitor, saved.needs_replay),
            cache: Cache::load(&saved.statement_names, saved.names_made),
            leftovers: Leftovers::load([saved.has_own_sequences, saved.has_others_sequences], cx.now),
        })
    }
}
