//! The shared listeners of one database. There is one for each encoding that its listeners use.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::connection::ListenerConnection;
use super::subscribers::Subscribers;
use super::{ListenerKey, Registration, SharedListener, Status, task};
use crate::pool::{Client, Lease};
use crate::session::Subscription;
use crate::threads::vital;

#[derive(Default)]
pub struct SharedListeners(Mutex<Vec<Arc<SharedListener>>>);

fn new_listener(lease: &Lease, encoding: &[u8], subscribers: Subscribers) -> Arc<SharedListener> {
    let (server, dbname) = (lease.info.server.clone(), lease.server_database.dbname.clone());
    Arc::new(SharedListener {
        database: lease.pool().database.clone(),
        key: ListenerKey { server, dbname, encoding: encoding.into() },
        subscribers: Mutex::new(subscribers),
        status: Mutex::new(Status::Opening),
        has_work: Default::default(),
        borrower: Default::default(),
    })
}

impl SharedListeners {
    pub fn all(&self) -> Vec<Arc<SharedListener>> {
        self.0.lock().clone()
    }

    pub fn is_any_open(&self) -> bool {
        self.0.lock().iter().any(|listener| listener.pid().is_some())
    }

    /// For a client whose subscription is on the backend of `lease`.
    pub fn join(
        &self,
        lease: &Lease,
        encoding: &[u8],
        subscription: &Arc<Subscription>,
        client: &Arc<Client>,
    ) -> Registration {
        let mut all = self.0.lock();
        if let Some(listener) = all.iter().find(|listener| listener.key.suits(lease, encoding)) {
            return Registration::new(listener.clone(), subscription, client);
        }
        let listener = new_listener(lease, encoding, Subscribers::default());
        all.push(listener.clone());
        let registration = Registration::new(listener.clone(), subscription, client);
        client.database.pooler.threads.spawn(vital("a shared listener", task::run(listener, None)));
        registration
    }

    /// For the connection of `lease`, which hears `channels`. Its task starts to read it once it is sent.
    pub(super) fn add_lent(
        &self,
        lease: &Lease,
        encoding: &[u8],
        channels: &[(Bytes, u64)],
    ) -> (Arc<SharedListener>, oneshot::Sender<ListenerConnection>) {
        let (listener, (sender, lent)) =
            (new_listener(lease, encoding, Subscribers::hearing(channels)), oneshot::channel());
        listener.note_open(lease);
        self.0.lock().insert(0, listener.clone());
        listener.database.pooler.threads.spawn(vital("a shared listener", task::run(listener.clone(), Some(lent))));
        (listener, sender)
    }

    /// Says whether it had no subscribers, and so can get no more.
    pub(super) fn remove_if_unused(&self, listener: &Arc<SharedListener>) -> bool {
        let mut all = self.0.lock();
        let is_unused = listener.subscribers.lock().is_empty();
        if is_unused {
            all.retain(|other| !Arc::ptr_eq(other, listener));
        }
        is_unused
    }
}
