//! Several servers behind one database, on real streaming standbys: which one gets what, and what a change does.

mod cast;
mod changes;
mod choosing;
pub mod dialect;
pub mod election;
mod fence;
mod home;
mod one_name;
mod outage;
mod pair;
mod reloading;
mod reports;
mod watching;

use std::collections::BTreeSet;

use rig::{Client, Database, Record, Report, Rig, eventually, eventually_eq};

use crate::console::find;

const LOCK: &str = "select pg_advisory_lock(7)";
const TRY_LOCK: &str = "select pg_try_advisory_lock(7)";

fn port(db: &Database) -> u16 {
    db.cluster().port()
}

/// The port of the server that runs the client's next statement.
#[track_caller]
fn server_of(client: &mut Client) -> u16 {
    client.value("select inet_server_port()").parse().expect("a port")
}

fn holder(rig: &Rig) -> Client {
    let mut holder = rig.client();
    holder.run(LOCK);
    holder
}

/// Its subscription has moved to the shared connection.
fn listener(rig: &Rig) -> Client {
    let mut listener = rig.client();
    listener.run("listen news");
    wait_until_unlinked(rig, &listener);
    listener
}

/// A client may keep a backend for a moment, while it is in doubt what it has left there.
fn wait_until_unlinked(rig: &Rig, client: &Client) {
    let (port, mut console) = (client.socket().local_addr().unwrap().port().to_string(), rig.console());
    eventually("the client has no backend", || find(&console.show("CLIENTS"), "port", &port)["link"].is_empty());
}

/// Each of these servers gets statements, and no other does.
#[track_caller]
fn assert_served_by(rig: &Rig, servers: &[&Database]) {
    let wanted: BTreeSet<u16> = servers.iter().map(|db| port(db)).collect();
    let (mut seen, mut strangers) = (BTreeSet::new(), Vec::new());
    // lockkeeper's own connections take turns too, so one round may miss a server.
    while strangers.len() < 4 || strangers.len() < 12 && seen != wanted {
        let mut stranger = rig.stranger();
        seen.insert(server_of(&mut stranger));
        strangers.push(stranger);
    }
    assert_eq!(seen, wanted, "the servers that get statements");
    for stranger in &mut strangers {
        stranger.run("rollback");
    }
}

/// A client in a transaction that has done work on this server.
#[track_caller]
fn transaction_on(rig: &Rig, db: &Database) -> Client {
    let mut others = Vec::new();
    loop {
        let mut client = rig.stranger();
        if server_of(&mut client) == port(db) {
            others.iter_mut().for_each(|other: &mut Client| drop(other.run("rollback")));
            return client;
        }
        others.push(client);
        assert!(others.len() < 12, "no transaction runs on {}", port(db));
    }
}

/// The FATAL that is in the client's socket already. Nothing is waited for.
#[track_caller]
fn already_ended(mut client: Client, who: &str) -> Report {
    loop {
        assert!(client.has_input(), "{who} has not been told");
        let message = client.read().unwrap_or_else(|| panic!("{who} was closed with no FATAL"));
        if message.kind == b'E' {
            assert_eq!(message.report().severity, "FATAL", "{who} got {:?}", message.report());
            return message.report();
        }
    }
}

/// Its row of `SHOW HOSTS`.
#[track_caller]
fn host(rig: &Rig, port: u16) -> Record {
    find(&rig.console().show("HOSTS"), "port", &port.to_string())
}

#[track_caller]
fn wait_for_state(rig: &Rig, port: u16, state: &str) {
    eventually_eq("the host's state", state, || host(rig, port)["state"].clone());
}
