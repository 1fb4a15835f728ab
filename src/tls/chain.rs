//! Whether a peer's certificate leads to a root that the operator trusts.
//!
//! webpki cannot decide this. It refuses what PostgreSQL's manual shows how to make: a certificate or a
//! revocation list of version 1, and a leaf that is marked as a CA or is its own root. And it accepts what
//! PostgreSQL refuses: any trusted certificate as a root, and any key usage.

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, DistinguishedName};

use super::certificate::{Certificate, Purpose};
use super::constraints;
use super::describe::{reason, refusal};
use super::revocation::{self, RevocationList};

/// These bound the work that a peer can make us do.
const MAX_INTERMEDIATES: usize = 8;
const MAX_ISSUERS_TRIED: usize = 32;

/// Whether a CA on the path limits the names that it may vouch for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    AnyName,
    Constrained,
}

/// The certificates of a CA file, and the revocation lists that go with them.
#[derive(Debug, Default)]
pub struct Trust {
    /// Each with its subject, so that a handshake parses only those that it may need.
    certificates: Vec<(DistinguishedName, CertificateDer<'static>)>,
    lists: Vec<RevocationList>,
}

impl Trust {
    /// A certificate that cannot be parsed vouches for nobody, and does not spoil a bundle of others.
    pub fn new(certificates: Vec<CertificateDer<'static>>, lists: Vec<RevocationList>) -> Self {
        let with_subject = |der: CertificateDer<'static>| {
            let subject = Certificate::parse(&der).ok()?.subject().to_vec();
            Some((subject.into(), der))
        };
        Self { certificates: certificates.into_iter().filter_map(with_subject).collect(), lists }
    }

    pub fn subjects(&self) -> Vec<DistinguishedName> {
        self.certificates.iter().map(|(subject, _)| subject.clone()).collect()
    }

    pub fn verify(
        &self,
        leaf: &Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: UnixTime,
    ) -> Result<Scope, CertificateError> {
        leaf.check_leaf(purpose, now)?;
        let sent = intermediates.get(..MAX_INTERMEDIATES).unwrap_or(intermediates);
        let sent: Vec<_> = sent.iter().filter_map(|der| Certificate::parse(der).ok()).collect();
        Search { trust: self, sent: &sent, purpose, now, tries_left: MAX_ISSUERS_TRIED }.climb(leaf, &[])
    }

    fn contains(&self, certificate: &Certificate<'_>) -> bool {
        self.certificates.iter().any(|(_, der)| **der == *certificate.der())
    }

    fn named<'a>(&'a self, subject: &'a [u8]) -> impl Iterator<Item = Certificate<'a>> {
        let found = self.certificates.iter().filter(move |(name, _)| name.as_ref() == subject);
        found.filter_map(|(_, der)| Certificate::parse(der).ok())
    }
}

/// A search for one good path. With cross-signed or renewed authorities, there can be several to try.
struct Search<'a> {
    trust: &'a Trust,
    sent: &'a [Certificate<'a>],
    purpose: Purpose,
    now: UnixTime,
    tries_left: usize,
}

impl Search<'_> {
    /// `below` is the path so far, from the leaf up to `child` but without it.
    fn climb(&mut self, child: &Certificate<'_>, below: &[&Certificate<'_>]) -> Result<Scope, CertificateError> {
        let path = [below, &[child]].concat();
        let is_trusted = self.trust.contains(child);
        if is_trusted && child.is_self_signed() {
            revocation::check(&self.trust.lists, child, child, self.now)?;
            return check_names(&path);
        }
        let mut problem = if is_trusted {
            refusal("the CA file has an intermediate of its chain, but not the root above that")
        } else {
            CertificateError::UnknownIssuer
        };
        let trusted: Vec<_> = self.trust.named(child.issuer()).collect();
        let sent = self.sent.iter().filter(|sent| sent.subject() == child.issuer() && !sent.is_self_signed());
        for issuer in trusted.iter().chain(sent) {
            if self.tries_left == 0 || path.iter().any(|used| used.der() == issuer.der()) {
                continue;
            }
            self.tries_left -= 1;
            match self.check_link(child, issuer, &path).and_then(|()| self.climb(issuer, &path)) {
                Ok(scope) => return Ok(scope),
                // Another authority of the same name.
                Err(CertificateError::BadSignature | CertificateError::UnknownIssuer) => {}
                Err(error) => problem = error,
            }
        }
        Err(problem)
    }

    fn check_link(
        &self,
        child: &Certificate<'_>,
        issuer: &Certificate<'_>,
        path: &[&Certificate<'_>],
    ) -> Result<(), CertificateError> {
        child.check_signed_by(issuer)?;
        if !child.identifies(issuer) {
            return Err(refusal("an authority key identifier in its chain does not match the issuer"));
        }
        let intermediates = path.iter().skip(1).filter(|ca| ca.subject() != ca.issuer()).count();
        issuer
            .check_authority(intermediates, self.purpose, self.now)
            .map_err(|problem| refusal(format!("an authority in its chain is unusable: {}", reason(&problem))))?;
        revocation::check(&self.trust.lists, child, issuer, self.now)
    }
}

fn check_names(path: &[&Certificate<'_>]) -> Result<Scope, CertificateError> {
    if path.iter().skip(1).all(|ca| ca.name_constraints().is_none()) {
        return Ok(Scope::AnyName);
    }
    constraints::check(path)?;
    Ok(Scope::Constrained)
}
