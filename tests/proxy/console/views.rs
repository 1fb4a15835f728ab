//! The views that PgBouncer has too, whose columns its exporters and scripts rely on.

use rig::{Message, eventually, eventually_eq};

use super::{find, holder, pick, wait_for_waiting};
use crate::setup;

const SOCKET: &str = "type user database replication state addr port# local_addr local_port# connect_time request_time \
    wait# wait_us# close_needed# ptr link remote_pid# tls application_name prepared_statements# id#";
const BUFFERS: &str = "recv_pos# pkt_pos# pkt_remain# send_pos# send_remain# pkt_avail# send_avail#";
const TRAFFIC: &str = "database server_assignment_count# xact_count# query_count# bytes_received# bytes_sent# \
    xact_time# query_time# wait_time#";

/// `#` marks a number.
#[test]
fn columns_have_their_names_order_and_types() {
    needs_proxy!();
    let rig = setup().start();
    let (_holder, mut console) = (holder(&rig), rig.console());
    let stats = |prefix: &str, received: &str| {
        let names = format!(
            "server_assignment_count xact_count query_count {received} sent xact_time query_time wait_time \
             client_parse_count server_parse_count bind_count client_login_count"
        );
        names.split(' ').map(|name| format!(" {prefix}_{name}#")).collect::<String>()
    };
    for (subject, expected) in [
        ("CLIENTS", &*format!("{SOCKET} old_process#")),
        ("SERVERS", &format!("{SOCKET} old_process#")),
        ("OLD_PROCESSES", "pid# release clients# tls_connections#"),
        ("SOCKETS", &format!("{SOCKET} {BUFFERS}")),
        ("ACTIVE_SOCKETS", &format!("{SOCKET} {BUFFERS}")),
        (
            "POOLS",
            "database user cl_active# cl_waiting# cl_active_cancel_req# cl_waiting_cancel_req# sv_active# \
            sv_active_cancel# sv_being_canceled# sv_idle# sv_used# sv_tested# sv_login# maxwait# maxwait_us# pool_mode \
            load_balance_hosts",
        ),
        ("PEER_POOLS", "peer_id# cl_active_cancel_req# cl_waiting_cancel_req# sv_active_cancel# sv_login#"),
        (
            "DATABASES",
            "name host port# database force_user pool_size# min_pool_size# reserve_pool_size# \
            server_lifetime# pool_mode load_balance_hosts max_connections# current_connections# \
            max_client_connections# current_client_connections# paused# disabled# reserve_pool#",
        ),
        (
            "USERS",
            "name pool_size reserve_pool_size pool_mode max_user_connections# current_connections# \
            max_user_client_connections# current_client_connections#",
        ),
        ("PEERS", "peer_id# host port# pool_size#"),
        ("STATS", &format!("database{}{} total_requests#", stats("total", "received"), stats("avg", "recv"))),
        ("STATS_TOTALS", &format!("{TRAFFIC} client_parse_count# server_parse_count# bind_count# client_login_count#")),
        (
            "STATS_AVERAGES",
            &format!(
                "{TRAFFIC} avg_client_parse_count# avg_server_parse_count# avg_bind_count# avg_client_login_count#"
            ),
        ),
        ("TOTALS", "name value#"),
        ("LISTS", "list items#"),
        ("CONFIG", "key value default changeable"),
        ("STATE", "key value"),
        ("MEM", "name size# used# free# memtotal#"),
        ("DNS_HOSTS", "hostname ttl# addrs"),
        ("DNS_ZONES", "zonename serial# count#"),
        (
            "LOCKS",
            "database key name mode level state seconds# client_id# user application_name addr pid# blocked_by query \
            host",
        ),
        ("HOSTS", "database host port# role timeline# lag# state gets_statements# gets_locks# error"),
        ("PINS", "database user client_id# application_name addr pid# reasons seconds#"),
        ("LOCK_EVENTS", "time event database key name client_id# user application_name addr pid# detail"),
        ("DETECTION", "database mode probing reason watched_names#"),
        ("COUNTERS", "name value#"),
    ] {
        let reply = console.0.run(format!("show {subject}"));
        let columns = reply.of_kind(b"T").flat_map(Message::columns);
        let columns: Vec<_> = columns.map(|(name, oid)| if oid == 25 { name } else { name + "#" }).collect();
        assert_eq!(columns.join(" "), expected, "{subject}");
        assert!(reply.rows().iter().all(|row| row.len() == columns.len()), "{subject}");
        assert!(console.0.run("show help").notices()[0].text.contains(subject));
    }
}

#[test]
fn pools_and_clients_show_who_runs_and_who_waits() {
    needs_proxy!();
    let rig = setup().pool_size(1).start();
    let (_idle, mut busy) = (rig.client(), rig.client_with(&[("application_name", "busy")]));
    let (mut queued, mut console) = (rig.client_with(&[("application_name", "queued")]), rig.console());
    let pid = busy.value("begin; select pg_backend_pid()");
    queued.start("select 1");
    wait_for_waiting(&mut console, 1);
    let pool = find(&console.show("POOLS"), "database", rig.db.name());
    assert_eq!(pick(&pool, ["cl_active", "sv_active", "pool_mode"]), ["2", "1", "transaction"]);
    assert_ne!(pick(&pool, ["maxwait", "maxwait_us"]), ["0", "0"]);

    let (clients, server) = (console.show("CLIENTS"), find(&console.show("SERVERS"), "remote_pid", &pid));
    assert_eq!(find(&clients, "application_name", "queued")["state"], "waiting");
    let client = find(&clients, "application_name", "busy");
    assert_eq!(pick(&client, ["state", "link", "ptr"]), pick(&server, ["state", "ptr", "link"]));
    assert_eq!(client["port"], busy.socket().local_addr().unwrap().port().to_string());
}

#[test]
fn stats_count_the_clients_queries_and_not_the_proxys() {
    needs_proxy!();
    let rig = setup().set("lock_detection", "always").start();
    let (mut client, mut console) = (rig.client(), rig.console());
    for sql in ["select 1", "begin", "select 1", "commit"] {
        client.run(sql);
    }
    console.show("LOCKS");
    let counts = ["total_query_count", "total_xact_count"];
    let stats = console.show("STATS");
    assert_eq!(pick(&find(&stats, "database", rig.db.name()), counts), ["4", "2"]);
    assert_eq!(pick(&find(&stats, "database", "pgbouncer"), counts), ["2", "2"]);
    assert_eq!(pick(&console.show("DETECTION")[0], ["mode", "probing"]), ["always", "always"]);
}

#[test]
fn averages_follow_the_traffic_and_are_logged() {
    needs_proxy!();
    let rig = setup().set("stats_period", 1).start();
    let (mut client, mut console) = (rig.client(), rig.console());
    let mut average = || find(&console.show("STATS_AVERAGES"), "database", rig.db.name())["query_count"].clone();
    eventually("the average rises", || client.value("select 1") == "1" && average() != "0");
    eventually_eq("the average falls", "0", average);
    rig.proxy().wait_for_log(" xacts/s, ");
}
