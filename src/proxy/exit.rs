//! The way out to a new process, and the way in from an old one. `handover` decides when either is used.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{oneshot, watch};

use super::relay::Relay;
use super::{Proxy, Visitor, send_fatal};
use crate::net::Connection;
use crate::pool::{Admission, Client, IS_HANDING_OVER, Pooler, Registered, RemoteBackend};
use crate::saved::{self, Loader, Saver};

static EXIT: LazyLock<watch::Sender<Option<UnboundedSender<Mover>>>> = LazyLock::new(Default::default);

/// What takes another process.
pub enum Errand {
    /// Start one, to take over.
    Upgrade(oneshot::Sender<Result<(), String>>),
    /// No client of this process has the key. The socket of the request is to stay open until it is carried out.
    Cancel { pid: u32, secret: Bytes, requester: OwnedFd },
}

/// One that has been replaced, and still runs.
#[derive(Debug, Clone)]
pub struct OldProcess {
    pub release: String,
    /// Those that it serves itself.
    pub clients: usize,
    /// The TLS connections whose bytes it passes.
    pub tunnels: usize,
}

/// A client that no task serves, on its way from one process to another.
pub enum Mover {
    Relay(Box<Relay>),
    Console(Visitor),
    /// The new configuration has no such database.
    Unwanted(Connection),
}

/// From now on, each client that can move goes to `exit` the next time that it is woken.
pub fn set_exit(exit: Option<UnboundedSender<Mover>>) {
    IS_HANDING_OVER.store(exit.is_some(), Ordering::SeqCst);
    EXIT.send_replace(exit);
}

/// Returns once there is an exit.
pub async fn exit_opens() {
    _ = EXIT.subscribe().wait_for(Option::is_some).await;
}

/// What an old process has said of a client and its backend before they came.
#[derive(Default)]
pub struct Expected {
    pub client: Option<Registered>,
    pub backend: Option<RemoteBackend>,
}

impl Mover {
    /// Gives it back if the exit has closed.
    pub fn leave(self) -> Option<Mover> {
        match &*EXIT.borrow() {
            Some(exit) => exit.send(self).err().map(|unsent| unsent.0),
            None => Some(self),
        }
    }

    pub fn client(&self) -> Option<&Arc<Client>> {
        match self {
            Mover::Relay(relay) => Some(relay.client()),
            Mover::Console(visitor) => Some(&visitor.client),
            Mover::Unwanted(_) => None,
        }
    }

    pub fn save(&self, saver: &mut Saver) -> io::Result<saved::Client> {
        match self {
            Mover::Relay(relay) => relay.save(saver),
            Mover::Console(Visitor { connection, client, is_owner }) => Ok(saved::Client {
                info: client.save(Some(connection)),
                connection: connection.save(saver)?,
                role: saved::Role::Console { is_owner: *is_owner },
            }),
            Mover::Unwanted(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Nothing is read or written until [`Mover::serve`].
    pub fn load(
        saved: saved::Client,
        expected: Expected,
        pooler: &Arc<Pooler>,
        loader: &mut Loader,
    ) -> io::Result<Mover> {
        let connection = Connection::load(saved.connection, loader)?;
        let Some(client) = expected.client.or_else(|| pooler.register_saved(&saved.info)) else {
            return Ok(Mover::Unwanted(connection));
        };
        client.note_arrival(&saved.info);
        match saved.role {
            saved::Role::Console { is_owner } => Ok(Mover::Console(Visitor { connection, client, is_owner })),
            saved::Role::Relay(relay) => Relay::load(*relay, connection, client, expected.backend, loader),
        }
    }

    /// In the process that has it now, or that has it still.
    pub fn serve(self, proxy: &Arc<Proxy>) {
        match self {
            Mover::Relay(relay) => relay.resume(),
            Mover::Console(visitor) => (proxy.console)(proxy.clone(), visitor),
            Mover::Unwanted(connection) => {
                let threads = proxy.pooler.threads.clone();
                proxy.pooler.threads.spawn(async move {
                    if let Some(refusal) = Admission::Removed.refusal() {
                        send_fatal(connection, &refusal, &threads).await;
                    }
                });
            }
        }
    }

    /// It is the other process's now. These are in the order in which they were saved.
    pub fn into_connections(self) -> Vec<Connection> {
        match self {
            Mover::Relay(relay) => relay.into_connections(),
            Mover::Console(Visitor { connection, .. }) | Mover::Unwanted(connection) => vec![connection],
        }
    }
}
