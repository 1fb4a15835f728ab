//! What gives a backend a client's settings.

use std::time::Duration;

use bytes::BytesMut;

use super::Vars;
use super::assignments::Assignments;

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

/// What gives the start-up values back after a reset of `name`, or of all settings.
pub fn restoration(origin: &Vars, name: Option<&[u8]>, local: bool) -> Option<Assignments> {
    let was_reset = |candidate: &[u8]| name.map_or(!is_identity(candidate), |name| name == candidate);
    let pairs = origin.iter().filter(|(name, _)| was_reset(name)).map(|(name, value)| (name, Some(value)));
    Some(Assignments::new(pairs, local)).filter(|assignments| !assignments.is_empty())
}

/// Writes one transaction that takes a backend from one set of settings to another.
pub fn put_replay(out: &mut BytesMut, from: &Vars, to: &Vars, resets_all: bool) {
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
    match to.get(AUTHORIZATION) {
        Some(user) => pairs.extend([(AUTHORIZATION, Some(user)), (ROLE, to.get(ROLE).or(Some(b"none")))]),
        None => pairs.push((ROLE, to.get(ROLE))),
    }
    let statements = ["SET statement_timeout = 0"].into_iter().chain(resets_all.then_some("RESET ALL"));
    Assignments::new(pairs, false).put_transaction(out, statements);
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
