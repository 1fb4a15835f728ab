//! Host names, resolved by the system and remembered for a while.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use parking_lot::Mutex;

use super::Address;
use crate::clock::Moment;
use crate::config::Settings;

#[derive(Debug, Clone)]
pub struct Answer {
    pub addresses: Result<Vec<IpAddr>, String>,
    pub expires: Moment,
}

#[derive(Debug, Default)]
pub struct Resolver(Mutex<BTreeMap<String, Answer>>);

async fn look_up(host: &str) -> Result<Vec<IpAddr>, String> {
    let found = tokio::net::lookup_host((host, 0)).await.map_err(|error| error.to_string())?;
    Ok(found.map(|address| address.ip()).collect())
}

impl Resolver {
    /// `host` is a name, an address, or the directory of a Unix socket.
    pub async fn resolve(&self, host: &str, port: u16, settings: &Settings) -> Result<Vec<Address>, String> {
        if host.starts_with(['/', '@']) {
            return Ok(vec![Address::unix(Path::new(host), port)]);
        }
        let known = self
            .0
            .lock()
            .get(host)
            .filter(|answer| answer.expires > Moment::now())
            .map(|answer| answer.addresses.clone());
        let addresses = match (host.parse(), known) {
            (Ok(address), _) => vec![address],
            (_, Some(addresses)) => addresses?,
            (_, None) => {
                let addresses = look_up(host).await;
                self.remember(host, addresses.clone(), settings);
                addresses?
            }
        };
        Ok(addresses.into_iter().map(|address| Address::Tcp(SocketAddr::new(address, port))).collect())
    }

    /// Asks again, however lately it has. A failure leaves the last answer in force.
    pub async fn refresh(&self, host: &str, port: u16, settings: &Settings) -> Option<Vec<Address>> {
        if self.0.lock().contains_key(host) {
            self.remember(host, Ok(look_up(host).await.ok()?), settings);
        }
        self.resolve(host, port, settings).await.ok()
    }

    fn remember(&self, host: &str, addresses: Result<Vec<IpAddr>, String>, settings: &Settings) {
        let life = if addresses.is_ok() { settings.dns_max_ttl } else { settings.dns_nxdomain_ttl };
        self.0.lock().insert(host.into(), Answer { addresses, expires: Moment::now() + life });
    }

    pub fn answers(&self) -> BTreeMap<String, Answer> {
        self.0.lock().clone()
    }
}
