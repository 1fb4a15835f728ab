//! Which clients of a database may have a backend, as it is paused, removed or shut down.

use crate::session::{PinKind, Pins, end_of_listening};
use crate::wire::{Report, sqlstate};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Admission {
    #[default]
    Open,
    /// It will pause once its pinned clients are done. Until then it serves all but new pins of their kind,
    /// since many of those clients do their work on a second connection.
    Draining(Awaited),
    /// The same, before it stops for good. Those pins would wait in vain, so they are refused.
    Closing(Awaited),
    Paused,
    Removed,
    ShuttingDown,
}

/// The pinned clients that a database waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// No holder is among them.
    OtherState,
    Holders,
}

impl Awaited {
    /// A listener is not waited for, since it would never be done.
    pub(super) fn of(pins: Pins) -> Option<Awaited> {
        let awaited = if pins.contains(Pins::LOCK) { Awaited::Holders } else { Awaited::OtherState };
        (!(pins - Pins::LISTEN).is_empty()).then_some(awaited)
    }
}

impl Admission {
    pub(super) const ALL: [Admission; 8] = [
        Admission::Open,
        Admission::Draining(Awaited::OtherState),
        Admission::Draining(Awaited::Holders),
        Admission::Closing(Awaited::OtherState),
        Admission::Closing(Awaited::Holders),
        Admission::Paused,
        Admission::Removed,
        Admission::ShuttingDown,
    ];

    /// What a database is that must first wait for someone to become this.
    pub(super) fn while_waiting(self, awaited: Awaited) -> Admission {
        if self == Admission::Paused { Admission::Draining(awaited) } else { Admission::Closing(awaited) }
    }

    /// A database that is to stop takes no new holders. Once those are gone it takes no other pins, or ones that
    /// overlap would keep it waiting for ever.
    pub fn holds_back(self, kind: PinKind) -> bool {
        match self {
            Admission::Open => false,
            Admission::Draining(Awaited::Holders) | Admission::Closing(Awaited::Holders) => kind == PinKind::LockCall,
            _ => kind == PinKind::LockCall || kind == PinKind::State,
        }
    }

    /// What a client is told that asks for a backend.
    pub fn refusal(self) -> Option<Report> {
        let message = if self == Admission::Removed { "database removed" } else { "server shutting down" };
        (self > Admission::Paused).then(|| Report::fatal(sqlstate::ADMIN_SHUTDOWN, message))
    }

    /// What a pin that is held back gets while its database is closing.
    pub(super) fn end_of_pinning() -> Report {
        let message = "server shutting down, or database removed: no new lock or other pin is taken";
        Report::fatal(sqlstate::ADMIN_SHUTDOWN, message)
    }

    /// What a listener is told once no backend is kept.
    pub fn end_of_listening(self) -> Report {
        self.refusal().unwrap_or_else(|| end_of_listening(sqlstate::ADMIN_SHUTDOWN, "the database is paused"))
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
