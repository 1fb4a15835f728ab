//! A notification that both a client's backend and the shared listener hear. All listeners get notifications in
//! the same order, so it marks the same point for both.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// No other process has the same.
pub static MARKER_CHANNEL: LazyLock<String> = LazyLock::new(|| format!("lockkeeper_{:016x}", KEYS.hash_one(())));

/// Anyone may notify on any channel, so this is one that nobody can guess, or repeat from another backend.
pub fn payload(subscription: u64, number: u32, sender: u32) -> String {
    format!("{subscription} {:016x}", KEYS.hash_one((subscription, number, sender)))
}

/// The id of the subscription that it claims to be for.
pub fn addressee(payload: &[u8]) -> Option<u64> {
    str::from_utf8(payload).ok()?.split_once(' ')?.0.parse().ok()
}
