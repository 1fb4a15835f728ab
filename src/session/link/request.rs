//! A message that a backend has been sent and has not answered, and what to do with the answer.

use std::sync::Arc;

use super::{Leftover, ServerName};
use crate::session::prepared::{Stamp, Statement};
use crate::session::probe::Findings;
use crate::session::task::Task;
use crate::wire::Report;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Parse, Bind, Describe, Execute or Close. After an error the server skips these up to a Sync.
    Extended,
    Sync,
    /// Query or FunctionCall, or a whole transaction of the proxy's own, up to its Sync.
    Simple,
}

/// Who gets the answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Client,
    /// The proxy put it among the client's messages, so its error is the client's too.
    ClientOnError,
    Proxy,
}

/// What the answer means to the proxy. A tag of a whole word keeps its copies aligned, which is measurably faster.
#[repr(u64)]
#[derive(Debug)]
pub enum Purpose {
    None,
    /// It makes the oldest of the pending changes.
    Change,
    Execution(Box<Task>),
    Describe(Box<Description>),
    /// It closes a name that must not stay on the backend.
    Evict(Box<Box<[u8]>>),
    /// It fails on purpose, so that the server's transaction does too. The client gets this error.
    Refuse(Box<Report>),
    Probe(Box<Findings>),
    /// It gives the fingerprint of the definitions, unless it fails.
    Check(Option<Box<[u8]>>),
    Replay(Option<Box<Report>>),
    /// It moves the client's subscription, unless it fails.
    Move(Option<Box<Report>>),
    /// It gives a row if the client may signal the other client that has this pid.
    Permission(u32),
    Discard(Leftover),
}

#[derive(Debug)]
pub struct Request {
    pub kind: Kind,
    pub audience: Audience,
    pub purpose: Purpose,
}

/// The proxy's own Describe of a statement that was just prepared.
#[derive(Debug)]
pub struct Description {
    pub name: Box<[u8]>,
    pub statement: Arc<Statement>,
    /// `None` is the unnamed statement.
    pub server_name: Option<ServerName>,
    pub sent: Stamp,
    pub parameter_types: Box<[u8]>,
}
