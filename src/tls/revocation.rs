//! Certificate revocation lists. As in PostgreSQL and libpq, once there are any, every authority of a
//! chain must have a current one.

use std::collections::HashSet;

use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use x509_parser::prelude::{
    CertificateRevocationList, DistributionPointName, FromDer, GeneralName, ParsedExtension, X509Extension,
};

use super::certificate::Certificate;
use super::describe::reason;
use super::signature::Method;

#[derive(Debug)]
pub struct RevocationList {
    issuer: Vec<u8>,
    this_update: i64,
    next_update: Option<i64>,
    coverage: Coverage,
    serials: HashSet<Vec<u8>>,
    method: Method,
    signed: Vec<u8>,
    signature: Vec<u8>,
}

/// Which of its issuer's certificates a list speaks for.
#[derive(Debug, Default)]
struct Coverage {
    only_leaves: bool,
    only_authorities: bool,
    /// Only those that name one of these distribution points.
    points: Option<Vec<String>>,
}

impl RevocationList {
    /// The error completes the words "a revocation list that ...".
    pub fn parse(der: &[u8]) -> Result<Self, String> {
        let (_, list) = CertificateRevocationList::from_der(der).map_err(|_| "is malformed")?;
        let method = Method::named(&list.signature_algorithm)
            .map_err(|problem| format!("cannot be checked: {}", reason(&problem)))?;
        let entry_extensions = list.iter_revoked_certificates().flat_map(|entry| entry.extensions());
        let coverage = Coverage::of(list.extensions().iter().chain(entry_extensions))
            .ok_or("is a delta, an indirect list or one for only some reasons; use the authority's full list")?;
        Ok(Self {
            issuer: list.issuer().as_raw().to_vec(),
            this_update: list.last_update().timestamp(),
            next_update: list.next_update().map(|time| time.timestamp()),
            coverage,
            serials: list.iter_revoked_certificates().map(|entry| entry.raw_serial().to_vec()).collect(),
            method,
            signed: list.tbs_cert_list.as_ref().to_vec(),
            signature: list.signature_value.data.to_vec(),
        })
    }

    /// Differs between any two lists.
    pub fn signature(&self) -> &[u8] {
        &self.signature
    }

    fn speaks_for(&self, certificate: &Certificate<'_>, issuer: &Certificate<'_>) -> bool {
        self.issuer == certificate.issuer()
            && self.coverage.includes(certificate)
            && issuer.may_sign_revocation_lists()
            && self.method.verify(issuer.key(), &self.signed, &self.signature).is_ok()
    }

    fn is_current(&self, now: UnixTime) -> bool {
        (self.this_update..=self.next_update.unwrap_or(i64::MAX)).contains(&now.as_secs().cast_signed())
    }
}

impl Coverage {
    /// `None` if a certificate that the list covers could be revoked and yet not be on it.
    fn of<'a>(extensions: impl Iterator<Item = &'a X509Extension<'a>>) -> Option<Self> {
        let mut coverage = Self::default();
        for extension in extensions {
            match extension.parsed_extension() {
                ParsedExtension::IssuingDistributionPoint(scope) => {
                    if scope.indirect_crl || scope.only_contains_attribute_certs || scope.only_some_reasons.is_some() {
                        return None;
                    }
                    coverage.only_leaves = scope.only_contains_user_certs;
                    coverage.only_authorities = scope.only_contains_ca_certs;
                    coverage.points = scope.distribution_point.as_ref().map(names);
                }
                _ if extension.critical => return None,
                _ => {}
            }
        }
        Some(coverage)
    }

    fn includes(&self, certificate: &Certificate<'_>) -> bool {
        let is_left_out = if certificate.is_ca() { self.only_leaves } else { self.only_authorities };
        let is_named = |points: &Vec<String>| {
            certificate.distribution_points().flat_map(names).any(|point| points.contains(&point))
        };
        !is_left_out && self.points.as_ref().is_none_or(is_named)
    }
}

fn names(point: &DistributionPointName<'_>) -> Vec<String> {
    match point {
        DistributionPointName::FullName(names) => names.iter().map(GeneralName::to_string).collect(),
        DistributionPointName::NameRelativeToCRLIssuer(_) => Vec::new(),
    }
}

/// Passes if there are no lists at all, or if `issuer` has a current one and none of those has the certificate.
pub fn check(
    lists: &[RevocationList],
    certificate: &Certificate<'_>,
    issuer: &Certificate<'_>,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let own = lists.iter().filter(|list| list.speaks_for(certificate, issuer));
    let (current, outdated): (Vec<_>, Vec<_>) = own.partition(|list| list.is_current(now));
    if current.iter().any(|list| list.serials.contains(certificate.serial())) {
        Err(CertificateError::Revoked)
    } else if lists.is_empty() || !current.is_empty() {
        Ok(())
    } else if outdated.is_empty() {
        Err(CertificateError::UnknownRevocationStatus)
    } else {
        Err(CertificateError::ExpiredRevocationList)
    }
}
