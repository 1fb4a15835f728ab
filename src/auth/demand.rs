//! What one login must prove, and what it gets once it has.

use super::terms::PasswordMethod;
use super::{Credential, CredentialKind, denied};
use crate::wire::{Report, sqlstate};

#[derive(Debug)]
pub struct Demand {
    user: String,
    /// `None` if no password is asked for.
    method: Option<PasswordMethod>,
    account: Account,
    /// A refusal here would tell a stranger something about the user, so it waits for the proof.
    entry: Result<Entry, Report>,
}

#[derive(Debug)]
pub(super) enum Account {
    OnFile(Credential),
    /// From `auth_query`. It has no password if that is NULL or has expired.
    OnServer(Option<Credential>),
    /// It goes through the same steps as a wrong password, with the exchange that most users get.
    Unknown {
        prefers_scram: bool,
    },
    NotNeeded,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    Database(String),
    Console(Rights),
    /// The console, for the process's own system user. No setting takes its rights away.
    OwnersConsole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Look,
    /// Also `KILL_LOCK` and `KILL_CLIENT`.
    EndHolders,
    Act,
}

impl Demand {
    pub(super) fn new(
        user: &str,
        method: Option<PasswordMethod>,
        account: Account,
        entry: Result<Entry, Report>,
    ) -> Demand {
        Demand { user: user.into(), method, account, entry }
    }

    /// Who the client will be, which may differ from the name that it gave.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn is_unknown_user(&self) -> bool {
        matches!(self.account, Account::Unknown { .. })
    }

    /// How to ask for the password, if one is needed. `md5` becomes SCRAM where the secret allows nothing else.
    pub fn exchange(&self) -> Option<PasswordMethod> {
        let needs_scram = match self.account {
            Account::Unknown { prefers_scram } => prefers_scram,
            _ => self.credential().is_none_or(|credential| credential.kind() == CredentialKind::Scram),
        };
        match self.method {
            Some(PasswordMethod::Md5) if needs_scram => Some(PasswordMethod::Scram),
            method => method,
        }
    }

    pub fn credential(&self) -> Option<&Credential> {
        match &self.account {
            Account::OnFile(credential) => Some(credential),
            _ => self.credential_from_server(),
        }
    }

    pub fn credential_from_server(&self) -> Option<&Credential> {
        match &self.account {
            Account::OnServer(credential) => credential.as_ref(),
            _ => None,
        }
    }

    /// For a password that came in the clear. It passes only where the exchange would have.
    pub fn accepts(&self, password: &[u8]) -> bool {
        match (self.method, self.credential()) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(PasswordMethod::Scram), Some(credential)) if credential.kind() == CredentialKind::Md5 => false,
            (Some(_), Some(credential)) => credential.check_password(&self.user, password),
        }
    }

    /// `user` is the name that the client gave.
    pub fn wrong_password(&self, user: &str) -> Report {
        let prefix = if self.method == Some(PasswordMethod::Scram) { "SASL authentication failed: " } else { "" };
        Report::fatal(sqlstate::INVALID_PASSWORD, format!("{prefix}password authentication failed for user \"{user}\""))
    }

    /// Checks that a client who has met an older configuration's demand has met this one too.
    pub fn follows_from(&self, met: &Demand) -> Result<(), Report> {
        if met.method.is_some() && self.credential() != met.credential() {
            Err(self.wrong_password(&met.user))
        } else if self.user != met.user || self.exchange() > met.exchange() {
            Err(denied("the rules for this login changed while it was under way; connect again"))
        } else {
            Ok(())
        }
    }

    /// Call this once the demand is met.
    pub fn admit(self) -> Result<(String, Entry), Report> {
        Ok((self.user, self.entry?))
    }
}
