//! `pg_cancel_backend` and `pg_terminate_backend` of the pid that a client was given at login.
//!
//! The server decides whether the caller may. The statement then runs as it is, finds no such process,
//! and has its answer corrected.

use crate::sql::text_of;
use crate::wire::{Report, sqlstate};

/// The other clients of the same server.
pub trait Directory {
    /// The role that the backends of the client with this pid log in as.
    fn role_of(&self, pid: u32) -> Option<Box<str>>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal {
    pub pid: u32,
    pub terminates: bool,
}

/// What the server last said about signalling a client.
#[derive(Debug, Clone, Copy)]
pub struct Permission {
    pub pid: u32,
    pub is_granted: bool,
}

impl Signal {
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
