//! Backends for the proxy's own use, on the control thread.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::{Recipient, Waiter};
use super::{BackendState, Grant, Lease, Pool, dispatch, opening};
use crate::backend::{Backend, Endpoint};
use crate::catalog::PRELUDE;
use crate::clock::Moment;
use crate::session::{READ_COMMITTED, Vars};
use crate::wire::{Report, sqlstate};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
struct Slot {
    grant: Mutex<Option<Grant>>,
    filled: Notify,
}

impl Recipient for Slot {
    fn deliver(&self, grant: Grant) {
        *self.grant.lock() = Some(grant);
        self.filled.notify_one();
    }
}

/// Leaves the queue if the wait is given up.
struct Place<'a>(&'a Pool, Arc<Slot>);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.withdraw(&self.1);
        let unclaimed = self.1.grant.lock().take();
        if let Some(Ok(lease)) = unclaimed {
            lease.give_back();
        }
    }
}

fn put_to_use(lease: Box<Lease>) -> Box<Lease> {
    lease.info.set_state(BackendState::Upkeep);
    lease
}

impl Pool {
    /// Waits in line like a client. The lease goes back by [`Lease::give_back`].
    pub async fn borrow(self: &Arc<Self>, profile: Option<Vars>) -> Grant {
        self.stand_in_line(profile, false).await
    }

    pub(super) async fn stand_in_line(self: &Arc<Self>, profile: Option<Vars>, is_passive: bool) -> Grant {
        let place = Place(self, Arc::default());
        self.enqueue(Waiter { since: Moment::now(), profile, is_passive, recipient: place.1.clone() });
        loop {
            place.1.filled.notified().await;
            if let Some(grant) = place.1.grant.lock().take() {
                return grant.map(put_to_use);
            }
        }
    }

    /// An idle backend that suits, if there is one.
    pub(super) fn borrow_idle(&self, suits: impl Fn(&Lease) -> bool) -> Option<Box<Lease>> {
        let is_ordinary = |lease: &Lease| !opening::is_replication(lease.profile.as_ref());
        self.ledger.lock().lent = Some(Moment::now());
        let mut found = false;
        let lease = self
            .extract(|lease| {
                !found && is_ordinary(lease) && suits(lease) && lease.fault().is_none() && {
                    found = true;
                    true
                }
            })
            .pop();
        if lease.is_none() {
            self.ledger.lock().lent = None;
        }
        lease.map(put_to_use)
    }

    pub(super) fn end_loan(self: &Arc<Self>, lease: Box<Lease>) {
        lease.give_back();
        self.ledger.lock().lent = None;
        dispatch::balance(self);
    }

    /// Runs one query of the proxy's on the server at `endpoint`, or on any. It waits for no client:
    /// if no backend is idle, it opens a connection just for this. Names in `sql` are `pg_catalog`'s.
    pub async fn internal_query(
        self: &Arc<Self>,
        endpoint: Option<&Endpoint>,
        sql: &str,
        on_row: impl FnMut(&[&[u8]]),
    ) -> Result<(), Report> {
        let failure = |message: String| Report::error(sqlstate::CONNECTION_FAILURE, message);
        let run = async |backend: &mut Backend| {
            let answer =
                tokio::time::timeout(QUERY_TIMEOUT, backend.query(&format!("{READ_COMMITTED}{PRELUDE}{sql}"), on_row))
                    .await;
            answer
                .map_err(|_| failure("the server did not answer in time".into()))?
                .map_err(|error| failure(error.to_string()))
        };
        let config = self.config();
        let is_there = |lease: &Lease| {
            endpoint.map_or(Arc::ptr_eq(&lease.server_database, &config.server_database), |endpoint| {
                lease.info.key.endpoint == *endpoint
            })
        };
        if let Some(mut lease) = self.borrow_idle(is_there) {
            let result = run(&mut lease.backend).await;
            self.end_loan(lease);
            return result;
        }
        let opened = match endpoint {
            Some(endpoint) => {
                config.dialer.connect(&config.target, endpoint, &opening::secrets(self, &config), None).await
            }
            None => opening::connect(self, &config, 0, None, 0).await,
        };
        let mut backend = opened.map_err(|error| failure(error.report().to_string()))?;
        let result = run(&mut backend).await;
        backend.close(&config.dialer).await;
        result
    }
}
