//! What a client is given in BackendKeyData: a pid that no process can have, and a secret.
//!
//! The pid says which peer gave it out. Each peer goes through its whole block of pids before it repeats one.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Linux's `PID_MAX_LIMIT`. Every client's pid is above it.
pub const HIGHEST_REAL_PID: u32 = 1 << 22;
/// The lowest that a client is given.
pub const LOWEST_PID: u32 = 1 << 28;

/// The pids from `start` to twice that, in equal blocks for the peer ids from zero up.
struct Tier {
    start: u32,
    block_bits: u32,
}

/// An `int4` has no room to give each of 65,536 peers a large block, so the low ids get more.
const NO_PEER: Tier = Tier { start: LOWEST_PID, block_bits: 28 };
const LOW_IDS: Tier = Tier { start: 1 << 29, block_bits: 19 };
const HIGH_IDS: Tier = Tier { start: 1 << 30, block_bits: 14 };

/// The pid is the upper half, and the secret the lower.
pub fn new_key(peer_id: u16) -> u64 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    u64::from(nth_pid(peer_id, COUNT.fetch_add(1, Ordering::Relaxed))) << 32 | u64::from(rand::random::<u32>())
}

pub fn pid_of(key: u64) -> u32 {
    (key >> 32) as u32
}

/// The `peer_id` of the process that gave out this pid, if it had one.
pub fn peer_of(pid: u32) -> Option<u16> {
    let tier = [LOW_IDS, HIGH_IDS].into_iter().find(|tier| pid / tier.start == 1)?;
    Some(((pid - tier.start) >> tier.block_bits) as u16)
}

fn nth_pid(peer_id: u16, count: u32) -> u32 {
    let peer_id = u32::from(peer_id);
    let tier = match peer_id {
        0 => NO_PEER,
        _ if peer_id < LOW_IDS.start >> LOW_IDS.block_bits => LOW_IDS,
        _ => HIGH_IDS,
    };
    tier.start + (peer_id << tier.block_bits) + shuffle(count, tier.block_bits)
}

/// A permutation of the numbers of this many bits that only this process knows (a Feistel network).
/// So one pid does not give the next away, and two processes with no `peer_id` do not run in step.
fn shuffle(number: u32, bits: u32) -> u32 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let (half, mut number) = (bits / 2, number % (1 << bits));
    for round in 0..8 {
        let high = number >> half;
        let low = (number ^ KEY.hash_one((round, high)) as u32) % (1 << half);
        number = low << (bits - half) | high;
    }
    number
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_peer_has_pids_of_its_own_that_no_process_can_have() {
        for peer_id in 0..=u16::MAX {
            let pid = pid_of(new_key(peer_id));
            assert!(pid > HIGHEST_REAL_PID && i32::try_from(pid).is_ok(), "{pid}");
            assert_eq!(peer_of(pid), Some(peer_id).filter(|&id| id != 0));
        }
    }

    #[test]
    fn a_pid_comes_again_only_after_all_the_others() {
        for bits in [11, HIGH_IDS.block_bits] {
            let numbers: HashSet<_> = (5..5 + (1 << bits)).map(|count| shuffle(count, bits)).collect();
            assert_eq!(numbers, (0..1 << bits).collect());
        }
    }
}
