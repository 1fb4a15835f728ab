//! The advisory lock functions, their keys, and calls of them.

use std::fmt;

use super::Effects;
use super::arguments::Argument;
use crate::saved;
use crate::wire::request::Parameter;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    Single(i64),
    Pair(i32, i32),
}

impl Key {
    pub fn save(self) -> saved::Key {
        match self {
            Key::Single(key) => (key, None),
            Key::Pair(first, second) => (first.into(), Some(second)),
        }
    }

    pub fn load((first, second): saved::Key) -> Key {
        second.map_or(Key::Single(first), |second| Key::Pair(first as i32, second))
    }

    /// From the `classid`, `objid` and `objsubid` columns of `pg_locks`.
    pub fn from_lock_tag(classid: u32, objid: u32, objsubid: u32) -> Key {
        match objsubid {
            2 => Key::Pair(classid as i32, objid as i32),
            _ => Key::Single((u64::from(classid) << 32 | u64::from(objid)) as i64),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Single(key) => write!(f, "{key}"),
            Key::Pair(first, second) => write!(f, "{first},{second}"),
        }
    }
}

impl std::str::FromStr for Key {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Key, Self::Err> {
        Ok(match text.split_once(',') {
            Some((first, second)) => Key::Pair(first.trim().parse()?, second.trim().parse()?),
            None => Key::Single(text.trim().parse()?),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mode {
    Exclusive,
    Shared,
}

impl Mode {
    /// From the `mode` column of `pg_locks`.
    pub fn from_lock_mode(mode: &[u8]) -> Mode {
        if mode == b"ShareLock" { Mode::Shared } else { Mode::Exclusive }
    }

    pub fn name(self) -> &'static str {
        match self {
            Mode::Exclusive => "exclusive",
            Mode::Shared => "shared",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Session,
    Transaction,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Level::Session => "session",
            Level::Transaction => "transaction",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Lock,
    TryLock,
    Unlock,
    UnlockAll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Function {
    pub action: Action,
    pub level: Level,
    pub mode: Mode,
}

impl Function {
    pub const ALL: [(&str, Function); 11] = {
        use {Action::*, Level::*, Mode::*};
        const fn of(action: Action, level: Level, mode: Mode) -> Function {
            Function { action, level, mode }
        }
        [
            ("pg_advisory_lock", of(Lock, Session, Exclusive)),
            ("pg_advisory_lock_shared", of(Lock, Session, Shared)),
            ("pg_try_advisory_lock", of(TryLock, Session, Exclusive)),
            ("pg_try_advisory_lock_shared", of(TryLock, Session, Shared)),
            ("pg_advisory_unlock", of(Unlock, Session, Exclusive)),
            ("pg_advisory_unlock_shared", of(Unlock, Session, Shared)),
            ("pg_advisory_unlock_all", of(UnlockAll, Session, Exclusive)),
            ("pg_advisory_xact_lock", of(Lock, Transaction, Exclusive)),
            ("pg_advisory_xact_lock_shared", of(Lock, Transaction, Shared)),
            ("pg_try_advisory_xact_lock", of(TryLock, Transaction, Exclusive)),
            ("pg_try_advisory_xact_lock_shared", of(TryLock, Transaction, Shared)),
        ]
    };

    pub fn acquires(self) -> bool {
        matches!(self.action, Action::Lock | Action::TryLock)
    }

    pub fn effects(self) -> Effects {
        let mut effects = match self.level {
            Level::Session if self.acquires() => Effects::LOCKS | Effects::TAKES,
            Level::Session => Effects::LOCKS,
            Level::Transaction => Effects::TRANSACTION_LOCKS,
        };
        effects.set(Effects::BLOCKS, self.action == Action::Lock);
        effects
    }
}

/// A call as the text has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallSite {
    pub function: Function,
    pub arguments: Vec<Argument>,
}

/// A call with its parameters filled in. Keys serve operators only: pinning never needs one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Call {
    pub function: Function,
    pub key: Option<Key>,
    /// The text that was hashed to give the key.
    pub name: Option<Box<[u8]>>,
}

impl CallSite {
    /// Whether identical bytes always ask for the same lock.
    pub fn is_repeatable(&self) -> bool {
        self.arguments.iter().all(Argument::is_constant)
    }

    /// `utf8` says that the client's text is the server's, byte for byte.
    pub fn resolve(&self, parameters: &[Parameter<'_>], utf8: bool) -> Call {
        let number = |argument: &Argument| argument.number(parameters, utf8);
        let half = |argument| i32::try_from(number(argument)?).ok();
        let key = match self.arguments.as_slice() {
            [key] => number(key).map(Key::Single),
            [first, second] => half(first).zip(half(second)).map(|(first, second)| Key::Pair(first, second)),
            _ => None,
        };
        let mut names = self.arguments.iter().filter_map(|argument| argument.hashed_text(parameters));
        let name = names.next().map(|first| names.fold(first.to_vec(), |all, next| [&all, &b","[..], next].concat()));
        Call { function: self.function, key, name: name.map(Vec::into_boxed_slice) }
    }
}
