//! Every part of the protocol passes through unchanged.

use rig::frontend::*;
use rig::{Client, eventually};

use crate::setup;

#[test]
fn queries_report_rows_notices_errors_and_status() {
    let rig = setup().start();
    let mut client = rig.client();
    assert_eq!(client.run("").kinds(), "IZ");
    assert_eq!(client.run("select 1, null union all select 2, 'é'").rows(), [["1", rig::NULL], ["2", "é"]]);
    assert_eq!(client.run("do 'begin raise notice ''hello''; end'").notices()[0].text, "hello");
    assert_eq!(["begin", "selec", "rollback"].map(|sql| client.query(sql).status()), ['T', 'E', 'I'].map(Some));
    assert_eq!(client.sync(&[]).kinds(), "Z");
}

#[test]
fn transaction_stays_on_one_backend() {
    let rig = setup().pool_size(3).start();
    let mut client = rig.client();
    client.run("begin");
    let pid = client.pid();
    assert_ne!(rig.stranger().pid(), pid);
    client.query("savepoint s; selec").fails("42601");
    assert_ne!(rig.stranger().pid(), pid);
}

#[test]
fn unsynced_batch_keeps_its_backend() {
    let rig = setup().sql("create table t ()").start();
    let mut client = rig.client();
    client.send(&[sync(), unnamed("insert into t default values", &[]), flush()]).read_until(b"C");
    assert_eq!(rig.client().value("select count(*) from t"), "0");
    client.sync(&[]).ok();
    assert_eq!(rig.client().value("select count(*) from t"), "1");
}

#[test]
fn long_pipeline_is_answered_in_order() {
    let rig = setup().start();
    let mut client = rig.client();
    let mut writer = client.socket().try_clone().unwrap();
    let batch = |n: usize| [unnamed("select repeat($1, 200)", &[&n.to_string()]), sync()].concat();
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::Write::write_all(&mut writer, &(0..3000).flat_map(batch).collect::<Vec<_>>()));
        (0..3000).for_each(|n| assert_eq!(client.reply().value(), n.to_string().repeat(200)));
    });
}

#[test]
fn portal_is_read_in_pages() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("begin");
    client.sync(&[parse("s", "select generate_series(1, 3)"), bind_portal("p", "s", &[], Format::Text)]).ok();
    assert_eq!(client.sync(&[execute_portal("p", 2)]).kinds(), "DDsZ");
    assert_eq!(client.sync(&[execute_portal("p", 2), close_portal("p")]).kinds(), "DC3Z");
}

fn copies(start: &[Vec<u8>], end: &[Vec<u8>], kinds: &str, rows: &str) {
    let rig = setup().sql("create table t (n int)").start();
    let mut client = rig.client();
    client.send(start).read_until(b"G");
    assert_eq!(client.send(&[copy_data("1\n2"), copy_data("\n")]).send(end).reply().kinds(), kinds);
    assert_eq!(
        client.run("copy t to stdout").of_kind(b"d").flat_map(|m| m.body.clone()).collect::<Vec<_>>(),
        rows.as_bytes()
    );
    rig.assert_shared(&mut client);
}

const COPY: &str = "copy t from stdin";

cases!(copies {
    copy_goes_both_ways: &[query(COPY)], &[copy_done()], "CZ", "1\n2\n";
    copy_fail_writes_nothing: &[query(COPY)], &[copy_fail("no")], "EZ", "";
    data_after_a_copy_error_is_dropped: &[query(COPY)], &[copy_data("x\n"), copy_data("3\n"), copy_done()], "EZ", "";
    sync_during_copy_gets_no_reply: &[query(COPY)], &[sync(), flush(), copy_done()], "CZ", "1\n2\n";
    extended_copy_ignores_its_first_sync: &[unnamed(COPY, &[]), sync()], &[copy_done(), sync()], "CZ", "1\n2\n";
    failed_extended_copy_ends_at_its_second_sync: &[unnamed(COPY, &[]), sync()], &[copy_fail("no"), sync()], "EZ", "";
});

#[test]
fn cancel_stops_only_its_own_clients_query() {
    let rig = setup().start();
    let (mut target, mut bystander, idle) = (rig.client(), rig.client(), rig.client());
    let sleeping = || rig.db.backends_where("wait_event = 'PgSleep'").len();
    target.start("select pg_sleep(60)");
    bystander.start("select pg_sleep(60)");
    eventually("both sleep", || sleeping() == 2);

    let mut wrong_key = bystander.cancel_key.clone();
    *wrong_key.last_mut().unwrap() ^= 1;
    assert_eq!(Client::open(rig.port()).send(&[cancel_request(&wrong_key)]).read(), None);
    idle.cancel();
    target.cancel();
    target.reply().fails("57014");
    assert_eq!(sleeping(), 1);
    bystander.cancel();
    bystander.reply().fails("57014");
}

#[test]
fn encryption_requests_are_declined_and_login_goes_on() {
    needs_proxy!();
    let rig = setup().start();
    let mut client = Client::open(rig.port());
    for code in [80_877_104, 80_877_103] {
        assert_eq!(client.send(&[packet(code, &[])]).read_bytes(1).unwrap(), b"N");
    }
    client.send(&[startup(&[("user", "postgres"), ("database", rig.db.name())]), query("select 1")]).reply().ok();
    assert_eq!(client.reply().value(), "1");
}

/// PostgreSQL 18 answers this Sync as idle with the transaction still open, and fails the next statement.
#[test]
fn query_in_an_unsynced_batch_does_not_fail_the_next_client() {
    let rig = setup().start();
    let mut client = rig.client();
    client.send(&[unnamed("select 1", &[]), query("select 2")]).reply();
    client.sync(&[]).ok();
    assert_eq!(rig.client().value("select 3"), "3");
}
