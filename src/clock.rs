//! Time as a small number, so that it fits in an atomic and can be handed to code with no clock.

use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Microseconds since the machine started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, serde::Serialize, serde::Deserialize)]
pub struct Moment(u64);

impl Moment {
    pub const NEVER: Moment = Moment(u64::MAX);

    #[inline]
    pub fn now() -> Moment {
        let now = clock_gettime(ClockId::Monotonic);
        Moment(now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000)
    }

    #[inline]
    pub fn micros_since(self, earlier: Moment) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[inline]
    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_micros(self.micros_since(earlier))
    }

    /// When a timeout that starts now ends. Zero turns a timeout off.
    #[inline]
    pub fn timeout(self, timeout: Duration) -> Moment {
        if timeout.is_zero() { Moment::NEVER } else { self + timeout }
    }

    /// The next multiple of `step`, so that timers that are close share a wake-up.
    pub fn round_up(self, step: Duration) -> Moment {
        Moment(self.0.checked_next_multiple_of(step.as_micros() as u64).unwrap_or(u64::MAX))
    }

    pub fn instant(self) -> Instant {
        let wait = self.since(Moment::now());
        // Read second, so that the result is never early.
        Instant::now() + wait
    }

    pub fn wall_time(self) -> SystemTime {
        SystemTime::now() - Moment::now().since(self)
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    #[inline]
    fn add(self, duration: Duration) -> Moment {
        let micros = duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into());
        Moment(self.0.saturating_add(micros))
    }
}

#[derive(Debug, Default)]
pub struct AtomicMoment(AtomicU64);

impl AtomicMoment {
    /// Moves it only to an earlier time.
    #[inline]
    pub fn lower(&self, moment: Moment) {
        if moment < self.get() {
            self.0.fetch_min(moment.0, Ordering::Relaxed);
        }
    }

    pub fn new(moment: Moment) -> AtomicMoment {
        AtomicMoment(AtomicU64::new(moment.0))
    }

    #[inline]
    pub fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::Relaxed);
    }
}
