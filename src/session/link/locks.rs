//! What is known about the session locks on one backend.

use crate::sql::Action;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum LockState {
    /// The only state in which a backend may be shared.
    #[default]
    Clean,
    Counted(u32),
    /// The server said so. How many unlocks it will take is unknown.
    Held,
    Unknown {
        was_held: bool,
    },
}

impl LockState {
    /// Whether the client must be treated as a holder.
    pub fn holds(self) -> bool {
        !matches!(self, LockState::Clean | LockState::Unknown { was_held: false })
    }

    pub fn is_unknown(self) -> bool {
        matches!(self, LockState::Unknown { .. })
    }

    pub fn doubted(self) -> LockState {
        LockState::Unknown { was_held: self.holds() }
    }

    /// After a call that did what its name says.
    pub fn after(self, action: Action) -> LockState {
        match (action, self) {
            (Action::UnlockAll, _) | (Action::Unlock, LockState::Counted(1)) => LockState::Clean,
            (Action::Unlock, LockState::Counted(count)) => LockState::Counted(count - 1),
            // From `Clean`, this released a lock that nobody knew of, and there may be more.
            (Action::Unlock, _) => self.doubted(),
            (_, LockState::Clean) => LockState::Counted(1),
            (_, LockState::Counted(count)) => count.checked_add(1).map_or(LockState::Held, LockState::Counted),
            (_, LockState::Held) => LockState::Held,
            (_, LockState::Unknown { .. }) => LockState::Unknown { was_held: true },
        }
    }
}
