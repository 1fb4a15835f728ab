//! Splits SQL into tokens where PostgreSQL's scanner would, a chunk at a time, in bounded memory.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memmem};

/// A token that is cut by the end of a chunk is read again with the next one, up to this size.
const MAX_CARRIED: usize = 1024;

/// The settings that change where tokens end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Dialect {
    /// `standard_conforming_strings` is off.
    backslashes: bool,
    encoding: Encoding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Encoding {
    /// UTF-8 on the client and on the server, so names compare byte for byte.
    #[default]
    Utf8,
    /// Every byte below 0x80 is a character of its own.
    AsciiSafe,
    /// A high byte owns the next byte, which may look like a backslash.
    Pairs,
    /// As `Pairs`, but for the one-byte katakana.
    ShiftJis,
    /// The server's conversion may add or remove backslashes.
    Unknown,
}

impl Dialect {
    /// For text that is sent behind a statement that may change the dialect.
    pub const UNKNOWN: Dialect = Dialect { backslashes: true, encoding: Encoding::Unknown };

    pub fn new(standard_conforming_strings: &[u8], client_encoding: &[u8], server_encoding: &[u8]) -> Dialect {
        let encoding = match client_encoding {
            b"UTF8" if server_encoding == b"UTF8" => Encoding::Utf8,
            b"SJIS" => Encoding::ShiftJis,
            b"BIG5" | b"GBK" | b"UHC" | b"GB18030" => Encoding::Pairs,
            b"SHIFT_JIS_2004" | b"JOHAB" => Encoding::Unknown,
            _ => Encoding::AsciiSafe,
        };
        Dialect { backslashes: standard_conforming_strings == b"off", encoding }
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == Encoding::Utf8
    }

    pub(super) fn with_backslashes(self) -> Dialect {
        Dialect { backslashes: true, ..self }
    }

    fn width(self, byte: u8) -> usize {
        match (self.encoding, byte) {
            (Encoding::ShiftJis, 0xa1..=0xdf) => 1,
            (Encoding::Pairs | Encoding::ShiftJis, 0x80..) => 2,
            _ => 1,
        }
    }
}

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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Standard,
    Backslashes,
    /// `U&'…'`, `B'…'` and `X'…'` end as standard strings do, but their value is not their text.
    Coded,
}

/// A construct that can be longer than any chunk.
#[derive(Debug, Default)]
enum Inside {
    #[default]
    Code,
    LineComment,
    BlockComment(usize),
    String(Quoting),
    Dollar(Box<[u8]>),
}

/// Where a construct ends, or how far it is known to go on.
enum Scan {
    Ended(usize),
    Open(usize),
}

#[derive(Debug, Default)]
pub struct Lexer {
    dialect: Dialect,
    inside: Inside,
    /// A string that follows a string continues it, in the same style, or is a syntax error.
    continues: Option<Quoting>,
    offset: usize,
}

impl Lexer {
    pub fn new(dialect: Dialect) -> Lexer {
        Lexer { dialect, ..Lexer::default() }
    }

    /// Lexes `input` and returns how much of it was used. The rest must open the next chunk.
    pub fn feed(&mut self, input: &[u8], last: bool, sink: &mut impl Sink) -> usize {
        let mut chunk = Chunk { lexer: self, input, last, sink };
        let mut scan = chunk.resume();
        loop {
            scan = match scan {
                Scan::Ended(at) if at < input.len() => chunk.token(at),
                Scan::Ended(used) | Scan::Open(used) => {
                    let used = if last { input.len() } else { used };
                    self.offset += used;
                    return used;
                }
            };
        }
    }
}

const fn word_bytes() -> [bool; 256] {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = matches!(byte as u8, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | 0x80..);
        byte += 1;
    }
    table
}

#[inline]
pub fn is_word_byte(byte: u8) -> bool {
    static WORD_BYTES: [bool; 256] = word_bytes();
    WORD_BYTES[usize::from(byte)]
}

struct Chunk<'a, S> {
    lexer: &'a mut Lexer,
    input: &'a [u8],
    last: bool,
    sink: &'a mut S,
}

impl<S: Sink> Chunk<'_, S> {
    #[inline]
    fn emit(&mut self, token: Token<'_>, start: usize) {
        self.lexer.continues = None;
        self.sink.token(token, self.lexer.offset + start);
    }

    /// Whether the byte at `at` is still to come.
    #[inline]
    fn is_cut(&self, at: usize) -> bool {
        at >= self.input.len() && !self.last
    }

    #[inline]
    fn skip(&self, from: usize, wanted: impl Fn(u8) -> bool) -> usize {
        let rest = self.input.get(from..).unwrap_or_default();
        from + rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len())
    }

    /// Leaves a cut token for the next chunk.
    #[cold]
    fn carry(&mut self, start: usize) -> Scan {
        if self.input.len() - start <= MAX_CARRIED {
            return Scan::Open(start);
        }
        self.emit(Token::Unreadable, start);
        Scan::Open(self.input.len())
    }

    fn resume(&mut self) -> Scan {
        match std::mem::take(&mut self.lexer.inside) {
            Inside::Code => Scan::Ended(0),
            Inside::LineComment => self.line_comment(0),
            Inside::BlockComment(depth) => self.block_comment(0, depth),
            Inside::String(quoting) => self.string(None, 0, quoting),
            Inside::Dollar(tag) => self.dollar_string(None, 0, &tag),
        }
    }

    #[inline]
    fn token(&mut self, at: usize) -> Scan {
        let byte = self.input[at];
        let next = self.input.get(at + 1).copied();
        match byte {
            b' ' | b'\t'..=b'\r' => Scan::Ended(at + 1),
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => self.word(at),
            b'0'..=b'9' => {
                let end = self.skip(at, |byte| matches!(byte, b'0'..=b'9' | b'.'));
                self.short_token(Token::Number(&self.input[at..end]), at, end)
            }
            b'\'' => {
                let usual = if self.lexer.dialect.backslashes { Quoting::Backslashes } else { Quoting::Standard };
                self.string(Some(at), at + 1, self.lexer.continues.unwrap_or(usual))
            }
            b'"' => self.quoted(at, at + 1, false),
            b'$' => self.dollar(at),
            b'-' | b'/' if self.is_cut(at + 1) => Scan::Open(at),
            b'-' if next == Some(b'-') => self.line_comment(at + 2),
            b'/' if next == Some(b'*') => self.block_comment(at + 2, 1),
            _ => {
                self.emit(Token::Symbol(byte), at);
                Scan::Ended(at + 1)
            }
        }
    }

    #[inline]
    fn short_token(&mut self, token: Token<'_>, start: usize, end: usize) -> Scan {
        if self.is_cut(end) {
            return self.carry(start);
        }
        self.emit(token, start);
        Scan::Ended(end)
    }

    #[inline]
    fn word_end(&self, start: usize, wanted: impl Fn(u8) -> bool) -> usize {
        if !matches!(self.lexer.dialect.encoding, Encoding::Pairs | Encoding::ShiftJis) {
            return self.skip(start, wanted);
        }
        let mut end = start;
        while let Some(&byte) = self.input.get(end).filter(|&&byte| wanted(byte)) {
            end += self.lexer.dialect.width(byte);
        }
        end.min(self.input.len())
    }

    #[inline]
    fn word(&mut self, start: usize) -> Scan {
        let end = self.word_end(start, is_word_byte);
        let word = &self.input[start..end];
        if let [prefix] = word {
            match (prefix.to_ascii_lowercase(), &self.input[end..]) {
                (b'e', [b'\'', ..]) => return self.string(Some(start), end + 1, Quoting::Backslashes),
                (b'b' | b'x', [b'\'', ..]) => return self.string(Some(start), end + 1, Quoting::Coded),
                (b'u', [b'&', b'\'', ..]) => return self.string(Some(start), end + 2, Quoting::Coded),
                (b'u', [b'&', b'"', ..]) => return self.quoted(start, end + 2, true),
                (b'u', [b'&']) if !self.last => return Scan::Open(start),
                _ => {}
            }
        }
        let unsure = self.lexer.dialect.encoding == Encoding::Unknown && !word.is_ascii();
        self.short_token(if unsure { Token::Unreadable } else { Token::Word(word) }, start, end)
    }

    fn quoted(&mut self, start: usize, from: usize, unicode: bool) -> Scan {
        let (mut end, mut doubled) = (from, false);
        loop {
            let Some(found) = memchr(b'"', &self.input[end..]) else { return self.carry(start) };
            end += found;
            if self.input.get(end + 1) != Some(&b'"') {
                break;
            }
            (end, doubled) = (end + 2, true);
        }
        let raw = &self.input[from..end];
        let name = if doubled { undouble(raw, b'"') } else { raw.into() };
        let name = if unicode { unescape_unicode(&name).map(Cow::Owned) } else { Some(name) };
        self.short_token(name.as_deref().map_or(Token::Unreadable, Token::Quoted), start, end + 1)
    }

    /// `start` is `None` if the string opened in an earlier chunk.
    fn string(&mut self, start: Option<usize>, from: usize, quoting: Quoting) -> Scan {
        match self.string_end(from, quoting) {
            Scan::Ended(end) => {
                let raw = &self.input[from..end];
                let text = match quoting {
                    _ if start.is_none() => Text::Long,
                    Quoting::Standard => Text::Standard(raw),
                    Quoting::Backslashes | Quoting::Coded => Text::Escaped(raw),
                };
                self.emit(Token::Text(text), start.unwrap_or(0));
                self.lexer.continues = Some(quoting);
                Scan::Ended(end + 1)
            }
            Scan::Open(reached) => self.suspend(start, reached, Inside::String(quoting)),
        }
    }

    /// Finds the closing quote.
    fn string_end(&mut self, mut at: usize, quoting: Quoting) -> Scan {
        let dialect = self.lexer.dialect;
        loop {
            let rest = &self.input[at..];
            let found = match (quoting, dialect.encoding) {
                (Quoting::Standard | Quoting::Coded, _) => memchr(b'\'', rest),
                (_, Encoding::Utf8 | Encoding::AsciiSafe) => memchr2(b'\'', b'\\', rest),
                _ => rest.iter().position(|byte| matches!(byte, b'\'' | b'\\' | 0x80..)),
            };
            let Some(found) = found else { return Scan::Open(self.input.len()) };
            at += found;
            let width = match (self.input[at], self.input.get(at + 1)) {
                (b'\'', Some(b'\'')) => 2,
                (b'\'', _) if self.is_cut(at + 1) => return Scan::Open(at),
                (b'\'', _) => return Scan::Ended(at),
                (byte, next) => {
                    if dialect.encoding == Encoding::Unknown {
                        self.sink.token(Token::Unreadable, self.lexer.offset + at);
                    }
                    if byte == b'\\' { 1 + next.map_or(1, |&next| dialect.width(next)) } else { dialect.width(byte) }
                }
            };
            if at + width > self.input.len() {
                return Scan::Open(at);
            }
            at += width;
        }
    }

    /// A short string is read again whole, so that its value is not lost to a chunk boundary.
    fn suspend(&mut self, start: Option<usize>, reached: usize, inside: Inside) -> Scan {
        match start {
            Some(start) if self.input.len() - start <= MAX_CARRIED => Scan::Open(start),
            _ => {
                self.lexer.inside = inside;
                Scan::Open(reached)
            }
        }
    }

    fn dollar(&mut self, start: usize) -> Scan {
        let digits = self.skip(start + 1, |byte| byte.is_ascii_digit());
        if digits > start + 1 {
            let add = |number: usize, digit: &u8| number.saturating_mul(10).saturating_add(usize::from(digit - b'0'));
            return self.short_token(
                Token::Parameter(self.input[start + 1..digits].iter().fold(0, add)),
                start,
                digits,
            );
        }
        let end = self.word_end(start + 1, |byte| byte != b'$' && is_word_byte(byte));
        let input = self.input;
        if self.is_cut(end) {
            return self.carry(start);
        }
        // Two spellings of a tag can become one when the server converts them.
        if !self.lexer.dialect.is_utf8() && !input[start..end].is_ascii() || end - start > MAX_CARRIED {
            self.emit(Token::Unreadable, start);
            return Scan::Ended(end);
        }
        if input.get(end) == Some(&b'$') {
            return self.dollar_string(Some(start), end + 1, &input[start..=end]);
        }
        self.emit(Token::Symbol(b'$'), start);
        Scan::Ended(start + 1)
    }

    fn dollar_string(&mut self, start: Option<usize>, from: usize, tag: &[u8]) -> Scan {
        let Some(len) = memmem::find(&self.input[from..], tag) else {
            let reached = (self.input.len() + 1).saturating_sub(tag.len()).max(from);
            return self.suspend(start, reached, Inside::Dollar(tag.into()));
        };
        let text = if start.is_some() { Text::Dollar(&self.input[from..from + len]) } else { Text::Long };
        self.emit(Token::Text(text), start.unwrap_or(0));
        Scan::Ended(from + len + tag.len())
    }

    fn line_comment(&mut self, from: usize) -> Scan {
        match memchr2(b'\n', b'\r', &self.input[from..]) {
            Some(len) => Scan::Ended(from + len + 1),
            None => self.suspend(None, self.input.len(), Inside::LineComment),
        }
    }

    fn block_comment(&mut self, mut at: usize, mut depth: usize) -> Scan {
        while depth > 0 {
            at += memchr2(b'*', b'/', &self.input[at..]).unwrap_or(self.input.len() - at);
            match &self.input[at..] {
                [] | [_] => return self.suspend(None, at, Inside::BlockComment(depth)),
                [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
                [b'/', b'*', ..] => (at, depth) = (at + 2, depth + 1),
                _ => at += 1,
            }
        }
        Scan::Ended(at)
    }
}

fn undouble(raw: &[u8], quote: u8) -> Cow<'_, [u8]> {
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
fn unescape_unicode(mut raw: &[u8]) -> Option<Vec<u8>> {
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
