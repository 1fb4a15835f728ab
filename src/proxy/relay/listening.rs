//! A client that listens, as the shared listeners and the console know it.

use std::sync::Arc;

use crate::pool::{Admission, Client, Lease, Membership};
use crate::session::{MAX_SHARED_CHANNELS, Subscription};
use crate::wire::{Report, sqlstate};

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
    membership: Option<Membership>,
}

impl Listening {
    pub fn new(subscription: &Arc<Subscription>) -> Listening {
        Listening { subscription: subscription.clone(), membership: None }
    }

    pub fn subscription(&self) -> &Arc<Subscription> {
        &self.subscription
    }

    /// For a subscription that is on the backend of `lease`, between transactions.
    pub fn offer(&mut self, lease: &Lease, encoding: &[u8], client: &Arc<Client>) -> Sharing {
        let is_too_large = self.subscription.channels().iter().count() > MAX_SHARED_CHANNELS;
        drop(self.membership.take_if(|membership| is_too_large || !membership.suits(lease, encoding)));
        match &self.membership {
            None if is_too_large => {}
            None => self.membership = Some(client.database.listeners.join(lease, encoding, &self.subscription, client)),
            Some(membership) if !self.subscription.is_covered() => membership.renew(client),
            Some(_) => {}
        }
        let sharing = match &self.membership {
            Some(_) if self.subscription.is_covered() => return Sharing::Now,
            Some(membership) if !membership.is_failing() => Sharing::Soon,
            _ => Sharing::NotSoon,
        };
        let admission = client.database.admission();
        if admission >= Admission::Paused {
            self.subscription.end(admission.end_of_listening());
        }
        sharing
    }

    /// The client has been given this backend.
    pub fn note_backend(&self, lease: &Lease) {
        if self.subscription.is_shared()
            && !self.membership.as_ref().is_some_and(|membership| membership.is_beside(lease))
        {
            let message =
                "terminating connection because its LISTEN has ended: its database now leads to another server";
            self.subscription.end(Report::fatal(sqlstate::ADMIN_SHUTDOWN, message));
        }
    }

    pub fn flush(&self) {
        if let Some(membership) = &self.membership {
            membership.flush();
        }
    }
}
