//! A TLS connection cannot move. This process keeps its keys and passes its plain bytes, until either side closes.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::net::{Connection, Socket, Stream};
use crate::threads::Threads;

/// For each direction of each of what may be thousands.
const BUFFER_LEN: usize = 4 << 10;
/// Closing on unread input would send a reset, which can overtake a FATAL.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Default, Clone)]
pub struct Tunnels {
    tasks: TaskTracker,
    is_cut: CancellationToken,
}

async fn copy(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    // A TLS stream may have bytes that its socket has not taken.
    if to.flush().await.is_ok() {
        _ = copy_buf(&mut BufReader::with_capacity(BUFFER_LEN, from), &mut to).await;
    }
    _ = to.shutdown().await;
}

/// It ends with the other process's side, since a peer that has been told to go may never close its own.
async fn pass(secure: Stream, plain: Socket) {
    let ((from_peer, to_peer), (from_process, to_process)) = (split(secure), split(plain));
    let (mut inward, mut outward) = (pin!(copy(from_peer, to_process)), pin!(copy(from_process, to_peer)));
    tokio::select! {
        () = &mut inward => outward.await,
        () = &mut outward => Box::pin(tokio::time::timeout(LAST_WORDS, inward)).await.unwrap_or(()),
    }
}

impl Tunnels {
    /// For connections that are another process's now. `ends` has one for each that uses TLS, and the rest are closed.
    pub fn open(&self, connections: impl Iterator<Item = Connection>, ends: Vec<OwnedFd>, threads: &Threads) {
        for (connection, end) in connections.filter(|connection| connection.stream.tls().is_some()).zip(ends) {
            let tunnel = pass(connection.stream, Socket::accepted(end));
            threads.home(self.count() as u64).spawn(self.tasks.track_future(tunnel));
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
