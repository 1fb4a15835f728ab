//! HTTP Basic login for the web page, which is judged as a login to the console is.
//!
//! A check may run PBKDF2 or `auth_query`, and an open page asks each second. So a success is
//! remembered for a while, and each address gets only so many failures.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use aws_lc_rs::digest::{Digest, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::auth::{CONSOLE, Channel, Request};
use crate::clock::Moment;
use crate::pool::Pooler;
use crate::proxy::Judgement;
use crate::setup::Setup;
use crate::wire::Report;

const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 64;
/// An address may fail this often at once, and then once in each `FAILURE_COST`.
const FREE_FAILURES: u32 = 10;
const FAILURE_COST: Duration = Duration::from_secs(5);
/// Any more share one allowance. That bounds the memory, and the time spent on wrong passwords.
const MAX_ADDRESSES: usize = 128;

pub enum Refusal {
    NoLogin,
    Denied(Report),
    TooSoon(Duration),
}

struct Success {
    header: Digest,
    /// The rules may differ for another address.
    peer: IpAddr,
    /// A reload may have changed the password or the user's rights.
    setup: Weak<Setup>,
    until: Moment,
}

#[derive(Default)]
pub struct Logins {
    successes: Mutex<VecDeque<Success>>,
    failures: Mutex<Failures>,
}

impl Logins {
    pub async fn check(&self, pooler: &Arc<Pooler>, peer: IpAddr, header: Option<&[u8]>) -> Result<(), Refusal> {
        let header = header.ok_or(Refusal::NoLogin)?;
        let (now, setup, hash) = (Moment::now(), Arc::downgrade(&pooler.setup()), digest(&SHA256, header));
        // Charged first, so that neither parallel guesses nor the remembered successes get round the limit.
        let account = self.failures.lock().charge(peer, now).map_err(Refusal::TooSoon)?;
        let is_same = |success: &Success| {
            now < success.until
                && success.peer == peer
                && success.setup.ptr_eq(&setup)
                && success.header.as_ref().ct_eq(hash.as_ref()).into()
        };
        if !self.successes.lock().iter().any(is_same) {
            let (user, password) = parse(header).ok_or(Refusal::NoLogin)?;
            if let Err(report) = log_in(pooler, peer, &user, &password).await {
                tracing::warn!("a login to the web page from {peer} failed: {}", report.message.escape_debug());
                return Err(Refusal::Denied(report));
            }
            let mut successes = self.successes.lock();
            successes.truncate(MAX_REMEMBERED - 1);
            successes.push_front(Success { header: hash, peer, setup, until: now + REMEMBERED_FOR });
        }
        self.failures.lock().refund(account, now);
        Ok(())
    }
}

async fn log_in(pooler: &Arc<Pooler>, peer: IpAddr, user: &[u8], password: &[u8]) -> Result<(), Report> {
    let request = Request::new(user, CONSOLE.as_bytes(), None, Channel::WebPage(peer))?;
    let judgement = Judgement::make(pooler, &request).await?;
    if !judgement.demand().accepts(password) {
        return Err(judgement.demand().wrong_password(request.user()));
    }
    judgement.confirm().await.map(drop)
}

fn parse(header: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, encoded) = header.split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "))?;
    let decoded = STANDARD.decode(encoded.trim_ascii()).ok()?;
    let mut parts = decoded.splitn(2, |&byte| byte == b':');
    // No name in a start-up packet can hold a NUL either.
    let user = parts.next().filter(|user| !user.is_empty() && !user.contains(&0))?;
    Some((user.into(), parts.next()?.into()))
}

/// `None` is the allowance that is shared.
type Account = Option<IpAddr>;

/// When each account's failures will have been forgiven.
#[derive(Default)]
struct Failures(HashMap<Account, Moment>);

impl Failures {
    /// Counts a failure, or says how long to wait.
    fn charge(&mut self, peer: IpAddr, now: Moment) -> Result<Account, Duration> {
        self.0.retain(|_, forgiven| *forgiven > now);
        let own = Some(match peer {
            // One host usually has a whole /64.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        });
        let account = own.filter(|_| self.0.len() < MAX_ADDRESSES || self.0.contains_key(&own));
        let forgiven = self.0.entry(account).or_insert(now);
        let wait = forgiven.since(now).saturating_sub(FAILURE_COST * (FREE_FAILURES - 1));
        if !wait.is_zero() {
            return Err(wait);
        }
        *forgiven = *forgiven + FAILURE_COST;
        Ok(account)
    }

    fn refund(&mut self, account: Account, now: Moment) {
        self.0.entry(account).and_modify(|forgiven| *forgiven = now + forgiven.since(now).saturating_sub(FAILURE_COST));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(number: u32) -> IpAddr {
        std::net::Ipv4Addr::from_bits(number).into()
    }

    #[test]
    fn failures_are_limited_for_each_address_and_forgiven_with_time() {
        let (mut failures, now) = (Failures::default(), Moment::default());
        assert!((0..FREE_FAILURES).all(|_| failures.charge(address(1), now).is_ok()));
        assert_eq!(failures.charge(address(1), now), Err(FAILURE_COST));
        assert!(failures.charge(address(2), now).is_ok());
        assert!(failures.charge(address(1), now + FAILURE_COST).is_ok());
        assert!(failures.charge(address(1), now + FAILURE_COST).is_err());
    }

    #[test]
    fn many_addresses_share_one_allowance() {
        let (mut failures, now) = (Failures::default(), Moment::default());
        let allowed = (0..10_000).filter(|&number| failures.charge(address(number), now).is_ok()).count();
        assert_eq!((allowed, failures.0.len()), (MAX_ADDRESSES + FREE_FAILURES as usize, MAX_ADDRESSES + 1));
    }
}
