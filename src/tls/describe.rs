//! Connections and handshake failures in words, for logs and the console.

use std::io;
use std::sync::Arc;

use rustls::{
    AlertDescription, CertificateError, CommonState, Error, OtherError, PeerIncompatible, PeerMisbehaved,
    ProtocolVersion, SupportedCipherSuite,
};

use super::signature::SUPPORTED_KEYS;

/// Such as `TLSv1.3/TLS_AES_256_GCM_SHA384`. Empty until these have been agreed.
pub fn describe(connection: &CommonState) -> String {
    let Some(suite) = connection.negotiated_cipher_suite() else { return String::new() };
    let version = if suite.version().version == ProtocolVersion::TLSv1_3 { "TLSv1.3" } else { "TLSv1.2" };
    format!("{version}/{}", suite_name(suite))
}

/// Why a handshake failed. A refused certificate gets the phrase that OpenSSL's users search for.
pub fn explain(error: &io::Error) -> String {
    use {AlertDescription as Alert, PeerIncompatible as Lack};
    let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else { return error.to_string() };
    let problem = match error {
        Error::InvalidCertificate(problem) => return format!("certificate verify failed: {}", reason(problem)),
        Error::NoCertificatesPresented => "the peer sent no certificate",
        Error::AlertReceived(Alert::UnknownCA) => "the peer does not trust the authority of our certificate",
        Error::AlertReceived(Alert::CertificateRevoked) => "the peer finds our certificate revoked",
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the peer finds our certificate, or a revocation list, expired"
        }
        Error::AlertReceived(Alert::CertificateRequired) => "the peer asks for a certificate",
        Error::AlertReceived(Alert::BadCertificate | Alert::UnsupportedCertificate | Alert::CertificateUnknown) => {
            "the peer refuses our certificate"
        }
        Error::AlertReceived(Alert::ProtocolVersion)
        | Error::PeerIncompatible(
            Lack::ServerDoesNotSupportTls12Or13
            | Lack::ServerTlsVersionIsDisabledByOurConfig
            | Lack::SupportedVersionsExtensionRequired
            | Lack::Tls12NotOffered
            | Lack::Tls12NotOfferedOrEnabled,
        ) => "the two sides allow no version of TLS in common",
        Error::AlertReceived(Alert::HandshakeFailure | Alert::InsufficientSecurity)
        | Error::PeerIncompatible(_)
        | Error::PeerMisbehaved(PeerMisbehaved::SignedKxWithWrongAlgorithm) => &nothing_in_common(),
        // All that rustls says when our own key is of no use in TLS 1.2.
        Error::General(message) if message == "incompatible signing key" => &nothing_in_common(),
        other => return other.to_string(),
    };
    format!("TLS handshake failed: {problem}")
}

fn nothing_in_common() -> String {
    format!(
        "the two sides have no cipher suite, curve or type of key in common; \
         a key must be {SUPPORTED_KEYS}, and an RSA-PSS key needs TLS 1.3"
    )
}

/// What is wrong with a certificate.
pub(super) fn reason(problem: &CertificateError) -> String {
    let words = match problem {
        CertificateError::UnknownIssuer => "it does not lead to a trusted CA",
        CertificateError::NotValidForName => "it is for another host name",
        CertificateError::Expired => "it has expired",
        CertificateError::NotValidYet => "it is not valid yet",
        CertificateError::BadEncoding => "it is malformed",
        CertificateError::BadSignature => "the peer does not have its key",
        CertificateError::InvalidPurpose => "its key usage or extended key usage does not allow this use",
        CertificateError::UnhandledCriticalExtension => "it has a critical extension that is not supported",
        CertificateError::Revoked => "it, or an authority in its chain, is revoked",
        CertificateError::UnknownRevocationStatus => "there is no revocation list from an authority in its chain",
        CertificateError::ExpiredRevocationList => "the revocation list of an authority in its chain is out of date",
        CertificateError::Other(refusal) => return refusal.to_string(),
        other => return other.to_string(),
    };
    words.to_owned()
}

/// A reason for which rustls has no name.
pub(super) fn refusal(reason: impl Into<String>) -> CertificateError {
    CertificateError::Other(OtherError(Arc::new(io::Error::other(reason.into()))))
}

/// The IANA name.
pub(super) fn suite_name(suite: SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or("unknown").replacen("TLS13_", "TLS_", 1)
}
