//! Makes keys, certificates and revocation lists with the `openssl` program, as operators do.

use std::process::Command;

use rig::{Scratch, output_of};

pub const CA: &str = "basicConstraints=critical,CA:TRUE";
pub const LEAF: &str = "basicConstraints=CA:FALSE";
/// With no extensions, OpenSSL before 3.2 makes a version 1 certificate.
pub const V1: &str = "";

pub const P256: &str = "EC -pkeyopt ec_paramgen_curve:P-256";

pub struct Pki(Scratch);

impl Pki {
    pub fn create() -> Pki {
        Pki(Scratch::create())
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// Empty if there is no such file.
    pub fn read(&self, file: &str) -> String {
        self.0.read(file)
    }

    pub fn join(&self, file: &str, parts: &[&str]) {
        self.0.write(file, parts.iter().map(|part| self.read(part)).collect::<String>());
    }

    pub fn openssl(&self, arguments: &str) {
        output_of(Command::new("openssl").args(arguments.split_whitespace()).current_dir(self.0.path())).unwrap();
    }

    pub fn key(&self, name: &str, algorithm: &str) {
        self.openssl(&format!("genpkey -algorithm {algorithm} -out {name}.key"));
    }

    /// Makes `name.crt` for the common name `name`, and a key unless there is one.
    pub fn issue(&self, name: &str, issuer: &str, extensions: &str) {
        self.issue_with(name, issuer, extensions, "");
    }

    /// `flags` are those of `openssl x509`.
    pub fn issue_with(&self, name: &str, issuer: &str, extensions: &str, flags: &str) {
        if self.read(&format!("{name}.key")).is_empty() {
            self.key(name, P256);
        }
        self.openssl(&format!("req -new -key {name}.key -subj /CN={name} -out request"));
        self.0.write("extensions", extensions.replace(' ', "\n"));
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        let signer = if name == issuer {
            format!("-signkey {name}.key")
        } else {
            format!("-CA {issuer}.crt -CAkey {issuer}.key")
        };
        self.openssl(&format!("x509 -req -in request {signer} {extensions} {flags} -out {name}.crt"));
    }

    /// Makes `issuer.crl`: of version 2 if it has `extensions`, else of version 1. `flags` are those of `openssl ca`.
    pub fn revoke(&self, issuer: &str, names: &[&str], extensions: &str, flags: &str) {
        self.0.write("index", "");
        let named = if extensions.is_empty() { "" } else { "crl_extensions=list" };
        self.0.write(
            "ca.cnf",
            format!(
                "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=default\ndefault_crl_days=2\n{named}\n[list]\n{}",
                extensions.replace(' ', "\n")
            ),
        );
        let ca = format!("ca -config ca.cnf -cert {issuer}.crt -keyfile {issuer}.key");
        for name in names {
            self.openssl(&format!("{ca} -revoke {name}.crt"));
        }
        self.openssl(&format!("{ca} -gencrl {flags} -out {issuer}.crl"));
    }
}
