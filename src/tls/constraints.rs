//! Name constraints: the names that an authority may vouch for, by RFC 5280 as OpenSSL applies it.

use rustls::CertificateError;
use x509_parser::asn1_rs::{Any, FromDer, Oid, Tag, oid};
use x509_parser::prelude::{GeneralName, GeneralSubtree, NameConstraints};

use super::certificate::Certificate;
use super::describe::refusal;
use super::name;

/// Bounds the work that the holder of a constrained authority can make us do.
const MAX_COMPARISONS: usize = 1 << 16;

/// An email address that is not ASCII, from RFC 8398.
const UTF8_MAILBOX: Oid<'static> = oid!(1.3.6.1.5.5.7.8.9);

const EMAIL: Tag = Tag(1);

/// `path` leads from the peer's certificate to the root.
pub fn check(path: &[&Certificate<'_>]) -> Result<(), CertificateError> {
    for (depth, certificate) in path.iter().enumerate() {
        let is_leaf = depth == 0;
        // An authority that only renews its own key gains no name by it.
        if !is_leaf && certificate.subject() == certificate.issuer() {
            continue;
        }
        let hosts = if is_leaf { hosts_in_subject(certificate)? } else { Vec::new() };
        let mut names = names_of(certificate);
        names.extend(hosts.iter().map(|host| GeneralName::DNSName(host)));
        for constraints in path.iter().skip(depth + 1).filter_map(|authority| authority.name_constraints()) {
            check_names(&names, constraints)?;
        }
    }
    Ok(())
}

/// The parser silently drops a list that it cannot read, and a subtree's minimum and maximum.
pub fn is_fully_read(constraints: &NameConstraints<'_>, der: &[u8]) -> bool {
    let Some(lists) = Any::from_der(der).ok().and_then(|(_, all)| members(&all)) else { return false };
    let read = [&constraints.permitted_subtrees, &constraints.excluded_subtrees].into_iter().flatten().count();
    let is_bare = |subtree: &Any<'_>| members(subtree).is_some_and(|fields| fields.len() == 1);
    lists.len() == read && lists.iter().all(|list| members(list).is_some_and(|subtrees| subtrees.iter().all(is_bare)))
}

fn members<'a>(sequence: &Any<'a>) -> Option<Vec<Any<'a>>> {
    let (mut rest, mut members) = (sequence.data, Vec::new());
    while !rest.is_empty() {
        let (after, member) = Any::from_der(rest).ok()?;
        members.push(member);
        rest = after;
    }
    Some(members)
}

/// Whether a common name is held to DNS constraints. One with a single label may well be a person's.
pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_');
        is_plain && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    name.contains('.') && name.split('.').all(is_label)
}

/// The common names that stand in for DNS names, when there are none of those.
fn hosts_in_subject(leaf: &Certificate<'_>) -> Result<Vec<String>, CertificateError> {
    if leaf.alternative_names().iter().any(|name| matches!(name, GeneralName::DNSName(_))) {
        return Ok(Vec::new());
    }
    let mut hosts = Vec::new();
    for attribute in leaf.subject_name().iter_common_name() {
        let text = name::text(attribute).filter(|text| !text.contains('\0')).ok_or(CertificateError::BadEncoding)?;
        if is_host_name(&text) {
            hosts.push(text);
        }
    }
    Ok(hosts)
}

fn names_of<'a>(certificate: &'a Certificate<'_>) -> Vec<GeneralName<'a>> {
    let subject = certificate.subject_name();
    let mut names = certificate.alternative_names().to_vec();
    if subject.iter_attributes().next().is_some() {
        names.push(GeneralName::DirectoryName(subject.clone()));
    }
    for address in subject.iter_email() {
        names.push(match address.as_str() {
            Ok(text) if address.attr_value().tag() == Tag::Ia5String => GeneralName::RFC822Name(text),
            _ => GeneralName::Invalid(EMAIL, address.as_slice()),
        });
    }
    names
}

fn check_names(names: &[GeneralName<'_>], constraints: &NameConstraints<'_>) -> Result<(), CertificateError> {
    let permitted = constraints.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    if names.len().saturating_mul(permitted.len() + excluded.len()) > MAX_COMPARISONS {
        return Err(refusal("it has too many names to check against its authority's name constraints"));
    }
    for name in names {
        let is_permitted = is_in_any(name, permitted)?.unwrap_or(true);
        let is_excluded = is_in_any(name, excluded)?.unwrap_or(false)
            || excluded.iter().any(|subtree| wildcard_reaches(name, &subtree.base));
        if !is_permitted || is_excluded {
            return Err(refusal("its authority may not vouch for its names"));
        }
    }
    Ok(())
}

/// `None` if no subtree is of the name's type.
fn is_in_any(name: &GeneralName<'_>, subtrees: &[GeneralSubtree<'_>]) -> Result<Option<bool>, CertificateError> {
    let unclear = || refusal("one of its names cannot be checked against its authority's name constraints");
    let mut verdict = None;
    for subtree in subtrees.iter().filter(|subtree| is_limited_by(name, &subtree.base)) {
        if is_within(name, &subtree.base).ok_or_else(unclear)? {
            return Ok(Some(true));
        }
        verdict = Some(false);
    }
    Ok(verdict)
}

fn is_limited_by(name: &GeneralName<'_>, base: &GeneralName<'_>) -> bool {
    match (name, base) {
        (GeneralName::OtherName(kind, _), GeneralName::OtherName(limited, _)) => kind == limited,
        (GeneralName::OtherName(kind, _), GeneralName::RFC822Name(_)) => *kind == UTF8_MAILBOX,
        _ => tag(name) == tag(base),
    }
}

fn tag(name: &GeneralName<'_>) -> Tag {
    match name {
        GeneralName::OtherName(..) => Tag(0),
        GeneralName::RFC822Name(_) => EMAIL,
        GeneralName::DNSName(_) => Tag(2),
        GeneralName::X400Address(_) => Tag(3),
        GeneralName::DirectoryName(_) => Tag(4),
        GeneralName::EDIPartyName(_) => Tag(5),
        GeneralName::URI(_) => Tag(6),
        GeneralName::IPAddress(_) => Tag(7),
        GeneralName::RegisteredID(_) => Tag(8),
        GeneralName::Invalid(tag, _) => *tag,
    }
}

/// `None` if either is malformed, or of a type that has no rule.
fn is_within(name: &GeneralName<'_>, base: &GeneralName<'_>) -> Option<bool> {
    use GeneralName::{DNSName, DirectoryName, IPAddress, RFC822Name, URI};
    match (name, base) {
        (DNSName(host), DNSName(base)) => {
            Some(base.is_empty() || host_fits(host, base) || host_fits(host, &format!(".{base}")))
        }
        (RFC822Name(address), RFC822Name(base)) => {
            let (mailbox, host) = address.rsplit_once('@')?;
            Some(match base.rsplit_once('@') {
                Some((only, base)) => (only.is_empty() || only == mailbox) && host.eq_ignore_ascii_case(base),
                None => host_fits(host, base),
            })
        }
        (URI(uri), URI(base)) => Some(host_fits(host_of(uri)?, base)),
        (DirectoryName(name), DirectoryName(base)) => Some(name::canonical(name).starts_with(&name::canonical(base))),
        (IPAddress(address), IPAddress(range)) if matches!((address.len(), range.len()), (4 | 16, 8 | 32)) => {
            let (network, mask) = range.split_at(range.len() / 2);
            let mut bytes = address.iter().zip(network).zip(mask);
            Some(address.len() == network.len() && bytes.all(|((own, network), mask)| own & mask == network & mask))
        }
        _ => None,
    }
}

/// A base with a leading dot stands for the hosts under it, and any other for itself.
fn host_fits(host: &str, base: &str) -> bool {
    if base.starts_with('.') {
        host.to_ascii_lowercase().ends_with(&base.to_ascii_lowercase())
    } else {
        host.eq_ignore_ascii_case(base)
    }
}

fn host_of(uri: &str) -> Option<&str> {
    let (_scheme, rest) = uri.split_once(':')?;
    let authority = rest.strip_prefix("//")?.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?.split(':').next()?;
    Some(host).filter(|host| !host.is_empty() && !host.starts_with('['))
}

/// `*.example.com` is not under `db.example.com`, yet would pass for that host.
fn wildcard_reaches(name: &GeneralName<'_>, base: &GeneralName<'_>) -> bool {
    let (GeneralName::DNSName(pattern), GeneralName::DNSName(host)) = (name, base) else { return false };
    let (Some(domain), Some((label, rest))) = (pattern.strip_prefix("*."), host.split_once('.')) else { return false };
    !label.is_empty() && domain.eq_ignore_ascii_case(rest)
}
