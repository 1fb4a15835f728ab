//! How many of the workers are in use, and which of them serves a client.
//!
//! A worker that finds many sockets ready at once spends less on each than two that find half as
//! many. So clients gather on as few workers as can carry them, and spread out as the load grows.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::clock::Moment;

const TICK: Duration = Duration::from_millis(100);
/// A worker is given up only after it has been spare for this long.
const CALM: Duration = Duration::from_secs(5);

static IN_USE: AtomicUsize = AtomicUsize::new(1);

/// The place among the workers of the one that should serve this client.
#[inline]
pub fn home(client_id: u64) -> usize {
    among(IN_USE.load(Ordering::Relaxed), client_id)
}

/// The same, if this many workers are in use.
#[inline]
pub fn among(workers: usize, client_id: u64) -> usize {
    // Multiples of the golden ratio fall evenly, whatever gaps the ids have.
    let fraction = client_id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    ((fraction * workers as u64) >> 32) as usize
}

fn needed(busy: Duration, elapsed: Duration, percent: usize, workers: usize) -> usize {
    let allowed = elapsed.as_micros() * percent as u128 / 100;
    busy.as_micros().checked_div(allowed).map_or(workers, |full| (full as usize + 1).min(workers))
}

/// The CPU time of all threads but the one that asks.
fn others_time() -> Duration {
    let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    read(ClockId::ProcessCPUTime).saturating_sub(read(ClockId::ThreadCPUTime))
}

/// Runs on the control thread. `percent` gives `worker_busy_percent`.
pub async fn adjust(workers: usize, percent: impl Fn() -> usize) {
    super::vital("the spreading of clients over workers", follow_load(workers, percent)).await;
}

async fn follow_load(workers: usize, percent: impl Fn() -> usize) {
    let (mut sampled, mut spent, mut last_needed) = (Moment::now(), others_time(), Moment::now());
    IN_USE.store(needed(Duration::ZERO, TICK, percent(), workers), Ordering::Relaxed);
    loop {
        tokio::time::sleep(TICK).await;
        let (now, time, in_use) = (Moment::now(), others_time(), IN_USE.load(Ordering::Relaxed));
        let needed = needed(time.saturating_sub(spent), now.since(sampled), percent(), workers);
        if needed >= in_use || now >= last_needed + CALM {
            IN_USE.store(needed.max(in_use - 1), Ordering::Relaxed);
            last_needed = now;
        }
        (sampled, spent) = (now, time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enough_workers_are_used_to_keep_each_below_its_share() {
        let needed = |busy_ms, percent| needed(Duration::from_millis(busy_ms), TICK, percent, 4);
        assert_eq!([needed(0, 50), needed(49, 50), needed(60, 50), needed(140, 50), needed(900, 50)], [1, 1, 2, 3, 4]);
        assert_eq!(needed(0, 0), 4);
    }
}
