//! The `auth_hba_file`: the first rule that fits a connection says how it must log in.
//!
//! No line is ever skipped, since that would hand its clients to a later rule, which may be laxer. A line
//! that may fit binds along with the next that does, and one that cannot be honoured refuses.

use std::net::IpAddr;
use std::path::Path;

use super::file::{self, FileError};
use super::ident::IdentMaps;
use super::names::{Column, Names};
use super::network::Network;
use super::terms::Terms;
use super::tokens::{self, Fields, Place};

#[cfg(test)]
mod tests;

#[derive(Clone, Debug, Default)]
pub struct Hba {
    rules: Vec<Rule>,
    mistakes: Vec<String>,
}

/// Whether a rule, or one of its columns, fits a connection. `min` is "and", and `max` is "or".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    #[default]
    No,
    Maybe,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Fit {
        if fits { Fit::Yes } else { Fit::No }
    }
}

/// What the database column is matched with.
#[derive(Clone, Copy)]
pub struct DatabaseNames<'a> {
    pub name: &'a str,
    /// A rule for either name binds both.
    pub alias: Option<&'a str>,
}

impl<'a> From<&'a str> for DatabaseNames<'a> {
    fn from(name: &'a str) -> Self {
        DatabaseNames { name, alias: None }
    }
}

#[derive(Clone, Debug)]
struct Rule {
    kind: Kind,
    databases: Names,
    users: Names,
    network: Network,
    terms: Terms,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Local,
    Host,
    HostSsl,
    HostNoSsl,
    HostGssEnc,
    Unreadable,
}

impl Hba {
    pub fn load(path: &Path, maps: &IdentMaps) -> Result<Self, FileError> {
        Self::parse(&file::read(path)?, path, maps)
    }

    /// `path` is for messages and for finding included files.
    pub fn parse(text: &[u8], path: &Path, maps: &IdentMaps) -> Result<Self, FileError> {
        let mut hba = Hba { rules: Vec::new(), mistakes: maps.mistakes().into() };
        tokens::each_line(text, path, &mut |place, fields| {
            let mut rule = Rule::refusing_everyone(place.line);
            if let Err(problem) = fields.and_then(|fields| rule.read(fields, place, maps)) {
                tracing::warn!("{place}: {problem}, so logins that reach this line are refused");
                hba.mistakes.push(format!("{place}: {problem}"));
            } else if let Some(doubt) = rule.doubt() {
                tracing::warn!("{place}: {doubt}, so a login that may fit this line must also pass the next that does");
            }
            hba.rules.push(rule);
            Ok(())
        })?;
        Ok(hba)
    }

    /// What could not be read, here or among the maps, each with its place and its problem.
    pub fn mistakes(&self) -> &[String] {
        &self.mistakes
    }

    /// The terms of the first rule that fits, and of those before it that may. `peer` is `None` on a
    /// Unix socket. If no rule is sure to fit, the client must be refused.
    pub fn find<'a>(
        &self,
        database: impl Into<DatabaseNames<'a>>,
        user: &str,
        peer: Option<IpAddr>,
        tls: bool,
        physical_replication: bool,
    ) -> Option<Terms> {
        let (database, mut terms) = (database.into(), Terms::default());
        for rule in self.rules.iter().filter(|rule| rule.kind.matches(peer.is_some(), tls)) {
            let mut fit = rule.fit_names(database, user, physical_replication);
            // Last, since it may have to list the machine's addresses.
            if let Some(peer) = peer.filter(|_| fit != Fit::No) {
                fit = fit.min(rule.network.fit(peer));
            }
            match fit {
                Fit::No => {}
                Fit::Maybe => terms.add_doubtful(&rule.terms),
                Fit::Yes => {
                    terms.add(&rule.terms);
                    return Some(terms);
                }
            }
        }
        None
    }
}

impl Rule {
    fn refusing_everyone(line: usize) -> Rule {
        Rule {
            kind: Kind::Unreadable,
            databases: Names::everyone(),
            users: Names::everyone(),
            network: Network::All,
            terms: Terms::refusing(format!("line {line} cannot be read; see lockkeeper's log")),
        }
    }

    /// Narrows a rule that refuses everyone, by as much of the line as can be read.
    fn read(&mut self, mut fields: Fields, place: Place<'_>, maps: &IdentMaps) -> Result<(), String> {
        let kind = fields.one("connection type")?;
        self.kind = match kind.text() {
            "local" => Kind::Local,
            "host" | "hostnogssenc" => Kind::Host,
            "hostssl" => Kind::HostSsl,
            "hostnossl" => Kind::HostNoSsl,
            "hostgssenc" => Kind::HostGssEnc,
            _ => return Err(format!("{kind} is not a connection type")),
        };
        // If a field is missing, there is no telling which column the others belong to.
        let is_local = self.kind == Kind::Local;
        let (databases, users) = (fields.list("database")?, fields.list("user")?);
        let address = if is_local { None } else { Some(fields.one("address")?) };
        let mask = if address.as_ref().is_some_and(Network::needs_mask) { Some(fields.one("mask")?) } else { None };
        let method = fields.one("method")?;

        self.databases = Names::parse(databases, Column::Database, place)?;
        self.users = Names::parse(users, Column::User, place)?;
        if let Some(address) = address {
            self.network = Network::parse(&address, mask.as_ref())?;
        }
        self.terms = Terms::parse(&method, fields, is_local, maps, place)?;
        Ok(())
    }

    fn fit_names(&self, database: DatabaseNames<'_>, user: &str, physical_replication: bool) -> Fit {
        let by_database = if physical_replication {
            self.databases.fit_physical_replication()
        } else {
            let by_alias = database.alias.map_or(Fit::No, |alias| self.databases.fit(alias, user));
            self.databases.fit(database.name, user).max(by_alias)
        };
        by_database.min(self.users.fit(user, database.name))
    }

    fn doubt(&self) -> Option<&'static str> {
        self.databases.doubt().or(self.users.doubt()).or(self.network.doubt())
    }
}

impl Kind {
    fn matches(self, is_tcp: bool, tls: bool) -> bool {
        match self {
            Kind::Local => !is_tcp,
            Kind::Host => is_tcp,
            Kind::HostSsl => is_tcp && tls,
            Kind::HostNoSsl => is_tcp && !tls,
            // lockkeeper declines GSSAPI encryption.
            Kind::HostGssEnc => false,
            Kind::Unreadable => true,
        }
    }
}
