//! A whole configuration from one URL: one database and one user, who logs in as to the server itself.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::error::{ConfigError, Result};
use super::url::Url;
use super::{AuthType, Config, UserEntry};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `system_user` stands in for a missing user name, as in libpq.
pub(super) fn parse(url: &str, system_user: Option<&str>) -> Result<Config> {
    let Url { mut entry, settings, given } = Url::parse(url)?;
    let user = entry.user.as_deref().or(system_user);
    let user = user.ok_or_else(|| ConfigError::new("the URL names no user; write postgres://USER:PASSWORD@HOST/DB"))?;
    let user = user.to_owned();
    let name = entry.dbname.get_or_insert_with(|| user.clone()).clone();
    entry.user = Some(user.clone());

    let mut config = Config { from_url: true, ..Config::default() };
    for (key, value) in settings {
        config.assign(key, &value).map_err(|error| error.without_echo(&value))?;
    }
    config.users.insert(user, UserEntry { password: entry.password.clone(), ..UserEntry::default() });
    config.add_database(&name, entry)?;
    config.url_parameters.insert(name, given);
    Ok(config)
}

/// Every client gets the URL's credentials, so an open door must be asked for.
pub(super) fn check(config: &Config) -> Result<()> {
    let is_open = matches!(config.settings.auth_type, AuthType::Trust | AuthType::Any);
    if !is_open && config.users.values().any(|user| user.password.is_none()) {
        return Err(ConfigError::new(
            "the URL has no password for clients to log in with; add one, or pass --auth trust to ask for none",
        ));
    }
    Ok(())
}

impl Config {
    /// In URL mode, the one user that clients log in as.
    pub fn url_user(&self) -> Option<&str> {
        self.users.keys().next().filter(|_| self.from_url).map(String::as_str)
    }

    /// In URL mode, the URL to give to the application, without its password.
    pub fn application_url(&self) -> Option<String> {
        let (name, entry) = self.databases.first_key_value().filter(|_| self.from_url)?;
        let host = match self.settings.listen_addr.first()?.as_str() {
            "*" | "0.0.0.0" => "127.0.0.1".to_owned(),
            "::" => "[::1]".to_owned(),
            addr if addr.parse::<Ipv6Addr>().is_ok() => format!("[{addr}]"),
            addr => addr.to_owned(),
        };
        let user = utf8_percent_encode(entry.user.as_deref()?, RESERVED);
        Some(format!("postgres://{user}@{host}:{}/{}", self.settings.listen_port, utf8_percent_encode(name, RESERVED)))
    }
}
