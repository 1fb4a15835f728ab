//! Whether a peer's certificate leads to one that the operator trusts.
//!
//! webpki decides, except for three kinds of leaf that it refuses on sight although libpq accepts
//! them and PostgreSQL's manual shows how to make them: one of version 1, one marked as a CA, and a
//! self-signed one that is itself in the CA file.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, DistinguishedName, OtherError};
use webpki::{EndEntityCert, KeyUsage};

use super::certificate::Certificate;

/// Bounds the signature checks that a peer can make us do.
const MAX_INTERMEDIATES: usize = 8;

type Algorithms<'a> = &'a [&'a dyn SignatureVerificationAlgorithm];

#[derive(Clone, Copy)]
pub enum Purpose {
    Server,
    Client,
}

/// Whether a CA on the path limits the names that it may vouch for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    AnyName,
    Constrained,
}

#[derive(Debug)]
pub struct Roots(pub Vec<CertificateDer<'static>>);

impl Roots {
    pub fn subjects(&self) -> Vec<DistinguishedName> {
        parse_all(&self.0).map(|(_, root)| DistinguishedName::in_sequence(root.subject)).collect()
    }

    pub fn verify(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
        algorithms: Algorithms<'_>,
    ) -> Result<Scope, CertificateError> {
        let leaf = Certificate::parse(der).ok_or(CertificateError::BadEncoding)?;
        usable(&leaf, purpose, now)?;
        if leaf.subject == leaf.issuer && self.0.iter().any(|root| **root == **der) {
            return Ok(Scope::AnyName);
        }

        // webpki would take any trusted certificate for a CA, even an expired one or a server's own.
        let authorities = parse_all(&self.0).filter(|(_, root)| {
            root.extensions.is_ca.unwrap_or(root.subject == root.issuer)
                && !root.extensions.may_not_sign_certificates
                && in_date(root, now).is_ok()
        });
        if leaf.is_v1 || leaf.extensions.is_ca == Some(true) {
            let authorities: Vec<_> = authorities.map(|(_, root)| root).collect();
            return walk(leaf, intermediates, &authorities, purpose, now, algorithms);
        }

        let anchors: Vec<_> = authorities.filter_map(|(der, _)| webpki::anchor_from_trusted_cert(der).ok()).collect();
        let usage = match purpose {
            Purpose::Server => KeyUsage::server_auth(),
            Purpose::Client => KeyUsage::client_auth(),
        };
        let leaf = EndEntityCert::try_from(der).map_err(refusal)?;
        let path =
            leaf.verify_for_usage(algorithms, &anchors, intermediates, now, usage, None, None).map_err(refusal)?;
        let constrained = path.anchor().name_constraints.is_some()
            || path
                .intermediate_certificates()
                .any(|ca| Certificate::parse(&ca.der()).is_none_or(|ca| ca.extensions.constrains_names));
        Ok(if constrained { Scope::Constrained } else { Scope::AnyName })
    }
}

/// Climbs from a leaf that webpki refuses to a root. Name constraints are not evaluated, so a CA
/// that has any is not used.
fn walk<'a>(
    mut child: Certificate<'a>,
    intermediates: &'a [CertificateDer<'_>],
    roots: &[Certificate<'_>],
    purpose: Purpose,
    now: UnixTime,
    algorithms: Algorithms<'_>,
) -> Result<Scope, CertificateError> {
    let mut unused: Vec<_> = parse_all(intermediates)
        .take(MAX_INTERMEDIATES)
        .map(|(_, ca)| ca)
        .filter(|ca| ca.extensions.is_ca == Some(true) && !ca.extensions.may_not_sign_certificates)
        .collect();
    let mut climbed = 0;
    loop {
        let is_parent = |ca: &Certificate<'_>| {
            !ca.extensions.constrains_names
                && ca.extensions.max_intermediates.is_none_or(|limit| climbed <= limit)
                && usable(ca, purpose, now).is_ok()
                && ca.issued(&child, algorithms)
        };
        if roots.iter().any(is_parent) {
            return Ok(Scope::AnyName);
        }
        let parent = unused.iter().position(is_parent).ok_or(CertificateError::UnknownIssuer)?;
        child = unused.swap_remove(parent);
        climbed += 1;
    }
}

fn usable(certificate: &Certificate<'_>, purpose: Purpose, now: UnixTime) -> Result<(), CertificateError> {
    let id: &[u8] = match purpose {
        Purpose::Server => &[0x2b, 6, 1, 5, 5, 7, 3, 1],
        Purpose::Client => &[0x2b, 6, 1, 5, 5, 7, 3, 2],
    };
    if certificate.extensions.has_unknown_critical {
        return Err(CertificateError::UnhandledCriticalExtension);
    }
    if certificate.extensions.purposes.as_ref().is_some_and(|purposes| !purposes.contains(&id)) {
        return Err(CertificateError::InvalidPurpose);
    }
    in_date(certificate, now)
}

fn in_date(certificate: &Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    if now < certificate.not_before {
        Err(CertificateError::NotValidYet)
    } else if now > certificate.not_after {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

fn parse_all<'a>(list: &'a [CertificateDer<'a>]) -> impl Iterator<Item = (&'a CertificateDer<'a>, Certificate<'a>)> {
    list.iter().filter_map(|der| Some((der, Certificate::parse(der)?)))
}

/// The variant decides which alert the peer is sent.
fn refusal(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}
