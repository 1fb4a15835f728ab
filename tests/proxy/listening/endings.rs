//! A subscription that cannot go on ends with a FATAL, never with a gap.

use rig::{Cluster, Database, Frozen, eventually, eventually_eq};

use super::{assert_all_shared, heard, listeners, shared_listeners, taken};
use crate::{ini, launch, setup};

#[test]
fn loss_of_the_shared_connection_ends_those_that_it_fed_and_no_holder() {
    needs_proxy!();
    let rig = setup().start();
    let (mut crowd, mut holder) = (listeners(&rig, 3, "listen jobs"), listeners(&rig, 1, "listen jobs").remove(0));
    assert_all_shared(&rig);
    holder.run("select pg_advisory_lock(7)");
    rig.db.run("notify jobs, 'end'");
    for client in &mut crowd {
        assert_eq!(heard(client), ["end"]);
    }
    crowd[0].start("select pg_sleep(60)");
    eventually("it runs", || {
        rig.db.value(
            "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'",
        ) == "1"
    });
    rig.db.terminate(shared_listeners(&rig)[0]);
    for client in &mut crowd {
        let fatal = client.reply().fatal();
        assert!(fatal.code == "57P01" && fatal.text.contains("LISTEN"), "{fatal:?}");
    }
    rig.db.run("notify jobs, 'meanwhile'");
    rig.assert_holds_until_released(&mut holder, &["7"]);
    assert_all_shared(&rig);
    rig.db.run("notify jobs, 'after'");
    assert_eq!(taken(&mut holder), ["end", "meanwhile", "after"]);
}

#[test]
fn crash_of_the_server_ends_listeners_and_new_ones_are_served() {
    needs_proxy!();
    let cluster = Cluster::start();
    let rig = setup().on(&cluster).start();
    let mut old = listeners(&rig, 1, "listen jobs").remove(0);
    assert_all_shared(&rig);
    cluster.crash();
    old.reply().fatal();
    cluster.resume();
    let mut new = listeners(&rig, 1, "listen jobs").remove(0);
    eventually_eq("the clients with a backend", 0, || rig.console().show("PINS").len());
    cluster.connect(rig.db.name()).run("notify jobs, 'end'");
    assert_eq!(heard(&mut new), ["end"]);
}

#[test]
fn listener_that_does_not_read_holds_up_nobody_and_gets_a_fatal_after_an_unbroken_run() {
    needs_proxy!();
    let rig = setup().set("max_listen_backlog", 1 << 20).start();
    let (mut crowd, mut sender) = (listeners(&rig, 2, "listen jobs"), rig.db.direct());
    assert_all_shared(&rig);
    let (mut sent, padding) = (Vec::new(), "x".repeat(7900));
    for batch in 0..60 {
        let payloads: Vec<_> = (0..50).map(|n| format!("{batch} {n} {padding}")).collect();
        sender.run(format!(
            "select pg_notify('jobs', concat('{batch} ', n, ' {padding}')) from generate_series(0, 49) n"
        ));
        assert!(taken(&mut crowd[0]) == payloads);
        sent.extend(payloads);
    }
    let fatal = crowd[1].reply().fatal();
    assert!(fatal.code == "54000" && fatal.text.contains("max_listen_backlog"), "{fatal:?}");
    let got: Vec<_> = crowd[1].notifications.drain(..).map(|(_, payload)| payload).collect();
    assert!(!got.is_empty() && sent.starts_with(&got));
}

#[test]
fn long_transaction_has_no_limit_on_its_backlog() {
    let rig = setup().set("max_listen_backlog", 10_000).start();
    let mut client = listeners(&rig, 1, "listen jobs").remove(0);
    assert_all_shared(&rig);
    client.run("begin");
    rig.db.run("select pg_notify('jobs', n::text) from generate_series(1, 5000) n");
    client.run("commit");
    assert_eq!(client.notifications.len(), 5000);
}

#[test]
fn idle_timers_spare_listeners() {
    needs_proxy!();
    let rig = setup().set("client_idle_timeout", 1).set("server_lifetime", 1).set("server_idle_timeout", 1).start();
    let (mut listener, mut idler) = (listeners(&rig, 1, "listen jobs").remove(0), rig.client());
    idler.reply().fatal();
    eventually("only the shared listener is left", || {
        rig.db.backends().len() == 1 && shared_listeners(&rig).len() == 1
    });
    rig.db.run("notify jobs, 'end'");
    assert_eq!(heard(&mut listener), ["end"]);
}

#[test]
fn reload_to_another_database_ends_listeners_and_one_that_keeps_it_does_not() {
    needs_proxy!();
    let [old, new] = [(); 2].map(|()| Database::create(Cluster::shared()));
    let file = |db: &Database, more: &str| {
        let entry =
            format!("app = host=127.0.0.1 port={} dbname={} user=postgres {more}", db.cluster().port(), db.name());
        ini(&entry, "auth_type = any")
    };
    let proxy = launch().ini(&file(&old, "")).start();
    let reload = |text: String| {
        proxy.folder().write("pgbouncer.ini", text.replace("{port}", &proxy.port().to_string()));
        proxy.console().0.run("reload");
        proxy.console().0.run("wait_close");
    };
    let mut client = rig::Client::login(proxy.port(), &[("user", "postgres"), ("database", "app")]).unwrap();
    client.run("listen jobs");
    eventually("it is shared", || proxy.console().show("CHANNELS").iter().any(|row| row["pid"] != rig::NULL));
    reload(file(&old, "timezone=UTC"));
    old.run("notify jobs, 'end'");
    assert_eq!(heard(&mut client), ["end"]);
    reload(file(&new, ""));
    assert!(client.reply().fatal().text.contains("has changed servers"));
}

#[test]
fn shared_connection_goes_after_the_last_listener_and_lets_its_database_be_dropped() {
    needs_proxy!();
    let rig = setup().for_any_database().start();
    let name = format!("{}_heard", rig.db.name());
    let mut admin = rig.client();
    admin.run(format!("create database {name}"));
    let mut listener = rig.client_with(&[("database", &name)]);
    listener.run("listen jobs");
    eventually("it is shared", || rig.console().show("CHANNELS").iter().any(|row| row["pid"] != rig::NULL));
    listener.close();
    admin.run(format!("drop database {name}"));

    admin.run("listen jobs");
    eventually_eq("shared listeners", 1, || shared_listeners(&rig).len());
    admin.run("unlisten jobs");
    eventually_eq("shared listeners", 0, || shared_listeners(&rig).len());
}

#[test]
fn shared_connection_that_stops_answering_is_given_up() {
    needs_proxy!();
    let cluster = Cluster::start();
    let rig = setup().on(&cluster).set("server_connect_timeout", 2).pool_size(1).start();
    let (mut listener, mut other) = (listeners(&rig, 1, "listen jobs").remove(0), rig.client());
    assert_all_shared(&rig);
    let _frozen = Frozen::new(shared_listeners(&rig)[0]);
    assert!(listener.query("select 1").fatal().text.contains("server_connect_timeout"));
    assert_eq!(other.value("select 1"), "1");
}

#[test]
fn listener_that_can_be_neither_shared_nor_pinned_ends() {
    needs_proxy!();
    let rig = setup().pool_size(2).set("max_pinned_connections", 2).start();
    let _shared = listeners(&rig, 1, "listen jobs");
    assert_all_shared(&rig);
    let (sql, mut console) = ((0..=1000).map(|n| format!("listen c{n};")).collect::<String>(), rig.console());
    let pinned = [1, 2].map(|count| {
        let client = listeners(&rig, 1, &sql);
        eventually_eq("the pins", count, || console.show("PINS").len());
        client
    });
    let fatal = listeners(&rig, 1, &sql)[0].reply().fatal();
    assert!(fatal.code == "53300" && fatal.text.contains("max_pinned_connections"), "{fatal:?}");
    rig.client().run("notify c1000, 'end'");
    for mut client in pinned.into_iter().flatten() {
        assert_eq!(heard(&mut client), ["end"]);
    }
}

#[test]
fn shared_listeners_leave_part_of_a_cap_for_transactions() {
    needs_proxy!();
    let rig = setup().set("max_db_connections", 4).set("query_wait_timeout", 1).start();
    let listen = |encoding| {
        let mut client = rig.client_with(&[("client_encoding", encoding)]);
        client.run("listen jobs");
        client
    };
    let _shared = ["UTF8", "LATIN1", "LATIN2"].map(|encoding| {
        let client = listen(encoding);
        rig.wait_for_no_links();
        client
    });
    let fatal = listen("LATIN9").reply().fatal();
    assert!(fatal.code == "53300" && fatal.text.contains("shared listeners (3)"), "{fatal:?}");
    assert_eq!(rig.client().value("select 1"), "1");
}
