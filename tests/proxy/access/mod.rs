//! Every way in, end to end: logins, TLS on both sides, sockets, protocol versions, replication and peers.

mod auth_query;
pub mod certificates;
mod client_tls;
mod logins;
mod packets;
mod peers;
mod reloads;
mod revocations;
mod rules;
mod server_tls;
mod transports;

use std::process::Command;

use rig::{Client, Database, Proxy, Report, output_of, psql};

use crate::{ini, launch};

/// A proxy for the database, which clients know as `app`. `users` is the text of `auth_file`.
fn serve(db: &Database, keys: &str, users: &str, settings: &str) -> Proxy {
    launch()
        .file("users", users)
        .ini(&ini(&entry(db, keys), &format!("auth_file = {{folder}}/users\n{settings}")))
        .start()
}

/// As [`serve`], under `auth_type = hba`.
fn serve_by_rules(db: &Database, rules: &str, users: &str, settings: &str) -> Proxy {
    let settings = format!("auth_type = hba\nauth_hba_file = hba\nauth_file = users\n{settings}");
    launch().file("hba", rules).file("users", users).ini(&ini(&entry(db, ""), &settings)).start()
}

/// The text of an `auth_file` in which all have one password.
fn users(names: &[&str]) -> String {
    names.iter().map(|name| format!("\"{name}\" \"{}\"\n", rig::PASSWORD)).collect()
}

#[track_caller]
fn log_in(proxy: &Proxy, user: &str, database: &str) -> Result<Client, Report> {
    Client::login(proxy.port(), &[("user", user), ("database", database)])
}

fn entry(db: &Database, keys: &str) -> String {
    format!("app = host=127.0.0.1 port={} dbname={} {keys}", db.cluster().port(), db.name())
}

/// `keys` are libpq's, and may replace the address.
fn psql_to(proxy: &Proxy, keys: &str) -> Command {
    let mut command = psql(&format!("host=127.0.0.1 port={} dbname=app {keys}", proxy.port()));
    // So that no certificate in a real home folder is found.
    command.env("HOME", proxy.folder().path());
    command
}

fn ask(proxy: &Proxy, keys: &str, sql: &str) -> Result<String, String> {
    output_of(psql_to(proxy, keys).args(["-c", sql]))
}

#[track_caller]
fn assert_admitted(proxy: &Proxy, keys: &str, role: &str) {
    assert_eq!(ask(proxy, keys, "select current_user").as_deref(), Ok(role), "with {keys}");
}

#[track_caller]
fn assert_refused(proxy: &Proxy, keys: &str, reason: &str) {
    let outcome = ask(proxy, keys, "select 1");
    assert!(outcome.as_ref().is_err_and(|complaint| complaint.contains(reason)), "with {keys}: {outcome:?}");
}

fn psql_is_at_least(major: u32) -> bool {
    let version = output_of(rig::program("psql").arg("--version")).unwrap();
    version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()) >= Some(major)
}
