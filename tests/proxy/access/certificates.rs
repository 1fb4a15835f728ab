//! Throwaway certificates, made once. `ca` signs `server`, `elsewhere` and `alice`. `other_ca` signs
//! `renewed`, and `impostor`, who claims to be alice.

use std::process::Command;
use std::sync::LazyLock;

use rig::{Scratch, output_of};

static FOLDER: LazyLock<Scratch> = LazyLock::new(|| {
    let folder = Scratch::create();
    let issue = |name: &str, common_name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 \
             -subj /CN={common_name} -keyout {name}.key -out {name}.crt {more}"
        );
        output_of(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder.path())).unwrap();
    };
    let by = |ca: &str| format!("-CA {ca}.crt -CAkey {ca}.key -addext basicConstraints=CA:FALSE");
    let for_host = |ca: &str, host: &str| format!("{} -addext subjectAltName={host}", by(ca));
    issue("ca", "Root", "");
    issue("other_ca", "Other", "");
    // libpq 14 matches an address against DNS names only.
    issue("server", "server", &for_host("ca", "IP:127.0.0.1,DNS:127.0.0.1"));
    issue("renewed", "server", &for_host("other_ca", "IP:127.0.0.1,DNS:127.0.0.1"));
    issue("elsewhere", "elsewhere", &for_host("ca", "DNS:elsewhere.invalid"));
    issue("alice", "alice", &by("ca"));
    issue("impostor", "alice", &by("other_ca"));
    folder
});

pub fn path(file: &str) -> String {
    FOLDER.path().join(file).display().to_string()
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
