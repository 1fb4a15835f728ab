//! What operators see and do: the console, the metrics and the web page.

mod console;
pub mod views;

use std::io;
use std::sync::Arc;

pub use console::serve as serve_console;

use crate::config::Config;
use crate::proxy::Proxy;

pub async fn start(proxy: &Arc<Proxy>) -> io::Result<()> {
    proxy.pooler.threads.spawn(views::take_averages(proxy.pooler.clone()));
    Ok(())
}

pub fn check_health(_config: &Config) -> io::Result<()> {
    Err(io::Error::other("--health is not built yet"))
}
