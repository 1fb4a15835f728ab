//! `pg_cancel_backend` and `pg_terminate_backend` of the pid that a client was given at login.
//!
//! The server decides whether the caller may. The statement then runs as it is, finds no such process,
//! and has its answer corrected.

use super::{AUTHORIZATION, Context, ROLE, Session};
use crate::sql::{Command, Verdict, text_of};
use crate::wire::request::Parameter;
use crate::wire::{Report, sqlstate};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal {
    pub pid: u32,
    pub terminates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// Once the statement has succeeded.
    Due(Signal),
    Done,
}

/// What the server last said about signalling a client.
#[derive(Debug, Clone, Copy)]
pub struct Permission {
    pub pid: u32,
    pub is_granted: bool,
}

impl Signal {
    pub(super) fn of(verdict: &Verdict, parameters: &[Parameter<'_>]) -> Option<Signal> {
        let Some(Command::Signal { terminates, pid }) = verdict.command() else { return None };
        Some(Signal { pid: pid.number(parameters, true)?.try_into().ok()?, terminates: *terminates })
    }

    /// For a caller that must wait, perhaps for the very backend that its target has. Says whether the
    /// signal is to go now, because the server could not refuse it: both have the same role.
    pub fn goes_ahead(self, session: &mut Session, cx: &Context<'_>) -> bool {
        let has_other_role = [ROLE, AUTHORIZATION].into_iter().any(|name| {
            session.settings.get(name).or(session.profile.startup.get(name)).is_some()
                || session.origin.baseline().overrides(name)
        });
        session.has_signalled = !has_other_role
            && self.pid != session.pid
            && session.postponed.is_none()
            && !cx.snapshot().restricts_signals
            && cx.directory.role_of(self.pid).is_some_and(|role| Some(role) == cx.directory.role_of(session.pid));
        session.has_signalled
    }

    /// It has a row if the current user may signal a session of the role `$1`.
    pub(super) fn permission_query() -> String {
        format!(
            "SELECT FROM pg_catalog.pg_roles target, pg_catalog.pg_roles caller \
             WHERE target.rolname OPERATOR(pg_catalog.=) {}::pg_catalog.name \
             AND caller.rolname OPERATOR(pg_catalog.=) current_user AND (caller.rolsuper OR NOT target.rolsuper \
             AND (pg_catalog.pg_has_role(target.oid, 'USAGE') OR pg_catalog.pg_has_role('pg_signal_backend', 'USAGE')))",
            text_of("$1")
        )
    }

    pub(super) fn denial(self) -> Report {
        let action = if self.terminates { "terminate process" } else { "cancel query" };
        Report::error(sqlstate::INSUFFICIENT_PRIVILEGE, format!("permission denied to {action}")).with_hint(
            "It takes the privileges of that session's role or of pg_signal_backend, or a superuser for a superuser's.",
        )
    }
}
