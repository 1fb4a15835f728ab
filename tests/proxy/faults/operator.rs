//! lockkeeper itself is reconfigured, paused, starved of descriptors or killed, under load.

use rig::frontend::startup;
use rig::{Client, Cluster, Database, Launch, Rig, Signal, eventually};

use super::crowd::{Crowd, Harm};
use super::{assert_kept_its_lock, idle_holder, setup};
use crate::{BINARY, ini};

#[test]
fn reloads_under_load_cost_nobody_anything() {
    needs_proxy!();
    let rig = setup().start();
    let (holder, mut console, folder) = (idle_holder(&rig), rig.console(), rig.proxy().folder());
    let original = folder.read("pgbouncer.ini");
    Crowd::around(&rig, Harm::None, 8, |crowd| {
        // Some change only a budget, and some retire every backend.
        for keys in
            ["pool_size=1", "application_name=new", "pool_size=6", "max_pinned_connections=4", "timezone=UTC", ""]
        {
            folder.write("pgbouncer.ini", original.replace("host=", &format!("{keys} host=")));
            console.0.run("RELOAD");
            crowd.wait_for_progress();
            console.0.run("RECONNECT");
            crowd.wait_for_progress();
        }
    });
    assert_kept_its_lock(holder);
    rig.wait_for_no_locks();
}

#[test]
fn pause_under_load_waits_for_holders_and_costs_nobody_anything() {
    needs_proxy!();
    let rig = setup().start();
    let mut console = rig.console();
    Crowd::around(&rig, Harm::None, 9, |crowd| {
        for round in 0..5 {
            let holder = idle_holder(&rig);
            console.0.start("PAUSE");
            eventually("it waits for the holder", || rig.proxy().log().matches("holds lock 99").count() > round);
            eventually("the crowd has let go", || rig.db.held() == ["99"]);
            assert!(!console.0.has_input(), "PAUSE did not wait for the holder");
            assert_kept_its_lock(holder);
            console.0.reply().ok();
            eventually("every backend is closed", || rig.db.backends().is_empty());
            console.0.run("RESUME");
            crowd.wait_for_progress();
        }
    });
    rig.wait_for_no_locks();
}

#[test]
fn running_out_of_descriptors_turns_only_newcomers_away() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let entry = format!("{} = host=127.0.0.1 port={} user=postgres", db.name(), db.cluster().port());
    let limited = Launch::new("/bin/sh").arg("-c").arg("ulimit -n 100 && exec \"$0\" \"$@\"").arg(BINARY);
    let rig = Rig { proxy: Some(limited.ini(&ini(&entry, "auth_type = any")).start()), db, pool_size: 2 };
    let (holder, mut resident) = (idle_holder(&rig), rig.client());
    Crowd::around(&rig, Harm::Fatal, 10, |crowd| {
        let login = startup(&[("user", "postgres"), ("database", rig.db.name())]);
        let mut rush: Vec<_> = (0..120).map(|_| Client::open(rig.port())).collect();
        rush.iter_mut().for_each(|client| _ = client.try_send(&login));
        // Each leaves once it is refused, as a driver would.
        let mut refusals = Vec::new();
        rush.retain_mut(|client| client.reply().error().map(|error| refusals.push(error)).is_none());
        assert!(refusals.iter().any(|error| error.text.contains("file descriptors")), "{refusals:?}");
        assert_eq!(resident.value("select pg_try_advisory_lock(99)"), "f");
        drop(rush);
        crowd.wait_for_progress();
    });
    assert_kept_its_lock(holder);
    rig.wait_for_no_locks();
}

#[test]
fn killed_proxy_closes_every_client_and_leaves_no_lock() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = idle_holder(&rig);
    Crowd::around(&rig, Harm::Close, 11, |_| rig.proxy().signal(Signal::KILL));
    assert_eq!(holder.read(), None);
    rig.wait_for_no_locks();
}
