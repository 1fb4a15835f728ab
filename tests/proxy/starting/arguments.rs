//! A password in the wrong place on the command line is never printed.

use rig::Launch;

use super::assert_refused;
use crate::launch;

fn assert_refused_quietly(launch: Launch, what: &str) {
    let exit = launch.arg("--check").finish();
    assert!(!exit.status.success() && !exit.log.is_empty() && !exit.log.contains("hunter2"), "{what}: {exit:?}");
}

#[test]
fn no_source_that_may_hold_a_password_is_echoed() {
    needs_proxy!();
    for source in [
        "Host=db;Password=hunter2",
        "host=db PASSWORD = hunter2",
        "Server=db;Uid=app;Pwd=hunter2;Config=a.ini",
        "app/hunter2@db",
        "hunter2",
        "jdbc:postgresql://db/app?Password=hunter2",
        "postgres://app:x@127.0.0.1/app?hunter2=y&PassWord=x",
        "postgres://app:x@127.0.0.1/app?sslrootcert=ca;Pwd=hunter2&sslmode=require",
        "postgres://app:x@127.0.0.1/app&Password=hunter2",
        "postgres://app:x@127.0.0.1;password=hunter2/app",
    ] {
        assert_refused_quietly(launch().arg(source), source);
        assert_refused_quietly(launch().env("DATABASE_URL", source), source);
    }
}

#[test]
fn no_flag_or_value_of_one_is_echoed() {
    needs_proxy!();
    for line in [
        "--listen postgres://app:hunter2@db/app",
        "--listen Password=hunter2:1",
        "--auth hunter2",
        "--daemon=hunter2",
        "--hunter2",
        "--password=hunter2",
        "--postgres://app:hunter2@db",
        "-u postgres://app:hunter2@db/app",
        "-Whunter2",
        "hunter2",
    ] {
        assert_refused_quietly(line.split(' ').fold(launch().ini("[pgbouncer]"), Launch::arg), line);
    }
}

cases!(assert_refused {
    misspelt_flag_names_the_nearest: launch().arg("--lisen"), &["unknown flag", "--listen"];
    bad_value_names_its_flag: launch().arg("--auth").arg("none"), &["--auth", "scram-sha-256"];
    missing_value_names_its_flag: launch().arg("--listen"), &["--listen <ADDR:PORT> needs a value"];
});
