//! However the statements are spread, the locks are on one server.

use rig::frontend::{call, function_call, parse, query, sync, unnamed};
use rig::{Client, Rig, eventually, eventually_eq};

use super::dialect::{Dialect, with_entries};
use super::pair::Pair;
use super::{LOCK, TRY_LOCK, assert_served_by, holder, listener, port, server_of, transaction_on};

const WRONG_SERVER: &str = "55000";
const ROUTINES: &str = "
    create function take(key int8) returns bool language plpgsql as 'begin return pg_try_advisory_lock(key); end';
    create function take_briefly(key int8) returns bool language sql as 'select pg_try_advisory_xact_lock(key)';
    create view taking as select take(7)";

fn round_robin(pair: &Pair) -> Rig {
    Dialect::Ini.start(&pair.primary, &pair.ports(), &[])
}

/// The next ordinary statement would go to the standby, whose backend was the last in use.
fn client_bound_for_the_standby(rig: &Rig, pair: &Pair) -> Client {
    let mut client = transaction_on(rig, &pair.standby);
    client.run("rollback");
    client
}

#[test]
fn call_that_cannot_be_read_begins_at_the_home() {
    needs_proxy!();
    let pair = &Pair::shared();
    let rig = Dialect::Toml.start(&pair.primary, &pair.ports(), &[("target_session_attrs", "standby")]);
    let _holder = holder(&rig);
    assert_eq!(rig.client().execute(format!("/*{}*/ {TRY_LOCK}", "x".repeat(2 << 20)), &[]).value(), "f");
    let oid = pair.primary.value("select 'pg_try_advisory_lock(int8)'::regprocedure::oid").parse().unwrap();
    let reply = rig.client().send(&[function_call(oid, &["7"])]).reply();
    assert!(reply.of_kind(b"V").next().unwrap().body.ends_with(b"f"));
}

#[test]
fn every_way_to_lock_has_one_holder_under_round_robin() {
    needs_proxy!();
    let pair = &Pair::shared();
    pair.run(ROUTINES);
    let rig = round_robin(pair);
    assert_served_by(&rig, &[&pair.primary, &pair.standby]);
    let _holder = holder(&rig);
    assert_eq!(pair.primary.held(), ["7"]);
    let calls = [
        TRY_LOCK,
        "select pg_try_advisory_lock_shared(7)",
        "select pg_try_advisory_xact_lock(7)",
        "select take(7)",
        "select take_briefly(7)",
        "table taking",
    ];
    for sql in calls {
        let requests =
            [query(sql), [unnamed(sql, &[]), sync()].concat(), [parse("s", sql), call("s", &[]), sync()].concat()];
        for request in requests {
            let mut client = client_bound_for_the_standby(&rig, pair);
            assert_eq!(client.send(&[request]).reply().value(), "f", "{sql}");
        }
    }
    assert_eq!(pair.standby.locks(), []);
}

/// Its statements go only to the standby, so each lock call has to be sent elsewhere.
fn reader(pair: &Pair) -> Rig {
    Dialect::Toml.start(&pair.primary, &pair.ports(), &[("target_session_attrs", "standby")])
}

#[test]
fn holder_runs_at_the_home_until_it_lets_go() {
    needs_proxy!();
    let pair = &Pair::shared();
    let rig = reader(pair);
    let mut client = rig.client();
    client.sync(&[parse("lock", LOCK)]).ok();
    assert_eq!(server_of(&mut client), port(&pair.standby));
    client.sync(&[call("lock", &[])]).ok();
    assert_eq!(pair.primary.held(), ["7"]);
    assert_eq!(server_of(&mut client), port(&pair.primary));
    assert_served_by(&rig, &[&pair.standby]);
    assert_eq!(client.value("select pg_advisory_unlock(7)"), "t");
    eventually_eq("its server", port(&pair.standby), || server_of(&mut client));
}

#[test]
fn lock_call_behind_other_requests_goes_home() {
    needs_proxy!();
    let pair = &Pair::shared();
    let rig = reader(pair);
    let mut client = rig.client();
    client.send(&[query("select inet_server_port()"), query(LOCK)]);
    assert_eq!(client.reply().value(), port(&pair.standby).to_string());
    client.reply().ok();
    assert_eq!(pair.primary.held(), ["7"]);
}

#[test]
fn transaction_that_has_only_begun_is_begun_again_at_the_home() {
    needs_proxy!();
    let pair = &Pair::shared();
    let rig = reader(pair);
    let mut client = rig.client();
    client.run("begin isolation level repeatable read");
    client.run("select pg_advisory_xact_lock(7)");
    assert_eq!(pair.primary.held(), ["7"]);
    assert_eq!(client.value("show transaction_isolation"), "repeatable read");
    client.run("commit");
    assert_eq!(pair.primary.locks(), []);
}

#[test]
fn lock_call_in_a_transaction_that_is_elsewhere_is_an_error() {
    needs_proxy!();
    let pair = &Pair::shared();
    pair.run(ROUTINES);
    let rig = round_robin(pair);
    for sql in [LOCK, "select pg_advisory_xact_lock(7)", "select take(7)", "select take_briefly(7)"] {
        for is_simple in [true, false] {
            let mut client = transaction_on(&rig, &pair.standby);
            let reply = if is_simple { client.query(sql) } else { client.execute(sql, &[]) };
            assert!(reply.fails(WRONG_SERVER).text.contains("another server"));
            assert_eq!(client.status, 'E', "{sql}");
            assert_eq!(pair.standby.locks(), [], "{sql}");
            client.run("rollback");
        }
    }
    let mut client = transaction_on(&rig, &pair.primary);
    client.run(LOCK);
    assert_eq!(pair.primary.held(), ["7"]);
}

#[test]
fn session_on_a_standby_cannot_lock() {
    needs_proxy!();
    let pair = &Pair::shared();
    let keys = [("target_session_attrs", "standby"), ("pool_mode", "session")];
    let rig = Dialect::Toml.start(&pair.primary, &pair.ports(), &keys);
    let mut client = rig.client();
    assert_eq!(server_of(&mut client), port(&pair.standby));
    client.query(LOCK).fails(WRONG_SERVER);
    assert_eq!(server_of(&mut client), port(&pair.standby));
    assert_eq!(pair.standby.locks(), []);
}

#[test]
fn unreadable_code_locks_at_the_home_or_loses_its_connection() {
    needs_proxy!();
    let pair = &Pair::shared();
    let sql = "do $$ begin execute reverse(')7(kcol_yrosivda_gp tceles'); end $$";
    let rig = round_robin(pair);
    let mut client = client_bound_for_the_standby(&rig, pair);
    client.run(sql);
    assert_eq!(pair.primary.held(), ["7"]);

    let rig = reader(pair);
    let mut client = rig.client();
    assert_eq!(client.start(sql).read_until(b"").error().expect("a FATAL").code, WRONG_SERVER);
    eventually_eq("the standby's locks", [], || pair.standby.locks());
}

#[test]
fn listeners_and_notifiers_meet_under_round_robin() {
    needs_proxy!();
    let pair = &Pair::shared();
    let rig = round_robin(pair);
    client_bound_for_the_standby(&rig, pair);
    let mut listener = listener(&rig);
    for sql in ["notify news, 'hello'", "select pg_notify('news', 'hello')"] {
        client_bound_for_the_standby(&rig, pair).run(sql);
        listener.read_until(b"A");
        assert_eq!(listener.notifications.pop(), Some(("news".into(), "hello".into())));
    }
}

#[test]
fn entries_with_the_same_standbys_in_another_order_have_one_home() {
    needs_proxy!();
    let (Pair { standby, primary: _primary }, third) = &Pair::shared_with_third();
    let entry = |name, first, second| {
        let (dbname, first, second) = (standby.name(), port(first), port(second));
        format!("{name} = host=127.0.0.1,127.0.0.1 port={first},{second} dbname={dbname} user=postgres\n")
    };
    let rig = with_entries(standby, &(entry("one", standby, third) + &entry("other", third, standby)));
    let mut clients = ["other", "one"].map(|name| rig.client_with(&[("database", name)]));
    assert_eq!(clients.each_mut().map(|client| client.value(TRY_LOCK)), ["t", "f"]);
}

#[test]
fn two_spellings_of_one_server_are_one_server() {
    needs_proxy!();
    let Pair { primary, .. } = &Pair::shared();
    let (name, socket) = (primary.name(), primary.cluster().socket_folder().display());
    let rig = with_entries(primary, &format!("{name} = host=127.0.0.1,{socket} port={} user=postgres", port(primary)));
    let mut clients: Vec<_> = (0..6).map(|_| rig.stranger()).collect();
    for client in &mut clients {
        client.run("select pg_advisory_xact_lock_shared(7)");
    }
    assert_eq!(primary.held(), ["7"; 6]);
    for spelling in ["client_addr is null", "client_addr is not null"] {
        assert!(!primary.backends_where(&format!("xact_start is not null and {spelling}")).is_empty(), "{spelling}");
    }
    assert_eq!(rig.console().show("LOCKS").len(), 6);
    assert_eq!(rig.console().show("LOCK_EVENTS"), []);
}

#[test]
fn pool_that_is_full_of_standby_backends_makes_room_for_a_lock_call() {
    needs_proxy!();
    let pair = &Pair::shared();
    let keys = [("target_session_attrs", "standby"), ("pool_size", "1"), ("max_db_connections", "2")];
    let rig = Dialect::Toml.start(&pair.primary, &pair.ports(), &keys);
    let mut client = rig.client();
    for _ in 0..3 {
        assert_eq!(server_of(&mut client), port(&pair.standby));
        let server = client.value("select inet_server_port(), pg_advisory_xact_lock(7)");
        assert_eq!(server, port(&pair.primary).to_string());
    }
}

#[test]
fn routine_that_a_standby_has_not_replayed_keeps_its_lock() {
    needs_proxy!();
    let pair = &Pair::start();
    let rig = round_robin(pair);
    pair.standby.run("select pg_wal_replay_pause()");
    let (mut client, mut console) = (transaction_on(&rig, &pair.primary), rig.console());
    let snapshots = console.counters().snapshots;
    client.run(format!("{ROUTINES}; commit"));
    let mut holder = transaction_on(&rig, &pair.primary);
    eventually("the catalog is read again", || {
        client_bound_for_the_standby(&rig, pair);
        console.counters().snapshots > snapshots
    });
    assert_eq!(holder.value("select take(7)"), "t");
    holder.run("commit");
    assert_eq!(rig.client().value(TRY_LOCK), "f");
    assert_eq!(pair.primary.held(), ["7"]);
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}
