//! The utility commands that touch session state, read from their first few tokens.

use super::Effects;
use super::arguments::Lexeme;
use super::lexer::is_word_byte;
use super::lock::Action;
use super::verdict::{Command, Details, StatementUse};
use crate::wire::request::MAX_NAME_LEN;

#[derive(Debug, Default)]
pub struct Opening {
    pub effects: Effects,
    pub settings: Vec<Vec<u8>>,
    pub reset: Option<ResetTarget>,
    pub statement: Option<(StatementUse, Box<[u8]>)>,
    pub command: Option<Command>,
}

#[derive(Debug)]
pub struct ResetTarget {
    pub name: Option<Vec<u8>>,
    pub local: bool,
}

/// The settings that decide what a statement's text means.
pub const PARSE_SETTINGS: [&[u8]; 11] = [
    b"array_nulls",
    b"backslash_quote",
    b"client_encoding",
    b"datestyle",
    b"intervalstyle",
    b"lc_monetary",
    b"standard_conforming_strings",
    b"timezone",
    b"timezone_abbreviations",
    b"transform_null_equals",
    b"xmloption",
];

/// Stands among [`Details::defines`] for any whose name is computed. No setting has this name.
pub const UNKNOWN_SETTING: &[u8] = b"?";

const CLEANUP: Option<Command> = Some(Command::Cleanup { unlocks_all: false, resets_all: false });

/// What the first word alone says. It decides how the rest of the statement is read.
pub fn verb_effects(verb: &[u8]) -> Effects {
    match verb {
        b"create" | b"alter" | b"import" => Effects::DDL | Effects::WRITES,
        b"do" => Effects::OPAQUE,
        // Index expressions run, and the table need not be named.
        b"call" | b"refresh" | b"vacuum" | b"analyze" | b"analyse" | b"reindex" | b"cluster" => Effects::LOCKS,
        b"listen" => Effects::LISTEN,
        b"load" => Effects::PERMANENT,
        _ => Effects::empty(),
    }
}

pub fn read(lexemes: &[Lexeme]) -> Opening {
    let words: Vec<&[u8]> = lexemes.iter().map(Lexeme::word).collect();
    let with = |effects| Opening { effects, ..Opening::default() };
    let cleanup = |effects| Opening { command: CLEANUP, ..with(effects) };
    let last_name = || lexemes.last().and_then(statement_name);
    match words.as_slice() {
        [b"set", ..] => set(&lexemes[1..]),
        [b"reset", b"all"] => Opening {
            reset: Some(ResetTarget { name: None, local: false }),
            command: Some(Command::Cleanup { unlocks_all: false, resets_all: true }),
            ..with(Effects::NAMED_SETTINGS | Effects::DIALECT)
        },
        [b"reset", ..] => Opening { command: CLEANUP, ..change(&lexemes[1..], false, true) },
        [b"discard", b"all"] => Opening {
            reset: Some(ResetTarget { name: None, local: false }),
            command: Some(Command::DiscardAll),
            ..with(Effects::PROBED | Effects::DIALECT | Effects::DEALLOCATES)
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
        [b"create" | b"alter", rest @ ..] => with(definition(rest)),
        [b"import", b"foreign", ..] => with(Effects::RESHAPES),
        // These open no route to a lock, but event triggers run.
        [b"drop" | b"grant" | b"revoke" | b"reassign", _, ..]
        | [b"comment", b"on", ..]
        | [b"security", b"label", ..] => with(Effects::DDL | Effects::TEMP),
        _ => Opening::default(),
    }
}

fn statement_name(lexeme: &Lexeme) -> Option<Box<[u8]>> {
    lexeme.name().map(|name| name.get(..MAX_NAME_LEN).unwrap_or(name).into())
}

/// A table or an index reaches session state only through the names in its definition, which
/// the analyzer sees. Any other object may hold code.
fn definition(words: &[&[u8]]) -> Effects {
    match words {
        [b"or", b"replace", rest @ ..] | [b"global" | b"local" | b"unlogged" | b"unique", rest @ ..] => {
            definition(rest)
        }
        [b"temp" | b"temporary", ..] => Effects::TEMP | Effects::CREATES_TEMP,
        [b"table" | b"index" | b"sequence" | b"role" | b"user" | b"database", ..] => Effects::empty(),
        _ => Effects::OPAQUE | Effects::RESHAPES,
    }
}

fn set(lexemes: &[Lexeme]) -> Opening {
    let is_default = lexemes.last().is_some_and(|value| value.word() == b"default");
    match lexemes {
        [scope, rest @ ..]
            if matches!(scope.word(), b"local" | b"session")
                && assigned_name(lexemes).is_none()
                && !matches!(rest.first().map(Lexeme::word), Some(b"authorization" | b"characteristics")) =>
        {
            change(rest, scope.word() == b"local", is_default)
        }
        _ => change(lexemes, false, is_default),
    }
}

/// `lexemes` start at the name of the setting, or at one of its special spellings.
fn change(lexemes: &[Lexeme], local: bool, mut resets: bool) -> Opening {
    let words: Vec<&[u8]> = lexemes.iter().map(Lexeme::word).collect();
    let names: &[&str] = match words.as_slice() {
        _ if assigned_name(lexemes).is_some() => &[],
        [b"time", b"zone", value @ ..] => {
            resets |= value == [b"local"];
            &["timezone"]
        }
        [b"names", value @ ..] => {
            resets |= value.is_empty();
            &["client_encoding"]
        }
        [b"schema", _] => &["search_path"],
        [b"xml", b"option", ..] => &["xmloption"],
        [b"session", b"authorization", ..] => &["session_authorization"],
        [b"session", b"characteristics", ..] => {
            &["default_transaction_isolation", "default_transaction_read_only", "default_transaction_deferrable"]
        }
        [b"transaction" | b"constraints", _, ..] => return Opening::default(),
        _ => &[],
    };
    let mut settings: Vec<Vec<u8>> = names.iter().map(|&name| name.into()).collect();
    if settings.is_empty() {
        match dotted_name(lexemes) {
            Some((name, _)) => settings.push(name),
            None => return Opening { effects: Effects::OPAQUE | Effects::DIALECT, ..Opening::default() },
        }
    }
    let mut effects = settings.iter().fold(Effects::empty(), |all, name| all | setting_effects(name));
    let reset = resets.then(|| ResetTarget { name: settings.first().cloned(), local });
    if local {
        effects -= Effects::NAMED_SETTINGS;
        settings.clear();
    }
    Opening { effects, settings, reset, ..Opening::default() }
}

/// The name in `name = …`, `name TO …` or `name FROM CURRENT`.
fn assigned_name(lexemes: &[Lexeme]) -> Option<Vec<u8>> {
    let (name, rest) = dotted_name(lexemes)?;
    rest.first()
        .is_some_and(|next| *next == Lexeme::Symbol(b'=') || matches!(next.word(), b"to" | b"from"))
        .then_some(name)
}

fn dotted_name(lexemes: &[Lexeme]) -> Option<(Vec<u8>, &[Lexeme])> {
    let (first, mut rest) = lexemes.split_first()?;
    let mut name = first.name()?.to_ascii_lowercase();
    while let [Lexeme::Symbol(b'.'), after @ ..] = rest {
        let (part, after) = after.split_first()?;
        name.push(b'.');
        name.extend(part.name()?.to_ascii_lowercase());
        rest = after;
    }
    Some((name, rest))
}

pub fn changes_dialect(setting: &[u8]) -> bool {
    setting.eq_ignore_ascii_case(b"standard_conforming_strings") || setting.eq_ignore_ascii_case(b"client_encoding")
}

/// What it means to set this setting for the session.
pub fn setting_effects(setting: &[u8]) -> Effects {
    match setting.to_ascii_lowercase().as_slice() {
        b"seed" => Effects::PERMANENT,
        name if changes_dialect(name) => Effects::NAMED_SETTINGS | Effects::DIALECT,
        _ => Effects::NAMED_SETTINGS,
    }
}

/// The words in `text` that may name a custom setting, which the server cannot list.
pub fn setting_names(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut expected = true;
    let pieces = text.split_inclusive(|&byte| byte != b'.' && !is_word_byte(byte));
    pieces.filter_map(move |piece| {
        let word = piece.split_last().filter(|(last, _)| !is_word_byte(**last)).map_or(piece, |(_, word)| word);
        let is_name = expected
            && word.len() <= 2 * MAX_NAME_LEN
            && word.contains(&b'.')
            && word.first().is_some_and(|first| !matches!(first, b'0'..=b'9' | b'.'));
        let follows_set =
            word.eq_ignore_ascii_case(b"set") || word.eq_ignore_ascii_case(b"session") || word.is_empty() && expected;
        expected = follows_set || matches!(piece.last(), Some(b'\'' | b'"'));
        is_name.then_some(word)
    })
}

/// What two statements in one text amount to.
pub fn combine(earlier: &Command, later: &Command, details: Option<&Details>) -> Option<Command> {
    let calls = details.map_or(&[][..], |details| &details.calls);
    let flags = |command: &Command| match *command {
        Command::Cleanup { unlocks_all, resets_all } => Some((unlocks_all, resets_all)),
        Command::LockCall if calls.iter().all(|call| call.function.action == Action::UnlockAll) => Some((true, false)),
        _ => None,
    };
    let (earlier, later) = flags(earlier).zip(flags(later))?;
    Some(Command::Cleanup { unlocks_all: earlier.0 || later.0, resets_all: earlier.1 || later.1 })
}
