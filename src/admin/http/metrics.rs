//! What `/metrics` reports. It needs no login, so it has no lock key, lock name or query text, and
//! it never asks a server.

use super::exposition::Exposition;
use super::history::{self, Usage};
use super::{health, shown};
use crate::admin::views::{self, Listeners, PinRow};
use crate::pool::{Condition, Database, EventKind, HOLD_BUCKETS, PinUsage};
use crate::proxy::Proxy;
use crate::session::Pins;
use crate::stats::Count;
use std::collections::HashSet;

/// Those named `_seconds_total` are counted in microseconds.
const COUNTERS: [(Count, &str, &str); 23] = [
    (Count::Logins, "logins_total", "Clients that logged in."),
    (Count::Transactions, "transactions_total", "Transactions that clients ran."),
    (Count::Queries, "queries_total", "Queries that clients ran."),
    (Count::Assignments, "assignments_total", "Times that a client was given a backend."),
    (Count::BytesReceived, "received_bytes_total", "Bytes from clients."),
    (Count::BytesSent, "sent_bytes_total", "Bytes to clients."),
    (Count::TransactionMicros, "transaction_seconds_total", "Time in transactions."),
    (Count::QueryMicros, "query_seconds_total", "Time in queries."),
    (Count::WaitMicros, "wait_seconds_total", "Time that clients waited for a backend."),
    (Count::ClientParses, "client_parses_total", "Statements that clients prepared."),
    (Count::ServerParses, "server_parses_total", "Statements prepared on backends."),
    (Count::Binds, "binds_total", "Prepared statements that clients bound."),
    (Count::Probes, "probes_total", "Times that a backend was asked what it holds."),
    (
        Count::Checks,
        "definition_checks_total",
        "Checks that routines, views and triggers are as the snapshot has them.",
    ),
    (Count::Sweeps, "sweeps_total", "Searches of a server for stray locks."),
    (Count::Snapshots, "snapshots_total", "Readings of the catalog."),
    (Count::SettingReplays, "setting_replays_total", "Times that a client's settings were applied to a backend."),
    (Count::StatementReplays, "statement_replays_total", "Statements prepared again on another backend."),
    (Count::Connects, "connects_total", "Backends opened."),
    (Count::NotificationsHeard, "notifications_heard_total", "Notifications that shared listeners heard."),
    (Count::NotificationsPassed, "notifications_passed_total", "Copies of those that were queued for clients."),
    (Count::SubscriptionMoves, "subscription_moves_total", "Moves of a subscription from or to a client's backend."),
    (Count::SubscriptionsLost, "subscriptions_lost_total", "Listeners ended with a shared listener or for a backlog."),
];

pub fn render(proxy: &Proxy) -> prometheus::Result<String> {
    let (pooler, mut out) = (&proxy.pooler, Exposition::default());
    add_process(&mut out, proxy);
    let (pools, pins, setup) = (history::usage(pooler), views::pins(pooler), pooler.setup());
    for usage in &pools {
        add_pool(&mut out, usage);
    }
    let listeners = Listeners::by_database(pooler);
    for database in pooler.databases().iter().filter(|database| shown::database(database, &setup)) {
        add_hosts(&mut out, database);
        add_pins(&mut out, database, &pins);
        add_listeners(&mut out, database, listeners.get(&database.name).unwrap_or(&Listeners::default()));
        add_traffic(&mut out, database);
    }
    let with_pools: HashSet<&str> = pools.iter().map(|usage| usage.row.database.as_str()).collect();
    for row in views::detection(pooler).iter().filter(|row| with_pools.contains(row.database.as_str())) {
        let help = "1 if every transaction is probed. SHOW DETECTION says why.";
        out.gauge("probing_always", help, &[("database", &row.database)], row.reason.is_some().into());
    }
    out.encode()
}

fn add_process(out: &mut Exposition, proxy: &Proxy) {
    let pooler = &proxy.pooler;
    out.gauge("build_info", "Always 1.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    out.gauge("ready", "1 if /readyz succeeds.", &[], health::unready(pooler).is_none().into());
    out.gauge("clients", "Clients that are logged in.", &[], pooler.client_count() as f64);
    out.gauge("max_clients", "max_client_conn.", &[], pooler.setup().settings().max_client_conn as f64);
    out.gauge("unfinished_logins", "Connections that have yet to log in.", &[], proxy.unfinished_logins() as f64);
    out.gauge("old_processes", "Replaced processes that still run.", &[], proxy.old_processes.lock().len() as f64);
    out.counter(
        "log_lines_dropped_total",
        "Log lines that an output did not take.",
        &[],
        proxy.dropped_log_lines() as f64,
    );
    for kind in EventKind::ALL {
        let count = pooler.events.count(kind) as f64;
        out.counter("lock_events_total", "Events, as in SHOW LOCK_EVENTS.", &[("event", kind.name())], count);
    }
}

fn add_pool(out: &mut Exposition, Usage { row, outage, is_paused, .. }: &Usage) {
    let (clients, backends) = (row.clients, row.backends);
    let labels @ [database, user] = [("database", row.database.as_str()), ("user", row.user.as_str())];
    for (state, count) in [("active", clients.active), ("waiting", clients.waiting), ("parked", clients.parked)] {
        out.gauge("pool_clients", "Clients of a pool.", &[database, user, ("state", state)], count as f64);
    }
    for (state, count) in [
        ("active", backends.active.saturating_sub(backends.pinned + backends.listening)),
        ("pinned", backends.pinned),
        ("listening", backends.listening),
        ("idle", backends.idle),
        ("upkeep", backends.upkeep + backends.being_canceled),
        ("opening", backends.opening),
    ] {
        out.gauge("pool_backends", "Backends of a pool.", &[database, user, ("state", state)], count as f64);
    }
    out.gauge("pool_size", "pool_size; 0 is no limit.", &labels, row.size as f64);
    out.gauge("pool_paused", "1 from PAUSE until RESUME.", &labels, (*is_paused).into());
    out.gauge("pool_connect_failing", "1 if the last try to open a backend failed.", &labels, outage.is_some().into());
    let wait = clients.max_wait.as_secs_f64();
    out.gauge("longest_wait_seconds", "The longest wait for a backend that is going on.", &labels, wait);
}

fn add_hosts(out: &mut Exposition, database: &Database) {
    let (labels @ [label], mut hosts) = ([("database", database.name.as_str())], database.route.reports());
    let is_missing = hosts.iter().any(|host| host.host_state.was_primary())
        && hosts.iter().all(|host| !matches!(host.host_state.condition(), Condition::Unknown))
        && !hosts.iter().any(|host| host.is_home && host.host_state.live().is_some_and(|status| !status.is_standby));
    out.gauge(
        "primary_missing",
        "1 if it has had a primary, and none that can be used answers.",
        &labels,
        is_missing.into(),
    );
    out.gauge("primaries", "How many of its servers take writes.", &labels, database.route.primaries() as f64);
    hosts.sort_by(|one, other| one.name.cmp(&other.name));
    hosts.dedup_by(|one, other| one.name == other.name);
    for host in hosts {
        let name = host.name.to_string();
        let labels @ [_, name] = [label, ("host", name.as_str())];
        let info = [label, name, ("role", host.role().unwrap_or("unknown")), ("state", host.state())];
        out.gauge("host_info", "Always 1.", &info, 1.0);
        let timeline = host.host_state.status().and_then(|status| status.timeline()).unwrap_or(0);
        out.gauge("host_timeline", "A host's timeline; 0 is unknown.", &labels, timeline.into());
        let lag = host.host_state.lag().unwrap_or_default();
        out.gauge("host_lag_seconds", "How far a standby is behind.", &labels, lag.as_secs_f64());
    }
}

/// `pins` are those of all databases, oldest first.
fn add_pins(out: &mut Exposition, database: &Database, pins: &[PinRow]) {
    let labels @ [label] = [("database", database.name.as_str())];
    let pins: Vec<_> = pins.iter().filter(|pin| pin.database == database.name).collect();
    for (reason, name) in Pins::all().iter().zip(Pins::all().names()) {
        let help = "Clients that keep their backend. One with several reasons counts under each.";
        let count = pins.iter().filter(|pin| pin.reasons.contains(reason)).count();
        out.gauge("pinned_connections", help, &[label, ("reason", &name)], count as f64);
    }
    let oldest = pins.iter().find(|pin| pin.reasons.contains(Pins::LOCK)).map_or(0.0, |pin| pin.age.as_secs_f64());
    out.gauge("oldest_lock_pin_seconds", "The age of the oldest pin of a lock holder.", &labels, oldest);

    let PinUsage { used, size, waiting } = database.pin_usage();
    out.gauge("pin_budget_used", "Backends that are pinned or blocked on a lock.", &labels, used as f64);
    out.gauge("pin_budget_size", "How many of those there is room for.", &labels, size as f64);
    out.gauge("pin_budget_waiting", "Clients that wait for that room.", &labels, waiting as f64);

    let (counts, sum) = database.hold_times.read();
    let help = "Time from a client's first session lock until it held none.";
    out.histogram("lock_hold_seconds", help, &labels, &HOLD_BUCKETS, &counts, sum.as_secs_f64());
}

fn add_listeners(out: &mut Exposition, database: &Database, listeners: &Listeners) {
    let labels = [("database", database.name.as_str())];
    out.gauge("listeners", "Clients that listen on a channel.", &labels, listeners.count as f64);
    out.gauge("channels", "The channels that they listen on.", &labels, listeners.channels.len() as f64);
    let help = "The most notifications that wait for one client.";
    out.gauge("largest_listen_backlog_bytes", help, &labels, listeners.backlog as f64);
}

fn add_traffic(out: &mut Exposition, database: &Database) {
    let totals = database.totals();
    for (count, name, help) in COUNTERS {
        let unit = if name.ends_with("_seconds_total") { 1e6 } else { 1.0 };
        out.counter(name, help, &[("database", &database.name)], totals[count] as f64 / unit);
    }
}
