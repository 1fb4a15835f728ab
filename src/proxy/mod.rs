//! Serving clients: accepting them, logging them in, relaying, and routing their cancels.

mod accept;
pub mod cancel;
mod control;
mod exit;
mod farewell;
mod login;
mod relay;
mod replication;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

pub use control::ReloadError;
pub use exit::{Errand, Expected, Mover, OldProcess, exit_opens, set_exit};
pub use farewell::{log_close, send_fatal};
pub use login::{Judgement, policy};

use crate::config::Source;
use crate::logging::Logging;
use crate::net::{Connection, Listeners};
use crate::pool::{Pooler, Registered};

/// A client of the console that has logged in and been greeted.
pub struct Visitor {
    pub connection: Connection,
    pub client: Registered,
    /// It is the process's own system user, on the Unix socket.
    pub is_owner: bool,
}

/// Whether this process takes new connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Accepting {
    Yes,
    /// Another process takes them, on the same sockets.
    #[default]
    Suspended,
    /// The sockets are that one's for good.
    Never,
}

pub struct Proxy {
    pub pooler: Arc<Pooler>,
    pub errands: UnboundedSender<Errand>,
    /// By pid.
    pub old_processes: Mutex<BTreeMap<u32, OldProcess>>,
    listeners: Mutex<Listeners>,
    accepting: watch::Sender<Accepting>,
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
    /// It accepts nothing until it is told to.
    pub fn start(
        pooler: Arc<Pooler>,
        listeners: Listeners,
        errands: UnboundedSender<Errand>,
        source: Source,
        logging: Logging,
        console: fn(Arc<Proxy>, Visitor),
    ) -> Arc<Proxy> {
        let (logins, peers, configuring, half_pair, stopping, old_processes, accepting) = Default::default();
        let proxy = Arc::new(Proxy {
            pooler,
            errands,
            old_processes,
            listeners: Mutex::new(listeners),
            accepting,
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

    pub fn listeners(&self) -> Listeners {
        self.listeners.lock().clone()
    }

    pub fn set_accepting(&self, accepting: Accepting) {
        if accepting == Accepting::Never {
            *self.listeners.lock() = Default::default();
        }
        self.accepting.send_replace(accepting);
    }

    /// Polls `accept` only while this process takes new connections. `None` once it never will again.
    pub async fn accept<T>(&self, accept: impl Future<Output = T>) -> Option<T> {
        let (mut state, mut accept) = (self.accepting.subscribe(), std::pin::pin!(accept));
        loop {
            let accepting = *state.borrow_and_update();
            tokio::select! {
                biased;
                () = std::future::ready(()), if accepting == Accepting::Never => return None,
                _ = state.changed() => {}
                accepted = &mut accept, if accepting == Accepting::Yes => return Some(accepted),
            }
        }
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
