//! One real server, known by what it says of itself: the room that it has, and the locks on it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::accounts::{CapId, EntryId, Limit};
use super::{BackendInfo, Client, Order, Pool, SharedCheck, internal_query};
use crate::backend::{Backend, ConnectionLimit, QueryError, Room};
use crate::clock::{AtomicMoment, Moment};
use crate::wire::{Report, sqlstate};

/// The server is asked less and less often about a departed client's statement.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Server {
    /// Empty for a connection that has not asked.
    pub identity: Vec<u8>,
    /// One for `max_connections`, and one for each database and role that has a limit.
    caps: Mutex<HashMap<Vec<u8>, CapId>>,
    /// `None` while nothing watches them.
    departures: Mutex<Option<Vec<Departure>>>,
    has_news: Notify,
    pub locks: Arc<SharedCheck>,
    /// For each database that has backends here.
    definitions: Mutex<HashMap<String, Weak<SharedCheck>>>,
    /// When the last sweep began.
    pub swept: AtomicMoment,
    pub sweep_due: AtomicMoment,
}

/// A statement whose client has left. Only the server knows whether it waits for a lock, holds one, or has none.
#[derive(Clone)]
struct Departure {
    pool: Arc<Pool>,
    backend: Arc<BackendInfo>,
    client: Arc<Client>,
    /// It may keep its locks until then.
    until: Moment,
}

/// The backends that have advisory locks, and whether each waits for one.
#[derive(Default)]
pub struct Lockers(HashMap<u32, bool>);

impl Lockers {
    pub const QUERY: &str =
        "SELECT pid, bool_and(granted) FROM pg_lock_status() WHERE locktype = 'advisory' GROUP BY pid";

    pub fn add(&mut self, row: &[&[u8]]) {
        if let [pid, granted] = *row {
            self.0.extend(str::from_utf8(pid).ok().and_then(|pid| Some((pid.parse().ok()?, granted == b"f"))));
        }
    }

    pub fn has(&self, pid: u32) -> bool {
        self.0.contains_key(&pid)
    }
}

impl Server {
    pub fn new(identity: Vec<u8>) -> Server {
        Server { identity, ..Server::default() }
    }

    /// Asks a backend which server it is on and how much room that has, and tells the accounts.
    pub async fn read(backend: &mut Backend, pool: &Pool, entry: EntryId) -> Result<Arc<Server>, QueryError> {
        let located = pool.accounts(|accounts| accounts.located());
        let room = Room::read(backend).await?;
        if let Some(pid) = room.pid {
            backend.link.state_mut().set_pid(pid);
        }
        pool.config().server_database.note_server(&backend.key.endpoint.address, &room.identity);
        let server = pool.database.pooler.server(room.identity);
        let mut caps = server.caps.lock();
        pool.accounts(|accounts| {
            let mut readings = Vec::new();
            for ConnectionLimit { key, name, size, reserved, in_use } in room.limits {
                let limit =
                    Limit { name, connections: size.saturating_sub(reserved), pinned: None, margin: Some(size / 10) };
                readings.push((caps.entry(key).or_insert_with(|| accounts.add_cap(limit)).clone(), limit, in_use));
            }
            // These count as this process's own by now, and the server's count may be older than they are.
            let newcomers = accounts.located() - located;
            accounts.locate(entry, pool.caps_with(readings.iter().map(|(cap, ..)| cap.clone()).collect()));
            for (cap, limit, in_use) in readings {
                accounts.note_reading(&cap, limit, in_use + newcomers);
            }
        });
        drop(caps);
        Ok(server)
    }

    pub fn definitions(&self, dbname: &str) -> Arc<SharedCheck> {
        self.definitions.lock().retain(|_, check| check.strong_count() > 0);
        super::pooler::shared(&self.definitions, dbname.into(), SharedCheck::default)
    }

    pub fn database_count(&self) -> u32 {
        self.definitions.lock().len() as u32
    }

    /// Ends the client if its statement waits for a lock, or holds one past `abandoned_query_timeout`.
    pub fn watch_departure(self: &Arc<Self>, pool: Arc<Pool>, backend: Arc<BackendInfo>, client: Arc<Client>) {
        let config = pool.config();
        let until = Moment::now().timeout(config.setup.settings().abandoned_query_timeout);
        let mut departures = self.departures.lock();
        if departures.is_none() {
            config.dialer.threads.spawn(self.clone().watch());
        }
        departures.get_or_insert_default().push(Departure { pool, backend, client, until });
        self.has_news.notify_one();
    }

    /// One reading serves all of them.
    async fn watch(self: Arc<Self>) {
        let mut pause = SHORTEST_PAUSE;
        for round in 0.. {
            let has_news = tokio::time::timeout(pause, self.has_news.notified()).await.is_ok();
            pause = if has_news { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            let Some(departures) = self.departures() else { return };
            // In turn, since one pool may have no backend to ask on.
            let (Departure { pool, backend, .. }, mut lockers) =
                (&departures[round % departures.len()], Lockers::default());
            let answer =
                internal_query::run(pool, Some(&backend.key.endpoint), Lockers::QUERY, |row| lockers.add(row)).await;
            for Departure { backend, client, until, .. } in departures {
                let is_overdue = (answer.is_err() || lockers.has(backend.pid())) && Moment::now() >= until;
                if is_overdue || lockers.0.get(&backend.pid()) == Some(&true) {
                    let report = Report::fatal(sqlstate::QUERY_CANCELED, "the client left a lock behind");
                    client.order(Order::Kill { report, holder_of: Some(backend.id) });
                }
            }
            tokio::time::sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Those that are still running, if any is.
    fn departures(&self) -> Option<Vec<Departure>> {
        let mut departures = self.departures.lock();
        departures.as_mut()?.retain(|departure| departure.backend.client() == Some(departure.client.id));
        departures.take_if(|departures| departures.is_empty());
        departures.clone()
    }
}
