//! Whether a certificate is for the host that we dialled, by libpq's rules.

use std::net::IpAddr;

use rustls::pki_types::ServerName;
use x509_parser::asn1_rs::Tag;
use x509_parser::prelude::GeneralName;

use super::certificate::Certificate;
use super::chain::Scope;
use super::constraints::is_host_name;

const DNS_NAME: Tag = Tag(2);
const IP_ADDRESS: Tag = Tag(7);

/// The common name counts only when there is no alternative name of the host's type. Under name
/// constraints, a name counts only if it was checked against those of the host's type.
pub fn matches(certificate: &Certificate<'_>, host: &ServerName<'_>, scope: Scope) -> bool {
    let (mut dns_names, mut ip_addresses) = (Vec::new(), Vec::new());
    for name in certificate.alternative_names() {
        match *name {
            GeneralName::DNSName(name) => dns_names.push(name.as_bytes()),
            // A DNS name that is not UTF-8 still rules the common name out.
            GeneralName::Invalid(DNS_NAME, name) => dns_names.push(name),
            GeneralName::IPAddress(address) | GeneralName::Invalid(IP_ADDRESS, address) => ip_addresses.push(address),
            _ => {}
        }
    }
    let untyped_counts = scope == Scope::AnyName;
    match host {
        ServerName::DnsName(host) if dns_names.is_empty() => {
            let name = certificate.common_name().filter(|name| untyped_counts || is_host_name(name));
            name.is_some_and(|name| covers(name.as_bytes(), host.as_ref()))
        }
        ServerName::DnsName(host) => dns_names.iter().any(|name| covers(name, host.as_ref())),
        ServerName::IpAddress(host) => {
            let host = IpAddr::from(*host);
            let spells_host = |name: &[u8]| str::from_utf8(name).is_ok_and(|name| name.parse() == Ok(host));
            let in_dns_name = dns_names.iter().any(|name| spells_host(name));
            let in_common_name =
                ip_addresses.is_empty() && certificate.common_name().is_some_and(|name| spells_host(name.as_bytes()));
            let in_address = ip_addresses.iter().any(|&address| match host {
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
