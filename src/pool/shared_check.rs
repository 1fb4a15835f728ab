//! One query that settles a doubt for many backends, and the pace at which such queries are made.
//!
//! A backend joins the round that has not begun yet, so the answer is newer than all that it has run. One member
//! leads the round, on its own backend.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Client, Order};
use crate::clock::{AtomicMoment, Moment};
use crate::session::HeldLock;

/// Each query is paid for with a pause of this many times its duration.
const REST: u32 = 25;
/// This much may be owed before anyone waits, so that a doubt is settled at once while doubts are few.
const CREDIT: Duration = Duration::from_millis(200);
/// No doubt is left for longer.
pub const LONGEST_DOUBT: Duration = Duration::from_secs(1);
/// A leader that takes this much longer than usual may be held up by its client, and another takes over.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Pace {
    paid_until: AtomicMoment,
    cost_micros: AtomicU64,
}

impl Pace {
    /// When the next query is due, unless someone needs the backend.
    #[inline]
    pub fn due(&self, now: Moment) -> Moment {
        now + self.paid_until.get().since(now + CREDIT)
    }

    /// How long a query takes. It rises slowly, since a busy machine or a new backend makes some slow.
    pub fn cost(&self) -> Duration {
        Duration::from_micros(self.cost_micros.load(Ordering::Relaxed))
    }

    pub fn charge(&self, began: Moment, now: Moment) {
        let cost = now.since(began).min(self.cost() * 3 / 2 + Duration::from_micros(200));
        self.cost_micros.store(cost.as_micros() as u64, Ordering::Relaxed);
        self.paid_until.set((self.paid_until.get().max(now) + cost * REST).min(now + CREDIT + LONGEST_DOUBT));
    }
}

#[derive(Default)]
pub struct Round {
    /// When its members give up on its leader.
    deadline: OnceLock<Moment>,
    /// Each backend's pid, and its client.
    members: Mutex<Vec<(u32, Weak<Client>)>>,
    /// `None` if its query failed.
    answer: OnceLock<Option<Answer>>,
}

pub struct Answer {
    pub began: Moment,
    pub locks: Vec<HeldLock>,
}

impl Round {
    #[inline]
    pub fn deadline(&self) -> Option<Moment> {
        self.deadline.get().copied()
    }

    #[inline]
    pub fn answer(&self) -> Option<&Answer> {
        self.answer.get()?.as_ref()
    }

    /// Whether its members had better join the next.
    #[inline]
    pub fn has_failed(&self, now: Moment) -> bool {
        self.answer.get().map_or_else(|| self.deadline().is_some_and(|deadline| now >= deadline), Option::is_none)
    }

    fn call_members(&self) {
        let clients: Vec<_> = self.members.lock().iter().filter_map(|(_, client)| client.upgrade()).collect();
        for client in clients {
            client.order(Order::Settle);
        }
    }
}

#[derive(Default)]
pub struct SharedCheck {
    pub pace: Pace,
    next: Mutex<Arc<Round>>,
    /// The deadline of the round that is running, if one is.
    busy_until: AtomicMoment,
}

/// The duty to run a round's query. On drop its members hear of the answer, or that there is none.
pub struct Lead {
    check: Arc<SharedCheck>,
    round: Arc<Round>,
    began: Moment,
}

impl SharedCheck {
    pub fn join(&self, pid: u32, client: &Arc<Client>) -> Arc<Round> {
        let next = self.next.lock();
        next.members.lock().push((pid, Arc::downgrade(client)));
        next.clone()
    }

    /// For a member that wants its answer now. `Err` says when to ask again, should nobody call it before.
    pub fn lead(self: &Arc<Self>, round: &Arc<Round>) -> Result<Lead, Moment> {
        let (mut next, now) = (self.next.lock(), Moment::now());
        if let Some(deadline) = round.deadline().or(Some(self.busy_until.get()).filter(|until| now < *until)) {
            return Err(deadline);
        }
        self.busy_until.set(*round.deadline.get_or_init(|| now + PATIENCE + self.pace.cost() * 4));
        Ok(Lead { check: self.clone(), round: std::mem::take(&mut next), began: now })
    }
}

impl Lead {
    pub fn pids(&self) -> Vec<u32> {
        self.round.members.lock().iter().map(|(pid, _)| *pid).collect()
    }

    pub fn answer(self, locks: Vec<HeldLock>) {
        _ = self.round.answer.set(Some(Answer { began: self.began, locks }));
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        _ = self.round.answer.set(None);
        self.check.pace.charge(self.began, Moment::now());
        let next = self.check.next.lock();
        self.check.busy_until.set(Moment::default());
        let waiting = next.clone();
        drop(next);
        self.round.call_members();
        waiting.call_members();
    }
}
