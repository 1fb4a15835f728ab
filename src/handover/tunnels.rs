//! A TLS connection cannot move. This process keeps its keys and passes its plain bytes, until either side closes.

use std::os::fd::OwnedFd;

use tokio::io::{AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::net::{Connection, Socket};
use crate::threads::Threads;

/// For each direction of each of what may be thousands.
const BUFFER_LEN: usize = 4 << 10;

#[derive(Default, Clone)]
pub struct Tunnels {
    tasks: TaskTracker,
    is_cut: CancellationToken,
}

impl Tunnels {
    /// For connections that are another process's now. `ends` has one for each that uses TLS, and the rest are closed.
    pub fn open(&self, connections: impl Iterator<Item = Connection>, ends: Vec<OwnedFd>, threads: &Threads) {
        for (connection, end) in connections.filter(|connection| connection.stream.tls().is_some()).zip(ends) {
            let (mut secure, mut plain) = (connection.stream, Socket::accepted(end));
            threads.home(self.count() as u64).spawn(self.tasks.track_future(async move {
                // It may have written bytes of its own that the socket has not taken.
                if secure.flush().await.is_ok() {
                    _ = copy_bidirectional_with_sizes(&mut secure, &mut plain, BUFFER_LEN, BUFFER_LEN).await;
                }
            }));
        }
    }

    pub fn count(&self) -> usize {
        self.tasks.len()
    }

    /// The process is to exit without waiting for them.
    pub fn cut(&self) {
        self.is_cut.cancel();
    }

    pub async fn closed(&self) {
        self.tasks.close();
        self.is_cut.run_until_cancelled(self.tasks.wait()).await;
    }
}
