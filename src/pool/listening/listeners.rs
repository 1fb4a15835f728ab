//! The shared listeners of one database. There is one for each encoding that its listeners use.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{ListenerKey, Registration, SharedListener, Status, task};
use crate::pool::{Client, Lease};
use crate::session::Subscription;
use crate::threads::vital;

#[derive(Default)]
pub struct SharedListeners(Mutex<Vec<Arc<SharedListener>>>);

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
        let (server, dbname) = (lease.info.server.clone(), lease.server_database.dbname.clone());
        let listener = Arc::new(SharedListener {
            database: client.database.clone(),
            key: ListenerKey { server, dbname, encoding: encoding.into() },
            subscribers: Mutex::default(),
            status: Mutex::new(Status::Opening),
            has_work: Default::default(),
        });
        all.push(listener.clone());
        let registration = Registration::new(listener.clone(), subscription, client);
        client.database.pooler.threads.spawn(vital("a shared listener", task::run(listener)));
        registration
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
