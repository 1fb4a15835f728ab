//! Numbers that PgBouncer reads as C does, respelled as the tables of keys read them, with the same meaning.

use super::syntax::{Kind, MAX_SECONDS};

/// Times that PgBouncer keeps as integers, so that they may be negative.
const WHOLE_TIMES: [&str; 4] = ["query_wait_notify", "tcp_keepidle", "tcp_keepintvl", "tcp_user_timeout"];

/// Where PgBouncer takes a negative number for none, off or no limit.
const NEGATIVE_IS_ZERO: [&str; 11] = [
    "default_pool_size",
    "max_db_client_connections",
    "max_db_connections",
    "max_user_client_connections",
    "max_user_connections",
    "min_pool_size",
    "peer_id",
    "reserve_pool_size",
    "tcp_keepcnt",
    "tcp_socket_buffer",
    "verbose",
];

/// Where it ends up unsigned, and so as large as can be.
const NEGATIVE_IS_LARGEST: [&str; 3] = ["listen_backlog", "max_packet_size", "max_prepared_statements"];

/// A value in `[pgbouncer]`. `None` if it stands as it is.
pub(super) fn setting(key: &str, kind: Kind, text: &str) -> Option<String> {
    let number = match kind {
        Kind::Seconds if !WHOLE_TIMES.contains(&key) => return longest_time(text.parse().ok()?),
        Kind::Seconds | Kind::Number(_) | Kind::Ports | Kind::Flag => c_integer(text)?,
        _ => return None,
    };
    let number = match number {
        // chmod ignores the other bits.
        _ if key == "unix_socket_mode" => number & 0o7777,
        0.. => number,
        _ if kind == Kind::Flag => 1,
        _ if NEGATIVE_IS_ZERO.contains(&key) || WHOLE_TIMES.contains(&key) => 0,
        _ if NEGATIVE_IS_LARGEST.contains(&key) => i32::MAX.into(),
        _ => return None,
    };
    Some(number.to_string())
}

/// A value of a database, a user or a peer, which is always decimal. A negative count inherits,
/// and a negative time never runs out.
pub(super) fn entry(key: &str, kind: Kind, text: &str) -> Option<String> {
    let number: i64 = text.parse().ok()?;
    match kind {
        Kind::Seconds => longest_time(number.cast_unsigned() as f64),
        Kind::Number(_) if number < 0 && key != "port" => Some(String::new()),
        _ => None,
    }
}

fn longest_time(seconds: f64) -> Option<String> {
    (seconds > MAX_SECONDS).then(|| MAX_SECONDS.to_string())
}

/// A leading `0x` means hexadecimal, and a leading `0` octal.
fn c_integer(text: &str) -> Option<i64> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text),
    };
    let (radix, digits) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (16, digits),
        None if digits.starts_with('0') => (8, digits),
        None => (10, digits),
    };
    u32::from_str_radix(digits, radix).ok().map(|number| sign * i64::from(number))
}
