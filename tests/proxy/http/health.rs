//! `/healthz`, `/readyz` and `--health`.

use std::net::TcpListener;

use rig::{Cluster, Database, Exit, Signal, eventually_eq};

use super::{Web, start};
use crate::{launch, setup};

fn readiness(web: &Web) -> (u16, String) {
    let response = web.get("/readyz");
    (response.status, response.body.trim().into())
}

fn check(settings: &str) -> Exit {
    launch().ini(&format!("[pgbouncer]\n{settings}\n")).arg("--health").finish()
}

#[test]
fn a_pause_or_a_shutdown_makes_it_unready_but_not_unhealthy() {
    needs_proxy!();
    let (rig, web) = start(setup());
    assert_eq!(readiness(&web), (200, "ready".into()));
    rig.proxy().signal(Signal::USR1);
    eventually_eq("paused", (503, "paused until RESUME".to_owned()), || readiness(&web));
    rig.proxy().signal(Signal::USR2);
    eventually_eq("resumed", 200, || readiness(&web).0);
    let _client = rig.client();
    rig.proxy().signal(Signal::TERM);
    eventually_eq("stopping", (503, "shutting down".to_owned()), || readiness(&web));
    assert_eq!(web.get("/healthz").status, 200);
}

#[test]
fn the_health_check_needs_only_the_url() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let url = db.url("postgres:secret");
    let proxy = launch().url(&url).start();
    let port = proxy.port();
    let check = || launch().env("DATABASE_URL", &url).env("LOCKKEEPER_LISTEN_PORT", port).arg("--health").finish();
    let exit = check();
    assert!(exit.status.success(), "{}", exit.log);
    proxy.signal(Signal::STOP);
    let exit = check();
    assert!(!exit.status.success() && exit.log.contains("timed out"), "{}", exit.log);
}

#[test]
fn the_health_check_finds_a_wildcard_address_and_a_unix_socket() {
    needs_proxy!();
    let rig = setup().set("unix_socket_dir", "{folder}").start();
    drop(rig.client());
    let (port, folder) = (rig.port(), rig.proxy().folder().path().display());
    for place in ["listen_addr = *".into(), "listen_addr = 0.0.0.0".into(), format!("unix_socket_dir = {folder}")] {
        let exit = check(&format!("listen_port = {port}\n{place}"));
        assert!(exit.status.success(), "{place}: {}", exit.log);
    }
}

#[test]
fn the_health_check_fails_when_nothing_listens() {
    let exit = check("listen_addr = 127.0.0.1\nlisten_port = {port}");
    assert!(!exit.status.success() && exit.log.contains("no healthy instance at 127.0.0.1:"), "{}", exit.log);
}

#[test]
fn a_port_that_is_taken_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let settings = "listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =";
    let exit = launch().ini(&format!("[pgbouncer]\n{settings}\nhttp_listen = {address}\n")).finish();
    assert!(!exit.status.success() && exit.log.contains(&format!("{address} (http_listen)")), "{}", exit.log);
}
