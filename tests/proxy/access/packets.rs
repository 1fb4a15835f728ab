//! A connection's first packets are read as PostgreSQL reads them, and judged as they are sent on.

use std::io::{Read, Write};
use std::sync::Arc;

use rig::frontend::{gss_request, ssl_request, startup};
use rig::{Client, Cluster, Database, PASSWORD};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::certificates::{offered, path};
use super::{ask, assert_admitted, assert_refused, serve, serve_by_rules, users};
use crate::{launch, setup};

/// What a login came to: a kind of session, or a SQLSTATE.
fn session(login: Result<Client, rig::Report>) -> String {
    match login.map(|mut client| ["select 1", "IDENTIFY_SYSTEM"].map(|sql| client.query(sql).error().is_none())) {
        Ok([true, false]) => "ordinary".into(),
        Ok([true, true]) => "logical".into(),
        Ok([false, true]) => "physical".into(),
        Ok(neither) => format!("{neither:?}"),
        Err(report) => report.code,
    }
}

const SPELLINGS: &[(&[(&str, &str)], &str)] = &[
    (&[("replication", "true")], "physical"),
    (&[("replication", "T")], "physical"),
    (&[("replication", "ye")], "physical"),
    (&[("replication", "1")], "physical"),
    (&[("replication", "of")], "ordinary"),
    (&[("replication", "N")], "ordinary"),
    (&[("replication", "database")], "logical"),
    (&[("replication", "DATABASE")], "22023"),
    (&[("replication", "o")], "22023"),
    (&[("replication", "")], "22023"),
    (&[("replication", "true"), ("replication", "false")], "ordinary"),
    (&[("replication", "false"), ("replication", "true")], "physical"),
    (&[("replication", "database"), ("replication", "true")], "logical"),
    (&[("replication", "database"), ("replication", "false")], "ordinary"),
    (&[("replication", "true"), ("Replication", "false")], "42704"),
    (&[("replication", "true"), ("REPLICATION", "database")], "42704"),
    (&[("replication", "true"), ("options", "-c replication=false")], "42704"),
    (&[("options", "--replication=true")], "42704"),
    (&[("User", "alice")], "42704"),
    (&[("options", "-c database=postgres")], "42704"),
    (&[("user", "nobody"), ("user", "postgres")], "ordinary"),
];

#[test]
fn replication_is_read_in_every_spelling() {
    let rig = setup().start();
    for (parameters, expected) in SPELLINGS {
        assert_eq!(session(rig.login(parameters)), *expected, "{parameters:?}");
    }
}

fn a_replication_rule_gives_only_replication(settings: &str) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serve_by_rules(&db, "host replication all all trust", &users(&["postgres"]), settings);
    let log_in = |database, more: &[_]| {
        Client::login(proxy.port(), &[&[("user", "postgres"), ("database", database)], more].concat())
    };
    assert_eq!(session(log_in("app", &[("replication", "on")])), "physical");
    for (parameters, _) in SPELLINGS {
        let outcome = session(log_in("app", parameters));
        assert!(["physical", "28000", "22023", "42704"].contains(&&*outcome), "{parameters:?}: {outcome}");
        for console in ["pgbouncer", "lockkeeper"] {
            assert!(log_in(console, parameters).is_err(), "{console} with {parameters:?}");
        }
    }
}

cases!(a_replication_rule_gives_only_replication {
    a_replication_rule_gives_no_sql_and_no_console: "";
    ignoring_the_replication_parameter_gives_no_sql_either: "ignore_startup_parameters = replication, options";
});

#[test]
fn a_long_name_meets_the_rules_of_the_name_that_it_is_cut_to() {
    needs_proxy!();
    let (db, name) = (Database::create(Cluster::shared()), "r".repeat(63));
    db.run(&format!("create role {name} login"));
    db.run(&format!("create database {name}"));
    let rules = format!("host all {name} all reject\nhost {name} all all reject\nhost all all all trust");
    let any_name = format!("auth_user = postgres\n[databases]\n* = host=127.0.0.1 port={}", db.cluster().port());
    let proxy = serve_by_rules(&db, &rules, &users(&["postgres"]), &any_name);
    assert_refused(&proxy, &format!("user={name}x"), "rejected");
    assert_refused(&proxy, &format!("user=alice dbname={name}x"), "rejected");
    assert_admitted(&proxy, "user=alice", "alice");
}

#[test]
fn a_long_name_in_a_rule_binds() {
    needs_proxy!();
    let (db, name) = (Database::create(Cluster::shared()), "l".repeat(70));
    let rules = format!("host all {name} all reject\nhost {name} all all reject\nhost all all all trust");
    let proxy = serve_by_rules(&db, &rules, &users(&["alice", &name]), "");
    assert_refused(&proxy, &format!("user={name}"), "rejected");
    assert_refused(&proxy, &format!("user=alice dbname={name}"), "rejected");
    assert_admitted(&proxy, "user=alice", "alice");
}

#[test]
fn a_long_name_in_the_configuration_still_works() {
    needs_proxy!();
    let (db, name) = (Database::create(Cluster::shared()), "c".repeat(70));
    db.run(&format!("create role {name} login"));
    db.run(&format!("create database {name}"));
    let url = format!("postgres://{name}:{PASSWORD}@127.0.0.1:{}/{name}", db.cluster().port());
    for method in ["md5", "scram-sha-256"] {
        let proxy = launch().url(&url).arg("--auth").arg(method).start();
        let keys = format!("user={name} dbname={name} password={PASSWORD}");
        assert_eq!(ask(&proxy, &keys, "select current_user = current_database()").as_deref(), Ok("t"));
    }
}

fn bytes_that_do_not_wait_for_the_answer_are_fatal(first: Vec<u8>, second: Vec<u8>, cause: &str) {
    // A server may accept GSSAPI encryption.
    if first == gss_request() {
        needs_proxy!();
    }
    let rig = setup().start();
    let mut client = Client::open(rig.port());
    assert_eq!(client.send(&[first, second]).read_bytes(1).unwrap(), b"N");
    let fatal = client.reply().fatal();
    assert!(fatal.code == "08P01" && fatal.text.contains(cause), "{fatal:?}");
}

cases!(bytes_that_do_not_wait_for_the_answer_are_fatal {
    two_ssl_requests_in_one_write: ssl_request(), ssl_request(), "data after SSL request";
    ssl_request_and_login_in_one_write: ssl_request(), startup(&[("user", "postgres")]), "data after SSL request";
    gss_and_ssl_request_in_one_write: gss_request(), ssl_request(), "data after GSSAPI encryption request";
});

fn a_request_may_come_once(requests: &[Vec<u8>]) {
    if requests.contains(&gss_request()) {
        needs_proxy!();
    }
    let rig = setup().start();
    let mut client = Client::open(rig.port());
    for request in requests {
        assert_eq!(client.send(std::slice::from_ref(request)).read_bytes(1).unwrap(), b"N");
    }
    assert_eq!(client.send(&requests[..1]).reply().fatal().code, "0A000");
}

cases!(a_request_may_come_once {
    a_second_ssl_request_is_fatal: &[ssl_request()];
    a_second_gss_request_is_fatal: &[gss_request()];
    a_third_request_is_fatal: &[gss_request(), ssl_request()];
});

fn bytes_sent_ahead_of_tls_end_the_connection(early: Vec<u8>) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serve(&db, "", "", &offered("prefer"));
    let mut client = Client::open(proxy.port());
    assert_eq!(client.send(&[ssl_request(), early]).read_bytes(1).unwrap(), b"S");
    assert_eq!(client.reply().fatal().code, "08P01");
}

cases!(bytes_sent_ahead_of_tls_end_the_connection {
    ssl_request_sent_ahead_of_tls_is_fatal: ssl_request();
    login_sent_ahead_of_tls_is_fatal: startup(&[("user", "postgres")]);
});

fn is_fatal_once_tls_is_agreed(encrypted: &[u8], code: &str) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serve(&db, "", "", &offered("prefer"));
    let mut client = Client::open(proxy.port());
    assert_eq!(client.send(&[ssl_request()]).read_bytes(1).unwrap(), b"S");

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(path("ca.crt")).unwrap()).unwrap();
    #[expect(deprecated, reason = "it takes whichever provider the product is built with")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let (mut stream, mut answer) = (rustls::StreamOwned::new(connection, client.socket()), Vec::new());
    stream.write_all(encrypted).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let answer = String::from_utf8_lossy(&answer);
    assert!(answer.starts_with('E') && answer.contains(code), "{answer:?}");
}

cases!(is_fatal_once_tls_is_agreed {
    ssl_request_inside_tls_is_fatal: &ssl_request(), "0A000";
    gss_request_inside_tls_is_fatal: &gss_request(), "0A000";
});
