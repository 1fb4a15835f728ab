//! A client that has a backend: the bytes between them, what the accounts and operators are told, and
//! when it goes back.

use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::oneshot;

use super::aftermath::Aftermath;
use super::checkout::{Checkout, LockCall, REROUTING, query_timeout};
use super::ending::Ending;
use super::frontend::{Frontend, Gone};
use super::idle::{Idle, idle_timeout};
use super::incidents::Incidents;
use super::lingering::Lingering;
use super::listening::Sharing;
use super::long_wait::give_up;
use super::{READ_LEN, State, Step};
use crate::clock::Moment;
use crate::net::{Input, Splicer};
use crate::pool::accounts::PinWait;
use crate::pool::{Admission, ClientState, Deposal, IS_HANDING_OVER, Lease, Order, Permit, Placement};
use crate::saved;
use crate::session::{self, Departure, Doubt, Event, Failure, Link, LockGate, PinGate, PinKind, Pins, Settled, Stop};
use crate::stats::Count;
use crate::wire::reply::Status;
use crate::wire::{Report, sqlstate};

/// A client with this much to read gets nothing more run, even if it is in a pipeline.
const MAX_BACKLOG: usize = 2 * READ_LEN;
/// A backend counts as pinned once it has been in a lock call for this long. In a full pool, so does one
/// that has been idle in a transaction after such a call.
const BLOCKED: Duration = Duration::from_millis(50);

/// The connection of a lock that has been held this long is watched closely.
const LASTING: Duration = Duration::from_millis(500);

pub struct Attached {
    lease: Box<Lease>,
    /// What it asked for at checkout.
    pin: Option<PinKind>,
    call: Option<Box<LockCall>>,
    /// Its next statement waits for a pin permit.
    stall: Option<Box<(Permit, PinWait)>>,
    /// Or for a change of server to be over. It looks again then.
    fenced_until: Moment,
    transaction_since: Moment,
    locking_since: Moment,
    holding_since: Moment,
    /// The start of the lock that was last reported as held for long.
    warned_hold: Moment,
    aftermath: Option<Box<Aftermath>>,
    lingering: Option<Box<Lingering>>,
    is_running: bool,
    is_watched: bool,
    /// When it was last found to be idle with a lock, and was left in its pool.
    guard_checked: Moment,
}

pub enum Pumped<'a> {
    Nothing,
    /// Bytes have moved that the state machine need not see.
    Passed,
    Read(Input<'a>),
    Failed(Failure),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Call,
    Transaction,
    Blocked,
    Guarding,
    Doubt,
    Fence,
    Query,
    PinWait,
    LockIdle,
    ClientIdle,
    IdleTransaction,
}

fn ended(message: &str) -> Ending {
    Report::fatal(sqlstate::ADMIN_SHUTDOWN, message).into()
}

fn killed_by(setting: &str) -> Ending {
    let message = format!("terminating connection because it held an advisory lock past {setting}");
    Ending::Killed(Report::fatal(sqlstate::ADMIN_SHUTDOWN, message))
}

impl Attached {
    pub fn new(
        front: &mut Frontend,
        mut lease: Box<Lease>,
        pin: Option<PinKind>,
        call: Option<Box<LockCall>>,
        now: Moment,
    ) -> Attached {
        front.habit.note_request(front.client().requested.get().since(front.idle_since()));
        lease.info.set_client(front.client().id, now);
        front.client().set_backend(lease.info.id);
        if let Some(listening) = front.listening() {
            listening.note_backend(&lease);
        }
        let gate = if pin.is_none() && front.shares_backends() { PinGate::Closed } else { PinGate::Open };
        let check = lease.check_query(&front.plan().config, now).map(Box::from);
        let (session, cx) = front.session(None, now);
        cx.counters.add(Count::Assignments, 1);
        lease.backend.link.attach(session, check, gate);
        Attached::with(lease, pin, call, now)
    }

    fn with(lease: Box<Lease>, pin: Option<PinKind>, call: Option<Box<LockCall>>, now: Moment) -> Attached {
        Attached {
            lease,
            pin,
            call,
            stall: None,
            fenced_until: Moment::NEVER,
            transaction_since: Moment::NEVER,
            locking_since: Moment::NEVER,
            holding_since: now,
            warned_hold: Moment::NEVER,
            aftermath: None,
            lingering: None,
            is_running: false,
            is_watched: false,
            guard_checked: now,
        }
    }

    /// For a backend on which the client turns out to have left a lock.
    pub fn adopt(front: &mut Frontend, lease: Box<Lease>, now: Moment) -> Attached {
        let mut attached = Attached::new(front, lease, None, None, now);
        attached.lease.backend.link.note_stray();
        attached
    }

    fn link(&self) -> &Link {
        &self.lease.backend.link
    }

    pub fn has_backend(&self, id: u64) -> bool {
        self.lease.info.id == id
    }

    pub fn is_deposed_by(&self, deposal: &Deposal) -> bool {
        self.has_backend(deposal.backend) && (deposal.abandons_server || self.link().needs_home())
    }

    pub fn is_running(&self) -> bool {
        self.link().serves_request()
    }

    pub fn is_between_transactions(&self) -> bool {
        self.link().is_between_transactions()
    }

    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn may_be_stalled(&self) -> bool {
        self.lease.backend.connection.may_be_stalled()
    }

    pub fn leave_batch(&mut self) {
        self.lease.backend.connection.leave_batch();
    }

    pub fn accepts_input(&self, front: &Frontend) -> bool {
        let is_read = front.backlog().is_none_or(|backlog| backlog < MAX_BACKLOG);
        let is_waiting = self.is_stalled() || self.is_settling() || self.fenced_until != Moment::NEVER;
        self.link().accepts_input() && self.lease.is_quiet() && is_read && !is_waiting && !self.drains_for_a_move()
    }

    /// A pipeline would otherwise never come to rest.
    #[inline]
    fn drains_for_a_move(&self) -> bool {
        IS_HANDING_OVER.load(Ordering::Relaxed) && self.link().awaits_only_answers()
    }

    fn is_settling(&self) -> bool {
        self.lingering.as_ref().is_some_and(|lingering| lingering.is_settling())
    }

    /// Whether a client that has its backend only for a doubt may run its next request there. One that must wait
    /// for a permit or for its turn does so without a backend.
    fn may_stay(&mut self, front: &mut Frontend, input: &[u8], now: Moment) -> bool {
        front.habit.note_request(now.since(front.idle_since()));
        self.lease.withdraw_offer();
        if !self.link().pins().is_empty() || !front.shares_backends() {
            return true;
        }
        let (session, cx) = front.session(Some(&self.lease.server_database), now);
        let demand = session::foresee(session, &cx, input);
        let Some(kind) = demand.pin else { return true };
        let may_stay = (demand.blocking_call.is_none() || self.link().doubts(Doubt::Locks))
            && front.pool().database.admission() == Admission::Open
            && self.lease.request_pin(kind, false);
        if may_stay {
            self.lease.backend.link.set_pin_gate(PinGate::Open);
        }
        may_stay
    }

    /// Returns how much of `input` was used.
    pub fn send(&mut self, front: &mut Frontend, input: &[u8], step: &mut Step<'_, '_>) -> Result<usize, Report> {
        if self.lingering.is_some()
            && self.link().is_between_transactions()
            && !self.link().expects_request()
            && !self.may_stay(front, input, step.now)
            && let Some(lingering) = &mut self.lingering
        {
            lingering.settle_now();
            return Ok(0);
        }
        let gate = self.lease.lock_gate();
        let Lease { backend, server_database, info, .. } = &mut *self.lease;
        backend.link.set_lock_gate(gate);
        let (session, cx) = front.session(Some(server_database), step.now);
        let sent = session::send(session, &mut backend.link, &cx, input, step.actions);
        cx.counters.add(Count::BytesReceived, sent.as_ref().map_or(0, |sent| sent.used as u64));
        if backend.link.explains_locks() {
            info.activity.explained_until.set(Moment::NEVER);
        }
        // These bytes may end a message, and must go ahead of a probe or of the next client's.
        self.forward(step, sent.as_ref().map_or(&[], |sent| sent.run));
        let sent = sent?;
        front.set_can_go_on(matches!(sent.stop, Stop::Held | Stop::NeedsPermit(_) | Stop::Fenced));
        match sent.stop {
            Stop::NeedsPermit(kind) => {
                self.request_pin(front, PinWait { kind, is_stalled: true, since: step.now }, step.now)
            }
            Stop::Terminated => {
                front.note_gone(true, step.now);
                return Ok(input.len());
            }
            Stop::Fenced => self.fenced_until = step.now + REROUTING,
            Stop::Held | Stop::NeedsInput => {}
        }
        Ok(sent.used)
    }

    /// A failure shows at the next read, with the server's last words if it had any.
    pub fn forward(&mut self, step: &mut Step<'_, '_>, run: &[u8]) {
        _ = self.lease.backend.connection.write_soon(step.cx, &mut step.actions.to_server, run);
    }

    pub fn pump<'a>(
        &mut self,
        front: &mut Frontend,
        step: &mut Step<'_, '_>,
        scratch: &'a mut [u8],
        splicer: &mut Splicer,
    ) -> Pumped<'a> {
        let backend = &mut self.lease.backend;
        let had_backlog = backend.connection.backlog().is_some();
        if backend.connection.poll_flush(step.cx).is_ready() && had_backlog {
            return Pumped::Passed;
        } else if front.backlog().is_some() || front.awaits_shared_listener() {
            return Pumped::Nothing;
        }
        let unread = backend.link.unread_reply();
        if let (len @ 1.., result) =
            splicer.relay(&mut backend.connection, front.connection(), unread, step.cx, scratch)
        {
            backend.link.note_reply_passed(len);
            front.pool().database.counters().add(Count::BytesSent, len as u64);
            result.unwrap_or_else(|_| front.note_gone(false, step.now));
            return Pumped::Passed;
        }
        match backend.connection.poll_input(step.cx, scratch) {
            Poll::Pending => Pumped::Nothing,
            Poll::Ready(Ok(input)) => Pumped::Read(input),
            Poll::Ready(Err(error)) => {
                let message = format!("the connection to the server was lost: {error}");
                Pumped::Failed(Failure::Backend(Report::fatal(sqlstate::CONNECTION_FAILURE, message)))
            }
        }
    }

    /// Returns the run of `input` that goes to the client as it is.
    pub fn receive<'a>(
        &mut self,
        front: &mut Frontend,
        input: &'a [u8],
        step: &mut Step<'_, '_>,
    ) -> Result<&'a [u8], Failure> {
        let Lease { backend, server_database, .. } = &mut *self.lease;
        let (session, cx) = front.session(Some(server_database), step.now);
        let received = session::receive(session, &mut backend.link, &cx, input, step.actions);
        cx.counters.add(Count::BytesSent, received.as_ref().map_or(0, |(used, _)| *used as u64));
        let (used, run) = received.inspect_err(|_| front.reply(step, &[]))?;
        backend.connection.keep_copy(input, used);
        Ok(run)
    }

    /// Call this after the state machine has run, and before its bytes are written.
    /// Says whether the backend can go back.
    pub fn settle(&mut self, front: &mut Frontend, step: &mut Step<'_, '_>) -> bool {
        if self.is_stalled()
            && session::postpone(front.session(None, step.now).0, &mut self.lease.backend.link, step.actions)
        {
            self.end_stall(front, PinGate::Closed);
        }
        for event in step.actions.events.drain(..) {
            self.handle(event, front);
        }
        let (now, link, counters) = (step.now, &self.lease.backend.link, front.pool().database.counters());
        let was_running = self.is_running;
        self.is_running = link.serves_request() || was_running && link.unread_reply() > 0;
        if self.is_running && !was_running {
            front.client().requested.set(now);
            self.transaction_since = self.transaction_since.min(now);
        } else if was_running && !self.is_running {
            counters.add(Count::QueryMicros, now.micros_since(front.client().requested.get()));
            front.note_idle(now);
        }
        let is_over = link.is_between_transactions() && !(link.expects_request() && front.can_go_on());
        if is_over {
            self.aftermath = None;
            self.leave_batch();
        }
        let is_settled = is_over && self.lease.is_quiet();
        if is_settled {
            if self.link().pins() == Pins::LISTEN
                && !self.link().has_doubt()
                && front.offer_subscription(&self.lease) == Sharing::Now
            {
                self.lease.backend.link.set_subscription_pinned(false);
            }
            let is_check_due = self.lease.is_check_due(now);
            let Lease { backend, server_database, info, .. } = &mut *self.lease;
            let (session, cx) = front.session(Some(server_database), now);
            let began = std::mem::replace(&mut self.transaction_since, Moment::NEVER);
            cx.counters.add(Count::TransactionMicros, now.micros_since(began));
            let settled = session::settle(session, &mut backend.link, &cx, is_check_due);
            info.activity.statements.store(backend.link.statement_count() as u32, Ordering::Relaxed);
            if settled != Settled::Nothing && !self.link().doubts(Doubt::State) && !self.link().doubts(Doubt::Locks) {
                front.habit.note_plain_transaction();
            }
            if self.lingering.is_some() || self.link().has_doubt() {
                self.linger(front, settled != Settled::Nothing, step);
            }
            if settled == Settled::UncheckedRead {
                front.client().presence.read_unchecked.set(now);
            }
            front.publish();
        }
        let (link, was_explained) = (self.link(), self.lease.info.activity.explained_until.get() == Moment::NEVER);
        if link.explains_locks() || link.may_be_locking() || self.call.is_some() || was_explained {
            self.note_locks(front, now);
        }
        is_settled && self.link().is_clean() && front.shares_backends()
    }

    fn handle(&mut self, event: Event, front: &Frontend) {
        let lease = &*self.lease;
        match event {
            Event::CallEnded => self.call = None,
            Event::Answered(locks) if let Some(lingering) = &mut self.lingering => lingering.note_answer(locks, lease),
            Event::Vacates(dbname) => {
                self.aftermath.get_or_insert_with(|| Aftermath::new(lease)).vacate(lease, &dbname)
            }
            Event::AltersDefaults => self.aftermath.get_or_insert_with(|| Aftermath::new(lease)).alter_defaults(),
            Event::Signal(signal) => front.deliver(signal),
            Event::Flush if let Some(listening) = front.listening() => listening.flush(),
            event => Incidents::of(front, lease).report(event),
        }
    }

    #[inline(never)]
    fn linger(&mut self, front: &mut Frontend, has_ended: bool, step: &mut Step<'_, '_>) {
        let lingering = self.lingering.get_or_insert_with(|| Lingering::new(step.now));
        if has_ended {
            lingering.note_transaction();
        }
        if !lingering.advance(front, &mut self.lease, step) {
            self.lingering = None;
            self.lease.withdraw_offer();
            front.habit.note_doubts_settled();
            // The time that its request was kept waiting is no pause of the client's.
            if front.has_input() {
                front.note_idle(step.now);
            }
        }
    }

    /// For a client that has left. A check of the definitions costs less than a scrub, and keeps the backend's plans.
    fn awaits_last_check(&self) -> bool {
        let link = self.link();
        link.doubts(Doubt::Definitions)
            && !link.doubts(Doubt::State)
            && !link.doubts(Doubt::Subscription)
            && !link.may_hold_locks()
            && link.pins().is_empty()
            && (link.is_between_transactions() || self.is_settling())
    }

    pub fn begins_last_check(&mut self) -> bool {
        let is_due = self.awaits_last_check() && !self.is_settling();
        self.lingering.as_mut().filter(|_| is_due).map(|lingering| lingering.settle_now()).is_some()
    }

    #[inline(never)]
    fn note_locks(&mut self, front: &mut Frontend, now: Moment) {
        let (link, info) = (&self.lease.backend.link, &self.lease.info);
        let (pins, before, is_locking) = (link.pins(), info.pins(), link.may_be_locking());
        info.activity.explained_until.set(if link.explains_locks() { Moment::NEVER } else { now });
        self.locking_since = if is_locking { self.locking_since.min(now) } else { Moment::NEVER };
        // A Bind may have been held while its statement was prepared here.
        let is_to_come = !link.is_used() || link.expects_request() && front.can_go_on();
        if !is_to_come && !link.is_busy() && !is_locking {
            self.call = None;
        }
        if pins.is_empty() && link.is_between_transactions() && !front.shares_backends() && self.lingering.is_none() {
            self.lease.note_unpinned(now);
        }
        if pins == before {
            return;
        }
        self.lease.info.set_pins(pins, now);
        if before.contains(Pins::LOCK) && !pins.contains(Pins::LOCK) {
            front.pool().database.hold_times.observe(now.since(self.holding_since));
        } else if pins.contains(Pins::LOCK) && !before.contains(Pins::LOCK) {
            self.holding_since = now;
            front.review_by(
                now.timeout(front.limits().lock_hold_timeout)
                    .min(now.timeout(front.limits().lock_hold_warning))
                    .min(now + LASTING),
            );
            if self.lease.lock_gate() == LockGate::Away {
                let message = "terminating connection because it took an advisory lock on another server than the database's locks";
                front.client().kill(Report::fatal(sqlstate::NOT_IN_PREREQUISITE_STATE, message));
            }
        }
        if !pins.is_empty() {
            self.lease.note_pinned(if pins.contains(Pins::LOCK) { PinKind::Lock } else { PinKind::State }, now);
        }
    }

    /// For a backend that can go back.
    pub fn detach(self, front: &Frontend, now: Moment) -> Idle {
        front.client().set_state(ClientState::Idle);
        let wanted_until = self.link().wanted_until();
        match self.lease.into_clean() {
            Ok(clean) if now < wanted_until => return Idle::keeping(clean, wanted_until),
            Ok(clean) => front.release(clean, now),
            Err(dirty) => dirty.scrub(),
        }
        Idle::default()
    }

    #[cold]
    fn request_pin(&mut self, front: &Frontend, wait: PinWait, now: Moment) {
        if self.lease.request_pin(wait.kind, true) {
            return self.end_stall(front, PinGate::Open);
        }
        front.client().set_state(ClientState::Waiting);
        if !self.is_running {
            front.client().requested.set(wait.since);
        }
        self.stall = Some(Box::new((front.pool().await_pin(wait, front.client().clone(), now), wait)));
    }

    pub fn retry_pin(&mut self, front: &Frontend, now: Moment) {
        if let Some(&(_, wait)) = self.stall.as_deref() {
            self.request_pin(front, wait, now);
        }
    }

    /// Fails the statement that waits for a permit, and so its transaction.
    pub fn refuse_pin(&mut self, front: &Frontend, error: Report) {
        if self.is_stalled() {
            self.end_stall(front, PinGate::Refusing(error));
        }
    }

    fn end_stall(&mut self, front: &Frontend, gate: PinGate) {
        self.stall = None;
        self.lease.backend.link.set_pin_gate(gate);
        front.client().set_state(ClientState::Active);
    }

    /// `requests` are released when the server has the cancel.
    pub fn cancel(&self, requests: Vec<oneshot::Sender<()>>, front: &Frontend) {
        let (info, client, dialer) =
            (self.lease.info.clone(), front.client().clone(), front.plan().config.dialer.clone());
        info.activity.cancels.fetch_add(1, Ordering::AcqRel);
        front.threads().spawn(async move {
            if let Err(error) = info.key.send(&dialer).await {
                tracing::warn!("{info} cancel request closing because: {error}");
                info.retire("a cancel may still be on its way to it");
            }
            info.activity.cancels.fetch_sub(1, Ordering::AcqRel);
            client.order(Order::Refresh);
            drop(requests);
        });
    }

    /// With `server_fast_close`, a session does not keep a backend that is due to be closed.
    pub fn check_retirement(&self, front: &Frontend) -> Result<(), Ending> {
        let closes_fast = || front.settings().server_fast_close && !front.shares_backends() && self.link().is_clean();
        self.lease.info.retirement().filter(|_| closes_fast()).map_or(Ok(()), |reason| Err(ended(reason)))
    }

    /// If the client can go on with another backend: what was wrong with this one, and whether the other must be new.
    #[cold]
    pub fn judge_failure(&self, front: &Frontend, failure: Failure) -> Result<(Report, bool), Ending> {
        match failure {
            Failure::Client(report) => Err(report.into()),
            Failure::Backend(report) if self.link().is_expendable(front.shares_backends()) => Ok((report, false)),
            Failure::Backend(report) => Err(Ending::Lost(report)),
            // What a backend has been used for can rule a setting out, so a new one gets a try.
            Failure::Replay(report) if !self.link().is_used() && self.lease.has_served() => Ok((report, true)),
            Failure::Replay(report) => Err(Ending::Lost(
                report.into_fatal().with_hint("lockkeeper could not give a backend this session's settings."),
            )),
        }
    }

    pub fn replace_backend(mut self, front: &mut Frontend, failure: &Report, wants_fresh: bool, now: Moment) -> State {
        self.leave_batch();
        let was_waiting = !self.link().is_used();
        self.lease.close(&failure.message);
        front.client().set_state(ClientState::Idle);
        if !was_waiting {
            return State::default();
        }
        Checkout::again(self.pin, self.call, wants_fresh, front.client().requested.get()).advance(front, None, &[], now)
    }

    /// Whether work that a departed client sent must still finish.
    pub fn outlives(&mut self, front: &Frontend, gone: Gone, now: Moment) -> bool {
        let link = &self.lease.backend.link;
        let has_input = front.has_input() && (gone.said_goodbye || !self.is_stalled());
        match link.departure() {
            _ if link.pins().contains(Pins::LOCK)
                && now >= gone.since.timeout(front.settings().abandoned_query_timeout) =>
            {
                false
            }
            Departure::Finish { may_wait_for_lock } => {
                if (may_wait_for_lock || link.may_hold_locks()) && !std::mem::replace(&mut self.is_watched, true) {
                    self.lease.watch_locks(front.client().clone());
                }
                true
            }
            // What it sent last may be the COMMIT, or the rest of a COPY.
            _ if has_input && gone.said_goodbye && !link.may_be_locking() => true,
            Departure::Scrub => has_input || self.is_settling() && self.awaits_last_check(),
            Departure::Cancel => false,
        }
    }

    pub fn end(mut self, front: &Frontend, ending: &Ending) -> Box<Lease> {
        if self.link().pins().contains(Pins::LOCK) {
            front.pool().database.hold_times.observe(Moment::now().since(self.holding_since));
            Incidents::of(front, &self.lease).report_ending(ending);
        }
        self.leave_batch();
        self.lease
    }

    pub fn next_timer(&self, front: &Frontend) -> (Moment, Timer) {
        let (limits, link, idle_since) = (front.limits(), self.link(), front.idle_since());
        let activity = match (link.pins(), self.stall.as_deref()) {
            (_, Some((_, wait))) => (wait.since.timeout(limits.query_wait_timeout), Timer::PinWait)
                .min((front.client().requested.get().timeout(limits.query_timeout), Timer::Query)),
            _ if self.is_running => (front.client().requested.get().timeout(limits.query_timeout), Timer::Query),
            (pins, _) if pins.contains(Pins::LOCK) => (idle_since.timeout(limits.lock_idle_timeout), Timer::LockIdle),
            // No other idle timer touches a pinned pair.
            (pins, _)
                if !pins.is_empty() || link.may_hold_locks() && link.status() != Status::Idle || link.is_busy() =>
            {
                (Moment::NEVER, Timer::Query)
            }
            _ if link.is_between_transactions() => (front.idle_deadline(limits.client_idle_timeout), Timer::ClientIdle),
            _ => (front.idle_deadline(limits.idle_transaction_timeout), Timer::IdleTransaction),
        };
        let is_set_aside = self.lease.info.activity.is_set_aside.load(Ordering::Relaxed);
        // Its client may be at work on a second connection.
        let is_idle = !self.is_running && !self.is_stalled();
        let is_guarding = is_idle && !is_set_aside && link.has_locked_in_transaction() && front.shares_backends();
        let lingering = self.lingering.as_ref().filter(|_| link.is_between_transactions());
        activity
            .min((lingering.map_or(Moment::NEVER, |lingering| lingering.next_look()), Timer::Doubt))
            .min((
                if is_guarding { idle_since.max(self.guard_checked) + BLOCKED } else { Moment::NEVER },
                Timer::Guarding,
            ))
            .min((self.fenced_until, Timer::Fence))
            .min((self.transaction_since.timeout(limits.transaction_timeout), Timer::Transaction))
            .min((if is_set_aside { Moment::NEVER } else { self.locking_since + BLOCKED }, Timer::Blocked))
            .min((self.call.as_ref().map_or(Moment::NEVER, |call| call.deadline()), Timer::Call))
    }

    /// Returns the error that ends its wait for a permit, if one does.
    pub fn expire(&mut self, front: &mut Frontend, is_review: bool, now: Moment) -> Result<Option<Report>, Ending> {
        if is_review {
            self.review(front, now)?;
        }
        loop {
            match self.next_timer(front) {
                (due, _) if due > now => return Ok(None),
                (_, Timer::PinWait) => {
                    return Ok(Some(give_up(front, self.stall.as_deref().map(|(_, wait)| wait.kind))));
                }
                (_, Timer::Query) => return Err(query_timeout()),
                (_, Timer::Transaction) => return Err(ended("transaction timeout (transaction_timeout)")),
                (_, Timer::IdleTransaction) => {
                    return Err(ended("idle transaction timeout (idle_transaction_timeout)"));
                }
                (_, Timer::ClientIdle) => return Err(idle_timeout()),
                (_, Timer::LockIdle) => return Err(killed_by("lock_idle_timeout")),
                (_, Timer::Blocked) => self.lease.note_pinned(PinKind::Lock, now),
                // As state, it leaves room for session locks.
                (_, Timer::Guarding)
                    if front.pool().is_saturated(now) && self.lease.request_pin(PinKind::LateState, false) =>
                {
                    self.lease.note_pinned(PinKind::State, now)
                }
                (_, Timer::Doubt) => self.lingering.iter_mut().for_each(|lingering| lingering.note_look()),
                (_, Timer::Fence) => self.fenced_until = Moment::NEVER,
                (_, Timer::Guarding) => self.guard_checked = now,
                // The call may not have started yet, and then the cancel is lost.
                (_, Timer::Call) => {
                    if let Some(error) = self.call.as_mut().and_then(|call| call.time_out(now + BLOCKED))
                        && self.is_running()
                    {
                        self.lease.backend.link.explain_cancel(error);
                        self.cancel(vec![], front);
                    }
                }
            }
        }
    }

    fn review(&mut self, front: &mut Frontend, now: Moment) -> Result<(), Ending> {
        if self.may_be_stalled() {
            self.lease.backend.connection.excuse_stall(front.settings().tcp_user_timeout);
        }
        if !self.link().pins().contains(Pins::LOCK) {
            return Ok(());
        }
        self.lease.backend.connection.probe_often(front.settings());
        // A note dates from the call, and the wait for a lock is no part of holding it.
        let oldest = self.lease.info.holdings.lock().oldest_held().map(|note| note.since);
        let (since, limits) = (oldest.unwrap_or_default().max(self.holding_since), *front.limits());
        let (end, warning) = (since.timeout(limits.lock_hold_timeout), since.timeout(limits.lock_hold_warning));
        if now >= end {
            return Err(killed_by("lock_hold_timeout"));
        } else if now >= warning && std::mem::replace(&mut self.warned_hold, since) != since {
            Incidents::of(front, &self.lease).report_long_hold(now.since(since));
        }
        front.review_by(end.min(if now < warning { warning } else { now.timeout(limits.lock_hold_warning) }));
        Ok(())
    }
}

/// Between processes.
impl Attached {
    /// Says whether it has begun to settle its doubts, which the process that knows their causes does best.
    pub fn hurry(&mut self) -> bool {
        let is_due = self.link().is_between_transactions() && !self.is_settling();
        self.lingering.as_mut().filter(|_| is_due).map(|lingering| lingering.settle_now()).is_some()
    }

    /// It moves between transactions, or where it could wait for long: for a lock, or for the shared listener's move.
    pub fn can_move(&self, front: &Frontend, now: Moment) -> bool {
        let link = self.link();
        let has_doubt = [Doubt::Definitions, Doubt::Locks, Doubt::State].into_iter().any(|doubt| link.doubts(doubt));
        let is_at_rest = link.is_between_transactions() && (self.lingering.is_none() || !has_doubt);
        let is_blocked = self.is_running && now >= self.locking_since + BLOCKED;
        let is_held_up = self.is_stalled() || self.fenced_until != Moment::NEVER;
        let is_fed = front.is_fed_by_shared_listener() && link.serves_request();
        let is_replaying = link.expects_request() && link.is_busy();
        (is_at_rest || is_blocked || is_held_up || is_fed)
            && !is_replaying
            && self.lease.is_quiet()
            && link.can_be_saved()
    }

    pub fn prepare_move(&mut self, front: &mut Frontend, now: Moment) {
        self.lease.withdraw_offer();
        self.lease.backend.connection.unwatch();
        self.lease.backend.link.define_names_in_flight(front.session(None, now).0);
    }

    pub fn save(&self) -> (&Lease, saved::Attachment) {
        let Attached { transaction_since, holding_since, warned_hold, .. } = *self;
        let call = self.call.as_ref().filter(|_| self.is_running).map(|call| call.place());
        (&self.lease, saved::Attachment::Attached { transaction_since, holding_since, warned_hold, call })
    }

    pub fn load(front: &mut Frontend, mut lease: Box<Lease>, saved: &saved::Attachment, now: Moment) -> Attached {
        let link = &mut lease.backend.link;
        let (pins, is_running, is_locking) = (link.pins(), link.serves_request(), link.may_be_locking());
        let has_left_home = link.needs_home() && !lease.info.placement().contains(Placement::HOME);
        if has_left_home || lease.is_misplaced() {
            let message = "terminating connection because its database has changed servers: the new process has another configuration";
            front.client().kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, message));
        }
        if is_locking || !pins.is_empty() {
            lease
                .note_pinned(if is_locking || pins.contains(Pins::LOCK) { PinKind::Lock } else { PinKind::State }, now);
        } else if front.shares_backends() {
            lease.backend.link.set_pin_gate(PinGate::Closed);
        }
        front.client().set_backend(lease.info.id);
        let mut attached = Attached { is_running, ..Attached::with(lease, None, None, now) };
        if let saved::Attachment::Attached { transaction_since, holding_since, warned_hold, call } = *saved {
            attached.call = call.map(|place| LockCall::at_server(front, place));
            attached.transaction_since = transaction_since;
            attached.holding_since = holding_since;
            attached.warned_hold = warned_hold;
        }
        // It has been blocked for long enough to move on again.
        attached.locking_since = if is_locking { Moment::default() } else { Moment::NEVER };
        attached
    }

    pub fn into_lease(self) -> Box<Lease> {
        self.lease
    }
}
