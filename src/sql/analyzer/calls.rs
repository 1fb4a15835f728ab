//! Calls of the built-ins whose arguments matter.

use super::statement::Lone;
use super::{MAX_ITEMS, Pass};
use crate::sql::arguments::{Argument, Lexeme};
use crate::sql::assignment::{Assignment, Target, Value};
use crate::sql::token::Token;
use crate::sql::vocabulary::{Builtin, Keyword};
use crate::sql::{CallSite, Command, Effects, SettingCall, command, settings};

/// Where each function that makes a replication slot takes `temporary`.
const TEMPORARY_POSITION: usize = 2;

impl Pass<'_> {
    #[cold]
    pub(super) fn record(&mut self, token: Token<'_>) {
        let statement = &mut self.findings.statement;
        if command::wants_more(&statement.opening) {
            statement.opening.push(Lexeme::new(token));
        }
        statement.dynamic = statement.dynamic.after(token);
        let setting_read = statement.setting_read.after(token);
        statement.setting_read = setting_read.unwrap_or_default();
        if setting_read.is_none() {
            statement.effects |= Effects::READS_CUSTOM;
        }
        match statement.call.len() {
            0 => {}
            1 if token != Token::Symbol(b'(') => self.abandon_call(),
            MAX_ITEMS.. => self.abandon_call(),
            _ => statement.call.push(Lexeme::new(token)),
        }
    }

    /// Takes what is recorded as a call whose end was not seen.
    #[cold]
    pub(super) fn abandon_call(&mut self) {
        let lexemes = std::mem::take(&mut self.findings.statement.call);
        for (index, lexeme) in lexemes.iter().enumerate() {
            let (builtin, rest) = (self.vocabulary.builtin(lexeme.name().unwrap_or_default()), &lexemes[index + 1..]);
            match builtin {
                Builtin::SetConfig if rest.first() == Some(&Lexeme::Symbol(b'(')) => self.set_config(rest),
                Builtin::Slot { copies } if !rest.is_empty() => self.slot(rest, copies),
                Builtin::Slot { .. } | Builtin::CurrentSetting => {}
                _ => self.add(builtin.effects()),
            }
        }
        self.findings.statement.lone = Lone::No;
    }

    #[cold]
    pub(super) fn end_call(&mut self) {
        let lexemes = std::mem::take(&mut self.findings.statement.call);
        let (mut builtins, mut command) = (0, None);
        for (index, lexeme) in lexemes.iter().enumerate() {
            let rest = &lexemes[index + 1..];
            let arguments = || Argument::list(rest).unwrap_or_default();
            match self.vocabulary.builtin(lexeme.name().unwrap_or_default()) {
                Builtin::None | Builtin::CurrentSetting | Builtin::Channels => continue,
                Builtin::SetConfig => self.set_config(rest),
                Builtin::Slot { copies } => self.slot(rest, copies),
                Builtin::Signal { terminates } => command = signal(terminates, arguments()),
                Builtin::Lock(function) => {
                    self.list(CallSite { function, arguments: arguments() }, |details| &mut details.calls);
                    command = (!self.vocabulary.shadows_locks).then_some(Command::LockCall);
                }
            }
            builtins += 1;
        }
        let statement = &mut self.findings.statement;
        statement.lone = if statement.lone == Lone::InCall && builtins == 1 { Lone::Called } else { Lone::No };
        if statement.lone == Lone::Called {
            statement.call_command = command.map(Box::new);
        }
    }

    /// A temporary slot lasts as long as its backend. Unless told otherwise, a copy is of its source's kind.
    fn slot(&mut self, list: &[Lexeme], copies: bool) {
        if Argument::find(list, b"temporary", TEMPORARY_POSITION).map_or(copies, |temporary| !temporary.is_false()) {
            self.add(Effects::PERMANENT);
        }
    }

    /// `list` starts at the opening parenthesis.
    fn set_config(&mut self, list: &[Lexeme]) {
        let [name, value, local] = match Argument::list(list).map(<[Argument; 3]>::try_from) {
            Some(Ok(arguments)) => arguments,
            // Another routine of this name.
            Some(Err(_)) => return self.add(Builtin::SetConfig.effects()),
            None => [Argument::first(list), Argument::Expression, Argument::Expression],
        };
        let (is_local, head) = (local.is_true(), self.findings.statement.head);
        let in_body = self.findings.body.is_some();
        let is_bound = !in_body && !matches!(head, Keyword::Command | Keyword::Create);
        let target = match &name {
            Argument::Text(name) if !name.contains(&b'%') => Target::Named(settings::canonical_setting(name)),
            Argument::Parameter(_) if is_bound => {
                self.add(if is_local { Effects::empty() } else { Effects::NAMED_SETTINGS });
                return self.list(SettingCall { name, value, is_local }, |details| &mut details.setting_calls);
            }
            _ => Target::Computed,
        };
        let known_value = match &value {
            Argument::Null if in_body || head == Keyword::Select => Value::Default,
            Argument::Text(text) => settings::fraction(text).map_or(Value::Other, Value::Fraction),
            _ => Value::Other,
        };
        if is_bound && !is_local && target != Target::Computed && !matches!(value, Argument::Text(_) | Argument::Null) {
            self.list(SettingCall { name, value, is_local }, |details| &mut details.setting_calls);
        }
        self.assign(Assignment { target, value: known_value, local: is_local });
    }
}

fn signal(terminates: bool, arguments: Vec<Argument>) -> Option<Command> {
    let is_plain =
        |argument: &Argument| matches!(argument, Argument::Number(_) | Argument::Text(_) | Argument::Parameter(_));
    let fits = arguments.len() <= if terminates { 2 } else { 1 } && arguments.iter().all(is_plain);
    arguments.into_iter().next().filter(|_| fits).map(|pid| Command::Signal { terminates, pid })
}
