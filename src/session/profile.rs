//! What a backend must be like to serve a client. The rest can be changed after it has been handed over.

use super::{Names, ROLE, Vars};
use crate::saved;

/// What a backend was started with beyond its pool's parameters.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub enum StartupProfile {
    #[default]
    Plain,
    /// As `Plain`, and it has served nobody yet.
    Fresh,
    /// A start-up role, start-up values that code may reset, or a replication client's parameters.
    With(Vars),
}

impl StartupProfile {
    /// A start-up role goes in the backend's own start-up packet, so that `RESET ROLE` returns to it.
    pub fn of_login(requested: &Vars) -> StartupProfile {
        requested.get(ROLE).map_or(StartupProfile::Plain, |role| StartupProfile::With(Vars::from_iter([(ROLE, role)])))
    }

    pub fn load(saved: Option<&saved::Vars>) -> StartupProfile {
        saved.map(Vars::load).map_or(StartupProfile::Plain, StartupProfile::With)
    }

    pub fn parameters(&self) -> Option<&Vars> {
        if let StartupProfile::With(parameters) = self { Some(parameters) } else { None }
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.parameters()?.get(name)
    }

    pub fn is_replication(&self) -> bool {
        self.get(b"replication").is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Profile {
    pub startup: StartupProfile,
    /// The custom settings that the client has named.
    pub defined: Names,
    /// Nobody may have named any other on the backend, since it must read NULL.
    pub is_strict: bool,
    /// It must be on the server that has the database's advisory locks.
    pub needs_home: bool,
}

impl From<StartupProfile> for Profile {
    fn from(startup: StartupProfile) -> Profile {
        Profile { startup, ..Profile::default() }
    }
}
