//! What an operator writes: configuration in each form, and the files that say who may log in.

use std::path::Path;

use lockkeeper::auth::{Hba, IdentMaps, UserList};
use lockkeeper::config::{Config, Origin, Overrides, Secret, Source};
use rig::Scratch;

use super::{fuzz, spoil, spoil_one_of};

const INI: &str = "; a comment\n[databases]\napp = host=127.0.0.1,::1 port=5432 password='a''b c' pool_size=3\n\
    \"odd name\" = dbname=app server_lifetime=1.5\n* = auth_user=app\n[users]\napp = pool_mode=session\n\
    [peers]\n1 = host=127.0.0.1\n[pgbouncer]\npeer_id = 1\nlisten_addr = 127.0.0.1, ::1\nunix_socket_mode = 0770\n\
    query_timeout = 0.25\ntcp_user_timeout = 100\nadmin_users = a, \"b\"\nauth_type = md5\nsbuf_loopcnt = 5\n";

const URLS: &[&str] = &[
    "postgres://app:p%40ss@127.0.0.1:5432,[::1]:5432/app?sslmode=verify-full&sslrootcert=system&options=-c%20a%3Db",
    "postgresql://app:secret@%2Fsockets/app?connect_timeout=5&channel_binding=require&port=5",
    "postgres://app:secret@127.0.0.1/app",
];

const VERIFIER: &str = "SCRAM-SHA-256$1:W22ZaJ0SNY7soEsUEjb6gQ==$\
    WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";

fn load(origin: Origin) -> Result<Config, String> {
    Source { origin, overrides: Overrides::default() }.load().map_err(|error| error.to_string())
}

fn loads_or_says_why(name: &str, text: &str) {
    let (folder, lines) = (Scratch::create(), text.split_inclusive('\n').collect::<Vec<_>>());
    load(Origin::File(folder.write(name, text))).expect("the unspoiled file");
    fuzz(1000, |dice| match load(Origin::File(folder.write(name, spoil(dice, text.as_bytes(), &lines)))) {
        Ok(config) => assert!(!config.rows().is_empty()),
        Err(error) => assert!(!error.is_empty()),
    });
}

cases!(loads_or_says_why {
    spoiled_ini_loads_or_says_why: "pgbouncer.ini", INI;
    spoiled_toml_loads_or_says_why: "lockkeeper.toml", include_str!("../../../config.example.toml");
});

#[test]
fn spoiled_url_causes_no_panic() {
    fuzz(3000, |dice| drop(load(Origin::Url(Secret::new(&spoil_one_of(dice, URLS)[..])))));
}

#[test]
fn any_value_that_a_setting_accepts_can_be_shown() {
    let config = load(Origin::Url(Secret::new(URLS[2].as_bytes()))).expect("a configuration");
    let rows = config.rows();
    fuzz(2000, |dice| {
        let row = &rows[dice.below(rows.len())];
        let value = spoil_one_of(dice, &["", "1", "1.5", "0777", "a,b", "127.0.0.1:1"]);
        _ = config.set(row.key, &String::from_utf8_lossy(&value)).map(|changed| changed.rows());
    });
}

#[test]
fn spoiled_login_files_cause_no_panic() {
    let users = format!("\"a\"\"b\" \"md5{}\"\n; c\n\"ann\" \"{VERIFIER}\" more\n", "0".repeat(32));
    let maps = "staff ann app\nstaff \"Bob B\" all # anyone\n";
    let rules = [
        "hostssl app,\"all\" ann 127.0.0.0/8 cert map=staff\nlocal sameuser all peer map=staff\n",
        "host replication all 127.0.0.0 255.0.0.0 md5\nhostnossl all all ::ffff:127.0.0.0/104 reject\n",
    ];
    let folder = Scratch::create();
    let path: &Path = &folder.path().join("file");
    let good_maps = IdentMaps::parse(maps.as_bytes(), path).expect("the unspoiled maps");
    fuzz(5000, |dice| {
        _ = UserList::parse(&spoil_one_of(dice, &[&users]), path);
        _ = IdentMaps::parse(&spoil_one_of(dice, &[maps]), path);
        if let Ok(hba) = Hba::parse(&spoil_one_of(dice, &rules), path, &good_maps) {
            let peer = dice.pick(&["127.0.0.1", "::1", "local"]).parse().ok();
            hba.find("app", "ann", peer, dice.one_in(2), dice.one_in(2)).map(|rule| rule.admits("ann", "app"));
        }
    });
}
