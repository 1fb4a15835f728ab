//! Version 1 of the format, as CBOR with named fields.
//!
//! Every later release must read this. It may add a field that has a default; any other change is a new version.
//! That includes a new message, and a change to what the values mean: a `Moment` is on the machine's monotonic clock,
//! a lock call's id is `call_id`'s, holds are counted in `HOLD_BUCKETS`, and counters, pins and events go by name.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

pub const VERSION: u32 = 1;

/// Its place among those that come with a message.
pub type Descriptor = usize;
/// To one of the values in [`Shared`].
pub type Reference = u64;
/// Names and values, each ended by a NUL.
pub type Vars = Bytes;
/// The body of an ErrorResponse.
pub type Report = Bytes;
/// The arguments of a lock function: one, or two.
pub type Key = (i64, Option<i32>);

macro_rules! records {
    ($($record:item)*) => { $(#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)] $record)* };
}

// The conversation.
records! {
    /// Each side's first message. Its form is the same in every version.
    pub struct Hello {
        pub format: u32,
        pub release: String,
        pub pid: u32,
    }

    pub enum Message {
        /// To the running process: start the binary at your path, and answer with `Done`.
        Upgrade,
        /// To the running process, from a new one.
        TakeOver,
        /// To the running process, from one that it or an earlier one has replaced.
        Rejoin,
        /// With the error, if it has failed.
        Done(Option<String>),
        Offer(Box<Offer>),
        /// The new process can serve. These databases have their locks on another server there, and it
        /// listens for clients on these addresses.
        Ready { moved: Vec<String>, listeners: Vec<Address> },
        /// The old process accepts no more. Its clients have these pids.
        Go { pauses: Pauses, pids: Vec<u32>, census: Box<Census> },
        Transfer(Box<Transfer>),
        /// The oldest transfer that was not yet confirmed is the new process's.
        Confirm,
        Census(Box<Census>),
        /// `requester` is closed once the server has the cancel.
        Cancel { pid: u32, secret: Bytes, is_returned: bool, requester: Option<Descriptor> },
        Kill { key: u64, report: Report, is_returned: bool },
    }

    pub struct Offer {
        pub listeners: Vec<(Address, Descriptor)>,
        pub http: Option<(Address, Descriptor)>,
        pub rendezvous: Descriptor,
        pub last_id: u64,
        /// What the longer cancel keys are derived from.
        pub key_secret: Bytes,
        /// What the channel for markers is named after.
        pub marker_number: u64,
        pub pauses: Pauses,
        pub databases: Vec<Database>,
    }

    pub struct Pauses {
        pub is_paused: bool,
        pub paused: Vec<String>,
        pub disabled: Vec<String>,
        /// Their lock calls wait for a change of server.
        pub fenced: Vec<String>,
    }

    pub struct Transfer {
        pub shared: Shared,
        pub clients: Vec<Client>,
        pub idle: Vec<Backend>,
        /// It feeds all of `clients`.
        pub shared_listener: Option<SharedListener>,
    }

    /// What an old process still has, and what it has counted since it last said so.
    pub struct Census {
        /// Those that it has itself replaced, and that are to call the new process.
        pub predecessors: Vec<u32>,
        /// `None` until all that could move at once have.
        pub clients: Option<Vec<RemainingClient>>,
        pub backends: Vec<BackendInfo>,
        pub tunnels: usize,
        pub counts: Vec<Counts>,
        pub event_counts: BTreeMap<String, u64>,
        pub events: Vec<Event>,
    }

    /// Values that many may have. Each comes once, with its first use.
    #[derive(Default)]
    pub struct Shared {
        pub origins: BTreeMap<Reference, Origin>,
        pub baselines: BTreeMap<Reference, Baseline>,
        pub statements: BTreeMap<Reference, Statement>,
    }
}

// Databases and servers.
records! {
    pub struct Database {
        pub name: String,
        pub pools: Vec<Pool>,
        pub home: Option<Home>,
        pub hosts: Vec<Host>,
    }

    pub struct Pool {
        pub user: String,
        pub has_backends: bool,
        /// What clients' logins have shown.
        pub credential: Option<Credential>,
        pub scram_keys: Option<ScramKeys>,
        pub logins: LoginChecks,
    }

    pub struct LoginChecks {
        /// What each server's catalog said before the pool's backends had logged in.
        pub fingerprints: Vec<(Endpoint, Bytes)>,
        /// Those that had logged in by then are not for new clients.
        pub distrusted: Moment,
    }

    pub enum Credential {
        Password(Bytes),
        /// As `pg_authid` spells it.
        Hashed(String),
    }

    pub struct ScramKeys {
        pub client_key: [u8; 32],
        pub server_key: [u8; 32],
        pub salt: Bytes,
        pub iterations: u32,
    }

    pub struct Home {
        pub host: (String, u16),
        pub dbname: String,
        pub status: ServerStatus,
    }

    pub struct Host {
        pub endpoint: Endpoint,
        pub status: ServerStatus,
        pub was_primary: bool,
        pub promoted: Option<Moment>,
    }

    pub struct ServerStatus {
        pub identity: Bytes,
        pub is_standby: bool,
        pub is_read_only: bool,
        pub is_forwarded: bool,
        /// The system identifier, and the timeline.
        pub history: Option<(i64, u32)>,
    }

    pub struct Counts {
        pub database: String,
        pub counters: BTreeMap<String, u64>,
        pub holds: Vec<u64>,
        pub hold_micros: u64,
        /// Empty unless any has changed.
        pub pools: Vec<Pool>,
    }

    pub struct Event {
        pub at: Moment,
        pub kind: String,
        pub database: String,
        pub key: Option<Key>,
        pub name: Option<String>,
        pub client_id: Option<u64>,
        pub user: Option<String>,
        pub application_name: Option<String>,
        pub addr: Option<String>,
        pub pid: Option<u32>,
        pub detail: String,
    }
}

// Connections.
records! {
    pub enum Address {
        Tcp(SocketAddr),
        Unix(PathBuf),
    }

    pub struct Endpoint {
        pub host: String,
        pub port: u16,
        pub address: Address,
    }

    pub struct Connection {
        pub socket: Descriptor,
        pub unread: Bytes,
        pub unsent: Bytes,
    }
}

// Clients.
records! {
    pub struct ClientInfo {
        pub id: u64,
        pub key: u64,
        pub has_long_key: bool,
        pub database: String,
        pub user: String,
        pub address: Address,
        pub local_address: Address,
        pub tls: Option<String>,
        /// For a replication client, whether it is a logical one.
        pub is_logical: Option<bool>,
        pub connected: Moment,
        pub requested: Moment,
        pub parameters: Vars,
        /// The process that passes its bytes, since it has the TLS keys.
        pub carrier: Option<u32>,
    }

    pub struct RemainingClient {
        pub info: ClientInfo,
        pub backend: Option<u64>,
        pub is_waiting: bool,
    }

    pub struct Client {
        pub info: ClientInfo,
        pub connection: Connection,
        pub role: Role,
    }

    pub enum Role {
        Console { is_owner: bool },
        Relay(Box<Relay>),
    }

    pub struct Relay {
        pub session: Session,
        pub server_user: String,
        pub pool_mode: String,
        pub idle_since: Moment,
        /// The age of its unread request, in every line that it waits in.
        pub waits_since: Option<Moment>,
        pub backend: Option<(Backend, Attachment)>,
    }

    pub enum Attachment {
        /// It is kept in case its client asks for `lastval`.
        KeptUntil(Moment),
        Attached {
            transaction_since: Moment,
            holding_since: Moment,
            warned_hold: Moment,
            /// The lock call that it leads others in, and since when.
            call: Option<(u64, Moment)>,
        },
    }

    pub struct Session {
        pub origin: Reference,
        pub startup: Option<Vars>,
        pub defined: Vec<Bytes>,
        pub is_strict: bool,
        pub settings: Vars,
        pub told: Vars,
        /// By the client's names.
        pub statements: Vec<(Bytes, Prepared)>,
        pub visits: u32,
        /// Bytes of a refused message that are still to come.
        pub unwanted: u32,
        pub skips_to_sync: bool,
        pub has_signalled: bool,
        /// The BEGIN of a transaction that is on no backend, and the error that it is to get.
        pub postponed: Option<(String, Option<Report>)>,
        pub subscription: Option<Subscription>,
    }

    pub struct Origin {
        pub baseline: Reference,
        pub settings: Vars,
        pub own: Vars,
        pub triggered: Vars,
        pub parameters: Vars,
    }

    pub struct Baseline {
        pub overrides: Vars,
        pub placeholders: Vec<Bytes>,
        pub defaults: Vars,
    }

    pub struct Prepared {
        pub statement: Reference,
        pub is_carried: bool,
    }

    pub struct Statement {
        /// The text, a NUL and the parameter types. Empty if it was too long to keep.
        pub definition: Bytes,
        pub is_in_session_dialect: bool,
        pub is_private: bool,
        pub is_counted: bool,
        /// The settings that it was parsed with, and those that decide what its text means.
        pub frozen: Option<(Vars, Vars)>,
        /// Its parameter types and its columns.
        pub shape: Option<(Bytes, Bytes)>,
    }

    pub struct Subscription {
        pub channels: Vec<Bytes>,
        pub is_shared: bool,
        /// The bodies of the notifications that are due.
        pub queue: Vec<Bytes>,
    }

    pub struct SharedListener {
        pub backend: Backend,
        pub encoding: Bytes,
        /// Those that it hears, each with how many notifications it has had there.
        pub channels: Vec<(Bytes, u64)>,
    }
}

// Backends.
records! {
    pub struct BackendInfo {
        pub id: u64,
        pub database: String,
        pub user: String,
        pub dbname: String,
        pub server: Bytes,
        pub endpoint: Endpoint,
        pub pid: u32,
        pub cancel_key: Bytes,
        pub local_address: Option<Address>,
        pub tls: Option<String>,
        pub carrier: Option<u32>,
        pub connected: Moment,
        pub client: Option<u64>,
        pub pins: Vec<String>,
        pub pinned_since: Moment,
        pub is_set_aside: bool,
        pub may_hold_locks: bool,
        pub notes: Vec<Note>,
    }

    pub struct Backend {
        pub info: BackendInfo,
        pub connection: Connection,
        pub link: Link,
        pub origin: Reference,
        /// What it was opened with.
        pub parameters: Vars,
        pub connect_query: Option<String>,
        pub is_retired: bool,
        pub has_login_trigger: bool,
        pub used: Moment,
        pub lock_free: Moment,
        /// Who has had it since then, and until when.
        pub visits: Vec<(u64, Moment)>,
    }

    pub struct Note {
        pub key: Option<Key>,
        pub is_shared: bool,
        pub is_session_level: Option<bool>,
        pub name: Option<Bytes>,
        pub since: Moment,
        pub query: Bytes,
        pub is_confirmed: bool,
    }

    pub struct Link {
        pub state: ServerState,
        pub residue: Residue,
        pub flow: Flow,
        /// Its last client's id, and that one's count of visits.
        pub visitor: (u64, u32),
        pub needs_replay: bool,
        /// Statements have run since it was last between transactions.
        pub has_run: bool,
        pub has_called_lock: bool,
        /// The proxy's statements, which are closed and prepared again.
        pub statement_names: Vec<Bytes>,
        pub names_made: u64,
        /// What `currval` gives is its last client's own.
        pub has_own_sequences: bool,
        pub has_others_sequences: bool,
    }

    pub struct ServerState {
        pub startup: Option<Vars>,
        pub baseline: Reference,
        pub settings: Vars,
        /// If a custom setting may have a value that no probe could find, whether that is its last client's.
        pub hides_own_setting: Option<bool>,
        pub defined: Vec<Bytes>,
        pub reserved_for: Option<Vec<Bytes>>,
        pub reported: Vars,
    }

    pub struct Residue {
        pub pins: Vec<String>,
        /// How many unlocks it will take, if that is known.
        pub lock_count: Option<u32>,
        pub is_subscribed: bool,
        pub sql_names: Vec<Bytes>,
        /// The server must be asked about everything, and about these settings by name.
        pub doubt: Option<Vec<Bytes>>,
    }

    pub struct Flow {
        /// As in ReadyForQuery.
        pub status: char,
        pub requests: Vec<Request>,
        pub is_unsynced: bool,
        pub is_skipping: bool,
        pub is_held: bool,
        pub may_block: bool,
        pub begins: bool,
        pub commits: bool,
        /// Bytes of a server's message that are still to come, and whether the client gets them.
        pub reply_left: (usize, bool),
    }

    pub struct Request {
        pub kind: RequestKind,
        pub audience: Audience,
        pub change: Option<Change>,
    }

    pub enum RequestKind {
        Extended,
        Sync,
        Simple,
    }

    pub enum Audience {
        Client,
        ClientOnError,
        Proxy,
    }

    /// What its success does to one of the client's statements.
    pub struct Change {
        pub name: Bytes,
        pub prepared: Option<Prepared>,
        pub is_in_open_segment: bool,
    }
}
