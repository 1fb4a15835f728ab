//! A throwaway certificate authority, and a handshake with no sockets.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, Connection, Error, ServerConfig, ServerConnection};

use crate::tls::{Acceptor, ClientCerts, Connector, Options, Verify};

/// With no extensions, OpenSSL before 3.2 makes a version 1 certificate.
pub const V1: &str = "";
pub const LEAF: &str = "basicConstraints=CA:FALSE";
pub const CA: &str = "basicConstraints=critical,CA:TRUE";

pub struct Pki(tempfile::TempDir);

impl Pki {
    /// Starts with a root named `ca`.
    pub fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.issue("ca", "ca", "Root", CA);
        pki
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn openssl(&self, arguments: &str) {
        let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Makes `name.key`, unless it is there, and `name.crt`, which ends with the issuer's chain.
    pub fn issue(&self, name: &str, issuer: &str, common_name: &str, extensions: &str) {
        self.issue_with(name, issuer, common_name, extensions, "-days 30");
    }

    pub fn issue_with(&self, name: &str, issuer: &str, common_name: &str, extensions: &str, flags: &str) {
        if !self.path(&format!("{name}.key")).exists() {
            self.openssl(&format!("ecparam -name prime256v1 -genkey -out {name}.key"));
        }
        self.openssl(&format!("req -new -utf8 -key {name}.key -subj /O=Test/CN={common_name} -out request"));
        std::fs::write(self.path("extensions"), extensions.replace(' ', "\n")).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        let (signer, chain) = if name == issuer {
            (format!("-signkey {name}.key"), Vec::new())
        } else {
            (format!("-CA {issuer}.crt -CAkey {issuer}.key -set_serial 7"), self.read(&format!("{issuer}.crt")))
        };
        self.openssl(&format!("x509 -req -in request {signer} {extensions} {flags} -out new"));
        std::fs::write(self.path(&format!("{name}.crt")), [self.read("new"), chain].concat()).unwrap();
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.path(file)).unwrap()
    }

    pub fn der(&self, name: &str) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(&self.read(&format!("{name}.crt"))).unwrap()
    }

    pub fn trusting(&self, root: &str) -> Options {
        Options { ca_file: Some(self.path(&format!("{root}.crt"))), ..Options::default() }
    }

    pub fn presenting(&self, name: &str, root: &str) -> Options {
        let file = |extension| Some(self.path(&format!("{name}.{extension}")));
        Options { cert_file: file("crt"), key_file: file("key"), ..self.trusting(root) }
    }

    /// The server presents `name` to a client that trusts `root` and dials `host`.
    pub fn check_server(&self, name: &str, root: &str, host: &str, verify: Verify) -> Result<(), Error> {
        let server = Acceptor::new(&self.presenting(name, root), ClientCerts::NotAsked).unwrap();
        let client = Connector::new(&self.trusting(root), verify).unwrap();
        handshake(client.config(), server.config(), host).map(drop)
    }

    /// The client presents `name` to a server that trusts `root`.
    pub fn check_client(&self, name: &str, root: &str) -> Result<(), Error> {
        let server = Acceptor::new(&self.presenting("ca", root), ClientCerts::Required).unwrap();
        let client = Connector::new(&self.presenting(name, root), Verify::None).unwrap();
        handshake(client.config(), server.config(), "db").map(drop)
    }
}

/// Gives the server's end, or the first error at either.
pub fn handshake(client: Arc<ClientConfig>, server: Arc<ServerConfig>, host: &str) -> Result<Connection, Error> {
    let mut client = Connection::from(ClientConnection::new(client, host.to_owned().try_into().unwrap())?);
    let mut server = Connection::from(ServerConnection::new(server)?);
    while client.is_handshaking() || server.is_handshaking() {
        deliver(&mut client, &mut server)?;
        deliver(&mut server, &mut client)?;
    }
    Ok(server)
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), Error> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut rest = bytes.as_slice();
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}
