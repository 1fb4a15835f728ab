//! One URL, with the same variables and home folder, given to psql and to the proxy.

use std::sync::Arc;

use rig::{Cluster, Launch, Scratch, output_of, psql};

use super::{MISNAMED, PLAIN, SECURE};
use crate::access::certificates::path;
use crate::access::psql_is_at_least;
use crate::launch;

/// The version of TLS and the client's certificate, as the server sees them.
const SEEN: &str = "select coalesce(version, 'plain') || coalesce(client_dn, '') from pg_stat_ssl \
                    where pid = pg_backend_pid()";

/// `surroundings` has `VARIABLE=value` and `name-in-~/.postgresql=file` words. In those and in `query`,
/// `~` is the folder of the test certificates. `Err` has part of the proxy's complaint.
fn agrees(cluster: &Arc<Cluster>, query: &str, surroundings: &str, expected: Result<&str, &str>) {
    needs_proxy!();
    let home = Scratch::create();
    std::fs::create_dir(home.path().join(".postgresql")).unwrap();
    let mut variables = vec![("HOME", home.path().display().to_string())];
    for (name, value) in surroundings.split_whitespace().filter_map(|word| word.split_once('=')) {
        if name.starts_with("PG") {
            variables.push((name, value.replace('~', &path(""))));
        } else {
            std::fs::copy(path(value), home.path().join(".postgresql").join(name)).unwrap();
        }
    }
    let url = format!("postgres://postgres@127.0.0.1:{}/postgres?{}", cluster.port(), query.replace('~', &path("")));
    // An older libpq ignores HOME, and would look in the real home folder.
    if psql_is_at_least(15) || surroundings.split_whitespace().all(|word| word.starts_with("PG")) {
        let by_libpq = output_of(psql(&url).envs(variables.clone()).args(["-c", SEEN]));
        assert_eq!(by_libpq.as_deref().ok(), expected.ok(), "libpq: {by_libpq:?}");
    }

    let surrounded = || variables.iter().fold(launch(), |launch, (name, value)| launch.env(name, value));
    let toml = format!("listen_port = {{port}}\nauth_type = 'any'\n[databases.postgres]\nurl = '{url}'");
    let from_url = || surrounded().url(&url).arg("--auth").arg("trust");
    for outcome in [seen_through(from_url), seen_through(|| surrounded().toml(&toml))] {
        super::assert_outcome(outcome, expected);
    }
}

fn seen_through(launch: impl Fn() -> Launch) -> Result<String, String> {
    let check = launch().arg("--check").finish();
    if !check.status.success() {
        return Err(check.log);
    }
    super::ask(&launch().start(), "dbname=postgres user=postgres", SEEN)
}

const TLS: Result<&str, &str> = Ok("TLSv1.3");
const AS_ALICE: Result<&str, &str> = Ok("TLSv1.3/CN=alice");
const UNTRUSTED: Result<&str, &str> = Err("does not lead to a trusted CA");
const REVOKED: Result<&str, &str> = Err("is revoked");

cases!(agrees {
    variables_verify_the_server: &SECURE, "", "PGSSLMODE=verify-full PGSSLROOTCERT=~ca.crt", TLS;
    variables_refuse_another_name: &MISNAMED, "", "PGSSLMODE=verify-full PGSSLROOTCERT=~ca.crt", Err("another host name");
    variables_refuse_a_plain_server: &PLAIN, "", "PGSSLMODE=require", Err("does not support TLS");
    the_old_variable_requires_tls: &PLAIN, "", "PGREQUIRESSL=1", Err("does not support TLS");
    variable_turns_tls_off: &SECURE, "", "PGSSLMODE=disable", Ok("plain");
    url_overrides_variables:
        &SECURE, "sslmode=verify-ca&sslrootcert=~ca.crt", "PGSSLMODE=disable PGSSLROOTCERT=~other_ca.crt", TLS;
    bad_variable_is_named: &SECURE, "", "PGSSLMODE=verify", Err("PGSSLMODE: invalid value");
    root_variable_binds_require: &SECURE, "sslmode=require", "PGSSLROOTCERT=~other_ca.crt root.crt=ca.crt", UNTRUSTED;
    default_root_binds_require: &SECURE, "sslmode=require", "root.crt=other_ca.crt", UNTRUSTED;
    default_root_serves_verify_ca: &MISNAMED, "sslmode=verify-ca", "root.crt=ca.crt", TLS;
    verify_ca_needs_a_root_file: &SECURE, "sslmode=verify-ca", "", Err("name the server's authority");
    system_roots_need_verify_full: &SECURE, "sslmode=verify-ca", "PGSSLROOTCERT=system", Err("needs sslmode=verify-full");
    default_list_revokes: &SECURE, "sslmode=require", "root.crt=ca.crt root.crl=revoking.crl", REVOKED;
    named_list_replaces_the_default: &SECURE, "sslmode=require&sslcrl=~ca.crl", "root.crt=ca.crt root.crl=revoking.crl", TLS;
    list_variable_revokes: &SECURE, "sslmode=verify-full", "root.crt=ca.crt PGSSLCRL=~revoking.crl", REVOKED;
    list_directory_revokes: &SECURE, "sslmode=verify-full", "root.crt=ca.crt PGSSLCRLDIR=~lists", REVOKED;
    default_certificate_is_shown: &SECURE, "", "postgresql.crt=alice.crt postgresql.key=alice.key", AS_ALICE;
    certificate_variables_are_shown: &SECURE, "", "PGSSLCERT=~alice.crt PGSSLKEY=~alice.key", AS_ALICE;
    named_certificate_takes_the_default_key: &SECURE, "sslcert=~alice.crt", "postgresql.key=alice.key", AS_ALICE;
    absent_certificate_hides_the_default:
        &SECURE, "", "PGSSLCERT=~absent postgresql.crt=alice.crt postgresql.key=alice.key", TLS;
    highest_version_is_kept_to: &SECURE, "", "PGSSLMAXPROTOCOLVERSION=TLSv1.2 PGSSLSNI=0", Ok("TLSv1.2");
    versions_must_overlap:
        &SECURE, "ssl_max_protocol_version=TLSv1.2", "PGSSLMINPROTOCOLVERSION=TLSv1.3", Err("at least TLSv1.3");
    channel_binding_variable_binds: &SECURE, "", "PGCHANNELBINDING=require", Err("channel_binding is require");
});

#[test]
fn newer_variables_are_followed() {
    let files = "postgresql.crt=alice.crt postgresql.key=alice.key";
    if psql_is_at_least(17) {
        agrees(&SECURE, "", &format!("PGSSLCERTMODE=disable {files}"), TLS);
        agrees(&SECURE, "sslmode=require", "PGSSLNEGOTIATION=direct", TLS);
        agrees(&SECURE, "", "PGSSLNEGOTIATION=direct", Err("needs sslmode=require"));
    } else if !rig::is_direct() {
        let keys = "user=postgres sslmode=require sslnegotiation=direct";
        super::connects(&SECURE, "prefer", "ca", keys, Err("needs PostgreSQL 17"));
    }
}
