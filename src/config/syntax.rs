//! How each type of value is written. Every source hands its values over as text.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::Secret;

/// About 68 years. Anything up to this can be added to an `Instant` without overflow.
pub(super) const MAX_SECONDS: f64 = i32::MAX as f64;

/// The shape of a value. Displayed, it completes the words "expected ...".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Flag,
    Number(&'static str),
    Seconds,
    Keyword(&'static [&'static str]),
    Address,
    Text,
    Path,
    List,
    Ports,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("true or false (1 or 0)"),
            Self::Number(what) => f.write_str(what),
            Self::Seconds => f.write_str("a number of seconds, 0 or more"),
            Self::Keyword(words) => write!(f, "one of {}", words.join(", ")),
            Self::Address => f.write_str("an IP address and port, such as 127.0.0.1:9432"),
            Self::Text => f.write_str("a string"),
            Self::Path => f.write_str("a path"),
            Self::Ports => f.write_str("a whole number up to 65535, or a list with one for each host"),
            Self::List => f.write_str("a list of strings"),
        }
    }
}

pub(super) trait Syntax<T> {
    const KIND: Kind;
    fn parse(text: &str) -> Option<T>;
    fn show(value: &T) -> String;
}

/// The usual spelling of a type.
pub(super) struct Plain;
/// A time in milliseconds.
pub(super) struct Millis;
/// Permission bits.
pub(super) struct FileMode;
/// A query, where `<empty>` is the empty query and nothing at all is no query.
pub(super) struct CheckQuery;

macro_rules! syntax {
    ($($syntax:ty: $type:ty, $kind:expr, $parse:expr, $show:expr;)+) => {$(
        impl Syntax<$type> for $syntax {
            const KIND: Kind = $kind;

            fn parse(text: &str) -> Option<$type> {
                let parse: fn(&str) -> Option<$type> = $parse;
                parse(text)
            }

            fn show(value: &$type) -> String {
                let show: fn(&$type) -> String = $show;
                show(value)
            }
        }
    )+};
}

syntax! {
    Plain: bool, Kind::Flag, flag, |on| u8::from(*on).to_string();
    // Bounded so that sums of limits cannot overflow.
    Plain: usize, Kind::Number("a whole number, 0 or more"),
        |text| text.parse().ok().filter(|count| *count <= usize::MAX >> 8), usize::to_string;
    Plain: u16, Kind::Number("a whole number up to 65535"), |text| text.parse().ok(), u16::to_string;
    Plain: Duration, Kind::Seconds,
        |text| time(text, 1.0), |time| time.as_secs_f64().to_string();
    Plain: SocketAddr, Kind::Address, |text| text.parse().ok(), SocketAddr::to_string;
    Plain: String, Kind::Text, |text| Some(text.to_owned()), String::clone;
    Plain: Secret, Kind::Text, |text| Some(Secret::new(text)), |secret| format!("{secret:?}");
    Plain: PathBuf, Kind::Path, |text| Some(text.into()), |path| path.display().to_string();
    Plain: Vec<String>, Kind::List,
        |text| Some(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()),
        |items| items.join(",");
    Millis: Duration, Kind::Number("a number of milliseconds, 0 or more"),
        |text| time(text, 1000.0), |time| time.as_millis().to_string();
    FileMode: u32, Kind::Number("permission bits, such as 0770 (0o770 in TOML)"), mode, |mode| format!("0{mode:o}");
    CheckQuery: Option<String>, Kind::Text,
        |text| if text == "<empty>" { Some(Some(String::new())) } else { Plain::parse(text) },
        |query| if query.as_deref() == Some("") { "<empty>".to_owned() } else { Plain::show(query) };
}

/// An empty value unsets an optional setting.
impl<T> Syntax<Option<T>> for Plain
where
    Plain: Syntax<T>,
{
    const KIND: Kind = <Plain as Syntax<T>>::KIND;

    fn parse(text: &str) -> Option<Option<T>> {
        if text.is_empty() { Some(None) } else { <Plain as Syntax<T>>::parse(text).map(Some) }
    }

    fn show(value: &Option<T>) -> String {
        value.as_ref().map(<Plain as Syntax<T>>::show).unwrap_or_default()
    }
}

fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" => Some(true),
        "false" | "off" | "no" => Some(false),
        // PgBouncer's flags are integers, and old files have `tcp_defer_accept = 45`.
        number => number.parse::<u32>().ok().map(|number| number != 0),
    }
}

fn time(text: &str, units_per_second: f64) -> Option<Duration> {
    let seconds = text.parse::<f64>().ok()? / units_per_second;
    Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= MAX_SECONDS)
}

fn mode(text: &str) -> Option<u32> {
    let radix = if text.starts_with('0') { 8 } else { 10 };
    u32::from_str_radix(text, radix).ok().filter(|mode| *mode <= 0o7777)
}
