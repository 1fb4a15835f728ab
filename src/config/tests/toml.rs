use super::*;

#[test]
fn the_example_loads_and_shows_the_defaults() {
    let config = file("a.toml", include_str!("../../../config.example.toml")).unwrap();
    assert_eq!(config.settings, Settings::default());
    assert_eq!(config.users["app"].password, Some(Secret::new("change-me")));
    assert_eq!(config.databases["app"].host, ["127.0.0.1"]);
}

#[test]
fn values_have_their_toml_types_and_keys_override_a_url() {
    let text = r#"
        admin_users = ["ann", "bob"]
        log_stats = true
        max_client_conn = 20_000
        query_timeout = 0.25
        unix_socket_mode = 0o770
        sbuf_loopcnt = 3
        [databases.shop]
        port = 7000
        url = "postgres://app:pw@db:6000/live?sslmode=require"
        [peers.1]
        host = "other"
    "#;
    let config = file("a.toml", format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let (settings, shop) = (&config.settings, &config.databases["shop"]);
    assert_eq!(settings.admin_users, ["ann", "bob"]);
    assert_eq!((settings.log_stats, settings.max_client_conn, settings.unix_socket_mode), (true, 20_000, 0o770));
    assert_eq!(settings.query_timeout, Duration::from_millis(250));
    assert_eq!((shop.port(), shop.dbname.as_deref(), shop.sslmode), (7000, Some("live"), Some(SslMode::Require)));
    assert_eq!(config.peers[&1].host.as_deref(), Some("other"));
}

#[test]
fn relative_paths_start_at_the_file() {
    let config = file("a.toml", "auth_file = 'users.txt'\nlogfile = '/log'\nunix_socket_dir = '@a'").unwrap();
    assert!(config.settings.auth_file.is_some_and(|path| path.is_absolute() && path.ends_with("users.txt")));
    assert_eq!(config.settings.logfile, Some("/log".into()));
    assert_eq!(config.settings.unix_socket_dir, Some("@a".into()));
}

#[test]
fn errors_name_the_line_and_never_the_password() {
    for (text, start) in [
        ("\n[database.a]", "a.toml:2: unknown section \"database\"; the nearest known one is \"databases\""),
        ("[databases.a]\nhots = 'b'", "a.toml:2: unknown database key \"hots\"; the nearest known one is \"host\""),
        ("[users.a]\nlisten_port = 1", "a.toml:2: listen_port is a global setting; move it above"),
        ("listen_port = true", "a.toml:1: invalid boolean for listen_port"),
        ("[users.a]\npassword = hunter2", "a.toml:2: "),
        ("[users.a]\npassword = \"hunter2", "a.toml:2: "),
        ("[databases.a]\nurl = 'postgres://a:hunter2/x@h/d'", "a.toml:2: the URL has an @ after its host"),
    ] {
        let error = file("a.toml", text).unwrap_err();
        assert!(error.starts_with(start) && !error.contains("hunter2"), "{error}");
    }
}
