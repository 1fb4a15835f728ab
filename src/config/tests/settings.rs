use super::*;

#[test]
fn each_dialect_has_its_own_defaults() {
    let (native, ini) = (Settings::default(), Settings::defaults(Dialect::Ini));
    assert_eq!(
        (native.pool_mode, native.auth_type, native.max_client_conn),
        (PoolMode::Transaction, AuthType::Scram, 10_000)
    );
    assert_eq!((ini.pool_mode, ini.auth_type, ini.max_client_conn), (PoolMode::Session, AuthType::Md5, 100));
    assert_eq!((native.tcp_user_timeout, ini.tcp_user_timeout), (seconds(25), seconds(25)));
}

#[test]
fn show_config_lists_every_key_spelled_as_its_default() {
    for name in ["a.ini", "a.toml"] {
        let rows = file(name, if name == "a.ini" { "[pgbouncer]" } else { "" }).unwrap().rows();
        assert_eq!(rows.len(), 101 + 22, "PgBouncer's keys and lockkeeper's own");
        for row in rows {
            assert_eq!(row.value, row.default, "{}", row.key);
        }
    }
}

#[test]
fn set_changes_a_copy_and_refuses_what_cannot_work() {
    let config = Config::default();
    assert_eq!(config.set("POOL_MODE", "Session").unwrap().settings.pool_mode, PoolMode::Session);
    assert_eq!(config.settings.server_check_query.as_deref(), Some(""));
    assert_eq!(config.set("server_check_query", "").unwrap().settings.server_check_query, None);
    for (key, value, reason) in [
        ("listen_port", "1", "without a restart"),
        ("auth_type", "pam", "not supported"),
        ("auth_dbname", "pgbouncer", "cannot use the reserved \"pgbouncer\" database as an auth_dbname"),
        ("query_timeout", "1e18", "a number of seconds"),
        ("query_timeout", "nan", "a number of seconds"),
    ] {
        assert!(config.set(key, value).unwrap_err().to_string().contains(reason), "{key} = {value}");
    }
}

#[test]
fn reload_keeps_and_names_the_settings_that_need_a_restart() {
    let ini = tempfile::NamedTempFile::new().unwrap();
    fs::write(&ini, "[pgbouncer]\nlisten_port = 7000").unwrap();
    let source = source(ini.path());
    let running = source.load().unwrap();
    fs::write(&ini, "[pgbouncer]\nlisten_port = 7001\ndefault_pool_size = 3").unwrap();
    let (config, kept) = source.reload(&running).unwrap();
    assert_eq!((config.settings.listen_port, config.settings.default_pool_size), (7000, 3));
    assert_eq!(kept, ["listen_port"]);
}

#[test]
fn the_environment_overrides_the_source_and_flags_override_it() {
    let mut source = source("postgres://a:b@db/c?connect_timeout=1");
    source.overrides.listen = "localhost:7000".parse().ok();
    let environment = [("LOCKKEEPER_SERVER_CONNECT_TIMEOUT", "2"), ("LOCKKEEPER_LISTEN_PORT", "1")];
    let settings = load(&source, &environment).unwrap().settings;
    assert_eq!((settings.server_connect_timeout, settings.listen_port), (seconds(2), 7000));
}

#[test]
fn only_kubernetes_service_variables_may_be_unknown() {
    let source = source("postgres://a:b@db/c");
    let injected = [
        ("LOCKKEEPER_SERVICE_HOST", "10.0.0.1"),
        ("LOCKKEEPER_WEB_SERVICE_PORT_HTTP", "80"),
        ("LOCKKEEPER_PORT", "tcp://10.0.0.1:6432"),
        ("LOCKKEEPER_PORT_6432_TCP_PROTO", "tcp"),
    ];
    assert_eq!(load(&source, &injected), load(&source, &[]));
    assert_eq!(
        load(&source, &[("LOCKKEEPER_PORT", "7000")]).unwrap_err().to_string(),
        "LOCKKEEPER_PORT: unknown setting \"port\"; the nearest known one is \"listen_port\""
    );
}

#[test]
fn limits_come_from_the_user_then_the_database_then_the_globals() {
    let text = "
        [databases]
        db = pool_size=2 pool_mode=statement max_db_connections=0 query_wait_timeout=7 lock_hold_timeout=9
        [users]
        role = pool_size=3 query_timeout=4 client_idle_timeout=99
        ann = pool_size=99 client_idle_timeout=5 query_wait_timeout=0 lock_hold_timeout=0
        [pgbouncer]
        max_db_connections = 6";
    let config = file("a.ini", text).unwrap();
    let ann = config.limits(&config.databases["db"], "role", "ann");
    assert_eq!((ann.pool_size, ann.pool_mode, ann.max_db_connections), (3, PoolMode::Statement, 6));
    assert_eq!(
        [ann.query_timeout, ann.client_idle_timeout, ann.query_wait_timeout, ann.lock_hold_timeout],
        [4, 5, 0, 0].map(seconds)
    );
    let bob = config.limits(&config.databases["db"], "bob", "bob");
    assert_eq!((bob.pool_size, bob.query_wait_timeout, bob.lock_hold_timeout), (2, seconds(7), seconds(9)));
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
    let page = fs::read_to_string(path).unwrap();
    let (prose, generated) = page.split_once("reference_page -->\n").unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, format!("{prose}reference_page -->\n{}", reference())).unwrap();
    } else {
        assert!(generated == reference(), "run UPDATE_DOCS=1 cargo test --lib reference_page");
    }
}
