//! Room for pinned backends, on top of a database's pools.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

#[derive(Debug)]
pub struct PinBudget {
    free: Semaphore,
    size: AtomicUsize,
    /// Room that is in use, and must not come back because the budget has shrunk.
    debt: Mutex<usize>,
    /// Pins for state other than locks.
    for_state: AtomicUsize,
}

/// Room for one backend.
#[derive(Debug)]
pub struct PinPermit {
    budget: Arc<PinBudget>,
    is_for_state: bool,
}

impl PinBudget {
    pub fn new() -> PinBudget {
        PinBudget {
            free: Semaphore::new(0),
            size: AtomicUsize::new(0),
            debt: Mutex::new(0),
            for_state: AtomicUsize::new(0),
        }
    }

    pub fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }

    pub fn resize(&self, size: usize) {
        let size = size.min(u32::MAX as usize);
        let mut debt = self.debt.lock();
        *debt += self.size.swap(size, Ordering::Relaxed);
        self.free.add_permits(size.saturating_sub(*debt));
        *debt = debt.saturating_sub(size);
        *debt -= self.free.forget_permits(*debt);
    }

    #[inline]
    pub fn try_take(self: &Arc<Self>) -> Option<PinPermit> {
        self.free.try_acquire().ok()?.forget();
        Some(PinPermit { budget: self.clone(), is_for_state: false })
    }

    /// First come, first served.
    pub async fn take(self: &Arc<Self>) -> Option<PinPermit> {
        self.free.acquire().await.ok()?.forget();
        Some(PinPermit { budget: self.clone(), is_for_state: false })
    }
}

impl PinPermit {
    /// Other state may fill only half of the budget, so that listeners cannot keep a migration out.
    /// Says whether this room may be put to that use.
    pub fn use_for(&mut self, state: bool) -> bool {
        let (count, half) = (&self.budget.for_state, self.budget.size() / 2);
        match (self.is_for_state, state) {
            (false, true) => {
                self.is_for_state = count
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |used| (used < half).then_some(used + 1))
                    .is_ok();
            }
            (true, false) => {
                count.fetch_sub(1, Ordering::Relaxed);
                self.is_for_state = false;
            }
            _ => {}
        }
        self.is_for_state == state
    }
}

impl Drop for PinPermit {
    fn drop(&mut self) {
        self.use_for(false);
        match &mut *self.budget.debt.lock() {
            0 => self.budget.free.add_permits(1),
            debt => *debt -= 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_smaller_budget_takes_effect_as_pins_end() {
        let budget = Arc::new(PinBudget::new());
        budget.resize(3);
        let mut rooms: Vec<PinPermit> = std::iter::from_fn(|| budget.try_take()).collect();
        assert_eq!(rooms.iter_mut().map(|room| room.use_for(true)).collect::<Vec<_>>(), [true, false, false]);
        budget.resize(2);
        rooms.pop();
        assert!(budget.try_take().is_none());
        rooms.pop();
        assert!(budget.try_take().is_some());
    }
}
