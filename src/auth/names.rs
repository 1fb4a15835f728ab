//! The database and user columns of an HBA rule.

use std::collections::HashSet;

use super::hba::Fit;
use super::tokens::{Place, Token};
use crate::wire::request::MAX_NAME_LEN;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Database,
    User,
}

#[derive(Clone, Debug, Default)]
pub struct Names {
    all: bool,
    replication: bool,
    listed: HashSet<String>,
    /// How a connection fits whose database and user have one name.
    same_name: Fit,
    /// How any name fits. Only the server knows a role's members, and its own regular expressions.
    any_name: Fit,
}

impl Names {
    pub fn parse(tokens: Vec<Token>, column: Column, place: Place<'_>) -> Result<Self, String> {
        let mut names = Self::default();
        tokens.iter().try_for_each(|token| names.add(token, column, place))?;
        Ok(names)
    }

    /// For a column that cannot be read.
    pub fn everyone() -> Self {
        Self { all: true, replication: true, ..Self::default() }
    }

    /// `other` is the connection's value for the other column.
    pub fn fit(&self, name: &str, other: &str) -> Fit {
        if self.all || self.listed.contains(name) {
            Fit::Yes
        } else if name == other {
            self.any_name.max(self.same_name)
        } else {
            self.any_name
        }
    }

    pub fn fit_physical_replication(&self) -> Fit {
        self.replication.into()
    }

    pub fn doubt(&self) -> Option<&'static str> {
        if self.all {
            None
        } else if self.any_name == Fit::Maybe {
            Some("role membership and regular expressions are known only to the server")
        } else if self.same_name == Fit::Maybe {
            Some("sameuser belongs in the database column")
        } else {
            None
        }
    }

    fn add(&mut self, token: &Token, column: Column, place: Place<'_>) -> Result<(), String> {
        let word = token.keyword().unwrap_or_default();
        if let Some(name) = word.strip_prefix('@') {
            return place.include(&place.beside(name), &mut |place, fields| {
                fields?.rest().try_for_each(|token| self.add(&token, column, place))
            });
        }
        match (word, column) {
            ("all", _) => self.all = true,
            ("replication", Column::Database) => self.replication = true,
            ("sameuser", Column::Database) => self.same_name = Fit::Yes,
            // A role is a member of itself.
            ("samerole" | "samegroup", Column::Database) => {
                self.same_name = Fit::Yes;
                self.any_name = Fit::Maybe;
            }
            (_, Column::User) if let Some(role) = word.strip_prefix('+') => {
                self.list(role);
                self.any_name = Fit::Maybe;
            }
            // A keyword to PgBouncer, and a name to PostgreSQL.
            ("sameuser", Column::User) => {
                self.list(word);
                self.same_name = Fit::Maybe;
            }
            _ if token.is_regex() => self.any_name = Fit::Maybe,
            _ => self.list(token.text()),
        }
        Ok(())
    }

    /// A request's names are cut, so a longer one here would never fit.
    fn list(&mut self, name: &str) {
        self.listed.insert(name.get(..MAX_NAME_LEN).unwrap_or(name).into());
    }
}
