//! What a connection is asked for, by which lines.

use std::net::Ipv4Addr;

use proptest::prelude::*;

use super::*;
use crate::auth::{Certificate, Channel, PasswordMethod};

const LOCAL: Channel = Channel::Unix { uid: None };
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn parse(text: &str) -> Hba {
    Hba::parse(text.as_bytes(), Path::new("hba.conf"), &IdentMaps::default()).unwrap()
}

fn parse_with_maps(text: &str) -> Hba {
    let maps = b"staff ann app\nstaff \"Bob B\" all # anyone\nstaff cy \"all\"\nstaff dee +team\n\
        staff \"/eve\" app\nstaff /^(.*)$ \\1\nstaff fay app more\nstaff\nstaff gus \\\n app";
    let maps = IdentMaps::parse(maps, Path::new("ident.conf")).unwrap();
    Hba::parse(text.as_bytes(), Path::new("hba.conf"), &maps).unwrap()
}

/// The password method, `trust`, `no rule`, or the refusal.
fn outcome(hba: &Hba, database: &str, user: &str, channel: &Channel) -> String {
    let tls = matches!(channel, Channel::Tls(..));
    let Some(terms) = hba.find(database, user, channel.address(), tls, false) else { return "no rule".into() };
    match (terms.check(user, database, channel), terms.password()) {
        (Err(report), _) => report.message.clone(),
        (Ok(()), None) => "trust".into(),
        (Ok(()), Some(method)) => format!("{method:?}"),
    }
}

fn certified(name: &str) -> Channel {
    Channel::Tls(LOOPBACK, Some(Certificate { common_name: Some(name.into()) }))
}

#[test]
fn the_connection_type_picks_the_rule() {
    let hba = parse(
        "hostgssenc all all all reject\nhostssl all all all md5\nhostnossl a all all password\n\
         hostnogssenc all all all scram-sha-256\nlocal all all trust",
    );
    assert_eq!(outcome(&hba, "a", "ann", &Channel::Tls(LOOPBACK, None)), "Md5");
    assert_eq!(outcome(&hba, "a", "ann", &Channel::Plain(LOOPBACK)), "Cleartext");
    assert_eq!(outcome(&hba, "b", "ann", &Channel::Plain(LOOPBACK)), "Scram");
    assert_eq!(outcome(&hba, "a", "ann", &LOCAL), "trust");
}

/// How the columns of `rule` fit, judged by what it adds to a later rule and what it does alone.
fn fit(rule: &str, database: &str, user: &str, channel: &Channel) -> Fit {
    let alone = outcome(&parse(&format!("{rule} md5")), database, user, channel);
    let first = parse(&format!("{rule} md5\nlocal all all trust\nhost all all all trust"));
    match (alone.as_str(), outcome(&first, database, user, channel).as_str()) {
        ("Md5", "Md5") => Fit::Yes,
        ("no rule", "Md5") => Fit::Maybe,
        ("no rule", "trust") => Fit::No,
        other => panic!("{rule}: {other:?}"),
    }
}

#[test]
fn addresses_match_by_prefix_or_mask_within_their_family() {
    for (address, peer, expected) in [
        ("10.128.0.0/9", "10.255.0.1", Fit::Yes),
        ("10.128.0.0/9", "10.127.0.1", Fit::No),
        ("10.0.0.0 255.255.255.0", "10.0.0.9", Fit::Yes),
        ("10.0.0.0 255.255.255.0", "10.0.1.9", Fit::No),
        ("10.0.0.1/32", "::ffff:10.0.0.1", Fit::Yes),
        ("::ffff:10.0.0.0/104", "10.0.0.1", Fit::Maybe),
        ("::ffff:10.0.0.0/104", "11.0.0.1", Fit::No),
        ("0.0.0.0/0", "192.0.2.1", Fit::Yes),
        ("0.0.0.0/0", "::1", Fit::No),
        ("::/0", "::ffff:10.0.0.1", Fit::No),
        ("fd20::/12", "fd2f::1", Fit::Yes),
        ("fe80::%eth0/64", "fe80::1", Fit::Yes),
        ("10.1.2.3/8", "10.9.9.9", Fit::Maybe),
        ("10.1.2.3/8", "11.1.2.3", Fit::No),
        ("samehost", "127.0.0.1", Fit::Yes),
        ("samehost", "127.0.0.2", Fit::No),
        ("samenet", "127.0.0.2", Fit::Yes),
        ("samenet", "240.0.0.1", Fit::No),
        (".example.com", "10.0.0.1", Fit::Maybe),
        ("\"all\"", "10.0.0.1", Fit::Maybe),
    ] {
        let channel = Channel::Plain(peer.parse().unwrap());
        assert_eq!(fit(&format!("host all all {address}"), "db", "ann", &channel), expected, "{peer} in {address}");
    }
}

#[test]
fn names_can_be_listed_quoted_or_keywords() {
    for (columns, database, user, expected) in [
        ("a,b , c ann", "c", "ann", Fit::Yes),
        ("\"all\" \"x \"\", #y\"", "all", "x \", #y", Fit::Yes),
        ("\"all\" all", "d", "ann", Fit::No),
        ("a\" \"b all", "a b", "ann", Fit::Yes),
        ("a,\\\r\nb all", "b", "ann", Fit::Yes),
        ("sameuser all", "bob", "bob", Fit::Yes),
        ("sameuser all", "db", "bob", Fit::No),
        ("all sameuser", "bob", "bob", Fit::Maybe),
        ("samerole all", "bob", "bob", Fit::Yes),
        ("samegroup all", "db", "bob", Fit::Maybe),
        ("all +staff", "db", "bob", Fit::Maybe),
        ("all +staff", "db", "staff", Fit::Yes),
        ("all +staff,bob", "db", "bob", Fit::Yes),
        ("all \"+staff\"", "db", "bob", Fit::No),
        ("other +staff", "db", "bob", Fit::No),
        ("/^d all", "db", "bob", Fit::Maybe),
        ("all \"/^b{1,2}\"", "db", "bob", Fit::Maybe),
    ] {
        assert_eq!(fit(&format!("local {columns}"), database, user, &LOCAL), expected, "{columns}");
    }
}

#[test]
fn an_untidy_file_loads_and_a_comment_can_be_continued() {
    let hba = parse("\u{feff}local a all md5#note \r\n# no \\\nlocal all all trust\n\tlocal all all reject");
    assert_eq!(outcome(&hba, "a", "ann", &LOCAL), "Md5");
    assert!(outcome(&hba, "b", "ann", &LOCAL).ends_with("line 4 says reject"));
}

#[test]
fn the_strongest_password_method_of_the_lines_that_may_fit_is_asked_for() {
    let hba = parse("local all +a password\nlocal all +b scram-sha-256\nlocal all all md5\nlocal all all reject");
    assert_eq!(hba.find("db", "ann", None, false, false).unwrap().password(), Some(PasswordMethod::Scram));
    let hba = parse("local all +a reject\nlocal all all md5");
    assert!(outcome(&hba, "db", "ann", &LOCAL).ends_with("cannot tell whether it applies"));
}

#[test]
fn physical_replication_matches_only_its_own_keyword() {
    let hba = parse("local replication all trust\nlocal all all md5");
    assert_eq!(outcome(&hba, "replication", "ann", &LOCAL), "Md5");
    assert_eq!(hba.find("db", "ann", None, false, true).unwrap().password(), None);
    assert!(parse("local all,samerole,/. all md5").find("db", "ann", None, false, true).is_none());
}

#[test]
fn files_are_found_beside_the_file_that_names_them() {
    let folder = tempfile::tempdir().unwrap();
    let load =
        |text: &str| Hba::parse(text.as_bytes(), &folder.path().join("hba.conf"), &IdentMaps::default()).unwrap();
    std::fs::create_dir(folder.path().join("more")).unwrap();
    for (name, text) in [
        ("staff", "# staff\n\nann, bob\ncy dee\n"),
        ("loop", "@loop"),
        ("more/2.conf", "local all all password"),
        ("more/1.conf", "include inner"),
        ("more/inner", "local all @../staff md5"),
        ("more/.0.conf", "local all all reject"),
        ("more/0.txt", "local all all reject"),
        ("again.conf", "include_dir .\ninclude_dir .\ninclude_dir ."),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let hba = load("include_if_exists missing\ninclude_dir more");
    assert_eq!(["bob", "dee", "eve"].map(|user| outcome(&hba, "db", user, &LOCAL)), ["Md5", "Md5", "Cleartext"]);
    for text in ["local all @loop md5", "include again.conf"] {
        assert!(matches!(load(text).mistakes(), [only] if only.ends_with("nested too deeply")), "{text}");
    }
}

#[test]
fn a_map_replaces_the_need_for_equal_names() {
    let hba = parse_with_maps("local a all peer\nlocal b all ident map=\"staff\"\nlocal c all peer map=gone");
    assert_eq!(hba.mistakes().len(), 4);
    let admitted = |identity, user| {
        ["a", "b", "c"].map(|db| hba.find(db, user, None, false, false).unwrap().admits(identity, user))
    };
    assert_eq!(admitted("ann", "ann"), [true, false, false]);
    for (identity, user) in [("ann", "app"), ("Bob B", "anything"), ("dee", "team"), ("gus", "app")] {
        assert_eq!(admitted(identity, user), [false, true, false], "{identity}");
    }
    for (identity, user) in [("cy", "anything"), ("dee", "app"), ("/eve", "app"), ("fay", "app")] {
        assert_eq!(admitted(identity, user), [false; 3], "{identity}");
    }
}

#[test]
fn a_certificate_is_no_system_user() {
    let refusal = outcome(&parse("host all all all peer"), "db", "ann", &certified("ann"));
    assert!(refusal.starts_with("peer authentication failed"), "{refusal}");
}

#[test]
fn a_line_that_cannot_be_honoured_refuses_those_that_reach_it() {
    for (rule, is_mistake, spares_others) in [
        ("host all ann all pam", false, true),
        ("host all ann all ident", false, true),
        ("host all ann all ldap ldapbindpasswd=hunter2", false, true),
        ("hostssl all ann all cert clientname=DN", false, true),
        ("hostssl all ann all md5 clientcert=hunter2", true, true),
        ("host all ann all md5 map=staff", true, true),
        ("host all ann all md5 secret=hunter2", true, true),
        ("host all ann all mdd5", true, true),
        ("host all ann 10.0.0.0/33 md5", true, true),
        ("host db @missing all md5", true, true),
        ("host all \"ann all md5", true, false),
        ("host other 10.0.0.0/8 reject", true, false),
        ("ldapbindpasswd=hunter2", true, false),
        ("include missing", true, false),
    ] {
        let hba = parse(&format!("# rules\n{rule}\nhost all all all trust"));
        let refusal = outcome(&hba, "db", "ann", &certified("ann"));
        assert!(refusal.starts_with("login rejected") && refusal.contains("line 2"), "{rule}: {refusal}");
        assert_eq!(outcome(&hba, "else", "bob", &certified("bob")) == "trust", spares_others, "{rule}");
        assert_eq!(hba.mistakes().len(), usize::from(is_mistake), "{rule}");
        assert!(!format!("{hba:?}").contains("hunter2"), "{rule}");
    }
}

proptest! {
    #[test]
    fn any_line_loads_and_a_mistake_is_named_by_number(line in "(host |local )?([a-z0-9,\"#/:.=é]{0,6} ){0,6}") {
        prop_assert!(parse(&line).mistakes().iter().all(|mistake| mistake.starts_with("hba.conf line 1: ")));
    }
}
