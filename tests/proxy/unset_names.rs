//! A custom setting reads NULL for a client that never named it, and empty for one that has.

use rig::Client;
use rig::frontend::*;

use crate::setup;

const STATE: &str = "select coalesce(current_setting('app.tenant', true), 'never set')";

fn run(client: &mut Client, sql: &str, is_extended: bool) -> Vec<Vec<String>> {
    if is_extended { client.execute(sql, &[]) } else { client.query(sql) }.ok().rows()
}

fn alternate_without_reconnecting(setter: &[&str], reader: &[&str]) {
    for (is_extended, pool_size) in [(false, 1), (true, 1), (true, 2)] {
        let rig = setup().pool_size(pool_size).start();
        let (mut setting, mut reading) = (rig.client(), rig.client());
        let mut rounds = |count| {
            for _ in 0..count {
                for sql in setter {
                    run(&mut setting, sql, is_extended);
                }
                for sql in reader {
                    let rows = run(&mut reading, sql, is_extended);
                    assert!(*sql != STATE || rows == [["never set"]], "{rows:?}");
                }
            }
        };
        rounds(3);
        // The setter may yet spoil the one backend that was not opened for the reader.
        assert!(rig.cost(|| rounds(20)).connects <= 1);
        assert_eq!(setting.value(STATE), "");
    }
}

const LOCAL: &[&str] = &["begin", "set local app.tenant = 'a'", "commit"];

cases!(alternate_without_reconnecting {
    lone_read_is_null: &["set app.tenant = 'a'", "reset app.tenant"], &[STATE];
    read_beside_a_local_setter_is_null: LOCAL, &[STATE];
    read_beside_a_local_call_is_null: &["select set_config('app.tenant', 'a', true)"], &[STATE];
    first_read_of_a_transaction_is_null: LOCAL, &["begin isolation level serializable", STATE, "commit"];
    later_read_of_a_transaction_is_null: LOCAL, &["begin", "select 1", STATE, "commit"];
    read_of_a_holder_is_null: LOCAL, &["select pg_advisory_lock(1)", STATE, "select pg_advisory_unlock(1)"];
});

#[test]
fn name_that_was_set_locally_is_empty_on_every_backend() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("select set_config('app.tenant', 'a', true)");
    for _ in 0..2 {
        assert_eq!(rig.displaced(|| client.value(STATE)), "");
    }
}

#[test]
fn read_behind_another_segment_is_null() {
    let rig = setup().pool_size(1).start();
    let mut client = rig.client();
    rig.client().run("set app.tenant = 'a'");
    client.send(&[unnamed("select 1", &[]), sync(), unnamed(STATE, &[]), sync()]).reply().ok();
    assert_eq!(client.reply().value(), "never set");
}

#[test]
fn transaction_that_moves_keeps_its_mode() {
    let rig = setup().pool_size(1).start();
    let mut client = rig.client();
    rig.client().run("set app.tenant = 'a'");
    client.run("begin isolation level repeatable read read only");
    assert_eq!(client.value(STATE), "never set");
    let mode = "select current_setting('transaction_isolation') || ' ' || current_setting('transaction_read_only')";
    assert_eq!(client.value(mode), "repeatable read on");
}

#[test]
fn next_session_reads_null_in_session_mode() {
    let rig = setup().set("pool_mode", "session").pool_size(1).start();
    let mut first = rig.client();
    first.run("set app.tenant = 'a'");
    first.close();
    let mut second = rig.client();
    second.run("select 1");
    assert_eq!(second.value(STATE), "never set");
}

#[test]
fn value_of_half_the_limit_is_carried() {
    let rig = setup().start();
    let mut client = rig.client();
    client.run("select length(set_config('app.tenant', repeat('x', 512 * 1024), false))");
    rig.assert_private(&mut client, "select coalesce(length(current_setting('app.tenant', true)), -1)", "524288", "-1");
    rig.assert_shared(&mut client);
}
