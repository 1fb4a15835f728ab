//! What operators see and do: the console, the metrics and the web page.

mod console;
mod http;
pub mod views;

use std::io;
use std::sync::Arc;

pub use console::serve as serve_console;
pub use http::check_health;

use crate::proxy::Proxy;
use crate::threads::vital;

pub fn start(proxy: &Arc<Proxy>) -> io::Result<()> {
    proxy.pooler.threads.spawn(vital("the averaging of statistics", views::take_averages(proxy.pooler.clone())));
    http::start(proxy)
}
