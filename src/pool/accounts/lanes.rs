//! A pool's fast path: for each worker, its idle backends and its waiting clients.
//!
//! While a worker has a backend for each of its queries, it touches no other worker's memory.
//! A waiter is pushed before the flags are read, and a backend or a flag is published before the
//! waiters are, with a fence between. So one of two threads that race always sees the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Backend, Recipient};
use crate::clock::{AtomicMoment, Moment};
use crate::session::Profile;
use crate::wire::Report;

/// Moving a socket between event loops costs about as much as a query. Clients are served in strict
/// order as long as that takes no more than one move in this time, with a burst of `MOVES_AT_ONCE`.
const MOVE_INTERVAL: Duration = Duration::from_millis(10);
const MOVES_AT_ONCE: u32 = 100;
/// Past that, another worker's client goes first only if it has waited this much longer.
const FAIRNESS: Duration = Duration::from_millis(10);

/// Who waits for a backend, and since when.
#[derive(Debug, Clone)]
pub struct Need {
    /// No backend is opened for it before this, which for the proxy's own query may be in the future.
    pub since: Moment,
    pub profile: Profile,
    /// The proxy's own queries go ahead of clients.
    pub is_internal: bool,
}

struct Waiter<B> {
    need: Need,
    recipient: Arc<dyn Recipient<B>>,
}

struct Lines<B> {
    /// The last was used last.
    idle: VecDeque<B>,
    waiters: VecDeque<Waiter<B>>,
}

#[repr(align(128))]
struct Lane<B> {
    lines: Mutex<Lines<B>>,
    /// What other threads can see without the lock.
    first_rank: AtomicMoment,
    has_idle: AtomicBool,
    /// When the backends that this worker gave away for the sake of order will have been paid for.
    moves_paid: AtomicMoment,
}

pub struct Lanes<B> {
    lanes: Box<[Arc<Lane<B>>]>,
    /// The accounts could do nothing for a new waiter.
    is_full: AtomicBool,
    /// The accounts want to see each backend that comes back.
    is_recalled: AtomicBool,
    /// Until then, one backend is expected back from the proxy's own query.
    lent_until: AtomicMoment,
}

/// A place in the queue, which is given up on drop. A backend may have been delivered by then.
pub struct Ticket<B> {
    lane: Arc<Lane<B>>,
    recipient: Option<Arc<dyn Recipient<B>>>,
}

impl Need {
    fn rank(&self) -> Moment {
        if self.is_internal { Moment::default() } else { self.since }
    }
}

impl<B> Lane<B> {
    fn with<T>(&self, change: impl FnOnce(&mut Lines<B>) -> T) -> T {
        let mut lines = self.lines.lock();
        let result = change(&mut lines);
        self.first_rank.set(lines.waiters.front().map_or(Moment::NEVER, |waiter| waiter.need.rank()));
        self.has_idle.store(!lines.idle.is_empty(), Ordering::Relaxed);
        result
    }

    fn has_idle(&self) -> bool {
        self.has_idle.load(Ordering::Relaxed)
    }
}

impl<B> Ticket<B> {
    /// Its recipient has had its answer, so there is no need to search the queue.
    pub fn served(&mut self) {
        self.recipient = None;
    }
}

impl<B> Drop for Ticket<B> {
    fn drop(&mut self) {
        let Some(recipient) = &self.recipient else { return };
        self.lane.with(|Lines { waiters, .. }| {
            waiters.remove(waiters.iter().position(|waiter| Arc::ptr_eq(&waiter.recipient, recipient))?)
        });
    }
}

impl<B: Backend> Lanes<B> {
    pub(super) fn new(workers: usize) -> Lanes<B> {
        let lane = |_| Lane {
            lines: Mutex::new(Lines { idle: VecDeque::new(), waiters: VecDeque::new() }),
            first_rank: AtomicMoment::new(Moment::NEVER),
            has_idle: AtomicBool::new(false),
            moves_paid: AtomicMoment::default(),
        };
        let (is_full, is_recalled, lent_until) = Default::default();
        Lanes { lanes: (0..workers).map(lane).map(Arc::new).collect(), is_full, is_recalled, lent_until }
    }

    /// `NEVER` if nobody waits, and before all clients if the proxy does.
    pub fn oldest_wait(&self) -> Moment {
        self.lanes.iter().map(|lane| lane.first_rank.get()).min().unwrap_or(Moment::NEVER)
    }

    /// Whether one who asks now must wait for a backend to come back.
    pub fn is_saturated(&self) -> bool {
        self.is_full.load(Ordering::Relaxed) && !self.lanes.iter().any(|lane| lane.has_idle())
    }

    pub fn is_recalled(&self) -> bool {
        self.is_recalled.load(Ordering::Relaxed)
    }

    pub fn is_lent(&self, now: Moment) -> bool {
        now < self.lent_until.get()
    }

    pub fn lend_until(&self, moment: Moment) {
        self.lent_until.set(moment);
    }

    /// One of this worker's idle backends, unless another client has been waiting for one. `choose` gives its index.
    pub fn take(&self, worker: usize, choose: impl FnOnce(&VecDeque<B>) -> Option<usize>) -> Option<B> {
        let lane = &self.lanes[worker];
        if !lane.has_idle() || lane.first_rank.get() != Moment::NEVER {
            return None;
        }
        lane.with(|Lines { idle, .. }| idle.remove(choose(idle)?))
    }

    /// Afterwards the accounts must be asked to serve the pool, unless it is saturated.
    pub fn wait(&self, worker: usize, need: Need, recipient: Arc<dyn Recipient<B>>) -> Ticket<B> {
        let (lane, rank) = (self.lanes[worker].clone(), need.rank());
        lane.with(|Lines { waiters, .. }| {
            let place = waiters.iter().rposition(|waiter| waiter.need.rank() <= rank).map_or(0, |ahead| ahead + 1);
            waiters.insert(place, Waiter { need, recipient: recipient.clone() });
        });
        fence(Ordering::SeqCst);
        Ticket { lane, recipient: Some(recipient) }
    }

    /// Hands a backend to the one who has waited longest, or keeps it. Says whether the accounts must serve the pool.
    #[must_use]
    pub fn offer(&self, worker: usize, backend: B, now: Moment) -> bool {
        let mut lane = &self.lanes[worker];
        if self.lanes.len() > 1 {
            let neediest = self.lanes.iter().min_by_key(|lane| lane.first_rank.get()).unwrap_or(lane);
            let (theirs, ours) = (neediest.first_rank.get(), lane.first_rank.get());
            if theirs + FAIRNESS < ours {
                lane = neediest;
            } else if theirs < ours && lane.moves_paid.get() < now + MOVE_INTERVAL * MOVES_AT_ONCE {
                lane.moves_paid.set(lane.moves_paid.get().max(now) + MOVE_INTERVAL);
                lane = neediest;
            }
        }
        let is_kept = lane.with(|Lines { idle, waiters }| {
            match waiters.pop_front_if(|waiter| backend.suits(&waiter.need.profile)) {
                Some(waiter) => waiter.recipient.deliver(Ok(backend)),
                None => {
                    idle.push_back(backend);
                    return true;
                }
            }
            false
        });
        is_kept && self.wants_accounts()
    }

    fn wants_accounts(&self) -> bool {
        fence(Ordering::SeqCst);
        self.oldest_wait() != Moment::NEVER || self.is_recalled()
    }

    pub(super) fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub(super) fn set_recalled(&self, is_recalled: bool) {
        self.is_recalled.store(is_recalled, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub(super) fn put(&self, worker: usize, backend: B) {
        self.lanes[worker].with(|lines| lines.idle.push_back(backend));
    }

    /// Takes out the idle backends that `select` picks, each lane's oldest first.
    pub(super) fn extract(&self, mut select: impl FnMut(&B) -> bool) -> Vec<B> {
        let mut taken = Vec::new();
        for lane in self.lanes.iter().filter(|lane| lane.has_idle()) {
            lane.with(|Lines { idle, .. }| {
                for backend in std::mem::take(idle) {
                    if select(&backend) { taken.push(backend) } else { idle.push_back(backend) }
                }
            });
        }
        taken
    }

    /// The backend that has been idle longest, and since when.
    pub(super) fn longest_idle(&self) -> Option<(Moment, usize)> {
        let lanes = self.lanes.iter().filter(|lane| lane.has_idle());
        lanes.filter_map(|lane| lane.with(|lines| lines.idle.front().map(|idle| (idle.used(), idle.entry())))).min()
    }

    pub(super) fn take_longest_idle(&self) -> Option<B> {
        let (_, oldest) = self.longest_idle()?;
        self.extract(|backend| backend.entry() == oldest).pop()
    }

    pub(super) fn fail(&self, report: &Report, is_affected: impl Fn(&Need) -> bool) {
        for lane in &self.lanes {
            lane.with(|Lines { waiters, .. }| {
                for waiter in std::mem::take(waiters) {
                    if is_affected(&waiter.need) {
                        waiter.recipient.deliver(Err(report.clone()));
                    } else {
                        waiters.push_back(waiter);
                    }
                }
            });
        }
    }

    /// Gives idle backends to waiters in order of age. Returns the first `most` of those who got none.
    /// Nobody overtakes one of those who has waited `lead` longer.
    pub(super) fn match_up(&self, most: usize, lead: Duration) -> Vec<Need> {
        let mut all: Vec<_> = self.lanes.iter().map(|lane| lane.lines.lock()).collect();
        // For each lane, how many at its front have been passed over.
        let (mut passed, mut unserved) = (vec![0; all.len()], Vec::new());
        while unserved.len() < most || all.iter().any(|lines| !lines.idle.is_empty()) {
            let next = (0..all.len()).filter_map(|lane| Some((lane, &all[lane].waiters.get(passed[lane])?.need)));
            let Some((home, need)) = next.min_by_key(|(_, need)| need.rank()) else { break };
            let may_overtake = unserved.first().is_none_or(|first: &Need| need.rank() < first.rank() + lead);
            let suits = |backend: &B| may_overtake && backend.suits(&need.profile) && backend.fault().is_none();
            let found =
                (home..all.len()).chain(0..home).find_map(|lane| Some((lane, all[lane].idle.iter().rposition(suits)?)));
            let Some((lane, index)) = found else {
                unserved.push(need.clone());
                passed[home] += 1;
                continue;
            };
            if let Some((backend, waiter)) = all[lane].idle.remove(index).zip(all[home].waiters.remove(passed[home])) {
                waiter.recipient.deliver(Ok(backend));
            }
        }
        drop(all);
        for lane in &self.lanes {
            lane.with(|_| ());
        }
        unserved
    }
}
