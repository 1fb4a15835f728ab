//! Keeps a configuration that asks for no password off the network, unless its operator put it there.

use std::net::IpAddr;

use super::error::{ConfigError, Result};
use super::{AuthType, Config, Settings, env};

/// Who chose `listen_addr`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ListenChoice {
    #[default]
    BuiltIn,
    /// The variable that a container image sets, which knows nothing of the configuration.
    Packager,
    Operator,
}

fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

fn public_addr(settings: &Settings) -> Option<&String> {
    settings.listen_addr.iter().find(|addr| *addr != "localhost" && !addr.parse().is_ok_and(is_loopback))
}

/// With no passwords, a local `listen_addr` is all that keeps the network out, so the web page follows it.
pub fn keeps_out(settings: &Settings, peer: IpAddr) -> bool {
    matches!(settings.auth_type, AuthType::Trust | AuthType::Any)
        && public_addr(settings).is_none()
        && !is_loopback(peer)
}

pub(super) fn check(config: &Config) -> Result<()> {
    let (settings, method) = (&config.settings, config.settings.auth_type);
    if !matches!(method, AuthType::Trust | AuthType::Any) {
        return Ok(());
    }
    let public_page = settings.http_listen.filter(|address| !is_loopback(address.ip()));
    let problem = match (public_addr(settings), public_page) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_without_a_password_reaches_no_further_than_the_port() {
        let (local, remote) = (IpAddr::from([127, 0, 0, 2]), IpAddr::from([192, 0, 2, 1]));
        let trusting = Settings { auth_type: AuthType::Trust, ..Settings::default() };
        assert_eq!([local, remote].map(|peer| keeps_out(&trusting, peer)), [false, true]);
        assert!(!keeps_out(&Settings { listen_addr: vec!["*".into()], ..trusting }, remote));
        assert!(!keeps_out(&Settings::default(), remote));
    }
}
