//! Tells a read of one of the server's own settings from that of a custom one, with no allocation.

use crate::sql::settings::is_custom;
use crate::sql::token::{Text, Token};

/// How far the tokens match `current_setting('plain_name'[::type]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum SettingRead {
    #[default]
    No,
    Named,
    Opened,
    Plain,
    Cast,
    /// The statement is a `SHOW`, with no point so far.
    Shown,
}

impl SettingRead {
    /// `None` if the tokens may read a custom setting.
    pub fn after(self, token: Token<'_>) -> Option<SettingRead> {
        match (self, token) {
            (SettingRead::No, _) | (SettingRead::Plain, Token::Symbol(b',' | b')')) => Some(SettingRead::No),
            (SettingRead::Named, Token::Symbol(b'(')) => Some(SettingRead::Opened),
            (SettingRead::Opened, Token::Text(Text::Standard(name) | Text::Escaped(name) | Text::Dollar(name)))
                if !is_custom(name) && !name.contains(&b'\\') =>
            {
                Some(SettingRead::Plain)
            }
            (SettingRead::Plain | SettingRead::Cast, Token::Symbol(b':')) => Some(SettingRead::Cast),
            (SettingRead::Cast, Token::Word(_)) => Some(SettingRead::Plain),
            (SettingRead::Shown, Token::Word(name) | Token::Quoted(name)) if !is_custom(name) => Some(self),
            _ => None,
        }
    }

    /// Whether a statement that ends here leaves it open which setting it reads.
    pub fn is_open(self) -> bool {
        !matches!(self, SettingRead::No | SettingRead::Shown)
    }
}
