use super::*;

const ATTRS: [(&str, SessionAttrs); 6] = [
    ("any", SessionAttrs::Any),
    ("read-write", SessionAttrs::ReadWrite),
    ("read-only", SessionAttrs::ReadOnly),
    ("primary", SessionAttrs::Primary),
    ("standby", SessionAttrs::Standby),
    ("prefer-standby", SessionAttrs::PreferStandby),
];

type Loaded = std::result::Result<Config, String>;

/// Each of these three gives the one database `db`.
fn url(rest: &str) -> Loaded {
    load(&source(format!("postgres://a:b@{rest}")), &[]).map_err(|error| error.to_string())
}

fn toml(keys: &str) -> Loaded {
    file("a.toml", format!("[databases.db]\n{keys}"))
}

fn ini(keys: &str) -> Loaded {
    file("a.ini", format!("[databases]\ndb = {keys}\n[pgbouncer]"))
}

fn hosts(loaded: Loaded) -> Vec<String> {
    let config = loaded.unwrap();
    config.hosts(&config.databases["db"]).iter().map(HostName::to_string).collect()
}

fn host_target(loaded: Loaded) -> HostTarget {
    let config = loaded.unwrap();
    config.host_target(&config.databases["db"])
}

#[test]
fn each_host_has_its_own_port() {
    for loaded in [
        url("one:6001,[::1]:6002/db"),
        url("/db?host=one,::1&port=6001,6002"),
        url("/db?port=6001,6002&host=one,::1"),
        toml("host = ['one', '::1']\nport = [6001, 6002]"),
        toml("url = 'postgres://one:6001,[::1]:6002'"),
        toml("url = 'postgres://one:1,[::1]:2'\nport = [6001, 6002]"),
        ini("host=one,::1 port=6001,6002"),
        ini("host='one, ::1' port='6001, 6002'"),
    ] {
        assert_eq!(hosts(loaded), ["one:6001", "[::1]:6002"]);
    }
}

#[test]
fn one_port_serves_all_hosts() {
    for loaded in [
        url("one,two/db?port=6001"),
        url("a:6001,b:6001,c:6001/db?host=one,two"),
        toml("host = ['one', 'two']\nport = 6001"),
        toml("host = ['one', 'two']\nport = [6001]"),
        ini("host=one,two port=6001"),
    ] {
        assert_eq!(hosts(loaded), ["one:6001", "two:6001"]);
    }
}

#[test]
fn an_omitted_port_is_5432_and_not_the_next_hosts() {
    assert_eq!(hosts(url("one,two:6002,[::1]/db")), ["one:5432", "two:6002", "[::1]:5432"]);
    assert_eq!(hosts(url("one:6001,two:/db")), ["one:6001", "two:5432"]);
    assert_eq!(hosts(toml("host = ['one', 'two']")), ["one:5432", "two:5432"]);
    assert_eq!(hosts(ini("host=one,two port=,6002")), ["one:5432", "two:6002"]);
}

#[test]
fn ports_that_do_not_match_the_hosts_are_refused() {
    for (loaded, counts) in [
        (url("a,b,c/db?port=1,2"), "there are 2 ports for 3 hosts"),
        (url("a:1,b:2/db?host=c"), "there are 2 ports for 1 host"),
        (toml("host = ['a', 'b']\nport = [1, 2, 3]"), "a.toml:1: there are 3 ports for 2 hosts"),
        (toml("port = [1, 2]"), "a.toml:1: there are 2 ports for 1 host"),
        (ini("host=a,b,c port=1,2"), "a.ini:2: there are 2 ports for 3 hosts"),
    ] {
        assert_eq!(loaded.unwrap_err(), format!("{counts}; give one for all, or one for each"));
    }
}

#[test]
fn each_port_of_a_list_is_checked() {
    for port in ["0", "-1", "65536", "1.5", "true"] {
        for loaded in [
            url(&format!("a:1,b:{port}/db")),
            toml(&format!("host = ['a', 'b']\nport = [1, {port}]")),
            ini(&format!("host=a,b port=1,{port}")),
        ] {
            let error = loaded.unwrap_err();
            assert!(error.contains("port") && error.contains("65535"), "{error}");
        }
    }
}

#[test]
fn target_session_attrs_takes_all_of_libpqs_values() {
    for (value, attrs) in ATTRS {
        assert_eq!(host_target(url(&format!("a,b/db?target_session_attrs={value}"))), HostTarget::Only(attrs));
        assert_eq!(host_target(toml(&format!("target_session_attrs = '{value}'"))), HostTarget::Only(attrs));
        assert_eq!(
            host_target(ini(&format!("load_balance_hosts=disable target_session_attrs={value}"))),
            HostTarget::Only(attrs)
        );
    }
}

#[test]
fn a_bad_target_session_attrs_is_answered_with_the_good_ones() {
    let expected = format!("for target_session_attrs: expected one of {}", ATTRS.map(|(value, _)| value).join(", "));
    let from_variable = load(&source("postgres://a:b@a/db"), &[("PGTARGETSESSIONATTRS", "leader")]);
    let from_variable = from_variable.map_err(|error| error.to_string());
    for (loaded, place) in [
        (url("a/db?target_session_attrs=leader"), "parameter 1 of the URL"),
        (toml("target_session_attrs = 'leader'"), "a.toml:2"),
        (ini("target_session_attrs=leader"), "a.ini:2"),
        (from_variable, "PGTARGETSESSIONATTRS"),
    ] {
        let error = loaded.unwrap_err();
        assert!(error.starts_with(place) && error.ends_with(&expected), "{error}");
    }
}

#[test]
fn pgtargetsessionattrs_completes_only_a_url_that_says_nothing() {
    let environment = [("PGTARGETSESSIONATTRS", "standby")];
    let attrs = |source| load(&source, &environment).unwrap().databases["db"].target_session_attrs;
    assert_eq!(attrs(source("postgres://a:b@a/db")), Some(SessionAttrs::Standby));
    assert_eq!(attrs(source("postgres://a:b@a/db?target_session_attrs=any")), Some(SessionAttrs::Any));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.toml");
    for (keys, expected) in [
        ("url = 'postgres://a'", Some(SessionAttrs::Standby)),
        ("url = 'postgres://a'\ntarget_session_attrs = 'primary'", Some(SessionAttrs::Primary)),
        ("host = 'a'", None),
    ] {
        fs::write(&path, format!("[databases.db]\n{keys}")).unwrap();
        assert_eq!(attrs(source(&path)), expected, "{keys}");
    }
}

#[test]
fn only_an_ini_list_is_spread_over_all_hosts_by_default() {
    for loaded in [
        url("a,b/db"),
        url("a,b/db?load_balance_hosts=random"),
        toml("host = ['a', 'b']"),
        toml("host = ['a', 'b']\nload_balance_hosts = 'round-robin'"),
        toml("host = ['a', 'b']\nload_balance_hosts = 'disable'"),
    ] {
        assert_eq!(host_target(loaded), HostTarget::PrimaryIfKnown);
    }
    assert_eq!(host_target(ini("host=a,b")), HostTarget::Only(SessionAttrs::Any));
    assert_eq!(host_target(ini("host=a,b load_balance_hosts=disable")), HostTarget::PrimaryIfUp);
}

#[test]
fn only_a_url_keeps_to_one_host_by_default() {
    let balance = |loaded: Loaded| loaded.unwrap().databases["db"].load_balance();
    assert_eq!(balance(url("a,b/db")), LoadBalance::Disable);
    assert_eq!(balance(toml("url = 'postgres://a,b'")), LoadBalance::Disable);
    assert_eq!(balance(toml("host = ['a', 'b']")), LoadBalance::RoundRobin);
    assert_eq!(balance(ini("host=a,b")), LoadBalance::RoundRobin);
}
