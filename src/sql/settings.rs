//! The names of settings, and what it means to set each.

use super::Effects;
use super::lexer::is_word_byte;
use crate::wire::request::MAX_NAME_LEN;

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

/// Stands among [`Details::defines`](super::Details::defines) for any whose name is computed. No setting has this name.
pub const UNKNOWN_SETTING: &[u8] = b"?";

/// The name under which the server lists a setting, in lower case.
pub fn canonical_setting(written: &[u8]) -> Box<[u8]> {
    let name = written.to_ascii_lowercase();
    match name.as_slice() {
        b"sort_mem" => b"work_mem".as_slice().into(),
        b"vacuum_mem" => b"maintenance_work_mem".as_slice().into(),
        _ => name.into(),
    }
}

pub fn is_custom(setting: &[u8]) -> bool {
    setting.contains(&b'.')
}

/// What it means to set this setting for the session.
pub fn setting_effects(setting: &[u8]) -> Effects {
    match setting.to_ascii_lowercase().as_slice() {
        b"seed" => Effects::PERMANENT,
        b"standard_conforming_strings" | b"client_encoding" => {
            Effects::NAMED_SETTINGS | Effects::REINTERPRETS | Effects::DIALECT
        }
        name if PARSE_SETTINGS.contains(&name) => Effects::NAMED_SETTINGS | Effects::REINTERPRETS,
        _ => Effects::NAMED_SETTINGS,
    }
}

/// `value`, if it is a number that is not whole. No other value may be kept: it can be a secret.
pub fn fraction(value: &[u8]) -> Option<Box<[u8]>> {
    let value = value.trim_ascii();
    let number: f64 = str::from_utf8(value).ok()?.parse().ok()?;
    (number.is_finite() && number.fract() != 0.0).then(|| value.into())
}

/// Whether `text` starts a `SET` of a custom setting and leaves a part of the name open, as `SET app.%I` does.
pub fn starts_open_set(text: &[u8]) -> bool {
    let mut words = text.split(|byte| byte.is_ascii_whitespace() || *byte == b'=').filter(|word| !word.is_empty());
    if !words.next().is_some_and(|verb| verb.eq_ignore_ascii_case(b"set")) {
        return false;
    }
    let name = words.find(|word| !word.eq_ignore_ascii_case(b"session")).unwrap_or_default();
    is_custom(name) && (name.contains(&b'%') || text.ends_with(name) && matches!(name.last(), Some(b'.' | b'_')))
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
