//! The web page lets in whom the console would, from that address and without TLS.

use std::net::SocketAddr;

use rig::{Cluster, Database, PASSWORD, Proxy, SCRAM_USER};
use socket2::{Domain, Socket, Type};

use super::{Web, start_with};
use crate::access::certificates::offered;
use crate::{ini, launch};

/// `postgres` and `absent` are the console's users, and only the first is on file.
fn serve(rules: &str, settings: &str) -> (Proxy, Web) {
    let ini = ini("", &format!("auth_file = users\nauth_hba_file = hba\nstats_users = absent\n{settings}"));
    start_with(launch().file("hba", rules).file("users", "\"postgres\" \"right\"\n\"bob\" \"right\"").ini(&ini))
}

/// Who gets in: the right password, and a wrong one.
fn admits(rules: &str, settings: &str, expected: [bool; 2]) {
    needs_proxy!();
    let (_proxy, web) = serve(rules, settings);
    let statuses = ["postgres:right", "postgres:wrong"].map(|login| web.get_as(login, "/state").status);
    assert_eq!(statuses, expected.map(|is_admitted| if is_admitted { 200 } else { 401 }));
    for login in ["bob:right", "absent:right"] {
        assert_eq!(web.get_as(login, "/state").status, 401, "{login}");
    }
}

const HBA: &str = "auth_type = hba";

cases!(admits {
    a_password_rule_binds: "host pgbouncer all all md5", HBA, [true, false];
    a_trust_rule_binds: "host lockkeeper all 127.0.0.1/32 trust", HBA, [true, true];
    a_reject_rule_binds: "host pgbouncer all all reject\nhost all all all md5", HBA, [false, false];
    a_cert_rule_binds: "host all all all cert", HBA, [false, false];
    rules_for_other_connections_admit_nobody: "hostssl all all all md5\nlocal all all md5", HBA, [false, false];
    trust_needs_a_known_user: "", "auth_type = trust", [true, true];
    auth_type_cert_admits_nobody: "", &format!("auth_type = cert\n{}", offered("prefer")), [false, false];
    required_certificates_admit_nobody: "", &format!("auth_type = trust\n{}", offered("verify-ca")), [false, false];
    required_tls_is_for_the_other_port: "", &format!("auth_type = md5\n{}", offered("require")), [true, false];
});

#[test]
fn a_login_is_remembered_only_for_its_address() {
    needs_proxy!();
    let (_proxy, web) = serve("host all all 127.0.0.1/32 md5", HBA);
    assert_eq!(web.get_as("postgres:right", "/").status, 200);
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into()).unwrap();
    socket.connect(&web.address().parse::<SocketAddr>().unwrap().into()).unwrap();
    let response = Web::get_over(socket.into(), "postgres:right", "/");
    assert!(response.status == 401 && response.body.contains("no auth_hba_file entry for host \"127.0.0.2\""));
}

#[test]
fn the_urls_user_may_see_the_page() {
    needs_proxy!();
    let (db, login) = (Database::create(Cluster::shared()), format!("{SCRAM_USER}:{PASSWORD}"));
    let (_proxy, web) = start_with(launch().url(&db.url(&login)));
    assert_eq!(web.get_as(&login, "/state").status, 200);
    assert_eq!(web.get_as(&format!("{SCRAM_USER}:wrong"), "/state").status, 401);
}
