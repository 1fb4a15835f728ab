//! A backend that stays with its client between transactions, because something about it is in doubt.
//!
//! Staying is always safe, and the client's next statements run there for nothing. So the server is asked at a
//! pace that costs it little, or when someone needs the backend.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Step;
use super::frontend::Frontend;
use super::listening::Sharing;
use crate::clock::Moment;
use crate::pool::{IS_HANDING_OVER, LONGEST_DOUBT, Lead, Lease, Pace, Round, SharedCheck};
use crate::session::{self, Doubt, HeldLock, PinKind, Pins, end_of_listening};
use crate::wire::sqlstate;

/// A client that comes back within this time is expected to do so again.
const BRISK: Duration = Duration::from_millis(3);
/// Such a client keeps a backend that others want until the next multiple of this, so that many yield together.
const TURN: Duration = Duration::from_millis(20);
/// It gets no turn while anyone has waited this long.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// How often it looks for needs that do not call it: a pause, another pool's, a pin permit's.
const REVIEW: Duration = Duration::from_millis(20);
/// A reading of `pg_locks` that takes this long is as dear as a probe of one backend.
const DEAR: Duration = Duration::from_millis(2);
/// The pinned budget carries a client that has paid for this many of those, which is about the cost of another
/// backend, with no pause longer than `STEADY`.
const HABIT: u8 = 8;
const STEADY: Duration = Duration::from_millis(100);

/// A listener waits this long for the shared one, and is then pinned until that is ready.
const SHARING_PATIENCE: Duration = Duration::from_millis(500);

/// What a client's last requests say about its next.
#[derive(Debug, Clone, Copy, Default)]
pub struct Habit {
    is_brisk: bool,
    probes: u8,
}

impl Habit {
    /// `pause` has passed since the answer before.
    #[inline]
    pub fn note_request(&mut self, pause: Duration) {
        self.is_brisk = pause < BRISK;
        if pause > STEADY {
            self.probes = 0;
        }
    }

    #[inline]
    pub fn note_plain_transaction(&mut self) {
        self.probes = self.probes.saturating_sub(1);
    }

    pub fn note_doubts_settled(&mut self) {
        self.probes = self.probes.saturating_add(1);
    }
}

const SHARED: [Doubt; 2] = [Doubt::Definitions, Doubt::Locks];

enum Asking {
    ForAll(Lead),
    ForItself { since: Moment },
}

pub struct Lingering {
    since: Moment,
    /// For each of `SHARED`.
    rounds: [Option<Arc<Round>>; 2],
    asking: Option<Asking>,
    /// The client's input waits until nothing is in doubt.
    is_settling: bool,
    /// Whether the backend counts against the pinned budget, once that has been asked.
    is_carried: Option<bool>,
    next_look: Moment,
    /// When it first found the shared listener not ready.
    offered: Moment,
}

fn check_of(doubt: Doubt, lease: &Lease) -> Option<&Arc<SharedCheck>> {
    match doubt {
        Doubt::Definitions => Some(lease.definitions_check()),
        Doubt::Locks => Some(lease.locks_check()),
        Doubt::State | Doubt::Subscription => None,
    }
}

fn pace_of(doubt: Doubt, lease: &Lease) -> &Pace {
    check_of(doubt, lease).map_or(&lease.pool().probes, |check| &check.pace)
}

fn is_reading_dear(lease: &Lease) -> bool {
    lease.locks_check().pace.cost() > DEAR
}

impl Lingering {
    pub fn new(now: Moment) -> Box<Lingering> {
        let (rounds, asking, is_carried) = Default::default();
        Box::new(Lingering {
            since: now,
            rounds,
            asking,
            is_settling: false,
            is_carried,
            next_look: now,
            offered: Moment::NEVER,
        })
    }

    pub fn is_settling(&self) -> bool {
        self.is_settling
    }

    pub fn settle_now(&mut self) {
        self.is_settling = true;
    }

    pub fn next_look(&self) -> Moment {
        self.next_look
    }

    pub fn note_look(&mut self) {
        self.next_look = Moment::NEVER;
    }

    /// A round that has begun says nothing about this one.
    pub fn note_transaction(&mut self) {
        for round in &mut self.rounds {
            round.take_if(|round| round.deadline().is_some());
        }
    }

    /// Its own backend has answered. `None` if that vouches for nobody.
    pub fn note_answer(&mut self, locks: Option<Vec<HeldLock>>, lease: &Lease) {
        match (self.asking.take(), locks) {
            (Some(Asking::ForAll(lead)), Some(locks)) => lead.answer(locks),
            (Some(Asking::ForItself { since }), _) => lease.pool().probes.charge(since, Moment::now()),
            _ => {}
        }
    }

    /// Between transactions. Says whether anything is still in doubt.
    pub fn advance(&mut self, front: &mut Frontend, lease: &mut Lease, step: &mut Step<'_, '_>) -> bool {
        let now = step.now;
        let doubt = loop {
            let (_, cx) = front.session(Some(&lease.server_database), now);
            let Some(doubt) = session::next_doubt(&mut lease.backend.link, &cx) else { return false };
            if !self.take_answer(doubt, lease, now) {
                break doubt;
            }
        };
        for (doubt, round) in SHARED.into_iter().zip(&mut self.rounds) {
            if lease.backend.link.doubts(doubt) && round.as_ref().is_none_or(|round| round.has_failed(now)) {
                *round = check_of(doubt, lease).map(|check| check.join(lease.info.pid(), front.client()));
            }
        }
        self.is_settling = self.is_settling || lease.backend.link.is_doubt_urgent() || self.is_due(front, lease, now);
        if self.is_settling && doubt == Doubt::Subscription {
            return self.share(front, lease, step);
        } else if self.is_settling {
            self.ask(doubt, front, lease, step);
        }
        true
    }

    /// Says whether the subscription is still in doubt, and not pinned.
    fn share(&mut self, front: &mut Frontend, lease: &mut Lease, step: &mut Step<'_, '_>) -> bool {
        // It moves to the new process with its backend.
        if IS_HANDING_OVER.load(Ordering::SeqCst) {
            self.next_look = step.now + SHARING_PATIENCE;
            return true;
        }
        let sharing = front.offer_subscription(lease);
        if sharing == Sharing::Now && self.ask(Doubt::Subscription, front, lease, step) {
            return true;
        }
        self.offered = self.offered.min(step.now);
        let needs_pin = sharing == Sharing::NotSoon || step.now >= self.offered + SHARING_PATIENCE;
        // Its LISTEN ran without a permit if a shared listener was open.
        let is_pinned = needs_pin && lease.request_pin(PinKind::LateState, true);
        self.next_look = if needs_pin { step.now } else { self.offered } + SHARING_PATIENCE;
        if sharing == Sharing::NotSoon
            && !is_pinned
            && let Some(listening) = front.listening()
        {
            let cause = format!("it cannot be shared, and {}", lease.pool().shortage(Some(PinKind::LateState)));
            listening.subscription().end(end_of_listening(sqlstate::TOO_MANY_CONNECTIONS, cause));
            front.client().wake();
        }
        lease.backend.link.set_subscription_pinned(is_pinned);
        !is_pinned
    }

    fn round(&mut self, doubt: Doubt) -> Option<&mut Option<Arc<Round>>> {
        SHARED.into_iter().zip(&mut self.rounds).find_map(|(kind, round)| (kind == doubt).then_some(round))
    }

    fn take_answer(&mut self, doubt: Doubt, lease: &mut Lease, now: Moment) -> bool {
        let round = self.round(doubt).and_then(|round| round.take_if(|round| round.answer().is_some()));
        let Some(answer) = round.as_ref().and_then(|round| round.answer()) else { return false };
        let link = &mut lease.backend.link;
        if doubt == Doubt::Definitions {
            link.note_definitions_checked();
        } else if !link.note_locks(&answer.locks, now) {
            lease.info.note_lock_free(answer.began);
        }
        true
    }

    fn is_due(&mut self, front: &Frontend, lease: &mut Lease, now: Moment) -> bool {
        let doubts = Doubt::ALL.into_iter().filter(|doubt| lease.backend.link.doubts(*doubt));
        let paced = doubts.map(|doubt| pace_of(doubt, lease).due(now)).max().unwrap_or(now);
        let link = &lease.backend.link;
        // A pin that has probably ended takes up the budget, and the pool has replaced its backend.
        let ends_pin = link.pins().contains(Pins::LOCK) && !is_reading_dear(lease) && link.may_come_clean();
        let due = if ends_pin { now } else { paced.min(self.since + LONGEST_DOUBT) };
        self.next_look = due.min(now + REVIEW);
        if due <= now || !front.shares_backends() {
            return due <= now;
        }
        let yields_at =
            if front.habit.is_brisk { (front.idle_since() + BRISK).min(self.since.round_up(TURN)) } else { now };
        if self.is_carried != Some(true) {
            lease.offer_at(yields_at, front.client());
        }
        let waits_since = lease.pool().wanted_since(now);
        let is_wanted = waits_since != Moment::NEVER && !self.carry(front.habit, lease, now);
        if !is_wanted && !lease.is_permit_wanted() || !lease.backend.link.may_come_clean() {
            return false;
        }
        self.next_look = yields_at.min(if is_wanted { waits_since + LONGEST_WAIT } else { Moment::NEVER });
        self.next_look <= now
    }

    /// Says whether the backend has left its pool, which may open another.
    fn carry(&mut self, habit: Habit, lease: &mut Lease, now: Moment) -> bool {
        let link = &lease.backend.link;
        let is_dear = link.doubts(Doubt::State) || link.doubts(Doubt::Locks) && is_reading_dear(lease);
        // After DDL every client has doubts, for a moment.
        let is_lasting = habit.probes >= HABIT && lease.server_database.catalog.is_trusted();
        is_dear && is_lasting && *self.is_carried.get_or_insert_with(|| lease.set_aside(now))
    }

    /// Says whether a query is on its way.
    fn ask(&mut self, doubt: Doubt, front: &mut Frontend, lease: &mut Lease, step: &mut Step<'_, '_>) -> bool {
        let round = self.round(doubt).and_then(|round| round.as_ref());
        let (asking, pids) = match check_of(doubt, lease).zip(round).map(|(check, round)| check.lead(round)) {
            Some(Err(again)) => {
                self.next_look = again;
                return false;
            }
            Some(Ok(lead)) => {
                let pids = lead.pids();
                (Asking::ForAll(lead), pids)
            }
            None => (Asking::ForItself { since: Moment::now() }, vec![]),
        };
        (self.asking, self.next_look) = (Some(asking), Moment::NEVER);
        let (session, cx) = front.session(Some(&lease.server_database), step.now);
        session::ask(doubt, pids, session, &mut lease.backend.link, &cx, step.actions)
    }
}
