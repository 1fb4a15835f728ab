//! A backend, and its place in the budgets. However it ends, the place is given back.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{BackendInfo, BackendState, PinPermit, Pool, PoolConfig, ServerDatabase};
use crate::backend::Backend;
use crate::clock::Moment;
use crate::session::{Pins, Vars};

const SCRUB_TIMEOUT: Duration = Duration::from_secs(1);

/// Which budget a backend counts against.
#[derive(Debug)]
pub(super) enum Charge {
    Pool,
    Pinned(PinPermit),
    /// None but the caps on all connections.
    Spare,
}

/// One connection's share of the budgets, from before it is opened until after it is closed.
#[derive(Debug)]
pub(super) struct ConnectionPermit {
    pub pool: Arc<Pool>,
    pub id: u64,
    pub charge: Charge,
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.pool.vacate(self.id, matches!(self.charge, Charge::Pool));
    }
}

#[derive(Debug)]
pub struct Lease {
    pub backend: Backend,
    pub info: Arc<BackendInfo>,
    pub server_database: Arc<ServerDatabase>,
    /// What it was started with beyond its pool's parameters. It serves only clients that ask for the same.
    pub(super) profile: Option<Vars>,
    /// When it last answered.
    pub(super) heard: Moment,
    pub(super) has_served: bool,
    pub(super) permit: ConnectionPermit,
}

impl Lease {
    #[inline]
    pub fn pool(&self) -> &Arc<Pool> {
        &self.permit.pool
    }

    pub fn has_served(&self) -> bool {
        self.has_served
    }

    /// Why an idle backend must not be handed out.
    #[inline]
    pub fn fault(&self) -> Option<&'static str> {
        self.info.retirement().or_else(|| (!self.backend.is_alive()).then_some("the server closed an idle connection"))
    }

    #[inline]
    pub(super) fn is_too_old(&self, config: &PoolConfig, now: Moment) -> bool {
        self.has_served && now >= self.info.connected + config.limits.server_lifetime
    }

    /// The query that must succeed before a client gets it, if it has been quiet for long.
    #[inline]
    pub fn check_query<'a>(&self, config: &'a PoolConfig, now: Moment) -> Option<&'a str> {
        let settings = config.setup.settings();
        settings
            .server_check_query
            .as_deref()
            .filter(|_| now >= self.heard + settings.server_check_delay && self.has_served)
    }

    #[inline]
    pub fn is_moved_out(&self) -> bool {
        !matches!(self.permit.charge, Charge::Pool)
    }

    pub(super) fn charge(&mut self, charge: Charge) -> Charge {
        self.info.activity.is_moved_out.store(!matches!(charge, Charge::Pool), Ordering::Relaxed);
        std::mem::replace(&mut self.permit.charge, charge)
    }

    /// Takes it out of the pool, which may replace it, if there is room. Otherwise it stays charged to the pool.
    pub fn move_out(&mut self, room: Option<PinPermit>, for_state: bool) {
        if let Charge::Pinned(room) = &mut self.permit.charge {
            if !room.use_for(for_state) {
                self.permit.pool.ledger.lock().charge_anyway();
                self.charge(Charge::Pool);
            }
            return;
        }
        let room = room.or_else(|| self.permit.pool.database.pin_budget.try_take());
        if let Some(mut room) = room
            && room.use_for(for_state)
        {
            self.charge(Charge::Pinned(room));
            self.permit.pool.discharge();
        }
    }

    /// Takes it back into the pool, if that has a place. Says whether it is in.
    pub fn move_in(&mut self) -> bool {
        if self.is_moved_out() && self.permit.pool.try_charge() {
            self.charge(Charge::Pool);
        }
        !self.is_moved_out()
    }

    pub(super) fn unpin(&self, now: Moment) {
        self.info.set_pins(Pins::empty(), now);
        self.info.activity.explained_until.set(now);
    }

    pub fn close(self: Box<Self>, reason: &str) {
        self.info.set_state(BackendState::Closing);
        let config = self.pool().config();
        if config.setup.settings().log_disconnections {
            tracing::info!(
                "{} closing because: {reason} (age={}s)",
                self.info,
                Moment::now().since(self.info.connected).as_secs()
            );
        }
        config.dialer.threads.clone().spawn(async move {
            let Lease { backend, permit, .. } = *self;
            backend.close(&config.dialer).await;
            drop(permit);
        });
    }

    /// Removes what its client left and gives it back to the pool. If that fails, it is closed.
    pub fn scrub(mut self: Box<Self>) {
        self.info.set_state(BackendState::Upkeep);
        self.has_served = true;
        let config = self.pool().config();
        config.dialer.threads.clone().spawn(async move {
            let settings = config.setup.settings();
            let runs_reset =
                config.policy.mode == crate::config::PoolMode::Session || settings.server_reset_query_always;
            let reset_query = settings.server_reset_query.as_deref().filter(|_| runs_reset);
            let scrub = self.backend.scrub(reset_query, config.target.connect_query.as_deref());
            match tokio::time::timeout(SCRUB_TIMEOUT, scrub).await {
                Ok(Ok(())) => {
                    self.unpin(Moment::now());
                    self.give_back();
                }
                Ok(Err(error)) => self.close(&format!("the scrub failed: {error}")),
                Err(_) => self.close("the scrub took too long"),
            }
        });
    }

    /// Returns it to the pool if it is clean, and closes it if not.
    pub fn give_back(self: Box<Self>) {
        let pool = self.pool().clone();
        match self.backend.link.clean() {
            Some(clean) => pool.take_back(self, clean, &pool.config(), Moment::now()),
            None => self.close("it cannot be made clean"),
        }
    }
}
