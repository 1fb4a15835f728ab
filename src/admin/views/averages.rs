//! Traffic over the last `stats_period`, and the log line that reports it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Moment;
use crate::daemon::{self, State};
use crate::pool::Pooler;
use crate::stats::{Count, Totals};

/// A new `stats_period` takes effect within this.
const TICK: Duration = Duration::from_secs(1);

/// By database. Only [`take_averages`] writes it.
static LAST: Mutex<BTreeMap<String, Period>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Clone, Copy, Default)]
pub struct Period {
    added: Totals,
    length: Duration,
}

impl Period {
    /// For a time, the mean of what it times. For anything else, the rate per second.
    pub fn average(&self, count: Count) -> u64 {
        let each = |event| self.added[count].checked_div(self.added[event]);
        match count {
            Count::TransactionMicros => each(Count::Transactions),
            Count::QueryMicros => each(Count::Queries),
            Count::WaitMicros => each(Count::Assignments),
            _ => (u128::from(self.added[count]) * 1000).checked_div(self.length.as_millis()).map(|rate| rate as u64),
        }
        .unwrap_or(0)
    }
}

/// Of one database, or of all together.
pub fn last_period(database: Option<&str>) -> Period {
    let last = LAST.lock();
    match database {
        Some(name) => last.get(name).copied().unwrap_or_default(),
        None => last.values().fold(Period::default(), |sum, one| Period { added: sum.added + one.added, ..*one }),
    }
}

pub async fn take_averages(pooler: Arc<Pooler>) {
    let read = || -> BTreeMap<String, Totals> {
        pooler.databases().iter().map(|database| (database.name.clone(), database.totals())).collect()
    };
    // A process that has taken over starts with the old one's counts.
    let (mut began, mut before) = (Moment::now(), read());
    loop {
        let (now, end) = (Moment::now(), began.timeout(pooler.setup().settings().stats_period));
        if now < end {
            tokio::time::sleep(end.since(now).min(TICK)).await;
            continue;
        }
        let totals = read();
        let period = |(name, &total): (&String, &Totals)| {
            let added = total - before.get(name).copied().unwrap_or_default();
            (name.clone(), Period { added, length: now.since(began) })
        };
        *LAST.lock() = totals.iter().map(period).collect();
        (began, before) = (now, totals);
        let line = summary(&last_period(None));
        daemon::notify(State::Status(&line));
        if pooler.setup().settings().log_stats {
            tracing::info!("{line}");
        }
    }
}

/// Log analysers parse this line, so it has PgBouncer's fields in their order.
fn summary(period: &Period) -> String {
    format!(
        "stats: {} xacts/s, {} queries/s, {} client parses/s, {} server parses/s, {} binds/s, {} client logins/s, \
         in {} B/s, out {} B/s, xact {} us, query {} us, wait {} us",
        period.average(Count::Transactions),
        period.average(Count::Queries),
        period.average(Count::ClientParses),
        period.average(Count::ServerParses),
        period.average(Count::Binds),
        period.average(Count::Logins),
        period.average(Count::BytesReceived),
        period.average(Count::BytesSent),
        period.average(Count::TransactionMicros),
        period.average(Count::QueryMicros),
        period.average(Count::WaitMicros),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Counters;

    #[test]
    fn counts_are_per_second_and_times_are_per_event() {
        let counters = Counters::default();
        counters.add(Count::Queries, 120);
        counters.add(Count::QueryMicros, 6000);
        counters.add(Count::WaitMicros, 5);
        let period = Period { added: counters.read(), length: Duration::from_secs(60) };
        let averages = [Count::Queries, Count::QueryMicros, Count::WaitMicros].map(|count| period.average(count));
        assert_eq!(averages, [2, 50, 0]);
        assert_eq!(Period::default().average(Count::Queries), 0);
    }
}
