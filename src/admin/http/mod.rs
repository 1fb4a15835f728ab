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
pub fn start(proxy: &Arc<Proxy>) -> io::Result<()> {
    let Some(listener) = proxy.listeners().http else { return Ok(()) };
    let listener = TcpListener::from_std(listener.fd().try_clone_to_owned()?.into())?;
    tracing::info!("the web page and the metrics are at http://{}/", listener.local_addr()?);
    tokio::spawn(vital(
        "the HTTP server",
        server::run(listener, proxy.clone(), Arc::new(routes::Routes::start(proxy.clone()))),
    ));
    Ok(())
}
