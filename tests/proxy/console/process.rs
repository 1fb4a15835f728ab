//! What init systems and scripts rely on: signals, the pidfile and systemd's notifications.

use std::os::unix::net::UnixDatagram;

use rig::{Cluster, Database, PATIENCE, Scratch, Signal, eventually_eq};

use super::{configured, find, holder, wait_for_waiting};
use crate::setup;

#[test]
fn sighup_reloads() {
    needs_proxy!();
    let rig = setup().start();
    let (mut console, folder) = (rig.console(), rig.proxy().folder());
    folder.write("pgbouncer.ini", folder.read("pgbouncer.ini") + "min_pool_size = 1\n");
    rig.proxy().signal(Signal::HUP);
    eventually_eq("the setting", "1", || find(&console.show("CONFIG"), "key", "min_pool_size")["value"].clone());
}

#[test]
fn sigusr1_pauses_once_the_holder_is_done_and_sigusr2_resumes() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    rig.proxy().signal(Signal::USR1);
    rig.proxy().wait_for_log("holds lock 7");
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
    rig.proxy().wait_for_log("all databases are paused");
    holder.start("select 1");
    wait_for_waiting(&mut rig.console(), 1);
    rig.proxy().signal(Signal::USR2);
    holder.reply().ok();
}

#[test]
fn pidfile_names_the_process_keeps_a_second_out_and_goes_at_exit() {
    needs_proxy!();
    let (db, folder) = (Database::create(Cluster::shared()), Scratch::create());
    let pidfile = folder.path().join("pid");
    let launch = || configured(&db, "app = {server}", &format!("pidfile = {}", pidfile.display()));
    let mut proxy = launch().start();
    let second = launch().finish();
    assert!(!second.status.success() && second.log.contains("still running"), "{second:?}");
    assert_eq!(folder.read("pid").trim(), proxy.pid().to_string());
    proxy.signal(Signal::TERM);
    assert!(proxy.wait().status.success() && !pidfile.exists());
}

#[test]
fn systemd_hears_of_the_start_a_reload_the_traffic_and_the_stop() {
    needs_proxy!();
    let (db, folder) = (Database::create(Cluster::shared()), Scratch::create());
    let path = folder.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |wanted: &str| {
        let mut buffer = [0; 1024];
        let len = socket.recv(&mut buffer).expect(wanted);
        let heard = String::from_utf8_lossy(&buffer[..len]);
        assert!(heard.starts_with(wanted), "{heard}");
    };
    let proxy = configured(&db, "app = {server}", "stats_period = 0").env("NOTIFY_SOCKET", path.display()).spawn();
    hear("READY=1");
    let mut console = proxy.console();
    console.0.run("reload");
    hear("RELOADING=1");
    hear("READY=1");

    let _client = super::login(&proxy, "alice", "app");
    proxy.signal(Signal::TERM);
    hear("STOPPING=1");
    console.0.run("set stats_period = 0.1");
    hear("STATUS=stats: ");
}
