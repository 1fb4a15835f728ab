//! Which statements need a pin permit before they run.

use super::{Context, Policy};
use crate::sql::{Command, Effects, Verdict};
use crate::wire::Report;

/// Why a statement may keep its backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PinKind {
    /// It names a function that takes a session lock, and its client has no backend yet.
    LockCall,
    /// It may take a session lock, or wait for a lock of either level.
    Lock,
    /// The same, in a transaction that has done work, which others may be waiting for.
    LateLock,
    /// It runs code that cannot be read, or DDL.
    Unknown,
    /// It may leave other state, such as a temporary table.
    State,
    /// The same, in a transaction that has done work.
    LateState,
}

/// What becomes of the next statement that may pin.
#[derive(Debug, Default)]
pub enum PinGate {
    #[default]
    Open,
    Closed,
    /// It fails with this error, and so does its transaction.
    Refusing(Report),
}

impl PinKind {
    /// A statement with none of these needs no permit.
    pub(super) const EFFECTS: Effects =
        Effects::LOCKS.union(Effects::OBJECTS).union(Effects::BLOCKS).union(Effects::PERMANENT);

    pub(super) fn of(verdict: &Verdict, cx: &Context<'_>) -> Option<PinKind> {
        let (effects, pinning) = (verdict.effects, verdict.effects & PinKind::EFFECTS);
        if pinning.is_empty() || pinning == Effects::LISTEN && cx.directory.has_shared_listener() {
            return None;
        }
        let (may_lock, may_leave_state) = (effects.contains(Effects::LOCKS), effects.intersects(Effects::OBJECTS));
        match verdict.command() {
            _ if effects.contains(Effects::TAKES) => Some(PinKind::LockCall),
            _ if effects.contains(Effects::BLOCKS) => Some(PinKind::Lock),
            // These only let go.
            Some(Command::LockCall | Command::DiscardAll | Command::DeallocateAll) => None,
            Some(Command::Deallocate(_) | Command::Cleanup { .. } | Command::Set | Command::Signal { .. }) => None,
            None if effects.contains(Effects::CREATES_TEMP) => Some(PinKind::State),
            None if may_lock && may_leave_state => Some(PinKind::Unknown),
            None if may_lock => Some(PinKind::Lock),
            None => Some(PinKind::State),
        }
    }

    /// For a Parse, which pins if the proxy cannot carry its statement.
    pub(super) fn of_parse(name: &[u8], is_whole: bool, policy: &Policy) -> Option<PinKind> {
        (!is_whole || !name.is_empty() && !policy.carries_statements()).then_some(PinKind::State)
    }

    /// What it is in a transaction that must keep its backend while it waits.
    pub(super) fn late(self) -> PinKind {
        if self == PinKind::State { PinKind::LateState } else { self.max(PinKind::LateLock) }
    }

    pub fn may_be_state(self) -> bool {
        self >= PinKind::Unknown
    }
}
