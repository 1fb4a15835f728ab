//! Pool use, and the counters of traffic.

use std::sync::atomic::Ordering;

use bytes::BytesMut;

use crate::admin::console::table::{Numeric, Table};
use crate::admin::views::{self, BackendCounts, ClientCounts, Period, PoolRow};
use crate::auth::CONSOLE;
use crate::config::PoolMode;
use crate::pool::Pooler;
use crate::stats::{Count, Totals};

/// A counter and the names that each of PgBouncer's views has for it.
struct Stat {
    count: Count,
    /// After `total_` and after `avg_` in STATS.
    stats: [&'static str; 2],
    /// In STATS_TOTALS and in STATS_AVERAGES.
    split: [&'static str; 2],
    /// After `total_` and `avg_` in TOTALS.
    totals: &'static str,
}

const fn plain(count: Count, name: &'static str) -> Stat {
    Stat { count, stats: [name; 2], split: [name; 2], totals: name }
}

const fn prefixed(count: Count, name: &'static str, average: &'static str, totals: &'static str) -> Stat {
    Stat { count, stats: [name; 2], split: [name, average], totals }
}

const STATS: [Stat; 12] = [
    plain(Count::Assignments, "server_assignment_count"),
    plain(Count::Transactions, "xact_count"),
    plain(Count::Queries, "query_count"),
    Stat {
        count: Count::BytesReceived,
        stats: ["received", "recv"],
        split: ["bytes_received"; 2],
        totals: "client_bytes",
    },
    Stat { count: Count::BytesSent, stats: ["sent"; 2], split: ["bytes_sent"; 2], totals: "server_bytes" },
    plain(Count::TransactionMicros, "xact_time"),
    plain(Count::QueryMicros, "query_time"),
    plain(Count::WaitMicros, "wait_time"),
    prefixed(Count::ClientParses, "client_parse_count", "avg_client_parse_count", "ps_client_parse_count"),
    prefixed(Count::ServerParses, "server_parse_count", "avg_server_parse_count", "ps_server_parse_count"),
    prefixed(Count::Binds, "bind_count", "avg_bind_count", "ps_bind_count"),
    prefixed(Count::Logins, "client_login_count", "avg_client_login_count", "client_login_count"),
];

/// The work that the proxy does on its own account.
const OWN_WORK: [(&str, Count); 8] = [
    ("probes", Count::Probes),
    ("setting_replays", Count::SettingReplays),
    ("statement_replays", Count::StatementReplays),
    ("sweeps", Count::Sweeps),
    ("snapshots", Count::Snapshots),
    ("connects", Count::Connects),
    ("checks", Count::Checks),
    ("subscription_moves", Count::SubscriptionMoves),
];

struct Traffic {
    database: String,
    totals: Totals,
    period: Period,
}

fn traffic(pooler: &Pooler) -> Vec<Traffic> {
    let rows = pooler.databases().into_iter().map(|database| Traffic {
        database: database.name.clone(),
        totals: database.totals(),
        period: views::last_period(Some(&database.name)),
    });
    rows.collect()
}

fn sum(pooler: &Pooler) -> Totals {
    pooler.databases().iter().map(|database| database.totals()).sum()
}

impl<'a> Table<'a, Traffic> {
    fn by_database(rows: &'a [Traffic]) -> Self {
        Table::of(rows).column("database", |row| &row.database)
    }

    fn totals(self, name: fn(&Stat) -> String) -> Self {
        STATS.iter().fold(self, |table, stat| table.column(&name(stat), |row| Numeric(row.totals[stat.count])))
    }

    fn averages(self, name: fn(&Stat) -> String) -> Self {
        STATS.iter().fold(self, |table, stat| table.column(&name(stat), |row| Numeric(row.period.average(stat.count))))
    }
}

pub fn stats(pooler: &Pooler, out: &mut BytesMut) {
    Table::by_database(&traffic(pooler))
        .totals(|stat| format!("total_{}", stat.stats[0]))
        .averages(|stat| format!("avg_{}", stat.stats[1]))
        // Debian's prometheus-pgbouncer-exporter still reads this old name.
        .column("total_requests", |row| Numeric(row.totals[Count::Queries]))
        .put(out);
}

pub fn stats_totals(pooler: &Pooler, out: &mut BytesMut) {
    Table::by_database(&traffic(pooler)).totals(|stat| stat.split[0].into()).put(out);
}

pub fn stats_averages(pooler: &Pooler, out: &mut BytesMut) {
    Table::by_database(&traffic(pooler)).averages(|stat| stat.split[1].into()).put(out);
}

pub fn totals(pooler: &Pooler, out: &mut BytesMut) {
    let (sum, period) = (sum(pooler), views::last_period(None));
    let totals = STATS.iter().map(|stat| (format!("total_{}", stat.totals), sum[stat.count]));
    let averages = STATS.iter().map(|stat| (format!("avg_{}", stat.totals), period.average(stat.count)));
    let rows: Vec<_> = totals.chain(averages).collect();
    Table::of(&rows).column("name", |row| &row.0).column("value", |row| Numeric(row.1)).put(out);
}

pub fn counters(pooler: &Pooler, out: &mut BytesMut) {
    let sum = sum(pooler);
    Table::of(&OWN_WORK).column("name", |row| row.0).column("value", |row| sum[row.1]).put(out);
}

pub fn channels(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&views::channels(pooler))
        .column("database", |row| &row.database)
        .column("channel", |row| &row.channel)
        .column("listeners", |row| row.listeners)
        .column("pinned", |row| row.pinned)
        .column("notifications", |row| row.notifications)
        .column("backlog", |row| row.backlog as u64)
        .column("pid", |row| row.pid)
        .put(out);
}

pub fn pools(pooler: &Pooler, out: &mut BytesMut) {
    let mut rows = views::pools(pooler);
    let visitors = pooler.known_database(CONSOLE).map_or(0, |console| console.clients.load(Ordering::Relaxed));
    rows.push(PoolRow {
        database: CONSOLE.into(),
        user: CONSOLE.into(),
        mode: PoolMode::Statement,
        size: 0,
        load_balance: None,
        clients: ClientCounts { active: visitors, ..ClientCounts::default() },
        backends: BackendCounts::default(),
    });
    // A cancel never waits for a connection, and an idle backend is never set aside untested.
    let none = |_| 0_usize;
    Table::of(&rows)
        .column("database", |row| &row.database)
        .column("user", |row| &row.user)
        .column("cl_active", |row| row.clients.active)
        .column("cl_waiting", |row| row.clients.waiting + row.clients.parked)
        .column("cl_active_cancel_req", |row| row.backends.cancels_in_flight)
        .column("cl_waiting_cancel_req", none)
        .column("sv_active", |row| row.backends.active)
        .column("sv_active_cancel", |row| row.backends.cancels_in_flight)
        .column("sv_being_canceled", |row| row.backends.being_canceled)
        .column("sv_idle", |row| row.backends.idle)
        .column("sv_used", none)
        .column("sv_tested", |row| row.backends.upkeep)
        .column("sv_login", |row| row.backends.opening)
        .column("maxwait", |row| row.clients.max_wait.as_secs() as usize)
        .column("maxwait_us", |row| row.clients.max_wait.subsec_micros())
        .column("pool_mode", |row| row.mode.as_str())
        .column("load_balance_hosts", |row| row.load_balance.map(|how| how.as_str()))
        .put(out);
}
