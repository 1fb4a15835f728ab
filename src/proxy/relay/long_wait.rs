//! Why a client waits for a backend or a pin permit, for its error and for the log.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::Ordering;

use super::frontend::Frontend;
use crate::clock::Moment;
use crate::pool::Admission;
use crate::session::PinKind;
use crate::wire::{Report, sqlstate};

const APPLICATIONS_NAMED: usize = 5;

fn cause(front: &Frontend, pin: Option<PinKind>) -> String {
    let (pool, admission) = (front.pool(), front.pool().database.admission());
    match pool.outage() {
        _ if admission >= Admission::Paused || pin.is_some_and(|kind| admission.holds_back(kind)) => {
            "the database is paused".into()
        }
        _ if pin.is_none() && pool.database.route.is_fenced() => "the database is changing servers".into(),
        Some(outage) if pin.is_none() => format!("no backend came free, and no other can be opened: {outage}"),
        _ => pool.shortage(pin).to_string(),
    }
}

/// For a wait that has lasted past `query_wait_timeout`.
pub fn give_up(front: &Frontend, pin: Option<PinKind>) -> Report {
    Report::error(sqlstate::TOO_MANY_CONNECTIONS, format!("query_wait_timeout: {}", cause(front, pin)))
}

/// For a wait that has lasted past `failover_timeout`, if that is for want of a server.
pub fn give_up_on_server(front: &Frontend, needs_home: bool) -> Option<Report> {
    let route = &front.pool().database.route;
    let cause = if needs_home && route.lacks_home() { route.failure() } else { front.pool().server_outage()? };
    Some(Report::error(
        sqlstate::CANNOT_CONNECT_NOW,
        format!("failover_timeout: lockkeeper cannot reach the server: {cause}"),
    ))
}

/// A program that needs more backends at once than it can get, such as `pg_dump -j`, shows nothing by itself.
pub fn log(front: &Frontend, pin: Option<PinKind>, now: Moment) {
    let (client, since) = (front.client(), front.client().requested.get());
    if front.pool().claim_log_line(now) {
        let (seconds, application) = (now.since(since).as_secs(), client.application_name());
        let occupants = if pin.is_none() { occupants(front, since) } else { String::new() };
        tracing::warn!(
            "{client} (application \"{application}\") has waited {seconds} s: {}{occupants}",
            cause(front, pin)
        );
    }
}

/// Those that have had the pool's backends ever since.
fn occupants(front: &Frontend, since: Moment) -> String {
    let mut backends = front.pool().backends();
    backends.retain(|info| info.activity.used.get() <= since && !info.activity.is_set_aside.load(Ordering::Relaxed));
    let ids: HashSet<u64> = backends.iter().filter_map(|info| info.client()).collect();
    let mut counts = BTreeMap::<String, usize>::new();
    for client in front.pool().database.pooler.clients().iter().filter(|client| ids.contains(&client.id)) {
        *counts.entry(client.application_name()).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let named =
        counts.iter().take(APPLICATIONS_NAMED).map(|(name, count)| format!("{count} by application \"{name}\""));
    match named.collect::<Vec<_>>().join(", ") {
        named if named.is_empty() => named,
        named => format!("; backends that were kept all that time: {named}"),
    }
}
