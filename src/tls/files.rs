//! Reading certificates, keys and revocation lists from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::certificate::Certificate;
use super::options::{SYSTEM_ROOTS, Side};
use super::pss::PssKey;
use super::revocation::RevocationList;
use super::signature::SUPPORTED_KEYS;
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
    let leaf = chain.first().and_then(|der| Certificate::parse(der).ok());
    let leaf = leaf
        .ok_or_else(|| side.error("tls_cert_file", format!("{} holds a malformed certificate", cert_file.display())))?;
    let is_leafs = |public: &[u8]| {
        SubjectPublicKeyInfo::from_der(public)
            .is_ok_and(|(_, own)| own.subject_public_key == leaf.key().subject_public_key)
    };
    if key.public_key().is_some_and(|public| !is_leafs(&public)) {
        let problem =
            format!("{} is not the key of the first certificate in {}", key_file.display(), cert_file.display());
        return Err(side.error("tls_key_file", problem));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// The certificates to trust: those in `ca_file`, or the system's.
pub fn roots(ca_file: Option<&Path>, side: Side) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match ca_file {
        Some(path) if path != Path::new(SYSTEM_ROOTS) => certificates(path),
        _ => system_roots(),
    }
    .map_err(|problem| side.error("tls_ca_file", problem))
}

/// The lists in `crl_file` and `crl_dir`. A setting that yields none is an error: it would check nothing.
pub fn revocation_lists(options: &Options, side: Side) -> Result<Vec<RevocationList>, TlsError> {
    let mut all = Vec::new();
    if let Some(file) = &options.crl_file {
        all.extend(lists_in(file, std::slice::from_ref(file)).map_err(|problem| side.error("tls_crl_file", problem))?);
    }
    if let Some(folder) = &options.crl_dir {
        let lists = files_in(folder).and_then(|files| lists_in(folder, &files));
        all.extend(lists.map_err(|problem| side.error("tls_crl_dir", problem))?);
    }
    Ok(all)
}

/// Each file once, though `openssl rehash` has made links to it.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let list = || std::fs::read_dir(folder)?.map(|entry| entry?.path().canonicalize()).collect::<Result<Vec<_>, _>>();
    let mut files = list().map_err(|error| format!("could not read the files in {}: {error}", folder.display()))?;
    files.retain(|file| file.is_file());
    files.sort();
    files.dedup();
    Ok(files)
}

fn lists_in(place: &Path, files: &[PathBuf]) -> Result<Vec<RevocationList>, String> {
    let mut lists = Vec::new();
    for file in files {
        for der in pem_items::<CertificateRevocationListDer>(file)? {
            let unfit = |problem| format!("{} holds a revocation list that {problem}", file.display());
            lists.push(RevocationList::parse(&der).map_err(unfit)?);
        }
    }
    if lists.is_empty() { Err(format!("{} holds no PEM revocation list", place.display())) } else { Ok(lists) }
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
    let certificates = pem_items(path)?;
    if certificates.is_empty() { Err(format!("{} holds no PEM certificate", path.display())) } else { Ok(certificates) }
}

fn pem_items<T: PemObject>(path: &Path) -> Result<Vec<T>, String> {
    T::pem_slice_iter(&read(path)?)
        .collect::<Result<_, _>>()
        .map_err(|_| format!("{} is not valid PEM", path.display()))
}

fn private_key(path: &Path) -> Result<Arc<dyn SigningKey>, String> {
    // The parser's own errors can quote the file, so they are not passed on.
    let key = PrivateKeyDer::from_pem_slice(&read(path)?)
        .map_err(|_| format!("{} holds no unencrypted PKCS#1, PKCS#8 or SEC1 key in PEM form", path.display()))?;
    match PssKey::new(&key) {
        Some(key) => Ok(Arc::new(key)),
        None => any_supported_type(&key).map_err(|_| format!("the key in {} is not {SUPPORTED_KEYS}", path.display())),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let text = std::fs::read(path).map_err(|error| format!("could not read {}: {error}", path.display()))?;
    // The PEM parser does not see a marker that follows a byte-order mark or indentation.
    let lines = text.split(|&b| b == b'\n').map(|line| line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii());
    Ok(lines.collect::<Vec<_>>().join(&b'\n'))
}
