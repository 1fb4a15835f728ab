//! What the files and options lead to.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, SHA384, SHA512, digest};
use rustls::Connection;

use super::pki::{LEAF, Pki, V1, handshake};
use crate::tls::{ALPN, Acceptor, ClientCerts, Connector, Options, Verify, describe};

#[test]
fn protocol_and_cipher_settings_decide_what_is_negotiated() {
    let pki = Pki::new();
    let client = Connector::new(&Options::default(), Verify::None).unwrap();
    for (protocols, ciphers, tls13_ciphers, expected) in [
        ("secure", "default", "", "TLSv1.3/TLS_AES_256_GCM_SHA384"),
        ("tlsv1.3", "default", "TLS_CHACHA20_POLY1305_SHA256", "TLSv1.3/TLS_CHACHA20_POLY1305_SHA256"),
        ("secure", "TLS_AES_128_GCM_SHA256", "", "TLSv1.3/TLS_AES_128_GCM_SHA256"),
        ("tlsv1.2", "HIGH:!AES", "", "TLSv1.2/TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
    ] {
        let options = Options {
            protocols: protocols.into(),
            ciphers: ciphers.into(),
            tls13_ciphers: tls13_ciphers.into(),
            ..pki.presenting("ca", "ca")
        };
        let server = Acceptor::new(&options, ClientCerts::NotAsked).unwrap();
        assert_eq!(describe(&handshake(client.config(), server.config(), "db").unwrap()), expected);
    }
}

#[test]
fn alpn_is_agreed_but_not_demanded() {
    let pki = Pki::new();
    let server = Acceptor::new(&pki.presenting("ca", "ca"), ClientCerts::NotAsked).unwrap();
    let mut client = Connector::new(&Options::default(), Verify::None).unwrap().config();
    assert_eq!(handshake(client.clone(), server.config(), "db").unwrap().alpn_protocol(), Some(ALPN));
    Arc::make_mut(&mut client).alpn_protocols.clear();
    assert_eq!(handshake(client, server.config(), "db").unwrap().alpn_protocol(), None);
}

#[test]
fn keys_of_every_form_load_and_the_end_point_follows_the_signature() {
    let pki = Pki::new();
    for (generate, flags, hash) in [
        ("genrsa -traditional -out own.key 2048", "-sha1", Some(&SHA256)),
        ("genrsa -out own.key 2048", "-sha512 -sigopt rsa_padding_mode:pss", Some(&SHA512)),
        ("ecparam -name secp384r1 -genkey -out own.key", "-sha384", Some(&SHA384)),
        ("genpkey -algorithm ed25519 -out own.key", "", None),
    ] {
        pki.openssl(generate);
        pki.issue_with("own", "own", "db", V1, flags);
        assert_eq!(pki.check_server("own", "own", "db", Verify::Full), Ok(()), "{generate}");
        let acceptor = Acceptor::new(&pki.presenting("own", "own"), ClientCerts::NotAsked).unwrap();
        let expected = hash.map(|hash| digest(hash, &pki.der("own")));
        assert_eq!(acceptor.end_point(), expected.as_ref().map(AsRef::as_ref), "{generate}");
    }
}

#[test]
fn untidy_pem_files_load() {
    let pki = Pki::new();
    for file in ["ca.crt", "ca.key"] {
        let text = String::from_utf8(pki.read(file)).unwrap();
        std::fs::write(pki.path(file), format!("\u{feff}{}", text.trim().replace('\n', " \r\n\t"))).unwrap();
    }
    assert_eq!(pki.check_server("ca", "ca", "Root", Verify::Full), Ok(()));
}

#[test]
fn a_bad_file_is_named_with_its_setting() {
    let pki = Pki::new();
    pki.issue("leaf", "ca", "db", LEAF);
    let error = |options| Acceptor::new(&options, ClientCerts::Required).unwrap_err().to_string();
    let with_key = |file| Options { key_file: Some(pki.path(file)), ..pki.presenting("leaf", "ca") };
    let missing = format!("client_tls_key_file: could not read {}: No such file", pki.path("gone").display());
    assert!(error(with_key("gone")).starts_with(&missing));
    assert!(error(with_key("ca.key")).contains("ca.key is not the key of"));
    assert!(error(with_key("ca.crt")).contains("ca.crt holds no unencrypted"));
    assert!(error(Options { ca_file: None, ..with_key("leaf.key") }).starts_with("client_tls_ca_file: "));
}

#[test]
fn the_fingerprint_changes_with_options_and_file_contents_only() {
    let pki = Pki::new();
    pki.issue("leaf", "ca", "db", LEAF);
    let options = pki.presenting("leaf", "ca");
    let fingerprint = |options: &Options, verify| Connector::new(options, verify).unwrap().fingerprint();
    let before = fingerprint(&options, Verify::Ca);
    assert_eq!(fingerprint(&options, Verify::Ca), before);
    assert_ne!(fingerprint(&options, Verify::Full), before);
    assert_ne!(fingerprint(&Options { protocols: "tlsv1.0".into(), ..options.clone() }, Verify::Ca), before);
    pki.issue("leaf", "ca", "renewed", LEAF);
    assert_ne!(fingerprint(&options, Verify::Ca), before);
}

#[test]
fn a_revocation_setting_that_would_check_nothing_is_refused() {
    let pki = Pki::new();
    let error = |options| Acceptor::new(&options, ClientCerts::Optional).unwrap_err().to_string();
    let with_list = |file| Options { crl_file: Some(pki.path(file)), ..pki.presenting("ca", "ca") };
    assert!(error(with_list("gone")).starts_with("client_tls_crl_file: could not read"));
    assert!(error(with_list("ca.crt")).ends_with("ca.crt holds no PEM revocation list"));
    assert!(
        error(Options { crl_dir: Some(pki.path("")), ..pki.presenting("ca", "ca") }).starts_with("client_tls_crl_dir")
    );
    assert!(error(Options { ca_file: None, ..with_list("ca.crt") }).starts_with("client_tls_ca_file: "));
}

#[test]
fn the_host_is_named_unless_that_is_turned_off() {
    let pki = Pki::new();
    let server = Acceptor::new(&pki.presenting("ca", "ca"), ClientCerts::NotAsked).unwrap();
    for (omit_sni, expected) in [(false, Some("db")), (true, None)] {
        let client = Connector::new(&Options { omit_sni, ..Options::default() }, Verify::None).unwrap();
        let Ok(Connection::Server(server)) = handshake(client.config(), server.config(), "db") else { panic!() };
        assert_eq!(server.server_name(), expected);
    }
}
