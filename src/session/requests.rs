//! The messages that a backend has been sent and has not answered, and what to do with each answer.

use std::collections::VecDeque;
use std::sync::Arc;

use super::cache::ServerName;
use super::probe::Findings;
use super::statement::{Entry, Statement};
use super::task::Task;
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

/// What the answer means to the proxy.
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
    Refuse(Report),
    Probe(Box<Findings>),
    Replay(Option<Report>),
}

#[derive(Debug)]
pub struct Request {
    pub kind: Kind,
    pub audience: Audience,
    pub purpose: Purpose,
}

/// A change to the client's statements. An error can skip it, so it counts only once confirmed.
#[derive(Debug)]
pub struct Change {
    /// How many Syncs went before it.
    pub segment: u32,
    pub name: Box<[u8]>,
    /// `None` drops the statement.
    pub entry: Option<Entry>,
    pub server_name: Option<ServerName>,
}

/// The proxy's own Describe of a statement that was just prepared.
#[derive(Debug)]
pub struct Description {
    pub name: Box<[u8]>,
    pub statement: Arc<Statement>,
    /// `None` is the unnamed statement.
    pub server_name: Option<ServerName>,
    pub parameter_types: Box<[u8]>,
}

/// Where the conversation with a backend stands.
#[derive(Debug, Default)]
pub struct Flow {
    pub requests: VecDeque<Request>,
    pub changes: VecDeque<Change>,
    pub segment: u32,
    /// The client has sent extended messages and no Sync after them.
    pub unsynced: bool,
    /// The server failed, and ignores all that comes before the client's next Sync.
    pub skipping: bool,
    /// The client's next message must wait until all requests are answered.
    pub held: bool,
    pub copying_in: bool,
    /// The error that the client's next use of a statement gets.
    pub refusal: Option<Report>,
}

impl Flow {
    /// Bounds the memory of a client that pipelines without reading.
    const MAX_REQUESTS: usize = 16_384;
    /// Pending changes are searched one by one.
    const MAX_CHANGES: usize = 256;

    #[inline]
    pub fn push(&mut self, kind: Kind, audience: Audience, purpose: Purpose) {
        self.requests.push_back(Request { kind, audience, purpose });
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.requests.len() >= Flow::MAX_REQUESTS || self.changes.len() >= Flow::MAX_CHANGES
    }

    #[inline]
    pub fn pending_change(&self, name: &[u8]) -> Option<&Change> {
        self.changes.iter().rfind(|change| *change.name == *name)
    }
}
