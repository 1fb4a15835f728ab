//! An installed binary does the main job outside the checkout. `scripts/test-install` installs it and runs this.

use rig::{Cluster, Database, Launch, Rig, Signal};

#[test]
fn installed_binary_holds_a_lock_until_its_holder_is_done() {
    let binary = std::env::var("INSTALLED_BINARY").expect("INSTALLED_BINARY, which scripts/test-install sets");
    let db = Database::create(Cluster::shared());
    let launch = Launch::new(binary).env("DATABASE_URL", db.url("postgres")).env("LOCKKEEPER_DEFAULT_POOL_SIZE", 2);
    let proxy = launch.listen().arg("--auth").arg("trust").start();
    let mut rig = Rig { proxy: Some(proxy), db, pool_size: 2 };
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(42)");
    rig.assert_holds(&mut holder, &["42"]);

    // The stop signal of the image and of the systemd unit.
    rig.proxy().signal(Signal::INT);
    rig.proxy().wait_for_log("the shutdown waits for");
    assert_eq!(rig.db.held(), ["42"]);
    assert_eq!(holder.value("select pg_advisory_unlock(42)"), "t");
    assert!(rig.proxy.as_mut().unwrap().wait().status.success());
}
