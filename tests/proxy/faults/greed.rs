//! Clients that never log in, never read or announce a gigabyte cost bounded memory and delay nobody.

use std::io::Write;
use std::time::{Duration, Instant};

use rig::frontend::*;
use rig::{Client, Rig, eventually};

use super::crowd::{Crowd, Harm};
use super::{assert_kept_its_lock, idle_holder, setup};

const MIB: usize = 1 << 20;
const GIGABYTE: u32 = 1_000_000_000;

/// `misbehave` returns its clients, which stay connected while the crowd must make progress.
fn costs_little(misbehave: fn(&Rig) -> Vec<Client>) {
    needs_proxy!();
    let rig = setup().pool_size(8).set("max_login_connections", 100).start();
    Crowd::around(&rig, Harm::None, 4, |crowd| {
        let before = rig.proxy().peak_resident_bytes();
        let _clients = misbehave(&rig);
        crowd.wait_for_progress();
        let growth = (rig.proxy().peak_resident_bytes() - before) / MIB;
        assert!(growth < 16, "the proxy grew by {growth} MiB");
    });
    rig.wait_for_no_locks();
}

fn drip_start_ups(rig: &Rig) -> Vec<Client> {
    let nearly_whole = &packet(VERSION, &[b'x'; 9990])[..9990];
    let drip = |_| {
        let mut client = Client::open(rig.port());
        _ = client.try_send(nearly_whole);
        client
    };
    let clients: Vec<_> = (0..400).map(drip).collect();
    eventually("most are dropped", || clients.iter().filter(|client| client.has_input()).count() >= 300);
    clients
}

/// Writes until the proxy stops reading, or for long enough to show any growth.
fn flood(mut client: Client, opening: Vec<u8>, unit: Vec<u8>) -> Vec<Client> {
    client.send(&[opening]).socket().set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let block = unit.repeat(MIB / unit.len());
    _ = (0..32).try_for_each(|_| client.socket().write_all(&block));
    vec![client]
}

fn console(rig: &Rig) -> Client {
    rig.console().0
}

cases!(costs_little {
    unfinished_logins_cost_little: drip_start_ups;
    unread_results_cost_little: |rig| flood(rig.client(), vec![], query("select repeat('x', 10000)"));
    unread_local_answers_cost_little: |rig| flood(rig.client(), vec![], query("discard all /* with no backend */"));
    unread_console_answers_cost_little: |rig| flood(console(rig), vec![], query("SHOW CONFIG"));
    endless_batch_costs_little: |rig| flood(rig.client(), vec![], unnamed(format!("select '{:999}'", ""), &[]));
    gigabyte_of_one_name_costs_little: |rig| flood(rig.client(), header(b'Q', GIGABYTE), vec![b'x']);
    gigabyte_of_one_parse_costs_little: |rig| flood(rig.client(), header(b'P', GIGABYTE), vec![0]);
    gigabyte_for_the_console_costs_little: |rig| flood(console(rig), header(b'Q', GIGABYTE), vec![b'x']);
});

fn slow_reader_keeps_its_lock(sends_more: bool) {
    needs_proxy!();
    let timeout = Duration::from_secs(1);
    let rig = setup().set("tcp_user_timeout", timeout.as_millis()).set("tcp_socket_buffer", 65536).start();
    let mut holder = idle_holder(&rig);
    holder.start("select repeat('x', 1000) from generate_series(1, 20000)");
    let start = Instant::now();
    eventually("the timeout has passed several times", || {
        if sends_more && start.elapsed() < timeout {
            holder.send(&[flush()]);
        }
        start.elapsed() > timeout * 4
    });
    assert_eq!(holder.reply().tags(), ["SELECT 20000"]);
    assert_kept_its_lock(holder);
}

cases!(slow_reader_keeps_its_lock {
    client_that_reads_nothing_for_long_keeps_its_lock: false;
    client_that_writes_more_before_it_stalls_keeps_its_lock: true;
});
