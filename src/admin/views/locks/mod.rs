//! Every advisory lock with its holders and waiters. The server says which there are, and the
//! proxy's notes add the client, the name, the statement and the time.

mod blockers;
mod reading;
mod survey;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::reading::{Activity, Entry};
use self::survey::Server;
use super::clients_by_id;
use crate::clock::Moment;
use crate::pool::{BackendInfo, Client, ClientState, Database, Pooler};
use crate::session::Note;
use crate::sql::{Key, Level, Mode};

#[derive(Debug, Clone)]
pub struct LockRow {
    pub database: String,
    /// `None` only for a parked call whose key the server has yet to work out.
    pub key: Option<Key>,
    pub name: Option<String>,
    pub mode: Mode,
    pub level: Option<Level>,
    pub is_held: bool,
    /// Since the lock call.
    pub age: Option<Duration>,
    /// `None` outside this proxy.
    pub client_id: Option<u64>,
    /// The id of the proxy's backend.
    pub backend_id: Option<u64>,
    pub user: Option<String>,
    pub application_name: Option<String>,
    pub addr: Option<String>,
    /// `None` for a parked client and for a prepared transaction.
    pub pid: Option<u32>,
    /// Holders first, then those ahead in the queue. A prepared transaction is 0.
    pub blocked_by: Vec<u32>,
    pub query: Option<String>,
    pub host: Option<String>,
}

/// A database whose locks are missing from the answer.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot show the locks of {database}: {reason}")]
pub struct Unseen {
    pub database: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Locks {
    /// By real database and key; holders before waiters, and the oldest first.
    pub rows: Vec<LockRow>,
    pub unseen: Vec<Unseen>,
}

/// Call this on the control thread. Names that lead to one real database share its locks.
pub async fn locks(pooler: &Arc<Pooler>, only: Option<&Arc<Database>>) -> Locks {
    let asked = Moment::now();
    let (servers, unseen) = survey::run(pooler, only).await;
    let (clients, now) = (clients_by_id(pooler), Moment::now());
    let parked = clients.values().filter(|client| client.state() == ClientState::Parked);
    let mut parked: Vec<_> = parked.filter_map(|client| Some((client, client.parked()?))).collect();
    let mut all = Vec::new();
    for (index, server) in servers.iter().enumerate() {
        let mut rows = server_rows(server, &clients, asked, now);
        // Behind a list of hosts, a parked client belongs where its key is in use.
        let is_here = |(client, note): &mut (&Arc<Client>, Note)| {
            let serves = |server: &Server| server.serves(&client.database);
            let has_key = || note.key.is_some_and(|key| server.reading.entries.contains_key(&key));
            serves(server) && (has_key() || !servers[index + 1..].iter().any(serves))
        };
        for (client, note) in parked.extract_if(.., is_here) {
            let mut row = LockRow::new(&client.database.name, note.key, note.mode);
            let entries = note.key.and_then(|key| server.reading.entries.get(&key));
            row.blocked_by = blockers::holders(entries.map_or(&[], Vec::as_slice), note.mode);
            rows.push(row.with_note(&note, now).with_client(client));
        }
        rows.sort_by_key(|row| (row.key, !row.is_held, Reverse(row.age), row.pid));
        all.extend(rows.into_iter().map(|row| LockRow { host: server.host(), ..row }));
    }
    Locks { rows: all, unseen }
}

fn server_rows(server: &Server, clients: &HashMap<u64, Arc<Client>>, asked: Moment, now: Moment) -> Vec<LockRow> {
    let mut by_pid = HashMap::<Option<u32>, Vec<LockRow>>::default();
    for (&key, entries) in &server.reading.entries {
        let name = server.name_of(key).map(|name| text(&name));
        for (entry, blocked_by) in entries.iter().zip(blockers::of_queue(entries)) {
            let Entry { mode, is_held, pid, waited } = *entry;
            let row = LockRow::new(&server.database, Some(key), mode);
            let row = LockRow { name: name.clone(), is_held, pid, age: waited, blocked_by, ..row };
            by_pid.entry(pid).or_default().push(row);
        }
    }
    let (backends, mut all) = (server.backends(), Vec::new());
    for (pid, rows) in by_pid {
        let activity = pid.and_then(|pid| server.reading.activity.get(&pid));
        let rows = rows.into_iter().map(|row| row.with_activity(activity));
        match pid.and_then(|pid| backends.get(&pid)) {
            Some(info) => all.extend(decorate(rows, info, clients, asked, now)),
            None => all.extend(rows),
        }
    }
    all
}

/// Adds what the proxy knows to the rows of one of its own backends.
fn decorate(
    rows: impl Iterator<Item = LockRow>,
    info: &BackendInfo,
    clients: &HashMap<u64, Arc<Client>>,
    asked: Moment,
    now: Moment,
) -> Vec<LockRow> {
    // A copy, so that the backend's client does not wait while it is indexed.
    let holdings = info.holdings.lock().clone();
    let (note_for, current) = (holdings.index(), info.client());
    let has_changed_hands = info.activity.used.get() > asked;
    let rows = rows.filter_map(|mut row| {
        let note = note_for(row.key?, row.mode, row.is_held);
        // The lock may have been the last client's, and must not be laid at the door of this one.
        if has_changed_hands && note.is_none_or(|note| note.key.is_none()) {
            return None;
        }
        row.database.clone_from(&info.database);
        row.backend_id = Some(info.id);
        // A backend can outlive its client, with its locks, until its statement ends.
        row.client_id = current.or_else(|| note.and(info.last_client()));
        if let Some(client) = row.client_id.and_then(|id| clients.get(&id)) {
            row = row.with_client(client);
        }
        Some(if let Some(note) = note { row.with_note(note, now) } else { row })
    });
    rows.collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl LockRow {
    fn new(database: &str, key: Option<Key>, mode: Mode) -> LockRow {
        LockRow {
            database: database.into(),
            key,
            name: None,
            mode,
            level: None,
            is_held: false,
            age: None,
            client_id: None,
            backend_id: None,
            user: None,
            application_name: None,
            addr: None,
            pid: None,
            blocked_by: Vec::new(),
            query: None,
            host: None,
        }
    }

    pub fn state(&self) -> &'static str {
        if self.is_held { "held" } else { "waiting" }
    }

    fn with_activity(self, activity: Option<&Activity>) -> LockRow {
        let Activity { user, application_name, addr } = activity.cloned().unwrap_or_default();
        LockRow { user, application_name, addr, ..self }
    }

    fn with_client(self, client: &Client) -> LockRow {
        LockRow {
            client_id: Some(client.id),
            user: Some(client.user.name.clone()),
            application_name: Some(client.application_name()),
            addr: Some(client.address.to_string()),
            ..self
        }
    }

    fn with_note(self, note: &Note, now: Moment) -> LockRow {
        LockRow {
            name: note.name.as_deref().map(text).or(self.name),
            level: note.level,
            age: Some(now.since(note.since)),
            query: (!note.query.is_empty()).then(|| text(&note.query)),
            ..self
        }
    }
}
