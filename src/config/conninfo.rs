//! The `key=value key='quoted value'` strings that describe an entry in an INI file.

use super::entries::Entry;
use super::error::{ConfigError, Result};
use super::ini_numbers;

pub(super) fn parse<T: Entry>(mut text: &str) -> Result<T> {
    let mut entry = T::default();
    let mut after_password = false;
    while !text.is_empty() {
        let (name, rest) = text.split_once('=').unwrap_or((text, ""));
        let name = name.trim_ascii_end();
        let key = if name.len() == text.len() || name.contains([' ', '\t']) {
            Err(ConfigError::new("expected key=value pairs; put a value that has spaces in single quotes"))
        } else {
            T::key(name)
        };
        // What looks like a bad key may be the rest of a password.
        let key = key.map_err(|error| if after_password { error.without_echo(name) } else { error })?;
        let (value, rest) = value(rest.trim_ascii_start()).map_err(|error| error.at(key.name))?;
        key.set(&mut entry, &ini_numbers::entry(key.name, key.kind, &value).unwrap_or(value))?;
        after_password = key.name == "password";
        text = rest.trim_ascii_start();
    }
    Ok(entry)
}

/// Splits one value off the front. Inside quotes, a quote is doubled.
fn value(text: &str) -> Result<(String, &str)> {
    let Some(mut rest) = text.strip_prefix('\'') else {
        return match text.split_once([' ', '\t']).unwrap_or((text, "")) {
            ("", _) => Err(ConfigError::new("the value is missing")),
            // Either slip would swallow the next pairs, and could put a password in a logged host name.
            (value, _) if value.starts_with("password=") => Err(ConfigError::new("the value is missing")),
            (value, _) if value.contains(char::is_whitespace) => {
                Err(ConfigError::new("the value has a non-breaking or other odd space; retype it, or quote the value"))
            }
            (value, rest) => Ok((value.to_owned(), rest)),
        };
    };
    let mut value = String::new();
    loop {
        let (part, after) = rest.split_once('\'').ok_or_else(|| ConfigError::new("the closing quote is missing"))?;
        value.push_str(part);
        let Some(after) = after.strip_prefix('\'') else { return Ok((value, after)) };
        value.push('\'');
        rest = after;
    }
}
