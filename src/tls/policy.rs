//! From the protocol, cipher and curve settings to what rustls may negotiate.
//!
//! The result can be stricter than what was asked for, never laxer.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::{DEFAULT_KX_GROUPS, default_provider, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::{SupportedProtocolVersion, version};

use super::options::Side;
use super::p521::P521;
use super::{Options, TlsError, ciphers};

pub struct Policy {
    pub provider: Arc<CryptoProvider>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Policy {
    pub fn new(options: &Options, side: Side) -> Result<Self, TlsError> {
        let allowed = protocols(&options.protocols).map_err(|problem| side.error("tls_protocols", problem))?;
        let kx_groups = curves(&options.ecdhcurve).map_err(|problem| side.error("tls_ecdhcurve", problem))?;

        let named_among_ciphers = ciphers::tls13_named(&options.ciphers);
        let tls13 = match options.tls13_ciphers.trim() {
            "" if !named_among_ciphers.is_empty() => named_among_ciphers.clone(),
            list => ciphers::tls13(list).map_err(|problem| side.error("tls13_ciphers", problem))?,
        };
        let tls12 = ciphers::tls12(&options.ciphers).map_err(|problem| side.error("tls_ciphers", problem))?;
        let meant_for_tls13 = allowed.contains(Protocols::V1_3) && !named_among_ciphers.is_empty();
        if allowed.contains(Protocols::V1_2) && tls12.is_empty() && !meant_for_tls13 {
            let problem = format!("\"{}\" allows no supported suite (ECDHE with AES-GCM or ChaCha20)", options.ciphers);
            return Err(side.error("tls_ciphers", problem));
        }

        let (mut versions, mut cipher_suites) = (Vec::new(), Vec::new());
        for (flag, version, suites) in
            [(Protocols::V1_3, &version::TLS13, tls13), (Protocols::V1_2, &version::TLS12, tls12)]
        {
            if allowed.contains(flag) && !suites.is_empty() {
                versions.push(version);
                cipher_suites.extend(suites);
            }
        }
        Ok(Self { provider: Arc::new(CryptoProvider { cipher_suites, kx_groups, ..default_provider() }), versions })
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Protocols: u8 {
        const V1_0 = 1;
        const V1_1 = 2;
        const V1_2 = 4;
        const V1_3 = 8;
        const SECURE = Self::V1_2.bits() | Self::V1_3.bits();
    }
}

fn protocols(list: &str) -> Result<Protocols, String> {
    if list.trim().is_empty() {
        return Ok(Protocols::SECURE);
    }
    let (mut allowed, mut banned) = (Protocols::empty(), Protocols::empty());
    for word in ciphers::words(list) {
        let named = match word.trim_start_matches('!').to_ascii_lowercase().as_str() {
            "all" | "legacy" | "tlsv1" => Protocols::all(),
            "secure" | "default" => Protocols::SECURE,
            "tlsv1.0" => Protocols::V1_0,
            "tlsv1.1" => Protocols::V1_1,
            "tlsv1.2" => Protocols::V1_2,
            "tlsv1.3" => Protocols::V1_3,
            _ => return Err(format!("\"{word}\" is not one of secure, all, tlsv1.2 and tlsv1.3")),
        };
        if word.starts_with('!') {
            allowed = if allowed.is_empty() { !named } else { allowed - named };
            banned |= named;
        } else {
            allowed |= named;
        }
    }
    // Asking only for versions older than any that rustls has gets the newer ones.
    if !allowed.is_empty() && !allowed.intersects(Protocols::SECURE) {
        allowed = !banned;
    }
    Some(allowed & Protocols::SECURE)
        .filter(|usable| !usable.is_empty())
        .ok_or_else(|| format!("\"{list}\" allows neither tlsv1.2 nor tlsv1.3"))
}

fn curves(list: &str) -> Result<Vec<&'static dyn SupportedKxGroup>, String> {
    match list.trim().to_ascii_lowercase().as_str() {
        // rustls has no key exchange without a curve, and one would be weaker.
        "" | "auto" | "none" => Ok([DEFAULT_KX_GROUPS, &[&P521]].concat()),
        list => ciphers::words(list)
            .map(|name| match name {
                "prime256v1" | "secp256r1" | "p-256" => Ok(kx_group::SECP256R1),
                "secp384r1" | "p-384" => Ok(kx_group::SECP384R1),
                "secp521r1" | "p-521" => Ok(&P521 as _),
                "x25519" => Ok(kx_group::X25519),
                "x25519mlkem768" => Ok(kx_group::X25519MLKEM768),
                _ => Err(format!(
                    "\"{name}\" is not one of auto, prime256v1, secp384r1, secp521r1, X25519 and X25519MLKEM768"
                )),
            })
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protocol_lists_never_allow_less_than_tls_1_2() {
        for list in ["", "secure", "all", "tlsv1.0", "tlsv1.0,tlsv1.1", "TLSv1.2, TLSv1.3", "!tlsv1.0"] {
            assert_eq!(protocols(list), Ok(Protocols::SECURE), "{list}");
        }
        assert_eq!(protocols("tlsv1.1,tlsv1.2"), Ok(Protocols::V1_2));
        assert_eq!(protocols("all:!tlsv1.2"), Ok(Protocols::V1_3));
        assert!(protocols("all,!secure").is_err());
    }

    #[test]
    fn a_rule_that_cannot_be_honoured_names_its_setting() {
        let error = |set: fn(&mut Options)| {
            let mut options = Options::default();
            set(&mut options);
            Policy::new(&options, Side::Client).err().unwrap().to_string()
        };
        assert!(error(|o| o.protocols = "sslv3".into()).starts_with("client_tls_protocols: "));
        assert!(error(|o| o.ciphers = "DHE-RSA-AES256-GCM-SHA384".into()).starts_with("client_tls_ciphers: "));
        assert!(error(|o| o.ciphers = "HIGH:@SECLEVEL=3".into()).starts_with("client_tls_ciphers: "));
        assert!(error(|o| o.ecdhcurve = "secp256k1".into()).starts_with("client_tls_ecdhcurve: "));
        assert!(
            error(|o| o.tls13_ciphers = "unknown".into())
                .starts_with("client_tls13_ciphers: failed to set the TLSv1.3 cipher suites")
        );
    }
}
