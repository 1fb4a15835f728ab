//! One connection to a server: opening it, running the proxy's own queries on it, and closing it.

mod cancel;
mod connect;
mod login;
mod query;
mod target;

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncReadExt;

pub use cancel::CancelKey;
pub use connect::{ConnectError, Dialer};
pub use query::{Defaults, QueryError};
pub use target::{Endpoint, Secrets, Target};

use crate::net::Connection;
use crate::session::Link;
use crate::wire::{put_frame, request};

/// The pauses before each cancel. One is lost if it arrives before its statement has started.
const CANCEL_PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_secs(1)];

#[derive(Debug)]
pub struct Backend {
    pub connection: Connection,
    pub link: Link,
    pub key: Arc<CancelKey>,
}

impl Backend {
    /// Whether an idle backend is still there. Anything that it says unasked is its last word.
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.connection.unread().is_empty() && self.connection.stream.socket().is_silent()
    }

    /// Ends the session, and whatever it is running. It returns once the server is done with it,
    /// as far as can be told, and never commits anything.
    pub async fn close(mut self, dialer: &Dialer) {
        if !self.link.is_busy() {
            let mut goodbye = BytesMut::new();
            put_frame(&mut goodbye, request::TERMINATE, &[]);
            let wait = async {
                self.connection.send(&mut goodbye).await?;
                while self.connection.stream.read(&mut [0; 256]).await? > 0 {}
                std::io::Result::Ok(())
            };
            _ = tokio::time::timeout(Duration::from_secs(1), wait).await;
            return;
        }
        // The reset goes first. The server then fails to send the cancel's error, and exits
        // instead of running the rest of a pipeline without its lock.
        _ = self.connection.stream.socket().with_raw(|socket| socket.set_linger(Some(Duration::ZERO)));
        drop(self.connection);
        let (key, dialer, (sent, first_sent)) = (self.key, dialer.clone(), tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            let mut sent = Some(sent);
            for pause in CANCEL_PAUSES {
                tokio::time::sleep(pause).await;
                _ = key.send(&dialer).await;
                sent.take().map(|sent| sent.send(()));
            }
        });
        _ = first_sent.await;
    }
}
