//! Reads code that is not a client's own statement: a routine, a `DO` block, a string of dynamic SQL.

use super::{Findings, Pass};
use crate::sql::lexer::Lexer;
use crate::sql::{Dialect, Effects, NameHash, Routine, Vocabulary};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Source {
    #[default]
    Routine,
    /// A string at whose start a statement may start.
    FirstFragment,
    /// A string that is joined to the end of another.
    LaterFragment,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Body {
    pub source: Source,
    /// The number of strings that it stands in.
    pub nesting: u8,
    pub mentions: Vec<NameHash>,
    /// How many of them came before the current statement.
    pub earlier_mentions: usize,
    pub in_definitions: Vec<NameHash>,
    pub resets: Vec<Box<[u8]>>,
    /// What its strings do if they are run, which only an `EXECUTE` in a later statement may show.
    pub fragments: Vec<Routine>,
    /// A string that is kept in a variable starts with `SET`, and does not name the setting.
    pub may_set_unnamed: bool,
    /// A string has a statement with a `SET` clause, of which that one may be a part.
    pub has_set_clause: bool,
    /// A string starts to set a custom setting, and leaves its name open.
    pub has_open_set: bool,
}

/// Reads the body of a routine in SQL or PL/pgSQL.
pub fn analyze_routine(text: &[u8], vocabulary: &Vocabulary) -> Routine {
    read(text, Source::Routine, 0, vocabulary)
}

pub(super) fn read(text: &[u8], source: Source, nesting: u8, vocabulary: &Vocabulary) -> Routine {
    let body = Body { source, nesting, ..Body::default() };
    let mut findings = Findings { body: Some(Box::new(body)), ..Findings::new(Dialect::default()) };
    findings.statement.tokens = usize::from(source == Source::LaterFragment);
    lex(text, Dialect::default(), &mut Pass { findings: &mut findings, vocabulary });
    // A routine is lexed under the settings of whoever calls it. That reading is nearly always the
    // wrong one, so it may cause a probe but nothing dearer.
    if nesting == 0 && text.contains(&b'\\') {
        let unfounded = (Effects::PERMANENT | Effects::FOLDS) - findings.effects;
        lex(text, Dialect::default().with_backslashes(), &mut Pass { findings: &mut findings, vocabulary });
        findings.effects -= unfounded;
    }
    let (details, body) = (findings.details.unwrap_or_default(), findings.body.unwrap_or_default());
    Routine {
        effects: findings.effects,
        settings: details.settings,
        defines: details.defines,
        numbers: details.numbers,
        resets: body.resets,
        has_open_set: body.has_open_set,
        mentions: distinct(body.mentions),
        in_definitions: distinct(body.in_definitions),
    }
}

fn lex(text: &[u8], dialect: Dialect, pass: &mut Pass<'_>) {
    Lexer::new(dialect).feed(text, true, pass);
    pass.end_statement(text.len());
    let Some(body) = &mut pass.findings.body else { return };
    let fragments = std::mem::take(&mut body.fragments);
    let sets_unnamed = body.has_open_set || body.may_set_unnamed && !body.has_set_clause;
    if !pass.findings.effects.contains(Effects::DYNAMIC) {
        return;
    }
    for fragment in fragments {
        pass.add(fragment.effects & Effects::WRITES);
        pass.run(fragment);
    }
    if sets_unnamed {
        pass.add(Effects::PERMANENT);
    }
    pass.findings.effects |= std::mem::take(&mut pass.findings.statement).effects;
}

fn distinct(mut names: Vec<NameHash>) -> Vec<NameHash> {
    names.sort_unstable();
    names.dedup();
    names.shrink_to_fit();
    names
}
