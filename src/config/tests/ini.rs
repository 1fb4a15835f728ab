use super::*;

const SAMPLE: &str = "\
[databases]
shop= host=10.0.0.1,::1 port = 6666 user=app password='pä ß''wort' reserve_pool=2
'odd name' = connect_query='set a=1; set b=2'
* = host=/run/postgresql
; a comment
[users]
app = pool_mode=transaction query_timeout=1.5
idle =
[pgbouncer]
pidfile = a.pid
admin_users = ann, bob
unix_socket_mode = 0770
pkt_buf = 75
[peers]
2 = host=other
[pgbouncer] ; again
pidfile =
pkt_buf = 8192
";

#[test]
fn every_section_loads_and_the_last_of_a_key_wins() {
    let config = file("a.ini", SAMPLE).unwrap();
    let shop = &config.databases["shop"];
    assert_eq!(shop.host, ["10.0.0.1", "::1"]);
    assert_eq!((shop.port(), shop.reserve_pool_size), (6666, Some(2)));
    assert_eq!(shop.password, Some(Secret::new("pä ß'wort")));
    assert_eq!(config.databases["odd name"].connect_query.as_deref(), Some("set a=1; set b=2"));
    assert_eq!(config.hosts(&config.databases["odd name"])[0].host, "/tmp");
    assert_eq!(config.database("other").unwrap().host, ["/run/postgresql"]);
    assert_eq!(config.users["app"].query_timeout, Some(Duration::from_millis(1500)));
    assert_eq!(config.users["idle"], UserEntry::default());
    assert_eq!(config.peers[&2].port(), 6432);
    assert_eq!(config.settings.admin_users, ["ann", "bob"]);
    assert_eq!((config.settings.pidfile.as_ref(), config.settings.unix_socket_mode), (None, 0o770));
    assert_eq!(config.no_effect_keys().collect::<Vec<_>>(), ["pkt_buf"]);
    assert!(!format!("{config:?}").contains("wort"));
}

#[test]
fn files_as_people_save_them_load_like_clean_ones() {
    let clean = file("a.ini", SAMPLE).unwrap();
    for variant in [
        SAMPLE.replace('\n', "\r\n").into_bytes(),
        SAMPLE.replace('\n', " \t\n    ").into_bytes(),
        SAMPLE.replace(" port = ", "\tport\t=\t").into_bytes(),
        format!("\u{feff}{SAMPLE}").into_bytes(),
        SAMPLE.trim_end().into(),
        [b"; caf\xe9\n", SAMPLE.as_bytes()].concat(),
    ] {
        assert_eq!(file("no-extension", variant).unwrap(), clean);
    }
}

#[test]
fn errors_name_the_line_and_the_way_out() {
    let error = |content: &[u8]| file("a.ini", content).unwrap_err();
    assert_eq!(
        error(b"[pgbouncer]\n\npool_mod = session"),
        "a.ini:3: unknown setting \"pool_mod\"; the nearest known one is \"pool_mode\""
    );
    assert_eq!(
        error(b"[pgbouncer]\nquery_timeout = -1"),
        "a.ini:2: invalid value \"-1\" for query_timeout: expected a number of seconds, 0 or more"
    );
    assert_eq!(error(b"[users]\na = password=\xe9"), "a.ini:2: this line is not UTF-8; save the file as UTF-8");
    assert_eq!(error(b""), "a.ini: there is no [pgbouncer] section");
    assert!(error(b"[databases]\npgbouncer = host=a").contains("is reserved"));
    assert!(error(b"[peers]\n1 = port=1").ends_with("peer 1 needs a host"));
}

#[test]
fn a_malformed_line_does_not_reveal_its_password() {
    for line in [
        "db = password=my hunter2",
        "db = password=my hunter2=x",
        "db = password='hunter2",
        "db = port= password=hunter2",
        "db = host= password=hunter2",
        "db = host=a\u{a0}password=hunter2",
        "db password=hunter2",
        "db = postgres://app:hunter2@host/db?sslmode=require",
        "[pgbouncer]\nauth_ldap_options = ldapbindpasswd=hunter2",
    ] {
        let error = file("a.ini", format!("[databases]\n{line}")).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_include_continues_the_section_and_cannot_loop() {
    let included = tempfile::NamedTempFile::new().unwrap();
    let include = format!("%include {}\n", included.path().display());
    fs::write(&included, "listen_port = 7000\n[users]\n").unwrap();
    let config = file("a.ini", format!("[pgbouncer]\n{include}app = pool_size=1")).unwrap();
    assert_eq!((config.settings.listen_port, config.users["app"].pool_size), (7000, Some(1)));

    fs::write(&included, &include).unwrap();
    assert!(file("a.ini", include).unwrap_err().ends_with("nested more than 10 deep"));
}

#[test]
fn numbers_mean_what_they_do_in_pgbouncer() {
    let text = "
        [databases]
        db = pool_size=-1 min_pool_size=010 server_lifetime=-1
        [pgbouncer]
        max_client_conn = 0x100
        default_pool_size = 010
        max_prepared_statements = -1
        tcp_keepidle = -1
        log_stats = -1
        query_timeout = 010
        server_idle_timeout = 99999999999";
    let Config { settings, databases, .. } = file("a.ini", text).unwrap();
    let (db, never) = (&databases["db"], seconds(i32::MAX as u64));
    assert_eq!((db.pool_size, db.min_pool_size, db.server_lifetime), (None, Some(10), Some(never)));
    assert_eq!((settings.max_client_conn, settings.default_pool_size), (256, 8));
    assert_eq!((settings.max_prepared_statements, settings.log_stats), (i32::MAX as usize, true));
    assert_eq!(
        [settings.tcp_keepidle, settings.query_timeout, settings.server_idle_timeout],
        [seconds(0), seconds(10), never]
    );
    assert!(file("a.ini", "[pgbouncer]\nmax_client_conn = -1").is_err());
    assert!(file("a.toml", "max_db_connections = -1").is_err());
}
