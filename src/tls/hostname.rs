//! Whether a certificate is for the host that we dialled, by libpq's rules.

use std::net::IpAddr;

use rustls::pki_types::ServerName;

use super::certificate::Certificate;
use super::chain::Scope;

/// The common name counts only when there is no alternative name of the host's type. A CA's name
/// constraints are checked against typed names alone, so under them nothing else counts.
pub fn matches(certificate: &Certificate<'_>, host: &ServerName<'_>, scope: Scope) -> bool {
    let names = &certificate.extensions;
    let untyped_counts = scope == Scope::AnyName;
    match host {
        ServerName::DnsName(host) if names.dns_names.is_empty() => {
            untyped_counts && certificate.common_name().is_some_and(|name| covers(name.as_bytes(), host.as_ref()))
        }
        ServerName::DnsName(host) => names.dns_names.iter().any(|name| covers(name, host.as_ref())),
        ServerName::IpAddress(host) => {
            let host = IpAddr::from(*host);
            let spells_host = |name: &[u8]| str::from_utf8(name).is_ok_and(|name| name.parse() == Ok(host));
            let in_dns_name = names.dns_names.iter().any(|name| spells_host(name));
            let in_common_name = names.ip_addresses.is_empty()
                && certificate.common_name().is_some_and(|name| spells_host(name.as_bytes()));
            let in_address = names.ip_addresses.iter().any(|&address| match host {
                IpAddr::V4(host) => address == host.octets(),
                IpAddr::V6(host) => address == host.octets(),
            });
            in_address || (untyped_counts && (in_dns_name || in_common_name))
        }
        _ => false,
    }
}

/// A wildcard stands for exactly the first label.
fn covers(pattern: &[u8], host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    match pattern.strip_prefix(b"*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| domain.eq_ignore_ascii_case(rest.as_bytes())),
        None => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}
