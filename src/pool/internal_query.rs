//! Backends for the proxy's own queries, on the control thread.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::accounts::{Need, OwnUse, Recipient};
use super::{BackendState, Clean, Grant, Lease, Permit, Placement, Pool, opening};
use crate::backend::{ConnectError, Endpoint};
use crate::catalog::PRELUDE;
use crate::clock::Moment;
use crate::session::{Profile, READ_COMMITTED, StartupProfile};
use crate::wire::{Report, sqlstate};

/// For the answer to a query, and for a backend to run it on.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// A client waits this long for the proxy to give a backend back, rather than have another opened.
const SHORT_LOAN: Duration = Duration::from_millis(50);
/// The proxy waits this long for a pooled backend before it opens a connection of its own.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long a login waits for a connection to ask on.
pub(super) const LOGIN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Slot {
    grant: Mutex<Option<Grant>>,
    ready: Notify,
}

impl Recipient<Clean> for Slot {
    fn deliver(&self, grant: Grant) {
        *self.grant.lock() = Some(grant);
        self.call();
    }

    fn call(&self) {
        self.ready.notify_one();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(Ok(unclaimed)) = self.grant.get_mut().take() {
            unclaimed.into_lease().give_back();
        }
    }
}

/// A backend that the proxy is using. On drop it goes back to its pool, or is closed if it is not clean.
pub struct Loan {
    lease: Option<Box<Lease>>,
    is_short: bool,
}

impl Loan {
    fn new(lease: Box<Lease>, is_short: bool) -> Loan {
        lease.info.set_state(BackendState::Upkeep);
        if is_short {
            lease.pool().lanes().lend_until(Moment::now() + SHORT_LOAN);
        }
        Loan { lease: Some(lease), is_short }
    }

    /// An idle backend that suits, if there is one.
    pub(super) fn idle(pool: &Pool, suits: impl Fn(&Lease) -> bool) -> Option<Loan> {
        let mut is_found = false;
        let select = |clean: &Clean| {
            let is_it = !is_found
                && !clean.startup().is_replication()
                && suits(clean)
                && clean.fault().is_none()
                && clean.info.placement().intersects(Placement::SERVES | Placement::TAKES_LOCKS);
            is_found |= is_it;
            if is_it {
                // Before anyone can see that it is gone.
                pool.lanes().lend_until(Moment::now() + SHORT_LOAN);
            }
            is_it
        };
        Some(Loan::new(pool.extract(select).pop()?.into_lease(), true))
    }

    /// Waits in line like a client.
    pub async fn in_line(pool: &Pool, profile: StartupProfile) -> Result<Loan, Report> {
        Loan::wait(pool, Need { since: Moment::now(), profile: profile.into(), is_internal: false }).await
    }

    /// Waits ahead of all clients. No backend is opened for it before `opens_at`.
    pub(super) async fn ahead(pool: &Pool, opens_at: Moment) -> Result<Loan, Report> {
        Loan::wait(pool, Need { since: opens_at, profile: Profile::default(), is_internal: true }).await
    }

    async fn wait(pool: &Pool, need: Need) -> Result<Loan, Report> {
        let (slot, is_short) = (Arc::new(Slot::default()), need.is_internal);
        let _ticket = pool.wait(need, slot.clone());
        loop {
            slot.ready.notified().await;
            if let Some(grant) = slot.grant.lock().take() {
                return Ok(Loan::new(grant?.into_lease(), is_short));
            }
        }
    }

    /// A backend at `endpoint`, or at any: a pooled one if it comes soon, and else a connection of the proxy's own.
    pub(super) async fn soon(
        pool: &Arc<Pool>,
        endpoint: Option<&Endpoint>,
        wait: Duration,
    ) -> Result<Loan, ConnectError> {
        let (config, deadline) = (pool.config(), Instant::now() + wait);
        let suits = |lease: &Lease| match endpoint {
            Some(endpoint) => lease.info.key.endpoint == *endpoint,
            None => Arc::ptr_eq(&lease.server_database, &config.server_database) && !lease.info.placement().is_empty(),
        };
        if let Some(loan) = Loan::idle(pool, suits) {
            return Ok(loan);
        }
        let pooled = async || Loan::ahead(pool, Moment::now()).await.ok().filter(|loan| suits(loan));
        let own = async {
            tokio::time::sleep(PATIENCE).await;
            own_permit(pool, OwnUse::Query, deadline).await
        };
        let was_refused = pool.refusal().is_some();
        let permit = tokio::select! {
            Some(loan) = pooled() => return Ok(loan),
            permit = own => permit?,
        };
        // A second try would only be a second failed login in the server's log.
        if let Some(refusal) = pool.refusal().filter(|_| !was_refused) {
            return Err(refusal);
        }
        match Loan::connect(permit, endpoint, StartupProfile::Plain).await {
            Err(error) if error.is_server_full() => timeout_at(deadline, pooled()).await.ok().flatten().ok_or(error),
            other => other,
        }
    }

    /// For a login that finds the pool full: a pooled backend if one comes soon, and else a new login.
    pub(super) async fn for_login(pool: &Arc<Pool>, profile: StartupProfile) -> Result<Loan, ConnectError> {
        let need = Need { since: Moment::NEVER, profile: profile.clone().into(), is_internal: true };
        match timeout(PATIENCE, Loan::wait(pool, need)).await {
            Ok(Ok(loan)) => Ok(loan),
            _ => Loan::new_login(pool, profile).await,
        }
    }

    /// A new connection of the proxy's own. It starts as a pooled one does, and is closed afterwards.
    pub(super) async fn new_login(pool: &Arc<Pool>, profile: StartupProfile) -> Result<Loan, ConnectError> {
        let (permit, began) = (own_permit(pool, OwnUse::Query, Instant::now() + LOGIN_PATIENCE).await?, Moment::now());
        let mut loan = Loan::connect(permit, None, profile).await?;
        opening::prepare(&mut loan, &pool.config(), began)
            .await
            .map_err(|failure| ConnectError::Unreachable(failure.reason))?;
        Ok(loan)
    }

    async fn connect(
        permit: Permit,
        endpoint: Option<&Endpoint>,
        profile: StartupProfile,
    ) -> Result<Loan, ConnectError> {
        let (pool, id) = (permit.pool(), permit.pool().database.pooler.new_id());
        let config = pool.config();
        let profile = profile.into();
        let backend = match endpoint {
            Some(endpoint) => opening::dial(pool, &config, endpoint, &profile).await?,
            None => opening::connect(pool, &config, id, &profile).await?,
        };
        let lease = Lease::new(backend, permit, id, Arc::default(), &config);
        lease.info.retire("lockkeeper's own query is done");
        Ok(Loan::new(lease, false))
    }

    /// No client's role or `search_path` may decide what the next query finds.
    pub async fn reset_settings(&mut self) -> Result<(), crate::backend::QueryError> {
        let settings = self.origin().settings().clone();
        if *self.backend.link.state().settings() == settings { Ok(()) } else { self.backend.replay(&settings).await }
    }

    pub fn into_lease(mut self) -> Box<Lease> {
        self.lease.take().expect("a loan has its lease until it ends")
    }
}

impl Deref for Loan {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        self.lease.as_ref().expect("a loan has its lease until it ends")
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut Lease {
        self.lease.as_mut().expect("a loan has its lease until it ends")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        let pool = lease.pool().clone();
        lease.give_back();
        if self.is_short {
            pool.lanes().lend_until(Moment::default());
            pool.serve();
        }
    }
}

pub(super) async fn own_permit(pool: &Arc<Pool>, purpose: OwnUse, deadline: Instant) -> Result<Permit, ConnectError> {
    let slot = Arc::new(Slot::default());
    let entry = pool.accounts(|accounts| accounts.await_own(pool.id(), purpose, slot.clone(), Moment::now()));
    let permit = Permit::new(pool.clone(), entry);
    match timeout_at(deadline, slot.ready.notified()).await {
        Ok(()) => Ok(permit),
        Err(_) => Err(ConnectError::Unreachable(pool.shortage(None).to_string())),
    }
}

/// Runs one query on the server at `endpoint`, or on any. Names in `sql` are `pg_catalog`'s.
/// Returns where it ran.
pub async fn run(
    pool: &Arc<Pool>,
    endpoint: Option<&Endpoint>,
    sql: &str,
    on_row: impl FnMut(&[&[u8]]),
) -> Result<Endpoint, Report> {
    let failure = |message: String| Report::error(sqlstate::CONNECTION_FAILURE, message);
    let mut loan = Loan::soon(pool, endpoint, TIMEOUT).await.map_err(|error| failure(error.report().to_string()))?;
    match timeout(TIMEOUT, loan.backend.query(&format!("{READ_COMMITTED}{PRELUDE}{sql}"), on_row)).await {
        Ok(answer) => answer.map(|()| loan.info.key.endpoint.clone()).map_err(|error| failure(error.to_string())),
        Err(_) => Err(failure("the server did not answer in time".into())),
    }
}
