//! All that the web page shows, as one JSON document. `page/state.d.ts` describes it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::JoinError;

use super::health;
use super::history::{self, History, Usage};
use crate::admin::views::{self, LockRow, Locks};
use crate::clock::Moment;
use crate::config::Config;
use crate::pool::{LockEvent, Pooler};
use crate::sql::Level;

/// All open pages share one reading for this long. It is just under the time between a page's polls.
const FRESH_FOR: Duration = Duration::from_millis(900);

pub struct State {
    pooler: Arc<Pooler>,
    history: History,
    /// With when it goes stale. It stays locked while the next is made, so that others wait for that one.
    latest: Mutex<(Bytes, Moment)>,
}

impl State {
    pub fn start(pooler: Arc<Pooler>) -> Arc<State> {
        let state = Arc::new(State { pooler, history: History::default(), latest: Mutex::default() });
        let sampled = state.clone();
        tokio::spawn(crate::threads::vital("the page's history", async move {
            sampled.history.record(&sampled.pooler).await
        }));
        state
    }

    pub async fn read(self: &Arc<Self>) -> Result<Bytes, JoinError> {
        let mut latest = self.latest.lock().await;
        if Moment::now() >= latest.1 {
            let (locks, state) = (views::locks(&self.pooler, None).await, self.clone());
            // Thousands of rows take a while to write, and every timer runs on this thread.
            let document = tokio::task::spawn_blocking(move || state.document(&locks).to_string()).await?;
            *latest = (document.into(), Moment::now() + FRESH_FOR);
        }
        Ok(latest.0.clone())
    }

    fn document(&self, locks: &Locks) -> Value {
        let (pooler, setup, now) = (&self.pooler, self.pooler.setup(), Moment::now());
        let mut document = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "unready": health::unready(pooler),
            "problems": locks.unseen.iter().map(ToString::to_string).collect::<Value>(),
            "sample_seconds": history::INTERVAL.as_secs(),
            "samples_kept": history::KEPT,
        });
        // Assigned, since `json!` would copy them.
        document["locks"] = locks.rows.iter().map(|row| party(row, &setup.config)).collect();
        document["pools"] = history::usage(pooler).iter().map(|usage| self.pool(usage)).collect();
        document["events"] = pooler.events.recent().iter().rev().map(|recent| event(recent, now)).collect();
        document
    }

    fn pool(&self, Usage { row, sample, is_paused, outage }: &Usage) -> Value {
        json!({
            "database": row.database,
            "user": row.user,
            "size": row.size,
            "clients": row.clients.active + row.clients.waiting + row.clients.parked,
            "is_paused": is_paused,
            "outage": outage,
            "now": sample,
            "history": self.history.of(row),
        })
    }
}

fn party(row: &LockRow, config: &Config) -> Value {
    let user = row.user.as_deref().unwrap_or_default();
    let warning = config.database(&row.database).map(|entry| config.limits(entry, user, user).lock_hold_warning);
    json!({
        "database": row.database,
        "key": row.key.map(|key| key.to_string()),
        "name": row.name,
        "mode": row.mode.name(),
        "level": row.level.map(Level::name),
        "state": row.state(),
        "seconds": row.age.map(|age| age.as_secs_f64()),
        "is_long": row.is_held && warning.zip(row.age).is_some_and(|(limit, age)| !limit.is_zero() && age >= limit),
        "client_id": row.client_id,
        "user": row.user,
        "application_name": row.application_name,
        "addr": row.addr,
        "pid": row.pid,
        "blocked_by": row.blocked_by,
        "query": row.query,
    })
}

fn event(event: &LockEvent, now: Moment) -> Value {
    json!({
        "event": event.kind.name(),
        "seconds_ago": now.since(event.at).as_secs(),
        "database": event.database,
        "key": event.key.map(|key| key.to_string()),
        "name": event.name,
        "client_id": event.client_id,
        "user": event.user,
        "application_name": event.application_name,
        "addr": event.addr,
        "pid": event.pid,
        "detail": event.detail,
    })
}
