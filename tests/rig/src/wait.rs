//! Waiting on conditions, so that no test has to sleep.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long, so it allows for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Whether `condition` came true in time.
fn poll(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    true
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(condition), "not within {PATIENCE:?}: {what}");
}

/// Waits until `read` gives `wanted`; a failure shows what it gave instead.
#[track_caller]
pub fn eventually_eq<T: PartialEq<W> + Debug, W: Debug>(what: &str, wanted: W, mut read: impl FnMut() -> T) {
    assert!(poll(|| read() == wanted), "not within {PATIENCE:?}: {what}: got {:?}, wanted {wanted:?}", read());
}
