//! Keeps a configuration that asks for no password off the network, unless its operator put it there.

use std::net::IpAddr;

use super::error::{ConfigError, Result};
use super::{AuthType, Config, env};

/// Who chose `listen_addr`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ListenChoice {
    #[default]
    BuiltIn,
    /// The variable that a container image sets, which knows nothing of the configuration.
    Packager,
    Operator,
}

pub(super) fn check(config: &Config) -> Result<()> {
    let (settings, method) = (&config.settings, config.settings.auth_type);
    if !matches!(method, AuthType::Trust | AuthType::Any) {
        return Ok(());
    }
    let is_loopback = |ip: IpAddr| ip.to_canonical().is_loopback();
    let public = settings.listen_addr.iter().find(|addr| *addr != "localhost" && !addr.parse().is_ok_and(is_loopback));
    let public_page = settings.http_listen.filter(|address| !is_loopback(address.ip()));
    let problem = match (public, public_page) {
        // With a URL, every client gets its credentials.
        (Some(addr), _) if config.from_url => format!(
            "--auth {method} on {addr} would open the database to the network; listen on 127.0.0.1, or use a password"
        ),
        (_, Some(address)) if config.from_url => format!(
            "--auth {method} with http_listen on {address} would open the web page to the network; \
             put it on 127.0.0.1, or use a password"
        ),
        (Some(addr), _) if config.listen_choice == ListenChoice::Packager => format!(
            "auth_type {method} on {addr}, from {}, would open the database to the network; \
             set listen_addr yourself, or use a password",
            env::DEFAULT_LISTEN_ADDR
        ),
        _ => return Ok(()),
    };
    Err(ConfigError::new(problem))
}
