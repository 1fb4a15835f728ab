//! TLS between psql and the proxy.

use std::io::Write;
use std::process::Stdio;

use rig::{Cluster, Database, PASSWORD, Proxy, Signal, eventually, eventually_eq};

use super::certificates::{offered, path, presenting, read};
use super::{ask, assert_admitted, assert_refused, psql_is_at_least, psql_to, serve};

fn served(settings: &str) -> (Proxy, Database) {
    let db = Database::create(Cluster::shared());
    (serve(&db, "", &format!("\"alice\" \"{PASSWORD}\""), &format!("auth_type = scram-sha-256\n{settings}")), db)
}

fn alice(keys: &str) -> String {
    format!("user=alice password={PASSWORD} {keys}")
}

fn trusting(ca: &str) -> String {
    alice(&format!("sslmode=verify-full sslrootcert={}.crt", path(ca)))
}

/// Who gets in: a plain client, one with TLS, and one with a certificate as well.
fn admits(sslmode: &str, expected: [bool; 3]) {
    needs_proxy!();
    let (proxy, _db) = served(&offered(sslmode));
    let clients = [alice("sslmode=disable"), trusting("ca"), format!("{} {}", trusting("ca"), presenting("alice"))];
    let outcomes = clients.map(|keys| ask(&proxy, &keys, "select 1"));
    assert_eq!(outcomes.each_ref().map(Result::is_ok), expected, "{outcomes:?}");
}

cases!(admits {
    disable_admits_only_plain_clients: "disable", [true, false, false];
    allow_admits_all: "allow", [true, true, true];
    prefer_admits_all: "prefer", [true, true, true];
    require_admits_only_tls: "require", [false, true, true];
    verify_ca_admits_only_certificates: "verify-ca", [false, false, true];
    verify_full_admits_only_certificates: "verify-full", [false, false, true];
});

#[test]
fn scram_is_bound_to_the_channel() {
    needs_proxy!();
    let (proxy, _db) = served(&offered("require"));
    assert_admitted(&proxy, &alice("channel_binding=require"), "alice");
    assert_admitted(&proxy, &alice("channel_binding=disable"), "alice");
    assert_refused(&proxy, &alice("channel_binding=require password=wrong"), "authentication failed");
}

#[test]
fn direct_tls_needs_no_negotiation() {
    needs_proxy!();
    if psql_is_at_least(17) {
        let (proxy, _db) = served(&offered("require"));
        assert_admitted(&proxy, &format!("{} sslnegotiation=direct channel_binding=require", trusting("ca")), "alice");
    }
}

#[test]
fn large_messages_cross_tls_both_ways() {
    needs_proxy!();
    let (proxy, _db) = served(&format!("tcp_socket_buffer = 16384\n{}", offered("require")));
    let text = "0123456789".repeat(300_000);
    let script = proxy.folder().write("script", format!("select '{text}'"));
    assert!(rig::output_of(psql_to(&proxy, &alice("")).arg("-f").arg(script)).unwrap() == text);
}

#[test]
fn reload_takes_a_new_certificate_keeps_the_old_if_it_is_bad_and_spares_a_holder() {
    needs_proxy!();
    let files = rig::Scratch::create();
    let install = |certificate: &str, key: &str| {
        let (certificate, key) = (files.write("crt", read(certificate)), files.write("key", read(key)));
        format!("client_tls_cert_file = {}\nclient_tls_key_file = {}", certificate.display(), key.display())
    };
    let (proxy, db) = served(&format!("client_tls_sslmode = require\n{}", install("server.crt", "server.key")));
    let mut holder = psql_to(&proxy, &trusting("ca")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(holder.stdin.as_ref().unwrap(), "select pg_try_advisory_lock(7);").unwrap();
    eventually_eq("the lock is held", ["7"], || db.held());

    install("renewed.crt", "server.key");
    proxy.signal(Signal::HUP);
    proxy.wait_for_log("the running settings stay");
    assert_admitted(&proxy, &trusting("ca"), "alice");

    install("renewed.crt", "renewed.key");
    proxy.signal(Signal::HUP);
    let renewed = format!("{} channel_binding=require", trusting("other_ca"));
    eventually("the new certificate is shown", || ask(&proxy, &renewed, "select 1").is_ok());
    assert_refused(&proxy, &trusting("ca"), "certificate verify failed");

    writeln!(holder.stdin.take().unwrap(), "select pg_advisory_unlock(7);").unwrap();
    assert_eq!(holder.wait_with_output().unwrap().stdout, b"t\nt\n");
}

#[test]
fn reload_takes_new_revocations() {
    needs_proxy!();
    let lists = rig::Scratch::create();
    lists.write("list", read("ca.crl"));
    let (proxy, _db) = served(&format!("{}client_tls_crl_dir = {}", offered("verify-ca"), lists.path().display()));
    let keys = alice(&format!("sslmode=require {}", presenting("alice")));
    assert_admitted(&proxy, &keys, "alice");
    lists.write("list", read("revoking.crl"));
    proxy.signal(Signal::HUP);
    proxy.wait_for_log("the configuration was reloaded");
    assert_refused(&proxy, &keys, "revoked");
}
