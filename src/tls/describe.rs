//! Connections and handshake failures in words, for logs and the console.

use std::io;

use rustls::{CertificateError, CommonState, ProtocolVersion, SupportedCipherSuite};

/// Such as `TLSv1.3/TLS_AES_256_GCM_SHA384`. Empty until these have been agreed.
pub fn describe(connection: &CommonState) -> String {
    let Some(suite) = connection.negotiated_cipher_suite() else { return String::new() };
    let version = if suite.version().version == ProtocolVersion::TLSv1_3 { "TLSv1.3" } else { "TLSv1.2" };
    format!("{version}/{}", suite_name(suite))
}

/// Why a handshake failed. A refused certificate gets the phrase that OpenSSL's users search for.
pub fn explain(error: &io::Error) -> String {
    let Some(rustls::Error::InvalidCertificate(problem)) = error.get_ref().and_then(|inner| inner.downcast_ref())
    else {
        return error.to_string();
    };
    let reason = match problem {
        CertificateError::UnknownIssuer => "it does not lead to a trusted CA that is still valid".to_owned(),
        CertificateError::NotValidForName => "it is for another host name".to_owned(),
        CertificateError::Expired => "it has expired".to_owned(),
        CertificateError::NotValidYet => "it is not valid yet".to_owned(),
        other => other.to_string(),
    };
    format!("certificate verify failed: {reason}")
}

/// The IANA name.
pub(super) fn suite_name(suite: SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or("unknown").replacen("TLS13_", "TLS_", 1)
}
