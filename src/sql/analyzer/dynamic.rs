//! Tells dynamic SQL whose text is known from any other.

use crate::sql::token::Token;

/// How far the tokens after a routine's `EXECUTE` match `'text'` or `format('text', …)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Dynamic {
    #[default]
    No,
    Execute,
    Format,
    Opened,
    /// The string has been seen, and not yet found to be harmless.
    Unread {
        is_template: bool,
    },
    Template,
    /// Inside this many parentheses.
    Arguments(u16),
    Constant,
    Known,
    Unknown,
}

impl Dynamic {
    pub fn is_open(self) -> bool {
        !matches!(self, Dynamic::No | Dynamic::Known | Dynamic::Unknown)
    }

    /// For a statement that ends here.
    pub fn is_opaque(self) -> bool {
        !matches!(self, Dynamic::No | Dynamic::Constant | Dynamic::Known)
    }

    pub fn after(self, token: Token<'_>) -> Dynamic {
        let is = |wanted: &str| matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(wanted.as_bytes()));
        match (self, token) {
            _ if !self.is_open() => self,
            (Dynamic::Execute, Token::Text(_)) => Dynamic::Unread { is_template: false },
            (Dynamic::Execute, _) if is("format") => Dynamic::Format,
            (Dynamic::Format, Token::Symbol(b'(')) => Dynamic::Opened,
            (Dynamic::Opened, Token::Text(_)) => Dynamic::Unread { is_template: true },
            (Dynamic::Template, Token::Symbol(b',')) => Dynamic::Arguments(1),
            (Dynamic::Template | Dynamic::Arguments(1), Token::Symbol(b')')) => Dynamic::Constant,
            (Dynamic::Arguments(depth), Token::Symbol(b')')) => Dynamic::Arguments(depth - 1),
            (Dynamic::Arguments(depth), Token::Symbol(b'(')) => {
                depth.checked_add(1).map_or(Dynamic::Unknown, Dynamic::Arguments)
            }
            (Dynamic::Arguments(_), _) => self,
            (Dynamic::Constant, _) if is("into") || is("using") || is("loop") => Dynamic::Known,
            _ => Dynamic::Unknown,
        }
    }
}

/// Whether `format` can put nothing but whole literals into this template.
pub fn takes_only_literals(template: &[u8]) -> bool {
    let can_enclose = template.iter().any(|byte| matches!(byte, b'\'' | b'"' | b'$' | b'-' | b'/'));
    let mut places = template.split(|&byte| byte == b'%').skip(1);
    !can_enclose && places.all(|rest| rest.starts_with(b"L"))
}
