//! Where a configuration comes from. The environment overrides the file or URL, and flags override both.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::env::{self, Environment};
use super::error::{ConfigError, Result};
use super::exposure::ListenChoice;
use super::{AuthType, Config, Secret, ini, libpq, toml, url_mode};

#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    File(PathBuf),
    Url(Secret),
}

impl Origin {
    pub fn from_argument(argument: &OsStr) -> Self {
        if argument.to_string_lossy().contains("://") {
            Self::Url(Secret::new(argument.as_encoded_bytes()))
        } else {
            Self::File(argument.into())
        }
    }
}

/// `ADDR:PORT`, where the address is an IP address, a host name or `*`.
#[derive(Debug, Clone, PartialEq)]
pub struct Listen {
    pub addr: String,
    pub port: u16,
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse = || {
            let (addr, port) = text.rsplit_once(':')?;
            let bracketed = addr.strip_prefix('[').and_then(|addr| addr.strip_suffix(']'));
            let addr = bracketed.or((!addr.contains(':')).then_some(addr)).filter(|addr| !addr.is_empty())?;
            let is_address = addr.chars().all(|c| c.is_alphanumeric() || ".-_*:%".contains(c));
            Some(Self { addr: addr.to_owned(), port: port.parse().ok()? }).filter(|_| is_address)
        };
        parse().ok_or("expected ADDR:PORT, such as 127.0.0.1:6432 or [::1]:6432")
    }
}

/// What the command line says about settings.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overrides {
    pub listen: Option<Listen>,
    pub auth_type: Option<AuthType>,
    pub user: Option<String>,
    pub verbose: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    pub origin: Origin,
    pub overrides: Overrides,
}

impl Source {
    pub fn load(&self) -> Result<Config> {
        self.load_in(&std::env::vars_os().collect())
    }

    /// Loads again for `RELOAD`. Settings that need a restart keep their running values; the list
    /// names those that the source would have changed.
    pub fn reload(&self, running: &Config) -> Result<(Config, Vec<&'static str>)> {
        let origin = running.settings.conffile.clone().map_or_else(|| self.origin.clone(), Origin::File);
        let mut config = Self { origin, overrides: self.overrides.clone() }.load()?;
        config.auth_file_seen = running.auth_file_seen;
        let kept = config.keep_fixed(running);
        config.check()?;
        Ok((config, kept))
    }

    pub(super) fn load_in(&self, environment: &Environment) -> Result<Config> {
        let mut config = match &self.origin {
            Origin::File(path) => load_file(path)?,
            Origin::Url(url) => {
                let url = str::from_utf8(url.as_bytes()).map_err(|_| ConfigError::new("the URL is not UTF-8"))?;
                let user = ["PGUSER", "USER"].iter().find_map(|name| environment.get(OsStr::new(name))?.to_str());
                url_mode::parse(url, user)?
            }
        };
        env::apply(&mut config, environment)?;
        libpq::apply(&mut config, environment)?;

        let (settings, flags) = (&mut config.settings, self.overrides.clone());
        if let Some(Listen { addr, port }) = flags.listen {
            (settings.listen_addr, settings.listen_port) = (vec![addr], port);
            config.listen_choice = ListenChoice::Operator;
        }
        settings.auth_type = flags.auth_type.unwrap_or(settings.auth_type);
        settings.user = flags.user.or(settings.user.take());
        settings.verbose = settings.verbose.max(flags.verbose);
        config.check()?;
        Ok(config)
    }
}

fn load_file(path: &Path) -> Result<Config> {
    // What is no file, and is not named like one, may be a connection string or a stray password.
    let is_plain = path.to_string_lossy().chars().all(|c| c.is_alphanumeric() || "/.-_~".contains(c));
    let is_named_like_one = is_plain && path.extension().is_some_and(|end| end == "ini" || end == "toml");
    if let (Err(error), false) = (path.metadata(), is_named_like_one) {
        return Err(ConfigError::new(format!(
            "the configuration is neither a postgres:// URL nor a file that can be read: {error}; \
             it is not repeated here, since it may hold a password"
        )));
    }
    let bytes = read(path)?;
    let is_ini = match path.extension().and_then(OsStr::to_str) {
        Some("ini") => true,
        Some("toml") => false,
        _ => ini::recognize(&bytes),
    };
    let mut config = if is_ini { ini::parse(path, &bytes) } else { toml::parse(path, &bytes) }?;
    config.settings.conffile.get_or_insert_with(|| path.to_owned());
    config.path = Some(path.to_owned());
    Ok(config)
}

/// A file's bytes, without a byte-order mark.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes =
        std::fs::read(path).map_err(|error| ConfigError::new(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

pub(super) fn not_utf8() -> ConfigError {
    ConfigError::new("this line is not UTF-8; save the file as UTF-8")
}
