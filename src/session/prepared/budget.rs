//! The memory of the statements that clients have, in the whole process.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::limit_error;
use crate::wire::Report;

#[derive(Debug, Default)]
pub struct MemoryBudget {
    used: AtomicUsize,
    limit: AtomicUsize,
}

impl MemoryBudget {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Ordering::Relaxed);
    }

    pub fn used(&self) -> usize {
        // A subtraction can overtake its addition on another thread.
        (self.used.load(Ordering::Relaxed) as isize).max(0) as usize
    }

    pub(super) fn check_room(&self, bytes: usize) -> Result<(), Report> {
        let limit = self.limit.load(Ordering::Relaxed);
        if self.used() + bytes > limit {
            return Err(limit_error(format!("prepared statements fill max_prepared_memory ({limit} bytes)")));
        }
        Ok(())
    }

    pub(super) fn take(&self, bytes: usize) {
        self.used.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}
