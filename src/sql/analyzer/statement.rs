//! Where in one statement the analyzer stands.

use crate::sql::Effects;
use crate::sql::arguments::Lexeme;
use crate::sql::vocabulary::{Builtin, Keyword, Meaning};

#[derive(Debug, Clone, Default)]
pub(super) struct Statement {
    pub effects: Effects,
    pub tokens: usize,
    pub depth: usize,
    pub head: Keyword,
    pub previous: Previous,
    /// A parenthesis after the last name would make it a call.
    pub callable: bool,
    pub distinct: bool,
    /// The common table expressions are over.
    pub past_with: bool,
    /// It names something that is watched or unknown.
    pub reaches: bool,
    pub lone: Lone,
    /// The first tokens of a command.
    pub opening: Vec<Lexeme>,
    /// The tokens of a call of a built-in, from its name on, and the depth at which it stands.
    pub call: Vec<Lexeme>,
    pub call_depth: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Previous {
    Name(Keyword),
    Symbol(u8),
    Value,
}

impl Default for Previous {
    fn default() -> Previous {
        Previous::Symbol(b';')
    }
}

/// How far the statement matches `SELECT [pg_catalog.]lock_function(…) [[AS] name]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Lone {
    #[default]
    No,
    Select,
    Schema,
    InCall,
    Called,
    Named,
}

impl Statement {
    #[inline]
    pub fn note_name(&mut self) {
        if self.previous != Previous::Symbol(b'.') {
            self.callable = self.may_call();
        }
    }

    /// Whether a name that comes next may be a routine's, rather than one before a column list.
    #[inline]
    fn may_call(&self) -> bool {
        match self.previous {
            Previous::Name(Keyword::As | Keyword::With | Keyword::Into | Keyword::Copy | Keyword::BeforeRelation) => {
                false
            }
            Previous::Name(Keyword::On) => !self.effects.contains(Effects::DDL),
            Previous::Name(Keyword::Command) => self.opening.first().is_none_or(|verb| verb.word() == b"call"),
            Previous::Symbol(b')') => self.distinct,
            Previous::Symbol(b',') => self.head != Keyword::With || self.depth > 0 || self.past_with,
            _ => true,
        }
    }

    pub(super) fn may_execute(&self) -> bool {
        matches!(self.head, Keyword::Execute | Keyword::Explain | Keyword::Create)
    }
}

impl Lone {
    pub(super) fn after_name(self, keyword: Keyword, meaning: Option<&Meaning>, name: &[u8]) -> Lone {
        let is_lock = meaning.is_some_and(|meaning| matches!(meaning.builtin, Builtin::Lock(_)));
        match self {
            Lone::Select if keyword == Keyword::PgCatalog => Lone::Schema,
            Lone::Select | Lone::Schema if is_lock => Lone::InCall,
            Lone::InCall => Lone::InCall,
            Lone::Called if keyword == Keyword::As => Lone::Called,
            // These two words are operators, and would change the result.
            Lone::Called if !matches!(name, b"isnull" | b"notnull") => Lone::Named,
            _ => Lone::No,
        }
    }
}
