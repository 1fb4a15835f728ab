//! Which clients of a database may have a backend, as it is paused, removed or shut down.

use crate::session::PinKind;
use crate::wire::{Report, sqlstate};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Admission {
    #[default]
    Open,
    /// It will pause once its pinned clients are done. Until then it serves all but new lock calls,
    /// since many of those clients do their work on a second connection.
    Draining,
    /// The same, before it stops for good. Those calls would wait in vain, so they are refused.
    Closing,
    Paused,
    Removed,
    ShuttingDown,
}

impl Admission {
    /// What a database is that must first wait for someone to become this.
    pub(super) fn while_waiting(self) -> Admission {
        if self == Admission::Paused { Admission::Draining } else { Admission::Closing }
    }

    /// A database that is to stop takes no new holders.
    pub fn holds_back(self, kind: PinKind) -> bool {
        kind == PinKind::LockCall && self != Admission::Open
    }

    /// What a client is told that asks for a backend.
    pub fn refusal(self) -> Option<Report> {
        let message = if self == Admission::Removed { "database removed" } else { "server shutting down" };
        (self > Admission::Paused).then(|| Report::fatal(sqlstate::ADMIN_SHUTDOWN, message))
    }

    /// What a lock call gets while its database is closing.
    pub(super) fn end_of_locking() -> Report {
        Report::fatal(sqlstate::ADMIN_SHUTDOWN, "server shutting down, or database removed: no new lock is taken")
    }

    /// What a listener is told once no backend is kept.
    pub fn end_of_listening(self) -> Report {
        let message = "terminating connection because its LISTEN has ended: the database is paused";
        self.refusal().unwrap_or_else(|| Report::fatal(sqlstate::ADMIN_SHUTDOWN, message))
    }

    /// Why no backend is kept.
    pub(super) fn closing_reason(self) -> Option<&'static str> {
        (self >= Admission::Paused).then_some(if self == Admission::Paused {
            "pause mode"
        } else {
            "the database is closing"
        })
    }
}
