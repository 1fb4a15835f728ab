//! Reading certificates and keys from PEM files.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};

use super::certificate::Certificate;
use super::options::Side;
use super::{Options, TlsError};

/// Our own certificate chain and its key, if they are set.
pub fn identity(options: &Options, side: Side) -> Result<Option<CertifiedKey>, TlsError> {
    let (cert_file, key_file) = match (&options.cert_file, &options.key_file) {
        (None, None) => return Ok(None),
        (Some(_), None) => return Err(side.error("tls_key_file", "must be set along with the certificate")),
        (None, Some(_)) => return Err(side.error("tls_cert_file", "must be set along with the key")),
        (Some(cert_file), Some(key_file)) => (cert_file, key_file),
    };
    let chain = certificates(cert_file).map_err(|problem| side.error("tls_cert_file", problem))?;
    let key = private_key(key_file).map_err(|problem| side.error("tls_key_file", problem))?;

    // rustls would make this check itself, but cannot read a version 1 certificate.
    let leaf = chain.first().and_then(|der| Certificate::parse(der));
    let leaf = leaf
        .ok_or_else(|| side.error("tls_cert_file", format!("{} holds a malformed certificate", cert_file.display())))?;
    if key.public_key().is_some_and(|public| *public != *leaf.public_key_info) {
        let problem =
            format!("{} is not the key of the first certificate in {}", key_file.display(), cert_file.display());
        return Err(side.error("tls_key_file", problem));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// The certificates to trust: those in `ca_file`, or the system's.
pub fn roots(ca_file: Option<&Path>, side: Side) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match ca_file {
        Some(path) if path != Path::new("system") => certificates(path),
        _ => system_roots(),
    }
    .map_err(|problem| side.error("tls_ca_file", problem))
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>, String> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let cause = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(format!("the system has no root certificates{cause}; install them, or name a file"));
    }
    Ok(found.certs)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(format!("{} holds no PEM certificate", path.display())),
        Ok(certificates) => Ok(certificates),
        Err(_) => Err(format!("{} is not valid PEM", path.display())),
    }
}

fn private_key(path: &Path) -> Result<Arc<dyn SigningKey>, String> {
    // The parser's own errors can quote the file, so they are not passed on.
    let key = PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| format!("{} holds no unencrypted PKCS#1, PKCS#8 or SEC1 key in PEM form", path.display()))?;
    any_supported_type(&key).map_err(|_| {
        format!("the key in {} is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519", path.display())
    })
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let text = std::fs::read(path).map_err(|error| format!("could not read {}: {error}", path.display()))?;
    // The PEM parser does not see a marker that follows a byte-order mark or indentation.
    let lines = text.split(|&b| b == b'\n').map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii());
    Ok(lines.collect::<Vec<_>>().join(&b'\n'))
}
