//! The hooks through which rustls asks about a peer's certificate and handshake signature.

use rustls::ProtocolVersion::{self, TLSv1_2, TLSv1_3};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::certificate::{Certificate, Purpose};
use super::chain::Trust;
use super::signature::{ALGORITHMS, Method};
use super::{ClientCerts, Verify, hostname, pss};

type Signed = Result<HandshakeSignatureValid, Error>;

#[derive(Debug)]
pub struct ServerVerifier {
    pub trust: Trust,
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
            let leaf = Certificate::parse(leaf)?;
            let scope = self.trust.verify(&leaf, intermediates, Purpose::Server, now)?;
            if self.verify == Verify::Full && !hostname::matches(&leaf, host, scope) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        check_signature(message, leaf, by, TLSv1_2)
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        check_signature(message, leaf, by, TLSv1_3)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        schemes()
    }
}

#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    subjects: Vec<DistinguishedName>,
    client_certs: ClientCerts,
}

impl ClientVerifier {
    pub fn new(trust: Trust, client_certs: ClientCerts) -> Self {
        Self { subjects: trust.subjects(), trust, client_certs }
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
        self.trust.verify(&Certificate::parse(leaf)?, intermediates, Purpose::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        check_signature(message, leaf, by, TLSv1_2)
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer<'_>, by: &DigitallySignedStruct) -> Signed {
        check_signature(message, leaf, by, TLSv1_3)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        schemes()
    }
}

/// The stock check cannot read a version 1 certificate or an RSA-PSS key.
fn check_signature(message: &[u8], leaf: &[u8], by: &DigitallySignedStruct, version: ProtocolVersion) -> Signed {
    Method::of_handshake(by.scheme, version)?.verify(Certificate::parse(leaf)?.key(), message, by.signature())?;
    Ok(HandshakeSignatureValid::assertion())
}

fn schemes() -> Vec<SignatureScheme> {
    ALGORITHMS.supported_schemes().into_iter().chain(pss::HASHES.iter().map(pss::Hash::pss_key_scheme)).collect()
}
