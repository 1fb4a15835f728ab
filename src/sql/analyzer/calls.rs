//! Calls of the built-ins whose arguments matter.

use super::statement::Lone;
use super::{MAX_ITEMS, Pass};
use crate::sql::arguments::{Argument, Lexeme};
use crate::sql::token::Token;
use crate::sql::vocabulary::Keyword;
use crate::sql::{CallSite, Effects, Function, SettingCall, command};

/// No command needs more of its tokens than this to be understood.
const OPENING_LEN: usize = 12;

impl Pass<'_> {
    #[cold]
    pub(super) fn record(&mut self, token: Token<'_>) {
        let statement = &mut self.findings.statement;
        if (1..OPENING_LEN).contains(&statement.opening.len()) {
            statement.opening.push(Lexeme::new(token));
        }
        match statement.call.len() {
            0 => {}
            1 if token != Token::Symbol(b'(') => self.abandon_call(),
            MAX_ITEMS.. => self.abandon_call(),
            _ => statement.call.push(Lexeme::new(token)),
        }
    }

    /// Takes what is recorded as a call whose arguments are unknown.
    pub(super) fn abandon_call(&mut self) {
        for lexeme in std::mem::take(&mut self.findings.statement.call) {
            self.add(self.vocabulary.builtin_effects(lexeme.name().unwrap_or_default()));
        }
        self.findings.statement.lone = Lone::No;
    }

    #[cold]
    pub(super) fn end_call(&mut self) {
        let lexemes = std::mem::take(&mut self.findings.statement.call);
        let mut builtins = 0;
        for (index, lexeme) in lexemes.iter().enumerate() {
            let Some(name) = lexeme.name() else { continue };
            let arguments = || Argument::list(&lexemes[index + 1..]).unwrap_or_default();
            if name == b"set_config" {
                self.set_config(arguments());
            } else if let Some(&(_, function)) = Function::ALL.iter().find(|(known, _)| known.as_bytes() == name) {
                self.list(CallSite { function, arguments: arguments() }, |details| &mut details.calls);
            } else {
                continue;
            }
            builtins += 1;
        }
        let statement = &mut self.findings.statement;
        statement.lone = if statement.lone == Lone::InCall && builtins == 1 { Lone::Called } else { Lone::No };
    }

    fn set_config(&mut self, arguments: Vec<Argument>) {
        let unknown = Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS;
        let Ok([name, value, local]) = <[Argument; 3]>::try_from(arguments) else { return self.add(unknown) };
        let literal_name = name.text(&[]);
        if literal_name.is_some_and(command::changes_dialect) {
            self.add(Effects::DIALECT);
        }
        let head = self.findings.statement.head;
        if let Some(name) = literal_name.filter(|_| value == Argument::Null && head == Keyword::Select) {
            self.reset(Some(name), local.is_true());
        }
        if local.is_true() {
            return;
        }
        self.add(literal_name.map_or(Effects::NAMED_SETTINGS, command::setting_effects));
        if let Some(name) = literal_name {
            self.setting(name);
        }
        let runs_now = self.findings.mentions.is_none() && !matches!(head, Keyword::Command | Keyword::Create);
        match (&name, &value) {
            (Argument::Text(_), Argument::Text(_) | Argument::Null) => {}
            (Argument::Text(_) | Argument::Parameter(_), _) if runs_now => {
                self.list(SettingCall { name, value, is_local: false }, |details| &mut details.setting_calls);
            }
            (Argument::Text(_), _) => {}
            _ => self.add(unknown),
        }
    }
}
