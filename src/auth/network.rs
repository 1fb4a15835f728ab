//! The address column of an HBA rule.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::sys::socket::SockaddrStorage;

use super::hba::Fit;
use super::tokens::Token;

#[derive(Clone, Copy, Debug)]
pub enum Network {
    All,
    Block { base: IpAddr, mask: IpAddr },
    SameHost,
    SameNet,
    HostName,
}

impl Network {
    /// Whether the next field is this address's mask.
    pub fn needs_mask(address: &Token) -> bool {
        !address.text().contains('/') && ip(address.text()).is_some()
    }

    pub fn parse(address: &Token, mask: Option<&Token>) -> Result<Self, String> {
        let (base, mask) = match (address.keyword(), address.text().split_once('/'), mask) {
            (Some("all"), ..) => return Ok(Self::All),
            (Some("samehost"), ..) => return Ok(Self::SameHost),
            (Some("samenet"), ..) => return Ok(Self::SameNet),
            (_, Some((base, prefix)), _) => (ip(base), ip(base).and_then(|base| prefix_mask(base, prefix))),
            (_, None, Some(mask)) => (ip(address.text()), ip(mask.text())),
            (_, None, None) => return Ok(Self::HostName),
        };
        match base.zip(mask) {
            Some((base, mask)) if base.is_ipv4() == mask.is_ipv4() => Ok(Self::Block { base, mask }),
            _ => Err(format!("{address} is not an IP address with a valid prefix length or mask")),
        }
    }

    pub fn fit(self, peer: IpAddr) -> Fit {
        let peer = peer.to_canonical();
        match (self, peer) {
            (Self::All, _) => Fit::Yes,
            (Self::HostName, _) => Fit::Maybe,
            (Self::SameHost, _) => fit_interfaces(|own, _| own == peer),
            (Self::SameNet, _) => fit_interfaces(|own, mask| contains(own, mask, peer)),
            (Self::Block { base, mask }, IpAddr::V4(peer)) if is_mapped(base) => {
                Fit::Maybe.min(contains(base, mask, peer.to_ipv6_mapped().into()).into())
            }
            (Self::Block { base, mask }, _) if !contains(base, mask, peer) => Fit::No,
            (Self::Block { .. }, _) if self.doubt().is_some() => Fit::Maybe,
            (Self::Block { .. }, _) => Fit::Yes,
        }
    }

    pub fn doubt(self) -> Option<&'static str> {
        match self {
            Self::HostName => Some("lockkeeper does not look up the host names of clients"),
            // PostgreSQL matches no IPv4 client with it.
            Self::Block { base, .. } if is_mapped(base) => Some("an IPv4 address is written as IPv6"),
            // PostgreSQL reads `10.1.2.3/8` as `10.0.0.0/8`, and PgBouncer matches nobody with it.
            Self::Block { base, mask } if masked(base, mask) != Some(base) => Some("address does not match mask"),
            _ => None,
        }
    }
}

/// A zone, as in `fe80::%eth0`, plays no part in matching.
fn ip(text: &str) -> Option<IpAddr> {
    text.split('%').next()?.parse().ok()
}

fn is_mapped(address: IpAddr) -> bool {
    address.to_canonical() != address
}

fn masked(address: IpAddr, mask: IpAddr) -> Option<IpAddr> {
    match (address, mask) {
        (IpAddr::V4(address), IpAddr::V4(mask)) => Some((address & mask).into()),
        (IpAddr::V6(address), IpAddr::V6(mask)) => Some((address & mask).into()),
        _ => None,
    }
}

fn contains(base: IpAddr, mask: IpAddr, peer: IpAddr) -> bool {
    masked(peer, mask).is_some_and(|network| Some(network) == masked(base, mask))
}

/// Offers each of this machine's addresses with its mask. They are read anew, since they come and go.
fn fit_interfaces(fits: impl Fn(IpAddr, IpAddr) -> bool) -> Fit {
    let ip = |address: Option<SockaddrStorage>| -> Option<IpAddr> {
        let address = address?;
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
    };
    let Ok(mut interfaces) = nix::ifaddrs::getifaddrs() else { return Fit::Maybe };
    let found = interfaces.any(|interface| {
        let Some(own) = ip(interface.address) else { return false };
        // An interface with no mask is a network of one, as in PostgreSQL.
        let mask = ip(interface.netmask).filter(|mask| !mask.is_unspecified());
        mask.or_else(|| prefix_mask(own, if own.is_ipv4() { "32" } else { "128" })).is_some_and(|mask| fits(own, mask))
    });
    found.into()
}

fn prefix_mask(base: IpAddr, prefix: &str) -> Option<IpAddr> {
    let length: u32 = prefix.parse().ok()?;
    Some(match base {
        IpAddr::V4(_) => Ipv4Addr::from_bits(u32::MAX.checked_shl(32u32.checked_sub(length)?).unwrap_or(0)).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(u128::MAX.checked_shl(128u32.checked_sub(length)?).unwrap_or(0)).into(),
    })
}
