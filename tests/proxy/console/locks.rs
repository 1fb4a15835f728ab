//! SHOW LOCKS and SHOW PINS: which lock, who has it, since when, and who waits.

use rig::{Cluster, Database, NULL, Port, Record, eventually, eventually_eq};

use super::{client_id, configured, find, holder, login, pick, wait_for_waiting};
use crate::setup;

fn seconds(row: &Record) -> f64 {
    row["seconds"].parse().unwrap()
}

#[test]
fn holder_is_named_with_its_statement() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client_with(&[("user", "alice"), ("application_name", "nightly")]);
    let sql = "select pg_advisory_lock(hashtext('report'))";
    client.run(sql);
    let (pid, addr) = (client.pid().to_string(), client.socket().local_addr().unwrap().to_string());
    let rows = rig.console().show(&format!("LOCKS {}", rig.db.name()));
    assert_eq!(rows.len(), 1);
    assert_eq!(
        pick(&rows[0], ["database", "key", "name", "mode", "level", "state", "blocked_by", "query"]),
        [
            rig.db.name(),
            &rig.db.value("select hashtext('report')"),
            "report",
            "exclusive",
            "session",
            "held",
            NULL,
            sql
        ]
    );
    assert_eq!(
        pick(&rows[0], ["client_id", "user", "application_name", "addr", "pid"]),
        [&client_id(&rig, "nightly"), "alice", "nightly", &addr, &pid]
    );
}

#[test]
fn keys_modes_and_levels_are_as_the_application_wrote_them() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = rig.client();
    client.run("select pg_advisory_lock(-5)");
    client.run("select pg_advisory_lock_shared(-1, 2)");
    client.execute("select pg_advisory_lock(hashtextextended($1, 0))", &["né"]).ok();
    client.run("begin");
    client.run("select pg_advisory_xact_lock(9000000000)");
    let rows = rig.console().show("LOCKS");
    let kind = |column, value| pick(&find(&rows, column, value), ["mode", "level"]);
    assert_eq!(rows.len(), 4);
    assert_eq!(kind("key", "-5"), ["exclusive", "session"]);
    assert_eq!(kind("key", "-1,2"), ["shared", "session"]);
    assert_eq!(kind("name", "né"), ["exclusive", "session"]);
    assert_eq!(kind("key", "9000000000"), ["exclusive", "transaction"]);
}

#[test]
fn seconds_count_from_the_lock_call_and_not_from_the_last_query() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console) = (holder(&rig), rig.console());
    eventually("the lock ages", || seconds(&console.show("LOCKS")[0]) >= 0.3);
    holder.run("select pg_advisory_lock(8)");
    let rows = console.show("LOCKS");
    assert!(seconds(&find(&rows, "key", "7")) - seconds(&find(&rows, "key", "8")) >= 0.29);
}

#[test]
fn waiters_on_the_server_and_parked_ones_are_listed_with_their_blockers() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console) = (holder(&rig), rig.console());
    let [mut first, mut parked] = ["first", "parked"].map(|name| rig.client_with(&[("application_name", name)]));
    first.start("select pg_advisory_lock(7)");
    rig.wait_for_waiters(1);
    parked.start("select pg_advisory_lock(7)");
    wait_for_waiting(&mut console, 1);
    let mut outsider = rig.db.direct();
    let outsider_pid = outsider.pid().to_string();
    outsider.start("select pg_advisory_lock_shared(7)");
    rig.wait_for_waiters(2);

    let (rows, pid) = (console.show("LOCKS"), holder.pid().to_string());
    assert_eq!(rows.iter().map(|row| &row["state"]).collect::<Vec<_>>(), ["held", "waiting", "waiting", "waiting"]);
    let (first, parked) = (find(&rows, "application_name", "first"), find(&rows, "application_name", "parked"));
    assert_eq!(pick(&first, ["blocked_by", "query"]), [&pid, "select pg_advisory_lock(7)"]);
    assert_eq!(pick(&parked, ["key", "pid", "blocked_by", "client_id"]), ["7", NULL, &pid, &client_id(&rig, "parked")]);
    let outsider = find(&rows, "pid", &outsider_pid);
    assert_eq!(pick(&outsider, ["client_id", "blocked_by"]), [NULL, &format!("{pid},{}", first["pid"])]);
    assert!(seconds(&outsider) >= 0.0);
}

#[test]
fn holder_outside_the_proxy_has_no_client_id_and_takes_its_name_from_a_waiter() {
    needs_proxy!();
    let rig = setup().start();
    let (mut outsider, mut waiter) = (rig.db.direct(), rig.client());
    outsider.run("set application_name = cron; select pg_advisory_lock(hashtext('report'))");
    waiter.start("select pg_advisory_lock(hashtext('report'))");
    rig.wait_for_waiters(1);
    let row = find(&rig.console().show("LOCKS"), "state", "held");
    assert_eq!(pick(&row, ["client_id", "level", "seconds", "query"]), [NULL; 4]);
    let addr = outsider.socket().local_addr().unwrap().to_string();
    assert_eq!(pick(&row, ["name", "user", "application_name", "addr"]), ["report", "postgres", "cron", &addr]);
}

#[test]
fn it_answers_when_holders_have_all_that_they_may() {
    needs_proxy!();
    let rig = setup().pool_size(1).set("max_db_connections", 2).start();
    let _holder = holder(&rig);
    assert_eq!(rig.console().show("LOCKS")[0]["application_name"], "holder");
}

#[test]
fn thousands_of_locks_are_all_listed() {
    needs_proxy!();
    let rig = setup().on(&Cluster::start_with(&["max_locks_per_transaction = 256"], &[])).start();
    let mut client = rig.client_with(&[("application_name", "many")]);
    client.run("select pg_advisory_lock(n) from generate_series(1, 5000) n");
    let rows = rig.console().show("LOCKS");
    assert_eq!(rows.iter().filter(|row| row["application_name"] == "many" && row["client_id"] != NULL).count(), 5000);
}

#[test]
fn names_for_one_database_list_each_lock_once_and_an_unreachable_one_is_a_notice() {
    needs_proxy!();
    let (db, nobody) = (Database::create(Cluster::shared()), Port::reserve());
    let databases = format!(
        "a = {{server}} user=alice\nb = {{server}}\ndown = host=127.0.0.1 port={} user=alice\n\
         socket = host={} port={} dbname={} user=alice",
        nobody.number(),
        db.cluster().socket_folder().display(),
        db.cluster().port(),
        db.name()
    );
    let proxy = configured(&db, &databases, "").start();
    let mut outsider = db.direct();
    outsider.run("select pg_advisory_lock(1)");
    assert_eq!(proxy.console().show("LOCKS a").len(), 1, "a forced user needs no client");

    let mut holder = login(&proxy, "bob", "b");
    holder.run("select pg_advisory_lock(2)");
    let reply = proxy.console().0.run("show locks");
    assert_eq!(reply.rows().iter().map(|row| row[..2].join(" ")).collect::<Vec<_>>(), ["a 1", "b 2"]);
    assert!(matches!(&reply.notices()[..], [notice] if notice.text.contains("locks of down")), "{reply:?}");
}

#[test]
fn pins_say_who_and_why_while_they_last() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console, _bystander) = (holder(&rig), rig.console(), rig.stranger());
    holder.run("listen jobs");
    let expected = [client_id(&rig, "holder"), holder.pid().to_string(), "lock,listen".into()];
    let mut pins = || console.show("PINS").iter().map(|row| pick(row, ["client_id", "pid", "reasons"])).collect();
    eventually_eq::<Vec<_>, _>("the pins", [expected], &mut pins);
    holder.run("discard all");
    eventually("no pin is left", || pins().is_empty());
}
