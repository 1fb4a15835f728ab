//! What operators see and do: the console, the metrics and the web page.

use std::io;
use std::sync::Arc;

use crate::config::Config;
use crate::proxy::{Proxy, Visitor, send_fatal};
use crate::wire::{Report, sqlstate};

pub async fn start(_proxy: &Arc<Proxy>) -> io::Result<()> {
    Ok(())
}

pub fn serve_console(proxy: Arc<Proxy>, visitor: Visitor) {
    let report = Report::fatal(sqlstate::FEATURE_NOT_SUPPORTED, "the console is not built yet");
    tokio::spawn(async move { send_fatal(visitor.connection, &report, &proxy.pooler.threads).await });
}

pub fn check_health(_config: &Config) -> io::Result<()> {
    Err(io::Error::other("--health is not built yet"))
}
