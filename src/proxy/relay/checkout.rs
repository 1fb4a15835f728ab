//! How a client comes by a backend: its turn among identical lock calls, room for a pin, and a place in the queue.

use std::task::Poll;

use super::ending::Ending;
use super::{Phase, Relay, Step, context};
use crate::clock::Moment;
use crate::pool::{ClientState, Grant, Lease, PinPermit, Turn, Wish};
use crate::session::{self, Demand, Vars, timeout_setting};
use crate::stats::Count;
use crate::wire::{Report, sqlstate};

/// What a lock call has been given before it runs.
#[derive(Debug, Default)]
pub struct Claim {
    pub turn: Option<Turn>,
    pub room: Option<PinPermit>,
    needs_room: bool,
    is_blocking: bool,
    /// The server's timers start late for a call that waited here, so the proxy keeps the client's.
    pub timeout: Option<(Moment, Report)>,
}

impl Relay {
    /// `input` starts with the message that needs the backend. Returns how much of it was answered instead.
    #[inline]
    pub(super) fn seek(&mut self, demand: Demand, input: &[u8], step: &mut Step<'_, '_>) -> usize {
        self.client.requested.set(step.now);
        if let Phase::Keeping(lease) = &self.phase {
            if demand.reads_sequence && lease.fault().is_none() {
                self.take_lease().into_iter().for_each(|lease| self.attach(lease, step.now));
                return 0;
            }
            self.release(step.now);
        }
        if self.is_plan_stale {
            // A database that is gone turns the client away in the queue.
            _ = self.refresh();
        }
        if demand.takes_lock || demand.blocking_call.is_some() {
            self.claim_for(demand, input, step.now);
            return 0;
        }
        if self.try_backend(demand.reads_sequence, step.now) {
            return 0;
        }
        let cx = context(&self.plan, &self.plan.config.server_database, step.now);
        if input.first() == Some(&crate::wire::request::PARSE)
            && self.plan.pool.is_saturated()
            && let Some(len) = session::prepare_locally(&mut self.session, &cx, input, &mut step.actions.to_client)
        {
            self.reply(step, &[]);
            return len;
        }
        self.queue(self.profile.clone(), step.now);
        0
    }

    #[inline(never)]
    fn claim_for(&mut self, demand: Demand, input: &[u8], now: Moment) {
        let turn = demand.blocking_call.map(|call| self.plan.config.server_database.join_call(call));
        let claim = self.claim.insert(Box::new(Claim {
            needs_room: demand.takes_lock,
            is_blocking: turn.is_some(),
            ..Claim::default()
        }));
        match turn {
            Some(turn) if !turn.has_come() => {
                self.client.set_parked(session::waiting_call(
                    &mut self.session,
                    &context(&self.plan, &self.plan.config.server_database, now),
                    input,
                ));
                self.wait(Phase::Parked(Box::pin(turn.wait())), now);
            }
            turn => {
                claim.turn = turn;
                self.seek_room(now);
            }
        }
    }

    fn seek_room(&mut self, now: Moment) {
        let database = &self.plan.pool.database;
        match self.claim.as_mut().filter(|claim| claim.needs_room).map(|claim| (database.try_room(), claim)) {
            Some((None, _)) => return self.wait(Phase::AwaitingPermit(Box::pin(database.clone().room())), now),
            Some((Some(room), claim)) => claim.room = room,
            None => {}
        }
        self.seek_backend(now);
    }

    pub(super) fn seek_backend(&mut self, now: Moment) {
        if !self.try_backend(false, now) {
            self.queue(self.profile.clone(), now);
        }
    }

    #[inline]
    fn try_backend(&mut self, wants_own: bool, now: Moment) -> bool {
        let wish = Wish {
            profile: self.profile.as_ref(),
            settings: Some(self.session.settings()),
            last_client: wants_own.then_some(self.client.id),
            longest_idle: self.plan.config.setup.settings().server_round_robin,
        };
        self.plan.pool.try_take(wish).map(|lease| self.attach(lease, now)).is_some()
    }

    #[inline]
    pub(super) fn queue(&mut self, profile: Option<Vars>, now: Moment) {
        self.wait(Phase::Queued, now);
        self.plan.pool.wait(self.client.clone(), profile, now);
    }

    #[inline(never)]
    fn wait(&mut self, phase: Phase, now: Moment) {
        self.client.set_state(if let Phase::Parked(_) = phase { ClientState::Parked } else { ClientState::Waiting });
        self.phase = phase;
        if let Some(claim) = self.claim.as_mut().filter(|claim| claim.is_blocking && claim.timeout.is_none()) {
            let defaults = self.plan.pool.defaults().unwrap_or_default();
            let end = |name: &[u8], default| {
                now.timeout(self.session.settings().get(name).and_then(timeout_setting).unwrap_or(default))
            };
            let (lock, statement) =
                (end(b"lock_timeout", defaults.lock_timeout), end(b"statement_timeout", defaults.statement_timeout));
            claim.timeout = Some(match lock < statement {
                true => (lock, Report::error(sqlstate::LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout")),
                false => {
                    (statement, Report::error(sqlstate::QUERY_CANCELED, "canceling statement due to statement timeout"))
                }
            });
        }
    }

    #[inline(never)]
    pub(super) fn poll_admission(&mut self, step: &mut Step<'_, '_>) {
        let Some(claim) = &mut self.claim else { return };
        if let Phase::Parked(waiting) = &mut self.phase
            && let Poll::Ready(turn) = waiting.as_mut().poll(step.cx)
        {
            claim.turn = Some(turn);
            self.client.requested.set(step.now);
            self.seek_room(step.now);
        }
        if let (Phase::AwaitingPermit(waiting), Some(claim)) = (&mut self.phase, &mut self.claim)
            && let Poll::Ready(room) = waiting.as_mut().poll(step.cx)
        {
            claim.room = room;
            self.seek_backend(step.now);
        }
    }

    #[inline]
    pub(super) fn take_grant(&mut self, grant: Grant, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        self.phase = Phase::Free;
        let lease = grant?;
        lease.pool().database.counters().add(Count::WaitMicros, step.now.micros_since(self.client.requested.get()));
        self.attach(lease, step.now);
        Ok(())
    }

    #[inline]
    fn attach(&mut self, mut lease: Box<Lease>, now: Moment) {
        lease.info.set_client(self.client.id, now);
        let check = lease.check_query(&self.plan.config, now);
        lease.backend.link.attach(&mut self.session, check);
        self.client.set_backend(lease.info.id);
        self.plan.pool.database.counters().add(Count::Assignments, 1);
        if self.claim.as_ref().is_some_and(|claim| claim.timeout.is_some()) {
            self.client.set_parked(None);
        }
        self.phase = Phase::Attached(lease);
    }

    /// Gives up any wait, and any backend.
    #[inline]
    pub(super) fn take_lease(&mut self) -> Option<Box<Lease>> {
        self.client.set_state(ClientState::Idle);
        match std::mem::replace(&mut self.phase, Phase::Free) {
            Phase::Attached(mut lease) | Phase::Keeping(mut lease) => {
                lease.backend.connection.leave_batch();
                return Some(lease);
            }
            Phase::Queued => {
                self.plan.pool.withdraw(&self.client);
                if let Some(Ok(lease)) = self.client.take_grant() {
                    lease.give_back();
                }
            }
            Phase::Free | Phase::Parked(_) | Phase::AwaitingPermit(_) => {}
        }
        self.client.set_parked(None);
        None
    }

    /// Ends a wait with an error. The client stays connected.
    #[cold]
    pub(super) fn refuse(&mut self, error: Report, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        if let Some(lease) = self.take_lease() {
            lease.give_back();
        }
        (self.claim, self.has_input, self.times.idle_since) = (None, true, step.now);
        let cx = context(&self.plan, &self.plan.config.server_database, step.now);
        session::refuse(&mut self.session, &cx, self.connection.unread(), error, &mut step.actions.to_client)?;
        self.reply(step, &[]);
        Ok(())
    }
}
