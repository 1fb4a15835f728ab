//! OpenSSL's cipher rules, evaluated over the suites that rustls has.

use rustls::SupportedCipherSuite;
use rustls::crypto::aws_lc_rs::cipher_suite::*;

use super::describe::suite_name;

/// Each suite with its OpenSSL name and the groups that hold it, strongest first.
static TLS12: [(SupportedCipherSuite, &str); 6] = [
    (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 aECDSA ECDSA AES AESGCM AES256 FIPS"),
    (TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AESGCM AES256 FIPS"),
    (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 aECDSA ECDSA CHACHA20"),
    (TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"),
    (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 aECDSA ECDSA AES AESGCM AES128 FIPS"),
    (TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AESGCM AES128 FIPS"),
];

/// OpenSSL's groups, then PgBouncer's shortcuts, that hold all of the above.
const EVERY_SUITE: &str =
    "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH secure fast normal compat legacy insecure";

static TLS13: [SupportedCipherSuite; 3] =
    [TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256, TLS13_AES_128_GCM_SHA256];

/// Real suites that rustls lacks. They may stand in a list beside one that it has.
const TLS13_CCM: [&str; 2] = ["TLS_AES_128_CCM_SHA256", "TLS_AES_128_CCM_8_SHA256"];

pub fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([':', ',', ';', ' ', '\t']).filter(|word| !word.is_empty())
}

/// The TLS 1.2 suites that `rules` allow, best first. As in OpenSSL, an unknown word selects nothing.
pub fn tls12(rules: &str) -> Result<Vec<SupportedCipherSuite>, String> {
    let rules = if rules.trim().is_empty() { "DEFAULT" } else { rules };
    let (mut chosen, mut banned) = (Vec::new(), Vec::new());
    for word in words(rules) {
        let (rule, command) = word.split_once('@').unwrap_or((word, ""));
        let selected = select(rule.trim_start_matches(['!', '-', '+']));
        match rule.chars().next() {
            Some('!') => banned.extend(selected),
            Some('-') => chosen.retain(|suite| !selected.contains(suite)),
            Some('+') => chosen.sort_by_key(|suite| selected.contains(suite)),
            _ => {
                let new: Vec<_> = selected.into_iter().filter(|suite| !chosen.contains(suite)).collect();
                chosen.extend(new);
            }
        }
        match command {
            "STRENGTH" => {
                let shorter_keys = select("AES128");
                chosen.sort_by_key(|suite| shorter_keys.contains(suite));
            }
            // rustls always meets level 2. Higher ones also limit the keys in certificates.
            "" | "SECLEVEL=0" | "SECLEVEL=1" | "SECLEVEL=2" => {}
            _ => return Err(format!("@{command} cannot be enforced")),
        }
    }
    chosen.retain(|suite| !banned.contains(suite));
    Ok(chosen)
}

/// The suites that are in every group of `A+B+C`.
fn select(groups: &str) -> Vec<SupportedCipherSuite> {
    let is_in = |(suite, names): &(SupportedCipherSuite, &str), group: &str| {
        suite_name(*suite) == group
            || names.split(' ').chain(EVERY_SUITE.split(' ')).any(|name| name.eq_ignore_ascii_case(group))
    };
    TLS12.iter().filter(|entry| groups.split('+').all(|group| is_in(entry, group))).map(|entry| entry.0).collect()
}

/// The suites in a list meant for TLS 1.3 alone.
pub fn tls13(list: &str) -> Result<Vec<SupportedCipherSuite>, String> {
    if list.is_empty() {
        return Ok(TLS13.to_vec());
    }
    let suites = tls13_named(list);
    if suites.is_empty() || words(list).any(|word| tls13_suite(word).is_none() && !TLS13_CCM.contains(&word)) {
        let known = TLS13.map(suite_name).join(", ");
        return Err(format!("failed to set the TLSv1.3 cipher suites to \"{list}\"; choose from {known}"));
    }
    Ok(suites)
}

/// The TLS 1.3 suites that a list names, whatever else is in it.
pub fn tls13_named(list: &str) -> Vec<SupportedCipherSuite> {
    words(list).filter_map(tls13_suite).collect()
}

fn tls13_suite(name: &str) -> Option<SupportedCipherSuite> {
    TLS13.into_iter().find(|suite| suite_name(*suite).eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_rules_allow_every_suite() {
        for rules in ["", "default", "fast", "HIGH:MEDIUM:+3DES:!aNULL", "ALL:!RSA:!SHA256", "DEFAULT@SECLEVEL=2"] {
            assert_eq!(tls12(rules).unwrap(), TLS12.map(|entry| entry.0), "{rules}");
        }
    }

    #[test]
    fn rules_select_remove_and_order_as_in_openssl() {
        let aes256 = TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384;
        let aes128 = TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256;
        for (rules, expected) in [
            ("ECDHE-RSA-AES128-GCM-SHA256:TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", vec![aes128, aes256]),
            ("EECDH+aRSA+AESGCM:+AES256", vec![aes128, aes256]),
            ("aRSA+AES128:aRSA+AES256:@STRENGTH", vec![aes256, aes128]),
            ("!AES128:aRSA+AES", vec![aes256]),
            ("ALL:-ALL:aRSA+AES128", vec![aes128]),
        ] {
            assert_eq!(tls12(rules).unwrap(), expected, "{rules}");
        }
    }

    #[test]
    fn ccm_suites_are_passed_over_but_are_not_enough() {
        assert_eq!(tls13("TLS_AES_128_CCM_SHA256:TLS_AES_128_GCM_SHA256").unwrap(), [TLS13_AES_128_GCM_SHA256]);
        assert!(tls13("TLS_AES_128_CCM_SHA256").is_err());
    }
}
