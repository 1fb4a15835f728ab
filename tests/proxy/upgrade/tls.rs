//! TLS on both sides of a proxy, for clients that know none.

use std::io;
use std::sync::{Arc, LazyLock};

use rig::frontend::ssl_request;
use rig::{Cluster, Setup};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsConnector;

use crate::access::certificates::{path, read};

static SECURE: LazyLock<Arc<Cluster>> = LazyLock::new(|| {
    let cluster = Cluster::start();
    cluster.write_private("server.crt", read("server.crt"));
    cluster.write_private("server.key", read("server.key"));
    cluster.append_settings("ssl = on");
    cluster.restart();
    cluster
});

/// Plain clients are still admitted, so that the console needs no [`Encryptor`].
pub fn secure(setup: Setup) -> Setup {
    let setup = setup.on(&SECURE).set("server_tls_sslmode", "require").set("client_tls_sslmode", "allow");
    setup.set("client_tls_cert_file", path("server.crt")).set("client_tls_key_file", path("server.key"))
}

/// Carries each plain connection to its port over a TLS connection to the proxy.
pub struct Encryptor {
    port: u16,
    _stop: oneshot::Sender<()>,
}

impl Encryptor {
    pub fn to(target: u16) -> Encryptor {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(path("ca.crt")).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        let connector = TlsConnector::from(Arc::new(config));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, (stop, stopped)) = (listener.local_addr().unwrap().port(), oneshot::channel());
        runtime.spawn(async move {
            while let Ok((plain, _)) = listener.accept().await {
                tokio::spawn(carry(plain, target, connector.clone()));
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Encryptor { port, _stop: stop }
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

async fn carry(mut plain: TcpStream, target: u16, connector: TlsConnector) -> io::Result<()> {
    let mut stream = TcpStream::connect(("127.0.0.1", target)).await?;
    plain.set_nodelay(true)?;
    stream.set_nodelay(true)?;
    stream.write_all(&ssl_request()).await?;
    assert_eq!(stream.read_u8().await?, b'S');
    let mut secure = connector.connect(ServerName::try_from("127.0.0.1").unwrap(), stream).await?;
    copy_bidirectional(&mut plain, &mut secure).await.map(drop)
}
