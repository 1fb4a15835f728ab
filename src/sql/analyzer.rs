//! From tokens to a verdict, in one pass.

use std::sync::Arc;

use super::Effects;
use super::arguments::{Argument, Lexeme};
use super::command::{self, Opening};
use super::lexer::{Dialect, Lexer, Sink, Text, Token, is_word_byte};
use super::lock::{CallSite, Function};
use super::verdict::{Command, Details, Reset, Routine, SettingCall, StatementUse, Verdict};
use super::vocabulary::{Builtin, Keyword, Meaning, Name, NameHash, Vocabulary, Watch};

/// Bounds each list in a verdict, and the tokens kept for one call. Text past it is opaque.
const MAX_ITEMS: usize = 1000;
/// No command needs more of its tokens than this to be understood.
const OPENING_LEN: usize = 12;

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
#[derive(Debug)]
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

#[derive(Debug)]
struct Findings {
    effects: Effects,
    details: Option<Box<Details>>,
    /// What the statements so far amount to, together.
    whole: Option<Command>,
    statements: usize,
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
            statement: Statement::default(),
            last_name: Name::EMPTY,
            utf8: dialect.is_utf8(),
            nested: false,
            mentions: None,
        }
    }
}

#[derive(Debug, Default)]
struct Statement {
    effects: Effects,
    tokens: usize,
    depth: usize,
    head: Keyword,
    previous: Previous,
    /// A parenthesis after the last name would make it a call.
    callable: bool,
    distinct: bool,
    /// The common table expressions are over.
    past_with: bool,
    /// It names something that is watched or unknown.
    reaches: bool,
    lone: Lone,
    /// The first tokens of a command.
    opening: Vec<Lexeme>,
    /// The tokens of a call of a built-in, from its name on, and the depth at which it stands.
    call: Vec<Lexeme>,
    call_depth: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Previous {
    Name(Keyword),
    Symbol(u8),
    Value,
}

impl Default for Previous {
    fn default() -> Previous {
        Previous::Symbol(b';')
    }
}

/// How far the statement matches `SELECT [pg_catalog.]lock_function(…) [[AS] name]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Lone {
    #[default]
    No,
    Select,
    Schema,
    InCall,
    Called,
    Named,
}

struct Pass<'a> {
    findings: &'a mut Findings,
    vocabulary: &'a Vocabulary,
}

impl Sink for Pass<'_> {
    #[inline]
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

    #[cold]
    fn record(&mut self, token: Token<'_>) {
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

    #[inline]
    fn name(&mut self, written: &[u8], quoted: bool) -> Previous {
        let findings = &mut *self.findings;
        findings.last_name.set(written, quoted);
        let statement = &mut findings.statement;
        let qualified = statement.previous == Previous::Symbol(b'.');
        if !qualified {
            statement.callable = statement.may_call();
        }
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

    fn watch(&mut self, watch: &Watch) {
        let writes = self.findings.statement.effects.contains(Effects::WRITES);
        let effects = if writes { watch.effects() } else { watch.always };
        self.add(effects);
        self.findings.statement.reaches |= !effects.difference(Effects::ADVANCES_SEQUENCE).is_empty();
        if effects.intersects(Effects::SETTINGS) {
            watch.settings.iter().for_each(|name| self.setting(name));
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
        command::setting_names(raw).for_each(|name| self.setting(name));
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

    /// Takes what is recorded as a call whose arguments are unknown.
    fn abandon_call(&mut self) {
        for lexeme in std::mem::take(&mut self.findings.statement.call) {
            self.add(self.vocabulary.builtin_effects(lexeme.name().unwrap_or_default()));
        }
        self.findings.statement.lone = Lone::No;
    }

    #[cold]
    fn end_call(&mut self) {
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
        literal_name.inspect(|name| self.setting(name));
        let runs_now = self.findings.mentions.is_none() && !matches!(head, Keyword::Command | Keyword::Create);
        match (&name, &value) {
            (Argument::Text(_), Argument::Text(_) | Argument::Null) => {}
            (Argument::Text(_) | Argument::Parameter(_), _) if runs_now => {
                self.list(SettingCall { name, value }, |details| &mut details.setting_calls);
            }
            (Argument::Text(_), _) => {}
            _ => self.add(unknown),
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
        let findings = &mut *self.findings;
        if let Some(details) = &mut findings.details {
            let own = details.resets.iter_mut().rev().take_while(|reset| reset.index == findings.statements);
            own.for_each(|reset| reset.end = end);
        }
        findings.whole = match (findings.statements, findings.whole.take().zip(command.clone())) {
            (0, _) => command,
            (_, Some((earlier, this))) => command::combine(&earlier, &this, findings.details.as_deref()),
            (_, None) => None,
        };
        findings.effects |= findings.statement.effects;
        findings.statement = Statement::default();
        findings.statements += 1;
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
        settings.iter().for_each(|name| self.setting(name));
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

impl Statement {
    /// Whether a name that comes next may be a routine's, rather than one before a column list.
    #[inline]
    fn may_call(&self) -> bool {
        match self.previous {
            Previous::Name(Keyword::As | Keyword::With | Keyword::Into | Keyword::Copy | Keyword::BeforeRelation) => {
                false
            }
            Previous::Name(Keyword::On) => !self.effects.contains(Effects::DDL),
            Previous::Name(Keyword::Command) => self.opening.first().is_none_or(|verb| verb.word() == b"call"),
            Previous::Symbol(b')') => self.distinct,
            Previous::Symbol(b',') => self.head != Keyword::With || self.depth > 0 || self.past_with,
            _ => true,
        }
    }

    fn may_execute(&self) -> bool {
        matches!(self.head, Keyword::Execute | Keyword::Explain | Keyword::Create)
    }
}

impl Lone {
    fn after_name(self, keyword: Keyword, meaning: Option<&Meaning>, name: &[u8]) -> Lone {
        let is_lock = meaning.is_some_and(|meaning| matches!(meaning.builtin, Builtin::Lock(_)));
        match self {
            Lone::Select if keyword == Keyword::PgCatalog => Lone::Schema,
            Lone::Select | Lone::Schema if is_lock => Lone::InCall,
            Lone::InCall => Lone::InCall,
            Lone::Called if keyword == Keyword::As => Lone::Called,
            // These two words are operators, and would change the result.
            Lone::Called if !matches!(name, b"isnull" | b"notnull") => Lone::Named,
            _ => Lone::No,
        }
    }
}
