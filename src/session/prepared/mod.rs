//! Protocol-level prepared statements.
//!
//! PostgreSQL may analyse a prepared statement again at any time, but never before its Parse. So a copy on a backend
//! serves every client whose Parse is older, unless the outcome can depend on whose session it was made in.

mod budget;
mod entry;
mod naming;
mod registry;
mod statement;
mod statements;

pub use budget::MemoryBudget;
pub use entry::{Entry, Stamp};
pub use naming::{Found, Naming, Route, confirm_change, confirm_shape};
pub use registry::Registry;
pub use statement::{Statement, StatementId};
pub use statements::Statements;

/// A longer Parse is streamed, stays on its backend, and pins.
pub const MAX_CARRIED_LEN: usize = 1 << 20;

fn limit_error(message: String) -> crate::wire::Report {
    crate::wire::Report::error(crate::wire::sqlstate::PROGRAM_LIMIT_EXCEEDED, message)
        .with_hint("Close or DEALLOCATE the statements that are no longer needed.")
}
