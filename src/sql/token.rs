//! Tokens, and the values that their spellings stand for.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword or a name, as it was written.
    Word(&'a [u8]),
    Quoted(&'a [u8]),
    Text(Text<'a>),
    Number(&'a [u8]),
    Parameter(usize),
    Symbol(u8),
    /// The server may read this part in another way.
    Unreadable,
}

/// A string constant, with what stands between its quotes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Text<'a> {
    Dollar(&'a [u8]),
    Standard(&'a [u8]),
    /// Backslashes have a meaning.
    Escaped(&'a [u8]),
    /// It spans chunks.
    Long,
}

impl<'a> Text<'a> {
    pub fn raw(self) -> Option<&'a [u8]> {
        match self {
            Text::Dollar(raw) | Text::Standard(raw) | Text::Escaped(raw) => Some(raw),
            Text::Long => None,
        }
    }

    /// The value, unless escapes hide it.
    pub fn value(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Text::Dollar(raw) => Some(raw.into()),
            Text::Escaped(raw) if raw.contains(&b'\\') => None,
            Text::Standard(raw) | Text::Escaped(raw) => Some(undouble(raw, b'\'')),
            Text::Long => None,
        }
    }
}

pub trait Sink {
    /// `start` is the token's offset in the whole text.
    fn token(&mut self, token: Token<'_>, start: usize);

    /// Whether a run of numbers and plain symbols may be given as its last token alone.
    fn is_skimming(&self) -> bool;

    /// Offers a name that is not called. If it is of no interest, that stands in for its token.
    fn skips_name(&mut self, name: &[u8]) -> bool;
}

pub(super) fn undouble(raw: &[u8], quote: u8) -> Cow<'_, [u8]> {
    if !raw.contains(&quote) {
        return raw.into();
    }
    let mut second = false;
    let keep = |byte: &u8| {
        second = *byte == quote && !second;
        *byte != quote || second
    };
    raw.iter().copied().filter(keep).collect()
}

/// Decodes the body of `U&"…"`, if its escapes give ASCII: the server's encoding decides the rest.
pub(super) fn unescape_unicode(mut raw: &[u8]) -> Option<Vec<u8>> {
    let mut name = Vec::new();
    while let Some((&byte, rest)) = raw.split_first() {
        let (digits, rest) = match (byte, rest) {
            (b'\\', [b'\\', rest @ ..]) | (..b'\\' | b']'.., rest) => {
                name.push(byte);
                raw = rest;
                continue;
            }
            (_, [b'+', rest @ ..]) => rest.split_at_checked(6)?,
            (_, rest) => rest.split_at_checked(4)?,
        };
        name.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(u8::is_ascii)?);
        raw = rest;
    }
    Some(name)
}
