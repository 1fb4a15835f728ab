//! A server that is down, refuses logins or drops backends costs clients a clear error at most.

use rig::{Cluster, Database, PASSWORD, Rig, SCRAM_USER, eventually, eventually_eq, output_of, psql};

use crate::{launch, setup};

/// The error that a new client meets, at login or at its first query.
fn first_error(rig: &Rig) -> Option<rig::Report> {
    rig.login(&[]).map_or_else(Some, |mut client| client.query("select 1").error())
}

#[test]
fn backends_that_die_while_idle_are_replaced_unnoticed() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client();
    client.run("set work_mem = '9MB'");
    client.sync(&[rig::frontend::parse("s", "show work_mem")]).ok();
    rig.on_every_backend(|_| ());
    rig.db.backends().into_iter().for_each(|pid| rig.db.terminate(pid));
    assert_eq!(client.sync(&[rig::frontend::call("s", &[])]).value(), "9MB");
}

#[test]
fn outage_gives_its_cause_and_mends_itself() {
    needs_proxy!();
    let cluster = Cluster::start();
    let db = Database::create(cluster.clone());
    cluster.stop();
    let rig = setup().set("failover_timeout", 1).start_in(db);
    for _ in ["down from the start", "down after serving"] {
        assert!(first_error(&rig).expect("an error").text.contains("cannot reach the server"));
        cluster.resume();
        eventually("clients are served again", || first_error(&rig).is_none());
        cluster.stop();
    }
}

#[test]
fn server_that_comes_back_is_noticed_with_no_client() {
    needs_proxy!();
    let cluster = Cluster::start();
    let rig = setup().on(&cluster).set("failover_timeout", 1).start();
    let mut client = rig.client();
    client.run("select 1");
    cluster.stop();
    client.query("select 1").fails("57P03");
    client.close();
    eventually_eq("its state", "down", || rig.console().show("HOSTS")[0]["state"].clone());
    cluster.resume();
    eventually_eq("its state", "up", || rig.console().show("HOSTS")[0]["state"].clone());
}

#[test]
fn connected_client_does_not_wait_for_a_server_without_tls() {
    needs_proxy!();
    let rig = setup().start();
    let (mut client, mut console) = (rig.client(), rig.console());
    console.0.run("set server_tls_sslmode = 'require'");
    console.0.run("wait_close");
    assert!(client.query("select 1").fatal().text.contains("does not support TLS"));
}

#[test]
fn servers_reason_for_a_refusal_reaches_the_client() {
    let rig = setup().start();
    let allow = |yes| {
        let sql = format!("alter database {} allow_connections {yes}", rig.db.name());
        rig.db.cluster().connect("postgres").run(sql);
    };
    allow(false);
    rig.db.backends().into_iter().for_each(|pid| rig.db.terminate(pid));
    assert!(first_error(&rig).expect("an error").text.contains("not currently accepting connections"));
    allow(true);
    eventually("clients are served again", || first_error(&rig).is_none());
}

#[test]
fn wrong_server_password_is_reported_but_never_shown() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let login = format!("{SCRAM_USER}:not-{PASSWORD}");
    let proxy = launch().url(&db.url(&login)).start();
    let complaint = output_of(psql(&db.url_at(&login, proxy.port())).args(["-c", "select 1"])).unwrap_err();
    assert!(complaint.contains("password authentication failed"), "{complaint}");
    assert!(!complaint.contains(PASSWORD) && !proxy.log().contains(PASSWORD));
}
