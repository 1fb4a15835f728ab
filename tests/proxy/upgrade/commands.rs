//! The ways to ask for an upgrade.

use std::os::unix::net::UnixDatagram;

use rig::{Client, Cluster, Database, Rig};

use super::{LOCK, UNLOCK, assert_undisturbed, edit, from_url, holder, upgrade};
use crate::setup;

type Request = fn(&Rig) -> Result<(), String>;

fn by_console(rig: &Rig) -> Result<(), String> {
    rig.console().0.query("UPGRADE").error().map_or(Ok(()), |error| Err(error.text))
}

fn by_flag(rig: &Rig) -> Result<(), String> {
    let command = rig.proxy().spawn_again(&["--upgrade"]);
    if command.wait() == Some(0) { Ok(()) } else { Err(command.log()) }
}

fn upgrades_again_and_again(request: Request) {
    needs_proxy!();
    let rig = setup().set("pidfile", "{folder}/pid").start();
    let mut holder = holder(&rig);
    for _ in 0..3 {
        let before = rig.proxy().folder().read("pid");
        assert_eq!(request(&rig), Ok(()));
        assert_ne!(rig.proxy().folder().read("pid"), before);
    }
    assert_eq!(rig.proxy().first().wait(), Some(0));
    rig.assert_holds(&mut holder, &["7"]);
}

cases!(upgrades_again_and_again {
    console_upgrades_again_and_again: by_console;
    flag_upgrades_again_and_again: by_flag;
});

fn names_the_fault_in_a_bad_file(request: Request) {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    edit(rig.proxy(), "pool_mode = transaction", "pool_mode = sideways");
    let error = request(&rig).unwrap_err();
    assert!(error.contains("pool_mode"), "{error}");
    edit(rig.proxy(), "sideways", "transaction");
    assert_undisturbed(&rig, &mut holder);
}

cases!(names_the_fault_in_a_bad_file {
    console_names_the_fault_in_a_bad_file: by_console;
    flag_names_the_fault_in_a_bad_file: by_flag;
});

#[test]
fn port_that_cannot_be_bound_leaves_the_old_process_and_its_pidfile() {
    needs_proxy!();
    let rig = setup().set("pidfile", "{folder}/pid").start();
    let mut holder = holder(&rig);
    let [own, taken] = [rig.port(), rig.db.cluster().port()].map(|port| format!("listen_port = {port}"));
    edit(rig.proxy(), &own, &taken);
    let error = by_console(&rig).unwrap_err();
    assert!(error.contains(&rig.db.cluster().port().to_string()), "{error}");
    rig::eventually_eq("the pidfile", format!("{}\n", rig.proxy().pid()), || rig.proxy().folder().read("pid"));
    edit(rig.proxy(), &taken, &own);
    assert_undisturbed(&rig, &mut holder);
}

#[test]
fn takeover_with_nothing_running_starts_afresh_and_a_url_is_found_again() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = from_url(&db).arg("--takeover").start();
    let mut holder = Client::login(proxy.port(), &[("user", "postgres"), ("database", db.name())]).unwrap();
    holder.run(LOCK);
    proxy.console().0.run("UPGRADE");
    assert_eq!(proxy.first().wait(), Some(0));
    assert_eq!(holder.value(UNLOCK), "t");
}

#[test]
fn upgrade_with_nothing_running_fails() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let exit = from_url(&db).arg("--upgrade").finish();
    assert!(!exit.status.success() && exit.log.contains("no process"), "{exit:?}");
}

#[test]
fn systemd_is_told_the_new_main_pid_and_of_no_stop() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let launch = from_url(&db);
    let path = launch.folder().path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    let proxy = launch.env("NOTIFY_SOCKET", path.display()).start();
    let new = upgrade(&proxy);
    systemd.set_nonblocking(true).unwrap();
    let (mut said, mut buffer) = (String::new(), [0; 512]);
    while let Ok(length) = systemd.recv(&mut buffer) {
        said += &String::from_utf8_lossy(&buffer[..length]);
    }
    assert!(said.contains(&format!("MAINPID={}\n", new.pid())) && !said.contains("STOPPING"), "{said}");
}
