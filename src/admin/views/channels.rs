//! The channels that clients listen on.

use std::collections::{BTreeMap, HashSet};

use crate::pool::Pooler;

#[derive(Debug, Clone, Default)]
pub struct ChannelRow {
    pub database: String,
    pub channel: String,
    pub listeners: usize,
    /// Those of them that keep a backend.
    pub pinned: usize,
    /// Since a shared listener began to hear the channel.
    pub notifications: u64,
    /// The most bytes that wait for one of its listeners.
    pub backlog: usize,
    /// That of a shared listener that hears it.
    pub pid: Option<u32>,
}

/// Those of one database.
#[derive(Debug, Default)]
pub struct Listeners {
    pub count: usize,
    pub channels: HashSet<Box<[u8]>>,
    /// The most bytes that wait for one of them.
    pub backlog: usize,
}

impl Listeners {
    pub fn by_database(pooler: &Pooler) -> BTreeMap<String, Listeners> {
        let mut all = BTreeMap::<String, Listeners>::new();
        for client in pooler.clients() {
            let Some(subscription) = client.subscription() else { continue };
            let listeners = all.entry(client.database.name.clone()).or_default();
            listeners.count += 1;
            listeners.channels.extend(subscription.channels().iter().map(Box::from));
            listeners.backlog = listeners.backlog.max(subscription.backlog());
        }
        all
    }
}

/// In order of database and name. Names are in their listeners' encodings.
pub fn channels(pooler: &Pooler) -> Vec<ChannelRow> {
    let backends = pooler.pools().into_iter().flat_map(|pool| pool.backends());
    let pinned: HashSet<u64> =
        backends.filter(|info| !info.pins().is_empty()).filter_map(|info| info.client()).collect();
    let mut rows = BTreeMap::<(String, Box<[u8]>), ChannelRow>::new();
    for client in pooler.clients() {
        let Some(subscription) = client.subscription() else { continue };
        let backlog = subscription.backlog();
        for name in subscription.channels().iter() {
            let row = rows.entry((client.database.name.clone(), name.into())).or_default();
            row.listeners += 1;
            row.pinned += usize::from(pinned.contains(&client.id));
            row.backlog = row.backlog.max(backlog);
        }
    }
    for database in pooler.databases() {
        for listener in database.listeners.all() {
            for (name, count) in listener.channels() {
                if let Some(row) = rows.get_mut(&(database.name.clone(), name)) {
                    row.notifications = row.notifications.max(count);
                    row.pid = row.pid.or(listener.pid());
                }
            }
        }
    }
    let named = rows.into_iter().map(|((database, name), row)| ChannelRow {
        database,
        channel: String::from_utf8_lossy(&name).into(),
        ..row
    });
    named.collect()
}
