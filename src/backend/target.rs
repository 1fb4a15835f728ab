//! All that decides where a backend goes and who it is there.

use std::sync::Arc;

use crate::auth::{Credential, ScramKeys};
use crate::config::{ChannelBinding, HostName, SslMode};
use crate::net::Address;
use crate::saved;
use crate::session::Vars;
use crate::tls::Connector;

/// Backends of a target that has changed are retired.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub hosts: Vec<HostName>,
    pub dbname: String,
    pub user: String,
    pub parameters: Vars,
    pub connect_query: Option<String>,
    pub sslmode: SslMode,
    pub channel_binding: ChannelBinding,
    pub tls: Option<Arc<Connector>>,
}

/// One address of one of a target's hosts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub address: Address,
}

impl Endpoint {
    pub fn save(&self) -> saved::Endpoint {
        saved::Endpoint { host: self.host.clone(), port: self.port, address: self.address.save() }
    }

    pub fn load(saved: &saved::Endpoint) -> Endpoint {
        Endpoint { host: saved.host.clone(), port: saved.port, address: Address::load(&saved.address) }
    }

    pub fn name(&self) -> HostName {
        HostName { host: self.host.clone(), port: self.port }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Secrets {
    pub credential: Option<Credential>,
    /// Recovered from a client's proof, for when only a SCRAM verifier is on file.
    pub keys: Option<ScramKeys>,
}
