//! The arguments of the few calls whose values matter, such as locks and `set_config`.

use super::hashtext::{hashtext, hashtextextended};
use super::token::Token;
use crate::wire::request::Parameter;

/// A token that outlives its chunk. Words are folded to lower case.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lexeme {
    Word(Box<[u8]>),
    Quoted(Box<[u8]>),
    Text(Box<[u8]>),
    /// Digits and points, as they were written.
    Number(Box<[u8]>),
    Parameter(usize),
    Symbol(u8),
    Other,
}

/// Longer strings are no name and no key.
const MAX_TEXT: usize = 4096;

impl Lexeme {
    pub fn new(token: Token<'_>) -> Lexeme {
        match token {
            Token::Word(word) => Lexeme::Word(word.to_ascii_lowercase().into()),
            Token::Quoted(name) => Lexeme::Quoted(name.into()),
            Token::Text(text) if text.raw().is_some_and(|raw| raw.len() <= MAX_TEXT) => {
                text.value().map_or(Lexeme::Other, |value| Lexeme::Text(value.into()))
            }
            Token::Number(digits) => Lexeme::Number(digits.into()),
            Token::Parameter(number) => Lexeme::Parameter(number),
            Token::Symbol(symbol) => Lexeme::Symbol(symbol),
            Token::Text(_) | Token::Unreadable => Lexeme::Other,
        }
    }

    /// The keyword that this may be.
    pub fn word(&self) -> &[u8] {
        if let Lexeme::Word(word) = self { word } else { b"" }
    }

    pub fn name(&self) -> Option<&[u8]> {
        match self {
            Lexeme::Word(name) | Lexeme::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

fn parse<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Argument {
    Null,
    Bool(bool),
    Number(i64),
    Text(Box<[u8]>),
    Parameter(usize),
    Hash {
        text: Box<Argument>,
        seed: Option<Box<Argument>>,
    },
    /// Only the server can evaluate it.
    Expression,
}

/// Casts and parentheses deeper than this are an expression like any other.
const MAX_NESTING: u8 = 8;

impl Argument {
    /// Reads the list whose opening parenthesis is the first of `lexemes`.
    pub fn list(lexemes: &[Lexeme]) -> Option<Vec<Argument>> {
        let inside = enclosed(lexemes)?;
        Some(split(inside).map(|argument| Argument::read(argument, 0)).collect())
    }

    /// The first of a list that was not seen to its end.
    pub fn first(lexemes: &[Lexeme]) -> Argument {
        let [Lexeme::Symbol(b'('), rest @ ..] = lexemes else { return Argument::Expression };
        let first = split(rest).next().filter(|first| first.len() < rest.len());
        first.map_or(Argument::Expression, |first| Argument::read(first, 0))
    }

    /// The argument of a list that is passed by this name, or else at this position.
    pub fn find(lexemes: &[Lexeme], name: &[u8], position: usize) -> Option<Argument> {
        use Lexeme::Symbol;
        let Some(inside) = enclosed(lexemes) else { return Some(Argument::Expression) };
        let value = split(inside).enumerate().find_map(|(index, argument)| match argument {
            [label, Symbol(b'='), Symbol(b'>'), value @ ..] | [label, Symbol(b':'), Symbol(b'='), value @ ..] => {
                (label.name() == Some(name)).then_some(value)
            }
            _ => (index == position).then_some(argument),
        });
        Some(Argument::read(value?, 0))
    }

    fn read(lexemes: &[Lexeme], nesting: u8) -> Argument {
        use Lexeme::{Number, Symbol};
        let inner = |lexemes| Argument::read(lexemes, nesting + 1);
        match lexemes {
            _ if nesting > MAX_NESTING => Argument::Expression,
            [Number(number)] => parse(number).map_or(Argument::Expression, Argument::Number),
            [Symbol(b'-'), Number(number)] => parse(number)
                .and_then(|number| 0i64.checked_sub_unsigned(number))
                .map_or(Argument::Expression, Argument::Number),
            [Lexeme::Text(text)] => Argument::Text(text.clone()),
            [Lexeme::Text(start), Symbol(b'|'), Symbol(b'|'), rest @ ..] => match inner(rest) {
                Argument::Text(end) => Argument::Text([&**start, &end].concat().into()),
                _ => Argument::Expression,
            },
            [Lexeme::Parameter(number)] => Argument::Parameter(*number),
            [word] if word.word() == b"null" => Argument::Null,
            [word] if matches!(word.word(), b"true" | b"false") => Argument::Bool(word.word() == b"true"),
            [value @ .., Symbol(b':'), Symbol(b':'), to] if keeps_value(to) => inner(value),
            [schema, Symbol(b'.'), call @ ..] if schema.word() == b"pg_catalog" => inner(call),
            [Symbol(b'('), ..] => wholly_enclosed(lexemes).map_or(Argument::Expression, inner),
            [function, call @ ..] => match (function.word(), wholly_enclosed(call)) {
                (b"cast", Some([value @ .., keyword, to])) if keyword.word() == b"as" && keeps_value(to) => {
                    inner(value)
                }
                (b"hashtext" | b"hashtextextended", Some(inside)) => {
                    let mut arguments = split(inside).map(|argument| Box::new(inner(argument)));
                    arguments
                        .next()
                        .map_or(Argument::Expression, |text| Argument::Hash { text, seed: arguments.next() })
                }
                _ => Argument::Expression,
            },
            [] => Argument::Expression,
        }
    }

    pub fn is_constant(&self) -> bool {
        match self {
            Argument::Expression => false,
            Argument::Hash { text, seed } => text.is_constant() && seed.as_deref().is_none_or(Argument::is_constant),
            _ => true,
        }
    }

    fn parameter<'a>(&self, parameters: &[Parameter<'a>]) -> Option<Parameter<'a>> {
        let Argument::Parameter(number) = self else { return None };
        parameters.get(number.checked_sub(1)?).copied()
    }

    pub fn is_null(&self, parameters: &[Parameter<'_>]) -> bool {
        *self == Argument::Null || self.parameter(parameters) == Some(Parameter::Null)
    }

    pub fn is_true(&self) -> bool {
        match self {
            Argument::Text(text) => {
                [&b"t"[..], b"true", b"on", b"yes", b"1"].iter().any(|yes| yes.eq_ignore_ascii_case(text))
            }
            other => matches!(other, Argument::Bool(true) | Argument::Number(1)),
        }
    }

    pub fn is_false(&self) -> bool {
        match self {
            Argument::Text(text) => {
                [&b"f"[..], b"false", b"off", b"no", b"0"].iter().any(|no| no.eq_ignore_ascii_case(text))
            }
            other => matches!(other, Argument::Bool(false) | Argument::Number(0)),
        }
    }

    pub fn text<'a>(&'a self, parameters: &[Parameter<'a>]) -> Option<&'a [u8]> {
        match self {
            Argument::Text(text) => Some(text),
            _ => self.parameter(parameters)?.bytes(),
        }
    }

    pub fn hashed_text<'a>(&'a self, parameters: &[Parameter<'a>]) -> Option<&'a [u8]> {
        let Argument::Hash { text, .. } = self else { return None };
        text.text(parameters).filter(|text| text.len() <= MAX_TEXT)
    }

    pub fn number(&self, parameters: &[Parameter<'_>], utf8: bool) -> Option<i64> {
        match (self, self.parameter(parameters)) {
            (Argument::Number(number), _) => Some(*number),
            (Argument::Hash { seed, .. }, _) => {
                let text = self.hashed_text(parameters).filter(|text| utf8 || text.is_ascii())?;
                match seed {
                    Some(seed) => Some(hashtextextended(text, seed.number(parameters, utf8)?)),
                    None => Some(hashtext(text).into()),
                }
            }
            (_, Some(Parameter::Binary(bytes))) => match *bytes {
                [a, b] => Some(i16::from_be_bytes([a, b]).into()),
                [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
                _ => bytes.try_into().ok().map(i64::from_be_bytes),
            },
            _ => parse(self.text(parameters)?),
        }
    }
}

fn keeps_value(to: &Lexeme) -> bool {
    matches!(
        to.word(),
        b"bigint"
            | b"int8"
            | b"int"
            | b"integer"
            | b"int4"
            | b"smallint"
            | b"int2"
            | b"text"
            | b"varchar"
            | b"bool"
            | b"boolean"
    )
}

fn depth_change(lexeme: &Lexeme) -> i32 {
    match lexeme {
        Lexeme::Symbol(b'(' | b'[') => 1,
        Lexeme::Symbol(b')' | b']') => -1,
        _ => 0,
    }
}

/// What stands between the opening parenthesis at the start and its partner.
fn enclosed(lexemes: &[Lexeme]) -> Option<&[Lexeme]> {
    let [Lexeme::Symbol(b'('), rest @ ..] = lexemes else { return None };
    let mut depth = 1;
    let end = rest.iter().position(|lexeme| {
        depth += depth_change(lexeme);
        depth == 0
    })?;
    rest.get(..end)
}

fn wholly_enclosed(lexemes: &[Lexeme]) -> Option<&[Lexeme]> {
    enclosed(lexemes).filter(|inside| inside.len() + 2 == lexemes.len())
}

fn split(list: &[Lexeme]) -> impl Iterator<Item = &[Lexeme]> {
    let mut depth = 0;
    let is_separator = move |lexeme: &Lexeme| {
        depth += depth_change(lexeme);
        depth == 0 && *lexeme == Lexeme::Symbol(b',')
    };
    list.split(is_separator).filter(|argument| !argument.is_empty())
}
