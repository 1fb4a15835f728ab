//! Which hosts of a list get the statements.

use rig::{Database, Port, eventually};

use super::dialect::Dialect::{self, Ini, Toml, Url};
use super::dialect::Keys;
use super::pair::Pair;
use super::{assert_served_by, holder, host, port, wait_for_state};

const ATTRS: &str = "target_session_attrs";
const DISABLE: (&str, &str) = ("load_balance_hosts", "disable");

#[derive(Clone, Copy)]
enum Server {
    Primary,
    Standby,
    OtherStandby,
    /// Nothing listens there.
    Absent,
}

use Server::{Absent, OtherStandby, Primary, Standby};

const ALL: &[Server] = &[Standby, Primary, OtherStandby];
const STANDBYS: &[Server] = &[Standby, OtherStandby];

/// The lock goes to the primary if that is listed, and else to the first host that answers.
fn serves(dialect: Dialect, listed: &[Server], keys: Keys, wanted: &[Server]) {
    needs_proxy!();
    let ((pair, third), nowhere) = (Pair::shared_with_third(), Port::reserve());
    let find = |server: &Server| -> Option<&Database> {
        match server {
            Primary => Some(&pair.primary),
            Standby => Some(&pair.standby),
            OtherStandby => Some(&third),
            Absent => None,
        }
    };
    let ports: Vec<_> = listed.iter().map(|server| find(server).map_or(nowhere.number(), port)).collect();
    let rig = dialect.start(&pair.primary, &ports, keys);
    assert_served_by(&rig, &wanted.iter().filter_map(find).collect::<Vec<_>>());
    let home = if ports.contains(&port(&pair.primary)) { &pair.primary } else { listed.iter().find_map(find).unwrap() };
    let _holder = holder(&rig);
    assert_eq!(home.held(), ["7"]);
}

cases!(serves {
    url_keeps_to_the_primary: Url, ALL, &[], &[Primary];
    toml_keeps_to_the_primary: Toml, ALL, &[], &[Primary];
    ini_takes_turns: Ini, ALL, &[], ALL;
    ini_without_balancing_keeps_to_the_primary: Ini, ALL, &[DISABLE], &[Primary];
    absent_host_is_passed_over: Url, &[Absent, Standby, Primary], &[], &[Primary];
    any_takes_turns: Toml, ALL, &[(ATTRS, "any")], ALL;
    any_in_a_url_keeps_to_the_first: Url, ALL, &[(ATTRS, "any")], &[Standby];
    primary: Ini, ALL, &[(ATTRS, "primary")], &[Primary];
    read_write: Ini, ALL, &[(ATTRS, "read-write")], &[Primary];
    standby: Toml, ALL, &[(ATTRS, "standby")], STANDBYS;
    standby_without_balancing: Ini, &[Primary, OtherStandby, Standby], &[(ATTRS, "standby"), DISABLE], &[OtherStandby];
    read_only: Url, &[Primary, Standby], &[(ATTRS, "read-only")], &[Standby];
    prefer_standby: Ini, ALL, &[(ATTRS, "prefer-standby")], STANDBYS;
    prefer_standby_falls_back: Toml, &[Absent, Primary], &[(ATTRS, "prefer-standby")], &[Primary];
    only_standbys_take_turns: Toml, &[Absent, OtherStandby, Standby], &[], STANDBYS;
    connect_query_rules_standbys_out:
        Ini, ALL, &[("connect_query", "select 1 / (not pg_is_in_recovery())::int")], &[Primary];
    connect_query_that_ends_the_session_rules_standbys_out:
        Ini, ALL, &[("connect_query", "select pg_terminate_backend(pg_backend_pid()) where pg_is_in_recovery()")], &[Primary];
});

#[test]
fn primary_that_is_read_only_by_default_counts_as_in_libpq() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::shared();
    pair.run(&format!("alter database {} set default_transaction_read_only = on", primary.name()));
    let start = |attrs| Toml.start(primary, &pair.ports(), &[(ATTRS, attrs)]);
    assert_served_by(&start("primary"), &[primary]);
    assert_served_by(&start("read-only"), &[primary, standby]);
    let rig = start("read-write");
    assert!(rig.login(&[]).unwrap_err().text.contains("no host suits"));
    primary.run(&format!("alter database {} reset all", primary.name()));
    eventually("a login succeeds", || rig.login(&[]).is_ok());
    assert_served_by(&rig, &[primary]);
}

#[test]
fn host_by_itself_is_refused_if_it_does_not_suit() {
    needs_proxy!();
    let Pair { standby, .. } = &Pair::shared();
    let refusal = Url.start(standby, &[port(standby)], &[(ATTRS, "primary")]).login(&[]).unwrap_err();
    assert!(refusal.text.contains(&format!("{} is up (standby)", port(standby))), "{refusal:?}");
}

#[test]
fn lagging_standby_is_kept_out_until_it_catches_up() {
    needs_proxy!();
    let pair @ Pair { primary, standby } = &Pair::start();
    let rig = Toml.start(primary, &pair.ports(), &[(ATTRS, "prefer-standby"), ("max_replica_lag", "0.5")]);
    // Nothing has been committed since it started, so it has no last commit to be judged by.
    wait_for_state(&rig, port(standby), "up");
    assert_served_by(&rig, &[standby]);

    standby.run("select pg_wal_replay_pause()");
    eventually("replay pauses", || standby.value("select pg_get_wal_replay_pause_state()") == "paused");
    primary.run("create table news ()");
    wait_for_state(&rig, port(standby), "lagging");
    assert!(host(&rig, port(standby))["lag"].parse::<f64>().unwrap() >= 0.5);
    assert_served_by(&rig, &[primary]);

    standby.run("select pg_wal_replay_resume()");
    wait_for_state(&rig, port(standby), "up");
    assert_served_by(&rig, &[standby]);
    rig.client().run("table news");
}
