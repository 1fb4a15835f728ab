//! A login that is under way during a reload is judged by the new configuration.

use rig::frontend::{password, startup};
use rig::{Client, Cluster, Database, PASSWORD, Proxy, Reply, Signal};

use super::certificates::offered;
use super::{serve_by_rules, users};

fn serve() -> (Proxy, Database) {
    let db = Database::create(Cluster::shared());
    (serve_by_rules(&db, "host all all all password", &users(&["alice"]), "stats_users = alice"), db)
}

/// Replaces some text in one of the proxy's files.
fn reload(proxy: &Proxy, file: &str, old: &str, new: &str) {
    let text = proxy.folder().read(file);
    assert!(text.contains(old));
    proxy.folder().write(file, text.replace(old, new));
    proxy.signal(Signal::HUP);
    proxy.wait_for_log("reloaded");
}

fn answer_after(database: &str, file: &str, old: &str, new: &str) -> Reply {
    let (proxy, _db) = serve();
    let mut client = Client::open(proxy.port());
    client.send(&[startup(&[("user", "alice"), ("database", database)])]).read_until(b"R");
    reload(&proxy, file, old, new);
    client.send(&[password(PASSWORD)]).reply()
}

fn is_refused(database: &str, file: &str, old: &str, new: &str, reason: &str) {
    needs_proxy!();
    let fatal = answer_after(database, file, old, new).fatal();
    assert!(fatal.text.contains(reason), "{fatal:?}");
}

const INI: &str = "pgbouncer.ini";

cases!(is_refused {
    user_removed_during_the_prompt: "app", "users", "alice", "bob", "authentication failed";
    password_changed_during_the_prompt: "app", "users", PASSWORD, "new", "authentication failed";
    rule_changed_to_reject_during_the_prompt: "app", "hba", "password", "reject", "rejected";
    rule_made_stricter_during_the_prompt: "app", "hba", "password", "scram-sha-256", "connect again";
    tls_required_during_the_prompt: "app", INI, "stats_users = alice", &offered("require"), "SSL required";
    console_right_removed_during_the_prompt: "pgbouncer", INI, "stats_users = alice", "", "not allowed";
});

#[test]
fn a_reload_that_changes_nothing_for_a_login_lets_it_finish() {
    needs_proxy!();
    answer_after("app", "hba", "host all", "host all bob all reject\nhost all").ok();
}

#[test]
fn a_connection_that_was_silent_meets_the_new_rules() {
    needs_proxy!();
    let (proxy, _db) = serve();
    let mut client = Client::open(proxy.port());
    // The answer shows that the connection has been accepted.
    client.send(&[rig::frontend::ssl_request()]).read_bytes(1).unwrap();
    reload(&proxy, "hba", "password", "reject");
    let answer = client.send(&[startup(&[("user", "alice"), ("database", "app")])]).read_until(b"RE");
    assert!(answer.fatal().text.contains("rejected"));
}

#[test]
fn a_reload_puts_up_with_an_old_mistake_in_the_rules_and_refuses_a_new_one() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serve_by_rules(&db, "host all all all trust\nstray", &users(&["postgres"]), "");
    proxy.console().0.run("RELOAD");
    proxy.folder().write("hba", "host all all all trsut\nstray");
    assert!(proxy.console().0.query("RELOAD").fails("F0000").text.contains("hba line 1: \"trsut\""));
    proxy.console().0.run("SHOW VERSION");
}
