//! Who listens on what through one shared listener, and what its connection has yet to do for them.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::pool::{Client, Order};
use crate::session::{Channels, MARKER_CHANNEL, Pushed, Source, Subscription, addressee};
use crate::wire::Report;
use crate::wire::reply::Notification;

struct Subscriber {
    subscription: Arc<Subscription>,
    client: Arc<Client>,
    channels: Channels,
}

#[derive(Default)]
struct Channel {
    subscribers: HashSet<u64>,
    /// The server has confirmed the LISTEN.
    is_heard: bool,
    notifications: u64,
}

/// A client's wait for a round trip. It ends on drop.
struct Flush {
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
    pub needs_flush: bool,
}

/// What became of one notification.
#[derive(Default)]
pub struct Delivery {
    pub passed: u64,
    pub overflowed: u64,
}

#[derive(Default)]
pub struct Subscribers {
    /// By the id of the subscription.
    subscribers: HashMap<u64, Subscriber>,
    channels: HashMap<Box<[u8]>, Channel>,
    /// Those that have gained their first subscriber, or lost their last.
    changed: HashSet<Box<[u8]>>,
    waiting: HashSet<u64>,
    flushes: Vec<Flush>,
    /// Those that the work under way is for.
    flushing: Vec<Flush>,
}

impl Subscribers {
    pub fn is_empty(&self) -> bool {
        self.subscribers.is_empty()
    }

    /// Any number gives one, unless there are none.
    pub fn client(&self, number: usize) -> Option<Arc<Client>> {
        Some(self.subscribers.values().nth(number.checked_rem(self.subscribers.len())?)?.client.clone())
    }

    /// For a connection that hears these already. They are dropped unless someone joins.
    pub fn hearing(channels: &[(Bytes, u64)]) -> Subscribers {
        let mut subscribers = Subscribers::default();
        for (name, notifications) in channels {
            let channel = Channel { is_heard: true, notifications: *notifications, ..Channel::default() };
            subscribers.channels.insert(name[..].into(), channel);
            subscribers.changed.insert(name[..].into());
        }
        subscribers
    }

    pub fn dependents(&self) -> Vec<u64> {
        let dependents = self.subscribers.values().filter(|subscriber| subscriber.subscription.depends_on_listener());
        dependents.map(|subscriber| subscriber.client.id).collect()
    }

    pub fn heard(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let heard = self.channels.iter().filter(|(_, channel)| channel.is_heard);
        heard.map(|(name, channel)| (&**name, channel.notifications))
    }

    /// Also for a subscriber whose channels have changed. It is ready at once if they are all heard already.
    pub fn join(&mut self, subscription: &Arc<Subscription>, client: &Arc<Client>) {
        let (id, channels) = (subscription.id(), subscription.channels());
        self.leave(id);
        for name in channels.iter() {
            let channel = self.channels.entry(name.into()).or_default();
            channel.subscribers.insert(id);
            if !channel.is_heard {
                self.changed.insert(name.into());
                self.waiting.insert(id);
            }
        }
        subscription.note_heard((!self.waiting.contains(&id)).then_some(&channels));
        self.subscribers
            .insert(id, Subscriber { subscription: subscription.clone(), client: client.clone(), channels });
    }

    pub fn leave(&mut self, id: u64) {
        let Some(subscriber) = self.subscribers.remove(&id) else { return };
        self.waiting.remove(&id);
        for name in subscriber.channels.iter() {
            if self
                .channels
                .get_mut(name)
                .is_some_and(|channel| channel.subscribers.remove(&id) && channel.subscribers.is_empty())
            {
                self.changed.insert(name.into());
            }
        }
    }

    /// With no connection there is nothing to wait for.
    pub fn flush(&mut self, id: u64) {
        if let Some(Subscriber { subscription, client, .. }) =
            self.subscribers.get(&id).filter(|_| !self.waiting.contains(&id))
        {
            subscription.begin_flush();
            self.flushes.push(Flush { subscription: subscription.clone(), client: client.clone() });
        }
    }

    pub fn take_work(&mut self) -> Work {
        self.flushing.append(&mut self.flushes);
        let mut work = Work { needs_flush: !self.flushing.is_empty(), ..Work::default() };
        for name in std::mem::take(&mut self.changed) {
            let Some(channel) = self.channels.get(&name) else { continue };
            match (channel.is_heard, channel.subscribers.is_empty()) {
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

    pub fn note_done(&mut self, work: &Work) {
        self.flushing.clear();
        if work.added.is_empty() {
            return;
        }
        for name in &work.added {
            if let Some(channel) = self.channels.get_mut(name) {
                channel.is_heard = true;
            }
        }
        let is_heard = |name: &[u8]| self.channels.get(name).is_some_and(|channel| channel.is_heard);
        self.waiting.retain(|id| {
            let ready = self.subscribers.get(id).filter(|subscriber| subscriber.channels.iter().all(is_heard));
            if let Some(Subscriber { subscription, client, channels }) = ready {
                subscription.note_heard(Some(channels));
                client.order(Order::Settle);
            }
            ready.is_none()
        });
    }

    /// There is no connection. Returns how many subscribers depended on one, and get `report`.
    pub fn note_lost(&mut self, report: &Report) -> u64 {
        let lost = self.subscribers.values().filter(|subscriber| subscriber.subscription.lose_listener(report)).count();
        for (name, channel) in &mut self.channels {
            channel.is_heard = false;
            self.changed.insert(name.clone());
        }
        self.waiting.extend(self.subscribers.keys());
        self.flushes.clear();
        self.flushing.clear();
        self.call_waiting();
        lost as u64
    }

    pub fn call_waiting(&self) {
        for subscriber in self.waiting.iter().filter_map(|id| self.subscribers.get(id)) {
            subscriber.client.order(Order::Settle);
        }
    }

    pub fn mark(&self, marker: Notification<'_>) {
        if let Some(subscriber) = addressee(marker.payload).and_then(|id| self.subscribers.get(&id)) {
            subscriber.subscription.mark(Source::Listener, marker);
            subscriber.client.wake();
        }
    }

    pub fn deliver(&mut self, channel: &[u8], body: &[u8], max_backlog: usize) -> Delivery {
        let (mut delivery, body) = (Delivery::default(), Arc::from(body));
        let Some(channel) = self.channels.get_mut(channel) else { return delivery };
        channel.notifications += 1;
        for subscriber in channel.subscribers.iter().filter_map(|id| self.subscribers.get(id)) {
            let pushed = subscriber.subscription.push(Source::Listener, &body, max_backlog);
            delivery.passed += u64::from(matches!(pushed, Pushed::First | Pushed::Queued));
            delivery.overflowed += u64::from(pushed == Pushed::TooMany);
            if matches!(pushed, Pushed::First | Pushed::TooMany) {
                subscriber.client.wake();
            }
        }
        delivery
    }
}
