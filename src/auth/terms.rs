//! What `auth_type` or an HBA line asks of a login. The terms of several lines add up.

use super::denied;
use super::ident::{IdentMaps, Map};
use super::request::Channel;
use super::tokens::{Fields, Place, Token};
use crate::wire::Report;

/// Weakest first. Each will do where an earlier one is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PasswordMethod {
    Cleartext,
    Md5,
    Scram,
}

/// The default asks for nothing, as `trust` does.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Why nobody passes.
    refusal: Option<String>,
    password: Option<PasswordMethod>,
    needs_certificate: bool,
    needs_system_user: bool,
    /// Each must lead from the certificate's name or the system user to the user.
    maps: Vec<Map>,
}

/// PostgreSQL's methods that lockkeeper does not have. It has `ident` on a Unix socket, where that means `peer`.
const LACKING: [&str; 8] = ["ident", "gss", "sspi", "ldap", "radius", "pam", "bsd", "oauth"];

impl Terms {
    pub(super) fn with_password(method: PasswordMethod) -> Terms {
        Terms { password: Some(method), ..Terms::default() }
    }

    pub(super) fn with_certificate() -> Terms {
        Terms { needs_certificate: true, maps: vec![Map::SameName], ..Terms::default() }
    }

    pub(super) fn refusing(reason: String) -> Terms {
        Terms { refusal: Some(reason), ..Terms::default() }
    }

    /// Reads the method of an HBA line, and the options after it.
    pub(super) fn parse(
        method: &Token,
        options: Fields,
        is_local: bool,
        maps: &IdentMaps,
        place: Place<'_>,
    ) -> Result<Terms, String> {
        let lacking = |what: &str| {
            tracing::warn!("{place}: {what} is not supported, so logins that reach this line are refused");
            Terms::refusing(format!("line {} asks for {what}, which lockkeeper does not support", place.line))
        };
        let peer = || Terms { needs_system_user: true, maps: vec![Map::SameName], ..Terms::default() };
        let mut terms = match method.text() {
            "trust" => Terms::default(),
            "reject" => Terms::refusing(format!("line {} says reject", place.line)),
            "password" => Terms::with_password(PasswordMethod::Cleartext),
            "md5" => Terms::with_password(PasswordMethod::Md5),
            "scram-sha-256" => Terms::with_password(PasswordMethod::Scram),
            "cert" => Terms::with_certificate(),
            "peer" => peer(),
            "ident" if is_local => peer(),
            name if LACKING.contains(&name) => return Ok(lacking(&format!("the method \"{name}\""))),
            _ => return Err(format!("{method} is not an authentication method")),
        };
        let takes_map = !terms.maps.is_empty();
        for option in options.rest() {
            match option.text().split_once('=') {
                Some(("map", name)) if takes_map && !name.is_empty() => terms.maps = vec![maps.get(name, place)],
                Some(("map", _)) => return Err("map= needs a name, and the method peer or cert".into()),
                Some(("clientcert", "verify-ca")) => terms.needs_certificate = true,
                Some(("clientcert", "verify-full")) if takes_map => terms.needs_certificate = true,
                Some(("clientcert", "verify-full")) => terms.add(&Terms::with_certificate()),
                Some(("clientcert", _)) => return Err("clientcert must be verify-ca or verify-full".into()),
                Some(("clientname", "CN")) => {}
                Some(("clientname", "DN")) => return Ok(lacking("clientname=DN")),
                Some(("clientname", _)) => return Err("clientname must be CN or DN".into()),
                _ => return Err(format!("{option} is not an option of this method")),
            }
        }
        Ok(terms)
    }

    pub(super) fn add(&mut self, other: &Terms) {
        self.refusal = self.refusal.take().or_else(|| other.refusal.clone());
        self.password = self.password.max(other.password);
        self.needs_certificate |= other.needs_certificate;
        self.needs_system_user |= other.needs_system_user;
        self.maps.extend_from_slice(&other.maps);
    }

    /// Adds the terms of a line that may not fit. Its refusal says so, or it would puzzle those whom it is not for.
    pub(super) fn add_doubtful(&mut self, other: &Terms) {
        if let (None, Some(reason)) = (&self.refusal, &other.refusal) {
            self.refusal = Some(format!("{reason}, and lockkeeper cannot tell whether it applies"));
        }
        self.add(other);
    }

    pub(super) fn password(&self) -> Option<PasswordMethod> {
        self.password
    }

    /// Whether this system user or certificate name may log in as `user`.
    pub fn admits(&self, identity: &str, user: &str) -> bool {
        self.maps.iter().all(|map| map.admits(identity, user))
    }

    /// Checks all but the password.
    pub(super) fn check(&self, user: &str, database: &str, channel: &Channel) -> Result<(), Report> {
        if let Some(reason) = &self.refusal {
            return Err(denied(format!(
                "login rejected by auth_hba_file for user \"{user}\", database \"{database}\": {reason}"
            )));
        }
        if self.needs_certificate && channel.certificate().is_none() {
            let message = format!("certificate authentication failed for user \"{user}\": no client certificate");
            return Err(denied(message));
        }
        let is_admitted = self.maps.is_empty() || channel.identity().is_some_and(|name| self.admits(&name, user));
        if !is_admitted || self.needs_system_user && channel.uid().is_none() {
            return Err(self.failure(user));
        }
        Ok(())
    }

    /// For a login with no password. An unknown user gets this too.
    pub(super) fn failure(&self, user: &str) -> Report {
        let method = match (self.needs_system_user, self.needs_certificate) {
            (true, _) => "peer",
            (false, true) => "certificate",
            (false, false) => "\"trust\"",
        };
        denied(format!("{method} authentication failed for user \"{user}\""))
    }
}
