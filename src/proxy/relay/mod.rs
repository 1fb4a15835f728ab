//! One task for each client. It moves bytes between the client's socket, its backend's and the state machine.
//!
//! A short query costs two reads and two writes, and no allocation. Buffers belong to the thread.

mod alarm;
mod attached;
mod cancelling;
mod checkout;
mod ending;
mod incidents;
mod task;
mod timeouts;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use self::alarm::Alarm;
use self::checkout::Claim;
use self::ending::{Ending, VANISHED};
use self::task::{Scratch, Task};
use crate::clock::Moment;
use crate::config::PoolMode;
use crate::net::{Connection, Splicer};
use crate::pool::{Greeting, Lease, Order, PinPermit, Plan, Registered, ServerDatabase, Turn};
use crate::session::{self, Actions, Examined, Failure, Session, Stop, Vars};
use crate::stats::Count;
use crate::wire::{Report, sqlstate};

const READ_LEN: usize = 256 << 10;
/// While its input must wait, a client is read this far ahead, to see whether it leaves.
const READ_AHEAD: usize = 64 << 10;
/// A client with this much to read gets nothing more run, even if it is in a pipeline.
const MAX_BACKLOG: usize = 2 * READ_LEN;
/// After this many reads, other clients get their turn.
const ROUNDS: usize = 8;

type Waiting<T> = Pin<Box<dyn Future<Output = T> + Send>>;

enum Phase {
    Free,
    /// Behind an identical lock call.
    Parked(Waiting<Turn>),
    /// For room among the pinned backends.
    AwaitingPermit(Waiting<Option<PinPermit>>),
    Queued,
    Attached(Box<Lease>),
    /// The backend is clean, and is kept for a moment in case the client asks for `lastval`.
    Keeping(Box<Lease>),
}

/// What few clients ever need.
#[derive(Default)]
struct Rare {
    /// Cancels that came while the proxy's own query was running.
    cancels: Vec<oneshot::Sender<()>>,
    /// When the client left, and why. Its last statements may still have to run.
    gone: Option<(Moment, &'static str)>,
    are_locks_watched: bool,
    /// The start of the lock that was last reported as held for long.
    warned_hold: Option<Moment>,
    /// When the wait began that the client was last notified of.
    notified_wait: Option<Moment>,
}

pub struct Relay {
    connection: Connection,
    session: Session,
    phase: Phase,
    plan: Arc<Plan>,
    client: Registered,
    profile: Option<Vars>,
    claim: Option<Box<Claim>>,
    rare: Option<Box<Rare>>,
    alarm: Alarm,
    times: timeouts::Times,
    /// Which parameters the console was last given.
    published: usize,
    /// The unread input can be acted on without more of it.
    has_input: bool,
    is_running: bool,
    is_plan_stale: bool,
}

/// What one poll of a relay works with.
struct Step<'a, 'w> {
    cx: &'a mut Context<'w>,
    actions: &'a mut Actions,
    now: Moment,
}

fn context<'a>(plan: &'a Plan, server_database: &'a ServerDatabase, now: Moment) -> session::Context<'a> {
    let pool = &plan.pool;
    session::Context {
        now,
        policy: &plan.config.policy,
        catalog: &server_database.catalog,
        registry: &pool.registry,
        lock_names: &server_database.lock_names,
        counters: pool.database.counters(),
    }
}

impl Relay {
    pub fn run(connection: Connection, client: Registered, plan: Arc<Plan>, greeting: &Greeting) -> Task {
        Task::new(Relay {
            has_input: !connection.unread().is_empty(),
            connection,
            session: Session::new(client.id, greeting.origin.clone()),
            phase: Phase::Free,
            plan,
            profile: greeting.profile.clone(),
            claim: None,
            rare: None,
            alarm: Alarm::default(),
            times: timeouts::Times::new(client.connected),
            client,
            published: greeting.origin.parameters.identity(),
            is_running: false,
            is_plan_stale: false,
        })
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>, scratch: &mut Scratch) -> Result<(), Ending> {
        let Scratch { input, actions, splicer } = scratch;
        // A task that ended or panicked may have left these.
        actions.clear();
        let step = &mut Step { cx, actions, now: Moment::now() };
        if self.alarm.has_rung(step.now) {
            self.expire(step)?;
        }
        for _ in 0..ROUNDS {
            if let Some((grant, orders)) = self.client.take_mail() {
                grant.map_or(Ok(()), |grant| self.take_grant(grant, step))?;
                orders.into_iter().try_for_each(|order| self.obey(order, step))?;
            }
            if self.claim.is_some() {
                self.poll_admission(step);
            }
            let has_moved = self.pump_client(step, input)? | self.pump_backend(step, input, splicer)?;
            if self.rare.is_some() {
                self.attend_to_rare(step)?;
            }
            if !has_moved {
                let deadline = self.deadline(step.now);
                self.alarm.set(deadline, step.cx, &self.plan.config.dialer.threads);
                return Ok(());
            }
        }
        step.cx.waker().wake_by_ref();
        Ok(())
    }

    #[inline]
    fn shares_backends(&self) -> bool {
        self.plan.config.policy.mode != PoolMode::Session
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    #[inline]
    fn gone(&self) -> Option<(Moment, &'static str)> {
        self.rare.as_ref()?.gone
    }

    #[inline]
    fn can_take_input(&self) -> bool {
        match &self.phase {
            Phase::Free | Phase::Keeping(_) => self.connection.backlog().is_none(),
            // A cancel that is on its way would hit whatever is sent now.
            Phase::Attached(lease) => {
                let backend = &lease.backend;
                backend.link.accepts_input()
                    && backend.connection.backlog().is_none()
                    && self.connection.backlog().is_none_or(|backlog| backlog < MAX_BACKLOG)
                    && lease.info.activity.cancels.load(Ordering::Acquire) == 0
            }
            _ => false,
        }
    }

    /// Says whether anything happened.
    #[inline]
    fn pump_client(&mut self, step: &mut Step<'_, '_>, scratch: &mut [u8]) -> Result<bool, Ending> {
        if let Poll::Ready(Err(_)) = self.connection.poll_flush(step.cx) {
            self.note_gone(VANISHED, step.now);
        }
        let can_take = self.can_take_input();
        let input = if can_take && self.has_input {
            self.connection.take_unread()
        } else if self.gone().is_some() || !can_take && self.connection.unread().len() >= READ_AHEAD {
            return Ok(false);
        } else {
            match self.connection.poll_input(step.cx, scratch) {
                Poll::Pending => return Ok(false),
                Poll::Ready(Ok(input)) => input,
                Poll::Ready(Err(_)) => {
                    self.note_gone(VANISHED, step.now);
                    return Ok(true);
                }
            }
        };
        self.has_input = true;
        let used = if can_take { self.take_input(&input, step)? } else { 0 };
        self.connection.keep(input, used);
        Ok(true)
    }

    /// Returns how much of `input` was used.
    #[inline]
    fn take_input(&mut self, input: &[u8], step: &mut Step<'_, '_>) -> Result<usize, Ending> {
        let mut used = 0;
        if !matches!(self.phase, Phase::Attached(_)) {
            let cx = context(&self.plan, &self.plan.config.server_database, step.now);
            let examined = session::examine(&mut self.session, &cx, input, &mut step.actions.to_client);
            self.reply(step, &[]);
            match examined? {
                (used, Examined::NeedsInput) => {
                    (self.has_input, self.times.idle_since) = (false, step.now);
                    self.publish();
                    return Ok(used);
                }
                (_, Examined::Terminated) => return Ok(self.note_goodbye(input, step.now)),
                (answered, Examined::NeedsBackend(demand)) => {
                    used = answered + self.seek(demand, &input[answered..], step)
                }
            }
        }
        let Phase::Attached(lease) = &mut self.phase else { return Ok(used) };
        let Lease { backend, server_database, info, .. } = &mut **lease;
        let cx = context(&self.plan, server_database, step.now);
        let sent = session::send(&mut self.session, &mut backend.link, &cx, &input[used..], step.actions);
        cx.counters.add(Count::BytesReceived, sent.as_ref().map_or(0, |sent| sent.used as u64));
        self.has_input = sent.as_ref().is_ok_and(|sent| sent.stop == Stop::Held);
        if backend.link.explains_locks() {
            info.activity.explained_until.set(Moment::NEVER);
        }
        // These bytes may end a message, and must go ahead of a probe or of the next client's.
        self.forward(step, sent.as_ref().map_or(&[], |sent| sent.run));
        self.note_activity(step);
        self.reply(step, &[]);
        self.forward(step, &[]);
        let sent = sent?;
        Ok(if sent.stop == Stop::Terminated { self.note_goodbye(input, step.now) } else { used + sent.used })
    }

    /// Says whether anything happened.
    #[inline]
    fn pump_backend(
        &mut self,
        step: &mut Step<'_, '_>,
        scratch: &mut [u8],
        splicer: &mut Splicer,
    ) -> Result<bool, Ending> {
        let Phase::Attached(lease) = &mut self.phase else { return Ok(false) };
        let Lease { backend, server_database, .. } = &mut **lease;
        let had_backlog = backend.connection.backlog().is_some();
        if backend.connection.poll_flush(step.cx).is_ready() && had_backlog {
            self.note_activity(step);
            self.forward(step, &[]);
            return Ok(true);
        }
        if self.connection.backlog().is_some() {
            return Ok(false);
        }
        if let (len @ 1.., result) =
            splicer.relay(&mut backend.connection, &mut self.connection, backend.link.unread_reply(), step.cx, scratch)
        {
            backend.link.note_reply_passed(len);
            self.plan.pool.database.counters().add(Count::BytesSent, len as u64);
            result.unwrap_or_else(|_| self.note_gone(VANISHED, step.now));
            self.note_activity(step);
            self.forward(step, &[]);
            return Ok(true);
        }
        let input = match backend.connection.poll_input(step.cx, scratch) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Ok(input)) => input,
            Poll::Ready(Err(error)) => {
                let report = Report::fatal(
                    sqlstate::CONNECTION_FAILURE,
                    format!("the connection to the server was lost: {error}"),
                );
                return self.fail(Failure::Backend(report), step.now).map(|()| true);
            }
        };
        let cx = context(&self.plan, server_database, step.now);
        let (used, run) = match session::receive(&mut self.session, &mut backend.link, &cx, &input, step.actions) {
            Ok(received) => received,
            Err(failure) => {
                self.reply(step, &[]);
                return self.fail(failure, step.now).map(|()| true);
            }
        };
        cx.counters.add(Count::BytesSent, used as u64);
        backend.connection.keep_copy(&input, used);
        // The pool learns first, so that the client's next move finds its backend free, or its pin in place.
        self.note_activity(step);
        self.reply(step, run);
        self.forward(step, &[]);
        self.check_retirement()?;
        Ok(true)
    }

    #[inline]
    fn reply(&mut self, step: &mut Step<'_, '_>, run: &[u8]) {
        if self.connection.write_soon(step.cx, &mut step.actions.to_client, run).is_err() {
            self.note_gone(VANISHED, step.now);
        }
    }

    /// A failure shows at the next read, with the server's last words if it had any.
    #[inline]
    fn forward(&mut self, step: &mut Step<'_, '_>, run: &[u8]) {
        if let Phase::Attached(lease) = &mut self.phase {
            _ = lease.backend.connection.write_soon(step.cx, &mut step.actions.to_server, run);
        }
    }

    #[cold]
    fn obey(&mut self, order: Order, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        match order {
            Order::Cancel(done) => self.rare().cancels.push(done),
            Order::Kill { report, holder_of } => {
                if holder_of.is_none_or(|id| matches!(&self.phase, Phase::Attached(lease) if lease.info.id == id)) {
                    return Err(Ending::Killed(report));
                }
            }
            Order::Refresh => {
                self.refresh()?;
                self.times.review_at = step.now;
                self.note_activity(step);
                self.forward(step, &[]);
                self.check_retirement()?;
            }
        }
        Ok(())
    }

    /// Takes the current configuration, as far as the client's backend allows.
    fn refresh(&mut self) -> Result<(), Ending> {
        let plan = self.client.database.plan(&self.client.user.name);
        let suits = |plan: &Arc<Plan>| {
            Arc::ptr_eq(&plan.pool, &self.plan.pool) && plan.config.policy.mode == self.plan.config.policy.mode
        };
        self.is_plan_stale = !matches!(self.phase, Phase::Free) && !plan.as_ref().is_some_and(suits);
        if !self.is_plan_stale {
            self.plan = plan.ok_or_else(|| self.client.database.refusal())?;
        }
        Ok(())
    }

    #[cold]
    fn attend_to_rare(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        if !self.rare().cancels.is_empty() {
            self.cancel(step)?;
        }
        self.gone().map_or(Ok(()), |(since, reason)| self.wind_down(since, reason, step.now))
    }
}
