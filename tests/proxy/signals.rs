//! The pid that a client is given stands for that client in SQL and in its own notifications.

use rig::{Client, Rig, eventually_eq};

use crate::pids::pid_of;
use crate::setup;

fn sleeper(rig: &Rig, user: &str) -> Client {
    let mut client = rig.client_with(&[("user", user)]);
    client.start("select pg_sleep(60)");
    eventually_eq("sleepers", 1, || rig.db.backends_where("wait_event = 'PgSleep'").len());
    client
}

#[test]
fn cancel_reaches_the_client_that_has_the_only_backend() {
    let rig = setup().pool_size(1).start();
    let mut caller = rig.client_with(&[("user", "alice")]);
    for is_extended in [false, true] {
        let mut target = sleeper(&rig, "alice");
        let reply = match is_extended {
            true => caller.execute("select pg_cancel_backend($1)", &[&pid_of(&target).to_string()]),
            false => caller.query(format!("select pg_cancel_backend({})", pid_of(&target))),
        };
        assert_eq!(reply.notices().len(), 0);
        assert_eq!(reply.value(), "t");
        target.reply().fails("57014");
        assert_eq!(target.value("select 1"), "1");
    }
}

#[test]
fn terminate_ends_a_holder_and_frees_its_lock() {
    let rig = setup().start();
    let mut holder = rig.client_with(&[("user", "alice")]);
    holder.run("select pg_advisory_lock(7)");
    assert_eq!(rig.client().value(format!("select pg_terminate_backend({})", pid_of(&holder))), "t");
    assert_eq!(holder.reply().fatal().code, "57P01");
    rig.wait_for_no_locks();
}

fn is_denied(caller: &[&str], target: &str) {
    let rig = setup().start();
    let mut sleeping = sleeper(&rig, target);
    let mut client = rig.client();
    for sql in caller {
        client.run(sql);
    }
    for function in ["pg_cancel_backend", "pg_terminate_backend"] {
        client.query(format!("select {function}({})", pid_of(&sleeping))).fails("42501");
    }
    assert_eq!(rig.db.backends_where("wait_event = 'PgSleep'").len(), 1);
    sleeping.cancel();
    sleeping.reply().fails("57014");
}

cases!(is_denied {
    another_roles_client_is_out_of_reach: &["set role bob"], "alice";
    a_superusers_client_is_out_of_reach: &["set role pg_signal_backend"], "postgres";
});

#[test]
fn pg_signal_backend_may_signal_other_roles() {
    let rig = setup().start();
    let (mut target, mut caller) = (sleeper(&rig, "alice"), rig.client());
    caller.run("set role pg_signal_backend");
    assert_eq!(caller.value(format!("select pg_cancel_backend({})", pid_of(&target))), "t");
    target.reply().fails("57014");
}

#[test]
fn own_pid_cancels_the_call_itself_and_an_unknown_one_nothing() {
    let rig = setup().start();
    let mut client = rig.client();
    client.query(format!("select pg_cancel_backend({})", pid_of(&client))).fails("57014");
    assert_eq!(client.value("select pg_cancel_backend(2147483647)"), "f");
}
