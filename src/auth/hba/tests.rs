//! Which rule a connection meets, and which files are refused.

use std::net::Ipv4Addr;

use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Result<Hba, String> {
    let maps = b"staff ann app\nstaff \"Bob B\" all # anyone\nstaff cy \"all\"";
    let maps = IdentMaps::parse(maps, Path::new("ident.conf")).unwrap();
    Hba::parse(text.as_bytes(), Path::new("hba.conf"), &maps).map_err(|error| error.to_string())
}

fn line_for(hba: &Hba, database: &str, user: &str) -> Option<usize> {
    hba.find(database, user, None, false, false).map(|rule| rule.line)
}

#[test]
fn the_connection_type_picks_the_rule() {
    let hba = parse("hostssl all all all cert\nhostnossl all all all reject\nlocal all all peer").unwrap();
    let method = |peer, tls| hba.find("db", "ann", peer, tls, false).unwrap().method;
    let peer = Some(Ipv4Addr::LOCALHOST.into());
    assert_eq!(method(peer, true), Method::Cert);
    assert_eq!(method(peer, false), Method::Reject);
    assert_eq!(method(None, false), Method::Peer);
}

#[test]
fn addresses_match_by_prefix_or_mask_within_their_family() {
    for (address, peer, expected) in [
        ("10.128.0.0/9", "10.255.0.1", true),
        ("10.128.0.0/9", "10.127.0.1", false),
        ("10.0.0.0 255.255.255.0", "10.0.0.9", true),
        ("10.0.0.0 255.255.255.0", "10.0.1.9", false),
        ("10.0.0.1/32", "::ffff:10.0.0.1", true),
        ("::ffff:10.0.0.0/104", "10.0.0.1", true),
        ("0.0.0.0/0", "192.0.2.1", true),
        ("0.0.0.0/0", "::1", false),
        ("::/0", "::ffff:10.0.0.1", false),
        ("fd20::/12", "fd2f::1", true),
        ("10.1.2.3/8", "10.1.2.3", false),
    ] {
        let hba = parse(&format!("host all all {address} md5")).unwrap();
        let found = hba.find("db", "ann", peer.parse().ok(), false, false);
        assert_eq!(found.is_some(), expected, "{peer} in {address}");
    }
}

#[test]
fn names_can_be_listed_quoted_or_keywords() {
    let text = "\u{feff}local a,b , c ann md5 \r\nlocal\t\"all\" \"x \"\", #y\" md5#note\r\nlocal sameuser all md5";
    let hba = parse(text).unwrap();
    assert_eq!(line_for(&hba, "c", "ann"), Some(1));
    assert_eq!(line_for(&hba, "all", "x \", #y"), Some(2));
    assert_eq!(line_for(&hba, "d", "x \", #y"), None);
    assert_eq!(line_for(&hba, "bob", "bob"), Some(3));
}

#[test]
fn physical_replication_matches_only_its_own_keyword() {
    let hba = parse("local replication all trust\nlocal all all md5").unwrap();
    assert_eq!(line_for(&hba, "replication", "ann"), Some(2));
    assert_eq!(hba.find("db", "ann", None, false, true).unwrap().line, 1);
    assert_eq!(parse("local all all md5").unwrap().find("db", "ann", None, false, true), None);
}

#[test]
fn name_files_are_found_beside_the_file_that_names_them() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| Hba::parse(text.as_bytes(), &folder.path().join("hba.conf"), &IdentMaps::default());
    std::fs::write(folder.path().join("staff"), "# staff\n\nann, bob\ncy dee\n").unwrap();
    std::fs::write(folder.path().join("loop"), "@loop").unwrap();
    let hba = load("local all @staff md5").unwrap();
    assert_eq!(["bob", "dee", "eve"].map(|user| line_for(&hba, "db", user)), [Some(1), Some(1), None]);
    assert!(load("local all @loop md5").unwrap_err().to_string().ends_with("nested too deeply"));
}

#[test]
fn a_map_replaces_the_need_for_equal_names() {
    let hba = parse("local all all peer\nlocal all all peer map=\"staff\"\nlocal all all peer map=gone").unwrap();
    let admitted = |identity, user| hba.rules().iter().map(|rule| rule.admits(identity, user)).collect::<Vec<_>>();
    assert_eq!(admitted("ann", "ann"), [true, false, false]);
    assert_eq!(admitted("ann", "app"), [false, true, false]);
    assert_eq!(admitted("Bob B", "anything"), [false, true, false]);
    assert_eq!(admitted("cy", "anything"), [false, false, false]);
}

#[test]
fn a_rule_that_cannot_be_honoured_fails_the_file() {
    for rule in [
        "local all all pam",
        "host all all all ldap ldapbindpasswd=hunter2",
        "hostssl all all all md5 clientcert=hunter2",
        "local all all md5 map=staff",
        "local all +admins reject",
        "local samerole all reject",
        "local all /^a reject",
        "local all @missing reject",
        "local all \"ann reject",
        "host all all samenet reject",
        "host all all 10.0.0.0/33 reject",
        "host all all 10.0.0.0 reject",
        "hostgssenc all all all reject",
        "local all all",
    ] {
        let error = parse(&format!("# rules\n{rule}")).unwrap_err();
        assert!(error.starts_with("hba.conf line 2: ") && !error.contains("hunter2"), "{error}");
    }
}

proptest! {
    #[test]
    fn any_line_loads_or_is_refused_by_number(line in "(host |local )?([a-z0-9,\"#/:.=é]{0,6} ){0,6}") {
        prop_assert!(parse(&line).err().is_none_or(|error| error.starts_with("hba.conf line 1: ")));
    }
}
