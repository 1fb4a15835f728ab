//! Why a configuration was refused, and where. No message repeats text that could be a password.

use std::fmt;
use std::path::Path;

/// A refused configuration. Its text starts with the file and line, or the variable, at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

pub(super) type Result<T> = std::result::Result<T, ConfigError>;

impl ConfigError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(super) fn at(self, place: impl fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }

    pub(super) fn at_line(self, path: &Path, line: usize) -> Self {
        self.at(format_args!("{}:{line}", path.display()))
    }

    pub(super) fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let lower = name.to_lowercase();
        // A part of a name ("port") is far from the whole by edit distance, yet is what was meant.
        let likeness = |known: &str| {
            strsim::normalized_damerau_levenshtein(&lower, known) + if known.ends_with(&lower) { 0.3 } else { 0.0 }
        };
        let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
        Self(format!("unknown {what}{}; the nearest known one is \"{nearest}\"", Echo(name)))
    }

    /// Takes out the repetition of `input`, for a caller who knows that it may be secret.
    pub(super) fn without_echo(self, input: &str) -> Self {
        match Echo(input).to_string().as_str() {
            "" => self,
            echo => Self(self.0.replacen(echo, "", 1)),
        }
    }

    pub(super) fn invalid(key: &str, value: &str, expected: &str) -> Self {
        Self(format!("invalid value{} for {key}: expected {expected}", Echo(value)))
    }
}

/// Repeats input in quotes, unless it may be a URL or a run of `key=value` pairs.
struct Echo<'a>(&'a str);

impl fmt::Display for Echo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.contains(['=', '@', '/']) { Ok(()) } else { write!(f, " {:?}", self.0) }
    }
}
