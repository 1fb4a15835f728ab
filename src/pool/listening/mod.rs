//! One server connection that listens for all of a database's clients, so that none of them keeps a backend.

mod connection;
mod lent;
mod listeners;
mod registration;
mod subscribers;
mod task;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use self::connection::OpenError;
pub use self::lent::LentListener;
pub use self::listeners::SharedListeners;
pub use self::registration::Registration;
use self::subscribers::Subscribers;
use super::server::Server;
use super::{Client, Database, Lease};
use crate::session::{MARKER_CHANNEL, Subscription};
use crate::stats::Count;
use crate::wire::Report;
use crate::wire::reply::Notification;

/// After a notification for this many clients, the control thread's other tasks have a turn.
const MANY: u64 = 100;

/// Listeners can share a connection if all of this is the same.
struct ListenerKey {
    server: Arc<Server>,
    dbname: String,
    /// The server converts notifications to it.
    encoding: Box<[u8]>,
}

impl ListenerKey {
    fn has(&self, lease: &Lease) -> bool {
        Arc::ptr_eq(&self.server, &lease.info.server) && self.dbname == lease.server_database.dbname
    }

    fn suits(&self, lease: &Lease, encoding: &[u8]) -> bool {
        self.has(lease) && *self.encoding == *encoding
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Status {
    Opening,
    Open {
        pid: u32,
    },
    /// The last attempt to open it failed, for this reason.
    Failing(String),
}

pub struct SharedListener {
    database: Arc<Database>,
    key: ListenerKey,
    subscribers: Mutex<Subscribers>,
    status: Mutex<Status>,
    has_work: Notify,
    /// Who wants its connection for a new process.
    borrower: Mutex<Option<oneshot::Sender<LentListener>>>,
}

impl SharedListener {
    /// That of its connection, if it has one.
    pub fn pid(&self) -> Option<u32> {
        if let Status::Open { pid } = *self.status.lock() { Some(pid) } else { None }
    }

    /// The channels that it hears, each with how many notifications it has had there.
    pub fn channels(&self) -> Vec<(Box<[u8]>, u64)> {
        self.subscribers.lock().heard().map(|(name, count)| (name.into(), count)).collect()
    }

    /// The ids of the clients that it feeds.
    pub fn dependents(&self) -> Vec<u64> {
        self.subscribers.lock().dependents()
    }

    /// Its connection, once that is at rest. The receiver fails if it has none.
    pub fn lend(&self) -> oneshot::Receiver<LentListener> {
        let (borrower, lent) = oneshot::channel();
        *self.borrower.lock() = Some(borrower).filter(|_| self.pid().is_some());
        self.has_work.notify_one();
        lent
    }

    /// For a client that has come with its connection.
    pub fn join(self: &Arc<Self>, subscription: &Arc<Subscription>, client: &Arc<Client>) -> Registration {
        Registration::new(self.clone(), subscription, client)
    }

    fn heard_channels(&self) -> Vec<Box<[u8]>> {
        self.channels().into_iter().map(|(name, _)| name).collect()
    }

    fn note_open(&self, lease: &Lease) {
        *self.status.lock() = Status::Open { pid: lease.info.pid() };
    }

    /// Those that depended on it get `report`.
    fn note_closed(&self, report: &Report) {
        *self.status.lock() = Status::Opening;
        *self.borrower.lock() = None;
        let lost = self.subscribers.lock().note_lost(report);
        if lost > 0 {
            tracing::warn!(
                "{}: the shared listener closes, and its clients ({lost}) get this: {report}",
                self.database.name
            );
            self.database.counters().add(Count::SubscriptionsLost, lost);
        }
    }

    fn note_outage(&self, error: &OpenError) {
        let status = Status::Failing(error.to_string());
        if std::mem::replace(&mut *self.status.lock(), status.clone()) != status {
            tracing::warn!(
                "{}: listeners keep their backends, since no shared one can be opened: {error}",
                self.database.name
            );
        }
        self.subscribers.lock().call_waiting();
    }

    async fn pass_on(&self, notification: Notification<'_>, body: &[u8]) {
        if notification.channel == MARKER_CHANNEL.as_bytes() {
            return self.subscribers.lock().mark(notification);
        }
        let max_backlog = self.database.pooler.setup().settings().max_listen_backlog;
        let delivery = self.subscribers.lock().deliver(notification.channel, body, max_backlog);
        self.database.counters().add(Count::NotificationsHeard, 1);
        self.database.counters().add(Count::NotificationsPassed, delivery.passed);
        self.database.counters().add(Count::SubscriptionsLost, delivery.overflowed);
        if delivery.passed >= MANY {
            tokio::task::yield_now().await;
        }
    }
}
