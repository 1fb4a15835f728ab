//! Asks a server, or a peer, to cancel a statement.

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncReadExt;

use super::{ConnectError, Dialer, Endpoint};
use crate::tls::Connector;
use crate::wire::{Cursor, startup};

#[derive(Debug)]
pub struct CancelKey {
    pub endpoint: Endpoint,
    /// The process id and the secret.
    pub key: Bytes,
    /// A key that came over TLS goes back over TLS.
    pub tls: Option<std::sync::Arc<Connector>>,
}

impl CancelKey {
    pub fn pid(&self) -> u32 {
        Cursor(&self.key).u32().unwrap_or(0)
    }

    /// Returns when the other side has closed the connection, and so has passed the signal on.
    pub async fn send(&self, dialer: &Dialer) -> Result<(), ConnectError> {
        let exchange = async {
            let mut connection = dialer.open(&self.endpoint, self.tls.as_deref()).await?;
            let mut packet = BytesMut::new();
            startup::put_cancel(&mut packet, &self.key);
            connection.send(&mut packet).await?;
            _ = connection.stream.read(&mut [0]).await;
            Ok(())
        };
        let limit = dialer.config.settings.cancel_wait_timeout;
        dialer
            .threads
            .within(limit, exchange)
            .await
            .unwrap_or(Err(ConnectError::Unreachable("cancel_wait_timeout".into())))
    }
}
