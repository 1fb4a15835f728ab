//! The clients that keep their backends between transactions.

use std::cmp::Reverse;
use std::time::Duration;

use super::clients_by_id;
use crate::clock::Moment;
use crate::pool::Pooler;
use crate::session::Pins;

#[derive(Debug, Clone)]
pub struct PinRow {
    pub database: String,
    pub user: String,
    pub client_id: u64,
    pub application_name: String,
    pub addr: String,
    pub pid: u32,
    pub reasons: Pins,
    pub age: Duration,
}

/// Oldest first.
pub fn pins(pooler: &Pooler) -> Vec<PinRow> {
    let (clients, now) = (clients_by_id(pooler), Moment::now());
    let rows = pooler.pools().into_iter().flat_map(|pool| pool.backends()).filter_map(|info| {
        let reasons = Some(info.pins()).filter(|pins| !pins.is_empty())?;
        let client = clients.get(&info.client()?)?;
        Some(PinRow {
            database: info.database.clone(),
            user: client.user.name.clone(),
            client_id: client.id,
            application_name: client.application_name(),
            addr: client.address.to_string(),
            pid: info.pid(),
            reasons,
            age: now.since(info.activity.pinned_since.get()),
        })
    });
    let mut rows: Vec<PinRow> = rows.collect();
    rows.sort_by_key(|row| Reverse(row.age));
    rows
}
