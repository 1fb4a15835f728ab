//! From tokens to a verdict, in one pass.

mod calls;
mod statement;
mod tokens;

use std::sync::Arc;

use self::statement::{Lone, Statement};
use super::command::{self, Opening};
use super::lexer::Lexer;
use super::vocabulary::Name;
use super::{Command, Details, Dialect, Effects, NameHash, Reset, Routine, Verdict, Vocabulary, Watch};

/// Bounds each list in a verdict, and the tokens kept for one call. Text past it is opaque.
const MAX_ITEMS: usize = 1000;

pub fn analyze(text: &[u8], dialect: Dialect, vocabulary: &Vocabulary) -> Verdict {
    let mut analyzer = Analyzer::new(dialect);
    analyzer.feed(text, true, vocabulary);
    analyzer.finish(vocabulary)
}

/// Reads the body of a routine in SQL or PL/pgSQL.
pub fn analyze_routine(body: &[u8], vocabulary: &Vocabulary) -> Routine {
    let mut findings = Findings { mentions: Some(Vec::new()), ..Findings::new(Dialect::default()) };
    // The body is lexed under the settings of whoever calls it.
    let dialects = [Dialect::default(), Dialect::default().with_backslashes()];
    for dialect in dialects.into_iter().take(if body.contains(&b'\\') { 2 } else { 1 }) {
        let mut pass = Pass { findings: &mut findings, vocabulary };
        Lexer::new(dialect).feed(body, true, &mut pass);
        pass.end_statement(body.len());
    }
    let mut mentions = findings.mentions.unwrap_or_default();
    mentions.sort_unstable();
    mentions.dedup();
    mentions.shrink_to_fit();
    Routine { effects: findings.effects, settings: findings.details.unwrap_or_default().settings, mentions }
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
    /// `Some` in the body of a routine.
    mentions: Option<Vec<NameHash>>,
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
            mentions: None,
        }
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

    fn setting(&mut self, name: &[u8]) {
        let name: Box<[u8]> = name.to_ascii_lowercase().into();
        if !self.findings.details.as_ref().is_some_and(|details| details.settings.contains(&name)) {
            self.list(name, |details| &mut details.settings);
        }
    }

    fn reset(&mut self, name: Option<&[u8]>, local: bool) {
        if self.findings.mentions.is_some() || self.findings.nested {
            return self.add(Effects::LISTED_SETTINGS);
        }
        let name = name.map(|name| name.to_ascii_lowercase().into());
        self.list(Reset { name, local, index: self.findings.statements, end: 0 }, |details| &mut details.resets);
    }

    fn watch(&mut self, watch: &Watch) {
        let writes = self.findings.statement.effects.contains(Effects::WRITES);
        let effects = if writes { watch.effects() } else { watch.always };
        self.add(effects);
        self.findings.statement.reaches |= !effects.difference(Effects::ADVANCES_SEQUENCE).is_empty();
        if effects.intersects(Effects::SETTINGS) {
            for name in &watch.settings {
                self.setting(name);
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

    fn lone_call(&self) -> Option<Command> {
        let statement = &self.findings.statement;
        let is_pure =
            !statement.reaches && !statement.effects.intersects(Effects::WRITES | Effects::DYNAMIC | Effects::DDL);
        (matches!(statement.lone, Lone::Called | Lone::Named) && is_pure && !self.vocabulary.shadows_locks)
            .then_some(Command::LockCall)
    }

    #[cold]
    fn command(&mut self) -> Option<Command> {
        let opening = std::mem::take(&mut self.findings.statement.opening);
        let Opening { effects, settings, reset, statement, command } = command::read(&opening);
        self.add(effects);
        for name in &settings {
            self.setting(name);
        }
        if let Some(reset) = reset {
            self.reset(reset.name.as_deref(), reset.local);
        }
        if let Some(statement) = statement {
            self.list(statement, |details| &mut details.statements);
        }
        if effects.contains(Effects::TEMP) {
            // A temporary object pins, and its backend is asked about everything before it is shared.
            self.findings.statement.reaches = false;
        }
        command
    }

    #[cold]
    fn definition(&mut self) {
        let statement = &self.findings.statement;
        if statement.reaches
            || statement.effects.intersects(Effects::LOCKS | Effects::SETTINGS)
                && !statement.effects.contains(Effects::TEMP)
        {
            self.add(Effects::RESHAPES);
        }
        self.add(Effects::LOCKS | Effects::TEMP | Effects::RELEASES);
        self.watch(&self.vocabulary.on_ddl);
    }
}
