//! The backends of one database and user, as clients take and return them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;

use super::greeting::Greetings;
use super::lease::Charge;
use super::ledger::Ledger;
use super::queue::{Queue, Recipient, Waiter};
use super::{Admission, BackendInfo, BackendState, Database, Lease, PoolConfig, User, Wish, dispatch, upkeep};
use crate::backend::{Defaults, Secrets};
use crate::clock::{AtomicMoment, Moment};
use crate::session::{Clean, Registry, Vars};
use crate::threads;

/// Moving a socket between event loops costs about as much as a query. Clients are served in strict
/// order as long as that takes no more than one move in this time, with a burst of `MOVES_AT_ONCE`.
const MOVE_INTERVAL: Duration = Duration::from_millis(10);
const MOVES_AT_ONCE: u32 = 100;
/// Past that, another worker's client goes first only if it has waited this much longer.
const FAIRNESS: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Pool {
    pub database: Arc<Database>,
    pub user: Arc<User>,
    pub registry: Registry,
    pub(super) config: ArcSwap<PoolConfig>,
    pub(super) queues: Box<[Queue]>,
    /// Locked before any queue.
    pub(super) ledger: Mutex<Ledger>,
    /// Whether the ledger has a place for another backend.
    has_room: AtomicBool,
    /// What its clients' logins have shown.
    pub(super) learned: Mutex<Secrets>,
    pub(super) defaults: ArcSwapOption<Defaults>,
    pub(super) greetings: Mutex<Greetings>,
    /// When it last had a client.
    pub(super) used: AtomicMoment,
}

impl Pool {
    pub(super) fn new(database: Arc<Database>, user: Arc<User>, config: PoolConfig) -> Pool {
        let pooler = &database.pooler;
        Pool {
            registry: Registry::new(pooler.statement_memory.clone()),
            queues: pooler.threads.workers().iter().map(|_| Queue::default()).collect(),
            config: ArcSwap::from_pointee(config),
            ledger: Mutex::default(),
            has_room: AtomicBool::new(true),
            learned: Mutex::default(),
            defaults: ArcSwapOption::empty(),
            greetings: Mutex::default(),
            used: AtomicMoment::new(Moment::now()),
            database,
            user,
        }
    }

    pub fn config(&self) -> Arc<PoolConfig> {
        self.config.load_full()
    }

    /// `None` until a backend has been opened.
    pub fn defaults(&self) -> Option<Arc<Defaults>> {
        self.defaults.load_full()
    }

    pub fn backends(&self) -> Vec<Arc<BackendInfo>> {
        self.ledger.lock().backends.values().cloned().collect()
    }

    pub fn opening_count(&self) -> usize {
        self.ledger.lock().opening.len()
    }

    /// Why the last attempt to open a backend failed, if it did.
    pub fn outage(&self) -> Option<String> {
        self.ledger.lock().outage.as_ref().map(|outage| outage.error.to_string())
    }

    /// A client has proved its password. That may be the only way to log in to the server.
    pub fn learn(&self, secrets: Secrets) {
        let mut learned = self.learned.lock();
        learned.credential = secrets.credential.or(learned.credential.take());
        learned.keys = secrets.keys.or(learned.keys.take());
    }

    #[inline]
    fn own_queue(&self) -> &Queue {
        &self.queues[threads::index().saturating_sub(1)]
    }

    /// `NEVER` if nobody waits.
    #[inline]
    pub(super) fn oldest_wait(&self) -> Moment {
        self.queues.iter().map(Queue::oldest_wait).min().unwrap_or(Moment::NEVER)
    }

    /// Whether a client that asks now must wait for another to finish.
    #[inline]
    pub fn is_saturated(&self) -> bool {
        !self.has_room.load(Ordering::Relaxed) && !self.queues.iter().any(Queue::has_idle)
            || self.database.admission() > Admission::Draining
    }

    /// An idle backend of this worker's, unless another client has been waiting for one.
    #[inline]
    pub fn try_take(&self, wish: Wish<'_>) -> Option<Box<Lease>> {
        let queue = self.own_queue();
        while queue.has_idle()
            && queue.oldest_wait() == Moment::NEVER
            && self.database.admission() <= Admission::Draining
        {
            let lease = queue.lock().take_idle(wish)?;
            match lease.fault() {
                None => return Some(lease),
                Some(reason) => lease.close(reason),
            }
        }
        None
    }

    /// `recipient` gets a backend or an error, unless it withdraws first from the same thread.
    #[inline]
    pub fn wait(self: &Arc<Self>, recipient: Arc<dyn Recipient>, profile: Option<Vars>, since: Moment) {
        self.enqueue(Waiter { since, profile, is_passive: false, recipient });
    }

    #[inline]
    pub(super) fn enqueue(self: &Arc<Self>, waiter: Waiter) {
        self.own_queue().lock().waiters.push_back(waiter);
        // Either this thread sees a backend that came free, or the one that freed it sees this waiter.
        fence(Ordering::SeqCst);
        if !self.is_saturated() || self.database.admission() == Admission::Refusing {
            dispatch::balance(self);
        }
    }

    /// A grant may have been delivered already.
    pub fn withdraw<R: Recipient>(&self, recipient: &Arc<R>) {
        let waiters = &mut self.own_queue().lock().waiters;
        let index =
            waiters.iter().position(|waiter| std::ptr::addr_eq(Arc::as_ptr(&waiter.recipient), Arc::as_ptr(recipient)));
        index.map(|index| waiters.remove(index));
    }

    /// A client is done with it.
    #[inline]
    pub fn release(self: &Arc<Self>, mut lease: Box<Lease>, clean: Clean, config: &PoolConfig, now: Moment) {
        if config.setup.settings().server_reset_query_always {
            return lease.scrub();
        }
        lease.has_served = true;
        lease.info.activity.used.set(now);
        self.take_back(lease, clean, config, now);
    }

    #[inline]
    pub(super) fn take_back(self: &Arc<Self>, mut lease: Box<Lease>, _: Clean, config: &PoolConfig, now: Moment) {
        let reason = match self.database.admission() {
            Admission::Paused => Some("pause mode"),
            Admission::Refusing => Some("the database is closing"),
            _ => lease.info.retirement().or_else(|| lease.is_too_old(config, now).then_some("server lifetime over")),
        };
        if let Some(reason) = reason {
            return lease.close(reason);
        }
        if lease.info.activity.is_suspected.load(Ordering::Relaxed) {
            return upkeep::inspect(lease);
        }
        lease.heard = now;
        if lease.has_served {
            lease.profile.take_if(|profile| profile.is_empty());
        }
        lease.info.set_state(BackendState::Idle);
        if lease.move_in() { self.offer(lease) } else { self.keep_spare(lease) }
    }

    /// Hands it to the client that has waited longest, or keeps it.
    #[inline]
    pub(super) fn offer(self: &Arc<Self>, lease: Box<Lease>) {
        let mut queue = self.own_queue();
        if self.queues.len() > 1 {
            let neediest = self.queues.iter().min_by_key(|queue| queue.oldest_wait()).unwrap_or(queue);
            let (theirs, ours, now) = (neediest.oldest_wait(), queue.oldest_wait(), lease.heard);
            if theirs + FAIRNESS < ours {
                queue = neediest;
            } else if theirs < ours && queue.moves_paid.get() < now + MOVE_INTERVAL * MOVES_AT_ONCE {
                queue.moves_paid.set(queue.moves_paid.get().max(now) + MOVE_INTERVAL);
                queue = neediest;
            }
        }
        let mut lines = queue.lock();
        if let Some(waiter) = lines.waiters.pop_front_if(|waiter| waiter.profile == lease.profile) {
            return waiter.recipient.deliver(Ok(lease));
        }
        lines.idle.push_back(lease);
        drop(lines);
        self.serve_waiters();
    }

    #[cold]
    fn keep_spare(self: &Arc<Self>, mut lease: Box<Lease>) {
        lease.charge(Charge::Spare);
        self.ledger.lock().spares.push(lease);
        self.serve_waiters();
    }

    #[inline]
    fn serve_waiters(self: &Arc<Self>) {
        fence(Ordering::SeqCst);
        if self.oldest_wait() != Moment::NEVER {
            dispatch::balance(self);
        }
    }

    /// Says whether the ledger has a place for another backend, and lets other threads see that.
    pub(super) fn note_room(&self, ledger: &Ledger) -> bool {
        let size = self.config.load().limits.pool_size;
        let has_room = size == 0 || ledger.charged < size + ledger.reserve;
        self.has_room.store(has_room, Ordering::Relaxed);
        has_room
    }

    pub(super) fn try_charge(&self) -> bool {
        let mut ledger = self.ledger.lock();
        let has_room = self.note_room(&ledger);
        ledger.charged += usize::from(has_room);
        self.note_room(&ledger);
        has_room
    }

    pub(super) fn discharge(self: &Arc<Self>) {
        let mut ledger = self.ledger.lock();
        ledger.charged -= 1;
        self.note_room(&ledger);
        drop(ledger);
        self.serve_waiters();
    }

    /// A connection is closed, or never opened.
    pub(super) fn vacate(self: &Arc<Self>, id: u64, was_charged: bool) {
        self.ledger.lock().backends.remove(&id);
        self.database.backends.fetch_sub(1, Ordering::Relaxed);
        self.user.backends.fetch_sub(1, Ordering::Relaxed);
        if was_charged {
            self.discharge()
        } else {
            self.serve_waiters()
        }
        let limits = self.config.load().limits;
        if limits.max_db_connections != 0 || limits.max_user_connections != 0 {
            self.database.pooler.wake_janitor.notify_one();
        }
    }

    /// Takes out the idle and spare backends that `select` picks, oldest first.
    pub(super) fn extract(&self, mut select: impl FnMut(&Lease) -> bool) -> Vec<Box<Lease>> {
        let mut taken: Vec<_> = self.ledger.lock().spares.extract_if(.., |lease| select(lease)).collect();
        for queue in self.queues.iter().filter(|queue| queue.has_idle()) {
            let idle = &mut queue.lock().idle;
            let mut index = 0;
            while let Some(lease) = idle.get(index) {
                if select(lease) { taken.extend(idle.remove(index)) } else { index += 1 }
            }
        }
        taken
    }

    /// Each backend is closed as soon as no client needs it.
    pub fn retire_all(&self, reason: &'static str) {
        self.backends().iter().for_each(|info| info.retire(reason));
        self.extract(|lease| lease.info.retirement().is_some()).into_iter().for_each(|lease| lease.close(reason));
        self.ledger.lock().outage = None;
    }
}
