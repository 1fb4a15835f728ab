//! The ways to start, and what a mistake in them is told.

mod arguments;
mod exposure;
mod pgbouncer_files;

use rig::{Client, Cluster, Database, Launch, PASSWORD, SCRAM_USER, frontend, output_of, psql};

use crate::launch;

#[test]
fn database_url_alone_starts_it_and_the_printed_url_has_no_password() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let login = format!("{SCRAM_USER}:{PASSWORD}");
    let proxy = launch().env("DATABASE_URL", db.url(&login)).listen().start();
    assert_eq!(output_of(psql(&db.url_at(&login, proxy.port())).args(["-c", "select 1"])).unwrap(), "1");
    proxy.wait_for_log(&format!("{SCRAM_USER}@127.0.0.1:{}/{}", proxy.port(), db.name()));
    assert!(!proxy.log().contains(PASSWORD));
}

#[test]
fn url_without_a_password_needs_explicit_trust() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    assert_refused(launch().url(&db.url("alice")), &["--auth trust"]);
    let proxy = launch().url(&db.url("alice")).arg("--auth").arg("trust").start();
    assert_eq!(output_of(psql(&db.url_at("alice", proxy.port())).args(["-c", "select user"])).unwrap(), "alice");
}

#[test]
fn toml_file_defaults_to_scram_and_transaction_mode() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let toml = format!(
        "listen_port = {{port}}\nauth_file = 'users'\ndefault_pool_size = 1\n[databases.{}]\nurl = '{}'\n",
        db.name(),
        db.url("alice")
    );
    let proxy = launch().file("users", &format!("\"app\" \"{PASSWORD}\"\n")).toml(&toml).start();
    let url = db.url_at(&format!("app:{PASSWORD}"), proxy.port());
    // While its first connection stays open, psql asks again on a second.
    let second = format!(r"\! '{}' -XAtc 'select pg_backend_pid()' {url}", psql(&url).get_program().display());
    let pids = output_of(psql(&url).args(["-c", "select pg_backend_pid()", "-c", &second])).unwrap();
    assert_eq!(pids, format!("{0}\n{0}", db.backends()[0]));

    let mut client = Client::open(proxy.port());
    let request = client.send(&[frontend::startup(&[("user", "app"), ("database", db.name())])]).read().unwrap();
    assert!(request.body.ends_with(b"SCRAM-SHA-256\0\0"), "{request:?}");
}

#[test]
fn check_validates_and_exits() {
    needs_proxy!();
    let exit =
        launch().ini("[databases]\n[pgbouncer]\nlisten_port = {port}\nauth_type = any\n").arg("--check").finish();
    assert!(exit.status.success(), "{exit:?}");
}

fn assert_refused(launch: Launch, mentions: &[&str]) {
    needs_proxy!();
    let exit = launch.finish();
    assert!(!exit.status.success() && mentions.iter().all(|text| exit.log.contains(text)), "{exit:?}");
}

cases!(assert_refused {
    misspelt_ini_key_names_the_line_and_the_nearest_key:
        launch().ini("[pgbouncer]\n\ndefault_pool_sise = 4\n").arg("--check"), &["pgbouncer.ini", "3", "default_pool_size"];
    misspelt_toml_key_names_the_line_and_the_nearest_key:
        launch().toml("\n\ndefault_pool_sise = 4\n").arg("--check"), &["lockkeeper.toml", "3", "default_pool_size"];
    bad_value_names_the_line_and_the_key:
        launch().ini("[pgbouncer]\npool_mode = sometimes\n").arg("--check"), &["pgbouncer.ini", "2", "pool_mode"];
    missing_file_is_named: launch().arg("absent.toml"), &["absent.toml"];
});
