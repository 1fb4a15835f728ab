//! What the process as a whole has: its state, its lists, its memory and its DNS cache.

use std::sync::atomic::Ordering;

use bytes::BytesMut;

use super::Table;
use super::configuration::user_names;
use crate::clock::Moment;
use crate::pool::{BackendInfo, Client, Database, Pool, Pooler};
use crate::proxy::Proxy;

pub fn state(pooler: &Pooler, out: &mut BytesMut) {
    let is_paused = pooler.is_paused.load(Ordering::Relaxed);
    Table::of(&[("active", !is_paused), ("paused", is_paused), ("suspended", false)])
        .column("key", |row| row.0)
        .column("value", |row| if row.1 { "yes" } else { "no" })
        .put(out);
}

/// The zeros are true: there are no free lists, no zones, and no resolver but the system's.
pub fn lists(proxy: &Proxy, out: &mut BytesMut) {
    let pooler = &proxy.pooler;
    let peers = pooler.setup().config.peers.len();
    let rows = [
        ("databases", pooler.databases().iter().filter(|database| !database.is_removed()).count()),
        ("users", user_names(pooler).len()),
        ("peers", peers),
        // SHOW POOLS has a row for the console too.
        ("pools", pooler.pools().len() + 1),
        ("peer_pools", peers),
        ("free_clients", 0),
        ("used_clients", pooler.client_count()),
        ("login_clients", proxy.unfinished_logins()),
        ("free_servers", 0),
        ("used_servers", pooler.connection_count(None)),
        ("dns_names", pooler.resolver.answers().len()),
        ("dns_zones", 0),
        ("dns_queries", 0),
        ("dns_pending", 0),
    ];
    Table::of(&rows).column("list", |row| row.0).column("items", |row| row.1).put(out);
}

/// The records that are counted, as name, size and number. Tasks and buffers are not.
pub fn memory(pooler: &Pooler, out: &mut BytesMut) {
    let rows = [
        ("database_records", size_of::<Database>(), pooler.databases().len()),
        ("pool_records", size_of::<Pool>(), pooler.pools().len()),
        ("client_records", size_of::<Client>(), pooler.client_count()),
        ("backend_records", size_of::<BackendInfo>(), pooler.connection_count(None)),
        ("prepared_statement_bytes", 1, pooler.statement_memory.used()),
    ];
    Table::of(&rows)
        .column("name", |row| row.0)
        .column("size", |row| row.1)
        .column("used", |row| row.2)
        .column("free", |_| 0_usize)
        .column("memtotal", |row| (row.1 * row.2) as u64)
        .put(out);
}

/// Each cancel in flight has a connection of its own. Those that wait for one are not counted.
pub fn peer_pools(proxy: &Proxy, out: &mut BytesMut) {
    let setup = proxy.pooler.setup();
    let rows: Vec<_> = setup.config.peers.keys().map(|&id| (id, proxy.cancels_to_peer(id))).collect();
    Table::of(&rows)
        .column("peer_id", |row| row.0)
        .column("cl_active_cancel_req", |row| row.1)
        .column("cl_waiting_cancel_req", |_| None::<u32>)
        .column("sv_active_cancel", |row| row.1)
        .column("sv_login", |_| None::<u32>)
        .put(out);
}

pub fn dns_hosts(pooler: &Pooler, out: &mut BytesMut) {
    Table::of(&Vec::from_iter(pooler.resolver.answers()))
        .column("hostname", |(host, _)| host)
        .column("ttl", |(_, answer)| answer.expires.since(Moment::now()).as_secs())
        .column("addrs", |(_, answer)| {
            answer.addresses.iter().flatten().map(ToString::to_string).collect::<Vec<_>>().join(",")
        })
        .put(out);
}

/// No zone is ever watched.
pub fn dns_zones(out: &mut BytesMut) {
    Table::<(&str, u64, u32)>::of(&[])
        .column("zonename", |zone| zone.0)
        .column("serial", |zone| zone.1)
        .column("count", |zone| zone.2)
        .put(out);
}

pub fn old_processes(proxy: &Proxy, out: &mut BytesMut) {
    let rows: Vec<_> = proxy.old_processes.lock().clone().into_iter().collect();
    Table::of(&rows)
        .column("pid", |(pid, _)| *pid)
        .column("release", |(_, process)| &process.release)
        .column("clients", |(_, process)| process.clients)
        .column("tls_connections", |(_, process)| process.tunnels)
        .put(out);
}
