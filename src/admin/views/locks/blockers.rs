//! Who stands in a waiter's way. `pg_blocking_pids` would stop the server's lock manager once a row.

use super::reading::Entry;
use crate::sql::Mode;

/// Without a bound, a queue of n waiters would list n² pids.
const MOST: usize = 32;

/// The first pids of a queue, by the mode that they keep out.
#[derive(Debug, Default, Clone)]
struct Ahead {
    any: Vec<u32>,
    exclusive: Vec<u32>,
}

impl Ahead {
    fn add(&mut self, entry: &Entry) {
        let pid = entry.pid.unwrap_or(0);
        let lists = [Some(&mut self.any), (entry.mode == Mode::Exclusive).then_some(&mut self.exclusive)];
        // One more than is shown, since a waiter does not block itself.
        for list in lists.into_iter().flatten().filter(|list| list.len() <= MOST && !list.contains(&pid)) {
            list.push(pid);
        }
    }

    fn blocking(&self, mode: Mode, waiter: Option<u32>) -> Vec<u32> {
        let list = if mode == Mode::Exclusive { &self.any } else { &self.exclusive };
        list.iter().copied().filter(|&pid| Some(pid) != waiter).take(MOST).collect()
    }

    fn of_holders(queue: &[Entry]) -> Ahead {
        let mut ahead = Ahead::default();
        for entry in queue.iter().take_while(|entry| entry.is_held) {
            ahead.add(entry);
        }
        ahead
    }
}

/// The holders that keep out a call in this mode. Here and below, `queue` has its holders first and
/// then its waiters in order of arrival.
pub fn holders(queue: &[Entry], mode: Mode) -> Vec<u32> {
    Ahead::of_holders(queue).blocking(mode, None)
}

/// One list for each entry.
pub fn of_queue(queue: &[Entry]) -> Vec<Vec<u32>> {
    if queue.iter().all(|entry| entry.is_held) {
        return vec![Vec::new(); queue.len()];
    }
    let holders = Ahead::of_holders(queue);
    let holding: foldhash::HashSet<_> = queue.iter().filter(|entry| entry.is_held).map(|entry| entry.pid).collect();
    let mut ahead = holders.clone();
    let blockers = queue.iter().map(|entry| {
        if entry.is_held {
            return Vec::new();
        }
        // The server lets a backend that holds the lock in one mode skip the queue for the other.
        let blockers = if holding.contains(&entry.pid) { &holders } else { &ahead }.blocking(entry.mode, entry.pid);
        ahead.add(entry);
        blockers
    });
    blockers.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::Mode::{Exclusive, Shared};

    fn entry(pid: u32, mode: Mode, is_held: bool) -> Entry {
        Entry { mode, is_held, pid: Some(pid), waited: None }
    }

    #[test]
    fn a_reader_waits_for_the_writer_ahead_and_not_for_other_readers() {
        let queue = [entry(1, Shared, true), entry(2, Exclusive, false), entry(3, Shared, false)];
        assert_eq!(of_queue(&queue), [vec![], vec![1], vec![2]]);
        assert_eq!((holders(&queue, Shared), holders(&queue, Exclusive)), (vec![], vec![1]));
    }

    #[test]
    fn an_upgrade_waits_only_for_the_other_holders() {
        let queue =
            [entry(1, Shared, true), entry(2, Shared, true), entry(3, Exclusive, false), entry(1, Exclusive, false)];
        assert_eq!(of_queue(&queue)[3], [2]);
    }

    #[test]
    fn a_long_queue_gives_short_lists() {
        let queue: Vec<Entry> = (1..=1000).map(|pid| entry(pid, Exclusive, pid == 1)).collect();
        assert_eq!(of_queue(&queue)[999], (1..=MOST as u32).collect::<Vec<_>>());
    }
}
