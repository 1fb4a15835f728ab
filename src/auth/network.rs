//! The address column of an HBA rule.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::tokens::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    All,
    V4 { base: Ipv4Addr, mask: Ipv4Addr },
    V6 { base: Ipv6Addr, mask: Ipv6Addr },
}

impl Network {
    /// Takes `all`, a CIDR block, or an address and then a mask.
    pub fn parse(fields: &mut Fields) -> Result<Self, String> {
        let token = fields.one("address")?;
        if token.keyword() == Some("all") {
            return Ok(Self::All);
        }
        let text = token.text.as_str();
        let (base, prefix) = text.split_once('/').map_or((text, None), |(base, prefix)| (base, Some(prefix)));
        let base: IpAddr = base.parse().map_err(|_| {
            format!("\"{text}\" is not an IP address; host names, samehost and samenet are not supported")
        })?;
        let mask = match prefix {
            Some(prefix) => prefix_mask(base, prefix),
            None => fields.one("mask")?.text.parse().ok(),
        };
        match (base, mask) {
            (IpAddr::V4(base), Some(IpAddr::V4(mask))) => Ok(Self::V4 { base, mask }),
            // Peers are compared in their IPv4 form, so rules must be too.
            (IpAddr::V6(base), Some(IpAddr::V6(mask))) => Ok(match base.to_ipv4_mapped() {
                Some(base) if mask.to_bits().leading_ones() >= 96 => {
                    Self::V4 { base, mask: Ipv4Addr::from_bits(mask.to_bits() as u32) }
                }
                _ => Self::V6 { base, mask },
            }),
            _ => Err(format!("\"{text}\" has no valid prefix length or mask")),
        }
    }

    pub fn contains(self, peer: IpAddr) -> bool {
        match (self, peer.to_canonical()) {
            (Self::All, _) => true,
            (Self::V4 { base, mask }, IpAddr::V4(peer)) => peer & mask == base,
            (Self::V6 { base, mask }, IpAddr::V6(peer)) => peer & mask == base,
            _ => false,
        }
    }

    /// True of `10.1.2.3/8`. PgBouncer matches nobody with such a rule, and rounding it down to
    /// `10.0.0.0/8` would admit clients that it kept out.
    pub fn is_empty(self) -> bool {
        match self {
            Self::All => false,
            Self::V4 { base, mask } => base & mask != base,
            Self::V6 { base, mask } => base & mask != base,
        }
    }
}

fn prefix_mask(base: IpAddr, prefix: &str) -> Option<IpAddr> {
    let length: u32 = prefix.parse().ok()?;
    Some(match base {
        IpAddr::V4(_) => Ipv4Addr::from_bits(u32::MAX.checked_shl(32u32.checked_sub(length)?).unwrap_or(0)).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(u128::MAX.checked_shl(128u32.checked_sub(length)?).unwrap_or(0)).into(),
    })
}
