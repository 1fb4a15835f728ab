//! What each token adds to the findings.

use super::Pass;
use super::dynamic::Dynamic;
use super::setting_read::SettingRead;
use super::statement::{Lone, Previous};
use crate::sql::arguments::Lexeme;
use crate::sql::token::{Sink, Token};
use crate::sql::vocabulary::{Builtin, Keyword, Listed, Meaning};
use crate::sql::{Effects, NameHash, StatementUse, command};

impl Sink for Pass<'_> {
    #[inline]
    fn is_skimming(&self) -> bool {
        let statement = &self.findings.statement;
        statement.lone == Lone::No && !statement.is_recording()
    }

    #[inline]
    fn skips_name(&mut self, name: &[u8]) -> bool {
        let is_plain =
            self.is_skimming() && self.findings.body.is_none() && !self.vocabulary.may_know(name, self.findings.utf8);
        let statement = &mut self.findings.statement;
        if !is_plain || statement.previous == Previous::Name(Keyword::Execute) || statement.is_at_relation() {
            return false;
        }
        statement.names_relation = false;
        statement.note_name();
        (statement.previous, statement.tokens) = (Previous::Name(Keyword::None), statement.tokens + 1);
        true
    }

    #[inline(always)]
    fn token(&mut self, token: Token<'_>, start: usize) {
        let statement = &mut self.findings.statement;
        if matches!(token, Token::Symbol(b';')) && statement.depth == 0 {
            return self.end_statement(start);
        }
        if statement.is_recording() {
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
        if self.findings.body.is_some()
            && statement.depth == 0
            && statement.cases == 0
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
        statement.names_relation = statement.is_at_relation() && findings.body.is_none();
        if statement.names_relation {
            statement.effects |= match self.vocabulary.listed(&mut findings.last_name) {
                Some(listed) if !listed.contains(Listed::VIEW) => Effects::READS_TABLE,
                _ => Effects::RUNS_CODE,
            };
        }
        let meaning = self.vocabulary.meaning(&mut findings.last_name, findings.utf8);
        let bare = !quoted && !qualified;
        let keyword = meaning.filter(|_| bare).map_or(Keyword::None, |meaning| meaning.keyword);
        let meaning = meaning.filter(|meaning| !(bare && meaning.reserved));
        if statement.lone != Lone::No {
            statement.lone = statement.lone.after_name(keyword, meaning, findings.last_name.folded());
        }
        if let Some(body) = &mut findings.body
            && !(bare && self.vocabulary.meaning(&mut findings.last_name, true).is_some_and(|found| found.reserved))
        {
            body.mentions.push(NameHash::of(findings.last_name.folded()));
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
        let in_routine = self.findings.body.is_some();
        let is_fragment = self.findings.is_fragment();
        let statement = &mut self.findings.statement;
        let first = statement.tokens == 0;
        if first {
            statement.head = keyword;
        }
        let top = statement.depth == 0;
        statement.past_with |= top && matches!(keyword, Keyword::Select | Keyword::Insert | Keyword::Write);
        statement.has_query |=
            top && keyword == Keyword::As && matches!(statement.head, Keyword::Create | Keyword::Explain);
        if matches!(keyword, Keyword::From | Keyword::By | Keyword::Select) {
            statement.set_from_list(keyword == Keyword::From);
        }
        let effects = match (keyword, statement.previous) {
            (Keyword::Select, _) if first => {
                statement.lone = Lone::Select;
                return;
            }
            (Keyword::Show, _) if first => {
                statement.setting_read = SettingRead::Shown;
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
                let effects = command::verb_effects(verb);
                statement.is_ddl = effects.contains(Effects::DDL);
                effects
            }
            (Keyword::Notify, _) if first => Effects::CHANNELS,
            (Keyword::Insert, _) => Effects::WRITES | Effects::ADVANCES_SEQUENCE,
            (Keyword::Write, _) => Effects::WRITES,
            (Keyword::Default, _) if statement.effects.contains(Effects::WRITES) && !statement.is_ddl => {
                Effects::ADVANCES_SEQUENCE
            }
            (Keyword::Copy, _) if first => Effects::COPY | Effects::WRITES | Effects::ADVANCES_SEQUENCE,
            (Keyword::Into, Previous::Name(Keyword::Insert)) => return,
            // In PL/pgSQL, a variable follows.
            (Keyword::Into, _) if !in_routine || is_fragment => {
                statement.mark();
                statement.is_ddl = true;
                statement.has_query = true;
                Effects::DDL
            }
            (Keyword::Temp, _) if statement.has_query && statement.is_near_mark(2) => {
                Effects::TEMP | Effects::CREATES_TEMP
            }
            (Keyword::Temp, Previous::Name(Keyword::Into)) => Effects::TEMP,
            (Keyword::Hold, Previous::Name(Keyword::With)) => Effects::CURSOR,
            (Keyword::Execute, _) if in_routine => {
                statement.mark();
                statement.dynamic = if statement.dynamic == Dynamic::No { Dynamic::Execute } else { Dynamic::Unknown };
                return;
            }
            (Keyword::Execute, _) if statement.may_execute() => Effects::OPAQUE,
            (Keyword::Begin, _) if first => Effects::BEGINS | Effects::PRECEDES_SNAPSHOT,
            (Keyword::BeforeSnapshot, _) if first => Effects::PRECEDES_SNAPSHOT,
            (Keyword::Begin, _) if statement.head == Keyword::Create => {
                self.findings.nested = true;
                return;
            }
            (Keyword::Atomic, Previous::Name(Keyword::Begin)) if top => {
                self.findings.in_atomic = true;
                return;
            }
            (Keyword::Commit, previous) if first || previous == Previous::Name(Keyword::Atomic) => {
                self.findings.in_atomic = false;
                if first && !in_routine { Effects::COMMITS } else { return }
            }
            // A CASE that opens a statement is PL/pgSQL's, and has statements in its branches.
            (Keyword::Case, previous) if !first && previous != Previous::Name(Keyword::As) => {
                statement.cases = statement.cases.saturating_add(1);
                return;
            }
            (Keyword::Commit, _) => {
                statement.cases = statement.cases.saturating_sub(1);
                return;
            }
            _ => return,
        };
        self.add(effects);
    }

    #[cold]
    fn reach(&mut self, meaning: &Meaning) {
        if let Some(watch) = &meaning.watch {
            self.watch(watch);
        }
        let statement = &mut self.findings.statement;
        match meaning.builtin {
            Builtin::None => return,
            Builtin::CurrentSetting => return statement.setting_read = SettingRead::Named,
            Builtin::Channels => return statement.effects |= Effects::CHANNELS,
            Builtin::Lock(function) => statement.effects |= function.effects(),
            Builtin::SetConfig | Builtin::Signal { .. } | Builtin::Slot { .. } => {}
        }
        if statement.call.is_empty() {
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
                let joins = statement.is_at_relation();
                statement.depth += 1;
                statement.set_from_list(joins);
                if matches!(statement.previous, Previous::Name(_)) && findings.body.is_none() {
                    let listed = self.vocabulary.listed(&mut findings.last_name).unwrap_or_default();
                    if statement.callable && !listed.contains(Listed::CALLABLE) {
                        statement.effects |= Effects::UNKNOWN;
                        statement.reaches = true;
                    } else if listed.contains(Listed::ROUTINE) {
                        statement.effects |= Effects::RUNS_CODE;
                    }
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
            Token::Unreadable => statement.effects |= Effects::UNKNOWN | Effects::RESHAPES | Effects::COPY,
            Token::Text(text) => {
                self.string(text);
                return Previous::Text;
            }
            _ => {}
        }
        Previous::Value
    }
}
