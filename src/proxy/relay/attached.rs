//! While a client has a backend: which budget that counts against, what operators see, and when it goes back.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::ending::Ending;
use super::{Phase, Relay, Step, context};
use crate::clock::Moment;
use crate::pool::Lease;
use crate::session::{self, Failure, Pins, Vars};
use crate::stats::Count;
use crate::wire::{Report, sqlstate};

/// How long an INSERT keeps its backend in a database whose clients ask for `lastval`.
const KEEP: Duration = Duration::from_millis(100);

impl Relay {
    /// Call this after the state machine has run, and before its bytes are written.
    #[inline]
    pub(super) fn note_activity(&mut self, step: &mut Step<'_, '_>) {
        let Phase::Attached(lease) = &mut self.phase else { return };
        let (Lease { backend, info, server_database, .. }, now, times) = (&mut **lease, step.now, &mut self.times);
        let (link, cx) = (&mut backend.link, context(&self.plan, server_database, now));
        match (self.is_running, link.serves_request() || self.is_running && link.unread_reply() > 0) {
            (false, true) => {
                self.is_running = true;
                self.client.requested.set(now);
                times.transaction_since = times.transaction_since.min(now);
            }
            (true, false) => {
                (self.is_running, times.idle_since) = (false, now);
                cx.counters.add(Count::QueryMicros, now.micros_since(self.client.requested.get()));
            }
            _ => {}
        }
        if link.is_between_transactions() {
            backend.connection.leave_batch();
        }
        // Until a cancel has landed, it could hit a probe or the next client.
        let is_settled = link.is_between_transactions()
            && backend.connection.backlog().is_none()
            && (link.is_used() || !self.has_input)
            && info.activity.cancels.load(Ordering::Acquire) == 0;
        if is_settled {
            cx.counters.add(
                Count::TransactionMicros,
                now.micros_since(std::mem::replace(&mut times.transaction_since, Moment::NEVER)),
            );
            if let Some(has_advanced) = session::settle(&mut self.session, link, &cx, step.actions) {
                times.keep_until = if has_advanced { now + KEEP } else { now };
            }
        }
        let is_clean = is_settled && link.clean().is_some();
        if link.explains_locks()
            || link.may_be_locking()
            || self.claim.is_some()
            || info.activity.explained_until.get() == Moment::NEVER
        {
            self.note_locks(now);
        }
        if !step.actions.events.is_empty() {
            step.actions.events.drain(..).for_each(|event| self.report(event));
        }
        if is_settled {
            self.publish();
        }
        if is_clean && self.shares_backends() {
            match self.times.keep_until > now {
                true => self.phase = self.take_lease().map_or(Phase::Free, Phase::Keeping),
                false => self.release(now),
            }
        }
    }

    /// For a clean backend.
    #[inline]
    pub(super) fn release(&mut self, now: Moment) {
        let Some(lease) = self.take_lease() else { return };
        match lease.backend.link.clean() {
            Some(clean) => self.plan.pool.release(lease, clean, &self.plan.config, now),
            None => lease.scrub(),
        }
    }

    /// Shows the console what has changed.
    #[inline]
    pub(super) fn publish(&mut self) {
        if std::mem::replace(&mut self.published, self.session.parameters().identity()) != self.published {
            self.client.set_parameters(self.session.parameters().clone());
        }
        self.client.statements.store(self.session.statement_count() as u32, Ordering::Relaxed);
        if let Phase::Attached(lease) = &self.phase {
            lease.info.activity.statements.store(lease.backend.link.statement_count() as u32, Ordering::Relaxed);
        }
    }

    #[inline(never)]
    fn note_locks(&mut self, now: Moment) {
        let shares_backends = self.shares_backends();
        let Phase::Attached(lease) = &mut self.phase else { return };
        let (link, info) = (&lease.backend.link, &lease.info);
        let (pins, before, is_locking) = (link.pins(), info.pins(), link.may_be_locking());
        let is_done = link.is_used() && !link.is_busy() && !is_locking;
        info.activity.explained_until.set(if link.explains_locks() { Moment::NEVER } else { now });
        self.times.locking_since = if is_locking { self.times.locking_since.min(now) } else { Moment::NEVER };
        if pins != before {
            if before.contains(Pins::LOCK) && !pins.contains(Pins::LOCK) {
                self.plan.pool.database.hold_times.observe(now.since(self.times.holding_since));
            } else if !before.contains(Pins::LOCK) {
                self.times.holding_since = now;
            }
            info.set_pins(pins, now);
            self.times.review_pins(pins, &self.plan.config.limits, now);
            if !pins.is_empty() {
                self.move_out();
            }
        }
        if let Phase::Attached(lease) = &mut self.phase
            && !shares_backends
            && pins.is_empty()
            && lease.backend.link.is_between_transactions()
        {
            lease.move_in();
        }
        if is_done {
            self.claim = None;
        }
    }

    /// Takes the backend out of the pool, if there is room among the pinned ones.
    pub(super) fn move_out(&mut self) {
        let Phase::Attached(lease) = &mut self.phase else { return };
        let link = &lease.backend.link;
        let is_for_state = !link.pins().is_empty() && !link.pins().contains(Pins::LOCK) && !link.may_be_locking();
        lease.move_out(self.claim.as_mut().and_then(|claim| claim.room.take()), is_for_state);
    }

    /// With `server_fast_close`, a session does not keep a backend that is due to be closed.
    #[inline]
    pub(super) fn check_retirement(&self) -> Result<(), Ending> {
        let Phase::Attached(lease) = &self.phase else { return Ok(()) };
        match lease.info.retirement() {
            Some(reason)
                if self.plan.config.setup.settings().server_fast_close
                    && !self.shares_backends()
                    && lease.backend.link.clean().is_some() =>
            {
                Err(Report::fatal(sqlstate::ADMIN_SHUTDOWN, reason).into())
            }
            _ => Ok(()),
        }
    }

    /// `Ok` if the client can go on with another backend.
    #[cold]
    pub(super) fn fail(&mut self, failure: Failure, now: Moment) -> Result<(), Ending> {
        let shares_backends = self.shares_backends();
        let Phase::Attached(lease) = &self.phase else { return Ok(()) };
        let link = &lease.backend.link;
        let (report, profile) = match failure {
            Failure::Client(report) => return Err(report.into()),
            Failure::Backend(report) if link.is_expendable(shares_backends) => (report, self.profile.clone()),
            Failure::Backend(report) => return Err(Ending::Lost(report)),
            // What a backend has been used for can rule a setting out, so a new one gets a try.
            Failure::Replay(report) if !link.is_used() && lease.has_served() => {
                (report, self.profile.clone().or(Some(Vars::default())))
            }
            Failure::Replay(report) => {
                return Err(Ending::Lost(
                    report.into_fatal().with_hint("lockkeeper could not give a backend this session's settings."),
                ));
            }
        };
        let was_waiting = !link.is_used();
        self.take_lease().into_iter().for_each(|lease| lease.close(&report.message));
        if was_waiting {
            self.queue(profile, now);
        }
        Ok(())
    }
}
