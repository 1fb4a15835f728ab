//! PAUSE, RECONNECT, RELOAD and a graceful shutdown wait for lock holders, and let them finish.

use rig::{Client, Rig, Signal, eventually};

use super::{REFUSED, client_id, find, holder, wait_for_waiting};
use crate::setup;

fn wait_for_mention(rig: &Rig, what: &str, id: &str) {
    rig.proxy().wait_for_log(&format!("{what} waits for client {id} "));
}

fn unlock(holder: &mut Client) {
    assert_eq!(holder.value("select pg_advisory_unlock(7)"), "t");
}

#[test]
fn pause_waits_for_a_holder_runs_its_second_connection_and_holds_back_new_locks() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut worker, mut newcomer) = (holder(&rig), rig.client(), rig.client());
    let (mut pauser, mut console) = (rig.console(), rig.console());
    pauser.0.start("pause");
    wait_for_mention(&rig, "PAUSE", &client_id(&rig, "holder"));
    newcomer.start("select pg_try_advisory_lock(8)");
    wait_for_waiting(&mut console, 1);
    worker.run("select 1");
    holder.run("select 1");
    assert!(!pauser.0.has_input());

    unlock(&mut holder);
    pauser.0.reply().ok();
    eventually("every backend is closed", || rig.db.backends().is_empty());
    worker.start("select 1");
    wait_for_waiting(&mut console, 2);
    assert!(console.0.query("pause").fails(REFUSED).text.contains("already"));
    console.0.run("resume");
    worker.reply().ok();
    assert_eq!(newcomer.reply().value(), "t");
}

#[test]
fn cancel_ends_the_wait_of_a_pause_and_not_the_pause() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console) = (holder(&rig), rig.console());
    console.0.start("pause");
    rig.proxy().wait_for_log("PAUSE waits");
    console.0.cancel();
    console.0.reply().fails("57014");
    assert_eq!(find(&console.show("STATE"), "key", "paused")["value"], "yes");
    console.0.run("resume");
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn pause_that_a_resume_overtakes_does_not_report_success() {
    needs_proxy!();
    let rig = setup().start();
    let (_holder, mut pauser) = (holder(&rig), rig.console());
    pauser.0.start(format!("pause {}", rig.db.name()));
    rig.proxy().wait_for_log("PAUSE waits");
    rig.console().0.run("resume");
    pauser.0.reply().fails("57014");
}

#[test]
fn console_client_that_leaves_during_a_wait_is_forgotten() {
    needs_proxy!();
    let rig = setup().start();
    let (_holder, mut pauser, mut console) = (holder(&rig), rig.console(), rig.console());
    pauser.0.start("pause");
    rig.proxy().wait_for_log("PAUSE waits");
    pauser.0.close();
    eventually("it is gone", || console.show("CLIENTS").len() == 2);
}

fn replaces_a_holders_backend_once_it_unlocks(command: &str, logged: &str) {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console, folder) = (holder(&rig), rig.console(), rig.proxy().folder());
    let pid = holder.pid();
    folder.write("pgbouncer.ini", folder.read("pgbouncer.ini").replace("host=", "timezone=UTC host="));
    console.0.run(command);
    wait_for_mention(&rig, logged, &client_id(&rig, "holder"));
    assert_eq!(find(&console.show("SERVERS"), "remote_pid", &pid.to_string())["close_needed"], "1");
    assert_eq!(console.show("LOCKS")[0]["application_name"], "holder");

    console.0.start("wait_close");
    rig.proxy().wait_for_log("WAIT_CLOSE waits");
    assert_eq!(holder.pid(), pid);
    assert!(!console.0.has_input());
    unlock(&mut holder);
    console.0.reply().ok();
    assert_ne!(holder.pid(), pid);
}

cases!(replaces_a_holders_backend_once_it_unlocks {
    reconnect_waits_for_a_holder: "reconnect", "RECONNECT";
    reload_waits_for_a_holder: "reload", "the new configuration";
});

#[test]
fn database_that_a_reload_removes_keeps_its_holder_until_it_unlocks() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, folder) = (holder(&rig), rig.proxy().folder());
    folder.write("pgbouncer.ini", folder.read("pgbouncer.ini").replace(rig.db.name(), "another"));
    rig.console().0.run("reload");
    assert!(rig.login(&[]).is_err());
    assert_eq!(find(&rig.console().show("LOCKS"), "key", "7")["application_name"], "holder");
    unlock(&mut holder);
}

fn shutdown_lets_a_holder_finish(stop: fn(&Rig), waits_for_clients: bool) {
    needs_proxy!();
    let mut rig = setup().start();
    let (mut holder, mut worker, mut console) = (holder(&rig), rig.client(), rig.console());
    let id = client_id(&rig, "holder");
    stop(&rig);
    wait_for_mention(&rig, "the shutdown", &id);
    assert!(!rig.proxy().is_listening());
    assert!(console.0.query("resume").fails(REFUSED).text.contains("shutting down"));
    worker.run("select 1");
    unlock(&mut holder);
    if waits_for_clients {
        worker.run("select 1");
        drop((holder, worker));
    } else {
        assert_eq!(worker.reply().fatal().code, "57P01");
    }
    assert!(rig.proxy.as_mut().unwrap().wait().status.success());
}

cases!(shutdown_lets_a_holder_finish {
    shutdown_that_waits_for_servers: |rig| _ = rig.console().0.run("shutdown wait_for_servers"), false;
    shutdown_that_waits_for_clients: |rig| _ = rig.console().0.run("shutdown wait_for_clients"), true;
    sigint_waits_for_servers: |rig| rig.proxy().signal(Signal::INT), false;
    sigterm_waits_for_clients: |rig| rig.proxy().signal(Signal::TERM), true;
});

fn immediate_shutdown_tells_holders(stop: fn(&Rig)) {
    needs_proxy!();
    let mut rig = setup().start();
    let mut holder = holder(&rig);
    stop(&rig);
    rig.wait_for_no_locks();
    assert!(holder.has_input());
    assert_eq!(holder.reply().fatal().code, "57P01");
    assert!(rig.proxy.as_mut().unwrap().wait().status.success());
}

cases!(immediate_shutdown_tells_holders {
    shutdown_command_tells_holders: |rig| _ = rig.console().0.query("shutdown").fatal();
    sigquit_tells_holders: |rig| rig.proxy().signal(Signal::QUIT);
    second_sigterm_tells_holders: |rig| {
        rig.proxy().signal(Signal::TERM);
        rig.proxy().wait_for_log("the shutdown waits");
        rig.proxy().signal(Signal::TERM);
    };
});
