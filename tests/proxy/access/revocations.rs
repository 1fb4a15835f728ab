//! What would keep a new session out of PostgreSQL keeps a new client out, though backends are open.

use std::io::Write;
use std::process::Stdio;

use rig::{Client, Cluster, Report, Rig, eventually, output_of, psql};

use crate::setup;

const ALICE: [(&str, &str); 1] = [("user", "alice")];

fn direct(rig: &Rig, parameters: &[(&str, &str)]) -> Result<Client, Report> {
    Client::login(rig.db.cluster().port(), &[&[("database", rig.db.name())], parameters].concat())
}

/// `{db}` stands for the database. The statements run in another.
fn login_follows_the_server(parameters: &[(&str, &str)], revoke: &str, grant: &str, is_pool_busy: bool) {
    let cluster = Cluster::with_roles(&[]);
    let rig = setup().on(&cluster).sql("create role staff; grant staff to alice").start();
    let run = |sql: &str| drop(cluster.connect("postgres").run(sql.replace("{db}", rig.db.name())));
    let mut old = [rig.client_with(parameters), rig.client_with(parameters)];
    old.iter_mut().for_each(|client| drop(client.run(if is_pool_busy { "begin; select 1" } else { "select 1" })));
    run(revoke);
    let expected = direct(&rig, parameters).expect_err("PostgreSQL's refusal");
    eventually("a new login is refused", || rig.login(parameters).is_err());
    let refusal = rig.login(parameters).expect_err("the next is too");
    assert_eq!((refusal.severity, refusal.code, refusal.text), (expected.severity, expected.code, expected.text));
    if is_pool_busy {
        old.iter_mut().for_each(|client| drop(client.run("commit")));
    }
    run(grant);
    eventually("a new login works again", || {
        rig.login(parameters).is_ok_and(|mut new| new.query("select 1").error().is_none())
    });
}

cases!(login_follows_the_server {
    nologin_keeps_new_clients_out: &ALICE, "alter role alice nologin", "alter role alice login", false;
    nologin_keeps_new_clients_out_of_a_busy_pool: &ALICE, "alter role alice nologin", "alter role alice login", true;
    revoked_connect_keeps_new_clients_out: &ALICE,
        "revoke connect on database {db} from public", "grant connect on database {db} to alice", false;
    closed_database_keeps_new_clients_out: &ALICE,
        "alter database {db} allow_connections false", "alter database {db} allow_connections true", false;
    dropped_role_keeps_new_clients_out: &ALICE, "drop role alice", "create role alice login", false;
    renamed_role_keeps_new_clients_out: &ALICE, "alter role alice rename to eve", "alter role eve rename to alice", false;
    revoked_start_up_role_keeps_new_clients_out: &[ALICE[0], ("options", "-c role=staff")],
        "revoke staff from alice", "grant staff to alice", false;
});

#[test]
fn login_that_began_before_the_revocation_is_checked_again() {
    let cluster = Cluster::with_roles(&[]);
    let rig = setup().on(&cluster).start();
    rig.client_with(&ALICE).run("select 1");
    let mut slow = Client::open(rig.port());
    rig.db.run("alter role alice nologin");
    let due = rig.db.value("select now() + '3 s'");
    eventually("the promised time is over", || rig.db.value(&format!("select now() > '{due}'")) == "t");
    let packet = rig::frontend::startup(&[ALICE[0], ("database", rig.db.name())]);
    assert_eq!(slow.send(&[packet]).reply().fatal().code, "28000");
}

#[test]
fn refused_server_login_is_told_at_once_if_only_retired_backends_are_left() {
    needs_proxy!();
    let cluster = Cluster::with_roles(&[]);
    let rig = setup().on(&cluster).start();
    let (mut old, mut new) = (rig.client_with(&ALICE), rig.client_with(&ALICE));
    old.run("begin; select 1");
    rig.db.run("alter role alice nologin");
    rig.console().0.run("RECONNECT");
    assert!(new.query("select 1").fatal().text.contains("not permitted to log in"));
}

#[test]
fn client_that_could_not_be_checked_meets_no_old_backend() {
    needs_proxy!();
    let cluster = Cluster::with_roles(&[]);
    let rig = setup().on(&cluster).set("max_db_connections", 1).start();
    let mut old = rig.client_with(&ALICE);
    old.run("begin; select 1");
    rig.db.run("alter role alice nologin");
    eventually("a login finds no connection to ask on", || {
        rig.client_with(&ALICE);
        rig.proxy().log().contains("cannot be checked")
    });
    let mut new = rig.client_with(&ALICE);
    new.start("select 1");
    old.run("commit");
    assert!(new.reply().fatal().text.contains("not permitted to log in"));
}

#[test]
fn expired_password_keeps_new_clients_out() {
    needs_proxy!();
    let db = rig::Database::create(Cluster::with_roles(&[]));
    let login = format!("{}:{}", rig::SCRAM_USER, rig::PASSWORD);
    let proxy = crate::launch().url(&db.url(&login)).start();
    let select = || output_of(psql(&db.url_at(&login, proxy.port())).args(["-c", "select 1"]));
    select().unwrap();
    db.run(&format!("alter role {} valid until 'yesterday'", rig::SCRAM_USER));
    eventually("the server's refusal", || {
        select().is_err_and(|error| error.contains("password authentication failed"))
    });
}

#[test]
fn new_password_works_at_once_after_the_old_one_has_failed() {
    needs_proxy!();
    let cluster = Cluster::with_roles(&[]);
    let rig = setup()
        .on(&cluster)
        .sql("create table ready ()")
        .set("auth_type", "scram-sha-256")
        .set("auth_user", "postgres")
        .start();
    let psql = |password| psql(&rig.db.url_at(&format!("{}:{password}", rig::SCRAM_USER), rig.port()));
    let mut old = psql(rig::PASSWORD).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut ask = |sql: &str| writeln!(old.stdin.as_mut().unwrap(), "{sql};").unwrap();
    ask("insert into ready default values");
    eventually("the old client is in", || rig.db.value("select count(*) from ready") == "1");
    rig.db.run(&format!("alter role {} password 'new'", rig::SCRAM_USER));
    rig.db.backends().into_iter().for_each(|pid| rig.db.terminate(pid));
    ask("select 1");
    let complaint = String::from_utf8(old.wait_with_output().unwrap().stderr).unwrap();
    assert!(complaint.contains("password has changed"), "{complaint}");
    assert_eq!(output_of(psql("new").args(["-c", "select 1"])).as_deref(), Ok("1"));
}
