//! Which statements must run on the server that has the database's advisory locks.

use super::{Context, PinKind};
use crate::sql::{Effects, Verdict};
use crate::wire::{Report, sqlstate};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum HomeNeed {
    #[default]
    None,
    /// It listens or notifies, which is of use only where the others do.
    Channels,
    /// It runs code that cannot be read, or DDL.
    Maybe,
    Lock,
}

/// What becomes of a lock call on a backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum LockGate {
    #[default]
    Open,
    /// It waits, since the holders on the last home may not have heard yet.
    Fenced,
    /// The locks are on another server.
    Away,
}

impl HomeNeed {
    /// A statement with none of these has no need.
    pub(super) const EFFECTS: Effects = PinKind::EFFECTS.union(Effects::TRANSACTION_LOCKS).union(Effects::CHANNELS);

    pub(super) fn of(verdict: &Verdict, cx: &Context<'_>) -> HomeNeed {
        let effects = verdict.effects;
        match PinKind::of(verdict, cx) {
            _ if effects.contains(Effects::TRANSACTION_LOCKS) => HomeNeed::Lock,
            Some(PinKind::LockCall | PinKind::Lock) => HomeNeed::Lock,
            Some(_) if effects.contains(Effects::LOCKS) => HomeNeed::Maybe,
            _ if verdict.command().is_none() && effects.intersects(Effects::LISTEN | Effects::CHANNELS) => {
                HomeNeed::Channels
            }
            _ => HomeNeed::None,
        }
    }
}

impl LockGate {
    /// On another server, code that cannot be read does run. Its client is ended if it turns out to have locked.
    pub fn stops(self, need: HomeNeed) -> bool {
        match self {
            LockGate::Open => false,
            LockGate::Fenced => need >= HomeNeed::Maybe,
            LockGate::Away => need == HomeNeed::Lock,
        }
    }

    pub(super) fn refusal() -> Report {
        let message = "cannot take an advisory lock here: this transaction or session is on another server than the database's locks";
        Report::error(sqlstate::NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Take the lock first in its transaction, or use a database that keeps to the primary.")
    }
}
