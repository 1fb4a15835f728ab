//! Start-up packets and console commands, sent to the running proxy. The rig fails on a panic in its log.

use std::net::Shutdown;

use rig::frontend::*;
use rig::{Client, Dice};

use super::{fuzz, spoil, spoil_one_of};
use crate::setup;

const COMMANDS: &[&str] = &[
    "SHOW LOCKS",
    "show \"pools\"; show version;",
    "/* c */ SHOW HELP -- d",
    "SET query_timeout = '1.5'",
    "set application_name to 'a''b'",
    "PAUSE \"a\"\"b\"",
    "KILL_CLIENT 12",
    "SHUTDOWN WAIT_FOR_CLIENTS",
    "select 1",
];

fn first_bytes(dice: &mut Dice, database: &str) -> Vec<u8> {
    let login = format!("user\0alice\0database\0{database}\0options\0-c a.b=c\\ d --work-mem=1MB\0\0");
    let more = ["replication\0database\0", "_pq_.a\0b\0", "role\0bob\0", "client_encoding\0SJIS\0", "user\0\0"];
    let body = spoil(dice, login.as_bytes(), &more);
    let version = VERSION + dice.pick(&[0, 0, 2, 9999]);
    match dice.below(8) {
        0 => spoil(dice, &packet(version, login.as_bytes()), &[]),
        1 => cancel_request(&spoil(dice, &[1; 8], &[])),
        2 => packet(version, &[dice.pick(&more).as_bytes(), &body].concat()),
        _ => packet(version, &body),
    }
}

#[test]
fn spoiled_start_up_is_answered_or_closed_and_harms_nobody() {
    needs_proxy!();
    let rig = setup().set("workers", 2).start();
    let mut holder = rig.client();
    holder.run("select pg_advisory_lock(7)");
    fuzz(300, |dice| {
        let mut client = Client::open(rig.port());
        _ = client.try_send(&first_bytes(dice, rig.db.name()));
        _ = client.socket().shutdown(Shutdown::Write);
        while client.read_bytes(1).is_some() {}
    });
    rig.assert_holds(&mut holder, &["7"]);
}

#[test]
fn spoiled_console_command_is_always_answered() {
    needs_proxy!();
    // This user can only look, so whatever a command turns into, it changes nothing.
    let rig = setup().set("stats_users", "alice").start();
    let open = || rig.client_with(&[("user", "alice"), ("database", "lockkeeper")]);
    let mut console = open();
    fuzz(2000, |dice| {
        let command = spoil_one_of(dice, COMMANDS);
        let reply = if dice.one_in(4) { console.execute(&command, &[]) } else { console.query(&command) };
        if reply.status().is_none() {
            reply.fatal();
            console = open();
        }
    });
    console.run("SHOW VERSION");
}
