//! Lets one of several identical blocking lock calls go to the server, and parks the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::{DashMap, Entry};

use super::{Client, Order};
use crate::clock::Moment;

#[derive(Default)]
pub struct Parking(DashMap<u64, Line, foldhash::fast::RandomState>);

/// A line exists only while it has a leader.
struct Line {
    leader: u64,
    /// If not, the leader has been called and is on its way.
    is_at_server: bool,
    parked: BTreeMap<(Moment, u64), Arc<Client>>,
}

/// One client's part in the line for one call. On drop, the next is called.
pub struct Turn {
    parking: Arc<Parking>,
    call: u64,
    client: Arc<Client>,
    since: Moment,
}

impl Turn {
    pub fn new(parking: Arc<Parking>, call: u64, client: Arc<Client>, since: Moment) -> Turn {
        Turn { parking, call, client, since }
    }

    /// Its call, and its age.
    pub fn place(&self) -> (u64, Moment) {
        (self.call, self.since)
    }

    /// Says whether it may look for a backend. If not, it is parked until it is told to retry.
    pub fn may_go(&self) -> bool {
        self.parking.0.get_mut(&self.call).is_none_or(|mut line| line.leader == self.client.id || self.park(&mut line))
    }

    /// With a backend in hand: says whether it leads now. If not, it is parked.
    pub fn reach_server(&self) -> bool {
        let leader = self.client.id;
        let new_line = || Line { leader, is_at_server: true, parked: BTreeMap::new() };
        let mut line = self.parking.0.entry(self.call).or_insert_with(new_line);
        if line.is_at_server && line.leader != leader {
            return self.park(&mut line);
        }
        line.leader = leader;
        line.is_at_server = true;
        true
    }

    fn park(&self, line: &mut Line) -> bool {
        line.parked.insert((self.since, self.client.id), self.client.clone());
        false
    }

    /// A leader that cannot get to the server lets all the others try.
    pub fn step_aside(&self) {
        if let Some((_, line)) = self.parking.0.remove_if(&self.call, |_, line| line.leader == self.client.id) {
            for client in line.parked.values() {
                client.order(Order::Retry);
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Entry::Occupied(mut entry) = self.parking.0.entry(self.call) else { return };
        let line = entry.get_mut();
        line.parked.remove(&(self.since, self.client.id));
        if line.leader != self.client.id {
            return;
        }
        let Some((_, next)) = line.parked.pop_first() else { return drop(entry.remove()) };
        line.leader = next.id;
        line.is_at_server = false;
        next.order(Order::Retry);
    }
}
