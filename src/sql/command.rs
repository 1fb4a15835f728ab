//! The utility commands that touch session state, read from their first few tokens.

use super::arguments::Lexeme;
use super::assignment::{self, Assignment, Target};
use super::lock::Action;
use super::verdict::{Command, Details, StatementUse};
use super::{Effects, definition};
use crate::wire::request::MAX_NAME_LEN;

/// Few commands need more of their tokens than this to be understood.
const SHORT_OPENING: usize = 12;
/// For a setting's name, which may have many parts, and for the options of a database.
const LONG_OPENING: usize = 256;

#[derive(Debug, Default)]
pub struct Opening {
    pub effects: Effects,
    pub assignments: Vec<Assignment>,
    pub statement: Option<(StatementUse, Box<[u8]>)>,
    pub command: Option<Command>,
    pub vacates: Vec<Box<[u8]>>,
}

const CLEANUP: Option<Command> = Some(Command::Cleanup { unlocks_all: false, resets_all: false });

/// What the first word alone says. It decides how the rest of the statement is read.
pub fn verb_effects(verb: &[u8]) -> Effects {
    match verb {
        b"create" | b"alter" | b"import" => Effects::DDL | Effects::WRITES,
        b"do" => Effects::OPAQUE,
        // Index expressions run, and the table need not be named.
        b"refresh" | b"vacuum" | b"analyze" | b"analyse" | b"reindex" | b"cluster" => Effects::LOCKS,
        _ => Effects::empty(),
    }
}

/// Whether [`read`] can use another token after these.
pub fn wants_more(lexemes: &[Lexeme]) -> bool {
    match lexemes {
        [] => false,
        [verb, kind, ..] if matches!(verb.word(), b"set" | b"reset") || kind.word() == b"database" => {
            lexemes.len() < LONG_OPENING
        }
        _ => lexemes.len() < SHORT_OPENING,
    }
}

/// `is_fragment` says that the text is a string from which dynamic SQL is built.
pub fn read(lexemes: &[Lexeme], is_fragment: bool) -> Opening {
    let words: Vec<&[u8]> = lexemes.iter().map(Lexeme::word).collect();
    let with = |effects| Opening { effects, ..Opening::default() };
    let cleanup = |effects| Opening { command: CLEANUP, ..with(effects) };
    let last_name = || lexemes.last().and_then(statement_name);
    let defining = |mut effects: Effects| {
        effects.set(Effects::ALTERS_DEFAULTS, definition::alters_defaults(&words, is_fragment));
        Opening { vacates: definition::vacated(lexemes, &words), ..with(effects) }
    };
    match words.as_slice() {
        // PL/pgSQL assigns to a variable of that name.
        _ if matches!(lexemes.get(1), Some(Lexeme::Symbol(b':' | b'=' | b'.' | b'['))) => Opening::default(),
        [b"listen", ..] => with(Effects::LISTEN),
        [b"load", ..] if matches!(lexemes.get(1), Some(Lexeme::Text(_) | Lexeme::Other)) => with(Effects::PERMANENT),
        [b"load"] | [b"load", b"", ..] if is_fragment => with(Effects::PERMANENT),
        [b"set", ..] => set(&lexemes[1..], is_fragment || !wants_more(lexemes)),
        [b"reset", b"transaction", b"isolation", ..] => cleanup(Effects::PRECEDES_SNAPSHOT),
        [b"reset", ..] => reset(&lexemes[1..]),
        [b"discard", b"all"] => Opening {
            assignments: Assignment::of_reset(&lexemes[1..]).into_iter().collect(),
            command: Some(Command::DiscardAll),
            ..with(Effects::PROBED | Effects::DEALLOCATES)
        },
        [b"discard" | b"unlisten" | b"close", ..] => cleanup(Effects::RELEASES),
        [b"deallocate", b"all"] | [b"deallocate", b"prepare", b"all"] => {
            Opening { command: Some(Command::DeallocateAll), ..with(Effects::PREPARED | Effects::DEALLOCATES) }
        }
        [b"deallocate", _] | [b"deallocate", b"prepare", _] => Opening {
            statement: last_name().map(|name| (StatementUse::Deallocate, name)),
            command: last_name().map(Command::Deallocate),
            ..with(Effects::PREPARED | Effects::DEALLOCATES)
        },
        [b"deallocate", ..] => with(Effects::PREPARED | Effects::DEALLOCATES),
        [b"prepare", b"transaction", _] => with(Effects::COMMITS),
        [b"prepare", ..] => Opening {
            statement: lexemes.get(1).and_then(statement_name).map(|name| (StatementUse::Prepare, name)),
            ..with(Effects::PREPARED)
        },
        [b"create" | b"alter", ..] => defining(definition::effects(lexemes)),
        [b"import", b"foreign", ..] => with(Effects::RESHAPES),
        // These open no route to a lock, but event triggers run.
        [b"drop" | b"grant" | b"revoke" | b"reassign", _, ..]
        | [b"comment", b"on", ..]
        | [b"security", b"label", ..] => defining(Effects::DDL | Effects::TEMP),
        _ => Opening::default(),
    }
}

fn statement_name(lexeme: &Lexeme) -> Option<Box<[u8]>> {
    lexeme.name().map(|name| name.get(..MAX_NAME_LEN).unwrap_or(name).into())
}

fn set(lexemes: &[Lexeme], is_partial: bool) -> Opening {
    let assignments = Assignment::of_set(lexemes, is_partial);
    if assignments.is_empty() {
        let effects = match assignment::without_scope(lexemes).0.first().map(Lexeme::word) {
            Some(b"transaction") => Effects::PRECEDES_SNAPSHOT,
            Some(b"constraints") => Effects::empty(),
            // Not a spelling that is known here.
            _ => Effects::OPAQUE | Effects::DIALECT,
        };
        return Opening { effects, ..Opening::default() };
    }
    let command = assignments.iter().all(Assignment::is_plain).then_some(Command::Set);
    Opening { assignments, command, ..Opening::default() }
}

fn reset(lexemes: &[Lexeme]) -> Opening {
    let Some(assignment) = Assignment::of_reset(lexemes) else {
        return Opening { effects: Effects::OPAQUE | Effects::DIALECT, ..Opening::default() };
    };
    let command = Command::Cleanup { unlocks_all: false, resets_all: assignment.target == Target::All };
    Opening { assignments: vec![assignment], command: Some(command), ..Opening::default() }
}

/// What two statements in one text amount to.
pub fn combine(earlier: &Command, later: &Command, details: Option<&Details>) -> Option<Command> {
    if (earlier, later) == (&Command::Set, &Command::Set) {
        return Some(Command::Set);
    }
    let calls = details.map_or(&[][..], |details| &details.calls);
    let flags = |command: &Command| match *command {
        Command::Cleanup { unlocks_all, resets_all } => Some((unlocks_all, resets_all)),
        Command::LockCall if calls.iter().all(|call| call.function.action == Action::UnlockAll) => Some((true, false)),
        _ => None,
    };
    let (earlier, later) = flags(earlier).zip(flags(later))?;
    Some(Command::Cleanup { unlocks_all: earlier.0 || later.0, resets_all: earlier.1 || later.1 })
}
