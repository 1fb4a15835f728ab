//! What the analyzer found in a statement.

use std::ops::Range;
use std::sync::Arc;

use super::arguments::Argument;
use super::lock::{CallSite, Level};
use super::{Effects, NameHash};

/// Inert text has no effects that need a probe and no details, and so costs no allocation.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Verdict {
    pub effects: Effects,
    pub details: Option<Arc<Details>>,
}

impl Verdict {
    /// For a statement whose text was never seen.
    pub const UNSEEN: Verdict = Verdict { effects: Effects::UNKNOWN.union(Effects::COPY), details: None };

    pub fn command(&self) -> Option<&Command> {
        self.details.as_ref()?.command.as_ref()
    }

    /// The lock call that is the whole statement.
    pub fn lone_call(&self) -> Option<&CallSite> {
        let details = self.details.as_deref()?;
        details.calls.first().filter(|_| details.command == Some(Command::LockCall))
    }

    /// The session lock call whose one result row says all that the statement did.
    pub fn counted_call(&self) -> Option<&CallSite> {
        self.lone_call().filter(|call| call.function.level == Level::Session)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Details {
    pub command: Option<Command>,
    pub calls: Vec<CallSite>,
    /// Settings that may change, in lower case.
    pub settings: Vec<Box<[u8]>>,
    /// Custom settings that it sets or resets by name, if only for its transaction. They never read NULL again.
    pub defines: Vec<Box<[u8]>>,
    /// Settings that it gives a number that is not whole, with that number. The server shows only six digits.
    pub numbers: Vec<SettingNumber>,
    pub setting_calls: Vec<SettingCall>,
    pub resets: Vec<Reset>,
    /// Each `DEALLOCATE ALL`: its position among the statements, and its text from the end of the one before.
    pub full_deallocations: Vec<(usize, Range<usize>)>,
    /// Prepared statements that the SQL names, in order.
    pub statements: Vec<(StatementUse, Box<[u8]>)>,
    /// Databases in which the server wants no other session, as it drops, renames, moves or copies them.
    /// Also the names that it gives to databases, of which nothing known before is true afterwards.
    pub vacates: Vec<Box<[u8]>>,
}

/// A setting's name, and a number as it was written.
pub type SettingNumber = (Box<[u8]>, Box<[u8]>);

/// Text that is, as a whole, something that the proxy handles specially.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    LockCall,
    DiscardAll,
    DeallocateAll,
    Deallocate(Box<[u8]>),
    /// Only statements that reset, as a driver sends when its own pool takes a connection back.
    Cleanup {
        unlocks_all: bool,
        resets_all: bool,
    },
    /// Only statements that `SET` a value for the session.
    Set,
    /// A single call of `pg_cancel_backend` or `pg_terminate_backend`.
    Signal {
        terminates: bool,
        pid: Argument,
    },
}

/// A call of `set_config` whose effect depends on its parameters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettingCall {
    pub name: Argument,
    pub value: Argument,
    pub is_local: bool,
}

/// A statement that returns settings to the backend's defaults, which are not the client's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reset {
    /// `None` is all of them.
    pub name: Option<Box<[u8]>>,
    pub local: bool,
    /// The statement's position among those of the text.
    pub index: usize,
    /// The offset at which the statement ends.
    pub end: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatementUse {
    Prepare,
    Execute,
    Deallocate,
}

/// What the body of a routine does by itself, and the names through which it may do more.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Routine {
    pub effects: Effects,
    /// These three are as in [`Details`].
    pub settings: Vec<Box<[u8]>>,
    pub defines: Vec<Box<[u8]>>,
    pub numbers: Vec<SettingNumber>,
    /// Those of `settings` that it resets.
    pub resets: Vec<Box<[u8]>>,
    /// One of its strings sets a custom setting whose name is computed, if a routine that it calls runs it.
    pub has_open_set: bool,
    pub mentions: Vec<NameHash>,
    /// Those of `mentions` that stand in the DDL of a lasting object, to which they may give a route.
    pub in_definitions: Vec<NameHash>,
}
