//! The one place that says what a login must prove, or why it is refused.

use std::collections::HashMap;

use super::demand::{Account, Demand, Entry, Rights};
use super::hba::DatabaseNames;
use super::request::{self, Channel, Request};
use super::terms::{PasswordMethod, Terms};
use super::{Credential, Hba, denied};
use crate::config::{AuthType, Config, DatabaseEntry, Dialect, SslMode, keeps_out};
use crate::wire::Report;
use crate::wire::request::MAX_NAME_LEN;
use crate::wire::startup::Replication;

/// The console's clients are listed under this database, which has no pools.
pub const CONSOLE: &str = "pgbouncer";
/// The console's other name, unless a database has it.
const OWN_CONSOLE: &str = "lockkeeper";

/// The parts of one configuration that bear on logins.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub config: &'a Config,
    pub credentials: &'a HashMap<String, Credential>,
    pub hba: Option<&'a Hba>,
    /// Under `md5`, whether most of `credentials` would be asked for SCRAM.
    pub prefers_scram: bool,
}

/// A user to look up on a server.
#[derive(Debug)]
pub struct AuthQuery {
    pub database: String,
    pub auth_user: String,
    pub sql: String,
    pub user: String,
}

/// The row that it returned.
#[derive(Debug)]
pub struct Role {
    pub name: Vec<u8>,
    pub password: Option<Credential>,
}

#[derive(Clone, Copy)]
enum Target<'a> {
    Console,
    Database(&'a str),
}

impl Policy<'_> {
    /// `look_up` runs `auth_query`. It is called only for a user who is not on file, and whom no rule refuses.
    pub async fn judge<F>(self, request: &Request, look_up: impl FnOnce(AuthQuery) -> F) -> Result<Demand, Report>
    where
        F: Future<Output = Result<Option<Role>, Report>>,
    {
        self.check_channel(request.channel())?;
        let (target, user) = (self.target(request)?, self.user_as_configured(request.user()));
        let is_own_uid = || request.channel().uid() == Some(rustix::process::getuid().as_raw());
        if matches!(target, Target::Console) && user == CONSOLE && is_own_uid() {
            return Ok(Demand::new(user, None, Account::NotNeeded, Ok(Entry::OwnersConsole)));
        }
        let terms = self.terms(request, target, request.user())?;
        let demand = |account| Demand::new(user, terms.password(), account, self.entry(target, user));
        if self.config.settings.auth_type == AuthType::Any {
            return Ok(demand(Account::NotNeeded));
        }
        if let Some(credential) = self.credentials.get(user) {
            return Ok(demand(Account::OnFile(credential.clone())));
        }
        let Some(query) = self.auth_query(target, request.user()) else {
            let is_listed = self.config.dialect == Dialect::Native && self.config.users.contains_key(user);
            return match terms.password() {
                Some(_) => Ok(demand(Account::Unknown { prefers_scram: self.prefers_scram })),
                None if is_listed => Ok(demand(Account::NotNeeded)),
                None => Err(terms.failure(user)),
            };
        };
        match look_up(query).await? {
            Some(role) if role.name == request.user().as_bytes() => Ok(demand(Account::OnServer(role.password))),
            Some(role) => self.judge_renamed(request, target, terms.password(), role),
            None if terms.password().is_some() => Ok(demand(Account::Unknown { prefers_scram: true })),
            None => Err(denied(format!("no such user: \"{user}\""))),
        }
    }

    /// The client becomes the user that `auth_query` named, so it must also prove all that this user must.
    fn judge_renamed(
        self,
        request: &Request,
        target: Target<'_>,
        method: Option<PasswordMethod>,
        role: Role,
    ) -> Result<Demand, Report> {
        let name = request::name("user", &role.name)?;
        let (terms, user) = (self.terms(request, target, &name), self.user_as_configured(&name));
        let method = method.max(terms.as_ref().ok().and_then(Terms::password));
        let account = self.credentials.get(user).cloned().map_or(Account::OnServer(role.password), Account::OnFile);
        Ok(Demand::new(user, method, account, terms.and_then(|_| self.entry(target, user))))
    }

    /// What a user who has logged in may do in the console.
    pub fn rights(self, user: &str) -> Result<Rights, Report> {
        let (settings, is_user) = (&self.config.settings, |name: &String| name == user);
        if settings.admin_users.iter().any(is_user) {
            Ok(Rights::Act)
        } else if self.config.url_user() == Some(user) {
            Ok(Rights::EndHolders)
        } else if settings.stats_users.iter().any(is_user) || settings.auth_type == AuthType::Any {
            Ok(Rights::Look)
        } else {
            Err(denied(format!("not allowed: user \"{user}\" is in neither admin_users nor stats_users")))
        }
    }

    fn entry(self, target: Target<'_>, user: &str) -> Result<Entry, Report> {
        match target {
            Target::Console => self.rights(user).map(Entry::Console),
            Target::Database(name) => Ok(Entry::Database(name.into())),
        }
    }

    /// `http_listen` has no TLS to require, but where a certificate is part of the proof, it cannot do without.
    fn check_channel(self, channel: &Channel) -> Result<(), Report> {
        match (self.config.settings.client_tls_sslmode, channel) {
            (SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull, Channel::Plain(_)) => {
                Err(denied("SSL required (client_tls_sslmode)"))
            }
            (SslMode::VerifyCa | SslMode::VerifyFull, Channel::Tls(_, None) | Channel::WebPage(_)) => {
                Err(denied("client certificate required (client_tls_sslmode)"))
            }
            (_, Channel::WebPage(peer)) if keeps_out(&self.config.settings, *peer) => {
                Err(denied("with no password asked and a local listen_addr, the web page serves only this machine"))
            }
            _ => Ok(()),
        }
    }

    fn console_alias(self) -> Option<&'static str> {
        Some(OWN_CONSOLE).filter(|&name| !self.config.databases.contains_key(name))
    }

    fn target<'a>(&'a self, request: &'a Request) -> Result<Target<'a>, Report> {
        let name = request.database();
        if name != CONSOLE && (name != OWN_CONSOLE || self.console_alias().is_none()) {
            Ok(Target::Database(as_configured(name, self.config.databases.keys())))
        } else if request.replication().is_some() {
            Err(denied(format!("database \"{name}\" is the console, which takes no replication connections")))
        } else {
            Ok(Target::Console)
        }
    }

    fn user_as_configured<'a>(&'a self, name: &'a str) -> &'a str {
        as_configured(name, self.credentials.keys().chain(self.config.users.keys()))
    }

    /// What the rules ask of `user`, if its connection meets all of that but a password.
    fn terms(self, request: &Request, target: Target<'_>, user: &str) -> Result<Terms, Report> {
        let terms = match (self.config.settings.auth_type, target) {
            (AuthType::Any, Target::Database(name))
                if self.config.database(name).is_some_and(|entry| entry.user.is_none()) =>
            {
                return Err(denied(format!(
                    "bouncer config error: auth_type any needs a user in the entry of database \"{name}\""
                )));
            }
            (AuthType::Any | AuthType::Trust, _) => Terms::default(),
            (AuthType::Plain, _) => Terms::with_password(PasswordMethod::Cleartext),
            (AuthType::Md5, _) => Terms::with_password(PasswordMethod::Md5),
            (AuthType::Scram, _) => Terms::with_password(PasswordMethod::Scram),
            (AuthType::Cert, _) => Terms::with_certificate(),
            (AuthType::Hba, _) => self.hba_terms(request, target, user)?,
        };
        terms.check(user, request.database(), request.channel())?;
        Ok(terms)
    }

    fn hba_terms(self, request: &Request, target: Target<'_>, user: &str) -> Result<Terms, Report> {
        let names = match target {
            Target::Console => DatabaseNames { name: CONSOLE, alias: self.console_alias() },
            Target::Database(_) => request.database().into(),
        };
        let (address, is_secure) = (request.channel().address(), matches!(request.channel(), Channel::Tls(..)));
        let is_physical = request.replication() == Some(Replication::Physical);
        self.hba.and_then(|hba| hba.find(names, user, address, is_secure, is_physical)).ok_or_else(|| {
            let host = address.map_or("unix".into(), |address| address.to_string());
            let what = if is_physical { "replication".into() } else { format!("database \"{}\"", request.database()) };
            let encryption = if is_secure { "SSL encryption" } else { "no encryption" };
            denied(format!("no auth_hba_file entry for host \"{host}\", user \"{user}\", {what}, {encryption}"))
        })
    }

    fn auth_query(self, target: Target<'_>, user: &str) -> Option<AuthQuery> {
        let (settings, no_entry) = (&self.config.settings, DatabaseEntry::default());
        let (name, entry) = match target {
            Target::Console => (CONSOLE, &no_entry),
            Target::Database(name) => (name, self.config.database(name)?),
        };
        Some(AuthQuery {
            auth_user: entry.auth_user.as_ref().or(settings.auth_user.as_ref())?.clone(),
            database: entry.auth_dbname.as_deref().or(settings.auth_dbname.as_deref()).unwrap_or(name).into(),
            sql: entry.auth_query.as_ref().unwrap_or(&settings.auth_query).clone(),
            user: user.into(),
        })
    }
}

/// The configuration may spell out a name that is too long, and that a request has only the start of.
fn as_configured<'a>(name: &'a str, configured: impl Iterator<Item = &'a String>) -> &'a str {
    if name.len() < MAX_NAME_LEN {
        return name;
    }
    configured.filter(|long| long.starts_with(name)).min().map_or(name, String::as_str)
}
