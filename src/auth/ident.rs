//! The `auth_ident_file`: which system user or certificate name may log in as which database user.

use std::collections::HashMap;
use std::path::Path;

use super::file::{self, FileError};
use super::tokens::{Fields, Token};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdentMaps(HashMap<String, Vec<Mapping>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mapping {
    identity: String,
    target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    All,
    User(String),
}

impl IdentMaps {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&file::read(path)?, path)
    }

    /// `path` is only for error messages.
    pub fn parse(text: &[u8], path: &Path) -> Result<Self, FileError> {
        let mut maps = HashMap::<_, Vec<_>>::new();
        file::each_line(text, path, |line, _| {
            let mut fields = Fields::split(line)?;
            if fields.is_empty() {
                return Ok(());
            }
            let map = fields.one("map name")?.text;
            let identity = literal(fields.one("system user")?)?;
            let user = fields.one("database user")?;
            let target = if user.keyword() == Some("all") { Target::All } else { Target::User(literal(user)?) };
            if !fields.is_empty() {
                return Err("expected nothing after the database user".to_owned());
            }
            maps.entry(map).or_default().push(Mapping { identity, target });
            Ok(())
        })?;
        Ok(Self(maps))
    }

    pub(super) fn get(&self, map: &str) -> Option<&[Mapping]> {
        self.0.get(map).map(Vec::as_slice)
    }
}

impl Mapping {
    pub(super) fn admits(&self, identity: &str, user: &str) -> bool {
        self.identity == identity
            && match &self.target {
                Target::All => true,
                Target::User(name) => name == user,
            }
    }
}

fn literal(token: Token) -> Result<String, String> {
    if token.keyword().is_some_and(|word| word.starts_with(['/', '+', '@'])) {
        return Err(format!("\"{}\": regular expressions, groups and @ files are not supported here", token.text));
    }
    Ok(token.text)
}
