//! Each notification comes once, in commit order and between transactions, wherever the subscription is.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rig::frontend::{call, close_statement, flush, parse, query, sync, unnamed};
use rig::{Client, Rig, eventually};

use super::{assert_all_shared, heard, listeners, shared_listeners};
use crate::setup;

/// Runs `work` while 0, 1, 2 and so on are sent, on `even` and `odd` in turn. It is given the count of those that
/// may have been committed. Returns all payloads, with `end` at last.
fn streaming(rig: &Rig, work: impl FnOnce(&AtomicUsize)) -> Vec<String> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (begun, is_done, mut sender) = (AtomicUsize::new(0), AtomicBool::new(false), rig.db.direct());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::SeqCst) {
                let n = begun.fetch_add(1, Ordering::SeqCst);
                sender.run(format!("notify {}, '{n}'; select pg_sleep(0.001)", ["even", "odd"][n % 2]));
            }
            sender.run("notify even, 'end'");
        });
        let _stop = Stop(&is_done);
        work(&begun);
    });
    (0..begun.into_inner()).map(|n| n.to_string()).chain(["end".into()]).collect()
}

#[test]
fn many_listeners_use_one_backend_and_each_gets_its_own() {
    let rig = setup().start();
    let mut crowd = listeners(&rig, 40, "listen everyone; listen own{n}");
    assert_all_shared(&rig);
    if rig.proxy.is_some() {
        assert_eq!(shared_listeners(&rig).len(), 1);
    }
    rig.db.run("notify everyone, 'first'; select pg_notify('own' || n, n::text) from generate_series(0, 39) n");
    rig.db.run("notify everyone, 'end'");
    for (n, client) in crowd.iter_mut().enumerate() {
        assert_eq!(heard(client), ["first", &n.to_string(), "end"]);
    }
}

#[test]
fn nothing_is_missed_from_the_commit_of_a_listen() {
    let rig = setup().start();
    let mut joined = Vec::new();
    let sent = streaming(&rig, |begun| {
        for _ in 0..12 {
            let client = listeners(&rig, 1, "listen even; listen odd").remove(0);
            joined.push((client, begun.load(Ordering::SeqCst)));
        }
    });
    for (client, first) in &mut joined {
        let heard = heard(client);
        assert!(sent.ends_with(&heard) && heard.len() >= sent.len() - *first, "{heard:?} from {first}");
    }
}

fn nothing_is_lost_or_doubled_while(act: fn(&mut Client)) {
    let rig = setup().sql("create table t (n int)").start();
    let mut crowd = listeners(&rig, 5, "listen even; listen odd");
    let sent = streaming(&rig, |_| {
        for round in 0..60 {
            act(&mut crowd[round % 5]);
        }
    });
    for client in &mut crowd {
        assert_eq!(heard(client), sent);
    }
    assert_all_shared(&rig);
}

cases!(nothing_is_lost_or_doubled_while {
    stream_is_whole_through_reads: |client| drop(client.execute("select count(*) from t", &[]).ok());
    stream_is_whole_through_writes: |client| drop(client.execute("insert into t values (1)", &[]).ok());
    stream_is_whole_through_other_channels: |client| drop((client.run("listen other"), client.run("unlisten other")));
    stream_is_whole_through_pins: |client| drop((client.run("select pg_advisory_lock(7)"), client.run("select pg_advisory_unlock(7)")));
    stream_is_whole_through_a_change_of_encoding: |client| drop((client.run("set client_encoding = latin1"), client.run("reset client_encoding")));
    stream_is_whole_through_pipelines: |client| {
        client.send(&[query("select 1"), unnamed("select 2", &[]), unnamed("insert into t values (2)", &[]), sync(), query("select 3")]);
        assert_eq!([(); 3].map(|()| client.reply().kinds()), ["TDCZ", "12DC12CZ", "TDCZ"]);
    };
    stream_is_whole_through_a_parse_and_a_later_bind: |client| {
        client.send(&[parse("", "insert into t values (3)"), flush()]).read_until(b"1");
        assert_eq!(client.sync(&[call("", &[])]).kinds(), "2CZ");
    };
    stream_is_whole_and_waits_through_transactions: |client| {
        client.run("begin");
        let before = client.notifications.len();
        client.run("insert into t values (4); select pg_sleep(0.003)");
        assert_eq!(client.notifications.len(), before);
        client.run("commit");
    };
});

#[test]
fn stream_is_whole_through_reconnects() {
    needs_proxy!();
    let rig = setup().start();
    let (mut crowd, mut console) = (listeners(&rig, 3, "listen even; listen odd"), rig.console());
    assert_all_shared(&rig);
    let sent = streaming(&rig, |_| {
        for round in 0..5 {
            let old = shared_listeners(&rig);
            console.0.run("reconnect");
            crowd[round % 3].run("begin; commit");
            console.0.run("wait_close");
            eventually("it is replaced", || matches!(shared_listeners(&rig)[..], [new] if !old.contains(&new)));
        }
    });
    for client in &mut crowd {
        assert_eq!(heard(client), sent);
    }
}

fn what_was_committed_comes_before_the_end_of(request: &[Vec<u8>]) {
    let rig = setup().start();
    let (mut client, mut sender) = (listeners(&rig, 1, "listen jobs").remove(0), rig.db.direct());
    for n in 0..50 {
        rig.wait_for_no_links();
        sender.run(format!("notify jobs, '{n}'"));
        client.send(request).reply().ok();
        assert_eq!(client.notifications.len(), n + 1);
    }
}

cases!(what_was_committed_comes_before_the_end_of {
    committed_comes_before_a_read: &[query("select 1")];
    committed_comes_before_a_lone_sync: &[sync()];
    committed_comes_before_a_lone_parse: &[close_statement("s"), parse("s", "select 1"), sync()];
    committed_comes_before_deallocate: &[query("deallocate all")];
});

#[test]
fn what_was_heard_comes_before_the_end_of_discard_all() {
    let rig = setup().start();
    let (mut client, mut sender) = (rig.client(), rig.db.direct());
    for _ in 0..20 {
        client.run("listen jobs");
        rig.wait_for_no_links();
        sender.run("select pg_notify('jobs', n::text) from generate_series(1, 500) n");
        client.execute("discard all", &[]).ok();
        assert_eq!(client.notifications.drain(..).count(), 500);
    }
}

fn own_notification_comes_before_the_end_with_the_given_pid(sql: &str) {
    let schema = "create table t (n int); create rule tell as on insert to t do also notify jobs, 'own'; \
        create function tell() returns void language sql as $$select pg_notify('jobs', 'own')$$";
    let rig = setup().sql(schema).pool_size(1).start();
    let (mut client, mut other) = (listeners(&rig, 1, "listen jobs").remove(0), rig.client());
    for _ in 0..10 {
        // On the very backend that it is about to get.
        other.run("notify jobs, 'other'");
        let (reply, pid) = (client.run(sql), client.cancel_key[..4].to_vec());
        let senders: Vec<_> = reply.of_kind(b"A").map(|message| message.body.starts_with(&pid)).collect();
        assert_eq!(senders, [false, true]);
    }
}

cases!(own_notification_comes_before_the_end_with_the_given_pid {
    own_notify: "notify jobs, 'own'";
    own_pg_notify: "select pg_catalog.pg_notify('jobs', 'own')";
    own_notify_in_a_routine: "select tell()";
    own_notify_in_a_rule: "insert into t values (1)";
});

#[test]
fn notifications_wait_for_a_transaction_that_is_put_off() {
    needs_proxy!();
    let rig = setup().pool_size(2).set("max_pinned_connections", 0).start();
    let (mut client, mut holder) = (listeners(&rig, 1, "listen jobs").remove(0), rig.client());
    assert_all_shared(&rig);
    holder.run("select pg_advisory_lock(1)");
    client.run("begin");
    rig.db.run("notify jobs, 'before'");
    client.start("select pg_try_advisory_lock(2)");
    let open =
        "select count(*) from pg_stat_activity where datname = current_database() and state = 'idle in transaction'";
    eventually("its transaction is taken off the server", || rig.db.value(open) == "0");
    rig.db.run("notify jobs, 'meanwhile'");
    holder.run("select pg_advisory_unlock(1)");
    assert_eq!(client.reply().value(), "t");
    assert_eq!(client.notifications, []);
    client.run("commit");
    assert_eq!(client.notifications.iter().map(|(_, payload)| payload).collect::<Vec<_>>(), ["before", "meanwhile"]);
}

#[test]
fn each_gets_its_own_encoding() {
    let rig = setup().start();
    let (mut wide, mut narrow) = (rig.client(), rig.client_with(&[("client_encoding", "LATIN1")]));
    wide.run("listen \"é\"");
    narrow.run(b"listen \"\xe9\"");
    let next = |client: &mut Client| client.read().unwrap().body[4..].to_vec();
    assert_all_shared(&rig);
    rig.db.run("notify \"é\", 'ü'");
    assert_eq!((next(&mut wide), next(&mut narrow)), ("é\0ü\0".into(), b"\xe9\0\xfc\0".into()));
    wide.run("set client_encoding = latin1");
    narrow.run("set client_encoding = utf8");
    assert_all_shared(&rig);
    rig.db.run("notify \"é\", 'ü'");
    assert_eq!((next(&mut narrow), next(&mut wide)), ("é\0ü\0".into(), b"\xe9\0\xfc\0".into()));
}
