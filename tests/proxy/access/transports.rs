//! Protocol 3.2, Unix sockets, host lists and replication.

use rig::frontend::*;
use rig::{Client, Cluster, Database, eventually, output_of, program};

use super::{ask, assert_admitted, entry, psql_is_at_least, serve};
use crate::{ini, launch, setup};

#[test]
fn protocol_3_2_has_a_long_cancel_key_that_is_checked_to_its_end() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = Client::open(rig.port());
    let login = format!("user\0postgres\0database\0{}\0\0", rig.db.name());
    assert!(!client.send(&[packet(VERSION + 2, login.as_bytes())]).reply().ok().kinds().contains('v'));
    assert!(client.cancel_key.len() > 8);
    client.start("select pg_sleep(60)");
    let is_asleep = || !rig.db.backends_where("wait_event = 'PgSleep'").is_empty();
    eventually("it sleeps", is_asleep);
    let mut wrong = client.cancel_key.clone();
    *wrong.last_mut().unwrap() ^= 1;
    for key in [&wrong, &client.cancel_key[..8]] {
        assert_eq!(Client::open(rig.port()).send(&[cancel_request(key)]).read(), None);
    }
    assert!(is_asleep());
    client.cancel();
    client.reply().fails("57014");
}

#[test]
fn newer_protocol_is_negotiated_down() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serve(&db, "user=alice", "", "auth_type = any");
    let login = packet(VERSION + 9999, b"user\0alice\0database\0app\0_pq_.new\0on\0\0");
    let reply = Client::open(proxy.port()).send(&[login]).reply().ok();
    assert_eq!(reply.messages[0], rig::Message { kind: b'v', body: b"\0\x03\0\x02\0\0\0\x01_pq_.new\0".to_vec() });
    if psql_is_at_least(18) {
        assert_admitted(&proxy, "user=alice min_protocol_version=3.2 max_protocol_version=3.2", "alice");
    }
}

#[test]
fn unix_sockets_work_on_both_sides_and_go_at_exit() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let keys = format!("user=alice host={}", db.cluster().socket_folder().display());
    let databases = entry(&db, &keys).replace("host=127.0.0.1", "");
    let mut proxy = launch().ini(&ini(&databases, "auth_type = any\nunix_socket_dir = {folder}")).start();
    let socket = proxy.folder().path().join(format!(".s.PGSQL.{}", proxy.port()));
    eventually("the socket is there", || socket.exists());
    let local = format!("user=alice host={}", proxy.folder().path().display());
    assert_eq!(ask(&proxy, &local, "select inet_client_addr() is null, pg_try_advisory_lock(7)").unwrap(), "t|t");
    eventually("the lock goes with its client", || db.locks().is_empty());
    proxy.signal(rig::Signal::INT);
    assert!(proxy.wait().status.success() && !socket.exists());
}

#[test]
fn host_list_passes_over_a_dead_host_and_takes_the_others_in_turn() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let hosts = format!("{{folder}},127.0.0.1,{}", db.cluster().socket_folder().display());
    let databases = entry(&db, "user=alice pool_size=3").replace("127.0.0.1", &hosts);
    let proxy = launch().ini(&ini(&databases, "auth_type = any")).start();
    let mut clients = [(); 3].map(|()| Client::login(proxy.port(), &[("user", "alice"), ("database", "app")]).unwrap());
    let ways = clients.each_mut().map(|client| client.value("begin; select inet_client_addr() is null"));
    assert!(ways.contains(&"t".into()) && ways.contains(&"f".into()), "{ways:?}");
}

#[test]
fn physical_and_logical_replication_pass_through() {
    needs_proxy!();
    let db = Database::create(Cluster::start_with(&["wal_level = logical"], &[]));
    let proxy = serve(&db, "", "\"postgres\" \"\"", "auth_type = trust");
    let address = format!("host=127.0.0.1 port={} user=postgres dbname=app", proxy.port());

    let mut standby =
        Client::login(proxy.port(), &[("user", "postgres"), ("database", "app"), ("replication", "on")]).unwrap();
    let position = standby.run("IDENTIFY_SYSTEM").rows()[0][2].clone();
    standby.start(format!("START_REPLICATION {position}")).read_until(b"W");
    db.run("create table t (n int)");
    while standby.read().expect("a stream").body[0] != b'w' {}
    drop(standby);
    eventually("the sender ends", || db.run("select pid from pg_stat_replication").is_empty());

    let receive =
        |arguments: &[&str]| output_of(program("pg_recvlogical").args(["-d", &address, "-S", "slot"]).args(arguments));
    receive(&["--create-slot", "--plugin=test_decoding"]).unwrap();
    db.run("insert into t values (42)");
    let end = db.value("select pg_current_wal_lsn()");
    let changes = receive(&["--start", "--no-loop", "--endpos", &end, "-f", "-"]).unwrap();
    assert!(changes.contains("n[integer]:42"), "{changes}");
    assert_admitted(&proxy, "user=postgres", "postgres");
}
