//! Who listens on what through one shared listener, and what its connection has yet to do for them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::pool::{Client, Order};
use crate::session::{Channels, MARKER_CHANNEL, Pushed, Source, Subscription, addressee};
use crate::wire::Report;
use crate::wire::reply::Notification;

struct Member {
    subscription: Arc<Subscription>,
    client: Arc<Client>,
    channels: Channels,
}

#[derive(Default)]
struct Channel {
    members: HashSet<u64>,
    /// The server has confirmed the LISTEN.
    is_heard: bool,
    notifications: u64,
}

/// A client's wait for a round trip. It ends on drop.
pub struct Flush {
    subscription: Arc<Subscription>,
    client: Arc<Client>,
}

impl Drop for Flush {
    fn drop(&mut self) {
        self.subscription.end_flush();
        self.client.wake();
    }
}

/// What the connection must do next.
#[derive(Default)]
pub struct Work {
    pub added: Vec<Box<[u8]>>,
    pub dropped: Vec<Box<[u8]>>,
    pub flushes: Vec<Flush>,
}

/// What became of one notification.
#[derive(Default)]
pub struct Delivery {
    pub passed: u64,
    pub overflowed: u64,
}

#[derive(Default)]
pub struct Roster {
    /// By the id of the subscription.
    members: HashMap<u64, Member>,
    channels: HashMap<Box<[u8]>, Channel>,
    /// Those that have gained their first member, or lost their last.
    changed: HashSet<Box<[u8]>>,
    uncovered: HashSet<u64>,
    flushes: Vec<Flush>,
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Any number gives one, unless there are none.
    pub fn client(&self, number: usize) -> Option<Arc<Client>> {
        Some(self.members.values().nth(number.checked_rem(self.members.len())?)?.client.clone())
    }

    pub fn heard(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let heard = self.channels.iter().filter(|(_, channel)| channel.is_heard);
        heard.map(|(name, channel)| (&**name, channel.notifications))
    }

    /// Also for a member whose channels have changed. It is covered at once if they are all heard already.
    pub fn join(&mut self, subscription: &Arc<Subscription>, client: &Arc<Client>) {
        let (id, channels) = (subscription.id(), subscription.channels());
        self.leave(id);
        for name in channels.iter() {
            let channel = self.channels.entry(name.into()).or_default();
            channel.members.insert(id);
            if !channel.is_heard {
                self.changed.insert(name.into());
                self.uncovered.insert(id);
            }
        }
        subscription.cover((!self.uncovered.contains(&id)).then_some(&channels));
        self.members.insert(id, Member { subscription: subscription.clone(), client: client.clone(), channels });
    }

    pub fn leave(&mut self, id: u64) {
        let Some(member) = self.members.remove(&id) else { return };
        self.uncovered.remove(&id);
        for name in member.channels.iter() {
            if self
                .channels
                .get_mut(name)
                .is_some_and(|channel| channel.members.remove(&id) && channel.members.is_empty())
            {
                self.changed.insert(name.into());
            }
        }
    }

    /// With no connection there is nothing to wait for.
    pub fn flush(&mut self, id: u64) {
        if let Some(Member { subscription, client, .. }) =
            self.members.get(&id).filter(|_| !self.uncovered.contains(&id))
        {
            subscription.begin_flush();
            self.flushes.push(Flush { subscription: subscription.clone(), client: client.clone() });
        }
    }

    pub fn take_work(&mut self) -> Work {
        let mut work = Work { flushes: std::mem::take(&mut self.flushes), ..Work::default() };
        for name in std::mem::take(&mut self.changed) {
            let Some(channel) = self.channels.get(&name) else { continue };
            match (channel.is_heard, channel.members.is_empty()) {
                (true, false) => {}
                (false, false) => work.added.push(name),
                (is_heard, true) => {
                    self.channels.remove(&name);
                    if is_heard && *name != *MARKER_CHANNEL.as_bytes() {
                        work.dropped.push(name);
                    }
                }
            }
        }
        work
    }

    pub fn note_heard(&mut self, added: &[Box<[u8]>]) {
        for name in added {
            if let Some(channel) = self.channels.get_mut(name) {
                channel.is_heard = true;
            }
        }
        let is_heard = |name: &[u8]| self.channels.get(name).is_some_and(|channel| channel.is_heard);
        self.uncovered.retain(|id| {
            let covered = self.members.get(id).filter(|member| member.channels.iter().all(is_heard));
            if let Some(Member { subscription, client, channels }) = covered {
                subscription.cover(Some(channels));
                client.order(Order::Settle);
            }
            covered.is_none()
        });
    }

    /// There is no connection. Returns how many members depended on one, and get `report`.
    pub fn note_deaf(&mut self, report: &Report) -> u64 {
        let lost = self.members.values().filter(|member| member.subscription.uncover(report)).count();
        for (name, channel) in &mut self.channels {
            channel.is_heard = false;
            self.changed.insert(name.clone());
        }
        self.uncovered.extend(self.members.keys());
        self.flushes.clear();
        self.call_uncovered();
        lost as u64
    }

    pub fn call_uncovered(&self) {
        for member in self.uncovered.iter().filter_map(|id| self.members.get(id)) {
            member.client.order(Order::Settle);
        }
    }

    pub fn mark(&self, marker: Notification<'_>) {
        if let Some(member) = addressee(marker.payload).and_then(|id| self.members.get(&id)) {
            member.subscription.mark(Source::Listener, marker);
            member.client.wake();
        }
    }

    pub fn deliver(&mut self, channel: &[u8], body: &[u8], max_backlog: usize) -> Delivery {
        let (mut delivery, body) = (Delivery::default(), Arc::from(body));
        let Some(channel) = self.channels.get_mut(channel) else { return delivery };
        channel.notifications += 1;
        for member in channel.members.iter().filter_map(|id| self.members.get(id)) {
            let pushed = member.subscription.push(Source::Listener, &body, max_backlog);
            delivery.passed += u64::from(matches!(pushed, Pushed::First | Pushed::Queued));
            delivery.overflowed += u64::from(pushed == Pushed::TooMany);
            if matches!(pushed, Pushed::First | Pushed::TooMany) {
                member.client.wake();
            }
        }
        delivery
    }
}
