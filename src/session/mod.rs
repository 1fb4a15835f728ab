//! The state machine between one client and one backend. Bytes and time go in, bytes and events
//! come out: it does no I/O and reads no clock.
//!
//! A [`Session`] is what a client takes from backend to backend. A [`Link`] is what is known about
//! a backend. [`examine`] reads a client that has no backend, [`send`] and [`receive`] relay, and
//! [`settle`] ends a transaction. The backend may be shared once [`ask`] has dealt with each [`next_doubt`].

mod begin;
mod check;
mod client;
mod detached;
mod execution;
mod home;
mod link;
mod message;
mod origin;
mod outgoing;
mod permit;
mod prepared;
mod probe;
mod profile;
mod receiver;
mod sender;
mod settings;
mod settle;
mod signal;
mod subscription;
mod task;

use bytes::BytesMut;

pub use begin::postpone;
pub use check::put_check;
pub use client::Session;
pub use detached::{Demand, Examined, examine, foresee, prepare_locally, refuse, waiting_call};
pub use home::{HomeNeed, LockGate};
pub use link::{Departure, Holdings, Link, LockNames, Note, Pins, Reply, ServerState};
pub use origin::Origin;
pub use permit::{PinGate, PinKind};
pub use prepared::{MemoryBudget, Registry};
pub use probe::{Findings, HeldLock, Question};
pub use profile::{Profile, StartupProfile};
pub use receiver::receive;
pub use sender::{Sent, Stop, send};
pub use settings::{AUTHORIZATION, Baseline, Names, READ_COMMITTED, ROLE, SettingsDoubt, Vars};
pub use settle::{Doubt, Settled, ask, next_doubt, settle};
pub use signal::Signal;
pub use subscription::{
    Channels, MARKER_CHANNEL, MAX_SHARED_CHANNELS, Pushed, Source, Subscription, inherit_marker_number, marker_number,
};
pub use subscription::{addressee, end_of_listening, put_channel_command};

use crate::catalog::{Catalog, Snapshot};
use crate::clock::Moment;
use crate::config::PoolMode;
use crate::sql::{Call, Key};
use crate::stats::Counters;
use crate::wire::Report;

/// The settings that the state machine obeys.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub mode: PoolMode,
    pub probe_always: bool,
    /// For each backend. Zero leaves named statements where they were prepared.
    pub max_prepared_statements: usize,
    pub max_client_statements: usize,
    pub max_packet_size: usize,
    pub refuses_simple_queries: bool,
}

impl Policy {
    fn shares_backends(&self) -> bool {
        self.mode != PoolMode::Session
    }

    fn carries_statements(&self) -> bool {
        self.shares_backends() && self.max_prepared_statements > 0
    }
}

/// What a session may ask about the rest of the process.
pub trait Directory {
    /// The role that the backends of the client with this pid log in as, if it is a client of the same server.
    fn role_of(&self, pid: u32) -> Option<Box<str>>;
    /// Whether its database has a shared listener open, so that a LISTEN will not pin.
    fn has_shared_listener(&self) -> bool;
}

/// What a session shares with the others of its pool.
pub struct Context<'a> {
    pub now: Moment,
    pub policy: &'a Policy,
    pub catalog: &'a std::sync::Arc<Catalog>,
    pub registry: &'a Registry,
    pub lock_names: &'a std::sync::Arc<LockNames>,
    pub counters: &'a Counters,
    pub directory: &'a dyn Directory,
}

impl Context<'_> {
    #[inline]
    fn snapshot(&self) -> arc_swap::Guard<std::sync::Arc<Snapshot>> {
        self.catalog.snapshot()
    }
}

/// What the caller must do next. It empties these after each call.
#[derive(Debug, Default)]
pub struct Actions {
    pub to_client: BytesMut,
    pub to_server: BytesMut,
    pub events: Vec<Event>,
}

impl Actions {
    #[inline]
    pub fn clear(&mut self) {
        self.to_client.clear();
        self.to_server.clear();
        self.events.clear();
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// A statement that was only a lock call has its answer.
    CallEnded,
    WrongUnlock(Call),
    Deadlock(Option<Call>),
    Collision {
        key: Key,
        names: [Box<[u8]>; 2],
    },
    ProbeFailed(Report),
    /// The server has answered a doubt, with any locks that it was asked for. `None` vouches for no other backend.
    Answered(Option<Vec<HeldLock>>),
    /// The client prepared a second statement by this name, and gets the server's error.
    NameTaken(Box<[u8]>),
    /// A statement that needs this database to have no sessions is on its way.
    Vacates(Box<[u8]>),
    /// One that may change what new sessions start with is on its way.
    AltersDefaults,
    Signal(Signal),
    /// The shared listener must pass on all that has been committed so far.
    Flush,
}

/// Why the two can go no further together.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The client gets this FATAL.
    Client(Report),
    /// The backend is of no more use, for this reason.
    Backend(Report),
    /// The backend refused the client's settings, or its check. None of the client's bytes were sent.
    Replay(Report),
}
