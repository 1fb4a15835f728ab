//! While a client has a backend: which budget that counts against, what operators see, and when it goes back.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;

use super::ending::Ending;
use super::{Phase, Relay, Step, context};
use crate::clock::Moment;
use crate::pool::{EventKind, Lease, LockEvent, Order};
use crate::session::{self, Event, Failure, Pins, Vars};
use crate::sql::{Call, Key};
use crate::stats::Count;
use crate::wire::{Report, sqlstate};

/// How long an INSERT keeps its backend in a database whose clients ask for `lastval`.
const KEEP: Duration = Duration::from_millis(100);

impl Relay {
    /// Call this after the state machine has run, and before its bytes are written.
    #[inline]
    pub(super) fn note_activity(&mut self, step: &mut Step<'_, '_>) {
        let Phase::Attached(lease) = &mut self.phase else { return };
        let (Lease { backend, member, site, .. }, now, times) = (&mut **lease, step.now, &mut self.times);
        let (link, cx) = (&mut backend.link, context(&self.plan, site, now));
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
        // Until a cancel has landed, it could hit a probe or the next client.
        let is_settled = link.is_between_transactions()
            && backend.connection.backlog().is_none()
            && (link.is_used() || !self.has_input)
            && member.activity.cancels.load(Ordering::Acquire) == 0;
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
            || member.activity.explained_until.get() == Moment::NEVER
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
            Some(clean) => self.plan.pool.release(lease, clean, &self.plan.terms, now),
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
            lease.member.activity.statements.store(lease.backend.link.statement_count() as u32, Ordering::Relaxed);
        }
    }

    fn note_locks(&mut self, now: Moment) {
        let shares_backends = self.shares_backends();
        let Phase::Attached(lease) = &mut self.phase else { return };
        let (link, member) = (&lease.backend.link, &lease.member);
        let (pins, before, is_locking) = (link.pins(), member.pins(), link.may_be_locking());
        let is_done = link.is_used() && !link.is_busy() && !is_locking;
        member.activity.explained_until.set(if link.explains_locks() { Moment::NEVER } else { now });
        self.times.locking_since = if is_locking { self.times.locking_since.min(now) } else { Moment::NEVER };
        if pins != before {
            if before.contains(Pins::LOCK) && !pins.contains(Pins::LOCK) {
                self.plan.pool.database.hold_times.observe(now.since(self.times.holding_since));
            } else if !before.contains(Pins::LOCK) {
                self.times.holding_since = now;
            }
            member.set_pins(pins, now);
            self.times.review_pins(pins, &self.plan.terms.limits, now);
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
        match lease.member.retirement() {
            Some(reason)
                if self.plan.terms.setup.settings().server_fast_close
                    && !self.shares_backends()
                    && lease.backend.link.clean().is_some() =>
            {
                Err(Report::fatal(sqlstate::ADMIN_SHUTDOWN, reason).into())
            }
            _ => Ok(()),
        }
    }

    /// Serves the cancel requests that have come.
    #[cold]
    pub(super) fn cancel(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let is_running = match &self.phase {
            // The statement that it is meant for has not been sent yet.
            Phase::Attached(lease)
                if !lease.backend.link.serves_request() && self.has_input && !self.connection.unread().is_empty() =>
            {
                return Ok(());
            }
            Phase::Attached(lease) => lease.backend.link.serves_request(),
            Phase::Free | Phase::Keeping(_) => false,
            Phase::Parked(_) | Phase::Roomless(_) | Phase::Queued => {
                self.refuse(Report::error(sqlstate::QUERY_CANCELED, "canceling statement due to user request"), step)?;
                step.cx.waker().wake_by_ref();
                false
            }
        };
        let requests = std::mem::take(&mut self.rare().cancels);
        if is_running {
            self.cancel_backend(requests);
        }
        Ok(())
    }

    /// `requests` are released when the server has the cancel.
    pub(super) fn cancel_backend(&self, requests: Vec<oneshot::Sender<()>>) {
        let Phase::Attached(lease) = &self.phase else { return };
        let (member, client, dialer) = (lease.member.clone(), self.client.clone(), self.plan.terms.dialer.clone());
        member.activity.cancels.fetch_add(1, Ordering::AcqRel);
        self.plan.terms.dialer.threads.spawn(async move {
            if let Err(error) = member.key.send(&dialer).await {
                tracing::warn!("{member} cancel request closing because: {error}");
                member.retire("a cancel may still be on its way to it");
            }
            member.activity.cancels.fetch_sub(1, Ordering::AcqRel);
            client.order(Order::Refresh);
            drop(requests);
        });
    }

    /// `Ok` if the client can go on with another backend.
    #[cold]
    pub(super) fn fail(&mut self, failure: Failure, now: Moment) -> Result<(), Ending> {
        let shares_backends = self.shares_backends();
        let Phase::Attached(lease) = &self.phase else { return Ok(()) };
        let link = &lease.backend.link;
        let (report, flavor) = match failure {
            Failure::Client(report) => return Err(report.into()),
            Failure::Backend(report) if link.is_expendable(shares_backends) => (report, self.flavor.clone()),
            Failure::Backend(report) => return Err(Ending::Lost(report)),
            // What a backend has been used for can rule a setting out, so a new one gets a try.
            Failure::Replay(report) if !link.is_used() && lease.has_served() => {
                (report, self.flavor.clone().or(Some(Vars::default())))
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
            self.queue(flavor, now);
        }
        Ok(())
    }

    pub(super) fn event(&self, kind: EventKind, detail: String) -> LockEvent {
        let pid = if let Phase::Attached(lease) = &self.phase { Some(lease.member.pid()) } else { None };
        LockEvent { pid, ..LockEvent::by(kind, &self.client, detail) }
    }

    fn report(&mut self, event: Event) {
        let about = |event: LockEvent, call: Option<Call>| {
            call.iter().fold(event, |event, call| event.about(call.key, call.name.as_deref()))
        };
        let event = match event {
            Event::CallEnded => {
                return self.claim.iter_mut().for_each(|claim| (claim.turn, claim.timeout) = (None, None));
            }
            Event::ProbeFailed(error) => {
                return tracing::warn!(
                    "{} stays pinned, because its backend could not be probed: {error}",
                    **self.client
                );
            }
            Event::WrongUnlock(call) => {
                let detail = format!(
                    "the client does not hold the lock that it tried to release; {}",
                    self.describe_holder(call.key)
                );
                about(self.event(EventKind::WrongUnlock, detail), Some(call))
            }
            Event::Deadlock(call) => {
                let key = call.as_ref().and_then(|call| call.key);
                let detail = format!(
                    "the server broke a deadlock by failing this client's call, which it made while it held {}; {}",
                    self.describe_held(),
                    self.describe_holder(key)
                );
                about(self.event(EventKind::Deadlock, detail), call)
            }
            Event::Collision { key, names: [first, second] } => {
                let detail = format!(
                    "the names \"{}\" and \"{}\" have the same key, and so are one lock",
                    String::from_utf8_lossy(&first),
                    String::from_utf8_lossy(&second)
                );
                self.event(EventKind::Collision, detail).about(Some(key), Some(&second))
            }
        };
        self.client.database.pooler.events.record(event);
    }

    pub(super) fn describe_held(&self) -> String {
        const SHOWN: usize = 8;
        let Phase::Attached(lease) = &self.phase else { return String::new() };
        let holdings = lease.member.holdings.lock();
        let mut locks: Vec<String> =
            holdings.notes().filter(|note| note.confirmed).take(SHOWN + 1).map(ToString::to_string).collect();
        locks.iter_mut().skip(SHOWN).for_each(|more| *more = "more".into());
        if locks.is_empty() { "locks".into() } else { locks.join(", ") }
    }

    fn describe_holder(&self, key: Option<Key>) -> String {
        let (Some(key), Phase::Attached(own)) = (key, &self.phase) else {
            return "SHOW LOCKS lists the holders".into();
        };
        let holds = |member: &&std::sync::Arc<crate::pool::Member>| {
            member.id != own.member.id
                && member.holdings.lock().notes().any(|note| note.confirmed && note.key == Some(key))
        };
        let members = self.client.database.pooler.members_at(&own.site);
        match members
            .iter()
            .filter(|member| member.pins().contains(Pins::LOCK))
            .find(holds)
            .and_then(|member| member.client())
        {
            Some(id) => format!("its holder is {}", self.client.database.pooler.describe_client(id)),
            None => "no other client of this lockkeeper holds it".into(),
        }
    }
}
