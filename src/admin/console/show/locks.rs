//! Locks, pins, what has gone wrong with them, and how they are detected.

use std::sync::Arc;

use bytes::BytesMut;

use super::Table;
use crate::admin::views;
use crate::pool::{Database, Pooler};
use crate::wire::Report;

fn joined(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|all, item| all + "," + &item)
}

pub async fn locks(pooler: &Arc<Pooler>, database: Option<&Arc<Database>>, out: &mut BytesMut) {
    let locks = views::locks(pooler, database).await;
    for unseen in &locks.unseen {
        Report::notice(unseen.to_string()).put(out);
    }
    Table::of(&locks.rows)
        .column("database", |row| &row.database)
        .column("key", |row| row.key.map(|key| key.to_string()))
        .column("name", |row| &row.name)
        .column("mode", |row| row.mode.name())
        .column("level", |row| row.level.map(|level| level.name()))
        .column("state", |row| row.state())
        .column("seconds", |row| row.age)
        .column("client_id", |row| row.client_id)
        .column("user", |row| &row.user)
        .column("application_name", |row| &row.application_name)
        .column("addr", |row| &row.addr)
        .column("pid", |row| row.pid)
        .column("blocked_by", |row| joined(row.blocked_by.iter().map(u32::to_string)))
        .column("query", |row| &row.query)
        .column("host", |row| &row.host)
        .put(out);
}

pub fn pins(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&views::pins(pooler))
        .column("database", |row| &row.database)
        .column("user", |row| &row.user)
        .column("client_id", |row| row.client_id)
        .column("application_name", |row| &row.application_name)
        .column("addr", |row| &row.addr)
        .column("pid", |row| row.pid)
        .column("reasons", |row| joined(row.reasons.names()))
        .column("seconds", |row| row.age)
        .put(out);
}

pub fn events(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&pooler.events.recent())
        .column("time", |event| event.at)
        .column("event", |event| event.kind.name())
        .column("database", |event| &event.database)
        .column("key", |event| event.key.map(|key| key.to_string()))
        .column("name", |event| &event.name)
        .column("client_id", |event| event.client_id)
        .column("user", |event| &event.user)
        .column("application_name", |event| &event.application_name)
        .column("addr", |event| &event.addr)
        .column("pid", |event| event.pid)
        .column("detail", |event| &event.detail)
        .put(out);
}

pub fn detection(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&views::detection(pooler))
        .column("database", |row| &row.database)
        .column("mode", |row| row.mode.as_str())
        .column("probing", |row| row.probing())
        .column("reason", |row| &row.reason)
        .column("watched_names", |row| row.watched_names)
        .put(out);
}
