//! Settings in the start-up packet apply, and are what RESET returns to.

use crate::settings::{TENANT, USERS, WORK_MEM};
use crate::setup;

fn applies(parameter: (&str, &str), check: &str, own: &str) {
    let rig = setup().start();
    let default = rig.client().value(check);
    let mut client = rig.client_with(&[parameter]);
    rig.assert_private(&mut client, check, own, &default);
}

cases!(applies {
    any_setting_is_a_startup_parameter: ("Work_Mem", "9MB"), WORK_MEM, "9MB";
    custom_setting_is_a_startup_parameter: ("app.tenant", "o'brien"), TENANT, "o'brien";
    options_take_every_form: ("options", " -cgeqo=off  -c jit=off --work-mem=9MB"), WORK_MEM, "9MB";
    options_honour_backslashes: ("options", r"-c app.tenant=a\ b\\c=d"), TENANT, r"a b\c=d";
    startup_role_applies: ("options", "-c role=alice"), USERS, "postgres as alice";
});

#[test]
fn parameter_overrides_options() {
    let rig = setup().start();
    assert_eq!(rig.client_with(&[("work_mem", "9MB"), ("options", "-c work_mem=8MB")]).value(WORK_MEM), "9MB");
}

#[test]
fn login_reports_values_as_the_server_spells_them() {
    let rig = setup().start();
    let client = rig.client_with(&[("datestyle", "german"), ("timezone", "asia/tokyo"), ("client_encoding", "utf-8")]);
    let reported = ["DateStyle", "TimeZone", "client_encoding"].map(|name| &*client.parameters[name]);
    assert_eq!(reported, ["German, DMY", "Asia/Tokyo", "UTF8"]);
}

fn returns_to_the_startup_value(reset: &str) {
    let rig = setup().start();
    let mut client = rig.client_with(&[("work_mem", "8MB")]);
    client.run("set work_mem = '9MB'");
    client.run(reset);
    rig.assert_private(&mut client, WORK_MEM, "8MB", "4MB");
    if reset == "discard all" {
        return;
    }
    client.run("set work_mem = '9MB'");
    let reply = client.run(format!("{reset}; {WORK_MEM}"));
    assert_eq!(reply.tags().len(), 2, "{reply:?}");
    assert_eq!(reply.value(), "8MB", "in the same Query");

    client.run("set work_mem = '9MB'");
    let pipeline = [reset, WORK_MEM].map(|sql| rig::frontend::unnamed(sql, &[]));
    assert_eq!(client.sync(&pipeline).value(), "8MB", "in the same pipeline");

    for sql in ["set work_mem = '9MB'", "begin", reset] {
        client.run(sql);
    }
    assert_eq!(client.value(WORK_MEM), "8MB", "in the same transaction");
    client.run("rollback");
    rig.assert_private(&mut client, WORK_MEM, "9MB", "4MB");
}

cases!(returns_to_the_startup_value {
    reset_returns_to_it: "reset work_mem";
    reset_all_returns_to_it: "reset all";
    set_to_default_returns_to_it: "set work_mem to default";
    set_config_of_null_returns_to_it: "select set_config('work_mem', null, false)";
    discard_all_returns_to_it: "discard all";
});

#[test]
fn reset_fails_with_its_query() {
    let rig = setup().start();
    let mut client = rig.client_with(&[("work_mem", "8MB")]);
    client.run("set work_mem = '9MB'");
    client.query("reset all; select 1 / 0").fails("22012");
    rig.assert_private(&mut client, WORK_MEM, "9MB", "4MB");
}

#[test]
fn reset_returns_to_it_in_any_encoding() {
    let rig = setup().start();
    let mut client = rig.client_with(&[("app.tenant", "é€")]);
    client.run("set names 'latin1'; set app.tenant = 'a'");
    let reply = client.run("reset app.tenant; select encode(convert_to(current_setting('app.tenant'), 'utf8'), 'hex')");
    assert_eq!(reply.value(), hex::encode("é€"));
}

#[test]
fn startup_role_cannot_be_shed_by_any_reset() {
    let rig = setup().start();
    let mut client = rig.client_with(&[("role", "alice")]);
    for reset in ["reset role", "discard all", "do $$ begin execute 'res' || 'et role'; end $$"] {
        client.run("set role bob");
        client.run(reset);
        rig.assert_private(&mut client, USERS, "postgres as alice", "postgres as postgres");
    }
}

#[test]
fn bad_startup_setting_is_refused_at_login() {
    let rig = setup().start();
    for (user, parameter, code) in [
        ("postgres", ("work_mem", "lots"), "22023"),
        ("postgres", ("options", "-c no_such_setting=1"), "42704"),
        ("postgres", ("role", "nobody_at_all"), "22023"),
        ("alice", ("session_replication_role", "replica"), "42501"),
    ] {
        assert_eq!(rig.login(&[("user", user), parameter]).unwrap_err().code, code, "{parameter:?}");
    }
    assert_eq!(rig.client().value(WORK_MEM), "4MB");
}
