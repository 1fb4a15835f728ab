//! What `http_listen` serves: health checks, metrics for Prometheus, and the read-only web page.

mod assets;
mod exposition;
mod health;
mod history;
mod login;
mod metrics;
mod routes;
mod server;
mod shown;
mod state;

use std::io;
use std::sync::Arc;

use tokio::net::TcpListener;

pub use health::check_health;

use crate::proxy::Proxy;
use crate::threads::vital;

/// Call this on the control thread. Without `http_listen` it starts nothing.
pub async fn start(proxy: &Arc<Proxy>) -> io::Result<()> {
    let Some(address) = proxy.pooler.setup().settings().http_listen else { return Ok(()) };
    let explain =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address} (http_listen): {error}"));
    let listener = TcpListener::bind(address).await.map_err(explain)?;
    tracing::info!("the web page and the metrics are at http://{}/", listener.local_addr()?);
    tokio::spawn(vital("the HTTP server", server::run(listener, Arc::new(routes::Routes::start(proxy.clone())))));
    Ok(())
}
