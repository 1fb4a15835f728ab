//! TLS between the proxy and the server.

mod libpq;

use std::sync::{Arc, LazyLock};

use rig::{Client, Cluster, Database, PASSWORD, eventually};

use super::certificates::{path, presenting, read};
use super::{ask, serve};
use crate::launch;

const IS_SECURE: &str = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";

fn secure_cluster(certificate: &str) -> Arc<Cluster> {
    let cluster = Cluster::start_with(
        &[],
        &[
            "hostnossl all secure all reject",
            "hostssl all insecure all reject",
            "hostssl all alice all cert",
            "host all carol all scram-sha-256",
            "hostnossl all locked,certified all reject",
            "hostssl all certified all cert",
            "hostssl all locked_plain all reject",
        ],
    );
    let roles =
        ["secure", "insecure", "alice", "carol"].map(|role| format!("create role {role} login password '{PASSWORD}'"));
    cluster.connect("postgres").run(roles.join(";"));
    cluster.connect("postgres").run("create role locked; create role locked_plain; create role certified login");
    cluster.write_private("server.crt", read(&format!("{certificate}.crt")));
    cluster.write_private("server.key", read(&format!("{certificate}.key")));
    cluster.write_private("ca.crt", read("ca.crt"));
    cluster.append_settings("ssl = on\nssl_ca_file = 'ca.crt'");
    cluster.restart();
    cluster
}

static SECURE: LazyLock<Arc<Cluster>> = LazyLock::new(|| secure_cluster("server"));
static MISNAMED: LazyLock<Arc<Cluster>> = LazyLock::new(|| secure_cluster("elsewhere"));
static PLAIN: LazyLock<Arc<Cluster>> = LazyLock::new(Cluster::shared);

/// `Ok` says whether the backend's connection is encrypted, and `Err` has part of the client's error.
type Outcome<'a> = Result<&'a str, &'a str>;

#[track_caller]
fn assert_outcome(outcome: Result<String, String>, expected: Outcome) {
    match (&outcome, expected) {
        (Ok(value), Ok(wanted)) if value == wanted => {}
        (Err(complaint), Err(wanted)) if complaint.contains(wanted) => {}
        _ => panic!("wanted {expected:?}, got {outcome:?}"),
    }
}

fn connects(cluster: &Arc<Cluster>, sslmode: &str, ca: &str, keys: &str, expected: Outcome) {
    needs_proxy!();
    let db = Database::existing(cluster.clone(), "postgres");
    let settings = format!("auth_type = any\nserver_tls_sslmode = {sslmode}\nserver_tls_ca_file = {}.crt", path(ca));
    assert_outcome(ask(&serve(&db, keys, "", &settings), "user=anyone", IS_SECURE), expected);
}

const USER: &str = "user=postgres";

fn carol(channel_binding: &str) -> String {
    format!("user=carol password={PASSWORD} channel_binding={channel_binding}")
}

cases!(connects {
    disable_stays_plain: &SECURE, "disable", "ca", USER, Ok("f");
    allow_stays_plain_if_it_can: &SECURE, "allow", "ca", USER, Ok("f");
    allow_uses_tls_if_it_must: &SECURE, "allow", "ca", "user=secure", Ok("t");
    prefer_uses_tls_if_it_can: &SECURE, "prefer", "other_ca", USER, Ok("t");
    prefer_stays_plain_if_the_server_has_no_tls: &PLAIN, "prefer", "ca", USER, Ok("f");
    prefer_stays_plain_if_the_server_rejects_tls: &SECURE, "prefer", "ca", "user=insecure", Ok("f");
    prefer_reports_a_role_that_may_not_log_in: &SECURE, "prefer", "ca", "user=locked", Err("not permitted to log in");
    prefer_reports_a_missing_certificate: &SECURE, "prefer", "ca", "user=certified", Err("valid client certificate");
    prefer_reports_what_the_plain_login_met: &SECURE, "prefer", "ca", "user=locked_plain", Err("not permitted to log in");
    allow_reports_a_role_that_may_not_log_in: &SECURE, "allow", "ca", "user=locked_plain", Err("not permitted to log in");
    allow_reports_what_the_secure_login_met: &SECURE, "allow", "ca", "user=certified", Err("valid client certificate");
    require_takes_any_certificate: &SECURE, "require", "other_ca", USER, Ok("t");
    require_refuses_a_plain_server: &PLAIN, "require", "ca", USER, Err("does not support TLS");
    verify_ca_ignores_the_name: &MISNAMED, "verify-ca", "ca", USER, Ok("t");
    verify_ca_refuses_another_authority: &SECURE, "verify-ca", "other_ca", USER, Err("certificate");
    verify_full_takes_the_right_name: &SECURE, "verify-full", "ca", USER, Ok("t");
    verify_full_refuses_another_name: &MISNAMED, "verify-full", "ca", USER, Err("certificate");
    proxys_certificate_logs_it_in: &SECURE, "require", "ca", &format!("user=alice {}", presenting("alice")), Ok("t");
    missing_certificate_is_reported: &SECURE, "require", "ca", "user=alice", Err("valid client certificate");
    scram_is_bound_to_the_channel: &SECURE, "require", "ca", &carol("require"), Ok("t");
    channel_binding_can_be_turned_off: &SECURE, "require", "ca", &carol("disable"), Ok("t");
    required_binding_refuses_a_plain_channel: &SECURE, "disable", "ca", &carol("require"), Err("binding");
    required_binding_refuses_a_server_that_asks_nothing:
        &SECURE, "require", "ca", "user=postgres channel_binding=require", Err("binding");
});

fn url_connects(cluster: &Arc<Cluster>, sslmode: &str, ca: &str, expected: Outcome) {
    needs_proxy!();
    let url = Database::existing(cluster.clone(), "postgres").url(&format!("carol:{PASSWORD}"));
    let proxy = launch().url(&format!("{url}?sslmode={sslmode}&sslrootcert={}.crt", path(ca))).start();
    assert_outcome(ask(&proxy, &format!("dbname=postgres user=carol password={PASSWORD}"), IS_SECURE), expected);
}

cases!(url_connects {
    url_verifies_the_server: &SECURE, "verify-full", "ca", Ok("t");
    url_refuses_another_name: &MISNAMED, "verify-full", "ca", Err("certificate");
    url_with_a_root_checks_it_even_under_require: &SECURE, "require", "other_ca", Err("certificate");
});

fn url_is_checked(query: &str, is_accepted: bool) {
    needs_proxy!();
    let url = Database::existing(PLAIN.clone(), "postgres").url(&format!("carol:{PASSWORD}"));
    let check = launch().url(&format!("{url}?{query}")).arg("--check").finish();
    assert_eq!(check.status.success(), is_accepted, "{}", check.log);
    assert!(!check.log.contains("SEKRET"), "{}", check.log);
}

cases!(url_is_checked {
    unused_root_may_be_missing: "sslrootcert=/absent", true;
    unused_list_may_be_missing: "sslmode=require&sslcrl=/absent", true;
    needed_root_must_exist: "sslmode=require&sslrootcert=/absent", false;
    needed_list_must_exist: &format!("sslmode=require&sslrootcert={}&sslcrl=/absent", path("ca.crt")), false;
    word_that_ends_in_pass_is_no_password: "application_name=bypass=1", true;
    password_in_another_parameter_is_refused: "application_name=app;pass=SEKRET", false;
});

#[test]
fn password_in_another_key_is_refused_and_not_repeated() {
    needs_proxy!();
    for keys in ["dbname=postgres;password=SEKRET", "host=localhost,pwd=SEKRET", "sslcert=a&Password=SEKRET"] {
        let check = launch().ini(&crate::ini(&format!("app = {keys}"), "")).arg("--check").finish();
        assert!(!check.status.success(), "{keys}");
        assert!(check.log.contains("a password seems") && !check.log.contains("SEKRET"), "{}", check.log);
    }
}

#[test]
fn cancel_and_loss_cross_tls() {
    needs_proxy!();
    let db = Database::create(SECURE.clone());
    let proxy = serve(&db, "user=secure", "", "auth_type = any\nserver_tls_sslmode = require");
    let mut holder = Client::login(proxy.port(), &[("user", "anyone"), ("database", "app")]).unwrap();
    holder.run("select pg_advisory_lock(7)");
    holder.start("select pg_sleep(60)");
    eventually("it sleeps", || !db.backends_where("wait_event = 'PgSleep'").is_empty());
    holder.cancel();
    holder.reply().fails("57014");
    db.terminate(db.locks()[0].pid);
    assert_eq!(holder.reply().fatal().code, "57P01");
}
