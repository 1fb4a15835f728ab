//! Serving clients: accepting them, logging them in, relaying, and routing their cancels.

mod accept;
mod cancel;
mod control;
mod farewell;
mod login;
mod relay;
mod replication;

use std::sync::Arc;

use parking_lot::Mutex;

pub use control::ReloadError;
pub use farewell::{log_close, send_fatal};
pub use login::{Judgement, policy};

use crate::config::Source;
use crate::logging::Logging;
use crate::net::{Connection, Listener};
use crate::pool::{Pooler, Registered};

/// A client of the console that has logged in and been greeted.
pub struct Visitor {
    pub connection: Connection,
    pub client: Registered,
    /// It is the process's own system user, on the Unix socket.
    pub is_owner: bool,
}

pub struct Proxy {
    pub pooler: Arc<Pooler>,
    pub listeners: Vec<Listener>,
    logins: login::Unfinished,
    peers: cancel::Peers,
    /// Takes over a client of the console.
    console: fn(Arc<Proxy>, Visitor),
    source: Source,
    logging: Logging,
    /// One change of configuration at a time.
    configuring: Mutex<()>,
    /// A `SET` of a key or a certificate that waits for the other.
    half_pair: Mutex<Option<(String, String)>>,
    stopping: tokio_util::sync::CancellationToken,
}

impl Proxy {
    /// Starts to accept clients.
    pub fn start(
        pooler: Arc<Pooler>,
        listeners: Vec<Listener>,
        source: Source,
        logging: Logging,
        console: fn(Arc<Proxy>, Visitor),
    ) -> Arc<Proxy> {
        let (logins, peers, configuring, half_pair, stopping) = Default::default();
        let proxy = Arc::new(Proxy {
            pooler,
            listeners,
            logins,
            peers,
            console,
            source,
            logging,
            configuring,
            half_pair,
            stopping,
        });
        accept::start(&proxy);
        proxy
    }

    pub fn dropped_log_lines(&self) -> u64 {
        self.logging.dropped_lines()
    }

    pub fn cancels_to_peer(&self, peer_id: u16) -> usize {
        self.peers.in_flight(peer_id)
    }

    /// Clients that have connected and not yet proved who they are.
    pub fn unfinished_logins(&self) -> usize {
        self.logins.count()
    }
}
