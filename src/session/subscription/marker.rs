//! A notification that both a client's backend and the shared listener hear. All listeners get notifications in
//! the same order, so it marks the same point for both.

use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, OnceLock};

static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

static NUMBER: OnceLock<u64> = OnceLock::new();

/// Only this process's predecessors and successors have the same.
pub static MARKER_CHANNEL: LazyLock<String> = LazyLock::new(|| format!("lockkeeper_{:016x}", marker_number()));

pub fn marker_number() -> u64 {
    *NUMBER.get_or_init(|| KEYS.hash_one(()))
}

/// A client may send a marker as soon as it has arrived, so its shared listener must hear the channel already.
pub fn inherit_marker_number(number: u64) {
    _ = NUMBER.set(number);
}

/// Anyone may notify on any channel, so this is one that nobody can guess, or repeat from another backend.
pub fn payload(subscription: u64, number: u32, sender: u32) -> String {
    format!("{subscription} {:016x}", KEYS.hash_one((subscription, number, sender)))
}

/// The id of the subscription that it claims to be for.
pub fn addressee(payload: &[u8]) -> Option<u64> {
    str::from_utf8(payload).ok()?.split_once(' ')?.0.parse().ok()
}
