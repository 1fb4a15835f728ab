//! Nothing that a client sends or leaves unread makes the proxy grow without bound.

use rig::frontend::*;
use rig::{Client, Rig, eventually};

use crate::setup;

const MIB: usize = 1 << 20;
const HUGE: usize = 48 * MIB;

fn assert_streams(rig: &Rig, work: impl FnOnce(&mut Client)) {
    let peak = || rig.proxy.as_ref().map_or(0, rig::Proxy::peak_resident_bytes);
    let mut client = rig.client();
    client.run("select 1");
    let before = peak();
    work(&mut client);
    assert!(peak() - before < HUGE / 4, "the proxy grew by {} MiB", (peak() - before) / MIB);
}

#[test]
fn huge_query_is_streamed_and_its_lock_is_found() {
    let rig = setup().start();
    assert_streams(&rig, |client| {
        client.run(format!("select /* {} */ pg_advisory_lock(7)", "x".repeat(HUGE)));
        rig.assert_holds_until_released(client, &["7"]);
    });
}

#[test]
fn huge_parameter_and_row_are_streamed() {
    let value = "x".repeat(HUGE);
    assert_streams(&setup().start(), |client| {
        client.sync(&[parse("s", "select $1::text")]).ok();
        assert!(client.sync(&[call("s", &[&value])]).value() == value);
    });
}

#[test]
fn huge_copy_data_is_streamed() {
    assert_streams(&setup().sql("create table t (line text)").start(), |client| {
        client.start("copy t from stdin").read_until(b"G");
        assert_eq!(client.send(&[copy_data("x".repeat(HUGE)), copy_done()]).reply().tags(), ["COPY 1"]);
    });
}

#[test]
fn client_that_does_not_read_holds_back_the_server() {
    let rig = setup().start();
    assert_streams(&rig, |client| {
        client.start("select repeat('x', 1 << 20) from generate_series(1, 48)");
        eventually("the server is held back", || !rig.db.backends_where("wait_event = 'ClientWrite'").is_empty());
        assert_eq!(rig.client().value("select 1"), "1");
        assert_eq!(client.reply().tags(), ["SELECT 48"]);
    });
}

#[test]
fn declared_length_allocates_nothing() {
    needs_proxy!();
    let rig = setup().pool_size(8).start();
    assert_streams(&rig, |client| {
        let mut boasters = b"QPBF".map(|kind| (kind, rig.client()));
        for (kind, boaster) in &mut boasters {
            boaster.send(&[header(*kind, 1000 * MIB as u32), vec![0; 2]]);
        }
        client.run("select 1");
    });
}

#[test]
fn parse_too_large_to_carry_pins_until_it_is_closed() {
    let rig = setup().start();
    assert_streams(&rig, |client| {
        client.sync(&[parse("big", format!("select 1 -- {}", "x".repeat(HUGE)))]).ok();
        rig.assert_pinned(client);
        assert_eq!(client.sync(&[call("big", &[]), close_statement("big")]).value(), "1");
        rig.assert_shared(client);
    });
}

fn statements_are_bounded(setting: &str, limit: usize) {
    needs_proxy!();
    let rig = setup().set(setting, limit).start();
    let mut client = rig.client();
    let statement = |n: usize| parse(&n.to_string(), format!("select {n} -- {}", "x".repeat(100_000)));
    let refusal = (0..50).map(|n| client.sync(&[statement(n)])).find(|reply| reply.error().is_some());
    assert!(refusal.expect("a refusal").fails("54000").text.contains(setting));
    assert_eq!(client.sync(&[call("0", &[])]).value(), "0");
    client.run("deallocate all");
    client.sync(&[statement(99)]).ok();
}

cases!(statements_are_bounded {
    statements_are_bounded_per_client: "max_client_prepared_statements", 5;
    statements_are_bounded_overall: "max_prepared_memory", MIB;
});

#[test]
fn login_timeout_runs_from_the_accept_whatever_drips_in() {
    needs_proxy!();
    let rig = setup().set("client_login_timeout", 1).start();
    let mut dripper = Client::open(rig.port());
    dripper.send(&[9000u32.to_be_bytes().to_vec(), VERSION.to_be_bytes().to_vec()]);
    eventually("the login is cut off", || dripper.has_input() || dripper.try_send(b"x").is_err());
    assert!(dripper.reply().fatal().text.contains("client_login_timeout"));
}

#[test]
fn unfinished_logins_do_not_lock_clients_out() {
    needs_proxy!();
    let rig = setup().set("max_client_conn", 5).start();
    let _silent: Vec<_> = (0..100).map(|_| Client::open(rig.port())).collect();
    assert_eq!(rig.client().value("select 1"), "1");
}

#[test]
fn client_past_max_client_conn_is_told_so() {
    needs_proxy!();
    let rig = setup().set("max_client_conn", 3).start();
    let alice = || rig.login(&[("user", "alice")]);
    // The rig's own check that the proxy listens may still be counted.
    let mut clients = Vec::new();
    eventually("three clients are in", || {
        clients.extend(alice());
        clients.len() == 3
    });
    assert!(alice().unwrap_err().text.contains("max_client_conn"));
    clients.pop();
    eventually("there is room again", || alice().is_ok());
}

#[test]
fn message_that_outlasts_its_copy_is_finished_before_the_backend_moves_on() {
    for detection in ["auto", "always"] {
        let rig = setup().sql("create table t (n int)").set("lock_detection", detection).pool_size(1).start();
        let mut client = rig.client();
        client.start("copy t from stdin").read_until(b"G");
        let late = message(b'd', b"3\n4\n");
        let (sent, rest) = late.split_at(7);
        client.send(&[message(b'd', b"bad\n"), sent.to_vec()]).reply().fails("22P02");
        client.send(&[rest.to_vec(), message(b'c', b"")]);
        assert_eq!(client.value("select count(*) from t"), "0");
        assert_eq!(rig.client().value("select 1"), "1");
    }
}

#[test]
fn writes_that_go_together_reach_full_sockets_whole_and_in_order() {
    for batching in [1, 0] {
        let rig = setup().set("workers", 1).set("worker_batching", batching).set("tcp_socket_buffer", 4096);
        let rig = rig.pool_size(8).start();
        std::thread::scope(|threads| {
            for (number, mut client) in (0..16).map(|_| rig.client()).enumerate().collect::<Vec<_>>() {
                threads.spawn(move || {
                    for round in 0..20 {
                        let text = format!("{number}:{round};").repeat(2500);
                        assert!(client.execute("select $1::text", &[&text]).value() == text);
                    }
                });
            }
        });
    }
}
