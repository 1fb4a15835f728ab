//! A statement's text, and what its first Parse made of it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::MemoryBudget;
use crate::saved;
use crate::session::Vars;
use crate::sql::{Dialect, PARSE_SETTINGS};
use crate::wire::request::Parse;

/// What a statement costs beyond its text.
const OVERHEAD: usize = 256;

/// No two statements of a process ever have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct StatementId(u64);

impl StatementId {
    /// Each thread counts in a range of its own, since every unnamed statement takes one.
    fn next() -> StatementId {
        static RANGES: AtomicU64 = AtomicU64::new(1);
        thread_local!(static LAST: Cell<u64> = Cell::new(RANGES.fetch_add(1, Ordering::Relaxed) << 48));
        LAST.set(LAST.get() + 1);
        StatementId(LAST.get())
    }
}

/// The session that a statement was parsed in.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Frozen {
    settings: Vars,
    literals: Vars,
}

impl Frozen {
    pub fn new(settings: &Vars, parameters: &Vars) -> Frozen {
        Frozen {
            settings: settings.filter(|name| name != b"application_name"),
            literals: literals(settings, parameters),
        }
    }
}

/// The values that decide what a text means. Where the server reports one, its word counts.
pub fn literals(settings: &Vars, parameters: &Vars) -> Vars {
    let pairs = settings.iter().chain(parameters.iter()).map(|(name, value)| (name.to_ascii_lowercase(), value));
    pairs.filter(|(name, _)| PARSE_SETTINGS.contains(&&name[..])).collect()
}

/// What the server made of a statement.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shape {
    /// A count and that many OIDs.
    pub parameter_types: Box<[u8]>,
    pub columns: Box<[u8]>,
}

#[derive(Debug, Default)]
pub struct Statement {
    id: StatementId,
    /// The text, a NUL and the parameter types. Empty if it was too long to keep.
    definition: Box<[u8]>,
    text_len: usize,
    dialect: Dialect,
    /// No other client may use a copy of it.
    is_private: bool,
    frozen: OnceLock<Box<Frozen>>,
    shape: OnceLock<Box<Shape>>,
    budget: Option<Arc<MemoryBudget>>,
    /// The clients that have it. It counts against the budget while there is one.
    clients: AtomicUsize,
}

impl Statement {
    #[inline]
    pub(super) fn new(
        parse: &Parse<'_>,
        text_len: usize,
        dialect: Dialect,
        is_private: bool,
        budget: Option<Arc<MemoryBudget>>,
    ) -> Statement {
        let (id, definition) = (StatementId::next(), parse.definition.into());
        Statement { id, definition, text_len, dialect, is_private, budget, ..Statement::default() }
    }

    /// The same in every way, for one client alone.
    pub(super) fn to_private(&self) -> Statement {
        Statement {
            id: StatementId::next(),
            definition: self.definition.clone(),
            is_private: true,
            frozen: self.frozen.clone(),
            shape: self.shape.clone(),
            budget: self.budget.clone(),
            clients: AtomicUsize::new(0),
            ..*self
        }
    }

    #[inline]
    pub fn id(&self) -> StatementId {
        self.id
    }

    pub fn text(&self) -> &[u8] {
        &self.definition[..self.text_len]
    }

    pub(super) fn definition(&self) -> &[u8] {
        &self.definition
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.dialect
    }

    #[inline]
    pub fn is_private(&self) -> bool {
        self.is_private
    }

    /// The types that the first Parse resolved, so that they stay frozen on every backend.
    pub fn parameter_types(&self) -> &[u8] {
        let declared = || self.definition.get(self.text_len + 1..).unwrap_or_default();
        self.shape.get().map_or_else(declared, |shape| &shape.parameter_types)
    }

    pub fn cost(&self) -> usize {
        self.definition.len() + OVERHEAD
    }

    pub fn freeze(&self, settings: &Vars, parameters: &Vars) {
        self.frozen.get_or_init(|| Box::new(Frozen::new(settings, parameters)));
    }

    pub(super) fn frozen(&self) -> Option<&Frozen> {
        self.frozen.get().map(Box::as_ref)
    }

    /// What must be put back among `now` for the text to mean what it first meant. `None` is the default.
    pub fn literal_changes<'a>(&'a self, now: &'a Vars) -> Vec<(&'a [u8], Option<&'a [u8]>)> {
        let Some(then) = self.frozen().map(|frozen| &frozen.literals) else { return vec![] };
        let has_strings = self.text().iter().any(|byte| matches!(byte, b'\'' | b'$'));
        let names = PARSE_SETTINGS.into_iter().filter(|name| match *name {
            b"client_encoding" => !self.text().is_ascii(),
            b"transform_null_equals" => true,
            _ => has_strings,
        });
        names.filter(|name| then.get(name) != now.get(name)).map(|name| (name, then.get(name))).collect()
    }

    /// Keeps the first shape, and says whether this one gives the same rows.
    pub fn accept_shape(&self, shape: Shape) -> bool {
        match self.shape.get() {
            Some(first) => first.columns == shape.columns,
            None => self.shape.set(Box::new(shape)).is_ok(),
        }
    }

    pub(super) fn can_stand_for(&self, other: &Statement) -> bool {
        !self.is_private
            && !other.is_private
            && (&self.definition, &self.frozen, &self.shape) == (&other.definition, &other.frozen, &other.shape)
    }
}

/// A client's hold on a statement. What only backends still have is bounded by their caches.
#[derive(Debug, Default)]
pub struct Held(Arc<Statement>);

impl Held {
    #[inline]
    pub fn new(statement: Arc<Statement>) -> Held {
        if let Some(budget) = &statement.budget
            && statement.clients.fetch_add(1, Ordering::Relaxed) == 0
        {
            budget.take(statement.cost());
        }
        Held(statement)
    }
}

impl std::ops::Deref for Held {
    type Target = Arc<Statement>;

    #[inline]
    fn deref(&self) -> &Arc<Statement> {
        &self.0
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        if let Some(budget) = &self.budget
            && self.clients.fetch_sub(1, Ordering::Relaxed) == 1
        {
            budget.give_back(self.cost());
        }
    }
}

impl Statement {
    /// `dialect` is its session's, here and below.
    pub(super) fn save(&self, dialect: Dialect) -> saved::Statement {
        saved::Statement {
            definition: saved::bytes(&self.definition),
            is_in_session_dialect: self.dialect == dialect,
            is_private: self.is_private,
            is_counted: self.budget.is_some(),
            frozen: self.frozen().map(|frozen| (frozen.settings.save(), frozen.literals.save())),
            shape: self.shape.get().map(|shape| (saved::bytes(&shape.parameter_types), saved::bytes(&shape.columns))),
        }
    }

    pub(super) fn load(saved: saved::Statement, dialect: Dialect, budget: &Arc<MemoryBudget>) -> Statement {
        let frozen = |(settings, literals)| Frozen { settings: Vars::load(&settings), literals: Vars::load(&literals) };
        let shape =
            |(types, columns): (Bytes, Bytes)| Shape { parameter_types: types[..].into(), columns: columns[..].into() };
        Statement {
            id: StatementId::next(),
            definition: saved.definition[..].into(),
            text_len: memchr::memchr(0, &saved.definition).unwrap_or(0),
            dialect: if saved.is_in_session_dialect { dialect } else { Dialect::UNKNOWN },
            is_private: saved.is_private,
            frozen: saved.frozen.map(frozen).map(Box::new).map(OnceLock::from).unwrap_or_default(),
            shape: saved.shape.map(shape).map(Box::new).map(OnceLock::from).unwrap_or_default(),
            budget: saved.is_counted.then(|| budget.clone()),
            clients: AtomicUsize::new(0),
        }
    }
}
