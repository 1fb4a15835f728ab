//! One row for each client and each backend.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;

use super::Table;
use crate::clock::Moment;
use crate::net::Address;
use crate::pool::{BackendInfo, BackendState, Client, ClientState, Pooler};
use crate::wire::startup::Replication;

/// Positions in PgBouncer's fixed buffers. Buffers here are borrowed and private to a task, so these are NULL.
const BUFFER_COLUMNS: [&str; 7] =
    ["recv_pos", "pkt_pos", "pkt_remain", "send_pos", "send_remain", "pkt_avail", "send_avail"];

struct Socket {
    kind: &'static str,
    id: u64,
    user: String,
    database: String,
    replication: Option<Replication>,
    state: String,
    remote: (String, u16),
    local: Option<(String, u16)>,
    connected: Moment,
    requested: Moment,
    wait: Duration,
    is_retired: bool,
    /// The id of the other half of the pair.
    link: Option<u64>,
    pid: u32,
    tls: String,
    application_name: String,
    statements: u32,
    old_process: Option<u32>,
}

fn client_row(client: &Client) -> Socket {
    let (state, requested) = (client.state(), client.requested.get());
    let is_waiting = matches!(state, ClientState::Waiting | ClientState::Parked);
    Socket {
        kind: "C",
        id: client.id,
        user: client.user.name.clone(),
        database: client.database.name.clone(),
        replication: client.replication,
        state: match state {
            ClientState::Idle => "idle",
            ClientState::Waiting | ClientState::Parked => "waiting",
            ClientState::Active => "active",
        }
        .into(),
        remote: client.address.host_and_port(),
        local: Some(client.local_address.host_and_port()),
        connected: client.connected,
        requested,
        wait: if is_waiting { Moment::now().since(requested) } else { Duration::ZERO },
        is_retired: false,
        link: client.backend(),
        pid: 0,
        tls: client.tls.as_deref().unwrap_or_default().into(),
        application_name: client.application_name(),
        statements: client.statements.load(Ordering::Relaxed),
        old_process: client.old_process(),
    }
}

fn server_row(info: &BackendInfo, client: Option<&Arc<Client>>) -> Socket {
    let used = info.activity.used.get().max(info.connected);
    Socket {
        kind: "S",
        id: info.id,
        user: info.user.clone(),
        database: info.database.clone(),
        replication: client.and_then(|client| client.replication),
        state: match info.state() {
            BackendState::Active | BackendState::Listening => "active",
            _ if info.activity.cancels.load(Ordering::Relaxed) > 0 => "being_canceled",
            BackendState::Idle => "idle",
            BackendState::Upkeep => "tested",
            BackendState::Closing => "closing",
        }
        .into(),
        remote: info.address().host_and_port(),
        local: info.local_address.as_ref().map(Address::host_and_port),
        connected: info.connected,
        requested: client.map_or(used, |client| client.requested.get().max(used)),
        wait: Duration::ZERO,
        is_retired: info.retirement().is_some(),
        link: client.map(|client| client.id),
        pid: info.pid(),
        tls: info.tls.clone().unwrap_or_default(),
        application_name: client.map(|client| client.application_name()).unwrap_or_default(),
        statements: info.activity.statements.load(Ordering::Relaxed),
        old_process: info.old_process,
    }
}

fn client_rows(pooler: &Pooler) -> Vec<Socket> {
    pooler.clients().iter().map(|client| client_row(client)).collect()
}

fn server_rows(pooler: &Pooler) -> Vec<Socket> {
    let clients: HashMap<_, _> = pooler.clients().into_iter().map(|client| (client.id, client)).collect();
    let backends = pooler.pools().into_iter().flat_map(|pool| pool.backends());
    let mut rows: Vec<_> =
        backends.map(|info| server_row(&info, info.client().and_then(|id| clients.get(&id)))).collect();
    rows.sort_by_key(|row| row.id);
    rows
}

fn table(rows: &[Socket]) -> Table<'_, Socket> {
    Table::of(rows)
        .column("type", |row| row.kind)
        .column("user", |row| &row.user)
        .column("database", |row| &row.database)
        .column("replication", |row| match row.replication {
            None => "none",
            Some(Replication::Logical) => "logical",
            Some(Replication::Physical) => "physical",
        })
        .column("state", |row| &row.state)
        .column("addr", |row| &row.remote.0)
        .column("port", |row| row.remote.1)
        .column("local_addr", |row| row.local.as_ref().map(|local| &local.0))
        .column("local_port", |row| row.local.as_ref().map(|local| local.1))
        .column("connect_time", |row| row.connected)
        .column("request_time", |row| row.requested)
        .column("wait", |row| row.wait.as_secs() as usize)
        .column("wait_us", |row| row.wait.subsec_micros())
        .column("close_needed", |row| row.is_retired)
        .column("ptr", |row| row.id.to_string())
        .column("link", |row| row.link.map(|id| id.to_string()).unwrap_or_default())
        .column("remote_pid", |row| row.pid)
        .column("tls", |row| &row.tls)
        .column("application_name", |row| &row.application_name)
        .column("prepared_statements", |row| row.statements)
        .column("id", |row| row.id)
}

pub fn clients(pooler: &Pooler, out: &mut BytesMut) {
    table(&client_rows(pooler)).column("old_process", |row| row.old_process).put(out);
}

pub fn servers(pooler: &Pooler, out: &mut BytesMut) {
    table(&server_rows(pooler)).column("old_process", |row| row.old_process).put(out);
}

pub fn both(pooler: &Pooler, only_active: bool, out: &mut BytesMut) {
    let mut rows = client_rows(pooler);
    rows.extend(server_rows(pooler));
    rows.retain(|row| !only_active || row.state != "idle");
    for row in &mut rows {
        row.state = match (row.kind, row.state.as_str()) {
            ("C", "idle") => "cl_active".into(),
            ("C", state) => format!("cl_{state}"),
            (_, state) => format!("sv_{state}"),
        };
    }
    BUFFER_COLUMNS.iter().fold(table(&rows), |table, name| table.column(name, |_| None::<u32>)).put(out);
}
