//! One client's wait for its turn among identical lock calls, a backend and a pin permit, under one deadline.
//!
//! It takes the turn and the permit only with a backend in hand, so a client that waits keeps nothing from others.

use std::time::Duration;

use super::attached::Attached;
use super::ending::Ending;
use super::frontend::Frontend;
use super::{State, Step, long_wait};
use crate::clock::Moment;
use crate::pool::accounts::{Need, PinWait, Ticket};
use crate::pool::{Clean, ClientState, Order, Permit, Turn};
use crate::session::{Demand, HomeNeed, LockGate, PinKind, Profile, StartupProfile};
use crate::stats::Count;
use crate::wire::{Report, sqlstate};

/// Those parked behind a call wait this long for it to reach the server, and then try for themselves.
const LEAD: Duration = Duration::from_millis(100);

/// How often it looks whether its database has a server again.
pub const REROUTING: Duration = Duration::from_millis(25);
/// A wait this long is logged.
const LONG: Duration = Duration::from_secs(3);

/// A statement that does nothing but wait for a lock.
pub struct LockCall {
    turn: Turn,
    /// The client's `lock_timeout` or `statement_timeout`. The server's timers start late for a call that waited here.
    timeout: Option<(Moment, Report)>,
}

impl LockCall {
    /// For a call that has reached the server from another process, and that the server's own timers end.
    pub fn at_server(front: &Frontend, (call, since): (u64, Moment)) -> Box<LockCall> {
        let turn = Turn::new(front.plan().config.server_database.parking.clone(), call, front.client().clone(), since);
        turn.reach_server();
        Box::new(LockCall { turn, timeout: None })
    }

    pub fn place(&self) -> (u64, Moment) {
        self.turn.place()
    }

    pub fn deadline(&self) -> Moment {
        self.timeout.as_ref().map_or(Moment::NEVER, |(deadline, _)| *deadline)
    }

    /// The error for a call whose time is up, which is due again at `next`.
    pub fn time_out(&mut self, next: Moment) -> Option<Report> {
        let (deadline, error) = self.timeout.as_mut()?;
        *deadline = next;
        Some(error.clone())
    }

    fn start_timeout(&mut self, front: &mut Frontend, since: Moment) {
        let (session, _) = front.session(None, since);
        let [lock, statement] =
            [&b"lock_timeout"[..], b"statement_timeout"].map(|name| since.timeout(session.timeout(name)));
        self.timeout = Some(match lock < statement {
            true => (lock, Report::error(sqlstate::LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout")),
            false => {
                (statement, Report::error(sqlstate::QUERY_CANCELED, "canceling statement due to statement timeout"))
            }
        });
    }
}

enum Stage {
    New,
    Parked {
        since: Moment,
    },
    Queued(Ticket<Clean>),
    AwaitingPin,
    /// There is no server for it, or none that may take a lock yet. It tries again then.
    Rerouting(Moment),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Call,
    Query,
    Failover,
    Wait,
    Retry,
    Notice,
    Log,
    Lead,
}

pub struct Checkout {
    stage: Stage,
    /// Its age in every line.
    since: Moment,
    /// When it stops keeping others parked.
    leads_until: Moment,
    pin: Option<PinKind>,
    pin_wait: Option<Box<Permit>>,
    call: Option<Box<LockCall>>,
    home: HomeNeed,
    is_sent_home: bool,
    /// When it next looks whether it has waited too long for a server.
    gives_up_from: Moment,
    wants_last_backend: bool,
    wants_fresh_backend: bool,
    has_had_notice: bool,
    is_logged: bool,
}

pub fn query_timeout() -> Ending {
    Report::fatal(sqlstate::ADMIN_SHUTDOWN, "query timeout (query_timeout)").into()
}

impl Checkout {
    pub fn new(front: &mut Frontend, demand: Demand, now: Moment) -> Checkout {
        let since = front.take_broken_wait().unwrap_or_else(|| {
            front.client().requested.set(now);
            now
        });
        let turn =
            |call| Turn::new(front.plan().config.server_database.parking.clone(), call, front.client().clone(), since);
        let call = demand.blocking_call.map(|call| Box::new(LockCall { turn: turn(call), timeout: None }));
        // A client that keeps its backend anyway takes nothing from the pool by pinning.
        let pin = demand.pin.filter(|&kind| front.shares_backends() || kind == PinKind::LockCall);
        let Demand { home, is_sent_home, reads_sequence: wants_last_backend, .. } = demand;
        Checkout { home, is_sent_home, wants_last_backend, ..Checkout::again(pin, call, false, since) }
    }

    /// For a request whose backend failed before it was sent.
    pub fn again(
        pin: Option<PinKind>,
        call: Option<Box<LockCall>>,
        wants_fresh_backend: bool,
        since: Moment,
    ) -> Checkout {
        Checkout {
            stage: Stage::New,
            since,
            leads_until: Moment::NEVER,
            pin,
            pin_wait: None,
            call,
            home: HomeNeed::None,
            is_sent_home: false,
            gives_up_from: since,
            wants_last_backend: false,
            wants_fresh_backend,
            has_had_notice: false,
            is_logged: false,
        }
    }

    pub fn is_for_lock(&self) -> bool {
        self.call.is_some() || self.pin == Some(PinKind::LockCall)
    }

    fn awaited_pin(&self) -> Option<PinKind> {
        self.pin.filter(|_| matches!(self.stage, Stage::AwaitingPin))
    }

    pub fn take_backend(mut self, front: &mut Frontend, clean: Clean, now: Moment) -> State {
        if let Stage::Queued(ticket) = &mut self.stage {
            ticket.served();
        }
        self.advance(front, Some(clean), &[], now)
    }

    /// The pool has given up on its server for now.
    pub fn reroute(self, front: &mut Frontend, now: Moment) -> State {
        self.wait(Stage::Rerouting(now + REROUTING), front, now)
    }

    /// Whether only a backend on the server that has the locks will do.
    fn needs_home(&self, front: &Frontend) -> bool {
        let route = &front.pool().database.route;
        let wants_home =
            self.home == HomeNeed::Lock || front.listens() || self.home != HomeNeed::None && route.serves_at_home();
        self.is_sent_home || wants_home && route.is_spread()
    }

    pub fn retry(self, front: &mut Frontend, now: Moment) -> State {
        if let Stage::Queued(_) = self.stage { State::Waiting(self) } else { self.advance(front, None, &[], now) }
    }

    /// Goes as far as it can. `input` starts with its request, unless that is among the unread bytes.
    pub fn advance(mut self, front: &mut Frontend, backend: Option<Clean>, input: &[u8], now: Moment) -> State {
        if backend.is_none() && self.call.as_ref().is_some_and(|call| !call.turn.may_go()) {
            return self.park(front, input, now);
        }
        let (route, needs_home) = (&front.pool().database.route, self.needs_home(front));
        let is_fenced = (self.is_sent_home || LockGate::Fenced.stops(self.home)) && route.is_fenced();
        if is_fenced || needs_home && route.lacks_home() {
            if let Some(clean) = backend {
                clean.into_lease().give_back();
            }
            self.pin_wait = None;
            return self.reroute(front, now);
        }
        let is_fresh = self.wants_fresh_backend && front.profile().startup == StartupProfile::Plain;
        let special = (is_fresh || needs_home).then(|| {
            let startup = if is_fresh { StartupProfile::Fresh } else { front.profile().startup.clone() };
            Profile { startup, needs_home, ..front.profile().clone() }
        });
        let profile = special.as_ref().unwrap_or(front.profile());
        let Some(clean) = backend.or_else(|| front.try_backend(profile, self.wants_last_backend)) else {
            let need = Need { since: self.since, profile: profile.clone(), is_internal: false };
            let ticket = front.pool().wait(need, front.client().clone());
            return self.wait(Stage::Queued(ticket), front, now);
        };
        let mut lease = clean.into_lease();
        if let Some(kind) = self.pin.filter(|&kind| !lease.request_pin(kind, self.pin_wait.is_some())) {
            lease.give_back();
            let wait = PinWait { kind, is_stalled: false, since: self.since };
            self.pin_wait = Some(Box::new(front.pool().await_pin(wait, front.client().clone(), now)));
            return self.wait(Stage::AwaitingPin, front, now);
        }
        if self.call.as_ref().is_some_and(|call| !call.turn.reach_server()) {
            lease.give_back();
            return self.park(front, input, now);
        }
        if !matches!(self.stage, Stage::New) {
            self.leave_stage(front, now);
            front.pool().database.counters().add(Count::WaitMicros, now.micros_since(front.client().requested.get()));
        }
        State::Attached(Attached::new(front, lease, self.pin, self.call, now))
    }

    fn park(mut self, front: &mut Frontend, input: &[u8], now: Moment) -> State {
        self.pin_wait = None;
        let call = front.waiting_call(input, self.since);
        let state = self.wait(Stage::Parked { since: now }, front, now);
        front.client().set_parked(call);
        state
    }

    fn wait(mut self, stage: Stage, front: &mut Frontend, now: Moment) -> State {
        self.leave_stage(front, now);
        let is_parked = matches!(stage, Stage::Parked { .. });
        if let Some(call) = &mut self.call {
            if call.timeout.is_none() {
                call.start_timeout(front, self.since);
            }
            self.leads_until = if is_parked { Moment::NEVER } else { self.leads_until.min(now + LEAD) };
        }
        front.client().set_state(if is_parked { ClientState::Parked } else { ClientState::Waiting });
        self.stage = stage;
        State::Waiting(self)
    }

    /// A parked client waits for a lock, not for the pool, so that time does not count towards its deadline.
    fn leave_stage(&self, front: &Frontend, now: Moment) {
        if let Stage::Parked { since } = self.stage {
            let client = front.client();
            client.requested.set(client.requested.get() + now.since(since));
            client.set_parked(None);
        }
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.stage, Stage::Parked { .. })
    }

    /// Whether it is parked, and nobody is ahead of it any more.
    pub fn is_called(&self) -> bool {
        self.is_parked() && self.call.as_ref().is_none_or(|call| call.turn.may_go())
    }

    /// For a move to another process, where it waits on with the same age.
    pub fn break_off(self, front: &mut Frontend, now: Moment) {
        self.leave_stage(front, now);
        front.note_broken_wait(self.since);
        self.abandon(front);
    }

    pub fn abandon(self, front: &Frontend) {
        drop(self);
        front.client().set_state(ClientState::Idle);
        front.client().set_parked(None);
        if let Some(Ok(unclaimed)) = front.client().take_grant() {
            unclaimed.into_lease().give_back();
        }
    }

    pub fn next_timer(&self, front: &Frontend) -> (Moment, Timer) {
        let call = (self.call.as_ref().map_or(Moment::NEVER, |call| call.deadline()), Timer::Call);
        if let Stage::Parked { .. } = self.stage {
            return call;
        }
        let (requested, limits) = (front.client().requested.get(), front.limits());
        let notice = if self.has_had_notice { Duration::ZERO } else { front.settings().query_wait_notify };
        call.min((requested.timeout(limits.query_wait_timeout), Timer::Wait))
            .min((requested.timeout(limits.failover_timeout).max(self.gives_up_from), Timer::Failover))
            .min((if let Stage::Rerouting(retry) = self.stage { retry } else { Moment::NEVER }, Timer::Retry))
            .min((requested.timeout(limits.query_timeout), Timer::Query))
            .min((requested.timeout(notice), Timer::Notice))
            .min((if self.is_logged { Moment::NEVER } else { requested + LONG }, Timer::Log))
            .min((self.leads_until, Timer::Lead))
    }

    /// Returns the error that ends the wait, if one does.
    pub fn expire(&mut self, front: &mut Frontend, step: &mut Step<'_, '_>) -> Result<Option<Report>, Ending> {
        loop {
            match self.next_timer(front) {
                (due, _) if due > step.now => return Ok(None),
                (_, Timer::Call) => return Ok(self.call.as_mut().and_then(|call| call.time_out(Moment::NEVER))),
                (_, Timer::Query) => return Err(query_timeout()),
                (_, Timer::Wait) => return Ok(Some(long_wait::give_up(front, self.awaited_pin()))),
                (_, Timer::Failover) => match long_wait::give_up_on_server(front, self.needs_home(front)) {
                    Some(error) => return Ok(Some(error)),
                    None => self.gives_up_from = step.now + LONG,
                },
                (_, Timer::Retry) => {
                    self.stage = Stage::Rerouting(Moment::NEVER);
                    front.client().order(Order::Retry);
                }
                (_, Timer::Log) => {
                    self.is_logged = true;
                    long_wait::log(front, self.awaited_pin(), step.now);
                }
                (_, Timer::Notice) => {
                    self.has_had_notice = true;
                    let notice =
                        Report::notice("No server connection available in postgres backend, client being queued");
                    notice.put(&mut step.actions.to_client);
                    front.reply(step, &[]);
                }
                (_, Timer::Lead) => {
                    self.leads_until = Moment::NEVER;
                    if let Some(call) = &self.call {
                        call.turn.step_aside();
                    }
                }
            }
        }
    }
}
