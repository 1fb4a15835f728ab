//! One connection to a server: opening it, running the proxy's own queries on it, and closing it.

mod cancel;
mod connect;
mod defaults;
mod login;
mod query;
mod room;
mod status;
mod target;

use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio_util::sync::CancellationToken;

pub use cancel::CancelKey;
pub use connect::{ConnectError, Dialer};
pub use defaults::{LoginFingerprint, read_baseline};
pub use query::QueryError;
pub use room::{ConnectionLimit, Room};
pub use status::{History, Status};
pub use target::{Endpoint, Secrets, Target};

use crate::net::Connection;
use crate::session::Link;
use crate::wire::{put_frame, request};

/// The pauses before each cancel. One is lost if it arrives before its statement has started.
const CANCEL_PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_secs(1)];
/// How long the server gets to end a session that is idle, and one whose statement must be cancelled first.
const IDLE_EXIT: Duration = Duration::from_secs(1);
const BUSY_EXIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Backend {
    pub connection: Connection,
    pub link: Link,
    pub key: Arc<CancelKey>,
    /// Fails the proxy's own queries once its server has been replaced, since that may be silent.
    pub abandonment: CancellationToken,
}

impl Backend {
    /// Whether an idle backend is still there. Anything that it says unasked is its last word.
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.connection.unread().is_empty() && self.connection.stream.socket().is_silent()
    }

    /// Ends the session, and whatever it is running. It returns once the server is done with it,
    /// as far as can be told, and never commits anything.
    pub async fn close(self, dialer: &Dialer) {
        let Backend { mut connection, link, key, .. } = self;
        let cancels = async {
            for pause in CANCEL_PAUSES {
                tokio::time::sleep(pause).await;
                _ = key.send(dialer).await;
            }
        };
        if link.runs_on_after_an_error() {
            // The reset goes first. The server then fails to send the cancel's error, and exits
            // instead of running the rest of a pipeline without its lock.
            reset(connection);
            return cancels.await;
        }
        let mut goodbye = BytesMut::new();
        if !link.is_busy() {
            put_frame(&mut goodbye, request::TERMINATE, &[]);
        }
        // The server keeps its end open until its process has gone.
        let exit = async {
            if !goodbye.is_empty() {
                connection.send(&mut goodbye).await?;
            }
            connection.stream.socket().with_raw(|socket| socket.shutdown(Shutdown::Write))?;
            tokio::io::copy(&mut connection.stream, &mut tokio::io::sink()).await
        };
        let patience = async {
            if link.is_busy() {
                tokio::join!(cancels, tokio::time::sleep(BUSY_EXIT));
            } else {
                tokio::time::sleep(IDLE_EXIT).await;
            }
        };
        tokio::select! {
            biased;
            // Only the connection may have broken, and not the session.
            exit = exit => if exit.is_err() && link.is_busy() {
                _ = key.send(dialer).await;
            },
            () = patience => reset(connection),
        }
    }
}

fn reset(connection: Connection) {
    _ = connection.stream.socket().with_raw(|socket| socket.set_linger(Some(Duration::ZERO)));
}
