//! A client that listens, as the shared listeners and the console know it.

use std::sync::Arc;

use crate::pool::{Admission, Client, Lease, Registration, SharedListener};
use crate::session::{MAX_SHARED_CHANNELS, Subscription, end_of_listening};
use crate::wire::sqlstate;

/// Whether the shared listener can take a subscription off its backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Now,
    /// The client is told to settle when that changes.
    Soon,
    NotSoon,
}

pub struct Listening {
    subscription: Arc<Subscription>,
    registration: Option<Registration>,
}

impl Listening {
    pub fn new(subscription: &Arc<Subscription>) -> Listening {
        Listening { subscription: subscription.clone(), registration: None }
    }

    pub fn subscription(&self) -> &Arc<Subscription> {
        &self.subscription
    }

    /// For a subscription that is on the backend of `lease`, between transactions. In a pause it ends, unless it can be
    /// shared at once.
    pub fn offer(&mut self, lease: &Lease, encoding: &[u8], client: &Arc<Client>) -> Sharing {
        let is_too_large = self.subscription.channels().iter().count() > MAX_SHARED_CHANNELS;
        drop(self.registration.take_if(|registration| is_too_large || !registration.suits(lease, encoding)));
        match &self.registration {
            None if is_too_large => {}
            None => {
                self.registration = Some(client.database.listeners.join(lease, encoding, &self.subscription, client))
            }
            Some(registration) if !self.subscription.can_be_shared() => registration.renew(client),
            Some(_) => {}
        }
        let sharing = match &self.registration {
            Some(_) if self.subscription.can_be_shared() => return Sharing::Now,
            Some(registration) if !registration.is_failing() => Sharing::Soon,
            _ => Sharing::NotSoon,
        };
        let admission = client.database.admission();
        if admission >= Admission::Paused {
            self.subscription.end(admission.end_of_listening());
        }
        sharing
    }

    /// For a subscription that has come from another process, with the connection that feeds it.
    pub fn join(&mut self, listener: &Arc<SharedListener>, client: &Arc<Client>) {
        self.registration = Some(listener.join(&self.subscription, client));
    }

    /// The client has been given this backend.
    pub fn note_backend(&self, lease: &Lease) {
        if self.subscription.is_shared()
            && !self.registration.as_ref().is_some_and(|registration| registration.is_beside(lease))
        {
            self.subscription
                .end(end_of_listening(sqlstate::ADMIN_SHUTDOWN, "its database now leads to another server"));
        }
    }

    pub fn end_if_shared(&self) {
        if self.subscription.is_shared() {
            self.subscription.end(end_of_listening(sqlstate::ADMIN_SHUTDOWN, "its client has left"));
        }
    }

    pub fn flush(&self) {
        if let Some(registration) = &self.registration {
            registration.flush();
        }
    }
}
