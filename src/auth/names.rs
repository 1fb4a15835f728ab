//! The database and user columns of an HBA rule.

use std::collections::HashSet;
use std::path::Path;

use super::file;
use super::tokens::{Fields, Token};

/// Deep enough for any real layout, and it ends a file that includes itself.
const MAX_INCLUDE_DEPTH: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Database,
    User,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    all: bool,
    same_user: bool,
    pub replication: bool,
    listed: HashSet<String>,
}

impl Names {
    /// An `@file` is looked for beside `path`, the file that names it.
    pub fn parse(tokens: Vec<Token>, column: Column, path: &Path) -> Result<Self, String> {
        let mut names = Self::default();
        names.add(tokens, column, path, 0)?;
        Ok(names)
    }

    /// `other` is the connection's value for the other column.
    pub fn matches(&self, name: &str, other: &str) -> bool {
        self.all || (self.same_user && name == other) || self.listed.contains(name)
    }

    fn add(&mut self, tokens: Vec<Token>, column: Column, path: &Path, depth: usize) -> Result<(), String> {
        for token in tokens {
            let word = token.keyword().unwrap_or_default();
            if let Some(included) = word.strip_prefix('@') {
                self.include(&path.parent().unwrap_or(path).join(included), column, depth + 1)?;
                continue;
            }
            match word {
                "all" => self.all = true,
                "sameuser" => self.same_user = true,
                "replication" if column == Column::Database => self.replication = true,
                _ if word.starts_with('+') || matches!(word, "samerole" | "samegroup") => {
                    return Err(format!("\"{word}\": role membership is not supported; list the names"));
                }
                _ if word.starts_with('/') => {
                    return Err(format!("\"{word}\": regular expressions are not supported; list the names"));
                }
                _ => {
                    self.listed.insert(token.text);
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, path: &Path, column: Column, depth: usize) -> Result<(), String> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err("@ files are nested too deeply".to_owned());
        }
        let add_line = |line: &[u8], _| {
            let mut fields = Fields::split(line)?;
            while !fields.is_empty() {
                self.add(fields.list("name")?, column, path, depth)?;
            }
            Ok(())
        };
        file::read(path).and_then(|text| file::each_line(&text, path, add_line)).map_err(|error| error.to_string())
    }
}
