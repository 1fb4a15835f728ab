//! One task for each client. It moves bytes between the client's socket, its backend's and the state machine.
//!
//! A short query costs two reads and two writes, and no allocation. Buffers belong to the thread.

mod aftermath;
mod alarm;
mod attached;
mod checkout;
mod ending;
mod frontend;
mod idle;
mod incidents;
mod lingering;
mod listening;
mod long_wait;
mod task;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Context;

use self::alarm::Alarm;
use self::attached::{Attached, Pumped};
use self::checkout::Checkout;
use self::ending::Ending;
use self::frontend::Frontend;
use self::idle::Idle;
use self::task::{Scratch, Task};
use super::Mover;
use crate::backend::ConnectError;
use crate::clock::Moment;
use crate::net::Connection;
use crate::pool::{Client, Grant, Greeting, IS_HANDING_OVER, Order, Plan, Registered, RemoteBackend, SharedListener};
use crate::saved::{self, Loader, Saver};
use crate::session::{Actions, Failure};
use crate::wire::{Report, Severity, sqlstate};

const READ_LEN: usize = 256 << 10;
/// After this many reads, other clients get their turn.
const ROUNDS: usize = 8;

enum State {
    Idle(Idle),
    Waiting(Checkout),
    Attached(Attached),
}

impl Default for State {
    fn default() -> State {
        State::Idle(Idle::default())
    }
}

/// Only this type changes a client's [`State`]. What happens within one is that state's own.
pub struct Relay {
    state: State,
    front: Frontend,
    alarm: Alarm,
}

#[derive(PartialEq, Eq)]
enum Polled {
    Stays,
    /// It is ready to go to a new process.
    Moves,
}

/// What one poll of a relay works with.
struct Step<'a, 'w> {
    cx: &'a mut Context<'w>,
    actions: &'a mut Actions,
    now: Moment,
}

impl Relay {
    pub fn run(connection: Connection, client: Registered, plan: Arc<Plan>, greeting: &Greeting) -> Task {
        let front = Frontend::new(connection, client, plan, greeting);
        Task::new(Relay { state: State::default(), front, alarm: Alarm::default() })
    }

    fn poll(&mut self, cx: &mut Context<'_>, scratch: &mut Scratch) -> Result<Polled, Ending> {
        // A task that ended or panicked may have left these.
        scratch.actions.clear();
        let step = &mut Step { cx, actions: &mut scratch.actions, now: Moment::now() };
        if self.alarm.has_rung(step.now) {
            self.expire(step)?;
        }
        for _ in 0..ROUNDS {
            if let Some((grant, orders)) = self.front.client().take_mail() {
                grant.map_or(Ok(()), |grant| self.take_grant(grant, step))?;
                orders.into_iter().try_for_each(|order| self.obey(order, step))?;
            }
            if IS_HANDING_OVER.load(Ordering::Relaxed) && self.prepare_move(step) {
                return Ok(Polled::Moves);
            }
            let has_moved = self.pump_client(step, &mut scratch.input)?
                | self.pump_backend(step, &mut scratch.input, &mut scratch.splicer)?
                | (self.front.listens() && self.pump_notifications(step)?);
            if self.front.has_cancels() {
                self.cancel(step)?;
            }
            if self.front.gone().is_some() {
                self.wind_down(step)?;
            }
            if !has_moved {
                let deadline = self.deadline(step.now);
                self.alarm.set(deadline, step.cx, self.front.threads());
                return Ok(Polled::Stays);
            }
        }
        step.cx.waker().wake_by_ref();
        Ok(Polled::Stays)
    }

    /// Says whether anything happened.
    fn pump_client(&mut self, step: &mut Step<'_, '_>, scratch: &mut [u8]) -> Result<bool, Ending> {
        self.front.flush(step);
        let can_take = match &self.state {
            State::Idle(_) => self.front.is_up_to_date(),
            State::Waiting(_) => false,
            State::Attached(attached) => attached.accepts_input(&self.front),
        };
        let Some(input) = self.front.read(step, scratch, can_take) else { return Ok(false) };
        let used = if can_take { self.take_input(&input, step)? } else { 0 };
        self.front.keep(input, used);
        Ok(true)
    }

    /// Returns how much of `input` was used.
    fn take_input(&mut self, input: &[u8], step: &mut Step<'_, '_>) -> Result<usize, Ending> {
        let mut used = 0;
        if let State::Idle(idle) = &mut self.state {
            let (answered, demand) = self.front.examine(input, step)?;
            let Some(demand) = demand else { return Ok(answered) };
            let kept = idle.leave(&mut self.front, demand.reads_sequence, step.now);
            let checkout = Checkout::new(&mut self.front, demand, step.now);
            self.state = checkout.advance(&mut self.front, kept, &input[answered..], step.now);
            used = answered;
            if let (State::Waiting(_), Some(signal)) = (&self.state, demand.signal) {
                self.front.deliver_ahead(signal, step.now);
            }
        }
        let State::Attached(attached) = &mut self.state else { return Ok(used) };
        let sent = attached.send(&mut self.front, &input[used..], step);
        self.settle(step, &[]);
        Ok(used + sent?)
    }

    /// Says whether anything happened.
    fn pump_backend(
        &mut self,
        step: &mut Step<'_, '_>,
        scratch: &mut [u8],
        splicer: &mut crate::net::Splicer,
    ) -> Result<bool, Ending> {
        let State::Attached(attached) = &mut self.state else { return Ok(false) };
        let failure = match attached.pump(&mut self.front, step, scratch, splicer) {
            Pumped::Nothing => return Ok(false),
            Pumped::Passed => {
                self.settle(step, &[]);
                return Ok(true);
            }
            Pumped::Read(input) => match attached.receive(&mut self.front, &input, step) {
                Ok(run) => {
                    self.settle(step, run);
                    return self.check_retirement().map(|()| true);
                }
                Err(failure) => failure,
            },
            Pumped::Failed(failure) => failure,
        };
        self.lose_backend(failure, step.now).map(|()| true)
    }

    /// The client goes on with another, if it had nothing there.
    #[cold]
    fn lose_backend(&mut self, failure: Failure, now: Moment) -> Result<(), Ending> {
        let State::Attached(attached) = &self.state else { return Ok(()) };
        let (report, wants_fresh) = attached.judge_failure(&self.front, failure)?;
        if let State::Attached(attached) = std::mem::take(&mut self.state) {
            self.state = attached.replace_backend(&mut self.front, &report, wants_fresh, now);
        }
        Ok(())
    }

    /// Says whether anything happened.
    #[inline(never)]
    fn pump_notifications(&mut self, step: &mut Step<'_, '_>) -> Result<bool, Ending> {
        // A whole backlog may have gone through this thread's buffer.
        if step.actions.to_client.capacity() > 4 * READ_LEN {
            step.actions.to_client = Default::default();
        }
        let is_in_transaction = matches!(&self.state, State::Attached(attached) if !attached.is_between_transactions());
        self.front.pass_notifications(!is_in_transaction, step)
    }

    /// After the state machine has run: gives a clean backend back, and writes what is due, ending with `run`.
    /// The pool learns first, so that the client's next move finds its backend free, or its pin in place.
    fn settle(&mut self, step: &mut Step<'_, '_>, run: &[u8]) {
        if let State::Attached(attached) = &mut self.state
            && attached.settle(&mut self.front, step)
            && let State::Attached(attached) = std::mem::take(&mut self.state)
        {
            self.state = State::Idle(attached.detach(&self.front, step.now));
        }
        self.front.reply(step, run);
        if let State::Attached(attached) = &mut self.state {
            attached.forward(step, &[]);
        }
    }

    fn check_retirement(&self) -> Result<(), Ending> {
        if let State::Attached(attached) = &self.state { attached.check_retirement(&self.front) } else { Ok(()) }
    }

    fn take_grant(&mut self, grant: Grant, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        match grant {
            Ok(clean) => match std::mem::take(&mut self.state) {
                State::Waiting(checkout) => self.state = checkout.take_backend(&mut self.front, clean, step.now),
                other => {
                    self.state = other;
                    clean.into_lease().give_back();
                }
            },
            Err(report) if ConnectError::AWAY.contains(&&*report.code) => {
                self.state = match std::mem::take(&mut self.state) {
                    State::Waiting(checkout) => checkout.reroute(&mut self.front, step.now),
                    other => other,
                }
            }
            Err(report) if report.severity == Severity::Fatal => return Err(report.into()),
            Err(report) => self.refuse(report, step)?,
        }
        Ok(())
    }

    /// Ends a wait with an error. The client stays connected.
    fn refuse(&mut self, error: Report, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        if error.code == sqlstate::TOO_MANY_CONNECTIONS && self.front.settings().log_pooler_errors {
            tracing::warn!("{} pooler error: {error}", self.front.client());
        }
        self.state = match std::mem::take(&mut self.state) {
            State::Waiting(checkout) => {
                checkout.abandon(&self.front);
                return self.front.refuse(error, step);
            }
            State::Attached(mut attached) => {
                attached.refuse_pin(&self.front, error);
                State::Attached(attached)
            }
            idle => idle,
        };
        Ok(())
    }

    #[cold]
    fn obey(&mut self, order: Order, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        match order {
            Order::Cancel(done) => self.front.add_cancel(done),
            Order::Kill { report, holder_of } => {
                if holder_of
                    .is_none_or(|id| matches!(&self.state, State::Attached(attached) if attached.has_backend(id)))
                {
                    return Err(Ending::Killed(report));
                }
            }
            Order::Refresh => {
                self.front.refresh(matches!(&self.state, State::Idle(idle) if !idle.keeps_backend()))?;
                self.front.review_by(step.now);
                self.settle(step, &[]);
                self.check_retirement()?;
            }
            Order::Depose(deposal) => {
                if matches!(&self.state, State::Attached(attached) if attached.is_deposed_by(&deposal)) {
                    self.lose_backend(Failure::Backend(deposal.report), step.now)?;
                }
                _ = deposal.spared.send(());
            }
            Order::Settle => self.settle(step, &[]),
            Order::Adopt(lease, refusal) => match &mut self.state {
                State::Idle(idle) if lease.suits(self.front.profile()) && !idle.keeps_backend() => {
                    self.state = State::Attached(Attached::adopt(&mut self.front, lease, step.now));
                    self.settle(step, &[]);
                }
                _ => drop(refusal.send(lease)),
            },
            Order::Retry => {
                self.state = match std::mem::take(&mut self.state) {
                    // Its leader may only have moved, and then it parks again there.
                    State::Waiting(checkout)
                        if IS_HANDING_OVER.load(Ordering::Relaxed) && checkout.is_called() && self.front.can_move() =>
                    {
                        checkout.break_off(&mut self.front, step.now);
                        State::default()
                    }
                    State::Waiting(checkout) => checkout.retry(&mut self.front, step.now),
                    State::Attached(mut attached) => {
                        attached.retry_pin(&self.front, step.now);
                        State::Attached(attached)
                    }
                    idle => idle,
                }
            }
        }
        Ok(())
    }

    /// A cancel reaches the statement that it is meant for, wherever that is, and no other.
    #[cold]
    fn cancel(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        if let State::Attached(attached) = &self.state {
            if attached.is_running() {
                attached.cancel(self.front.take_cancels(), &self.front);
            } else if !attached.is_stalled() && self.front.has_input() {
                // The statement that it is meant for has not been sent yet.
                return Ok(());
            }
        }
        self.front.take_cancels();
        step.cx.waker().wake_by_ref();
        self.refuse(Report::cancelled(), step)
    }

    /// Ends the relay of a client that has left, unless work that it sent must finish first, as it would on the server.
    #[cold]
    fn wind_down(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let Some(gone) = self.front.gone() else { return Ok(()) };
        if let State::Attached(attached) = &mut self.state
            && attached.begins_last_check()
        {
            self.settle(step, &[]);
        }
        let goes_on = match &mut self.state {
            State::Idle(_) => gone.said_goodbye && (self.front.has_input() || self.front.backlog().is_some()),
            State::Waiting(checkout) => gone.said_goodbye && !checkout.is_for_lock(),
            State::Attached(attached) => attached.outlives(&self.front, gone, step.now),
        };
        if goes_on { Ok(()) } else { Err(Ending::Left) }
    }

    /// When the next timer is due.
    fn deadline(&mut self, now: Moment) -> Moment {
        let (deadline, is_backend_stalled) = match &self.state {
            State::Idle(idle) => (idle.deadline(&self.front), false),
            State::Waiting(checkout) => (checkout.next_timer(&self.front).0, false),
            State::Attached(attached) => (attached.next_timer(&self.front).0, attached.may_be_stalled()),
        };
        deadline.min(self.front.next_review(is_backend_stalled, now))
    }

    #[cold]
    fn expire(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let front = &mut self.front;
        let is_review = front.review(step.now);
        let refusal = match &mut self.state {
            State::Idle(idle) => return idle.expire(front, step.now),
            State::Waiting(checkout) => checkout.expire(front, step)?,
            State::Attached(attached) => attached.expire(front, is_review, step.now)?,
        };
        self.settle(step, &[]);
        refusal.map_or(Ok(()), |error| self.refuse(error, step))
    }

    /// Readies it for a task on another worker.
    fn leave_worker(&mut self) {
        self.leave_batch();
        // The alarm would wake the old task.
        self.alarm = Alarm::default();
    }

    fn leave_batch(&mut self) {
        self.front.connection().leave_batch();
        if let State::Attached(attached) = &mut self.state {
            attached.leave_batch();
        }
    }

    #[inline(never)]
    fn end(self, ending: Ending) {
        let Relay { state, front, .. } = self;
        let ending = if front.gone().is_some() { Ending::Left } else { ending };
        let lease = match state {
            State::Idle(idle) => idle.into_lease(),
            State::Waiting(checkout) => {
                checkout.abandon(&front);
                None
            }
            State::Attached(attached) => Some(attached.end(&front, &ending)),
        };
        ending.carry_out(front, lease);
    }
}

/// Between processes.
impl Relay {
    /// Says whether it can move now. It is then in no line and no event loop.
    #[cold]
    fn prepare_move(&mut self, step: &mut Step<'_, '_>) -> bool {
        if let State::Attached(attached) = &mut self.state
            && attached.hurry()
        {
            self.settle(step, &[]);
        }
        if let Some(listening) = self.front.listening().filter(|_| self.front.gone().is_some()) {
            // The shared listener would wait for its last statement.
            listening.end_if_shared();
        }
        self.leave_batch();
        let can_move = match &self.state {
            State::Idle(_) => true,
            // Ahead of its leader, it would find no line there and go to the server.
            State::Waiting(checkout) => !checkout.is_parked() || checkout.is_called(),
            State::Attached(attached) => attached.can_move(&self.front, step.now),
        };
        if !can_move || !self.front.can_move() {
            return false;
        }
        match &mut self.state {
            State::Idle(idle) => idle.unwatch(),
            State::Attached(attached) => attached.prepare_move(&mut self.front, step.now),
            State::Waiting(_) => {
                if let State::Waiting(checkout) = std::mem::take(&mut self.state) {
                    checkout.break_off(&mut self.front, step.now);
                }
            }
        }
        self.front.publish();
        self.front.connection().unwatch();
        self.alarm = Alarm::default();
        true
    }

    pub fn client(&self) -> &Arc<Client> {
        self.front.client()
    }

    pub fn save(&self, saver: &mut Saver) -> io::Result<saved::Client> {
        let backend = match &self.state {
            State::Idle(idle) => idle.kept().map(|(lease, until)| (lease, saved::Attachment::KeptUntil(until))),
            State::Waiting(_) => None,
            State::Attached(attached) => Some(attached.save()),
        };
        self.front.save(backend, saver)
    }

    pub(super) fn load(
        saved: saved::Relay,
        connection: Connection,
        client: Registered,
        remote: Option<RemoteBackend>,
        loader: &mut Loader,
    ) -> io::Result<Mover> {
        let (database, user, now) = (&client.database, &client.user.name, Moment::now());
        let plan = match saved.backend {
            Some(_) => database.plan_as(user, &saved.server_user, saved.pool_mode.parse().ok()),
            None => database.plan(user),
        };
        let Some(plan) = plan else { return Ok(Mover::Unwanted(connection)) };
        let mut front = Frontend::load(saved.session, connection, client, plan, loader)?;
        front.note_idle(saved.idle_since);
        if let Some(since) = saved.waits_since {
            front.note_broken_wait(since);
        }
        let Some((backend, attachment)) = saved.backend else {
            return Ok(Mover::Relay(Box::new(Relay { state: State::default(), front, alarm: Alarm::default() })));
        };
        let lease = front.load_backend(backend, remote, loader)?;
        let state = match attachment {
            saved::Attachment::KeptUntil(until) => {
                State::Idle(Idle::keeping(lease.into_clean().map_err(|_| saved::malformed("idle backend"))?, until))
            }
            attachment => State::Attached(Attached::load(&mut front, lease, &attachment, now)),
        };
        // Its plan may not be the current one, and its doubts and timers are due.
        front.client().order(Order::Refresh);
        Ok(Mover::Relay(Box::new(Relay { state, front, alarm: Alarm::default() })))
    }

    pub fn join(&mut self, listener: &Arc<SharedListener>) {
        self.front.join(listener);
    }

    pub(super) fn resume(self) {
        self.front.threads().home(self.client().id).spawn(Task::new(self));
    }

    pub(super) fn into_connections(self) -> Vec<Connection> {
        let lease = match self.state {
            State::Idle(idle) => idle.into_lease(),
            State::Waiting(_) => None,
            State::Attached(attached) => Some(attached.into_lease()),
        };
        std::iter::once(self.front.into_parts().0).chain(lease.map(|lease| lease.into_connection())).collect()
    }
}
