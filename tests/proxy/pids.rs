//! The pid that a client is given, cancels between peers, and clients that leave before they have one.

use std::collections::HashSet;

use rig::frontend::{cancel_request, ssl_request, startup, terminate};
use rig::{Client, Cluster, Database, Proxy, eventually_eq};

use crate::{ini, launch, setup};

pub fn pid_of(client: &Client) -> i32 {
    i32::from_be_bytes(client.cancel_key[..4].try_into().unwrap())
}

fn login(proxy: &Proxy) -> Client {
    Client::login(proxy.port(), &[("user", "postgres"), ("database", "app")]).unwrap()
}

fn entry(db: &Database) -> String {
    format!("app = host=127.0.0.1 port={} dbname={} user=postgres", db.cluster().port(), db.name())
}

/// Each sends the cancels for the last one to the next.
fn chain(db: &Database, ids: &[u16]) -> Vec<Proxy> {
    let launches: Vec<_> = ids.iter().map(|_| launch()).collect();
    let ports: Vec<_> = launches.iter().map(rig::Launch::port).collect();
    let start = |(index, launch): (usize, rig::Launch)| {
        let (id, last, next) = (ids[index], ids[ids.len() - 1], ports[(index + 1) % ports.len()]);
        let settings = format!("auth_type = any\npeer_id = {id}\n[peers]\n{last} = host=127.0.0.1 port={next}");
        launch.ini(&ini(&entry(db), &settings)).start()
    };
    launches.into_iter().enumerate().map(start).collect()
}

fn cancel_at(proxy: &Proxy, key: &[u8]) {
    assert_eq!(Client::open(proxy.port()).send(&[cancel_request(key)]).read(), None);
}

fn sleep(db: &Database, client: &mut Client) {
    client.start("select pg_sleep(60)");
    eventually_eq("sleepers", 1, || db.backends_where("wait_event = 'PgSleep'").len());
}

#[test]
fn no_process_has_a_clients_pid_and_no_later_client_gets_it() {
    needs_proxy!();
    let rig = setup().start();
    let pids: HashSet<_> = (0..300).map(|_| pid_of(&rig.client())).collect();
    assert_eq!(pids.len(), 300);
    assert!(pids.iter().all(|&pid| pid > 4_194_304));
}

fn cancel_reaches_peer(id: u16) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxies = chain(&db, &[7, id]);
    let mut client = login(&proxies[1]);
    assert!(pid_of(&client) > 4_194_304);
    sleep(&db, &mut client);
    cancel_at(&proxies[0], &client.cancel_key);
    client.reply().fails("57014");
}

cases!(cancel_reaches_peer {
    cancel_reaches_the_first_peer: 1;
    cancel_reaches_the_last_peer_with_a_large_block: 1023;
    cancel_reaches_the_first_peer_with_a_small_block: 1024;
    cancel_reaches_the_last_peer: u16::MAX;
});

#[test]
fn cancel_is_forwarded_three_times_and_no_more() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxies = chain(&db, &[1, 2, 3, 4, 5]);
    let mut client = login(&proxies[4]);
    sleep(&db, &mut client);
    cancel_at(&proxies[0], &client.cancel_key);
    assert_eq!(db.backends_where("wait_event = 'PgSleep'").len(), 1);
    cancel_at(&proxies[1], &client.cancel_key);
    client.reply().fails("57014");
}

#[test]
fn terminate_in_place_of_a_startup_packet_gets_no_answer() {
    let rig = setup().start();
    assert_eq!(Client::open(rig.port()).send(&[terminate()]).read_bytes(1), None);
    let mut client = Client::open(rig.port());
    assert_eq!(client.send(&[ssl_request()]).read_bytes(1), Some(b"N".to_vec()));
    assert_eq!(client.send(&[terminate()]).read_bytes(1), None);
}

#[test]
fn terminate_in_place_of_a_password_gets_no_answer() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    for method in ["plain", "md5", "scram-sha-256"] {
        let settings = format!("auth_type = {method}\nauth_file = users");
        let proxy = launch().file("users", "\"postgres\" \"secret\"\n").ini(&ini(&entry(&db), &settings)).start();
        let mut client = Client::open(proxy.port());
        client.send(&[startup(&[("user", "postgres"), ("database", "app")])]).read_until(b"R");
        assert_eq!(client.send(&[terminate()]).read_bytes(1), None, "{method}");
    }
}
