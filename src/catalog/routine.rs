//! One row of `pg_proc`, and what that routine does by itself.

use super::compiled::Compiled;
use super::graph::Plans;
use crate::sql::{self, Effects, Routine, Vocabulary};

#[derive(Debug, Clone, Copy)]
pub struct RoutineRow<'a> {
    pub oid: u32,
    pub name: &'a [u8],
    pub language: &'a [u8],
    /// The body, or the name of a C function.
    pub source: &'a [u8],
    pub library: &'a [u8],
    /// Words that the query gives it, with spaces between.
    pub traits: &'a [u8],
    /// The names in its SET clauses, with spaces between.
    pub settings: &'a [u8],
}

impl RoutineRow<'_> {
    fn is(&self, wanted: &str) -> bool {
        self.traits.split(|&byte| byte == b' ').any(|word| word == wanted.as_bytes())
    }

    pub fn plans(&self) -> Plans {
        match self.language {
            b"c" | b"internal" => Plans::Callers,
            _ if self.language == b"sql" || self.is("immutable") => Plans::Both,
            _ => Plans::Own,
        }
    }

    pub fn analyze(&self, vocabulary: &Vocabulary) -> Routine {
        let mut found = match self.language {
            // Under another name, its arguments are not read.
            b"internal" if self.source == b"set_config_by_name" && self.name != b"set_config" => {
                Routine { effects: Effects::PERMANENT, ..Routine::default() }
            }
            b"internal" => Routine::default(),
            b"c" => Routine { effects: self.compiled().effects(), ..Routine::default() },
            _ => sql::analyze_routine(self.source, vocabulary),
        };
        if !matches!(self.language, b"c" | b"internal" | b"sql" | b"plpgsql") {
            // It has a plan only by saving one among its globals.
            found.effects -= Effects::FOLDS;
            found.effects |= Effects::OPAQUE | Effects::WRITES;
            if sql::names_globals(self.source) {
                found.effects |= Effects::PERMANENT;
            }
        }
        if self.is("writes") {
            found.effects |= Effects::WRITES | Effects::ADVANCES_SEQUENCE;
        }
        for name in self.settings.split(|&byte| byte == b' ').filter(|name| sql::is_custom(name)) {
            found.effects |= Effects::DEFINES;
            found.defines.push(sql::canonical_setting(name));
        }
        found
    }

    fn compiled(&self) -> Compiled<'_> {
        Compiled {
            library: self.library,
            symbol: self.source,
            may_keep_state: self.is("stateful"),
            takes_text: self.is("text"),
        }
    }
}
