//! What operators see and do: the console, signals, and the timers and limits that they set.

mod commands;
mod draining;
mod events;
mod killing;
mod locks;
mod modes;
mod process;
mod views;

use rig::{Client, Database, Launch, Proxy, Record, Rig};

use crate::overload::wait_for_waiting;

/// PgBouncer's SQLSTATE for every console error.
const REFUSED: &str = "08P01";

/// A client that holds lock 7.
fn holder(rig: &Rig) -> Client {
    let mut client = rig.client_with(&[("application_name", "holder")]);
    client.run("select pg_advisory_lock(7)");
    client
}

#[track_caller]
pub fn pick<const N: usize>(row: &Record, columns: [&str; N]) -> [String; N] {
    columns.map(|column| row[column].clone())
}

#[track_caller]
pub fn find(rows: &[Record], column: &str, value: &str) -> Record {
    rows.iter().find(|row| row[column] == value).unwrap_or_else(|| panic!("no {column} {value} in {rows:#?}")).clone()
}

fn client_id(rig: &Rig, application_name: &str) -> String {
    find(&rig.console().show("CLIENTS"), "application_name", application_name)["id"].clone()
}

/// Waits until there is an event of this kind, and gives the first.
#[track_caller]
pub fn event(rig: &Rig, kind: &str) -> Record {
    let mut console = rig.console();
    rig::eventually(kind, || console.show("LOCK_EVENTS").iter().any(|row| row["event"] == kind));
    find(&console.show("LOCK_EVENTS"), "event", kind)
}

/// For what `setup()` cannot say. In `databases`, `{server}` leads to `db`. `rest` continues `[pgbouncer]`.
fn configured(db: &Database, databases: &str, rest: &str) -> Launch {
    let server = format!("host=127.0.0.1 port={} dbname={}", db.cluster().port(), db.name());
    let ini = format!(
        "[databases]\n{}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {{port}}\nunix_socket_dir =\n\
         auth_type = trust\nauth_file = users\nadmin_users = postgres\npool_mode = transaction\n{rest}\n",
        databases.replace("{server}", &server)
    );
    crate::launch().file("users", "\"postgres\" \"\"\n\"alice\" \"\"\n\"bob\" \"\"\n").ini(&ini)
}

#[track_caller]
fn login(proxy: &Proxy, user: &str, database: &str) -> Client {
    Client::login(proxy.port(), &[("user", user), ("database", database)]).unwrap()
}
