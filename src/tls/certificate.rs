//! The parts of an X.509 certificate that we act on, in any version: webpki reads only version 3.

use ring::digest;
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};

use super::der::{BIT_STRING, BOOLEAN, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, SET};

const VERSION_TAG: u8 = 0xa0;
const UNIQUE_ID_TAGS: [u8; 2] = [0x81, 0x82];
const EXTENSIONS_TAG: u8 = 0xa3;
const DNS_NAME_TAG: u8 = 0x82;
const IP_ADDRESS_TAG: u8 = 0x87;

const COMMON_NAME: &[u8] = &[0x55, 4, 3];
const KEY_USAGE: &[u8] = &[0x55, 29, 15];
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 29, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 29, 19];
const NAME_CONSTRAINTS: &[u8] = &[0x55, 29, 30];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 29, 37];
const KEY_CERT_SIGN: u8 = 0x04;

/// The arcs under which the RSA, ECDSA and SHA-2 algorithms are numbered.
const RSA_ARC: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1];
const ECDSA_ARC: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4];
const SHA2_ARC: &[u8] = &[0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2];

pub struct Certificate<'a> {
    pub is_v1: bool,
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    pub not_before: UnixTime,
    pub not_after: UnixTime,
    pub public_key_info: &'a [u8],
    pub extensions: Extensions<'a>,
    key_algorithm: &'a [u8],
    key: &'a [u8],
    signed: &'a [u8],
    signature_algorithm: &'a [u8],
    signature: &'a [u8],
}

#[derive(Default)]
pub struct Extensions<'a> {
    /// `None` if the certificate does not say.
    pub is_ca: Option<bool>,
    pub max_intermediates: Option<u8>,
    pub may_not_sign_certificates: bool,
    /// `None` allows every purpose.
    pub purposes: Option<Vec<&'a [u8]>>,
    pub dns_names: Vec<&'a [u8]>,
    pub ip_addresses: Vec<&'a [u8]>,
    pub constrains_names: bool,
    pub has_unknown_critical: bool,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let mut input = Reader(der);
        let mut outer = input.enter(SEQUENCE)?;
        let signed = outer.whole(SEQUENCE)?;
        let signature_algorithm = outer.take(SEQUENCE)?;
        let signature = outer.bytes()?;

        let mut body = Reader(signed).enter(SEQUENCE)?;
        let is_v1 = body.take(VERSION_TAG).is_none();
        body.take(INTEGER)?;
        body.take(SEQUENCE).filter(|&signed_algorithm| signed_algorithm == signature_algorithm)?;
        let issuer = body.take(SEQUENCE)?;
        let mut validity = body.enter(SEQUENCE)?;
        let (not_before, not_after) = (validity.time()?, validity.time()?);
        let subject = body.take(SEQUENCE)?;
        let public_key_info = body.whole(SEQUENCE)?;
        let mut key_info = Reader(public_key_info).enter(SEQUENCE)?;
        let (key_algorithm, key) = (key_info.take(SEQUENCE)?, key_info.bytes()?);
        for tag in UNIQUE_ID_TAGS {
            body.take(tag);
        }
        let extensions = match body.enter(EXTENSIONS_TAG) {
            Some(_) if is_v1 => return None,
            Some(mut list) => Extensions::parse(list.enter(SEQUENCE)?)?,
            None => Extensions::default(),
        };
        (input.is_empty() && outer.is_empty() && body.is_empty()).then_some(Self {
            is_v1,
            issuer,
            subject,
            not_before,
            not_after,
            public_key_info,
            extensions,
            key_algorithm,
            key,
            signed,
            signature_algorithm,
            signature,
        })
    }

    /// The subject's first common name, which is the one that PostgreSQL uses.
    pub fn common_name(&self) -> Option<String> {
        let mut subject = Reader(self.subject);
        loop {
            let mut attributes = subject.enter(SET)?;
            while let Some(mut attribute) = attributes.enter(SEQUENCE) {
                if attribute.take(OID)? == COMMON_NAME {
                    // A NUL could make a name pass for a shorter one.
                    return text(attribute.any()?).filter(|name| !name.contains('\0'));
                }
            }
        }
    }

    /// Whether this certificate's key made `signature`, by one of `algorithms`.
    pub fn signed(&self, message: &[u8], signature: &[u8], algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        algorithms.iter().any(|algorithm| {
            *algorithm.public_key_alg_id() == *self.key_algorithm
                && algorithm.verify_signature(self.key, message, signature).is_ok()
        })
    }

    pub fn issued(&self, child: &Certificate<'_>, algorithms: &[&dyn SignatureVerificationAlgorithm]) -> bool {
        self.subject == child.issuer
            && algorithms.iter().any(|&algorithm| {
                *algorithm.signature_alg_id() == *child.signature_algorithm
                    && self.signed(child.signed, child.signature, &[algorithm])
            })
    }
}

impl<'a> Extensions<'a> {
    fn parse(mut list: Reader<'a>) -> Option<Self> {
        let mut extensions = Self::default();
        while !list.is_empty() {
            let mut extension = list.enter(SEQUENCE)?;
            let id = extension.take(OID)?;
            let critical = extension.take(BOOLEAN).is_some_and(|flag| flag != [0]);
            extensions.note(id, critical, extension.enter(OCTET_STRING)?)?;
        }
        Some(extensions)
    }

    fn note(&mut self, id: &[u8], critical: bool, mut value: Reader<'a>) -> Option<()> {
        match id {
            BASIC_CONSTRAINTS => {
                let mut fields = value.enter(SEQUENCE)?;
                self.is_ca = Some(fields.take(BOOLEAN).is_some_and(|flag| flag != [0]));
                self.max_intermediates = fields.take(INTEGER).map(|n| if let [n] = *n { n } else { u8::MAX });
            }
            KEY_USAGE => self.may_not_sign_certificates = value.take(BIT_STRING)?.get(1)? & KEY_CERT_SIGN == 0,
            EXTENDED_KEY_USAGE => {
                let mut ids = value.enter(SEQUENCE)?;
                self.purposes = Some(std::iter::from_fn(|| ids.take(OID)).collect());
            }
            SUBJECT_ALT_NAME => {
                let mut names = value.enter(SEQUENCE)?;
                while !names.is_empty() {
                    match names.any()? {
                        (DNS_NAME_TAG, name) => self.dns_names.push(name),
                        (IP_ADDRESS_TAG, address) => self.ip_addresses.push(address),
                        _ => {}
                    }
                }
            }
            NAME_CONSTRAINTS => self.constrains_names = true,
            _ => self.has_unknown_critical |= critical,
        }
        Some(())
    }
}

fn text((tag, bytes): (u8, &[u8])) -> Option<String> {
    const UTF8: u8 = 0x0c;
    const PRINTABLE: u8 = 0x13;
    const TELETEX: u8 = 0x14;
    const IA5: u8 = 0x16;
    const BMP: u8 = 0x1e;
    match (tag, bytes.as_chunks()) {
        (UTF8 | PRINTABLE | IA5, _) => String::from_utf8(bytes.to_vec()).ok(),
        (TELETEX, _) => Some(bytes.iter().copied().map(char::from).collect()),
        (BMP, (units, [])) => {
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
        }
        _ => None,
    }
}

/// The name that the `cert` method compares with the user's.
pub fn common_name(der: &[u8]) -> Option<String> {
    Certificate::parse(der)?.common_name()
}

/// The `tls-server-end-point` data of RFC 5929: the certificate under its own signature's hash, but
/// SHA-256 in place of MD5 and SHA-1. Ed25519 has none.
pub fn end_point_hash(der: &[u8]) -> Option<Vec<u8>> {
    let mut algorithm = Reader(Certificate::parse(der)?.signature_algorithm);
    let id = algorithm.take(OID)?;
    let hash = match (id.strip_prefix(RSA_ARC), id.strip_prefix(ECDSA_ARC)) {
        (Some([4 | 5 | 11]), _) | (_, Some([1] | [3, 2])) => &digest::SHA256,
        (Some([12]), _) | (_, Some([3, 3])) => &digest::SHA384,
        (Some([13]), _) | (_, Some([3, 4])) => &digest::SHA512,
        (Some([10]), _) => pss_hash(algorithm.enter(SEQUENCE)?)?,
        _ => return None,
    };
    Some(digest::digest(hash, der).as_ref().to_vec())
}

/// RSA-PSS names its hash in its parameters, and means SHA-1 if it names none.
fn pss_hash(mut parameters: Reader<'_>) -> Option<&'static digest::Algorithm> {
    const HASH_TAG: u8 = 0xa0;
    let Some(mut named) = parameters.enter(HASH_TAG) else { return Some(&digest::SHA256) };
    match named.enter(SEQUENCE)?.take(OID)?.strip_prefix(SHA2_ARC)? {
        [1] => Some(&digest::SHA256),
        [2] => Some(&digest::SHA384),
        [3] => Some(&digest::SHA512),
        _ => None,
    }
}
