//! A client's settings, and what gives them to a backend.

mod assignments;
mod baseline;
mod doubt;
mod names;
mod vars;

use std::time::Duration;

use bytes::BytesMut;

pub use assignments::{Assignments, NOT_DEFERRED};
pub use baseline::Baseline;
pub use doubt::SettingsDoubt;
pub use names::Names;
pub use vars::Vars;

use self::assignments::Condition;
use crate::sql::{Effects, UNKNOWN_SETTING, is_custom};

pub const ROLE: &[u8] = b"role";
pub const AUTHORIZATION: &[u8] = b"session_authorization";
const STATEMENT_TIMEOUT: &[u8] = b"statement_timeout";

/// Opens a Query of the proxy's own. A client's DEFERRABLE default would make it wait.
pub const READ_COMMITTED: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;";
pub const NO_TIMEOUT: &str = "SET LOCAL statement_timeout = 0;";

/// `RESET ALL` leaves these alone.
pub fn is_identity(name: &[u8]) -> bool {
    name == ROLE || name == AUTHORIZATION
}

/// Whether the server would take this as the name of a custom setting.
pub fn is_valid_custom(name: &[u8]) -> bool {
    let is_identifier = |part: &[u8]| {
        let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || matches!(byte, b'_' | 0x80..);
        part.first().is_some_and(is_letter)
            && part.iter().all(|byte| is_letter(byte) || matches!(byte, b'0'..=b'9' | b'$'))
    };
    is_custom(name) && name.split(|&byte| byte == b'.').all(is_identifier)
}

/// What gives the start-up values back after a reset of `name`, or of all settings.
pub fn restoration(origin: &Vars, name: Option<&[u8]>, local: bool) -> Option<Assignments> {
    let was_reset = |candidate: &[u8]| name.map_or(!is_identity(candidate), |name| name == candidate);
    let pairs = origin.iter().filter(|(name, _)| was_reset(name)).map(|(name, value)| (name, Some(value)));
    Some(Assignments::new(pairs, local)).filter(|assignments| !assignments.is_empty())
}

/// The same after code that may have reset these, or may have set them.
pub fn cautious_restoration(origin: &Vars, effects: Effects, names: &[Box<[u8]>]) -> Option<Assignments> {
    let may_be_reset = |name: &[u8]| {
        let is_named = effects.contains(Effects::RESETS) && names.iter().any(|named| **named == *name);
        !is_identity(name) && (is_named || effects.contains(Effects::RESETS_ALL))
    };
    let mut assignments = Assignments::new([], false);
    for (name, value) in origin.iter().filter(|(name, _)| may_be_reset(name)) {
        assignments.push(name, Some(value), if is_custom(name) { Condition::Empty } else { Condition::NotSet });
    }
    Some(assignments).filter(|assignments| !assignments.is_empty())
}

/// Writes one transaction that takes a backend from one set of settings to another, and makes the
/// `undefined` ones read as empty.
pub fn put_replay<'a>(
    out: &mut BytesMut,
    from: &Vars,
    to: &Vars,
    undefined: impl Iterator<Item = &'a [u8]>,
    resets_all: bool,
) {
    let nothing = Vars::default();
    let kept = if resets_all { &nothing } else { from };
    let removed = kept.iter().filter(|(name, _)| to.get(name).is_none()).map(|(name, _)| (name, None));
    let changed = to.changes_from(kept).map(|(name, value)| (name, Some(value)));
    // Settings change as the user who logged in, who may do all that any client of the pool did.
    let mut pairs = Vec::from_iter(from.get(AUTHORIZATION).map(|_| (AUTHORIZATION, None)));
    pairs.push((ROLE, Some(&b"none"[..])));
    pairs.extend(removed.chain(changed).filter(|&(name, _)| !is_identity(name) && name != STATEMENT_TIMEOUT));
    // The timeout is lifted meanwhile. SET LOCAL would draw a warning, since this is no transaction block.
    pairs.push((STATEMENT_TIMEOUT, to.get(STATEMENT_TIMEOUT)));
    pairs.extend(to.get(AUTHORIZATION).map(|user| (AUTHORIZATION, Some(user))));
    pairs.push((ROLE, to.get(ROLE)));
    let statements = ["SET statement_timeout = 0"].into_iter().chain(resets_all.then_some("RESET ALL"));
    let mut assignments = Assignments::new(pairs, false);
    for name in undefined.filter(|name| *name != UNKNOWN_SETTING) {
        assignments.push(name, None, Condition::Undefined);
    }
    assignments.put_transaction(out, statements);
}

/// Reads a value such as `200ms` or `1min`. A bare number is milliseconds.
pub fn timeout_setting(value: &[u8]) -> Option<Duration> {
    let value = str::from_utf8(value).ok()?.trim();
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let seconds = match unit {
        "us" => 1e-6,
        "" | "ms" => 1e-3,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
}
