//! What a backend was started with beyond its pool's parameters.

use crate::session::Vars;

/// A backend serves only clients that ask for the same.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub enum StartupProfile {
    #[default]
    Plain,
    /// As `Plain`, and it has served nobody yet.
    Fresh,
    /// A start-up role, or a replication client's parameters.
    With(Vars),
}

impl StartupProfile {
    pub fn parameters(&self) -> Option<&Vars> {
        if let StartupProfile::With(parameters) = self { Some(parameters) } else { None }
    }

    pub fn is_replication(&self) -> bool {
        self.parameters().is_some_and(|parameters| parameters.get(b"replication").is_some())
    }
}
