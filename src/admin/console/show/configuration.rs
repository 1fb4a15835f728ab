//! The configuration in force, beside how much of each limit is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::BytesMut;

use super::Table;
use crate::auth::CONSOLE;
use crate::config::{DatabaseEntry, Limits, PoolMode, UserEntry};
use crate::pool::{Database, Pooler};

fn read(count: &AtomicUsize) -> usize {
    count.load(Ordering::Relaxed)
}

pub fn settings(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&pooler.setup().config.rows())
        .column("key", |row| row.key)
        .column("value", |row| &row.value)
        .column("default", |row| row.default)
        .column("changeable", |row| if row.changeable { "yes" } else { "no" })
        .put(out);
}

struct DatabaseRow<'a> {
    database: Arc<Database>,
    entry: &'a DatabaseEntry,
    limits: Limits,
}

pub fn databases(pooler: &Pooler, out: &mut BytesMut) {
    let config = pooler.setup().config.clone();
    let console = DatabaseEntry {
        port: vec![config.settings.listen_port],
        user: Some(CONSOLE.into()),
        pool_mode: Some(PoolMode::Statement),
        pool_size: Some(0),
        min_pool_size: Some(0),
        reserve_pool_size: Some(0),
        ..DatabaseEntry::default()
    };
    let rows = pooler.databases().into_iter().filter_map(|database| {
        let entry = if database.name == CONSOLE { &console } else { config.database(&database.name)? };
        Some(DatabaseRow { database, entry, limits: config.limits(entry, "", "") })
    });
    Table::of(&rows.collect::<Vec<_>>())
        .column("name", |row| &row.database.name)
        .column("host", |row| (!row.entry.host.is_empty()).then(|| row.entry.host.join(",")))
        .column("port", |row| row.entry.port())
        .column("database", |row| row.entry.dbname.as_ref().unwrap_or(&row.database.name))
        .column("force_user", |row| &row.entry.user)
        .column("pool_size", |row| row.limits.pool_size)
        .column("min_pool_size", |row| row.limits.min_pool_size)
        .column("reserve_pool_size", |row| row.limits.reserve_pool_size)
        .column("server_lifetime", |row| row.limits.server_lifetime.as_secs() as usize)
        .column("pool_mode", |row| row.entry.pool_mode.map(PoolMode::as_str))
        .column("load_balance_hosts", |row| (row.entry.host.len() > 1).then(|| row.entry.load_balance().as_str()))
        .column("max_connections", |row| row.limits.max_db_connections)
        .column("current_connections", |row| row.database.connection_count())
        .column("max_client_connections", |row| row.limits.max_db_client_connections)
        .column("current_client_connections", |row| read(&row.database.clients))
        .column("paused", |row| row.database.is_paused.load(Ordering::Relaxed))
        .column("disabled", |row| row.database.is_disabled.load(Ordering::Relaxed))
        // Debian's prometheus-pgbouncer-exporter still reads this old name.
        .column("reserve_pool", |row| row.limits.reserve_pool_size)
        .put(out);
}

/// Those in the configuration, and those that are connected.
pub fn user_names(pooler: &Pooler) -> BTreeSet<String> {
    let (setup, present) = (pooler.setup(), pooler.users());
    let forced = setup.config.databases.values().filter_map(|entry| entry.user.as_ref());
    let configured = setup.config.users.keys().chain(setup.credentials.keys()).chain(forced);
    configured.chain(present.iter().map(|user| &user.name)).cloned().collect()
}

pub fn users(pooler: &Pooler, out: &mut BytesMut) {
    let (config, unlisted) = (pooler.setup().config.clone(), UserEntry::default());
    let present: BTreeMap<_, _> = pooler.users().into_iter().map(|user| (user.name.clone(), user)).collect();
    let entry = |name: &String| config.users.get(name).unwrap_or(&unlisted);
    let limits = |name: &String| config.limits(&DatabaseEntry::default(), name, name);
    let padded = |size: Option<usize>| size.map(|size| format!("{size:9}")).unwrap_or_default();
    Table::of(&Vec::from_iter(user_names(pooler)))
        .column("name", |name| name)
        .column("pool_size", |name| padded(entry(name).pool_size))
        .column("reserve_pool_size", |name| padded(entry(name).reserve_pool_size))
        .column("pool_mode", |name| entry(name).pool_mode.map(PoolMode::as_str))
        .column("max_user_connections", |name| limits(name).max_user_connections)
        .column("current_connections", |name| present.get(name).map_or(0, |user| pooler.connection_count(Some(user))))
        .column("max_user_client_connections", |name| limits(name).max_user_client_connections)
        .column("current_client_connections", |name| present.get(name).map_or(0, |user| read(&user.clients)))
        .put(out);
}

pub fn peers(pooler: &Pooler, out: &mut BytesMut) {
    let config = pooler.setup().config.clone();
    Table::of(&Vec::from_iter(&config.peers))
        .column("peer_id", |(id, _)| id)
        .column("host", |(_, peer)| &peer.host)
        .column("port", |(_, peer)| peer.port())
        .column("pool_size", |(_, peer)| peer.pool_size.unwrap_or(config.settings.default_pool_size))
        .put(out);
}

pub fn hosts(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&crate::admin::views::hosts(pooler))
        .column("database", |row| &row.database)
        .column("host", |row| &row.host.name.host)
        .column("port", |row| row.host.name.port)
        .column("role", |row| row.host.role())
        .column("timeline", |row| row.host.host_state.status().and_then(|status| status.timeline()))
        .column("lag", |row| row.host.host_state.lag())
        .column("state", |row| row.host.state())
        .column("gets_statements", |row| row.host.is_serving)
        .column("gets_locks", |row| row.host.is_home)
        .column("error", |row| row.host.error().map(ToString::to_string))
        .put(out);
}
