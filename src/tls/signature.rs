//! Checks a signature on a certificate, a revocation list or a handshake.

use std::sync::LazyLock;

use aws_lc_rs::digest;
use aws_lc_rs::signature::{RsaParameters, RsaPssSaltLength, VerificationAlgorithm};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs::default_provider};
use rustls::pki_types::SignatureVerificationAlgorithm;
use rustls::{CertificateError, ProtocolVersion, SignatureScheme};
use x509_parser::asn1_rs::{Any, FromDer, Oid};
use x509_parser::oid_registry::*;
use x509_parser::prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::describe::refusal;
use super::pss;

pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| default_provider().signature_verification_algorithms);

pub const SUPPORTED_KEYS: &str = "RSA or RSA-PSS of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";

/// How a signature was made.
#[derive(Debug)]
pub enum Method {
    /// One of these of rustls's, as the key's type decides.
    Listed(Vec<&'static dyn SignatureVerificationAlgorithm>),
    /// rustls lists no RSA-PSS key, and only one length of salt, which is not the one that OpenSSL 3.0 uses.
    Pss(RsaParameters),
}

impl Method {
    /// The method that a certificate or a revocation list names.
    pub fn named(id: &AlgorithmIdentifier<'_>) -> Result<Self, CertificateError> {
        let method = if id.algorithm == OID_PKCS1_RSASSAPSS {
            pss_parameters(id).and_then(|parameters| {
                let salt = RsaPssSaltLength::Custom(parameters.salt_length().try_into().ok()?);
                let hash = pss::HASHES.iter().find(|hash| hash.id == *parameters.hash_algorithm_oid())?;
                Some(Self::Pss(hash.verification.copy_with_pss_salt_length(salt)))
            })
        } else {
            let fitting = ALGORITHMS.all.iter().copied().filter(|known| is(id, &known.signature_alg_id()));
            Some(fitting.collect::<Vec<_>>()).filter(|list| !list.is_empty()).map(Self::Listed)
        };
        method.ok_or_else(|| {
            let name = x509_parser::objects::oid2sn(&id.algorithm, x509_parser::objects::oid_registry());
            let name = name.map_or_else(|_| id.algorithm.to_id_string(), str::to_owned);
            refusal(format!("it is signed with {name}; have it signed with SHA-256, SHA-384, SHA-512 or Ed25519"))
        })
    }

    /// The method of a handshake's signature. TLS 1.3 allows no PKCS#1 padding.
    pub fn of_handshake(scheme: SignatureScheme, version: ProtocolVersion) -> Result<Self, CertificateError> {
        if let Some(hash) = pss::HASHES.iter().find(|hash| hash.pss_key_scheme() == scheme) {
            return Ok(Self::Pss(hash.verification.copy_with_pss_salt_length(RsaPssSaltLength::Digest)));
        }
        let is_pkcs1 = matches!(
            scheme,
            SignatureScheme::RSA_PKCS1_SHA256 | SignatureScheme::RSA_PKCS1_SHA384 | SignatureScheme::RSA_PKCS1_SHA512
        );
        match (ALGORITHMS.mapping.iter().find(|(known, _)| *known == scheme), version) {
            // Here a scheme does not fix the curve.
            (Some((_, all)), ProtocolVersion::TLSv1_2) => Ok(Self::Listed(all.to_vec())),
            (Some((_, [first, ..])), _) if !is_pkcs1 => Ok(Self::Listed(vec![*first])),
            _ => Err(CertificateError::BadSignature),
        }
    }

    pub fn verify(
        &self,
        key: &SubjectPublicKeyInfo<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), CertificateError> {
        let is_valid = match self {
            Self::Pss(parameters) => parameters.verify_sig(key.raw, message, signature).is_ok(),
            Self::Listed(algorithms) => algorithms.iter().any(|algorithm| {
                is(&key.algorithm, &algorithm.public_key_alg_id())
                    && algorithm.verify_signature(&key.subject_public_key.data, message, signature).is_ok()
            }),
        };
        if is_valid {
            Ok(())
        } else if is_supported(key) {
            Err(CertificateError::BadSignature)
        } else {
            Err(refusal(format!("a key in its chain is not {SUPPORTED_KEYS}")))
        }
    }
}

fn is_supported(key: &SubjectPublicKeyInfo<'_>) -> bool {
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => (2048..=8192).contains(&rsa.key_size()),
        _ => pss::is_pss(key) || ALGORITHMS.all.iter().any(|known| is(&key.algorithm, &known.public_key_alg_id())),
    }
}

/// Compares with one of rustls's identifiers, which is an encoded OID followed by any parameters.
fn is(id: &AlgorithmIdentifier<'_>, known: &[u8]) -> bool {
    Oid::from_der(known).is_ok_and(|(rest, oid)| {
        let parameters = Any::from_der(rest).ok().map(|(_, parameters)| parameters);
        oid == id.algorithm && parameters == id.parameters
    })
}

pub fn pss_parameters<'a>(id: &AlgorithmIdentifier<'a>) -> Option<RsaSsaPssParams<'a>> {
    RsaSsaPssParams::try_from(id.parameters.as_ref()?).ok()
}

/// The hash for channel binding with a certificate that is signed in this way.
pub fn binding_hash(id: &AlgorithmIdentifier<'_>) -> Option<&'static digest::Algorithm> {
    const ECDSA_WITH_SHA1: Oid<'_> = x509_parser::asn1_rs::oid!(1.2.840.10045.4.1);
    let parameters = pss_parameters(id).filter(|_| id.algorithm == OID_PKCS1_RSASSAPSS);
    let name = parameters.as_ref().map_or(&id.algorithm, |parameters| parameters.hash_algorithm_oid());
    let hashes: [(&digest::Algorithm, &[Oid<'_>]); 5] = [
        (&digest::SHA256, &[OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, ECDSA_WITH_SHA1, OID_HASH_SHA1]),
        (&digest::SHA224, &[OID_PKCS1_SHA224WITHRSA, OID_SIG_ECDSA_WITH_SHA224]),
        (&digest::SHA256, &[OID_PKCS1_SHA256WITHRSA, OID_SIG_ECDSA_WITH_SHA256, OID_NIST_HASH_SHA256]),
        (&digest::SHA384, &[OID_PKCS1_SHA384WITHRSA, OID_SIG_ECDSA_WITH_SHA384, OID_NIST_HASH_SHA384]),
        (&digest::SHA512, &[OID_PKCS1_SHA512WITHRSA, OID_SIG_ECDSA_WITH_SHA512, OID_NIST_HASH_SHA512]),
    ];
    hashes.iter().find(|(_, names)| names.contains(name)).map(|(hash, _)| *hash)
}
