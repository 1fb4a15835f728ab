//! The `auth_ident_file`: which system user or certificate name may log in as which database user.
//!
//! A line only ever admits, so one that cannot be honoured is left out.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::file::{self, FileError};
use super::tokens::{self, Fields, Place, Token};

#[derive(Clone, Debug, Default)]
pub struct IdentMaps {
    maps: HashMap<String, Vec<Mapping>>,
    mistakes: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Map {
    SameName,
    Listed(Arc<[Mapping]>),
}

#[derive(Clone, Debug)]
pub(super) struct Mapping {
    identity: String,
    target: Target,
}

#[derive(Clone, Debug)]
enum Target {
    All,
    User(String),
}

impl IdentMaps {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        match file::read(path) {
            Err(FileError::Read { error, .. }) if error.kind() == ErrorKind::NotFound => {
                let mistake = format!("auth_ident_file {} does not exist", path.display());
                tracing::warn!("{mistake}, so no map admits anyone");
                Ok(Self { maps: HashMap::new(), mistakes: vec![mistake] })
            }
            text => Self::parse(&text?, path),
        }
    }

    /// `path` is for messages and for finding included files.
    pub fn parse(text: &[u8], path: &Path) -> Result<Self, FileError> {
        let Self { mut maps, mut mistakes } = Self::default();
        tokens::each_line(text, path, &mut |place, fields| {
            match fields.and_then(|fields| Mapping::parse(fields, place)) {
                Ok((map, mapping)) => maps.entry(map).or_default().push(mapping),
                Err(problem) => {
                    tracing::warn!("{place}: {problem}, so this line admits nobody");
                    mistakes.push(format!("{place}: {problem}"));
                }
            }
            Ok(())
        })?;
        Ok(Self { maps, mistakes })
    }

    pub(super) fn mistakes(&self) -> &[String] {
        &self.mistakes
    }

    /// A missing map is no error: a reload that takes the last person out of one has to take effect.
    pub(super) fn get(&self, name: &str, wanted_at: Place<'_>) -> Map {
        let mappings = self.maps.get(name).map(Vec::as_slice).unwrap_or_else(|| {
            tracing::warn!("{wanted_at}: auth_ident_file has no map \"{name}\", so the rule admits nobody");
            &[]
        });
        Map::Listed(mappings.into())
    }
}

impl Map {
    pub(super) fn admits(&self, identity: &str, user: &str) -> bool {
        match self {
            Map::SameName => identity == user,
            Map::Listed(mappings) => mappings.iter().any(|mapping| mapping.admits(identity, user)),
        }
    }
}

impl Mapping {
    /// With the name of its map.
    fn parse(mut fields: Fields, place: Place<'_>) -> Result<(String, Mapping), String> {
        let map = literal(&fields.one("map name")?)?;
        let identity = literal(&fields.one("system user")?)?;
        let user = fields.one("database user")?;
        if !fields.is_empty() {
            return Err("expected nothing after the database user".into());
        }
        let target = match user.keyword() {
            Some("all") => Target::All,
            Some(word) if let Some(role) = word.strip_prefix('+') => {
                tracing::warn!(
                    "{place}: only the server knows the members of {user}, so this line admits just the role"
                );
                Target::User(role.into())
            }
            _ => Target::User(literal(&user)?),
        };
        Ok((map, Mapping { identity, target }))
    }

    fn admits(&self, identity: &str, user: &str) -> bool {
        self.identity == identity
            && match &self.target {
                Target::All => true,
                Target::User(name) => name == user,
            }
    }
}

fn literal(token: &Token) -> Result<String, String> {
    if token.is_regex() || token.keyword().is_some_and(|word| word.starts_with('@')) {
        return Err(format!("regular expressions and @ files, such as {token}, are not supported here"));
    }
    Ok(token.text().into())
}
