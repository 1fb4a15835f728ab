//! Clients that compete for a few locks in the background, and the verdict on what they saw.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rig::{Dice, Rig, eventually};

use super::worker;

const WORKERS: u64 = 6;

/// What the fault may do to a client.
#[derive(Clone, Copy, PartialEq)]
pub enum Harm {
    None,
    /// It may be ended, with a FATAL.
    Fatal,
    /// Its connection may simply close.
    Close,
}

/// A time for which a client believed that it held a key, and after which it was still connected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    pub key: usize,
    pub from: u64,
    pub until: u64,
}

pub struct Crowd<'a> {
    pub rig: &'a Rig,
    pub harm: Harm,
    clock: AtomicU64,
    tenures: Mutex<Vec<Tenure>>,
    is_over: AtomicBool,
}

impl Crowd<'_> {
    /// Runs `fault` amid the crowd. Afterwards, no two tenures may have overlapped.
    pub fn around(rig: &Rig, harm: Harm, seed: u64, fault: impl FnOnce(&Crowd)) {
        let (clock, tenures, is_over) = Default::default();
        let crowd = &Crowd { rig, harm, clock, tenures, is_over };
        std::thread::scope(|scope| {
            for index in 0..WORKERS {
                scope.spawn(move || crowd.end_after(|| worker::run(crowd, Dice(seed * WORKERS + index))));
            }
            crowd.end_after(|| {
                crowd.wait_for_progress();
                fault(crowd);
            });
        });
        let mut tenures = crowd.tenures.lock().unwrap();
        tenures.sort();
        let overlap = tenures.windows(2).find(|pair| pair[0].key == pair[1].key && pair[0].until > pair[1].from);
        assert_eq!(overlap, None, "two clients held one lock, and neither was told");
    }

    /// One thread's panic must stop the others.
    fn end_after(&self, work: impl FnOnce()) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    pub fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }

    pub fn record(&self, tenure: Tenure) {
        self.tenures.lock().unwrap().push(tenure);
    }

    /// Waits until locks have changed hands more often than the calls now in flight could explain.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let count = || self.tenures.lock().unwrap().len() as u64;
        let goal = count() + 3 * WORKERS;
        eventually("locks change hands", || {
            assert!(!self.is_over(), "one of the crowd failed");
            count() >= goal
        });
    }
}
