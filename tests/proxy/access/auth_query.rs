//! Whom `auth_query` names, and that only the operator has a say in it.

use rig::{Cluster, Database, PASSWORD, SCRAM_USER};

use super::{ask, assert_admitted, assert_refused, log_in, serve, serve_by_rules, users};

const FAILED: &str = "authentication failed";
const LOWER: &str = "auth_user = postgres\nauth_dbname = app\n\
    auth_query = SELECT rolname, rolpassword FROM pg_authid WHERE rolname = lower($1)";

#[test]
fn the_client_becomes_the_role_that_is_returned() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    db.run("create role ann login password 'hers'; create role \"ANN\" login superuser");
    for method in ["plain", "scram-sha-256"] {
        let settings = format!("auth_type = {method}\nadmin_users = ANN\n{LOWER}");
        let proxy = serve(&db, "", &users(&["postgres"]), &settings);
        assert_admitted(&proxy, "user=ANN password=hers", "ann");
        assert_refused(&proxy, "user=ANN password=wrong", FAILED);
        assert_refused(&proxy, "user=ANN password=hers dbname=pgbouncer", "not allowed: user \"ann\"");
    }
}

#[test]
fn the_rules_hold_for_the_role_that_is_returned() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let rules = format!("host all alice all reject\nhost all {SCRAM_USER},postgres all md5\nhost all all all trust");
    let proxy = serve_by_rules(&db, &rules, "\"postgres\" \"on-file\"", LOWER);
    assert_admitted(&proxy, "user=BOB", "bob");
    assert_refused(&proxy, "user=ALICE", "rejected");
    let upper = SCRAM_USER.to_uppercase();
    assert_refused(&proxy, &format!("user={upper}"), "no password supplied");
    assert_admitted(&proxy, &format!("user={upper} password={PASSWORD}"), SCRAM_USER);
    assert_refused(&proxy, "user=POSTGRES password=wrong", FAILED);
    assert_admitted(&proxy, "user=POSTGRES password=on-file", "postgres");
}

fn the_databases_owner_has_no_say(settings: &str) {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let name = db.name();
    db.run(&format!(
        "create role {name} login password 'right' valid until 'infinity'; alter database {name} owner to bob;
         set role bob;
         create table calls (what text);
         create function now() returns timestamptz language sql
             as $$ insert into public.calls values ('now'); select pg_catalog.now() $$;
         create function same(name, name) returns bool language sql
             as $$ insert into public.calls values ('='); select true $$;
         create operator = (leftarg = name, rightarg = name, function = same);
         create view pg_authid as select '{name}'::name rolname, 'forged' rolpassword,
             null::timestamptz rolvaliduntil, true rolcanlogin;
         alter database {name} set search_path = public, pg_catalog;
         reset role"
    ));
    let proxy = serve(&db, "auth_user=postgres", &users(&["postgres"]), &format!("auth_type = plain\n{settings}"));
    assert_refused(&proxy, &format!("user={name} password=forged"), FAILED);
    assert_admitted(&proxy, &format!("user={name} password=right"), name);
    assert_eq!(db.value("select count(*) from public.calls"), "0");
    // The backend that ran the query serves clients as before.
    let path = ask(&proxy, &format!("user=postgres password={PASSWORD}"), "show search_path");
    assert_eq!(path.as_deref(), Ok("public, pg_catalog"));
}

cases!(the_databases_owner_has_no_say {
    the_owners_search_path_does_not_reach_the_default_query: "";
    the_owners_search_path_does_not_hide_the_catalog_from_a_custom_query:
        "auth_query = SELECT rolname, rolpassword FROM pg_authid WHERE rolname = $1 AND rolvaliduntil > now()";
});

#[test]
fn the_query_runs_as_auth_user_whatever_the_database_sets() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    let name = db.name();
    db.run(&format!("create role \"{name}_é\" login"));
    for setting in ["role = bob", "client_encoding = LATIN1", "search_path = ''"] {
        db.run(&format!("alter database {name} set {setting}"));
    }
    let proxy = serve(&db, "auth_user=postgres", &users(&["postgres"]), "auth_type = trust");
    log_in(&proxy, &format!("{name}_é"), "app").unwrap();
}

#[test]
fn nothing_that_a_client_leaves_on_the_backend_has_a_say() {
    needs_proxy!();
    let db = Database::create(Cluster::shared());
    db.run("create view accounts as select 'alice' as name, '' as secret");
    let settings = "auth_type = trust\nauth_query = SELECT name, secret FROM accounts WHERE name = $1";
    let proxy = serve(&db, "auth_user=postgres user=postgres pool_size=1", &users(&["postgres"]), settings);
    let mut client = log_in(&proxy, "alice", "app").unwrap();
    let forged = "accounts as select 'stranger' as name, '' as secret";
    client.run(format!("create schema own; create view own.{forged}"));
    for sql in ["set search_path = own", "set role bob", "reset role", &format!("create temp view {forged}")] {
        client.run(sql);
        assert!(log_in(&proxy, "stranger", "app").unwrap_err().text.contains("no such user"), "after {sql}");
        log_in(&proxy, "alice", "app").unwrap();
    }
}
