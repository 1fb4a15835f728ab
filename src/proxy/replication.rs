//! A replication client has a backend of its own from start to end, and its bytes are not read.

use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;

use super::{log_close, send_fatal};
use crate::clock::Moment;
use crate::net::Connection;
use crate::pool::{Lease, Order, Registered};

pub async fn relay(mut connection: Connection, client: Registered, mut lease: Box<Lease>) {
    let (config, key) = (lease.pool().config(), lease.backend.key.clone());
    lease.info.set_client(client.id, Moment::now());
    client.set_backend(lease.info.id);
    // A standby can stop reading for long, and has its own way to notice a dead peer.
    for side in [&connection, &lease.backend.connection] {
        _ = side.stream.socket().with_raw(|socket| socket.set_tcp_user_timeout(Some(Duration::ZERO)));
    }
    let server = &mut lease.backend.connection;
    let copy = async {
        server.send(&mut BytesMut::from(&*connection.take_unread())).await?;
        tokio::io::copy_bidirectional_with_sizes(&mut connection.stream, &mut server.stream, 8 << 10, 64 << 10).await?;
        server.stream.shutdown().await
    };
    let orders = async {
        loop {
            for order in client.orders().await {
                match order {
                    Order::Cancel(_done) => _ = key.send(&config.dialer).await,
                    Order::Kill { report, holder_of: None } => return report,
                    _ => {}
                }
            }
        }
    };
    let fatal = tokio::select! { _ = copy => None, report = orders => Some(report) };
    let reason = fatal.as_ref().map_or("the replication connection ended", |report| &report.message);
    log_close(config.setup.settings(), &**client, client.connected, reason, fatal.as_ref());
    if let Some(report) = &fatal {
        send_fatal(connection, report, &config.dialer.threads).await;
    }
    // Nobody knows where its messages end, so it is closed as one that is busy.
    lease.backend.link.begin_own_query();
    lease.close(reason);
}
