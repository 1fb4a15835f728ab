//! A value that a client kept out of its SQL stays out of the server's log and `pg_stat_activity`.

use std::sync::{Arc, LazyLock};

use rig::frontend::*;
use rig::{Client, Cluster, Rig};

use crate::setup;

const SECRET: &str = "eyJhbGciOi.s3cret";
const TOKEN: &str = "select current_setting('app.token', true)";

/// One backend, on a server that logs each statement, and each Parse and Bind, without its parameters.
fn logged() -> Rig {
    static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
        let settings = ["log_statement = all", "log_min_duration_statement = 0", "log_parameter_max_length = 0"];
        Cluster::start_with(&settings, &[])
    });
    setup().on(&CLUSTER).pool_size(1).start()
}

#[track_caller]
fn assert_untold(rig: &Rig, value: &str) {
    let shown = rig.db.run("select query from pg_stat_activity where datname = current_database()").concat();
    let (log, database) = (rig.db.cluster().log(), format!(" {} ", rig.db.name()));
    let logged: Vec<&str> = log.lines().filter(|line| line.contains(&database)).collect();
    assert!(logged.iter().any(|line| line.contains("from pg_stat_activity")), "statements are logged");
    for text in shown.iter().map(String::as_str).chain(logged) {
        assert!(!text.contains(value) && !text.contains(&hex::encode(value)) && !text.contains("WARNING"), "{text}");
    }
}

fn bound_value_is_replayed_untold(value: &str) {
    let rig = logged();
    let mut client = rig.client();
    client.execute("select set_config('app.token', $1, false)", &[value]).ok();
    rig.client().run("select 1");
    // This runs nothing, so the replay stays the backend's last statement.
    client.send(&[function_call(2026, &[])]).reply().ok();
    assert_untold(&rig, value);
    assert_eq!(client.value(TOKEN), value);
}

cases!(bound_value_is_replayed_untold {
    plain_value_is_replayed_untold: SECRET;
    value_that_needs_quoting_is_replayed_untold: r"sé'cr\et";
});

#[test]
fn startup_value_is_checked_untold() {
    let rig = logged();
    let mut client = rig.client_with(&[("app.token", SECRET)]);
    assert_untold(&rig, SECRET);
    assert_eq!(client.value(TOKEN), SECRET);
}

fn startup_value_returns_untold(reset: fn(&mut Client)) {
    let rig = logged();
    let mut client = rig.client_with(&[("app.empty", ""), ("app.token", SECRET), ("work_mem", "8MB")]);
    // With a lock it keeps its backend, so the server does the resetting.
    client.run("select pg_advisory_lock(7); set app.token = 'other'");
    reset(&mut client);
    assert_untold(&rig, SECRET);
    assert_eq!([client.value(TOKEN), client.value("show work_mem")], [SECRET, "8MB"]);
    assert_eq!(client.value("select count(*) from pg_prepared_statements where parameter_types <> '{}'"), "0");
}

cases!(startup_value_returns_untold {
    reset_is_untold: |client| drop(client.run("reset app.token"));
    extended_reset_is_untold: |client| drop(client.execute("reset all", &[]).ok());
    bound_null_is_untold: |client| {
        let bind = bind_portal("", "", &[None], Format::Text);
        client.sync(&[parse("", "select set_config('app.token', $1, false)"), bind, execute()]).ok();
    };
    discard_all_is_untold: |client| assert_eq!(client.run("discard all").kinds(), "CZ");
    extended_discard_all_is_untold: |client| assert_eq!(client.execute("discard all", &[]).kinds(), "12CZ");
    reset_amid_a_query_is_untold: |client| {
        let reply = client.run(format!("close all; reset all; {TOKEN}; set app.token = 'a'; reset app.token; {TOKEN}"));
        assert_eq!(reply.kinds(), "CCTDCCCTDCZ");
        assert_eq!(reply.rows(), [[SECRET], [SECRET]]);
    };
    reset_after_a_failed_transaction_is_untold: |client| {
        client.query("begin; select 1 / 0").fails("22012");
        assert_eq!(client.value(format!("rollback; reset all; {TOKEN}")), SECRET);
    };
    reset_after_unsynced_messages_is_untold: |client| {
        let reply = client.send(&[unnamed("select 1", &[]), query(format!("reset all; {TOKEN}"))]).reply();
        assert_eq!(reply.value(), SECRET);
    };
    reset_after_deallocate_all_is_untold: |client| {
        client.sync(&[parse("s", "select 1")]).ok();
        let reply = client.run(format!("prepare \"P\" as select; reset work_mem; /* */ deallocate all; reset all; {TOKEN}"));
        assert_eq!(reply.tags(), ["PREPARE", "RESET", "DEALLOCATE ALL", "RESET", "SELECT 1"]);
        assert_eq!(reply.value(), SECRET);
        client.sync(&[call("s", &[])]).fails("26000");
    };
    reset_after_a_hidden_deallocate_all_is_untold:
        |client| drop(client.run("do $$ begin execute 'deallocate all'; end $$; reset all"));
});

#[test]
fn statement_is_prepared_again_with_its_old_settings_untold() {
    let rig = logged();
    let mut client = rig.client();
    let set_zone = |client: &mut Client, zone| client.execute("select set_config('timezone', $1, false)", &[zone]).ok();
    set_zone(&mut client, "Asia/Tokyo");
    client.sync(&[parse("s", "select extract(epoch from timestamptz '1970-01-01 09:00')::int")]).ok();
    set_zone(&mut client, "Europe/Lisbon");
    rig.client().run("do $$ begin execute 'deallocate all'; end $$");
    assert_eq!(client.sync(&[call("s", &[])]).value(), "0");
    assert_untold(&rig, "Asia/Tokyo");
    assert_untold(&rig, "Europe/Lisbon");
}
