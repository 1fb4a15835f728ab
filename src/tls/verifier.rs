//! The hooks through which rustls asks about a peer's certificate and handshake signature.

use std::sync::LazyLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::certificate::Certificate;
use super::chain::{Purpose, Roots};
use super::{ClientCerts, Verify, hostname, policy};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| policy::provider().signature_verification_algorithms);

type Signed = Result<HandshakeSignatureValid, Error>;

#[derive(Debug)]
pub struct ServerVerifier {
    pub roots: Roots,
    pub verify: Verify,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify != Verify::None {
            let scope = self.roots.verify(leaf, intermediates, Purpose::Server, now, ALGORITHMS.all)?;
            if self.verify == Verify::Full && !hostname::matches(&parse(leaf)?, host, scope) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        tls12_signature(message, leaf, by)
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        tls13_signature(message, leaf, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

#[derive(Debug)]
pub struct ClientVerifier {
    roots: Roots,
    subjects: Vec<DistinguishedName>,
    client_certs: ClientCerts,
}

impl ClientVerifier {
    pub fn new(roots: Roots, client_certs: ClientCerts) -> Self {
        Self { subjects: roots.subjects(), roots, client_certs }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.client_certs == ClientCerts::Required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.roots.verify(leaf, intermediates, Purpose::Client, now, ALGORITHMS.all)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        tls12_signature(message, leaf, by)
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        tls13_signature(message, leaf, by)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

/// Checked against the bare key, since the stock check cannot read a version 1 certificate.
fn tls13_signature(message: &[u8], leaf: &[u8], by: &DigitallySignedStruct) -> Signed {
    verify_tls13_signature_with_raw_key(message, &parse(leaf)?.public_key_info.into(), by, &ALGORITHMS)
}

/// In TLS 1.2 a scheme does not fix the curve, so it can stand for several algorithms.
fn tls12_signature(message: &[u8], leaf: &[u8], by: &DigitallySignedStruct) -> Signed {
    let leaf = parse(leaf)?;
    let valid = ALGORITHMS
        .mapping
        .iter()
        .any(|(scheme, algorithms)| *scheme == by.scheme && leaf.signed(message, by.signature(), algorithms));
    if valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
}

fn parse(der: &[u8]) -> Result<Certificate<'_>, CertificateError> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding)
}
