//! Which certificates are accepted, and which refused.

use std::sync::Arc;
use std::time::Duration;

use rustls::CertificateError::{self, *};
use rustls::Error;
use rustls::pki_types::UnixTime;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;

use super::pki::{CA, LEAF, Pki, V1, handshake};
use crate::tls::certificate::{Certificate, Purpose};
use crate::tls::chain::Trust;
use crate::tls::options::Side;
use crate::tls::{Acceptor, ClientCerts, Connector, Options, Verify, common_name, explain, files};

fn refused(problem: CertificateError) -> Result<(), Error> {
    Err(problem.into())
}

#[test]
fn every_kind_of_leaf_works_directly_through_an_intermediate_or_as_its_own_root() {
    let pki = Pki::new();
    pki.issue("mid", "ca", "Intermediate", CA);
    for kind in [V1, LEAF, CA] {
        for (issuer, root) in [("ca", "ca"), ("mid", "ca"), ("leaf", "leaf")] {
            pki.issue("leaf", issuer, "db", kind);
            assert_eq!(pki.check_server("leaf", root, "db", Verify::Full), Ok(()), "{kind} from {issuer}");
            assert_eq!(pki.check_client("leaf", root), Ok(()), "{kind} from {issuer}");
            assert_eq!(pki.check_server("leaf", root, "other", Verify::Full), refused(NotValidForName));
            assert_eq!(pki.check_server("leaf", root, "other", Verify::Ca), Ok(()));
        }
    }
}

#[test]
fn another_ca_is_refused_even_under_the_same_name() {
    let pki = Pki::new();
    pki.issue("twin", "twin", "Root", CA);
    for kind in [V1, LEAF, CA] {
        for issuer in ["twin", "leaf"] {
            pki.issue("leaf", issuer, "db", kind);
            assert!(pki.check_server("leaf", "ca", "db", Verify::Ca).is_err());
            assert!(pki.check_client("leaf", "ca").is_err());
            assert_eq!(pki.check_server("leaf", "ca", "db", Verify::None), Ok(()));
        }
    }
}

#[test]
fn only_a_ca_within_its_limits_can_issue() {
    let pki = Pki::new();
    pki.issue("last", "ca", "Last", &format!("{CA},pathlen:0"));
    for (issuer, extensions) in [
        ("ca", V1.to_owned()),
        ("ca", LEAF.to_owned()),
        ("ca", format!("{CA} extendedKeyUsage=emailProtection")),
        ("ca", format!("{CA} 1.2.3.4=critical,DER:05:00")),
        ("last", CA.to_owned()),
    ] {
        pki.issue("mid", issuer, "Intermediate", &extensions);
        for kind in [V1, LEAF] {
            pki.issue("leaf", "mid", "db", kind);
            assert!(pki.check_client("leaf", "ca").is_err(), "{kind} under {extensions}");
        }
    }
}

#[test]
fn a_trusted_leaf_cannot_vouch_for_others() {
    let pki = Pki::new();
    pki.issue("ann", "ann", "ann", LEAF);
    for kind in [V1, LEAF] {
        pki.issue("admin", "ann", "admin", kind);
        assert!(pki.check_client("admin", "ann").is_err());
    }
}

#[test]
fn a_server_certificate_is_no_good_for_a_client() {
    let pki = Pki::new();
    pki.issue("leaf", "ca", "db", "extendedKeyUsage=serverAuth");
    assert_eq!(pki.check_server("leaf", "ca", "db", Verify::Full), Ok(()));
    assert_eq!(pki.check_client("leaf", "ca"), refused(InvalidPurpose));
}

#[derive(Debug)]
struct DaysFromNow(u64);

impl TimeProvider for DaysFromNow {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + self.0 * 86_400)))
    }
}

#[test]
fn an_expired_leaf_or_root_is_refused() {
    let pki = Pki::new();
    let check = |root, days| {
        let server = Acceptor::new(&pki.presenting("leaf", root), ClientCerts::NotAsked).unwrap();
        let mut client = Connector::new(&pki.trusting(root), Verify::Ca).unwrap().config();
        Arc::make_mut(&mut client).time_provider = Arc::new(DaysFromNow(days));
        handshake(client, server.config(), "db").map(drop)
    };
    for kind in [V1, LEAF] {
        for root in ["ca", "leaf"] {
            pki.issue_with("leaf", root, "db", kind, "-days 2");
            assert_eq!([check(root, 1), check(root, 3)], [Ok(()), refused(Expired)]);
        }
        pki.issue_with("leaf", "ca", "db", kind, "-days 90");
        assert!(check("ca", 31).is_err());
    }
    let error = std::io::Error::other(check("ca", 91).unwrap_err());
    assert_eq!(explain(&error), "certificate verify failed: it has expired");
}

#[test]
fn the_common_name_counts_only_without_an_alternative_name_of_the_same_type() {
    let pki = Pki::new();
    for (common_name, alternative, host, expected) in [
        ("db", "DNS:other", "db", false),
        ("db", "DNS:other", "OTHER", true),
        ("db", "IP:10.0.0.1", "db", true),
        ("db", "IP:10.0.0.1", "10.0.0.1", true),
        ("10.0.0.2", "IP:10.0.0.1", "10.0.0.2", false),
        ("10.0.0.2", "DNS:other", "10.0.0.2", true),
        ("db", "DNS:*.corp.test", "a.corp.test", true),
        ("db", "DNS:*.corp.test", "a.b.corp.test", false),
        ("db", "DNS:*.corp.test", "corp.test", false),
        ("*.0.0.1", "DNS:other", "10.0.0.1", false),
    ] {
        pki.issue("leaf", "ca", common_name, &format!("subjectAltName={alternative}"));
        let outcome = pki.check_server("leaf", "ca", host, Verify::Full);
        assert_eq!(outcome.is_ok(), expected, "{host} against {common_name} and {alternative}");
    }
}

#[test]
fn the_common_name_is_no_way_round_name_constraints() {
    let pki = Pki::new();
    for issuer in ["ca", "limited"] {
        pki.issue("limited", issuer, "Limited", &format!("{CA} nameConstraints=permitted;DNS:corp.test"));
        for kind in [V1, LEAF, CA, "subjectAltName=DNS:bank.test"] {
            pki.issue("leaf", "limited", "bank.test", kind);
            assert!(pki.check_server("leaf", issuer, "bank.test", Verify::Full).is_err(), "{kind}");
        }
        for (name, host) in [("*.bank.test", "db.bank.test"), ("bank", "bank")] {
            pki.issue("leaf", "limited", name, LEAF);
            assert!(pki.check_server("leaf", issuer, host, Verify::Full).is_err(), "{name}");
        }
        pki.issue("leaf", "limited", "db.corp.test", LEAF);
        assert_eq!(pki.check_server("leaf", issuer, "db.corp.test", Verify::Full), Ok(()));
        pki.issue("leaf", "limited", "db", "subjectAltName=DNS:db.corp.test");
        assert_eq!(pki.check_server("leaf", issuer, "db.corp.test", Verify::Full), Ok(()));
    }
}

#[test]
fn a_certificate_is_useless_without_its_key() {
    let pki = Pki::new();
    pki.issue("leaf", "ca", "db", V1);
    let other_key = files::identity(&pki.presenting("ca", "ca"), Side::Client).unwrap().unwrap().key;
    let copied = Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![pki.der("leaf")], other_key)));
    for protocols in ["tlsv1.2", "tlsv1.3"] {
        let options = Options { protocols: protocols.into(), ..pki.presenting("leaf", "ca") };
        let server = Acceptor::new(&options, ClientCerts::Required).unwrap();
        let client = Connector::new(&options, Verify::None).unwrap();
        assert!(handshake(client.config(), server.config(), "db").is_ok());

        let (mut false_client, mut false_server) = (client.config(), server.config());
        Arc::make_mut(&mut false_client).client_auth_cert_resolver = copied.clone();
        Arc::make_mut(&mut false_server).cert_resolver = copied.clone();
        assert_eq!(handshake(false_client, server.config(), "db").map(drop), refused(BadSignature));
        assert_eq!(handshake(client.config(), false_server, "db").map(drop), refused(BadSignature));
    }
}

#[test]
fn a_client_certificate_is_asked_for_as_configured() {
    let pki = Pki::new();
    pki.issue("zoe", "ca", "zoë", V1);
    let name_seen = |options: &Options, client_certs| {
        let server = Acceptor::new(&pki.presenting("ca", "ca"), client_certs).unwrap();
        let connection = handshake(Connector::new(options, Verify::None).unwrap().config(), server.config(), "db")?;
        Ok(connection.peer_certificates().and_then(|chain| common_name(&chain[0])))
    };
    let (zoe, nobody) = (pki.presenting("zoe", "ca"), Options::default());
    assert_eq!(name_seen(&zoe, ClientCerts::NotAsked), Ok(None));
    assert_eq!(name_seen(&zoe, ClientCerts::Optional), Ok(Some("zoë".to_owned())));
    assert_eq!(name_seen(&nobody, ClientCerts::Optional), Ok(None));
    assert_eq!(name_seen(&nobody, ClientCerts::Required), Err(Error::NoCertificatesPresented));
}

#[test]
fn a_damaged_certificate_is_never_trusted() {
    let pki = Pki::new();
    let trust = Trust::new(vec![pki.der("ca")], Vec::new());
    let trusted = |der: &[u8]| {
        Certificate::parse(der).and_then(|leaf| trust.verify(&leaf, &[], Purpose::Server, UnixTime::now())).is_ok()
    };
    for kind in [V1, LEAF, CA] {
        pki.issue("leaf", "ca", "db", kind);
        let der = pki.der("leaf");
        assert!(trusted(&der));
        // The parser overlooks a wrong tag between the signed part and the signature, where it changes nothing.
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).unwrap();
        let body_end = memchr::memmem::find(&der, parsed.tbs_certificate.as_ref()).unwrap()
            + parsed.tbs_certificate.as_ref().len();
        for at in (0..body_end).chain(der.len() - parsed.signature_value.data.len()..der.len()) {
            let mut damaged = der.to_vec();
            damaged[at] ^= 0x81;
            assert!(!trusted(&damaged) && !trusted(&der[..at]), "byte {at}");
        }
    }
}

#[test]
fn what_cannot_work_is_explained_in_words() {
    let pki = Pki::new();
    let why = |outcome: Result<(), Error>| explain(&std::io::Error::other(outcome.unwrap_err()));
    pki.issue_with("leaf", "ca", "db", LEAF, "-sha224");
    assert!(why(pki.check_server("leaf", "ca", "db", Verify::Ca)).contains("it is signed with ecdsa-with-SHA224;"));
    for generate in ["genrsa -out odd.key 1024", "ecparam -name secp256k1 -genkey -out odd.key"] {
        pki.openssl(generate);
        pki.issue("odd", "odd", "Odd", CA);
        pki.issue("leaf", "odd", "db", LEAF);
        assert!(why(pki.check_server("leaf", "odd", "db", Verify::Ca)).contains("a key in its chain is not RSA"));
    }
    pki.openssl("genpkey -algorithm RSA-PSS -out pss.key");
    pki.issue("pss", "ca", "db", LEAF);
    let options = Options { protocols: "tlsv1.2".into(), ..pki.presenting("pss", "ca") };
    let server = Acceptor::new(&options, ClientCerts::NotAsked).unwrap();
    let client = Connector::new(&options, Verify::None).unwrap();
    assert!(why(handshake(client.config(), server.config(), "db").map(drop)).ends_with("an RSA-PSS key needs TLS 1.3"));
}

#[test]
fn a_renewed_root_counts_though_an_unusable_one_of_its_name_comes_first() {
    let pki = Pki::new();
    pki.issue("leaf", "ca", "db", LEAF);
    let good = pki.read("ca.crt");
    pki.issue("ca", "ca", "Root", LEAF);
    std::fs::write(pki.path("both.crt"), [pki.read("ca.crt"), good].concat()).unwrap();
    assert!(pki.check_server("leaf", "ca", "db", Verify::Full).is_err());
    assert_eq!(pki.check_server("leaf", "both", "db", Verify::Full), Ok(()));
}
