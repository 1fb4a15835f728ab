//! Throwaway certificates, made once. `ca` signs `server`, `elsewhere` and `alice`. `other_ca` signs
//! `renewed`, and `impostor`, who claims to be alice. `ca.crl` revokes nobody; `revoking.crl`, which is also
//! in the folder `lists`, revokes `server` and `alice`.

mod pki;
mod verdicts;

use std::sync::LazyLock;

use pki::{CA, LEAF, Pki};

static FOLDER: LazyLock<Pki> = LazyLock::new(|| {
    let pki = Pki::create();
    pki.issue("ca", "ca", CA);
    pki.issue("other_ca", "other_ca", CA);
    // libpq 14 matches an address against DNS names only.
    pki.issue("server", "ca", "subjectAltName=IP:127.0.0.1,DNS:127.0.0.1");
    pki.issue("renewed", "other_ca", "subjectAltName=IP:127.0.0.1,DNS:127.0.0.1");
    pki.issue("elsewhere", "ca", "subjectAltName=DNS:elsewhere.invalid");
    pki.issue("alice", "ca", LEAF);
    pki.issue_with("impostor", "other_ca", LEAF, "-subj /CN=alice");
    pki.revoke("ca", &["server", "alice"], "", "");
    std::fs::create_dir(pki.path("lists")).unwrap();
    pki.join("revoking.crl", &["ca.crl"]);
    pki.join("lists/revoking.crl", &["ca.crl"]);
    pki.openssl("rehash lists");
    pki.revoke("ca", &[], "", "");
    pki
});

pub fn path(file: &str) -> String {
    FOLDER.path(file)
}

pub fn read(file: &str) -> String {
    FOLDER.read(file)
}

/// The keys with which libpq, or a database entry, presents this certificate.
pub fn presenting(name: &str) -> String {
    format!("sslcert={0}.crt sslkey={0}.key", path(name))
}

/// The settings with which the proxy offers TLS to clients.
pub fn offered(sslmode: &str) -> String {
    let (server, ca) = (path("server"), path("ca.crt"));
    format!(
        "client_tls_sslmode = {sslmode}\nclient_tls_cert_file = {server}.crt\nclient_tls_key_file = {server}.key\n\
         client_tls_ca_file = {ca}\n"
    )
}
