//! Splits SQL into tokens where PostgreSQL's scanner would, a chunk at a time, in bounded memory.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memmem};

use super::dialect::{Dialect, Encoding};
use super::token::{Sink, Text, Token, undouble, unescape_unicode};

/// A token that is cut by the end of a chunk is read again with the next one, up to this size.
const MAX_CARRIED: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Standard,
    Backslashes,
    /// `U&'…'`, `B'…'` and `X'…'` end as standard strings do, but their value is not their text.
    Coded,
}

/// A construct that can be longer than any chunk.
#[derive(Debug, Clone, Default)]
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

#[derive(Debug, Clone, Default)]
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

const WORD: u8 = 1;
/// Space, digits, and the symbols that open and close nothing.
const FILLER: u8 = 2;

const fn classes() -> [u8; 256] {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = match byte as u8 {
            b'0'..=b'9' => WORD | FILLER,
            b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | 0x80.. => WORD,
            b'(' | b')' | b';' | b'\'' | b'"' | b'-' | b'/' => 0,
            _ => FILLER,
        };
        byte += 1;
    }
    table
}

#[inline]
fn is(class: u8, byte: u8) -> bool {
    static CLASSES: [u8; 256] = classes();
    CLASSES[usize::from(byte)] & class != 0
}

#[inline]
pub fn is_word_byte(byte: u8) -> bool {
    is(WORD, byte)
}

#[inline]
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

struct Chunk<'a, S> {
    lexer: &'a mut Lexer,
    input: &'a [u8],
    last: bool,
    sink: &'a mut S,
}

impl<S: Sink> Chunk<'_, S> {
    #[inline(always)]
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
            _ if is_space(byte) => Scan::Ended(at + 1),
            _ if is(FILLER, byte) && self.sink.is_skimming() => self.filler(at),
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

    /// Long lists of numbers are common, and only the last token of such a run matters.
    #[inline]
    fn filler(&mut self, start: usize) -> Scan {
        let end = self.skip(start, |byte| is(FILLER, byte));
        let input = self.input;
        match &input
            [start..=input[start..end].iter().rposition(|&byte| !is_space(byte)).map_or(start, |last| start + last)]
        {
            // A point may follow, and it would be the number's.
            [.., b'0'..=b'9'] if self.is_cut(end) && input[end - 1].is_ascii_digit() => return Scan::Open(end - 1),
            [.., digit @ b'0'..=b'9', b'.'] | [.., digit @ b'0'..=b'9'] => {
                self.emit(Token::Number(std::slice::from_ref(digit)), start)
            }
            run => self.emit(Token::Symbol(run.last().copied().unwrap_or_default()), start),
        }
        Scan::Ended(end)
    }

    #[inline(always)]
    fn name(&mut self, token: Token<'_>, start: usize, end: usize) -> Scan {
        let next = self.skip(end, is_space);
        // A comment may stand between a name and its parenthesis.
        let may_be_called = self.input.get(next).is_none_or(|next| matches!(next, b'(' | b'-' | b'/'));
        match token {
            Token::Word(name) | Token::Quoted(name) if !may_be_called && self.sink.skips_name(name) => {
                self.lexer.continues = None
            }
            _ if self.is_cut(end) => return self.carry(start),
            _ => self.emit(token, start),
        }
        Scan::Ended(next)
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

    #[inline(always)]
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
        self.name(if unsure { Token::Unreadable } else { Token::Word(word) }, start, end)
    }

    #[inline(never)]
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
        self.name(name.as_deref().map_or(Token::Unreadable, Token::Quoted), start, end + 1)
    }

    /// `start` is `None` if the string opened in an earlier chunk.
    #[inline(never)]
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

    #[inline(never)]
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

    #[inline(never)]
    fn dollar_string(&mut self, start: Option<usize>, from: usize, tag: &[u8]) -> Scan {
        let Some(len) = memmem::find(&self.input[from..], tag) else {
            let reached = (self.input.len() + 1).saturating_sub(tag.len()).max(from);
            return self.suspend(start, reached, Inside::Dollar(tag.into()));
        };
        let text = if start.is_some() { Text::Dollar(&self.input[from..from + len]) } else { Text::Long };
        self.emit(Token::Text(text), start.unwrap_or(0));
        Scan::Ended(from + len + tag.len())
    }

    #[inline(never)]
    fn line_comment(&mut self, from: usize) -> Scan {
        match memchr2(b'\n', b'\r', &self.input[from..]) {
            Some(len) => Scan::Ended(from + len + 1),
            None => self.suspend(None, self.input.len(), Inside::LineComment),
        }
    }

    #[inline(never)]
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
