//! What a string constant adds to the findings: it may name a moment, or be run as code.

use super::Pass;
use super::body::{self, Source};
use super::dynamic::{self, Dynamic};
use super::statement::Previous;
use crate::sql::lexer::is_word_byte;
use crate::sql::token::Text;
use crate::sql::vocabulary::{Builtin, Keyword, Meaning, Name};
use crate::sql::{Effects, NameHash, Routine, definition, languages, moments, settings};

/// A client's string that is longer is taken to name a moment, which is cheaper than to look. The lexer
/// keeps the value of a shorter one wherever a chunk ends.
const MAX_SEARCHED: usize = 512;

/// Code in more strings than this is only searched for names.
const MAX_NESTING: u8 = 3;

/// From an `EXECUTE` to the string in `EXECUTE format('…'`.
const FORMAT_DISTANCE: usize = 3;

impl Pass<'_> {
    #[inline(never)]
    pub(super) fn string(&mut self, text: Text<'_>) {
        let in_body = self.findings.body.is_some();
        let statement = &mut self.findings.statement;
        let is_long = !in_body && text.raw().is_none_or(|raw| raw.len() > MAX_SEARCHED);
        // A word may be split between a string and its continuation.
        if !statement.effects.contains(Effects::FOLDS)
            && statement.head != Keyword::Raise
            && (is_long || statement.previous == Previous::Text || moments::may_name_moment(text))
            && !statement.is_do()
        {
            statement.effects |= Effects::FOLDS;
        }
        if in_body || statement.effects.contains(Effects::HIDDEN_SETTINGS) {
            self.code_in_string(text);
        }
    }

    #[cold]
    fn code_in_string(&mut self, text: Text<'_>) {
        let is_do = self.findings.statement.is_do();
        let is_run = is_do || self.findings.body.is_some();
        self.findings.statement.blocks = self.findings.statement.blocks.saturating_add(is_do.into());
        let Some(raw) = text.raw() else {
            // Nothing says which custom settings a block this long sets.
            self.add(if is_do { Effects::PERMANENT } else { Effects::empty() });
            return self.add(if is_run { Effects::RESHAPES } else { Effects::empty() });
        };
        if self.is_at_setting_name() {
            return self.setting_names_in(raw);
        }
        let nesting = self.findings.body.as_ref().map_or(0, |body| body.nesting);
        let before = self.findings.statement.effects;
        self.names_in_string(raw, is_run);
        let statement = &mut self.findings.statement;
        statement.keeps_globals |=
            is_do && (statement.effects.contains(Effects::PERMANENT) || languages::names_globals(raw));
        // A migration names routines that it does not call, and the reading below tells which.
        if is_do || nesting > 0 {
            statement.effects -= Effects::PERMANENT - before;
        }
        if nesting >= MAX_NESTING || statement.is_ddl || statement.head == Keyword::Raise {
            return;
        }
        let code = text.value().unwrap_or(raw.into());
        if is_do {
            let mut block = body::read(&code, Source::Routine, nesting + 1, self.vocabulary);
            if block.has_open_set {
                block.effects |= Effects::PERMANENT;
            }
            self.findings.statement.inert_block = Some(block.effects).filter(|_| is_inert(&block, &code));
            self.run(block);
        } else if let Dynamic::Unread { is_template } = self.findings.statement.dynamic
            && (!is_template || dynamic::takes_only_literals(&code))
            && let found = body::read(&code, Source::FirstFragment, nesting + 1, self.vocabulary)
            && is_inert(&found, &code)
        {
            self.findings.statement.dynamic = if is_template { Dynamic::Template } else { Dynamic::Constant };
            self.add((found.effects - Effects::FOLDS) & (Effects::INHERITED | Effects::WRITES));
            self.run(found);
        } else if code.iter().any(|&byte| !is_word_byte(byte)) {
            self.fragment(&code, nesting + 1);
        }
    }

    /// The parts of a setting's name are often those of tables and routines too, and reach none of them.
    fn is_at_setting_name(&mut self) -> bool {
        self.findings.statement.previous == Previous::Symbol(b'(')
            && matches!(self.findings.last_name.folded(), b"current_setting" | b"set_config")
    }

    fn setting_names_in(&mut self, raw: &[u8]) {
        for name in settings::setting_names(raw) {
            self.setting(name);
        }
    }

    /// Reads a string from which a statement may be built.
    fn fragment(&mut self, code: &[u8], nesting: u8) {
        let statement = &self.findings.statement;
        let is_executed = statement.is_near_mark(FORMAT_DISTANCE);
        let is_joined = statement.previous == Previous::Symbol(b'|');
        let is_later = is_joined
            || matches!(statement.previous, Previous::Symbol(b',') | Previous::Name(Keyword::On))
            || !is_executed && code.starts_with(b" ");
        let source = if is_later { Source::LaterFragment } else { Source::FirstFragment };
        let mut found = body::read(code, source, nesting, self.vocabulary);
        // An argument is more often data than code.
        if statement.only_passes_values() {
            found.effects -= Effects::PERMANENT;
        }
        let is_open_set = !is_joined && settings::starts_open_set(code);
        let Some(body) = &mut self.findings.body else {
            found.effects.set(Effects::PERMANENT, is_open_set);
            return self.run(found);
        };
        body.has_open_set |= is_open_set;
        if !is_executed && !is_later && found.effects.contains(Effects::PERMANENT | Effects::HIDDEN_SETTINGS) {
            body.may_set_unnamed = true;
            found.effects -= Effects::PERMANENT;
        }
        if found.effects.intersects(Effects::SHOWN | Effects::WRITES) {
            body.fragments.push(found);
        }
    }

    /// Adds what opaque code shows. Its plans are not kept, so nothing in it stays folded.
    pub(super) fn run(&mut self, code: Routine) {
        self.add(code.effects & (Effects::SHOWN - Effects::FOLDS));
        for name in code.settings.iter().filter(|name| settings::is_custom(name)) {
            self.setting(name);
        }
        for name in &code.defines {
            self.define(name);
        }
        for number in code.numbers {
            self.list_once(number, |details| &mut details.numbers);
        }
        for name in code.resets {
            self.reset_in_code(name);
        }
    }

    /// Takes each word as a name, wherever it stands: a fragment may open in the middle of a quotation.
    fn names_in_string(&mut self, raw: &[u8], is_run: bool) {
        self.setting_names_in(raw);
        let mut name = Name::EMPTY;
        let mut words = raw.split(|&byte| !is_word_byte(byte)).filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            name.set(word, false);
            let is_dynamic = (self.findings.effects | self.findings.statement.effects).contains(Effects::DYNAMIC)
                || self.findings.statement.dynamic != Dynamic::No;
            if is_run && is_dynamic && matches!(name.folded(), b"create" | b"alter") && is_lasting(words.clone()) {
                self.add(Effects::RESHAPES);
            }
            if let Some(body) = &mut self.findings.body {
                body.has_set_clause |= matches!(name.folded(), b"update" | b"alter");
            }
            match self.vocabulary.meaning(&mut name, true) {
                Some(Meaning { reserved: true, .. }) => continue,
                Some(Meaning { builtin: Builtin::Lock(function), .. }) => self.add(function.effects()),
                Some(Meaning { watch: Some(watch), .. }) => self.watch(watch),
                _ => {}
            }
            if let Some(body) = &mut self.findings.body {
                body.mentions.push(NameHash::of(name.folded()));
            }
        }
    }
}

/// Whether code that was read whole needs no probe. A backslash could make the server read it otherwise.
fn is_inert(found: &Routine, code: &[u8]) -> bool {
    let harmless = Effects::MILD | Effects::WRITES | Effects::BEGINS | Effects::PRECEDES_SNAPSHOT;
    harmless.contains(found.effects) && !code.contains(&b'\\')
}

/// Whether the words after `CREATE` or `ALTER` are those of an object that may not be temporary.
fn is_lasting<'a>(words: impl Iterator<Item = &'a [u8]>) -> bool {
    let is_any = |word: &[u8], known: &[&str]| known.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    let mut words = words.skip_while(|word| definition::is_modifier(word));
    match words.next() {
        Some(kind) if is_any(kind, &["table"]) => {
            words.find(|word| !is_any(word, &["if", "not", "exists"])).is_none_or(|name| !is_any(name, &["pg_temp"]))
        }
        Some(kind) => !is_any(kind, &["temp", "temporary"]),
        None => false,
    }
}
