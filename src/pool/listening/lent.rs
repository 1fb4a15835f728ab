//! A shared listener's connection on its way to a new process. It moves together with all the clients that it feeds,
//! and is not read meanwhile, so each of them goes on from the same notification.

use std::io;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::connection::ListenerConnection;
use crate::net::Connection;
use crate::pool::{Lease, Plan, RemoteBackend};
use crate::saved::{self, Loader, Saver};

pub struct LentListener {
    connection: ListenerConnection,
    task: oneshot::Sender<ListenerConnection>,
}

impl LentListener {
    /// Its task waits for the second of these.
    pub(super) fn new(connection: ListenerConnection) -> (LentListener, oneshot::Receiver<ListenerConnection>) {
        let (task, back) = oneshot::channel();
        (LentListener { connection, task }, back)
    }

    pub fn save(&self, saver: &mut Saver) -> io::Result<saved::SharedListener> {
        let listener = self.connection.listener();
        Ok(saved::SharedListener {
            backend: self.connection.lease().save(None, saver)?,
            encoding: saved::bytes(&listener.key.encoding),
            channels: listener.channels().into_iter().map(|(name, count)| (name.into(), count)).collect(),
        })
    }

    /// Its clients are to [`join`](Self::listener) it before it is served.
    pub fn load(
        saved: saved::SharedListener,
        remote: Option<RemoteBackend>,
        plan: &Plan,
        loader: &mut Loader,
    ) -> io::Result<LentListener> {
        let lease = Lease::load(saved.backend, None, remote, plan, loader)?;
        lease.note_listening();
        let (listener, back) = plan.pool.database.listeners.add_lent(&lease, &saved.encoding, &saved.channels);
        Ok(LentListener { connection: ListenerConnection::inherit(lease, listener), task: back })
    }

    pub fn listener(&self) -> &Arc<super::SharedListener> {
        self.connection.listener()
    }

    /// In the process that has it now, or that has it still.
    pub fn serve(self) {
        _ = self.task.send(self.connection);
    }

    pub fn into_connection(self) -> Connection {
        self.connection.into_lease().into_connection()
    }
}
