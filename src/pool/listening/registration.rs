//! A client's place with a shared listener.

use std::sync::Arc;

use super::{SharedListener, Status};
use crate::pool::{Client, Lease};
use crate::session::Subscription;

/// On drop the client leaves.
pub struct Registration {
    listener: Arc<SharedListener>,
    subscription: Arc<Subscription>,
}

impl Registration {
    pub(super) fn new(
        listener: Arc<SharedListener>,
        subscription: &Arc<Subscription>,
        client: &Arc<Client>,
    ) -> Registration {
        let registration = Registration { listener, subscription: subscription.clone() };
        registration.renew(client);
        registration
    }

    /// Whether the listener hears what this backend would.
    pub fn is_beside(&self, lease: &Lease) -> bool {
        self.listener.key.has(lease)
    }

    pub fn suits(&self, lease: &Lease, encoding: &[u8]) -> bool {
        self.listener.key.suits(lease, encoding)
    }

    /// Whether the last attempt to open the listener failed.
    pub fn is_failing(&self) -> bool {
        matches!(*self.listener.status.lock(), Status::Failing(_))
    }

    /// Has the listener hear the client's channels as they are now. The client is told to settle once it does.
    pub fn renew(&self, client: &Arc<Client>) {
        self.listener.subscribers.lock().join(&self.subscription, client);
        if !self.subscription.can_be_shared() {
            self.listener.has_work.notify_one();
        }
    }

    /// The client is woken once it has been given all that was committed before this.
    pub fn flush(&self) {
        self.listener.subscribers.lock().flush(self.subscription.id());
        self.listener.has_work.notify_one();
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.listener.subscribers.lock().leave(self.subscription.id());
    }
}
