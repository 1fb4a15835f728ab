//! What an X.509 certificate says and allows, by the rules that OpenSSL gives libpq and PostgreSQL.

use std::collections::HashSet;

use aws_lc_rs::digest;
use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use x509_parser::asn1_rs::{Oid, oid};
use x509_parser::prelude::{
    DistributionPointName, FromDer, GeneralName, KeyUsage, NameConstraints, ParsedExtension, SubjectPublicKeyInfo,
    X509Certificate, X509Extension, X509Name, X509Version,
};

use super::constraints;
use super::describe::refusal;
use super::name;
use super::signature::{self, Method};

/// Marks a certificate that a user, not an authority, has issued: RFC 3820.
const PROXY_CERT_INFO: Oid<'static> = oid!(1.3.6.1.5.5.7.1.14);
/// The address blocks and AS numbers of RFC 3779, which would have to lie within those of each authority.
const ROUTING_RESOURCES: [Oid<'static>; 2] = [oid!(1.3.6.1.5.5.7.1.7), oid!(1.3.6.1.5.5.7.1.8)];

/// The first parsed extension of a certificate that fits a pattern.
macro_rules! extension {
    ($certificate:expr, $pattern:pat => $value:expr) => {
        $certificate.0.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            $pattern => Some($value),
            _ => None,
        })
    };
}

/// The end of the connection that a certificate stands for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Server,
    Client,
}

pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, CertificateError> {
        match X509Certificate::from_der(der) {
            Ok(([], certificate)) => Ok(Self(certificate)),
            _ => Err(CertificateError::BadEncoding),
        }
    }

    pub fn der(&self) -> &'a [u8] {
        self.0.as_raw()
    }

    pub fn subject(&self) -> &'a [u8] {
        self.0.tbs_certificate.subject.as_raw()
    }

    pub fn subject_name(&self) -> &X509Name<'a> {
        &self.0.tbs_certificate.subject
    }

    pub fn issuer(&self) -> &'a [u8] {
        self.0.tbs_certificate.issuer.as_raw()
    }

    pub fn serial(&self) -> &'a [u8] {
        self.0.tbs_certificate.raw_serial()
    }

    pub fn key(&self) -> &SubjectPublicKeyInfo<'a> {
        &self.0.tbs_certificate.subject_pki
    }

    /// The subject's first common name, which is the one that PostgreSQL uses.
    pub fn common_name(&self) -> Option<String> {
        let name = name::text(self.0.subject().iter_common_name().next()?)?;
        // A NUL could make a name pass for a shorter one.
        Some(name).filter(|name| !name.contains('\0'))
    }

    pub fn alternative_names(&self) -> &[GeneralName<'a>] {
        extension!(self, ParsedExtension::SubjectAlternativeName(names) => &names.general_names[..]).unwrap_or_default()
    }

    /// Where it says that its revocation lists are published.
    pub fn distribution_points(&self) -> impl Iterator<Item = &DistributionPointName<'a>> {
        let points = extension!(self, ParsedExtension::CRLDistributionPoints(list) => &list.points);
        points.into_iter().flatten().filter_map(|point| point.distribution_point.as_ref())
    }

    pub fn is_ca(&self) -> bool {
        self.0.is_ca()
    }

    pub fn name_constraints(&self) -> Option<&NameConstraints<'a>> {
        extension!(self, ParsedExtension::NameConstraints(constraints) => constraints)
    }

    pub fn may_sign_revocation_lists(&self) -> bool {
        self.key_usage().is_none_or(KeyUsage::crl_sign)
    }

    /// Whether it is a root. Its signature is not checked, since that proves nothing.
    pub fn is_self_signed(&self) -> bool {
        let own = extension!(self, ParsedExtension::SubjectKeyIdentifier(id) => id);
        let signer = extension!(self, ParsedExtension::AuthorityKeyIdentifier(id) => id.key_identifier.as_ref());
        self.subject() == self.issuer() && own.zip(signer.flatten()).is_none_or(|(own, signer)| own == signer)
    }

    /// Whether all that its authority key identifier says is true of `issuer`.
    pub fn identifies(&self, issuer: &Certificate<'_>) -> bool {
        let Some(wanted) = extension!(self, ParsedExtension::AuthorityKeyIdentifier(id) => id) else { return true };
        let key = extension!(issuer, ParsedExtension::SubjectKeyIdentifier(id) => id);
        let issuers_issuer = wanted.authority_cert_issuer.iter().flatten().find_map(|name| match name {
            GeneralName::DirectoryName(name) => Some(name),
            _ => None,
        });
        wanted.key_identifier.as_ref().zip(key).is_none_or(|(wanted, key)| wanted.0 == key.0)
            && wanted.authority_cert_serial.is_none_or(|serial| serial == issuer.serial())
            && issuers_issuer.is_none_or(|wanted| name::canonical(wanted) == name::canonical(issuer.0.issuer()))
    }

    pub fn check_signed_by(&self, issuer: &Certificate<'_>) -> Result<(), CertificateError> {
        let X509Certificate { tbs_certificate: body, signature_algorithm, signature_value, .. } = &self.0;
        if body.signature != *signature_algorithm || signature_value.unused_bits != 0 {
            return Err(CertificateError::BadEncoding);
        }
        Method::named(signature_algorithm)?.verify(issuer.key(), body.as_ref(), &signature_value.data)
    }

    /// Whether it may be the certificate of the peer itself.
    pub fn check_leaf(&self, purpose: Purpose, now: UnixTime) -> Result<(), CertificateError> {
        self.check(purpose, now)?;
        if self.0.extensions().iter().any(|extension| ROUTING_RESOURCES.contains(&extension.oid)) {
            return Err(refusal("it has RFC 3779 addresses or AS numbers, which are not supported"));
        }
        let key_fits = self.key_usage().is_none_or(|usage| {
            let may_encipher = matches!(purpose, Purpose::Server) && usage.key_encipherment();
            usage.digital_signature() || usage.key_agreement() || may_encipher
        });
        let type_fits = extension!(self, ParsedExtension::NSCertType(kind) => match purpose {
            Purpose::Server => kind.ssl_server(),
            Purpose::Client => kind.ssl_client(),
        });
        if key_fits && type_fits != Some(false) { Ok(()) } else { Err(CertificateError::InvalidPurpose) }
    }

    /// Whether it may issue certificates, with this many intermediates between it and the peer's.
    pub fn check_authority(&self, below: usize, purpose: Purpose, now: UnixTime) -> Result<(), CertificateError> {
        self.check(purpose, now)?;
        let constraints = extension!(self, ParsedExtension::BasicConstraints(constraints) => constraints);
        let is_authority = match constraints {
            Some(constraints) => constraints.ca,
            // Only a root may leave it unsaid.
            None => self.is_self_signed() && (self.0.version() == X509Version::V1 || self.key_usage().is_some()),
        };
        if !is_authority || !self.key_usage().is_none_or(KeyUsage::key_cert_sign) {
            return Err(refusal("it may not sign certificates"));
        }
        match constraints.and_then(|constraints| constraints.path_len_constraint) {
            Some(limit) if below > limit as usize => Err(refusal("it has more intermediates below it than it allows")),
            _ => Ok(()),
        }
    }

    /// What holds for every certificate of a chain.
    fn check(&self, purpose: Purpose, now: UnixTime) -> Result<(), CertificateError> {
        let extensions = self.0.extensions();
        // A malformed or repeated extension must not pass for an absent one.
        let mut known = extensions.iter().filter(|extension| !extension.parsed_extension().unsupported());
        let mut seen = HashSet::new();
        let is_malformed = known.any(|extension| is_malformed(extension) || !seen.insert(&extension.oid));
        if is_malformed || (self.0.version() == X509Version::V1 && !extensions.is_empty()) {
            return Err(CertificateError::BadEncoding);
        }
        if extensions.iter().any(|extension| extension.critical && !is_understood(extension)) {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
        if extensions.iter().any(|extension| extension.oid == PROXY_CERT_INFO) {
            return Err(refusal("it is an RFC 3820 proxy certificate"));
        }
        let purposes = self.0.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
        let is_allowed = purposes.is_none_or(|purposes| match purpose {
            Purpose::Server => purposes.value.server_auth,
            Purpose::Client => purposes.value.client_auth,
        });
        let (now, validity) = (now.as_secs().cast_signed(), self.0.validity());
        if !is_allowed {
            Err(CertificateError::InvalidPurpose)
        } else if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet)
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    fn key_usage(&self) -> Option<&KeyUsage> {
        extension!(self, ParsedExtension::KeyUsage(usage) => usage)
    }
}

fn is_malformed(extension: &X509Extension<'_>) -> bool {
    match extension.parsed_extension() {
        ParsedExtension::ParseError { .. } => true,
        ParsedExtension::NameConstraints(lists) => !constraints::is_fully_read(lists, extension.value),
        _ => false,
    }
}

/// Policies bind only a verifier that asks for one, which neither libpq nor PostgreSQL does.
fn is_understood(extension: &X509Extension<'_>) -> bool {
    use ParsedExtension::*;
    matches!(
        extension.parsed_extension(),
        BasicConstraints(_)
            | KeyUsage(_)
            | ExtendedKeyUsage(_)
            | NSCertType(_)
            | SubjectAlternativeName(_)
            | NameConstraints(_)
            | CRLDistributionPoints(_)
            | CertificatePolicies(_)
            | PolicyConstraints(_)
            | PolicyMappings(_)
            | InhibitAnyPolicy(_)
    )
}

/// The name that the `cert` method compares with the user's.
pub fn common_name(der: &[u8]) -> Option<String> {
    Certificate::parse(der).ok()?.common_name()
}

/// The `tls-server-end-point` data of RFC 5929: the certificate under its own signature's hash, but
/// SHA-256 in place of MD5 and SHA-1. Ed25519 has none.
pub fn end_point_hash(der: &[u8]) -> Option<Vec<u8>> {
    let hash = signature::binding_hash(&Certificate::parse(der).ok()?.0.signature_algorithm)?;
    Some(digest::digest(hash, der).as_ref().to_vec())
}
