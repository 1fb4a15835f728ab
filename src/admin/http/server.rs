//! Accepts HTTP connections, and bounds what they can cost. Each carries one request.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::routes::Routes;
use crate::proxy::Proxy;

/// Well within the descriptors that clients may not take.
const MAX_CONNECTIONS: usize = 32;
/// Room for the cookies that other services on the same host have set.
const MAX_HEAD_BYTES: usize = 32 * 1024;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends a peer that does not read its response.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn run(listener: TcpListener, proxy: Arc<Proxy>, routes: Arc<Routes>) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    while let Some(accepted) = proxy.accept(listener.accept()).await {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::debug!("cannot accept on http_listen: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest gives way, so that silent connections cannot keep a health check out.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve(stream, peer.ip().to_canonical(), routes.clone())));
        // In a burst, each gets its turn before later ones can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, peer: IpAddr, routes: Arc<Routes>) {
    let routes = &routes;
    let service = service_fn(|request: hyper::Request<_>| async move {
        Ok::<_, Infallible>(routes.answer(&request.into_parts().0, peer).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await {
        tracing::debug!("HTTP connection from {peer}: {error}");
    }
}
