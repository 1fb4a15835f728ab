//! The console's protocol, its grammar and its rights.

use rig::{Console, frontend, output_of, psql};

use super::{REFUSED, find, holder, login};
use crate::setup;

#[test]
fn statements_of_one_query_run_in_order_up_to_the_first_failure() {
    needs_proxy!();
    let rig = setup().start();
    let mut console = rig.console();
    assert_eq!(console.0.run("show version; /* ; */ select VERSION;").kinds(), "TDCTDCZ");
    assert_eq!(console.0.run(" ; ").kinds(), "IZ");
    console.0.query("set default_pool_size = 7; pause nowhere; set default_pool_size to 9").fails(REFUSED);
    assert_eq!(find(&console.show("CONFIG"), "key", "default_pool_size")["value"], "7");
}

#[test]
fn extended_protocol_gets_one_error_and_the_session_goes_on() {
    needs_proxy!();
    let rig = setup().start();
    let mut console = rig.console();
    let reply = console.0.sync(&[frontend::unnamed("show version", &[])]);
    assert_eq!(reply.kinds(), "EZ");
    assert!(reply.fails(REFUSED).text.contains("simple query"));
    console.show("VERSION");
}

#[test]
fn message_that_is_too_long_gets_a_fatal() {
    needs_proxy!();
    let rig = setup().start();
    assert!(rig.console().0.send(&[frontend::header(b'Q', 1 << 30)]).reply().fatal().text.contains("limit"));
}

#[test]
fn bad_input_is_told_what_is_valid_and_changes_nothing() {
    needs_proxy!();
    let rig = setup().start();
    let (mut holder, mut console, db) = (holder(&rig), rig.console(), rig.db.name());
    let before = (console.show("CONFIG"), console.show("STATE"));
    for (command, valid) in [
        ("frobnicate", "KILL_LOCK"),
        ("show lock", "LOCK_EVENTS"),
        ("show", "LOCKS"),
        ("show locks nowhere", db),
        ("pause nowhere", db),
        ("kill pgbouncer", db),
        ("kill_lock nowhere 7", db),
        (&format!("kill_lock {db}"), "KILL_LOCK database key"),
        (&format!("kill_lock {db} 8"), "'7'"),
        (&format!("kill_lock {db} seven"), "'7'"),
        (&format!("kill_lock {db} 0 7"), "'7'"),
        (&format!("kill_lock {db} 0,7"), "'7'"),
        (&format!("kill_lock {db} 99999999999999999999"), "'7'"),
        (&format!("kill_lock {db} 7; frobnicate"), "KILL_LOCK"),
        ("kill_client 0", "the ids are"),
        ("kill_client me", "SHOW CLIENTS"),
        ("shutdown now", "WAIT_FOR_SERVERS"),
        ("set default_pool_sise = 1", "default_pool_size"),
        ("set pool_mode = fast", "statement"),
        ("set listen_port = 1", "restart"),
        ("set pool_mode = 'session", "not closed"),
        ("resume", "not paused"),
    ] {
        let error = console.0.query(command).fails(REFUSED);
        assert!(error.text.contains(valid), "{command}: {}", error.text);
    }
    assert_eq!((console.show("CONFIG"), console.show("STATE")), before);
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn pgbouncers_way_to_take_over_is_refused_with_what_to_do_instead() {
    needs_proxy!();
    let rig = setup().start();
    for command in ["suspend", "show fds"] {
        assert!(rig.console().0.query(command).fails("0A000").text.contains("UPGRADE"));
    }
}

#[test]
fn stats_users_can_look_but_not_act() {
    needs_proxy!();
    let rig = setup().set("stats_users", "alice").start();
    let mut holder = holder(&rig);
    let mut watcher = Console(login(rig.proxy(), "alice", "pgbouncer"));
    assert_eq!(watcher.show("LOCKS").len(), 1);
    let commands = "kill_lock @ 7, kill_client 1, kill, pause, resume, reload, reconnect, wait_close, disable @, \
                    enable @, shutdown, set admin_users = alice";
    for command in commands.split(", ") {
        let error = watcher.0.query(command.replace('@', rig.db.name())).fails(REFUSED);
        assert!(error.text.contains("admin access needed"), "{command}: {}", error.text);
    }
    rig.assert_holds(&mut holder, &["7"]);
    assert!(rig.login(&[("user", "bob"), ("database", "pgbouncer")]).is_err());
}

#[test]
fn rights_are_read_again_for_each_command() {
    needs_proxy!();
    let rig = setup().set("stats_users", "alice").start();
    let mut alice = login(rig.proxy(), "alice", "pgbouncer");
    rig.console().0.run("set admin_users = 'postgres, alice'");
    alice.run("reconnect");
    rig.console().0.run("set admin_users = postgres; set stats_users = ''");
    assert!(alice.query("show pools").fails(REFUSED).text.contains("not allowed"));
}

#[test]
fn settings_that_drivers_send_are_accepted_from_anyone() {
    needs_proxy!();
    let rig = setup().set("stats_users", "alice").start();
    let mut alice = login(rig.proxy(), "alice", "pgbouncer");
    alice.run("SET extra_float_digits = 3; SET DateStyle TO ISO, MDY; SET application_name = 'a driver'");
    assert_eq!(alice.value("show standard_conforming_strings"), "on");
    assert_eq!(find(&rig.console().show("CLIENTS"), "user", "alice")["application_name"], "a driver");
}

#[test]
fn psql_sees_the_version_that_the_binary_prints() {
    needs_proxy!();
    let rig = setup().start();
    let url = format!("postgres://postgres@127.0.0.1:{}/pgbouncer", rig.port());
    let printed = crate::launch().arg("--version").finish().log;
    assert_eq!(output_of(psql(&url).args(["-c", "show version"])).unwrap(), printed.trim());
}

#[test]
fn disable_refuses_new_clients_and_keeps_the_old() {
    needs_proxy!();
    let rig = setup().start();
    let mut holder = holder(&rig);
    rig.console().0.run(format!("disable {}", rig.db.name()));
    assert!(rig.login(&[]).unwrap_err().text.contains("disabled"));
    holder.run("select 1");
    rig.console().0.run(format!("enable \"{}\"", rig.db.name()));
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn reload_of_a_bad_file_says_why_and_keeps_the_settings() {
    needs_proxy!();
    let rig = setup().start();
    rig.proxy().folder().write("pgbouncer.ini", "[pgbouncer]\ndefault_pool_size = many\n");
    assert!(rig.console().0.query("reload").fails("F0000").text.contains("pgbouncer.ini:2"));
    rig.client().run("select 1");
}
