//! Settings that need a restart take effect.

use std::fs;
use std::net::TcpStream;

use rig::{Client, Database, Port, eventually_eq, output_of, psql};

use super::{LOCK, edit, holder, upgrade, upgrade_all_but};
use crate::setup;

fn listens(host: &str, port: u16) -> bool {
    TcpStream::connect((host, port)).is_ok()
}

#[test]
fn ports_and_workers_change() {
    needs_proxy!();
    let [port, old_http, new_http] = [(); 3].map(|()| Port::reserve());
    let rig = setup().set("workers", 3).set("http_listen", format!("127.0.0.1:{}", old_http.number())).start();
    // It keeps the old process there, whose ports must close all the same.
    let (mut holder, _busy) = (holder(&rig), rig.stranger());
    edit(rig.proxy(), &format!("listen_port = {}", rig.port()), &format!("listen_port = {}", port.number()));
    edit(rig.proxy(), &format!("127.0.0.1:{}", old_http.number()), &format!("127.0.0.1:{}", new_http.number()));
    edit(rig.proxy(), "workers = 3", "workers = 1");
    let new = rig.proxy().take_over();

    let ports = [rig.port(), old_http.number(), port.number(), new_http.number()];
    eventually_eq("open ports", [false, false, true, true], || ports.map(|port| listens("127.0.0.1", port)));
    let threads = fs::read_dir(format!("/proc/{}/task", new.pid())).unwrap();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    assert_eq!(names.filter(|name| name.starts_with("worker-")).count(), 1);
    let mut client = Client::login(port.number(), &[("user", "postgres"), ("database", rig.db.name())]).unwrap();
    assert_eq!(client.value("select pg_try_advisory_lock(7)"), "f");
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}

#[test]
fn listen_addr_widens_and_narrows_again() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    assert!(!listens("127.0.0.2", rig.port()));
    edit(rig.proxy(), "listen_addr = 127.0.0.1", "listen_addr = 0.0.0.0");
    let second = upgrade(rig.proxy());
    assert!(listens("127.0.0.2", rig.port()));
    rig.assert_holds(&mut holder, &["7"]);

    edit(rig.proxy(), "listen_addr = 0.0.0.0", "listen_addr = 127.0.0.1");
    rig.proxy().take_over();
    assert_eq!(second.wait(), Some(0));
    assert!(!listens("127.0.0.2", rig.port()));
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn pidfile_and_unix_socket_pass_to_the_new_process() {
    needs_proxy!();
    let rig = setup().set("pidfile", "{folder}/pid").set("unix_socket_dir", "{folder}").start();
    let (folder, new) = (rig.proxy().folder(), upgrade(rig.proxy()));
    assert_eq!(folder.read("pid").trim(), new.pid().to_string());
    let keys = format!("host={} port={} user=postgres dbname={}", folder.path().display(), rig.port(), rig.db.name());
    assert_eq!(output_of(psql(&keys).args(["-c", "select 1"])).as_deref(), Ok("1"));

    new.signal(rig::Signal::TERM);
    assert_eq!(new.wait(), Some(0));
    assert!(!folder.path().join("pid").exists());
    assert!(!folder.path().join(format!(".s.PGSQL.{}", rig.port())).exists());
}

#[test]
fn another_server_ends_old_holders_before_a_lock_is_granted_there() {
    needs_proxy!();
    let rig = setup().start();
    let other = Database::create(rig.db.cluster().clone());
    let (mut idle, mut busy, mut writer, mut rival) = (holder(&rig), rig.client(), rig.stranger(), rig.client());
    busy.run("begin; select pg_advisory_lock(8)");
    edit(rig.proxy(), " = host=", &format!(" = dbname={} host=", other.name()));
    rig.proxy().take_over();
    rival.run(LOCK);
    for holder in [&mut idle, &mut busy] {
        assert!(holder.has_input(), "a lock was granted before an old holder was told");
        assert_eq!(holder.reply().fatal().code, "57P01");
    }
    assert_eq!(other.held(), ["7"]);
    rig.wait_for_no_locks();
    assert_eq!(writer.value("select current_database(); commit"), rig.db.name());
    assert_eq!(rig.proxy().first().wait(), Some(0));
    assert_eq!(writer.value("select current_database()"), other.name());
}

#[test]
fn clients_of_a_database_that_is_gone_are_ended() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut busy) = (holder(&rig), rig.stranger());
    edit(rig.proxy(), &format!("{} = host=", rig.db.name()), "other = host=");
    upgrade_all_but(rig.proxy(), 0);
    holder.reply().fatal();
    rig.wait_for_no_locks();
    busy.run("commit");
    busy.reply().fatal();
    assert_eq!(rig.proxy().first().wait(), Some(0));
}
