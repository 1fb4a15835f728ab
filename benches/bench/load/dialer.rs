//! Connects and logs in to a pooler, and makes sure that it really uses the TLS or SCRAM asked of it.

use std::net::Ipv4Addr;
use std::sync::Arc;

use rig::frontend::{packet, query, startup};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Stream, broken};
use super::scram::Scram;
use crate::Outcome;
use crate::poolers::Needs;
use crate::stage::{Stage, USER};

const SSL_REQUEST: u32 = 80_877_103;

pub struct Dialer {
    port: u16,
    needs: Needs,
    tls: Option<TlsConnector>,
    scram: Scram,
}

/// The schema on a client's `search_path`.
pub fn tenant(client: usize) -> String {
    format!("tenant_{client}")
}

impl Dialer {
    pub fn new(stage: &Stage, port: u16, needs: Needs) -> Dialer {
        Dialer { port, needs, tls: needs.tls.then(|| trusting(&stage.certificate)), scram: Scram::default() }
    }

    pub async fn login(&self, client: usize) -> Outcome<Connection> {
        let mut connection = Connection::new(self.connect().await.map_err(broken)?);
        let (database, tenant) = (self.needs.database(client), tenant(client));
        let mut parameters = vec![("user", USER), ("database", &database), ("application_name", "bench")];
        parameters.extend(self.needs.search_path.then_some(("search_path", tenant.as_str())));
        connection.send(&startup(&parameters)).await?;
        if self.needs.scram {
            self.scram.prove(&mut connection).await?;
        }
        connection.read_until(b'Z').await?;
        if self.needs.tls && client == 0 {
            connection.ask(&query("select ssl from pg_stat_ssl where pid = pg_backend_pid()")).await?.is("t")?;
        }
        Ok(connection)
    }

    async fn connect(&self) -> std::io::Result<Box<dyn Stream>> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        socket.write_all(&packet(SSL_REQUEST, &[])).await?;
        if socket.read_u8().await? != b'S' {
            return Err(std::io::Error::other("TLS was refused"));
        }
        Ok(Box::new(tls.connect(ServerName::try_from("localhost").expect("a host name"), socket).await?))
    }
}

fn trusting(certificate: &str) -> TlsConnector {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(certificate.as_bytes()).expect("PEM")).expect("a certificate");
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().expect("TLS versions");
    TlsConnector::from(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}
