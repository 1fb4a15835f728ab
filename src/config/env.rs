//! `LOCKKEEPER_<KEY>` variables, which override a file or a URL.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::error::{ConfigError, Result};
use super::exposure::ListenChoice;
use super::{Config, settings};

const PREFIX: &str = "LOCKKEEPER_";

/// Overrides nothing: it stands in for the built-in `listen_addr`, which suits no container.
pub(super) const DEFAULT_LISTEN_ADDR: &str = "LOCKKEEPER_DEFAULT_LISTEN_ADDR";

pub(super) type Environment = BTreeMap<OsString, OsString>;

pub(super) fn apply(config: &mut Config, environment: &Environment) -> Result<()> {
    for (name, value) in environment {
        let name = name.to_string_lossy();
        let Some(key) = name.strip_prefix(PREFIX).map(str::to_ascii_lowercase) else { continue };
        let value = value.to_str().ok_or_else(|| ConfigError::new("the value is not UTF-8").at(&name))?;
        if name == DEFAULT_LISTEN_ADDR {
            if config.listen_choice == ListenChoice::BuiltIn {
                config.assign("listen_addr", value).map_err(|error| error.at(&name))?;
                config.listen_choice = ListenChoice::Packager;
            }
        } else if settings::names().any(|known| known == key) || !is_service_variable(&key, value) {
            config.assign(&key, value).map_err(|error| error.at(&name))?;
        }
    }
    Ok(())
}

/// Kubernetes describes a service named `lockkeeper` or `lockkeeper-*` to every pod under our prefix:
/// `_SERVICE_HOST`, `_SERVICE_PORT[_NAME]`, `_PORT=tcp://…` and `_PORT_6432_TCP[_ADDR]`.
fn is_service_variable(key: &str, value: &str) -> bool {
    let words: Vec<&str> = key.split('_').collect();
    words.windows(2).any(|pair| matches!(pair, ["service", "host" | "port"]))
        || words.windows(3).any(|run| matches!(run, ["port", _, "tcp" | "udp" | "sctp"]))
        || (words.last() == Some(&"port") && value.contains("://"))
}
