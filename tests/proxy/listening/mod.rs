//! Listeners share one server connection, and hear what they would on their own.

mod endings;
mod operating;
mod ordering;
mod statements;

use rig::{Client, Rig};

fn listeners(rig: &Rig, count: usize, sql: &str) -> Vec<Client> {
    let listener = |n: usize| {
        let mut client = rig.client();
        client.run(sql.replace("{n}", &n.to_string()));
        client
    };
    (0..count).map(listener).collect()
}

/// Takes the payloads that the client has had, once `end` has come.
fn heard(client: &mut Client) -> Vec<String> {
    while client.notifications.last().is_none_or(|(_, payload)| payload != "end") {
        let message = client.read().expect("a notification");
        assert_eq!(message.kind, b'A', "{message:?}");
    }
    taken(client)
}

/// Takes the payloads that the client has had by the end of a statement.
fn taken(client: &mut Client) -> Vec<String> {
    client.run("select 1");
    client.notifications.drain(..).map(|(_, payload)| payload).collect()
}

/// The pids of the shared listeners, as the server lists them.
fn shared_listeners(rig: &Rig) -> Vec<u32> {
    let sql = "select pid from pg_stat_activity where datname = current_database() and application_name = 'lockkeeper listener'";
    rig.db.run(sql).iter().map(|row| row[0].parse().unwrap()).collect()
}

/// Waits until no client has a backend, and checks that no pooled one listens.
fn assert_all_shared(rig: &Rig) {
    rig.wait_for_no_links();
    rig.on_every_backend(|stranger| assert_eq!(stranger.value("select count(*) from pg_listening_channels()"), "0"));
}
