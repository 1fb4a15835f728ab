//! The same certificates before libpq, PostgreSQL and both sides of the proxy, who must all agree.
//!
//! Each case makes `alice.crt` and its key, which stand for the server and for the client, `root.crt`,
//! and perhaps `all.crl`.

use std::sync::Arc;

use rig::{Cluster, PASSWORD, output_of, psql};

use super::pki::{CA, LEAF, P256, Pki, V1};
use crate::{ini, launch};

/// `Err` has part of the reason that the proxy must give.
type Verdict = Result<(), &'static str>;

struct Judges {
    cluster: Arc<Cluster>,
    /// Lines of postgresql.conf.
    settings: &'static str,
}

impl Judges {
    fn new(settings: &'static str) -> Judges {
        let cluster = Cluster::start_with(&[], &["hostssl all alice all cert", "hostssl all carol all scram-sha-256"]);
        cluster
            .connect("postgres")
            .run(format!("create role alice login; create role carol login password '{PASSWORD}'"));
        Judges { cluster, settings }
    }

    #[track_caller]
    fn both(&self, expected: Verdict, make: impl FnOnce(&Pki)) {
        self.each(expected, expected, make);
    }

    #[track_caller]
    fn each(&self, as_server: Verdict, as_client: Verdict, make: impl FnOnce(&Pki)) {
        let pki = Pki::create();
        make(&pki);
        for file in ["alice.crt", "alice.key", "root.crt", "all.crl"] {
            self.cluster.write_private(file, pki.read(file));
        }
        let list = if pki.read("all.crl").is_empty() { String::new() } else { pki.path("all.crl") };
        self.cluster.append_settings(&format!(
            "ssl = on\nssl_cert_file = 'alice.crt'\nssl_key_file = 'alice.key'\nssl_ca_file = 'root.crt'\n\
             ssl_crl_file = '{}'\n{}",
            if list.is_empty() { "" } else { "all.crl" },
            self.settings
        ));
        self.cluster.restart();

        let (port, alice, root) = (self.cluster.port(), pki.path("alice"), pki.path("root.crt"));
        let lists = |key| if list.is_empty() { String::new() } else { format!("{key}={list}") };
        let carol = format!("user=carol password={PASSWORD} channel_binding=require");
        let checking = format!("{carol} sslmode=verify-ca sslrootcert={root} {}", lists("sslcrl"));
        let showing = format!("user=alice sslmode=require sslcert={alice}.crt sslkey={alice}.key");
        let server = format!("host=127.0.0.1 port={port} dbname=postgres");
        let databases = format!(
            "checking = {server} {checking}\nshowing = {server} {showing}\nplain = {server} user=postgres sslmode=disable"
        );
        let settings = format!(
            "auth_type = hba\nauth_hba_file = hba\nauth_file = users\nclient_tls_sslmode = allow\n\
             client_tls_cert_file = {alice}.crt\nclient_tls_key_file = {alice}.key\nclient_tls_ca_file = {root}\n{}",
            lists("client_tls_crl_file")
        );
        let proxy = launch()
            .file("hba", "hostssl all alice all cert\nhost all carol all scram-sha-256\n")
            .file("users", &format!("\"alice\" \"\"\n\"carol\" \"{PASSWORD}\"\n"))
            .ini(&ini(&databases, &settings))
            .start();
        let ask = |keys: String| output_of(psql(&keys).env("HOME", pki.path("")).args(["-c", "select 1"]));
        let through = |keys: &str| ask(format!("host=127.0.0.1 port={} {keys}", proxy.port()));

        let by_libpq = ask(format!("{server} {checking}"));
        assert_eq!(by_libpq.is_ok(), as_server.is_ok(), "libpq: {by_libpq:?}");
        let by_postgresql = ask(format!("{server} {showing}"));
        assert_eq!(by_postgresql.is_ok(), as_client.is_ok(), "PostgreSQL: {by_postgresql:?}");

        let of_server = through(&format!("dbname=checking {carol}"));
        assert_eq!(of_server.is_ok(), as_server.is_ok(), "the proxy, of the server: {of_server:?}");
        if let (Err(complaint), Err(reason)) = (of_server, as_server) {
            assert!(complaint.contains(reason), "{complaint}");
        }
        let of_client = through(&format!("dbname=plain {showing}"));
        assert_eq!(of_client.is_ok(), as_client.is_ok(), "the proxy, of the client: {of_client:?}");
        match as_client {
            Err(reason) => proxy.wait_for_log(reason),
            Ok(()) => assert_eq!(through(&format!("dbname=showing {carol}")).as_deref(), Ok("1")),
        }
    }
}

/// `alice` under `root`.
fn direct(pki: &Pki, extensions: &str) {
    pki.issue("root", "root", CA);
    pki.issue("alice", "root", extensions);
}

/// `alice` under `middle` under `root`. She sends `middle` along.
fn indirect(pki: &Pki, middle: &str) {
    pki.issue("root", "root", CA);
    pki.issue("middle", "root", middle);
    pki.issue("alice", "middle", LEAF);
    pki.join("alice.crt", &["alice.crt", "middle.crt"]);
}

/// Both keys are of this algorithm, and both certificates signed with these flags.
fn signed(pki: &Pki, algorithm: &str, flags: &str) {
    for (name, extensions) in [("root", CA), ("alice", LEAF)] {
        pki.key(name, algorithm);
        pki.issue_with(name, "root", extensions, flags);
    }
}

const P521: &str = "EC -pkeyopt ec_paramgen_curve:P-521";

fn algorithms_work(settings: &'static str) {
    needs_proxy!();
    let judges = Judges::new(settings);
    judges.both(Ok(()), |pki| signed(pki, P521, "-sha256"));
    judges.both(Ok(()), |pki| signed(pki, P521, "-sha512"));
    judges.both(Ok(()), |pki| signed(pki, "RSA", "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:max"));
    judges
        .both(Ok(()), |pki| signed(pki, "RSA", "-sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"));
}

cases!(algorithms_work {
    p521_sha512_and_pss_signatures_work_in_tls_1_3: "";
    // Here PostgreSQL takes a client's key only on its own curve.
    p521_sha512_and_pss_signatures_work_in_tls_1_2: "ssl_max_protocol_version = 'TLSv1.2'\nssl_ecdh_curve = 'secp521r1'";
});

#[test]
fn pss_keys_sha512_on_p256_and_key_exchange_on_p521_work() {
    needs_proxy!();
    let judges = Judges::new("ssl_ecdh_curve = 'secp521r1'");
    judges.both(Ok(()), |pki| signed(pki, P256, "-sha512"));
    judges.both(Ok(()), |pki| signed(pki, "RSA-PSS", ""));
    let tied = "RSA-PSS -pkeyopt rsa_pss_keygen_md:sha384 -pkeyopt rsa_pss_keygen_mgf1_md:sha384 \
                -pkeyopt rsa_pss_keygen_saltlen:48";
    judges.both(Ok(()), |pki| signed(pki, tied, "-sha384"));
}

#[test]
fn a_chain_must_end_in_a_trusted_root() {
    needs_proxy!();
    let judges = Judges::new("");
    judges.both(Ok(()), |pki| indirect(pki, CA));
    judges.both(Err("but not the root"), |pki| {
        indirect(pki, CA);
        pki.join("alice.crt", &["alice.crt", "root.crt"]);
        pki.join("root.crt", &["middle.crt"]);
    });
    judges.both(Ok(()), |pki| {
        indirect(pki, CA);
        pki.issue("alice", "middle", V1);
        pki.join("root.crt", &["middle.crt", "root.crt"]);
    });
    judges.both(Ok(()), |pki| {
        pki.issue("alice", "alice", V1);
        pki.join("root.crt", &["alice.crt"]);
    });
    judges.both(Err("may not sign certificates"), |pki| indirect(pki, &format!("{CA} keyUsage=cRLSign")));
    judges.both(Err("may not sign certificates"), |pki| {
        pki.issue("root", "root", "subjectKeyIdentifier=hash");
        pki.issue("alice", "root", LEAF);
    });
}

#[test]
fn key_usage_must_fit_the_side() {
    needs_proxy!();
    let (judges, unfit) = (Judges::new(""), Err("key usage"));
    judges.both(Ok(()), |pki| direct(pki, "keyUsage=critical,digitalSignature certificatePolicies=critical,1.2.3.4"));
    judges.each(Ok(()), unfit, |pki| direct(pki, "keyUsage=keyEncipherment"));
    judges.both(Ok(()), |pki| direct(pki, "keyUsage=keyAgreement"));
    judges.both(unfit, |pki| direct(pki, "keyUsage=nonRepudiation"));
    judges.each(unfit, Ok(()), |pki| direct(pki, "extendedKeyUsage=clientAuth"));
    judges.each(Ok(()), unfit, |pki| direct(pki, "nsCertType=server"));
    judges.each(Ok(()), unfit, |pki| indirect(pki, &format!("{CA} extendedKeyUsage=serverAuth")));
}

/// `alice`, with this subject and these extensions, under an authority with these name constraints.
fn constrained(pki: &Pki, constraints: &str, subject: &str, extensions: &str) {
    pki.issue("root", "root", CA);
    pki.issue("middle", "root", &format!("{CA} nameConstraints=critical,{constraints}"));
    pki.issue_with("alice", "middle", extensions, &format!("-subj {subject}"));
    pki.join("alice.crt", &["alice.crt", "middle.crt"]);
}

const OUTSIDE: Verdict = Err("may not vouch for its names");

#[test]
fn name_constraints_bind_the_subject() {
    needs_proxy!();
    let judges = Judges::new("");
    let judge = |expected, constraints, subject, extensions| {
        judges.both(expected, |pki| constrained(pki, constraints, subject, extensions));
    };
    judge(OUTSIDE, "permitted;DNS:example.com", "/CN=db.other.org", LEAF);
    judge(OUTSIDE, "excluded;DNS:other.org", "/CN=alice/CN=db.other.org", LEAF);
    judge(Ok(()), "permitted;DNS:example.com", "/CN=alice/CN=db.example.com", V1);
    judge(Ok(()), "permitted;DNS:example.com", "/CN=alice/CN=db.other.org", "subjectAltName=DNS:example.com");
    judge(OUTSIDE, "permitted;email:example.com", "/emailAddress=alice@other.org/CN=alice", LEAF);
    judge(Ok(()), "permitted;email:example.com", "/emailAddress=alice@example.com/CN=alice", LEAF);
    judge(Ok(()), "permitted;dirName:base [base] O=Acme", "/O=ACME/CN=alice", LEAF);
    judge(OUTSIDE, "permitted;dirName:base [base] O=Acme", "/O=Other/CN=alice", LEAF);
    judge(OUTSIDE, "excluded;dirName:base [base] O=Acme", "/O=acme/CN=alice", LEAF);
}

#[test]
fn name_constraints_bind_alternative_names() {
    needs_proxy!();
    let judges = Judges::new("");
    let judge = |expected, constraints, name| {
        judges.both(expected, |pki| constrained(pki, constraints, "/CN=alice", &format!("subjectAltName={name}")));
    };
    judge(OUTSIDE, "permitted;DNS:example.com", "DNS:badexample.com");
    judge(Ok(()), "permitted;email:example.com", "email:alice@example.com");
    judge(OUTSIDE, "permitted;email:example.com", "email:alice@mail.example.com");
    judge(OUTSIDE, "permitted;email:bob@example.com", "email:alice@example.com");
    judge(Ok(()), "permitted;URI:example.com", "URI:spiffe://example.com/alice");
    judge(OUTSIDE, "excluded;URI:.example.com", "URI:spiffe://a.example.com:1/alice");
    judge(Err("cannot be checked"), "excluded;URI:example.com", "URI:urn:alice");
    judge(Ok(()), "permitted;IP:127.0.0.0/255.0.0.0", "IP:127.0.0.1");
    judge(OUTSIDE, "permitted;IP:127.0.0.0/255.0.0.0", "IP:::1");
    judges.both(OUTSIDE, |pki| {
        indirect(pki, &format!("{CA} subjectAltName=DNS:other.org"));
        pki.issue("root", "root", &format!("{CA} nameConstraints=permitted;DNS:example.com"));
    });
}

#[test]
fn extensions_must_be_sound() {
    needs_proxy!();
    let judges = Judges::new("");
    let judge = |expected, extensions| judges.both(expected, |pki| direct(pki, extensions));
    judge(Ok(()), "authorityKeyIdentifier=keyid:always,issuer:always");
    judge(Err("key identifier"), "authorityKeyIdentifier=DER:30:06:80:04:01:02:03:04");
    judge(Err("proxy certificate"), "proxyCertInfo=language:id-ppl-anyLanguage");
    judges.both(Err("RFC 3779"), |pki| {
        pki.issue("root", "root", &format!("{CA} sbgp-ipAddrBlock=IPv4:11.0.0.0/8"));
        pki.issue("alice", "root", "sbgp-ipAddrBlock=IPv4:10.0.0.0/8");
    });
    // A sound list of permitted names, then an unreadable one of excluded names.
    let half_read = "nameConstraints=DER:30:0b:a0:05:30:03:82:01:61:a1:02:05:00";
    for malformed in ["nsCertType=DER:05:00", "crlDistributionPoints=DER:05:00", half_read] {
        judges.both(Err("malformed"), |pki| indirect(pki, &format!("{CA} {malformed}")));
    }
}

const V2: &str = "authorityKeyIdentifier=keyid";

/// Lists from both authorities of `indirect`.
fn listed(pki: &Pki, by_root: &[&str], by_middle: &[&str], extensions: &str, flags: &str) {
    indirect(pki, CA);
    pki.revoke("root", by_root, "", "");
    pki.revoke("middle", by_middle, extensions, flags);
    pki.join("all.crl", &["root.crl", "middle.crl"]);
}

#[test]
fn a_revoked_certificate_or_authority_is_refused() {
    needs_proxy!();
    let judges = Judges::new("");
    judges.both(Ok(()), |pki| listed(pki, &[], &[], V2, ""));
    judges.both(Err("is revoked"), |pki| listed(pki, &[], &["alice"], V1, ""));
    judges.both(Err("is revoked"), |pki| listed(pki, &[], &["alice"], V2, ""));
    judges.both(Err("is revoked"), |pki| listed(pki, &["middle"], &[], V1, ""));
}

#[test]
fn every_authority_needs_a_current_list_of_its_own() {
    needs_proxy!();
    let (judges, none) = (Judges::new(""), Err("no revocation list"));
    let past = "-crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z";
    judges.both(Err("out of date"), |pki| listed(pki, &[], &[], V1, past));
    judges.both(none, |pki| {
        listed(pki, &[], &[], V1, "");
        pki.join("all.crl", &["middle.crl"]);
    });
    judges.both(none, |pki| {
        listed(pki, &[], &[], V1, "");
        pki.key("middle", P256);
        pki.issue("middle", "root", CA);
        pki.revoke("middle", &[], V1, "");
        pki.join("all.crl", &["root.crl", "middle.crl"]);
    });
    let only = |kind| format!("issuingDistributionPoint=critical,{kind}:TRUE");
    judges.both(none, |pki| listed(pki, &[], &[], &only("onlyCA"), ""));
    judges.both(Ok(()), |pki| listed(pki, &[], &[], &only("onlyuser"), ""));
    judges.both(none, |pki| listed(pki, &[], &[], "issuingDistributionPoint=critical,fullname:URI:file:/other", ""));
}
