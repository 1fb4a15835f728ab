//! Where in one statement the analyzer stands.

use super::dynamic::Dynamic;
use super::setting_read::SettingRead;
use crate::sql::arguments::Lexeme;
use crate::sql::vocabulary::{Builtin, Keyword, Meaning};
use crate::sql::{Command, Effects};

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
    /// It names something that is unknown, or that is watched for more than mild effects.
    pub reaches: bool,
    /// A table that it defines may come to have mild effects.
    pub spreads: bool,
    /// Its own text is DDL, and not only that of a routine that it calls.
    pub is_ddl: bool,
    /// It is DDL that may take its rows from a query.
    pub has_query: bool,
    /// It is a `DO` that leaves state for good, if its language is not PL/pgSQL.
    pub keeps_globals: bool,
    /// The `CASE` expressions that are open.
    pub cases: u32,
    /// The position of the last `EXECUTE`, or of the `INTO` of a `SELECT`.
    pub marked: Option<u32>,
    /// A bit for each depth at which a `FROM` list is open.
    pub from_lists: u64,
    /// The last name was a relation's, or its schema's.
    pub names_relation: bool,
    pub dynamic: Dynamic,
    /// For a `DO`: its strings, and what the last does if that needs no probe.
    pub blocks: u8,
    pub inert_block: Option<Effects>,
    pub lone: Lone,
    pub setting_read: SettingRead,
    /// What its last call amounts to, if that is the whole statement.
    pub call_command: Option<Box<Command>>,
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
    Text,
    Value,
}

impl Default for Previous {
    fn default() -> Previous {
        Previous::Symbol(b';')
    }
}

/// How far the statement matches `SELECT [pg_catalog.]function(…) [[AS] name]`, for a lock or a signal.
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
            Previous::Name(Keyword::On) => !self.is_ddl,
            Previous::Name(Keyword::Command) => self.opening.first().is_none_or(|verb| verb.word() == b"call"),
            Previous::Symbol(b')') => self.distinct,
            Previous::Symbol(b',') => self.head != Keyword::With || self.depth > 0 || self.past_with,
            _ => true,
        }
    }

    /// Whether each token must be seen, in order.
    #[inline]
    pub fn is_recording(&self) -> bool {
        !self.opening.is_empty()
            || !self.call.is_empty()
            || self.setting_read != SettingRead::No
            || self.dynamic.is_open()
    }

    /// Whether what comes next may be a relation that is read.
    #[inline]
    pub fn is_at_relation(&self) -> bool {
        match self.previous {
            Previous::Name(keyword) => matches!(keyword, Keyword::From | Keyword::BeforeRelation),
            Previous::Symbol(b',' | b'(') => self.from_lists & self.depth_bit() != 0,
            Previous::Symbol(b'.') => self.names_relation,
            _ => false,
        }
    }

    #[inline]
    pub fn set_from_list(&mut self, is_open: bool) {
        self.from_lists = self.from_lists & !self.depth_bit() | if is_open { self.depth_bit() } else { 0 };
    }

    #[inline]
    fn depth_bit(&self) -> u64 {
        1 << self.depth.min(63)
    }

    pub fn mark(&mut self) {
        self.marked = u32::try_from(self.tokens).ok();
    }

    /// Whether the token that comes next is at most `distance` after the marked one.
    pub fn is_near_mark(&self, distance: usize) -> bool {
        self.marked.is_some_and(|marked| self.tokens - marked as usize <= distance)
    }

    pub fn is_do(&self) -> bool {
        self.opening.first().is_some_and(|verb| verb.word() == b"do")
    }

    /// In a routine, whether its strings are neither run nor kept in a variable.
    pub fn only_passes_values(&self) -> bool {
        matches!(self.head, Keyword::Insert | Keyword::Write | Keyword::Perform)
            || self.opening.first().is_some_and(|verb| verb.word() == b"call")
    }

    pub(super) fn may_execute(&self) -> bool {
        matches!(self.head, Keyword::Execute | Keyword::Explain | Keyword::Create)
    }
}

impl Lone {
    pub(super) fn after_name(self, keyword: Keyword, meaning: Option<&Meaning>, name: &[u8]) -> Lone {
        let is_known =
            meaning.is_some_and(|meaning| matches!(meaning.builtin, Builtin::Lock(_) | Builtin::Signal { .. }));
        match self {
            Lone::Select if keyword == Keyword::PgCatalog => Lone::Schema,
            Lone::Select | Lone::Schema if is_known => Lone::InCall,
            Lone::InCall => Lone::InCall,
            Lone::Called if keyword == Keyword::As => Lone::Called,
            // These two words are operators, and would change the result.
            Lone::Called if !matches!(name, b"isnull" | b"notnull") => Lone::Named,
            _ => Lone::No,
        }
    }
}
