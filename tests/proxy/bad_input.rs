//! Bad bytes get a FATAL that names the cause, and harm no other client.

use rig::Client;
use rig::frontend::*;

use crate::setup;

fn first_packet_is_refused(bytes: &[u8]) {
    needs_proxy!();
    let rig = setup().start();
    let fatal = Client::open(rig.port()).send(&[bytes.to_vec()]).reply().fatal();
    assert!(["08P01", "0A000", "28000"].contains(&&*fatal.code) && !fatal.text.is_empty(), "{fatal:?}");
    assert_eq!(rig.client().value("select 1"), "1");
}

cases!(first_packet_is_refused {
    oversized_startup_is_refused_before_its_body: &[10_005u32.to_be_bytes(), VERSION.to_be_bytes()].concat();
    undersized_startup_is_refused: &[0, 0, 0, 3, 0, 0, 0, 0];
    negative_startup_length_is_refused: &[0xff; 8];
    http_request_is_refused: b"GET / HTTP/1.1\r\n\r\n";
    unknown_protocol_version_is_refused: &packet(9 << 16, b"user\0postgres\0\0");
    unterminated_startup_is_refused: &packet(VERSION, b"user\0postgres");
    parameter_without_a_value_is_refused: &packet(VERSION, b"user\0postgres\0database\0");
    startup_without_a_user_is_refused: &startup(&[("database", "postgres")]);
});

#[test]
fn unknown_database_is_named() {
    assert!(setup().start().login(&[("database", "nowhere")]).unwrap_err().text.contains("nowhere"));
}

fn framing_is_refused(bytes: Vec<u8>) {
    needs_proxy!();
    let rig = setup().start();
    let (mut bystander, mut holder, mut idle) = (rig.client(), rig.client(), rig.client());
    bystander.run("select pg_advisory_lock(7)");
    holder.run("select pg_advisory_lock(8)");
    for offender in [&mut holder, &mut idle] {
        assert_eq!(offender.send(std::slice::from_ref(&bytes)).reply().fatal().code, "08P01");
    }
    rig::eventually_eq("held locks", ["7"], || rig.db.held());
    rig.assert_holds(&mut bystander, &["7"]);
}

cases!(framing_is_refused {
    unknown_message_kind_is_fatal: message(b'?', b"");
    password_after_login_is_fatal: message(b'p', b"secret\0");
    length_below_four_is_fatal: header(b'Q', 3);
    negative_length_is_fatal: header(b'Q', u32::MAX);
    huge_sync_is_fatal: header(b'S', 1 << 24);
});

fn body_is_refused(bytes: Vec<u8>) {
    let rig = setup().pool_size(1).start();
    let mut client = rig.client();
    // PostgreSQL answers these with an ERROR; a FATAL will do too.
    let reply = client.send(&[bytes, sync()]).reply();
    assert_eq!(reply.error().map(|error| error.code).as_deref(), Some("08P01"), "{reply:?}");
    drop(client);
    assert_eq!(rig.client().value("select 1"), "1");
}

cases!(body_is_refused {
    unterminated_query_is_refused: message(b'Q', b"select 1");
    empty_parse_is_refused: message(b'P', b"");
    parse_that_lacks_its_types_is_refused: message(b'P', b"s\0select 1\0\0\x05");
    bind_without_a_statement_name_is_refused: message(b'B', b"portal\0");
    describe_of_an_unknown_kind_is_refused: message(b'D', b"Xs\0");
    empty_close_is_refused: message(b'C', b"");
    truncated_execute_is_refused: message(b'E', b"\0\0");
    truncated_function_call_is_refused: message(b'F', b"\0\0");
});

#[test]
fn unreadable_sql_gets_the_servers_error_and_pins_nothing() {
    let rig = setup().start();
    let mut client = rig.client();
    for sql in ["select 'open", "select /* open", "select $a$ open", "select \"open", "select U&\"\\zz\"", "set"] {
        client.query(sql).fails("42601");
    }
    client.query(b"select '\xff\xfe'").fails("22021");
    rig.assert_shared(&mut client);
}
