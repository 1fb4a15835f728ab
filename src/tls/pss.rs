//! RSA keys that are marked for PSS alone. rustls has their arithmetic, but not their TLS 1.3 schemes.

use std::sync::Arc;

use aws_lc_rs::signature::{self, RsaParameters};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};
use x509_parser::asn1_rs::{FromDer, Oid, Sequence};
use x509_parser::oid_registry::{
    OID_NIST_HASH_SHA256, OID_NIST_HASH_SHA384, OID_NIST_HASH_SHA512, OID_PKCS1_RSASSAPSS,
};
use x509_parser::prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::signature::pss_parameters;

/// RSA-PSS with one hash.
#[derive(Debug)]
pub struct Hash {
    pub id: Oid<'static>,
    pub verification: &'static RsaParameters,
    /// The scheme for an ordinary RSA key, which makes the same signature.
    plain_key_scheme: SignatureScheme,
    /// The number of `rsa_pss_pss_*` in RFC 8446.
    code: u16,
}

pub static HASHES: [Hash; 3] = [
    Hash::new(OID_NIST_HASH_SHA256, &signature::RSA_PSS_2048_8192_SHA256, SignatureScheme::RSA_PSS_SHA256, 0x0809),
    Hash::new(OID_NIST_HASH_SHA384, &signature::RSA_PSS_2048_8192_SHA384, SignatureScheme::RSA_PSS_SHA384, 0x080a),
    Hash::new(OID_NIST_HASH_SHA512, &signature::RSA_PSS_2048_8192_SHA512, SignatureScheme::RSA_PSS_SHA512, 0x080b),
];

impl Hash {
    const fn new(id: Oid<'static>, verification: &'static RsaParameters, plain: SignatureScheme, code: u16) -> Self {
        Self { id, verification, plain_key_scheme: plain, code }
    }

    pub fn pss_key_scheme(&self) -> SignatureScheme {
        self.code.into()
    }
}

pub fn is_pss(key: &SubjectPublicKeyInfo<'_>) -> bool {
    key.algorithm.algorithm == OID_PKCS1_RSASSAPSS
}

#[derive(Debug)]
pub struct PssKey {
    plain: Arc<dyn SigningKey>,
    /// A key may be tied to one hash.
    hashes: Vec<&'static Hash>,
}

impl PssKey {
    /// `None` for any other type of key.
    pub fn new(der: &PrivateKeyDer<'_>) -> Option<Self> {
        // PKCS#8 is a version, an algorithm, and the key in the form that an ordinary RSA key has.
        let (_, fields) = Sequence::from_der(der.secret_der()).ok()?;
        let (rest, _version) = u8::from_der(&fields.content).ok()?;
        let (rest, id) = AlgorithmIdentifier::from_der(rest).ok()?;
        let (_, pkcs1) = <&[u8]>::from_der(rest).ok().filter(|_| id.algorithm == OID_PKCS1_RSASSAPSS)?;
        let plain = any_supported_type(&PrivateKeyDer::Pkcs1(pkcs1.into())).ok()?;
        let tie = pss_parameters(&id);
        let hashes: Vec<_> =
            HASHES.iter().filter(|hash| tie.as_ref().is_none_or(|tie| *tie.hash_algorithm_oid() == hash.id)).collect();
        (!hashes.is_empty()).then_some(Self { plain, hashes })
    }
}

impl SigningKey for PssKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let hash = self.hashes.iter().find(|hash| offered.contains(&hash.pss_key_scheme()))?;
        let plain = self.plain.choose_scheme(&[hash.plain_key_scheme])?;
        Some(Box::new(PssSigner { plain, scheme: hash.pss_key_scheme() }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.plain.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::RSA
    }
}

#[derive(Debug)]
struct PssSigner {
    plain: Box<dyn Signer>,
    scheme: SignatureScheme,
}

impl Signer for PssSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.plain.sign(message)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}
