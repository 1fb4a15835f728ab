//! Reading line-based files as editors save them, and saying where one is wrong.

use std::io;
use std::path::{Path, PathBuf};

/// Never quotes a password.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("could not read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{} line {line}: {problem}", path.display())]
    Line { path: PathBuf, line: usize, problem: String },
}

pub fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    std::fs::read(path).map_err(|error| FileError::Read { path: path.to_owned(), error })
}

/// Calls `parse` with each line that is not blank, trimmed, and with its number.
pub fn each_line(
    text: &[u8],
    path: &Path,
    mut parse: impl FnMut(&[u8], usize) -> Result<(), String>,
) -> Result<(), FileError> {
    for (text, line) in text.split(|&b| b == b'\n').zip(1..) {
        // Joining files with `cat` leaves byte-order marks on later lines too.
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).trim_ascii();
        let outcome = if text.contains(&0) {
            Err("found a NUL byte; save the file as UTF-8, not UTF-16".to_owned())
        } else if text.contains(&b'\r') {
            // Read as one line, such a file would lose all that follows its first comment.
            Err("found a lone carriage return; save the file with LF or CRLF line ends".to_owned())
        } else if text.is_empty() {
            Ok(())
        } else {
            parse(text, line)
        };
        outcome.map_err(|problem| FileError::Line { path: path.to_owned(), line, problem })?;
    }
    Ok(())
}

/// Splits a double-quoted value off the front of `text`. Two quotes in it stand for one.
pub fn quoted(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut value = Vec::new();
    loop {
        match rest {
            [b'"', b'"', tail @ ..] => {
                value.push(b'"');
                rest = tail;
            }
            [b'"', tail @ ..] => return Some((value, tail)),
            [byte, tail @ ..] => {
                value.push(*byte);
                rest = tail;
            }
            [] => return None,
        }
    }
}

pub fn name(bytes: Vec<u8>) -> Result<String, String> {
    String::from_utf8(bytes).map_err(|_| "a name is not valid UTF-8".to_owned())
}
