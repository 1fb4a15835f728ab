//! From tokens to a verdict, in one pass.

mod assignments;
mod body;
mod calls;
mod commands;
mod dynamic;
mod setting_read;
mod statement;
mod strings;
mod tokens;

use std::sync::Arc;

pub use self::body::analyze_routine;
use self::body::{Body, Source};
use self::statement::{Lone, Statement};
use super::lexer::Lexer;
use super::vocabulary::Name;
use super::{Command, Details, Dialect, Effects, Verdict, Vocabulary, Watch, command};

/// Bounds each list in a verdict, and the tokens kept for one call. Text past it is opaque.
const MAX_ITEMS: usize = 1000;

pub fn analyze(text: &[u8], dialect: Dialect, vocabulary: &Vocabulary) -> Verdict {
    let mut analyzer = Analyzer::new(dialect);
    analyzer.feed(text, true, vocabulary);
    analyzer.finish(vocabulary)
}

/// Analyzes text that arrives in pieces.
#[derive(Debug, Clone)]
pub struct Analyzer {
    lexer: Lexer,
    findings: Findings,
    len: usize,
}

impl Analyzer {
    #[inline]
    pub fn new(dialect: Dialect) -> Analyzer {
        Analyzer { lexer: Lexer::new(dialect), findings: Findings::new(dialect), len: 0 }
    }

    /// Returns how much of `chunk` was used. The rest must open the next chunk.
    pub fn feed(&mut self, chunk: &[u8], last: bool, vocabulary: &Vocabulary) -> usize {
        let used = self.lexer.feed(chunk, last, &mut Pass { findings: &mut self.findings, vocabulary });
        self.len += used;
        used
    }

    pub fn finish(&mut self, vocabulary: &Vocabulary) -> Verdict {
        let findings = &mut self.findings;
        Pass { findings, vocabulary }.end_statement(self.len);
        let whole = findings.whole.take();
        if whole.is_none() && findings.details.is_none() {
            return Verdict { effects: findings.effects, details: None };
        }
        let details = Details { command: whole, ..*findings.details.take().unwrap_or_default() };
        Verdict { effects: findings.effects, details: Some(Arc::new(details)) }
    }
}

#[derive(Debug, Clone)]
struct Findings {
    effects: Effects,
    details: Option<Box<Details>>,
    /// What the statements so far amount to, together.
    whole: Option<Command>,
    statements: usize,
    /// The offset at which the last of them ends.
    last_end: usize,
    statement: Statement,
    last_name: Name,
    utf8: bool,
    /// After `BEGIN ATOMIC`, a semicolon need not end one of the server's statements.
    nested: bool,
    /// Until its `END`, the statements are stored and not run.
    in_atomic: bool,
    /// The lengths of `defines` and `numbers` before the current statement.
    earlier_names: (usize, usize),
    /// `Some` in code that is not a client's own statement.
    body: Option<Box<Body>>,
}

impl Findings {
    #[inline]
    fn new(dialect: Dialect) -> Findings {
        Findings {
            effects: Effects::empty(),
            details: None,
            whole: None,
            statements: 0,
            last_end: 0,
            statement: Statement::default(),
            last_name: Name::EMPTY,
            utf8: dialect.is_utf8(),
            nested: false,
            in_atomic: false,
            earlier_names: (0, 0),
            body: None,
        }
    }

    fn is_fragment(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.source != Source::Routine)
    }
}

struct Pass<'a> {
    findings: &'a mut Findings,
    vocabulary: &'a Vocabulary,
}

impl Pass<'_> {
    fn add(&mut self, effects: Effects) {
        self.findings.statement.effects |= effects;
    }

    fn list<T>(&mut self, item: T, list: impl FnOnce(&mut Details) -> &mut Vec<T>) {
        match list(self.findings.details.get_or_insert_default()) {
            list if list.len() < MAX_ITEMS => list.push(item),
            _ => self.add(Effects::OPAQUE),
        }
    }

    fn list_once<T: PartialEq>(&mut self, item: T, list: impl Fn(&mut Details) -> &mut Vec<T>) {
        if !list(self.findings.details.get_or_insert_default()).contains(&item) {
            self.list(item, list);
        }
    }

    fn watch(&mut self, watch: &Watch) {
        let statement = &mut self.findings.statement;
        let mut effects = watch.always;
        if statement.effects.contains(Effects::WRITES) {
            let fires_triggers = !statement.is_ddl || statement.has_query;
            effects |= if fires_triggers { watch.on_write } else { watch.on_write - Effects::SHOWN };
            statement.spreads |= watch.spreads_through_ddl();
        }
        statement.effects |= effects;
        statement.reaches |= !Effects::MILD.contains(effects);
        if effects.intersects(Effects::SETTINGS) {
            for name in &watch.settings {
                self.setting(name);
            }
            for number in &watch.numbers {
                self.list_once(number.clone(), |details| &mut details.numbers);
            }
        }
        if effects.contains(Effects::DEFINES) {
            for name in &watch.defines {
                self.define(name);
            }
        }
    }

    fn end_statement(&mut self, end: usize) {
        if self.findings.statement.tokens == 0 {
            return;
        }
        if !self.findings.statement.call.is_empty() {
            self.abandon_call();
        }
        if self.findings.statement.setting_read.is_open() {
            self.add(Effects::READS_CUSTOM);
        }
        if self.findings.statement.dynamic.is_opaque() {
            self.add(Effects::OPAQUE);
        }
        if self.findings.in_atomic {
            self.only_store();
        }
        let command = if self.findings.statement.opening.is_empty() { self.lone_call() } else { self.command() };
        if self.findings.statement.effects.contains(Effects::DDL) {
            self.definition();
        }
        if command == Some(Command::DeallocateAll) {
            self.list((self.findings.statements, self.findings.last_end..end), |details| {
                &mut details.full_deallocations
            });
        }
        let findings = &mut *self.findings;
        if let Some(details) = &mut findings.details {
            let own = details.resets.iter_mut().rev().take_while(|reset| reset.index == findings.statements);
            for reset in own {
                reset.end = end;
            }
            findings.earlier_names = (details.defines.len(), details.numbers.len());
        }
        if let Some(body) = &mut findings.body {
            body.earlier_mentions = body.mentions.len();
        }
        findings.whole = match (findings.statements, findings.whole.take().zip(command.clone())) {
            (0, _) => command,
            (_, Some((earlier, this))) => command::combine(&earlier, &this, findings.details.as_deref()),
            (_, None) => None,
        };
        findings.effects |= findings.statement.effects;
        findings.statement = Statement::default();
        findings.statements += 1;
        findings.last_end = end;
    }

    fn lone_call(&mut self) -> Option<Command> {
        let statement = &mut self.findings.statement;
        let is_pure =
            !statement.reaches && !statement.effects.intersects(Effects::WRITES | Effects::DYNAMIC | Effects::DDL);
        let is_lone = matches!(statement.lone, Lone::Called | Lone::Named) && is_pure;
        statement.call_command.take().filter(|_| is_lone).map(|command| *command)
    }
}
