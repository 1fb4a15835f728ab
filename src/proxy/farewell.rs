//! Closing a client, so that it hears why and the log does too.

use std::fmt::Display;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::clock::Moment;
use crate::config::Settings;
use crate::net::Connection;
use crate::threads::Threads;
use crate::wire::Report;

/// A client that does not read gets no longer than this to take its error.
const PATIENCE: Duration = Duration::from_secs(1);

/// `error` is the FATAL that it is given, if it did not leave by itself.
pub fn log_close(settings: &Settings, client: &dyn Display, connected: Moment, reason: &str, error: Option<&Report>) {
    if settings.log_disconnections {
        tracing::info!("{client} closing because: {reason} (age={}s)", Moment::now().since(connected).as_secs());
    }
    if let Some(error) = error.filter(|_| settings.log_pooler_errors) {
        tracing::warn!("{client} pooler error: {error}");
    }
}

/// Returns once the error is on its way, or the client has had its chance.
pub async fn send_fatal(mut connection: Connection, report: &Report, threads: &Threads) {
    let mut out = BytesMut::new();
    report.put(&mut out);
    let send = async {
        connection.send(&mut out).await?;
        connection.stream.shutdown().await
    };
    if let Some(Ok(())) = threads.within(PATIENCE, send).await {
        // Closing on unread input would send a reset, which can overtake the error.
        let end = threads.sleep_until(Moment::now() + PATIENCE);
        tokio::spawn(async move {
            let drain = async { while let Ok(1..) = connection.stream.read(&mut [0; 1024]).await {} };
            tokio::select! { () = drain => {}, () = end => {} }
        });
    }
}
