//! What an X.509 certificate says and allows, by the rules that OpenSSL gives libpq and PostgreSQL.

use aws_lc_rs::digest;
use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use x509_parser::asn1_rs::{BmpString, Tag};
use x509_parser::prelude::{
    DistributionPointName, FromDer, GeneralName, KeyUsage, ParsedExtension, SubjectPublicKeyInfo, X509Certificate,
    X509Extension, X509Version,
};

use super::describe::refusal;
use super::signature::{self, Method};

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
        let attribute = self.0.subject().iter_common_name().next()?;
        let value = attribute.attr_value();
        let name = match value.tag() {
            Tag::T61String => value.data.iter().copied().map(char::from).collect(),
            Tag::BmpString => BmpString::try_from(value.clone()).ok()?.string(),
            _ => attribute.as_str().ok()?.to_owned(),
        };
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

    pub fn constrains_names(&self) -> bool {
        extension!(self, ParsedExtension::NameConstraints(_) => ()).is_some()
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
        // These accessors fail on a malformed or repeated extension, which must not pass for an absent one.
        let is_malformed = self.0.basic_constraints().is_err()
            || self.0.key_usage().is_err()
            || self.0.subject_alternative_name().is_err()
            || self.0.name_constraints().is_err();
        if is_malformed || (self.0.version() == X509Version::V1 && !extensions.is_empty()) {
            return Err(CertificateError::BadEncoding);
        }
        if extensions.iter().any(|extension| extension.critical && !is_understood(extension)) {
            return Err(CertificateError::UnhandledCriticalExtension);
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
