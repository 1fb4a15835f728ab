//! One change of a setting, as `SET`, `RESET` or `set_config` spells it.

use super::arguments::Lexeme;
use super::settings::{canonical_setting, fraction, is_custom};
use super::vocabulary::cut_name;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    Named(Box<[u8]>),
    All,
    /// The text does not say which setting.
    Computed,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Default,
    Current,
    Fraction(Box<[u8]>),
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub target: Target,
    pub value: Value,
    pub local: bool,
}

impl Assignment {
    /// Reads what follows `SET`. If `is_partial`, the statement may go on, and `%` may stand for any text.
    pub fn of_set(lexemes: &[Lexeme], is_partial: bool) -> Vec<Assignment> {
        let (lexemes, local) = without_scope(lexemes);
        let is_default = lexemes.last().is_some_and(|value| value.word() == b"default");
        let plain = if is_default { Value::Default } else { Value::Other };
        let one = |target, value| vec![Assignment { target, value, local }];
        let named = dotted_name(lexemes);
        match (named, special_spelling(lexemes)) {
            (Some((name, _)), _) if name.contains(&b'%') => one(Target::Computed, plain),
            (Some((name, [word, ..])), _) if word.word() == b"from" => one(Target::Named(name), Value::Current),
            (Some((name, [sign, value @ ..])), _) if is_assigning(sign) => {
                one(Target::Named(name), number(value).map_or(plain, Value::Fraction))
            }
            (_, Some((names, rest))) => {
                let resets = match names {
                    ["timezone"] => matches!(rest, [word] if word.word() == b"local"),
                    ["client_encoding"] => rest.is_empty() && !is_partial,
                    _ => false,
                };
                let value = if resets { Value::Default } else { plain };
                let targets = names.iter().map(|name| Target::Named(name.as_bytes().into()));
                targets.map(|target| Assignment { target, value: value.clone(), local }).collect()
            }
            (Some((name, [] | [Lexeme::Symbol(b'%'), ..])), _) if is_partial && is_custom(&name) => {
                one(Target::Computed, plain)
            }
            (Some((_, [word, ..])), _) if word.word() == b"uescape" => one(Target::Computed, plain),
            (None, _) if is_partial || lexemes.contains(&Lexeme::Other) => one(Target::Computed, plain),
            _ => vec![],
        }
    }

    /// Reads what follows `RESET`.
    pub fn of_reset(lexemes: &[Lexeme]) -> Option<Assignment> {
        let target = match (dotted_name(lexemes), special_spelling(lexemes)) {
            _ if matches!(lexemes, [word] if word.word() == b"all") => Target::All,
            (Some((name, [])), _) if !name.contains(&b'%') => Target::Named(name),
            (_, Some(([name], []))) => Target::Named(name.as_bytes().into()),
            (Some((_, [word, ..])), _) if !matches!(word.word(), b"" | b"uescape") => return None,
            _ => Target::Computed,
        };
        Some(Assignment { target, value: Value::Default, local: false })
    }

    /// Whether it sets a property of the transaction, which a snapshot fixes.
    pub fn precedes_snapshot(&self) -> bool {
        let Target::Named(name) = &self.target else { return false };
        matches!(&**name, b"transaction_isolation" | b"transaction_read_only" | b"transaction_deferrable")
    }

    /// Whether it only gives a known setting a value that lasts for the session.
    pub fn is_plain(&self) -> bool {
        matches!(&self.target, Target::Named(name) if **name != *b"seed")
            && matches!(self.value, Value::Fraction(_) | Value::Other)
            && !self.local
            && !self.precedes_snapshot()
    }
}

/// Takes `LOCAL` or `SESSION` off, and says whether it was `LOCAL`.
pub fn without_scope(lexemes: &[Lexeme]) -> (&[Lexeme], bool) {
    let [scope, rest @ ..] = lexemes else { return (lexemes, false) };
    let is_name = rest.first().is_some_and(|next| {
        is_assigning(next)
            || *next == Lexeme::Symbol(b'.')
            || matches!(next.word(), b"from" | b"authorization" | b"characteristics")
    });
    match scope.word() {
        b"local" | b"session" if !is_name => (rest, scope.word() == b"local"),
        _ => (lexemes, false),
    }
}

fn is_assigning(lexeme: &Lexeme) -> bool {
    *lexeme == Lexeme::Symbol(b'=') || lexeme.word() == b"to"
}

/// The settings that a phrase of the SQL standard stands for, and what follows the phrase.
fn special_spelling(lexemes: &[Lexeme]) -> Option<(&'static [&'static str], &[Lexeme])> {
    let word = |index: usize| lexemes.get(index).map_or(&b""[..], Lexeme::word);
    let (names, len): (&[&str], usize) = match (word(0), word(1)) {
        _ if lexemes.get(1) == Some(&Lexeme::Symbol(b'.')) => return None,
        (b"time", b"zone") => (&["timezone"], 2),
        (b"names", _) => (&["client_encoding"], 1),
        (b"schema", _) => (&["search_path"], 1),
        (b"role", _) => (&["role"], 1),
        (b"xml", b"option") => (&["xmloption"], 2),
        (b"session", b"authorization") => (&["session_authorization"], 2),
        (b"session", b"characteristics") => {
            (&["default_transaction_isolation", "default_transaction_read_only", "default_transaction_deferrable"], 2)
        }
        _ => return None,
    };
    Some((names, &lexemes[len..]))
}

fn dotted_name(lexemes: &[Lexeme]) -> Option<(Box<[u8]>, &[Lexeme])> {
    let (first, mut rest) = lexemes.split_first()?;
    let mut name = cut_name(first.name()?).to_vec();
    while let [Lexeme::Symbol(b'.'), after @ ..] = rest {
        let (part, after) = after.split_first()?;
        name.push(b'.');
        name.extend(cut_name(part.name()?));
        rest = after;
    }
    Some((canonical_setting(&name), rest))
}

/// The lexer gives a sign, a leading point and an exponent as tokens of their own.
fn number(value: &[Lexeme]) -> Option<Box<[u8]>> {
    let mut text = Vec::new();
    for lexeme in value {
        match lexeme {
            Lexeme::Number(part) | Lexeme::Word(part) | Lexeme::Text(part) | Lexeme::Quoted(part) => text.extend(part),
            Lexeme::Symbol(symbol) => text.push(*symbol),
            Lexeme::Parameter(_) | Lexeme::Other => return None,
        }
    }
    fraction(&text)
}
