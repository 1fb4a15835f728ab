//! What each token adds to the findings.

use super::Pass;
use super::statement::{Lone, Previous};
use crate::sql::arguments::Lexeme;
use crate::sql::lexer::is_word_byte;
use crate::sql::token::{Sink, Text, Token};
use crate::sql::vocabulary::{Builtin, Keyword, Meaning, Name};
use crate::sql::{Effects, NameHash, StatementUse, command};

impl Sink for Pass<'_> {
    #[inline]
    fn is_skimming(&self) -> bool {
        let statement = &self.findings.statement;
        statement.lone == Lone::No && statement.opening.is_empty() && statement.call.is_empty()
    }

    #[inline]
    fn skips_name(&mut self, name: &[u8]) -> bool {
        let is_plain = self.is_skimming()
            && self.findings.mentions.is_none()
            && !self.vocabulary.may_know(name, self.findings.utf8);
        let statement = &mut self.findings.statement;
        if !is_plain || statement.previous == Previous::Name(Keyword::Execute) {
            return false;
        }
        statement.note_name();
        (statement.previous, statement.tokens) = (Previous::Name(Keyword::None), statement.tokens + 1);
        true
    }

    #[inline(always)]
    fn token(&mut self, token: Token<'_>, start: usize) {
        let statement = &mut self.findings.statement;
        if token == Token::Symbol(b';') && statement.depth == 0 {
            return self.end_statement(start);
        }
        if !statement.opening.is_empty() || !statement.call.is_empty() {
            self.record(token);
        }
        let previous = match token {
            Token::Word(word) => self.name(word, false),
            Token::Quoted(name) => self.name(name, true),
            Token::Symbol(symbol) => self.symbol(symbol),
            _ => self.value(token),
        };
        let statement = &mut self.findings.statement;
        (statement.previous, statement.tokens) = (previous, statement.tokens + 1);
        if self.findings.mentions.is_some()
            && statement.depth == 0
            && matches!(previous, Previous::Name(Keyword::Then | Keyword::Begin))
        {
            self.end_statement(start);
        }
    }
}

impl Pass<'_> {
    #[inline(never)]
    fn name(&mut self, written: &[u8], quoted: bool) -> Previous {
        let findings = &mut *self.findings;
        findings.last_name.set(written, quoted);
        let statement = &mut findings.statement;
        let qualified = statement.previous == Previous::Symbol(b'.');
        statement.note_name();
        let meaning = self.vocabulary.meaning(&mut findings.last_name, findings.utf8);
        let bare = !quoted && !qualified;
        let keyword = meaning.filter(|_| bare).map_or(Keyword::None, |meaning| meaning.keyword);
        let meaning = meaning.filter(|meaning| !(bare && meaning.reserved));
        if statement.lone != Lone::No {
            statement.lone = statement.lone.after_name(keyword, meaning, findings.last_name.folded());
        }
        if let Some(mentions) = &mut findings.mentions
            && !(bare && self.vocabulary.meaning(&mut findings.last_name, true).is_some_and(|found| found.reserved))
        {
            mentions.push(NameHash::of(findings.last_name.folded()));
        }
        if statement.previous == Previous::Name(Keyword::Execute) && statement.may_execute() {
            let name = findings.last_name.folded().into();
            self.list((StatementUse::Execute, name), |details| &mut details.statements);
        }
        if keyword != Keyword::None {
            self.keyword(keyword);
        }
        if let Some(meaning) = meaning.filter(|meaning| meaning.builtin != Builtin::None || meaning.watch.is_some()) {
            self.reach(meaning);
        }
        Previous::Name(keyword)
    }

    fn keyword(&mut self, keyword: Keyword) {
        let in_routine = self.findings.mentions.is_some();
        let statement = &mut self.findings.statement;
        let first = statement.tokens == 0;
        if first {
            statement.head = keyword;
        }
        let top = statement.depth == 0;
        statement.past_with |= top && matches!(keyword, Keyword::Select | Keyword::Insert | Keyword::Write);
        statement.effects |= match (keyword, statement.previous) {
            (Keyword::Select, _) if first => {
                statement.lone = Lone::Select;
                return;
            }
            (Keyword::Distinct, _) => {
                statement.distinct = true;
                return;
            }
            (Keyword::Command | Keyword::Create, _)
                if first || keyword == Keyword::Create && statement.head == Keyword::Explain =>
            {
                let verb = self.findings.last_name.folded();
                statement.opening.push(Lexeme::Word(verb.into()));
                command::verb_effects(verb)
            }
            (Keyword::Insert, _) => Effects::WRITES | Effects::ADVANCES_SEQUENCE,
            (Keyword::Write, _) => Effects::WRITES,
            (Keyword::Copy, _) if first => Effects::COPY | Effects::WRITES,
            (Keyword::Into, Previous::Name(Keyword::Insert)) => return,
            (Keyword::Into, _) if !in_routine => Effects::DDL,
            (Keyword::Temp, Previous::Name(Keyword::Into)) => Effects::TEMP,
            (Keyword::Hold, Previous::Name(Keyword::With)) => Effects::CURSOR,
            (Keyword::Execute, _) if in_routine || statement.may_execute() => Effects::OPAQUE,
            (Keyword::Begin, _) if first => Effects::BEGINS,
            (Keyword::Begin, _) if statement.head == Keyword::Create => {
                self.findings.nested = true;
                return;
            }
            (Keyword::Commit, _) if first && !in_routine => Effects::COMMITS,
            _ => return,
        };
    }

    #[cold]
    fn reach(&mut self, meaning: &Meaning) {
        if let Some(watch) = &meaning.watch {
            self.watch(watch);
        }
        let statement = &mut self.findings.statement;
        if let Builtin::Lock(function) = meaning.builtin {
            statement.effects |= function.effects();
        }
        if meaning.builtin != Builtin::None && statement.call.is_empty() {
            statement.call.push(Lexeme::Word(self.findings.last_name.folded().into()));
            statement.call_depth = statement.depth;
        }
    }

    #[inline]
    fn symbol(&mut self, symbol: u8) -> Previous {
        let findings = &mut *self.findings;
        let statement = &mut findings.statement;
        if !matches!((statement.lone, symbol), (Lone::InCall, _) | (Lone::Schema, b'.')) {
            statement.lone = Lone::No;
        }
        match symbol {
            b'(' => {
                statement.depth += 1;
                let is_call = matches!(statement.previous, Previous::Name(_)) && statement.callable;
                if is_call && findings.mentions.is_none() && !self.vocabulary.vouches(&mut findings.last_name) {
                    statement.effects |= Effects::OPAQUE;
                    statement.reaches = true;
                }
            }
            b')' => {
                statement.depth = statement.depth.saturating_sub(1);
                if !statement.call.is_empty() && statement.depth == statement.call_depth {
                    self.end_call();
                }
            }
            _ => {}
        }
        Previous::Symbol(symbol)
    }

    #[inline]
    fn value(&mut self, token: Token<'_>) -> Previous {
        let statement = &mut self.findings.statement;
        if statement.lone != Lone::InCall {
            statement.lone = Lone::No;
        }
        match token {
            Token::Unreadable => statement.effects |= Effects::OPAQUE | Effects::RESHAPES | Effects::COPY,
            Token::Text(text)
                if statement.effects.contains(Effects::HIDDEN_SETTINGS) || self.findings.mentions.is_some() =>
            {
                self.code_in_string(text);
            }
            _ => {}
        }
        Previous::Value
    }

    /// Looks for names in a string that may be run as code.
    #[cold]
    fn code_in_string(&mut self, text: Text<'_>) {
        let is_run = self.findings.mentions.is_some()
            || self.findings.statement.opening.first().is_some_and(|verb| verb.word() == b"do");
        let Some(raw) = text.raw() else {
            return self.add(if is_run { Effects::RESHAPES } else { Effects::empty() });
        };
        for name in command::setting_names(raw) {
            self.setting(name);
        }
        let (mut name, mut defines) = (Name::EMPTY, false);
        for word in raw.split(|&byte| !is_word_byte(byte)).filter(|word| !word.is_empty()) {
            name.set(word, false);
            let meaning = self.vocabulary.meaning(&mut name, true);
            if defines && meaning.is_none_or(|meaning| meaning.keyword != Keyword::Temp) {
                self.add(Effects::RESHAPES);
            }
            let is_dynamic = (self.findings.effects | self.findings.statement.effects).contains(Effects::DYNAMIC);
            defines = is_run && is_dynamic && matches!(name.folded(), b"create" | b"alter");
            match meaning {
                Some(Meaning { reserved: true, .. }) => continue,
                Some(Meaning { builtin: Builtin::Lock(function), .. }) => self.add(function.effects()),
                Some(Meaning { watch: Some(watch), .. }) => self.watch(watch),
                _ => {}
            }
            if let Some(mentions) = &mut self.findings.mentions {
                mentions.push(NameHash::of(name.folded()));
            }
        }
    }
}
