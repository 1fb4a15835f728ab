//! Each way for a client to prove who it is, and what of that reaches the server.

use rig::{Cluster, Database, MD5_USER, PASSWORD, Proxy, SCRAM_USER};

use super::certificates::{offered, presenting};
use super::{ask, assert_admitted, assert_refused, entry, serve};
use crate::{ini, launch};

const FAILED: &str = "authentication failed";

fn stored(db: &Database, user: &str) -> String {
    db.value(&format!("select rolpassword from pg_authid where rolname = '{user}'"))
}

#[track_caller]
fn assert_password_is_checked(proxy: &Proxy, user: &str) {
    // First, so that nothing is left from a good login.
    assert_refused(proxy, &format!("user={user} password=wrong"), FAILED);
    assert_admitted(proxy, &format!("user={user} password={PASSWORD}"), user);
    let refusal = |name: &str| ask(proxy, &format!("user={name} password=wrong"), "").unwrap_err().replace(name, "");
    assert_eq!(refusal("nobody_known"), refusal(user), "an unknown user looks like a wrong password");
}

fn password_gets_through(auth_type: &str, user: &str, is_hashed: bool) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let secret = if is_hashed { stored(&db, user) } else { PASSWORD.into() };
    let proxy = serve(&db, "", &format!("\"{user}\" \"{secret}\""), &format!("auth_type = {auth_type}"));
    assert_password_is_checked(&proxy, user);
}

cases!(password_gets_through {
    plain_login_with_a_stored_password: "plain", SCRAM_USER, false;
    plain_login_with_a_stored_hash: "plain", MD5_USER, true;
    plain_login_with_a_stored_verifier: "plain", SCRAM_USER, true;
    md5_login_to_a_scram_server: "md5", SCRAM_USER, false;
    md5_login_becomes_scram_for_a_stored_verifier: "md5", SCRAM_USER, true;
    scram_login_passes_through_from_a_stored_verifier: "scram-sha-256", SCRAM_USER, true;
});

#[test]
fn auth_query_finds_both_kinds_of_password() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serve(&db, "auth_user=postgres", "\"postgres\" \"\"", "auth_type = md5");
    assert_password_is_checked(&proxy, SCRAM_USER);
    assert_admitted(&proxy, &format!("user={MD5_USER} password={PASSWORD}"), MD5_USER);
    assert_refused(&proxy, "user=alice password=none_is_set", FAILED);
}

#[test]
fn auth_query_sees_a_changed_or_expired_password_at_once() {
    needs_proxy!();
    let db = Database::create(Cluster::start_with(&[], &["host all carol 127.0.0.1/32 scram-sha-256"]));
    db.run("create role carol login password 'old'");
    let settings = "auth_type = scram-sha-256\nauth_user = postgres\nauth_dbname = app\nserver_lifetime = 0";
    let proxy = serve(&db, "", "\"postgres\" \"\"", settings);
    assert_admitted(&proxy, "user=carol password=old", "carol");
    db.run("alter role carol password 'new'");
    assert_refused(&proxy, "user=carol password=old", FAILED);
    assert_admitted(&proxy, "user=carol password=new", "carol");
    db.run("alter role carol valid until 'yesterday'");
    assert_refused(&proxy, "user=carol password=new", FAILED);
}

#[test]
fn cert_login_needs_a_trusted_certificate_in_the_users_name() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy =
        serve(&db, "", "\"alice\" \"\"\n\"bob\" \"\"", &format!("auth_type = cert\n{}", offered("verify-full")));
    assert_admitted(&proxy, &format!("user=alice {}", presenting("alice")), "alice");
    assert_refused(&proxy, &format!("user=bob {}", presenting("alice")), FAILED);
    assert_refused(&proxy, &format!("user=alice sslmode=require {}", presenting("impostor")), "SSL");
    assert_refused(&proxy, "user=alice sslmode=require", "certificate");
}

#[test]
fn hba_rules_pick_the_method_and_maps_pick_the_role() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let me = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().expect("an account").name;
    let rules = format!(
        "local app all peer map=staff\nhostssl app all 127.0.0.1/32 cert map=staff\n\
         host app {SCRAM_USER} 127.0.0.0/8 scram-sha-256\nhost all bob all reject\n"
    );
    let settings = format!(
        "auth_type = hba\nauth_hba_file = hba\nauth_ident_file = ident\nauth_file = users\n\
         unix_socket_dir = {{folder}}\n{}",
        offered("prefer")
    );
    let proxy = launch()
        .file("hba", &rules)
        .file("ident", &format!("staff \"{me}\" alice\nstaff alice bob\n"))
        .file("users", &format!("\"alice\" \"\"\n\"bob\" \"\"\n\"{SCRAM_USER}\" \"{PASSWORD}\"\n"))
        .ini(&ini(&entry(&db, ""), &settings))
        .start();
    let local = format!("host={}", proxy.folder().path().display());
    assert_admitted(&proxy, &format!("{local} user=alice"), "alice");
    assert_refused(&proxy, &format!("{local} user={SCRAM_USER}"), "peer authentication failed");

    let certified = format!("sslmode=require {}", presenting("alice"));
    assert_admitted(&proxy, &format!("{certified} user=bob"), "bob");
    assert_refused(&proxy, &format!("{certified} user={SCRAM_USER}"), "certificate authentication failed");
    assert_refused(&proxy, "sslmode=require user=bob", "certificate");

    assert_admitted(&proxy, &format!("sslmode=disable user={SCRAM_USER} password={PASSWORD}"), SCRAM_USER);
    assert_refused(&proxy, "sslmode=disable user=bob", "rejected");
    assert_refused(&proxy, "sslmode=disable user=alice", "no auth_hba_file entry");
}
