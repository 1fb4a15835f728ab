//! Untidy files that PgBouncer serves, and what they mean there.

use std::os::unix::fs::PermissionsExt;

use rig::{Client, Cluster, Database, Launch, Proxy};

use super::assert_refused;
use crate::{ini, launch};

fn serving(db: &Database, keys: &str, settings: &str) -> Launch {
    let entry = format!("app = host=127.0.0.1 port={} dbname={} {keys}", db.cluster().port(), db.name());
    launch().ini(&ini(&entry, settings))
}

fn admits(proxy: &Proxy, user: &str) -> bool {
    Client::login(proxy.port(), &[("user", user), ("database", "app")]).is_ok()
}

const FROM_FILE: &str = "auth_type = trust\nauth_file = users";
const ADMIN: &str = "\"postgres\" \"\"\n";

#[test]
fn users_above_a_stray_line_are_served_and_reloaded() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let proxy = serving(&db, "", FROM_FILE).file("users", &format!("{ADMIN}\"alice\" \"\"\nEOF\n")).start();
    proxy.wait_for_log("users line 3");
    assert!(admits(&proxy, "alice") && !admits(&proxy, "bob"));
    proxy.folder().write("users", format!("{ADMIN}; alice has left\n\"bob\" \"\"\nEOF\n"));
    proxy.console().0.run("RELOAD");
    assert!(!admits(&proxy, "alice") && admits(&proxy, "bob"));
}

#[test]
fn a_half_written_user_list_changes_nothing() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let whole = format!("{ADMIN}\"alice\" \"\"\n\"bob\" \"\"\n");
    let proxy = serving(&db, "", FROM_FILE).file("users", &whole).start();
    let assert_kept = |what: &str| {
        for command in ["RELOAD", "SET verbose = 0"] {
            assert!(proxy.console().0.start(command).reply().kinds().contains('E'), "{command} with {what:?}");
        }
        assert!(admits(&proxy, "bob"), "{what:?}");
    };
    for length in [0, ADMIN.len() + 4, ADMIN.len() + 9] {
        proxy.folder().write("users", &whole[..length]);
        assert_kept(&whole[..length]);
    }
    std::fs::remove_file(proxy.folder().path().join("users")).unwrap();
    assert_kept("no file");
}

#[test]
fn a_missing_auth_file_is_no_obstacle_where_it_is_not_needed() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    for settings in ["auth_type = any", "auth_type = trust\nauth_user = postgres"] {
        let proxy = serving(&db, "user=alice", &format!("{settings}\nauth_file = absent")).start();
        proxy.wait_for_log("could not read absent");
        assert!(admits(&proxy, "alice"), "{settings}");
        proxy.signal(rig::Signal::HUP);
        proxy.wait_for_log("the configuration was reloaded");
    }
}

cases!(assert_refused {
    missing_auth_file_that_all_logins_need_is_named: launch().ini(&ini("", FROM_FILE)), &["could not read users"];
    toml_puts_up_with_no_stray_line:
        launch().file("users", &format!("{ADMIN}EOF")).toml("auth_file = 'users'").arg("--check"), &["users line 2"];
    toml_takes_no_decimal_mode_for_octal: launch().toml("unix_socket_mode = 777").arg("--check"), &["0o770"];
});

#[test]
fn negative_limits_are_no_limits() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let settings = "auth_type = any\nmax_db_connections = -1\nmax_user_connections = -1\nlisten_backlog = -1";
    let proxy = serving(&db, "user=alice pool_size=-1 max_db_connections=-1", settings).start();
    let mut clients = [(); 2].map(|()| Client::login(proxy.port(), &[("user", "any"), ("database", "app")]).unwrap());
    let [first, second] = clients.each_mut().map(|client| client.value("begin; select pg_backend_pid()"));
    assert_ne!(first, second);
}

#[test]
fn a_decimal_socket_mode_means_what_it_does_in_pgbouncer_and_is_pointed_out() {
    needs_proxy!();
    let proxy = launch().ini(&ini("", "unix_socket_dir = {folder}\nunix_socket_mode = 777")).start();
    proxy.wait_for_log("listening on unix:");
    let socket = proxy.folder().path().join(format!(".s.PGSQL.{}", proxy.port()));
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o7777, 0o1411);
    proxy.wait_for_log("write 0777");
}

#[test]
fn overlapping_and_absent_addresses_are_passed_over() {
    needs_proxy!();
    launch().ini(&ini("", "listen_addr = 127.0.0.1, *")).start().wait_for_log("listening on 0.0.0.0");
    // Reserved for documentation, so no machine has it.
    let absent = "listen_addr = 2001:db8::1";
    launch().ini(&ini("", &format!("{absent}, 127.0.0.1"))).start().wait_for_log("cannot listen on 2001:db8::1");
    assert_refused(launch().ini(&ini("", absent)), &["cannot listen on 2001:db8::1"]);
}
