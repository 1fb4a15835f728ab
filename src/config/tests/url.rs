use super::*;

fn entry(url: &str) -> DatabaseEntry {
    load(&source(url), &[]).unwrap().databases.pop_first().unwrap().1
}

#[test]
fn a_url_gives_one_database_and_one_user() {
    let config = load(&source("postgresql://a%40b:p%2F%ff@x@db:6000/my%20shop?connect_timeout=3"), &[]).unwrap();
    let shop = &config.databases["my shop"];
    assert_eq!((shop.host.as_slice(), shop.port(), shop.user.as_deref()), (&["db".to_owned()][..], 6000, Some("a@b")));
    assert_eq!(shop.password, Some(Secret::new(*b"p/\xff@x")));
    assert_eq!(config.users["a@b"].password, shop.password);
    assert_eq!((config.url_user(), config.settings.admin_users.len()), (Some("a@b"), 0));
    assert_eq!((config.settings.auth_type, config.settings.server_connect_timeout), (AuthType::Scram, seconds(3)));
    assert_eq!(config.application_url().unwrap(), "postgres://a%40b@127.0.0.1:6432/my%20shop");
}

#[test]
fn hosts_and_parameters_mean_what_they_do_in_libpq() {
    assert_eq!(entry("postgres://a:b@[::1]:6000,db:6000/c").host, ["::1", "db"]);
    assert_eq!(entry("postgres://a:b@%2Ftmp/c").host, ["/tmp"]);
    assert_eq!(entry("postgres:///c?host=/tmp&user=a&password=b").host, ["/tmp"]);
    assert_eq!(entry("postgres://a:b@db").dbname.as_deref(), Some("a"));
    assert_eq!(entry("postgres://a:b@db?options=-c%20x%3D1").options.as_deref(), Some("-c x=1"));
    assert_eq!(entry("postgres://a:b@db?channel_binding=require").channel_binding, Some(ChannelBinding::Require));
    assert_eq!(entry("postgres://a:b@db?sslrootcert=system").sslmode, Some(SslMode::VerifyFull));
}

#[test]
fn what_cannot_be_honoured_is_refused_without_the_password() {
    for url in [
        "mysql://a:hunter2@db/c",
        "host=db password=hunter2",
        "postgres://a:hunter2",
        "postgres://a:12/hunter2@db/c",
        "postgres://a:12?hunter2=x@db/c",
        "postgres://a:hunter2%@db/c",
        "postgres://a:hunter2@[::1/c",
        "postgres://a:hunter2@db/c?port=1,2",
        "postgres://a:hunter2@db/c?gssencmode=require",
        "postgres://a@db/c?password=x&hunter2=y",
    ] {
        let error = load(&source(url), &[]).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn trust_must_be_asked_for_and_stays_on_loopback() {
    let mut open = source("postgres://app@db/shop");
    assert!(load(&open, &[]).unwrap_err().to_string().contains("--auth trust"));
    open.overrides.auth_type = Some(AuthType::Trust);
    assert_eq!(load(&open, &[]).unwrap().settings.auth_type, AuthType::Trust);
    assert!(load(&open, &[("LOCKKEEPER_LISTEN_ADDR", "*")]).is_err());

    let public = load(&source("postgres://app:pw@db/shop"), &[("LOCKKEEPER_LISTEN_ADDR", "0.0.0.0")]).unwrap();
    assert!(public.set("auth_type", "any").is_err());
}

#[test]
fn libpqs_variables_never_weaken_our_own_settings() {
    let entry = |environment: &[_]| load(&source("postgres://a:b@db/c"), environment).unwrap().databases["c"].clone();
    let own_mode = ("LOCKKEEPER_SERVER_TLS_SSLMODE", "verify-ca");
    assert_eq!(entry(&[own_mode, ("PGSSLMODE", "disable")]).sslmode, Some(SslMode::VerifyCa));
    assert_eq!(entry(&[own_mode, ("PGSSLMODE", "verify-full")]).sslmode, Some(SslMode::VerifyFull));
    let both_roots =
        entry(&[("LOCKKEEPER_SERVER_TLS_CA_FILE", "own"), ("PGSSLROOTCERT", "other"), ("PGSSLMODE", "require")]);
    assert_eq!((both_roots.sslmode, both_roots.sslrootcert), (Some(SslMode::VerifyCa), None));
}

#[test]
fn a_variable_that_cannot_be_honoured_is_refused_unless_the_url_overrides_it() {
    for (variable, value) in [("PGGSSENCMODE", "require"), ("PGSSLCERTMODE", "require"), ("PGREQUIREAUTH", "md5")] {
        let error = load(&source("postgres://a:b@db/c"), &[(variable, value)]).unwrap_err();
        assert!(error.to_string().starts_with(variable), "{error}");
    }
    assert!(load(&source("postgres://a:b@db/c?gssencmode=disable"), &[("PGGSSENCMODE", "require")]).is_ok());
}
