//! Every timer of one client, in one table.

use std::time::Duration;

use super::ending::{Ending, VANISHED};
use super::{Phase, READ_AHEAD, Relay, Step};
use crate::clock::Moment;
use crate::config::Limits;
use crate::pool::{Admission, EventKind};
use crate::session::Pins;
use crate::wire::reply::Status;
use crate::wire::{Report, sqlstate};

/// A backend that has been in a lock call for this long moves out of the pool.
const BLOCKED: Duration = Duration::from_millis(50);
/// How often what has no event of its own is looked at: a stalled peer, or room that has come free.
const REVIEW: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Times {
    pub idle_since: Moment,
    pub transaction_since: Moment,
    pub locking_since: Moment,
    pub holding_since: Moment,
    pub keep_until: Moment,
    pub review_at: Moment,
}

impl Times {
    pub fn new(now: Moment) -> Times {
        Times {
            idle_since: now,
            transaction_since: Moment::NEVER,
            locking_since: Moment::NEVER,
            holding_since: now,
            keep_until: now,
            review_at: Moment::NEVER,
        }
    }

    pub fn review_pins(&mut self, pins: Pins, limits: &Limits, now: Moment) {
        if !pins.is_empty() {
            self.review_at = self
                .review_at
                .min(now + REVIEW)
                .min(now.timeout(limits.lock_hold_timeout))
                .min(now.timeout(limits.lock_hold_warning));
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Timer {
    ClientIdle,
    Keep,
    Wait,
    WaitNotice,
    /// The client's own `lock_timeout` or `statement_timeout`.
    Call,
    Query,
    Transaction,
    IdleTransaction,
    LockIdle,
    Blocked,
    Review,
}

impl Relay {
    #[inline]
    fn timers(&self, mut each: impl FnMut(Timer, Moment)) {
        let (limits, times, requested) = (&self.plan.config.limits, &self.times, self.client.requested.get());
        each(Timer::Review, times.review_at);
        if let Some((deadline, _)) = self.claim.as_ref().and_then(|claim| claim.timeout.as_ref()) {
            each(Timer::Call, *deadline);
        }
        match &self.phase {
            Phase::Free => each(Timer::ClientIdle, times.idle_since.timeout(limits.client_idle_timeout)),
            Phase::Keeping(_) => each(Timer::Keep, times.keep_until),
            Phase::Parked(_) => {}
            Phase::AwaitingPermit(_) | Phase::Queued => {
                each(Timer::Wait, requested.timeout(limits.query_wait_timeout));
                each(Timer::Query, requested.timeout(limits.query_timeout));
                if self.rare.as_ref().is_none_or(|rare| rare.notified_wait != Some(requested)) {
                    each(Timer::WaitNotice, requested.timeout(self.plan.config.setup.settings().query_wait_notify));
                }
            }
            Phase::Attached(lease) => {
                let link = &lease.backend.link;
                each(Timer::Transaction, times.transaction_since.timeout(limits.transaction_timeout));
                if !lease.is_moved_out() {
                    each(Timer::Blocked, times.locking_since + BLOCKED);
                }
                match link.pins() {
                    _ if self.is_running => each(Timer::Query, requested.timeout(limits.query_timeout)),
                    pins if pins.contains(Pins::LOCK) => {
                        each(Timer::LockIdle, times.idle_since.timeout(limits.lock_idle_timeout))
                    }
                    // No other idle timer touches a pinned pair.
                    pins if !pins.is_empty() || link.may_hold_locks() && link.status() != Status::Idle => {}
                    _ if link.is_between_transactions() => {
                        each(Timer::ClientIdle, times.idle_since.timeout(limits.client_idle_timeout))
                    }
                    _ if !link.is_busy() => {
                        each(Timer::IdleTransaction, times.idle_since.timeout(limits.idle_transaction_timeout))
                    }
                    _ => {}
                }
            }
        }
    }

    /// When the next timer is due.
    #[inline]
    pub(super) fn deadline(&mut self, now: Moment) -> Moment {
        if self.connection.unread().len() >= READ_AHEAD {
            self.times.review_at = self.times.review_at.min(now + REVIEW);
        }
        let is_backend_stalled =
            matches!(&self.phase, Phase::Attached(lease) if lease.backend.connection.may_be_stalled());
        if is_backend_stalled || self.connection.may_be_stalled() {
            let timeout = self.plan.config.setup.settings().tcp_user_timeout;
            self.times.review_at = self.times.review_at.min(now.timeout(timeout / 4));
        }
        let mut deadline = Moment::NEVER;
        self.timers(|_, due| deadline = deadline.min(due));
        deadline
    }

    #[cold]
    pub(super) fn expire(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let mut due = None;
        self.timers(|timer, at| due = due.or((at <= step.now).then_some(timer)));
        let ended = |code, message: &str| Err(Report::fatal(code, message).into());
        match due {
            None => return Ok(()),
            Some(Timer::ClientIdle) => return ended(sqlstate::IDLE_SESSION_TIMEOUT, "client_idle_timeout"),
            Some(Timer::Query) => return ended(sqlstate::ADMIN_SHUTDOWN, "query timeout (query_timeout)"),
            Some(Timer::Transaction) => {
                return ended(sqlstate::ADMIN_SHUTDOWN, "transaction timeout (transaction_timeout)");
            }
            Some(Timer::IdleTransaction) => {
                return ended(sqlstate::ADMIN_SHUTDOWN, "idle transaction timeout (idle_transaction_timeout)");
            }
            Some(Timer::LockIdle) => return Err(killed_by("lock_idle_timeout")),
            Some(Timer::Keep) => self.release(step.now),
            Some(Timer::Wait) => self.give_up(step)?,
            Some(Timer::WaitNotice) => {
                self.rare().notified_wait = Some(self.client.requested.get());
                Report::notice("No server connection available in postgres backend, client being queued")
                    .put(&mut step.actions.to_client);
                self.reply(step, &[]);
            }
            Some(Timer::Call) => self.time_call_out(step)?,
            Some(Timer::Blocked) => {
                self.move_out();
                self.times.locking_since = step.now + REVIEW;
            }
            Some(Timer::Review) => self.review(step.now)?,
        }
        self.expire(step)
    }

    fn give_up(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let (limits, pool) = (&self.plan.config.limits, &self.plan.pool);
        let cause = match (&self.phase, pool.outage()) {
            _ if pool.database.admission() != Admission::Open => "the database is paused".into(),
            (Phase::AwaitingPermit(_), _) => format!(
                "max_pinned_connections ({}) backends are pinned or waiting for locks",
                limits.max_pinned_connections
            ),
            (_, Some(outage)) => format!("no backend came free, and no other can be opened: {outage}"),
            _ => format!("no backend came free (pool_size is {})", limits.pool_size),
        };
        let error = Report::error(sqlstate::TOO_MANY_CONNECTIONS, format!("query_wait_timeout: {cause}"));
        if self.plan.config.setup.settings().log_pooler_errors {
            tracing::warn!("{} pooler error: {error}", **self.client);
        }
        self.refuse(error, step)
    }

    fn time_call_out(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let Some((_, error)) = self.claim.as_mut().and_then(|claim| claim.timeout.take()) else { return Ok(()) };
        let Phase::Attached(lease) = &mut self.phase else { return self.refuse(error, step) };
        if lease.backend.link.serves_request() {
            lease.backend.link.explain_cancel(error.clone());
            self.cancel_backend(vec![]);
        }
        // The call may not have started yet, and then the cancel is lost.
        self.claim.iter_mut().for_each(|claim| claim.timeout = Some((step.now + BLOCKED, error.clone())));
        Ok(())
    }

    fn review(&mut self, now: Moment) -> Result<(), Ending> {
        let (limits, stall_timeout) = (self.plan.config.limits, self.plan.config.setup.settings().tcp_user_timeout);
        self.times.review_at = if self.gone().is_some() { now + REVIEW } else { Moment::NEVER };
        if self.connection.may_be_stalled() {
            self.connection.excuse_stall(stall_timeout);
        }
        if self.connection.unread().len() >= READ_AHEAD && self.connection.stream.socket().has_hung_up() {
            self.note_gone(VANISHED, now);
        }
        let Phase::Attached(lease) = &mut self.phase else { return Ok(()) };
        if lease.backend.connection.may_be_stalled() {
            lease.backend.connection.excuse_stall(stall_timeout);
        }
        let pins = lease.backend.link.pins();
        let oldest = lease.info.holdings.lock().oldest_held().cloned();
        if !pins.is_empty() && !lease.is_moved_out() {
            self.times.review_at = now + REVIEW;
            self.move_out();
        }
        if !pins.contains(Pins::LOCK) {
            return Ok(());
        }
        // A note dates from the call, and the wait for a lock is no part of holding it.
        let since = oldest.as_ref().map_or(self.times.holding_since, |note| note.since.max(self.times.holding_since));
        let (end, warning) = (since.timeout(limits.lock_hold_timeout), since.timeout(limits.lock_hold_warning));
        if now >= end {
            return Err(killed_by("lock_hold_timeout"));
        }
        if now >= warning && self.rare().warned_hold.replace(since) != Some(since) {
            let detail = format!(
                "a lock has been held for {} s, which is past lock_hold_warning; the client holds {}",
                now.since(since).as_secs(),
                self.describe_held()
            );
            self.client
                .database
                .pooler
                .events
                .record(self.event(EventKind::LongHold, detail).about_note(oldest.as_ref()));
        }
        self.times.review_at = self.times.review_at.min(end).min(if now < warning {
            warning
        } else {
            now.timeout(limits.lock_hold_warning)
        });
        Ok(())
    }
}

fn killed_by(setting: &str) -> Ending {
    Ending::Killed(Report::fatal(
        sqlstate::ADMIN_SHUTDOWN,
        format!("terminating connection because it held an advisory lock past {setting}"),
    ))
}
