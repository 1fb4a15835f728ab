//! No cap is passed, even by one, and one that pools share goes to whoever has waited longest.

use std::sync::atomic::{AtomicUsize, Ordering};

use rig::{Client, Cluster, Database, eventually};

use super::{assert_backends_at_most, clients, login, meanwhile, waiting, with_aliases};
use crate::setup;

fn lock_and_unlock(crowd: &mut [Client]) {
    for function in ["pg_try_advisory_lock", "pg_advisory_unlock"] {
        for (n, client) in crowd.iter_mut().enumerate() {
            assert_eq!(client.value(format!("select {function}({n})")), "t");
        }
    }
}

#[test]
fn spares_count_against_the_pin_budget() {
    needs_proxy!();
    let rig = setup().set("max_pinned_connections", 10).start();
    assert_backends_at_most(&rig.db, 3 * 2 + 10, || {
        for user in ["alice", "bob", "postgres"] {
            lock_and_unlock(&mut (0..10).map(|_| rig.client_with(&[("user", user)])).collect::<Vec<_>>());
        }
    });
}

#[test]
fn spares_give_way_to_another_database_on_a_full_server() {
    needs_proxy!();
    let db = Database::create(Cluster::with_roles(&["max_connections = 16", "superuser_reserved_connections = 0"]));
    let proxy = with_aliases(&db, &["one", "two"], "");
    lock_and_unlock(&mut (0..10).map(|_| login(&proxy, "alice", "one")).collect::<Vec<_>>());
    let direct = || Client::login(db.cluster().port(), &[("user", "bob"), ("database", db.name())]).ok();
    let _others: Vec<_> = std::iter::from_fn(direct).collect();
    assert_eq!(login(&proxy, "bob", "two").value("select 1"), "1");
}

#[test]
fn waiters_that_leave_pass_no_cap_and_are_asked_about_together() {
    needs_proxy!();
    let rig = setup().set("max_db_connections", 33).start();
    let (mut holder, mut crowd) = (rig.db.direct(), clients(&rig, 30));
    holder.run("select pg_advisory_lock(n) from generate_series(0, 29) n");
    let sessions = || rig.db.value("select sessions from pg_stat_database where datname = current_database()");
    assert_backends_at_most(&rig.db, 33, || {
        for (n, client) in crowd.iter_mut().enumerate() {
            client.start(format!("select pg_advisory_lock({n})"));
        }
        rig.wait_for_waiters(30);
        crowd.drain(..).for_each(Client::crash);
        // These would take the places of backends that the server has not yet ended.
        let mut next = clients(&rig, 30);
        next.iter_mut()
            .enumerate()
            .for_each(|(n, client)| _ = client.start(format!("select pg_advisory_lock(100 + {n})")));
        next.iter_mut().for_each(|client| drop(client.reply().ok()));
        rig.wait_for_waiters(0);
    });
    assert!(sessions().parse::<usize>().unwrap() < 80, "{} sessions", sessions());
}

#[test]
fn show_locks_waits_under_a_full_cap() {
    needs_proxy!();
    let rig = setup().set("max_db_connections", 2).start();
    let (mut strangers, mut console) = ([rig.stranger(), rig.stranger()], rig.console());
    strangers[0].run("select pg_advisory_xact_lock(7)");
    assert_backends_at_most(&rig.db, 2, || {
        assert!(console.0.run("show locks").notices()[0].text.contains("cannot show the locks"));
        console.0.start("show locks");
        strangers[1].run("commit");
        assert_eq!(console.0.reply().rows().len(), 1);
    });
}

#[test]
fn show_locks_opens_one_connection_beside_a_busy_pool() {
    needs_proxy!();
    let rig = setup().start();
    let mut strangers = [rig.stranger(), rig.stranger()];
    strangers[0].run("select pg_try_advisory_xact_lock(7)");
    let mut consoles: Vec<_> = (0..5).map(|_| rig.console()).collect();
    assert_backends_at_most(&rig.db, 3, || {
        consoles.iter_mut().for_each(|console| _ = console.0.start("show locks"));
        consoles.iter_mut().for_each(|console| assert_eq!(console.0.reply().rows().len(), 1));
    });
}

#[test]
fn thirty_busy_databases_share_ten_connections() {
    needs_proxy!();
    let (db, names) = (Database::create(Cluster::shared()), (0..30).map(|n| format!("db{n:02}")).collect::<Vec<_>>());
    let proxy = with_aliases(&db, &names, "max_user_connections = 10");
    let served: Vec<_> = names.iter().map(|_| AtomicUsize::new(0)).collect();
    let crowd =
        names.iter().zip(&served).flat_map(|(name, count)| [(); 2].map(|()| (login(&proxy, "alice", name), count)));
    let work = |(client, count): &mut (Client, &AtomicUsize)| {
        client.run("select pg_sleep(0.01)");
        count.fetch_add(1, Ordering::Relaxed);
    };
    assert_backends_at_most(&db, 10, || {
        meanwhile(crowd.collect(), work, || {
            eventually("every database is served", || served.iter().all(|count| count.load(Ordering::Relaxed) >= 4));
        });
    });
}

#[test]
fn backends_leave_descriptors_for_the_console_and_cancels() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let entry = format!("app = host=127.0.0.1 port={} dbname={}", db.cluster().port(), db.name());
    let ini = crate::ini(&entry, "auth_type = trust\nauth_file = users\ndefault_pool_size = 100");
    let launch = rig::Launch::new("/bin/sh").arg("-c").arg("ulimit -n 120 && exec \"$0\" \"$@\"").arg(crate::BINARY);
    let proxy = launch.file("users", "\"postgres\" \"\"\n").ini(&ini).start();
    let mut crowd: Vec<_> = (0..60).map(|_| login(&proxy, "postgres", "app")).collect();
    crowd.iter_mut().for_each(|client| _ = client.start("select pg_sleep(600)"));
    proxy.wait_for_log("descriptors");
    let mut console = proxy.console();
    eventually("every client runs or waits", || {
        waiting(&mut console) + db.backends_where("wait_event = 'PgSleep'").len() == 60
    });
    for client in &mut crowd {
        eventually("the cancel lands", || {
            client.cancel();
            client.has_input()
        });
        client.reply().fails("57014");
    }
}
