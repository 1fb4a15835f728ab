//! What comes before a statement: a backend that suits it, a pin permit, its client's subscription, and an end to what other clients left.

use super::{Sender, Stop};
use crate::session::client::Judged;
use crate::session::execution::Execution;
use crate::session::link::{Leftover, Purpose, lone_begin};
use crate::session::message::{Message, runs_alone};
use crate::session::prepared::Route;
use crate::session::signal::{Delivery, Permission};
use crate::session::{HomeNeed, LockGate, PinGate, PinKind, Pins, Signal, begin, subscription};
use crate::sql::{Effects, Verdict};
use crate::wire::reply::Status;
use crate::wire::request::{BIND, Bind, FUNCTION_CALL, PARSE, QUERY, SYNC};
use crate::wire::{Report, sqlstate};

impl Sender<'_> {
    /// What becomes of a message that runs a statement, unless it can go on.
    #[inline]
    pub(super) fn admit(&mut self, message: Message<'_>, judged: &Judged, text: &[u8]) -> Option<Route> {
        let (tag, link) = (message.header.tag, &*self.server.link);
        if link.visit.lock_gate() != LockGate::Open
            && link.visit.lock_gate().stops(HomeNeed::of(&judged.verdict, self.cx))
        {
            return Some(self.go_home(tag));
        } else if link.visit.may_leave() && self.leaves(message, judged, text) {
            return Some(Route::Held);
        }
        // A checkout has no text to ask for a permit by, so these pins are honoured afterwards.
        let pin =
            PinKind::of(&judged.verdict, self.cx).filter(|_| tag != FUNCTION_CALL && judged.verdict != Verdict::UNSEEN);
        if let Some(route) = self.gate(pin, tag) {
            return Some(route);
        }
        if self.session.is_subscription_shared() && !self.is_plain_read(tag, judged) {
            return Some(self.recall_subscription());
        }
        self.hide_leftovers(tag, judged)
    }

    /// Whether it runs the same without its client's subscription. That cannot be brought in mid-transaction.
    pub(super) fn is_plain_read(&self, tag: u8, judged: &Judged) -> bool {
        Effects::PLAIN_READ.contains(judged.verdict.effects)
            && judged.verdict.details.is_none()
            && self.cx.catalog.unsaid(judged.version).is_empty()
            && self.is_alone(tag)
    }

    /// The message waits until the backend listens for its client.
    #[cold]
    pub(super) fn recall_subscription(&mut self) -> Route {
        if let Some(subscription) = self.session.subscription().filter(|_| !self.server.link.is_busy()) {
            // No statement has run in this segment.
            if self.server.link.flow.is_unsynced() {
                self.server.sync();
            }
            subscription::recall(subscription, &mut self.server, self.cx);
        }
        self.hold_here()
    }

    /// For a statement that goes now. Plans that are older than a client's first temporary object would not find it.
    pub(super) fn outdate_plans(&mut self, tag: u8, judged: &Judged) {
        let link = &mut *self.server.link;
        if judged.verdict.effects.contains(Effects::CREATES_TEMP)
            && self.cx.policy.shares_backends()
            && !link.pins().contains(Pins::TEMP)
            && !link.transaction.ran(Effects::CREATES_TEMP)
        {
            link.leftovers.add_others(Leftover::OUTDATED_PLANS);
            self.hide_leftovers(tag, judged);
        }
    }

    /// What becomes of a message that may pin, unless it can go on. A client that is pinned takes no more room.
    #[inline]
    pub(super) fn gate(&mut self, kind: Option<PinKind>, tag: u8) -> Option<Route> {
        let (kind, link) = (kind?, &mut *self.server.link);
        match link.visit.pass_gate() {
            PinGate::Closed if link.pins().is_empty() => {
                let kind = if link.transaction.lone_begin().is_some() { kind.max(PinKind::Lock) } else { kind.late() };
                self.held_for = Stop::NeedsPermit(kind);
                Some(Route::Held)
            }
            PinGate::Refusing(error) => Some(self.refuse(error, tag)),
            _ => None,
        }
    }

    fn refuse(&mut self, error: Report, tag: u8) -> Route {
        if tag == QUERY || tag == FUNCTION_CALL {
            self.server.refuse_query(error)
        } else {
            self.server.refuse(error)
        }
        Route::Replaced
    }

    fn hold(&mut self) -> Route {
        self.server.hold();
        Route::Held
    }

    /// The same, for a message that needs what the proxy has just sent to this very backend.
    fn hold_here(&mut self) -> Route {
        self.server.link.visit.expect_request();
        self.hold()
    }

    /// Whether the next message's transaction ends with it, unless its own text opens a block.
    fn is_alone(&self, tag: u8) -> bool {
        let link = &*self.server.link;
        link.status() == Status::Idle
            && !link.transaction.ran(Effects::BEGINS)
            && (tag != PARSE && tag != BIND || runs_alone(&self.input[self.at..], |tag| tag == SYNC))
    }

    /// Whether the client has done or left something that ties it to this backend.
    fn must_stay(&self) -> bool {
        let link = &*self.server.link;
        let is_open = link.status() != Status::Idle || link.flow.is_unsynced();
        let has_worked = is_open && !link.transaction.is_settled() && link.transaction.lone_begin().is_none();
        has_worked || !link.pins().is_empty() || !self.cx.policy.shares_backends()
    }

    /// For a statement that may not take a lock here and now.
    #[cold]
    pub(super) fn go_home(&mut self, tag: u8) -> Route {
        let link = &*self.server.link;
        if !self.must_stay() {
            if link.is_busy() {
                return self.hold();
            } else if link.is_between_transactions() || begin::withdraw(self.session, &mut self.server) {
                self.server.link.residue.hasten();
                self.session.is_sent_home = true;
                return Route::Held;
            }
        }
        if self.server.link.visit.lock_gate() == LockGate::Away {
            return self.refuse(LockGate::refusal(), tag);
        }
        self.held_for = Stop::Fenced;
        Route::Held
    }

    /// Says whether the statement must wait, because it is better off on another backend.
    pub(super) fn leaves(&mut self, message: Message<'_>, judged: &Judged, text: &[u8]) -> bool {
        let (link, effects, tag) = (&*self.server.link, judged.verdict.effects, message.header.tag);
        let has_foreign_names = link.state.has_foreign_names(self.session);
        if !has_foreign_names && !effects.intersects(Effects::RESETS | Effects::RESETS_ALL) || self.must_stay() {
            return false;
        }
        let bind = Bind::read(message.body).ok().filter(|_| tag == BIND);
        let parameters = bind.map(|bind| bind.parameters()).unwrap_or_default();
        let execution = Execution { judged, text, parameters: Some(&parameters) };
        // What follows it will have no choice, and may read such a name, unless this shows that it uses them.
        let is_last_chance = if effects.contains(Effects::BEGINS) {
            lone_begin(effects, text).is_none() || !link.transaction.is_settled()
        } else {
            !effects.contains(Effects::READS_SEQUENCE)
                && (PinKind::of(&judged.verdict, self.cx).is_some() || !self.is_alone(tag))
        };
        let is_foreign =
            |name: &[u8]| link.state.defined().contains(name) && !self.session.profile.defined.contains(name);
        let avoids_names = has_foreign_names
            && (effects.contains(Effects::READS_CUSTOM)
                || is_last_chance && !execution.defines(self.session).iter().any(|name| is_foreign(name)));
        let needs_own_startup = execution.loses_startup_values(self.session);
        if !avoids_names && !needs_own_startup {
            return false;
        } else if link.is_busy() {
            self.hold();
            return true;
        } else if tag == PARSE && !effects.contains(Effects::READS_CUSTOM) {
            // Its parameters may show that it can stay.
            return false;
        } else if !begin::withdraw(self.session, &mut self.server) {
            return false;
        }
        self.server.link.residue.hasten();
        self.session.profile.is_strict |= avoids_names;
        if needs_own_startup {
            self.session.require_own_startup();
        }
        true
    }

    /// Discards what other clients left, if this statement or its transaction could notice it.
    #[inline]
    pub(super) fn hide_leftovers(&mut self, tag: u8, judged: &Judged) -> Option<Route> {
        let effects = judged.verdict.effects;
        let mut noticed = Leftover::empty();
        noticed.set(Leftover::SEQUENCES, effects.contains(Effects::READS_SEQUENCE));
        noticed.set(Leftover::FOLDED_PLANS, effects.contains(Effects::KEEPS_PLANS));
        let link = &*self.server.link;
        // A discard can fail, so a statement that depends on one waits for its answer.
        if !noticed.is_empty() && link.flow.is_discarding() {
            return Some(self.hold());
        }
        let others = link.leftovers.others();
        if others.is_empty() {
            return None;
        }
        noticed &= others;
        if !noticed.is_empty() && link.flow.has_requests() {
            return Some(self.hold());
        }
        let is_open = link.status() != Status::Idle || link.flow.is_unsynced();
        // A discard takes a snapshot, and fails in a failed transaction.
        let disturbs = link.status() == Status::Failed
            || is_open && effects.intersects(Effects::PRECEDES_SNAPSHOT | Effects::BEGINS | Effects::COMMITS);
        // Some statements refuse to be the second of their segment.
        let would_be_first =
            link.flow.is_unsynced() && link.status() == Status::Idle && (link.transaction.is_settled() || tag == QUERY);
        let due = match (disturbs, would_be_first) {
            (true, _) => noticed & Leftover::SEQUENCES,
            (false, true) => noticed,
            (false, false) => noticed | others & self.may_notice(tag, judged),
        };
        if due.is_empty() {
            return None;
        } else if link.status() == Status::Failed {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Some(self.refuse(Report::error(sqlstate::IN_FAILED_TRANSACTION, message), tag));
        }
        self.server.discard(due, tag == QUERY);
        due.intersects(noticed).then(|| self.hold_here())
    }

    /// What to discard now, because a later statement may notice it when that is too late, or the verdict may be wrong.
    #[inline]
    fn may_notice(&self, tag: u8, judged: &Judged) -> Leftover {
        let (effects, catalog) = (judged.verdict.effects, self.cx.catalog);
        if effects.contains(Effects::DYNAMIC) || !catalog.trusts(judged.version) {
            return Leftover::all();
        }
        let may_ask_later = effects.intersects(Effects::BEGINS | Effects::ADVANCES_SEQUENCE)
            && (catalog.sequences_are_read()
                || (effects.contains(Effects::BEGINS) || !self.server.link.pins().is_empty() || !self.is_alone(tag))
                    && !self.cx.snapshot().caches_sequences);
        if may_ask_later { Leftover::OUTDATED_PLANS | Leftover::SEQUENCES } else { Leftover::OUTDATED_PLANS }
    }

    /// The client that this statement is to signal. `Err` says what has become of the message instead.
    pub(super) fn permit_signal(&mut self, tag: u8, execution: &Execution<'_>) -> Result<Option<Delivery>, Route> {
        let Some(signal) = Signal::of(&execution.judged.verdict, execution.parameters.unwrap_or_default()) else {
            return Ok(None);
        };
        if std::mem::take(&mut self.session.has_signalled) {
            return Ok(Some(Delivery::Done));
        }
        let Signal { pid, terminates } = signal;
        let Some(role) = self.cx.directory.role_of(pid) else { return Ok(None) };
        if self.server.link.flow.has_requests() {
            return Err(self.hold());
        }
        match self.server.link.visit.take_permission().filter(|permission| permission.pid == pid) {
            _ if self.server.link.status() == Status::Failed => Ok(None),
            Some(Permission { is_granted: false, .. }) => Err(self.refuse(signal.denial(), tag)),
            Some(_) if pid == self.session.pid && !terminates => Err(self.refuse(Report::cancelled(), tag)),
            Some(_) => Ok(Some(Delivery::Due(signal))),
            None => {
                self.server.link.visit.set_permission(Permission { pid, is_granted: false });
                let (sql, role) = (Signal::permission_query(), [role.into_boxed_bytes()]);
                self.server.ahead(|server, audience| server.execute(&sql, &role, audience, Purpose::Permission(pid)));
                Err(self.hold_here())
            }
        }
    }
}
