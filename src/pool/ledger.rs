//! A pool's accounts. An ordinary query never needs them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{BackendInfo, BackendState, Lease};
use crate::backend::ConnectError;
use crate::clock::Moment;
use crate::session::Vars;

/// Clients wait this long for a server that may be restarting, before they are given its error.
const GRACE: Duration = Duration::from_millis(1500);
/// Trying a server that is down costs it nothing, so this is done often.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// After a refused login. It doubles, up to `server_login_retry`.
const FIRST_REFUSAL_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Ledger {
    /// Backends that count against `pool_size`, with those that are being opened.
    pub charged: usize,
    /// How much of the reserve pool is in use.
    pub reserve: usize,
    /// Left by pins that ended when the pool was full.
    pub spares: Vec<Box<Lease>>,
    pub backends: BTreeMap<u64, Arc<BackendInfo>>,
    /// The start-up profile of each backend that is being opened.
    pub opening: Vec<Option<Vars>>,
    /// How many have opened in a row. One bad password then costs one failed login, not a poolful.
    pub streak: usize,
    /// When upkeep took a backend that it will soon give back.
    pub lent: Option<Moment>,
    pub outage: Option<Outage>,
    /// The next host to try.
    pub host: usize,
    /// `max_db_connections` or `max_user_connections` keeps a waiter from a backend.
    pub is_capped: bool,
}

#[derive(Debug)]
pub struct Outage {
    pub error: ConnectError,
    pub retry_at: Moment,
    since: Moment,
    pause: Duration,
}

impl Ledger {
    pub fn charge_anyway(&mut self) {
        self.charged += 1;
    }

    pub fn note_failure(&mut self, error: ConnectError, longest_pause: Duration, now: Moment) {
        let earlier = self.outage.take().filter(|outage| now < outage.retry_at + Duration::from_secs(60));
        let since = earlier.as_ref().map_or(now, |outage| outage.since);
        let refusal_pause = earlier.map_or(Duration::ZERO, |outage| outage.pause * 2).max(FIRST_REFUSAL_PAUSE);
        let pause = if error.is_passing() { RETRY_PAUSE } else { refusal_pause }.min(longest_pause);
        self.outage = Some(Outage { error, retry_at: now + pause, since, pause });
        self.streak = 0;
    }

    /// Whether waiters should be given the outage's error, rather than wait for a backend that exists.
    pub fn is_hopeless(&self, now: Moment) -> bool {
        let Some(outage) = &self.outage else { return false };
        let will_serve = |info: &Arc<BackendInfo>| {
            let is_usable = info.retirement().is_none() && info.state() != BackendState::Closing;
            outage.error.is_server_full() || is_usable && info.pins().is_empty()
        };
        !self.backends.values().any(will_serve) && (!outage.error.is_passing() || now >= outage.since + GRACE)
    }
}
