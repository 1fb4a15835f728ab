//! HBA files: those that PostgreSQL or PgBouncer take start, and admit nobody whom PostgreSQL would refuse.

use rig::{Client, Cluster, Database, PASSWORD};

use super::certificates::{offered, presenting};
use super::{assert_admitted, assert_refused, log_in, serve_by_rules, users};

fn both_console_names_are_bound(ruled: &str) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let rules = format!("host {ruled} postgres all reject\nhost {ruled} alice all trust\nhost all postgres all trust");
    let proxy = serve_by_rules(&db, &rules, &users(&["postgres", "alice"]), "stats_users = alice");
    for console in ["pgbouncer", "lockkeeper"] {
        assert!(log_in(&proxy, "postgres", console).unwrap_err().text.contains("rejected"));
        log_in(&proxy, "alice", console).unwrap().run("SHOW VERSION");
    }
    log_in(&proxy, "postgres", "app").unwrap();
}

cases!(both_console_names_are_bound {
    a_rule_for_pgbouncer_binds_both_console_names: "pgbouncer";
    a_rule_for_lockkeeper_binds_both_console_names: "lockkeeper";
});

#[test]
fn a_rule_for_a_database_named_lockkeeper_does_not_open_the_console() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let entry = format!("[databases]\nlockkeeper = host=127.0.0.1 port={} dbname={}", db.cluster().port(), db.name());
    let proxy = serve_by_rules(&db, "host lockkeeper all all trust", &users(&["postgres"]), &entry);
    assert_eq!(log_in(&proxy, "postgres", "lockkeeper").unwrap().value("select 1"), "1");
    assert!(log_in(&proxy, "postgres", "pgbouncer").unwrap_err().text.contains("no auth_hba_file entry"));
}

/// Lines for the user `$u`, who is a member of `team`, and for the database `$d`, which is the user's own. Then
/// whether PostgreSQL and lockkeeper let it in with no password.
const LINES: &[(&str, [bool; 2])] = &[
    ("host all $u samehost trust", [true, true]),
    ("host all $u samenet trust", [true, true]),
    ("host all $u samenet reject\nhost all $u all trust", [false, false]),
    ("host all $u 127.9.9.9/8 reject\nhost all $u all trust", [false, false]),
    ("host all $u 10.9.9.9/8 reject\nhost all $u all trust", [true, true]),
    ("host all $u ::ffff:127.0.0.1/128 trust", [false, false]),
    ("host $d +team all reject\nhost all $u all trust", [false, false]),
    ("host $d +team all md5\nhost all $u all trust", [false, false]),
    ("host $d +team all trust\nhost all $u all trust", [true, true]),
    ("host $d +team all trust\nhost all $u all md5", [true, false]),
    ("host $d +nobody all trust", [false, false]),
    ("host $d sameuser all trust", [false, false]),
    ("host samerole $u all trust", [true, true]),
    ("hostgssenc all $u all trust", [false, false]),
    ("hostgssenc all $u all reject\nhostnogssenc all $u all trust", [true, true]),
    ("host all \\\n$u all \\\nreject\nhost all $u all trust", [false, false]),
    ("# a comment \\\nhost all $u all trust", [false, false]),
    ("host all $u all radius radiusservers=127.0.0.1 radiussecrets=hunter2\nhost all $u all trust", [false, false]),
];

#[test]
fn nobody_gets_in_whom_postgresql_refuses_by_the_same_lines() {
    needs_proxy!();
    let names: Vec<_> = (0..LINES.len()).map(|number| format!("case_{number}")).collect();
    let lines = LINES.iter().zip(&names).map(|((lines, _), name)| lines.replace("$u", name).replace("$d", name));
    let rules =
        format!("host all postgres all trust\n{}\nhost all all all reject", lines.collect::<Vec<_>>().join("\n"));
    let (judge, db) = (Cluster::start_with(&[], &[&rules]), Database::create(Cluster::shared()));
    judge.connect("postgres").run("create role team");
    let server = format!("host=127.0.0.1 port={} dbname={} user=alice", db.cluster().port(), db.name());
    let known = users(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let proxy = serve_by_rules(&db, &rules, &known, &format!("[databases]\n* = {server}"));

    for ((lines, expected), name) in LINES.iter().zip(&names) {
        judge.connect("postgres").run(format!("create role {name} login in role team"));
        // AuthenticationOk comes before PostgreSQL looks for the database.
        let is_trusted = [judge.port(), proxy.port()].map(|port| {
            let first = Client::open(port).send(&[rig::frontend::startup(&[("user", name)])]).read().unwrap();
            first.kind == b'R' && first.body == [0; 4]
        });
        assert_eq!(is_trusted, *expected, "{lines}");
    }
    assert!(!proxy.log().contains("hunter2"));
}

#[test]
fn a_line_that_may_fit_binds_along_with_the_next() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let rules = "host app alice .example.com scram-sha-256\nhost app /^b all md5\nhost all all all trust";
    let proxy = serve_by_rules(&db, rules, &users(&["alice", "bob", "postgres"]), "");
    for user in ["alice", "bob"] {
        assert_refused(&proxy, &format!("user={user}"), "no password supplied");
        assert_admitted(&proxy, &format!("user={user} password={PASSWORD}"), user);
    }
    assert_eq!(proxy.log().matches("must also pass the next").count(), 2);
    proxy.console().0.run("SHOW VERSION");
}

#[test]
fn a_method_that_is_lacking_or_a_stray_line_refuses_only_those_that_reach_it() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let rules =
        "host all bob all ldap ldapbindpasswd=hunter2\nhost all alice,bob all trust\nstray\nhost all all all trust";
    let proxy = serve_by_rules(&db, rules, &users(&["alice", "bob", "postgres"]), "auth_ident_file = missing");
    assert_admitted(&proxy, "user=alice", "alice");
    assert_refused(&proxy, "user=bob", "line 1 asks for the method \"ldap\", which lockkeeper does not support");
    assert_refused(&proxy, "user=postgres", "line 3 cannot be read");
    let log = proxy.log();
    assert_eq!(["hba line 1: ", "hba line 3: ", "hunter2"].map(|text| log.matches(text).count()), [1, 1, 0], "{log}");
}

#[test]
fn clientcert_asks_for_a_certificate_as_well() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let rules = "hostssl all postgres all trust clientcert=verify-ca\nhostssl all all all md5 clientcert=verify-full";
    let proxy = serve_by_rules(&db, rules, &users(&["alice", "bob", "postgres"]), &offered("require"));
    let certified = presenting("alice");
    assert_admitted(&proxy, &format!("user=postgres {certified}"), "postgres");
    assert_refused(&proxy, "user=postgres", "no client certificate");
    assert_admitted(&proxy, &format!("user=alice password={PASSWORD} {certified}"), "alice");
    assert_refused(&proxy, &format!("user=alice password=wrong {certified}"), "password authentication failed");
    assert_refused(&proxy, &format!("user=alice password={PASSWORD}"), "no client certificate");
    assert_refused(&proxy, &format!("user=bob password={PASSWORD} {certified}"), "certificate authentication failed");
}

#[test]
fn ident_on_a_unix_socket_is_peer() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let me = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().expect("an account").name;
    let files = rig::Scratch::create();
    let maps = files.write("ident", "staff /^(.*)@example$ \\1\ninclude more\n");
    files.write("more", format!("staff \"{me}\" alice"));
    let settings = format!("unix_socket_dir = {{folder}}\nauth_ident_file = {}", maps.display());
    let rules = "local all all ident map=staff\nhost all all all ident";
    let proxy = serve_by_rules(&db, rules, &users(&["alice", "bob"]), &settings);
    let local = format!("host={}", proxy.folder().path().display());
    assert_admitted(&proxy, &format!("{local} user=alice"), "alice");
    assert_refused(&proxy, &format!("{local} user=bob"), "peer authentication failed");
    assert_refused(&proxy, "user=alice", "the method \"ident\"");
}
