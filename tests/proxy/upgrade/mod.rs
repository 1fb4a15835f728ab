//! A new process takes over from a running one, and no client can tell.

mod busy;
mod commands;
mod failures;
mod locks;
mod operating;
mod refusals;
mod repeated;
mod sessions;
mod settings;
mod tls;
mod traffic;
mod twins;

use rig::{Client, Database, Launch, Process, Proxy, Rig, eventually_eq};

const LOCK: &str = "select pg_advisory_lock(7)";
const UNLOCK: &str = "select pg_advisory_unlock(7)";

/// The pid in each row of `SHOW OLD_PROCESSES`, in order.
fn old_processes(proxy: &Proxy) -> Vec<u32> {
    let mut pids: Vec<_> =
        proxy.console().show("OLD_PROCESSES").iter().map(|row| row["pid"].parse().unwrap()).collect();
    pids.sort();
    pids
}

/// Replaces the first process, and waits until that has gone.
#[track_caller]
fn upgrade(proxy: &Proxy) -> Process {
    let successor = proxy.take_over();
    assert_eq!(proxy.first().wait(), Some(0));
    successor
}

/// Replaces the first process, and waits until that has only this many clients left.
#[track_caller]
fn upgrade_all_but(proxy: &Proxy, busy: usize) -> Process {
    let successor = proxy.take_over();
    let mut console = proxy.console();
    let remaining = || console.show("OLD_PROCESSES").iter().map(|row| row["clients"].clone()).collect::<Vec<_>>();
    eventually_eq("the old process's clients", [busy.to_string()], remaining);
    successor
}

fn from_url(db: &Database) -> Launch {
    crate::launch().url(&db.url("postgres")).arg("--auth").arg("trust").env("LOCKKEEPER_ADMIN_USERS", "postgres")
}

fn holder(rig: &Rig) -> Client {
    let mut client = rig.client_with(&[("application_name", "holder")]);
    client.run(LOCK);
    client
}

/// Changes pgbouncer.ini, for the next process to read.
#[track_caller]
fn edit(proxy: &Proxy, from: &str, to: &str) {
    let text = proxy.folder().read("pgbouncer.ini");
    assert!(text.contains(from), "no {from:?} in {text}");
    proxy.folder().write("pgbouncer.ini", text.replace(from, to));
}

/// The first process still has its holder, takes new clients, and can yet be replaced.
#[track_caller]
fn assert_undisturbed(rig: &Rig, holder: &mut Client) {
    assert!(!rig.proxy().first().has_exited());
    rig.assert_holds(holder, &["7"]);
    upgrade(rig.proxy());
    rig.assert_holds(holder, &["7"]);
}
