//! Where no process can take over, a new one runs beside the old while that drains.

use rig::frontend::cancel_request;
use rig::{Client, Cluster, Database, Port, Signal, eventually, eventually_eq};

use super::{LOCK, UNLOCK, holder};
use crate::{ini, launch, setup};

#[test]
fn so_reuseport_shares_the_port_and_http_listen() {
    needs_proxy!();
    let http = Port::reserve();
    let rig = setup().set("so_reuseport", 1).set("http_listen", format!("127.0.0.1:{}", http.number())).start();
    let mut holder = holder(&rig);
    rig.proxy().spawn_again(&[]).wait_for_log("listening on");
    rig.proxy().signal(Signal::TERM);
    assert_eq!(holder.value(UNLOCK), "t");
    holder.close();
    assert_eq!(rig.proxy().first().wait(), Some(0));
    rig.client().run(LOCK);
    assert_eq!(rig.proxy().spawn_again(&["--health"]).wait(), Some(0));
    assert!(std::net::TcpStream::connect(("127.0.0.1", http.number())).is_ok());
}

fn so_reuseport_says_why_not(key: &str, value: &str) {
    needs_proxy!();
    let rig = setup().set("so_reuseport", 1).set(key, value).start();
    let mut holder = holder(&rig);
    let twin = rig.proxy().spawn_again(&[]);
    assert_eq!(twin.wait(), Some(1));
    assert!(twin.log().contains(&format!("its own {key}")) && twin.log().contains("-R"), "{}", twin.log());
    rig.assert_holds(&mut holder, &["7"]);
}

cases!(so_reuseport_says_why_not {
    so_reuseport_cannot_share_a_pidfile: "pidfile", "{folder}/pid";
    so_reuseport_cannot_share_a_unix_socket: "unix_socket_dir", "{folder}";
});

#[test]
fn peer_that_drains_still_takes_cancels() {
    needs_proxy!();
    let (db, launches) = (Database::create(Cluster::shared()), [(1, launch()), (2, launch())]);
    let peers =
        launches.each_ref().map(|(id, launch)| format!("{id} = host=127.0.0.1 port={}\n", launch.port())).concat();
    let entry = format!("app = host=127.0.0.1 port={} dbname={} user=alice", db.cluster().port(), db.name());
    let [draining, other] = launches.map(|(id, launch)| {
        launch.ini(&ini(&entry, &format!("auth_type = any\npeer_id = {id}\n[peers]\n{peers}"))).start()
    });
    let login = || Client::login(draining.port(), &[("user", "alice"), ("database", "app")]);
    let mut client = login().unwrap();
    client.start("select pg_sleep(60)");
    eventually_eq("sleepers", 1, || db.backends_where("wait_event = 'PgSleep'").len());
    draining.signal(Signal::TERM);
    eventually("logins are refused", || login().is_err());
    assert_eq!(Client::open(other.port()).send(&[cancel_request(&client.cancel_key)]).read(), None);
    client.reply().fails("57014");
    client.close();
    assert_eq!(draining.first().wait(), Some(0));
}
