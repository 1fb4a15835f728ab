//! The `auth_hba_file`: the first rule that fits a connection says how it must log in.
//!
//! A line that cannot be honoured fails the whole file. Skipping it would hand its clients to a
//! later rule, which may be laxer.

use std::net::IpAddr;
use std::path::Path;

use super::file::{self, FileError};
use super::ident::{IdentMaps, Mapping};
use super::names::{Column, Names};
use super::network::Network;
use super::tokens::Fields;

#[cfg(test)]
mod tests;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hba(Vec<Rule>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub method: Method,
    /// Its place in the file, for logs.
    pub line: usize,
    origin: Origin,
    databases: Names,
    users: Names,
    map: Option<Vec<Mapping>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Trust,
    Reject,
    Password,
    Md5,
    ScramSha256,
    Peer,
    Cert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Local,
    Host(Network),
    HostSsl(Network),
    HostNoSsl(Network),
}

impl Hba {
    pub fn load(path: &Path, maps: &IdentMaps) -> Result<Self, FileError> {
        Self::parse(&file::read(path)?, path, maps)
    }

    /// `path` is for messages and for finding `@` files.
    pub fn parse(text: &[u8], path: &Path, maps: &IdentMaps) -> Result<Self, FileError> {
        let mut rules = Vec::new();
        file::each_line(text, path, |text, line| {
            let fields = Fields::split(text)?;
            if !fields.is_empty() {
                rules.push(Rule::parse(fields, path, line, maps)?);
            }
            Ok(())
        })?;
        Ok(Self(rules))
    }

    /// `peer` is `None` on a Unix socket. With no rule, the client must be refused.
    pub fn find(
        &self,
        database: &str,
        user: &str,
        peer: Option<IpAddr>,
        tls: bool,
        physical_replication: bool,
    ) -> Option<&Rule> {
        self.0.iter().find(|rule| {
            rule.origin.matches(peer, tls)
                && rule.users.matches(user, database)
                && if physical_replication {
                    rule.databases.replication
                } else {
                    rule.databases.matches(database, user)
                }
        })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.0
    }
}

impl Rule {
    /// For `peer` and `cert`: whether this system user or certificate name may log in as `user`.
    pub fn admits(&self, identity: &str, user: &str) -> bool {
        match &self.map {
            Some(map) => map.iter().any(|mapping| mapping.admits(identity, user)),
            None => identity == user,
        }
    }

    fn parse(mut fields: Fields, path: &Path, line: usize, maps: &IdentMaps) -> Result<Self, String> {
        let over_tcp: Option<fn(Network) -> Origin> = match fields.one("connection type")?.text.as_str() {
            "local" => None,
            "host" => Some(Origin::Host),
            "hostssl" => Some(Origin::HostSsl),
            "hostnossl" => Some(Origin::HostNoSsl),
            other => return Err(format!("\"{other}\" is not one of local, host, hostssl and hostnossl")),
        };
        let databases = Names::parse(fields.list("database")?, Column::Database, path)?;
        let users = Names::parse(fields.list("user")?, Column::User, path)?;
        let origin = match over_tcp {
            Some(origin) => {
                let network = Network::parse(&mut fields)?;
                if network.is_empty() {
                    let path = path.display();
                    tracing::warn!("{path} line {line}: address does not match mask, so the rule applies to nobody");
                }
                origin(network)
            }
            None => Origin::Local,
        };
        let method = Method::parse(&fields.one("method")?.text)?;

        // Not an error: a reload that takes the last person out of a map has to take effect.
        let map = map_name(fields, method)?.map(|name| {
            maps.get(&name).map(<[_]>::to_vec).unwrap_or_else(|| {
                let path = path.display();
                tracing::warn!("{path} line {line}: auth_ident_file has no map \"{name}\", so the rule admits nobody");
                Vec::new()
            })
        });
        Ok(Self { method, line, origin, databases, users, map })
    }
}

/// Reads the options after the method, of which `map=` is the only one.
fn map_name(mut fields: Fields, method: Method) -> Result<Option<String>, String> {
    let mut map = None;
    while !fields.is_empty() {
        let option = fields.one("option")?.text;
        // Values stay out of messages, since some options hold passwords.
        match option.split_once('=').unwrap_or((&option, "")) {
            ("map", _) if !matches!(method, Method::Peer | Method::Cert) => {
                return Err("map= applies only to the peer and cert methods".to_owned());
            }
            ("map", name) if !name.is_empty() && map.is_none() => map = Some(name.to_owned()),
            ("map", _) => return Err("expected one map=NAME".to_owned()),
            (other, _) => return Err(format!("the option \"{other}\" is not supported")),
        }
    }
    Ok(map)
}

impl Method {
    fn parse(name: &str) -> Result<Self, String> {
        match name {
            "trust" => Ok(Self::Trust),
            "reject" => Ok(Self::Reject),
            "password" => Ok(Self::Password),
            "md5" => Ok(Self::Md5),
            "scram-sha-256" => Ok(Self::ScramSha256),
            "peer" => Ok(Self::Peer),
            "cert" => Ok(Self::Cert),
            _ => Err(format!(
                "the method \"{name}\" is not supported; use scram-sha-256, md5, password, cert, peer, trust or reject"
            )),
        }
    }
}

impl Origin {
    fn matches(self, peer: Option<IpAddr>, tls: bool) -> bool {
        match (self, peer, tls) {
            (Self::Local, None, _) => true,
            (Self::Host(network), Some(peer), _)
            | (Self::HostSsl(network), Some(peer), true)
            | (Self::HostNoSsl(network), Some(peer), false) => network.contains(peer),
            _ => false,
        }
    }
}
