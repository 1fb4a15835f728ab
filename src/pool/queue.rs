//! One worker's share of a pool: its idle backends and its waiting clients.
//!
//! While a worker has a backend for each of its queries, it touches no other worker's memory.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::{Grant, Lease};
use crate::clock::{AtomicMoment, Moment};
use crate::session::Vars;

pub trait Recipient: Debug + Send + Sync {
    /// This is called with the queue locked, so it must not drop a lease.
    fn deliver(&self, grant: Grant);
}

#[derive(Debug)]
pub struct Waiter {
    pub since: Moment,
    pub profile: Option<Vars>,
    /// Upkeep takes a backend that comes free, and has none opened.
    pub is_passive: bool,
    pub recipient: Arc<dyn Recipient>,
}

/// The backend that would suit a client best.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wish<'a> {
    pub profile: Option<&'a Vars>,
    pub settings: Option<&'a Vars>,
    /// The one that this client last used.
    pub last_client: Option<u64>,
    pub longest_idle: bool,
}

#[derive(Debug, Default)]
pub struct Lines {
    /// The last was used last.
    pub idle: VecDeque<Box<Lease>>,
    pub waiters: VecDeque<Waiter>,
}

impl Lines {
    #[inline]
    pub fn take_idle(&mut self, wish: Wish<'_>) -> Option<Box<Lease>> {
        let suits = |lease: &Lease| {
            let link = &lease.backend.link;
            wish.last_client.is_none_or(|id| link.last_client() == id)
                && wish.settings.is_none_or(|settings| link.settings() == settings)
        };
        let find = |is_wanted: &dyn Fn(&Lease) -> bool| {
            let mut leases = self.idle.iter();
            let is_wanted = |lease: &Lease| lease.profile.as_ref() == wish.profile && is_wanted(lease);
            if wish.longest_idle {
                leases.position(|lease| is_wanted(lease))
            } else {
                leases.rposition(|lease| is_wanted(lease))
            }
        };
        self.idle.remove(find(&suits).or_else(|| find(&|_| true))?)
    }
}

#[derive(Debug)]
#[repr(align(128))]
pub struct Queue {
    lines: Mutex<Lines>,
    /// What other threads can see without the lock.
    oldest_wait: AtomicMoment,
    has_idle: AtomicBool,
    /// When the backends that this worker gave away for the sake of order will have been paid for.
    pub moves_paid: AtomicMoment,
}

impl Default for Queue {
    fn default() -> Queue {
        Queue {
            lines: Mutex::default(),
            oldest_wait: AtomicMoment::new(Moment::NEVER),
            has_idle: AtomicBool::new(false),
            moves_paid: AtomicMoment::default(),
        }
    }
}

impl Queue {
    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        Locked { queue: self, lines: self.lines.lock() }
    }

    /// `NEVER` if nobody waits.
    #[inline]
    pub fn oldest_wait(&self) -> Moment {
        self.oldest_wait.get()
    }

    #[inline]
    pub fn has_idle(&self) -> bool {
        self.has_idle.load(Ordering::Relaxed)
    }
}

pub struct Locked<'a> {
    queue: &'a Queue,
    lines: MutexGuard<'a, Lines>,
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.queue.oldest_wait.set(self.waiters.front().map_or(Moment::NEVER, |waiter| waiter.since));
        self.queue.has_idle.store(!self.idle.is_empty(), Ordering::Relaxed);
    }
}

impl Deref for Locked<'_> {
    type Target = Lines;

    #[inline]
    fn deref(&self) -> &Lines {
        &self.lines
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Lines {
        &mut self.lines
    }
}
