//! Requests that are wrong, too large, or never finished.

use std::io::{Read, Write};

use rig::eventually;

use super::start;
use crate::setup;

#[test]
fn bad_requests_get_their_status() {
    needs_proxy!();
    let (_rig, web) = start(setup());
    assert_eq!(web.get("/../pgbouncer.ini").status, 404);
    assert_eq!(web.send("POST /state HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n").status, 405);
    assert_eq!(web.send("\0\0\0\x08nonsense\r\n\r\n").status, 400);
    assert_eq!(web.send(&format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(100_000))).status, 431);
    let head = web.send("HEAD /healthz HTTP/1.1\r\n\r\n");
    assert_eq!((head.status, head.body.as_str()), (200, ""));
}

#[test]
fn unfinished_requests_are_bounded_and_closed_and_keep_nobody_out() {
    needs_proxy!();
    let (rig, web) = start(setup());
    let before = rig.proxy().descriptors();
    let mut silent: Vec<_> = (0..120).map(|_| web.connect()).collect();
    assert_eq!(web.get("/healthz").status, 200);
    assert!(rig.proxy().descriptors() < before + 50);
    let newest = silent.last_mut().unwrap();
    newest.write_all(b"GET /healthz HTT").unwrap();
    newest.read_to_end(&mut Vec::new()).expect("a close");
    eventually("all are closed", || rig.proxy().descriptors() < before + 10);
}
