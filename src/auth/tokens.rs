//! The syntax of HBA and ident files: continued lines, includes, and fields that are comma-separated lists.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::file::{self, FileError};

/// PostgreSQL's own limit. It ends a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Debug)]
pub struct Token {
    text: String,
    is_quoted: bool,
}

impl Token {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text, unless quoting has taken any special meaning from it.
    pub fn keyword(&self) -> Option<&str> {
        (!self.is_quoted).then_some(&self.text)
    }

    /// Quotes do not change this.
    pub fn is_regex(&self) -> bool {
        self.text.starts_with('/')
    }
}

/// Leaves out an option's value, which may be a password.
impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.text.split('=').next().unwrap_or_default())
    }
}

pub struct Fields(std::vec::IntoIter<Vec<Token>>);

impl Fields {
    fn split(line: &[u8]) -> Result<Self, String> {
        let mut fields: Vec<Vec<Token>> = Vec::new();
        let mut after_comma = false;
        let mut rest = line;
        loop {
            rest = rest.trim_ascii_start();
            match rest {
                [] | [b'#', ..] => return Ok(Self(fields.into_iter())),
                [b',', tail @ ..] => {
                    after_comma = true;
                    rest = tail;
                }
                _ => {
                    let (token, tail) = token(rest)?;
                    match fields.last_mut() {
                        Some(list) if after_comma => list.push(token),
                        _ => fields.push(vec![token]),
                    }
                    after_comma = false;
                    rest = tail;
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_slice().is_empty()
    }

    pub fn list(&mut self, what: &str) -> Result<Vec<Token>, String> {
        self.0.next().ok_or_else(|| format!("the {what} is missing"))
    }

    pub fn one(&mut self, what: &str) -> Result<Token, String> {
        let [token] = self.list(what)?.try_into().map_err(|_| format!("the {what} cannot be a list"))?;
        Ok(token)
    }

    pub fn rest(self) -> impl Iterator<Item = Token> {
        self.0.flatten()
    }

    /// The files that this line stands for, if it is an include directive.
    fn included(&self, place: Place<'_>) -> Option<Result<Vec<PathBuf>, String>> {
        let [directive, name] = self.0.as_slice() else { return None };
        let path = place.beside(&name.first()?.text);
        let is_missing = || path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        match directive.first()?.text() {
            "include_if_exists" if is_missing() => Some(Ok(Vec::new())),
            "include" | "include_if_exists" => Some(Ok(vec![path])),
            "include_dir" => Some(conf_files(&path).map_err(|error| FileError::Read { path, error }.to_string())),
            _ => None,
        }
    }
}

/// Bare and quoted parts can alternate, as in `map="a b"` and `@"a file"`.
fn token(text: &[u8]) -> Result<(Token, &[u8]), String> {
    let (mut value, mut rest) = (Vec::new(), text);
    loop {
        match rest {
            [b'"', ..] => {
                let (inner, tail) = file::quoted(rest).ok_or("a double quote is not closed")?;
                value.extend(inner);
                rest = tail;
            }
            [byte, tail @ ..] if !byte.is_ascii_whitespace() && !b",#".contains(byte) => {
                value.push(*byte);
                rest = tail;
            }
            _ => break,
        }
    }
    Ok((Token { text: String::from_utf8_lossy(&value).into_owned(), is_quoted: text.starts_with(b"\"") }, rest))
}

fn conf_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().into_encoded_bytes();
        if name.ends_with(b".conf") && !name.starts_with(b".") && !entry.path().is_dir() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    path: &'a Path,
    pub line: usize,
    /// How many includes led here.
    depth: usize,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} line {}", self.path.display(), self.line)
    }
}

/// Gets a line's fields, or why it has none. Its error ends the reading of an included file.
pub type Visit<'a> = dyn FnMut(Place<'_>, Result<Fields, String>) -> Result<(), String> + 'a;

impl Place<'_> {
    pub fn beside(self, name: &str) -> PathBuf {
        self.path.parent().unwrap_or(self.path).join(name)
    }

    /// Reads a file that this line names.
    pub fn include(self, path: &Path, visit: &mut Visit<'_>) -> Result<(), String> {
        if self.depth == MAX_INCLUDE_DEPTH {
            return Err("files are nested too deeply".into());
        }
        file::read(path).and_then(|text| read(&text, path, self.depth + 1, visit)).map_err(|error| error.to_string())
    }
}

/// Visits each line that has fields, with included files in their place.
pub fn each_line(text: &[u8], path: &Path, visit: &mut Visit<'_>) -> Result<(), FileError> {
    read(text, path, 0, visit)
}

fn read(text: &[u8], path: &Path, depth: usize, visit: &mut Visit<'_>) -> Result<(), FileError> {
    file::each_line(&join_continued(text), path, |text, line| {
        let place = Place { path, line, depth };
        let fields = match Fields::split(text) {
            Ok(fields) if fields.is_empty() => return Ok(()),
            Ok(fields) => fields,
            Err(problem) => return visit(place, Err(problem)),
        };
        let Some(paths) = fields.included(place) else { return visit(place, Ok(fields)) };
        match paths.and_then(|paths| paths.iter().try_for_each(|path| place.include(path, visit))) {
            // Going on further down would take exponential time over files that include each other.
            Err(problem) if depth == 0 => visit(place, Err(problem)),
            outcome => outcome,
        }
    })
}

/// A backslash at a line's end joins the next line to it, even in a comment. Blank lines keep the numbering.
fn join_continued(text: &[u8]) -> Vec<u8> {
    let (mut joined, mut line_ends) = (Vec::new(), 0);
    for line in text.split(|&byte| byte == b'\n') {
        line_ends += 1;
        if let Some(start) = line.strip_suffix(b"\r").unwrap_or(line).strip_suffix(b"\\") {
            joined.extend(start);
        } else {
            joined.extend(line);
            joined.extend(std::iter::repeat_n(b'\n', std::mem::take(&mut line_ends)));
        }
    }
    joined
}
