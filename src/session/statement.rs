//! A client's protocol-level prepared statements, and the registry through which clients share them.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::client::Judged;
use super::{Context, Vars};
use crate::sql::Dialect;
use crate::wire::{Report, sqlstate};

/// A longer Parse is streamed, stays on its backend, and pins.
pub const MAX_CARRIED_LEN: usize = 1 << 20;
/// The text that one client may have prepared.
const MAX_CLIENT_BYTES: usize = 64 << 20;
/// An unnamed statement up to this size is not worth a shared counter.
const UNCOUNTED_LEN: usize = 4096;
/// What a statement costs beyond its text.
const OVERHEAD: usize = 256;

/// The reported parameters that decide what a literal means at Parse.
const LITERAL_PARAMETERS: [&[u8]; 5] =
    [b"DateStyle", b"IntervalStyle", b"TimeZone", b"client_encoding", b"standard_conforming_strings"];

#[derive(Debug, Default)]
pub struct Statement {
    /// The text, a NUL and the parameter types. Empty if it was too long to keep.
    definition: Box<[u8]>,
    text_len: usize,
    dialect: Dialect,
    frozen: OnceLock<Box<Frozen>>,
    shape: OnceLock<Box<Shape>>,
    budget: Option<Arc<MemoryBudget>>,
    /// The clients that have it. It counts against the budget while there is one.
    clients: AtomicUsize,
}

/// The session that a statement was parsed in.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Frozen {
    /// `None` if they were in doubt, and then the statement is shared with nobody.
    settings: Option<Vars>,
    literals: Vars,
}

impl Frozen {
    fn new(settings: Option<&Vars>, parameters: &Vars) -> Frozen {
        Frozen {
            settings: settings.map(|settings| settings.filter(|name| name != b"application_name")),
            literals: parameters.filter(|name| LITERAL_PARAMETERS.contains(&name)),
        }
    }
}

/// What the server made of a statement.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// A count and that many OIDs.
    pub parameter_types: Box<[u8]>,
    pub columns: Box<[u8]>,
}

impl Statement {
    pub fn text(&self) -> &[u8] {
        &self.definition[..self.text_len]
    }

    /// The types that the first Parse resolved, so that they stay frozen on every backend.
    pub fn parameter_types(&self) -> &[u8] {
        let declared = || self.definition.get(self.text_len + 1..).unwrap_or_default();
        self.shape.get().map_or_else(declared, |shape| &shape.parameter_types)
    }

    pub fn cost(&self) -> usize {
        self.definition.len() + OVERHEAD
    }

    pub fn freeze(&self, settings: Option<&Vars>, parameters: &Vars) {
        self.frozen.get_or_init(|| Box::new(Frozen::new(settings, parameters)));
    }

    /// The parameters that must be put back for the text to mean what it first meant.
    pub fn literal_changes<'a>(&'a self, now: &'a Vars) -> Vec<(&'a [u8], &'a [u8])> {
        let has_literals = self.text().iter().any(|byte| matches!(byte, b'\'' | b'$' | 0x80..));
        self.frozen.get().filter(|_| has_literals).map_or(vec![], |frozen| frozen.literals.changes_from(now).collect())
    }

    /// Keeps the first shape, and says whether this one gives the same rows.
    pub fn accept_shape(&self, shape: Shape) -> bool {
        match self.shape.get() {
            Some(first) => first.columns == shape.columns,
            None => self.shape.set(Box::new(shape)).is_ok(),
        }
    }
}

/// A client's hold on a statement. What only backends still have is bounded by their caches.
#[derive(Debug, Default)]
pub struct Held(Arc<Statement>);

impl Held {
    pub fn new(statement: Arc<Statement>) -> Held {
        if let Some(budget) =
            statement.budget.as_ref().filter(|_| statement.clients.fetch_add(1, Ordering::Relaxed) == 0)
        {
            budget.used.fetch_add(statement.cost(), Ordering::Relaxed);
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
        if let Some(budget) = self.budget.as_ref().filter(|_| self.clients.fetch_sub(1, Ordering::Relaxed) == 1) {
            budget.used.fetch_sub(self.cost(), Ordering::Relaxed);
        }
    }
}

/// The memory of the statements that clients have, in the whole process.
#[derive(Debug, Default)]
pub struct MemoryBudget {
    used: AtomicUsize,
    limit: AtomicUsize,
}

impl MemoryBudget {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Ordering::Relaxed);
    }

    pub fn used(&self) -> usize {
        // A subtraction can overtake its addition on another thread.
        (self.used.load(Ordering::Relaxed) as isize).max(0) as usize
    }
}

/// The statements that the clients of one pool have in common.
#[derive(Debug)]
pub struct Registry {
    budget: Arc<MemoryBudget>,
    /// For each definition and session, the statement with the latest shape.
    latest: Mutex<HashMap<u64, Weak<Statement>>>,
}

impl Registry {
    pub fn new(budget: Arc<MemoryBudget>) -> Registry {
        Registry { budget, latest: Mutex::default() }
    }

    pub(super) fn create(
        &self,
        name: &[u8],
        definition: &[u8],
        text_len: usize,
        dialect: Dialect,
    ) -> Result<Held, Report> {
        let mut statement = Statement { definition: definition.into(), text_len, dialect, ..Statement::default() };
        if !name.is_empty() || definition.len() > UNCOUNTED_LEN {
            statement.budget = Some(self.budget.clone());
            let limit = self.budget.limit.load(Ordering::Relaxed);
            if self.budget.used() + statement.cost() > limit {
                return Err(limit_error(format!("prepared statements fill max_prepared_memory ({limit} bytes)")));
            }
        }
        Ok(Held::new(Arc::new(statement)))
    }

    /// The statement that clients already share, if it is the same in every way; or else this one.
    pub(super) fn share(&self, statement: &Arc<Statement>) -> Arc<Statement> {
        let Some(frozen) = statement.frozen.get().filter(|frozen| frozen.settings.is_some()) else {
            return statement.clone();
        };
        let mut latest = self.latest.lock();
        let key = latest.hasher().hash_one((&*statement.definition, &**frozen));
        let is_same = |other: &Arc<Statement>| {
            other.definition == statement.definition
                && other.frozen == statement.frozen
                && other.shape == statement.shape
        };
        if let Some(shared) = latest.get(&key).and_then(Weak::upgrade).filter(is_same) {
            return shared;
        }
        if latest.len() == latest.capacity() {
            latest.retain(|_, statement| statement.strong_count() > 0);
            let live = latest.len();
            latest.reserve(live);
        }
        latest.insert(key, Arc::downgrade(statement));
        statement.clone()
    }

    /// Whether a server has accepted this definition in a session like this one.
    pub(super) fn knows(&self, definition: &[u8], settings: &Vars, parameters: &Vars) -> bool {
        let latest = self.latest.lock();
        let key = latest.hasher().hash_one((definition, &Frozen::new(Some(settings), parameters)));
        latest.get(&key).is_some_and(|statement| statement.strong_count() > 0)
    }
}

fn limit_error(message: String) -> Report {
    Report::error(sqlstate::PROGRAM_LIMIT_EXCEEDED, message)
        .with_hint("Close or DEALLOCATE the statements that are no longer needed.")
}

/// A statement under one client's name for it.
#[derive(Debug)]
pub struct Entry {
    pub statement: Held,
    pub judged: Judged,
    /// False if it lives on one backend, under the client's own name.
    pub carried: bool,
}

impl Entry {
    /// Reads the text again if the catalog has changed since.
    #[inline]
    pub fn refresh(&mut self, cx: &Context<'_>) {
        if !cx.catalog.trusts(self.judged.version)
            && cx.snapshot().version != self.judged.version
            && !self.statement.definition.is_empty()
        {
            self.judged = Judged::new(self.statement.text(), self.statement.dialect, cx);
        }
    }
}

#[derive(Debug, Default)]
pub struct Statements {
    unnamed: Option<Entry>,
    named: HashMap<Box<[u8]>, Entry>,
    bytes: usize,
}

impl Statements {
    #[inline]
    pub fn get(&mut self, name: &[u8]) -> Option<&mut Entry> {
        if name.is_empty() { self.unnamed.as_mut() } else { self.named.get_mut(name) }
    }

    #[inline]
    pub fn set(&mut self, name: Box<[u8]>, entry: Option<Entry>) {
        if name.is_empty() {
            return self.unnamed = entry;
        }
        let cost = |entry: &Option<Entry>| entry.as_ref().map_or(0, |entry| entry.statement.cost());
        self.bytes += cost(&entry);
        self.bytes -= cost(&match entry {
            Some(entry) => self.named.insert(name, entry),
            None => self.named.remove(&name),
        });
    }

    pub fn retain_named(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.named.retain(|_, entry| keep(entry));
        self.named.shrink_to_fit();
        self.bytes = self.named.values().map(|entry| entry.statement.cost()).sum();
    }

    pub fn named_count(&self) -> usize {
        self.named.len()
    }

    pub fn name_of(&self, statement: &Arc<Statement>) -> Option<&[u8]> {
        self.named.iter().find_map(|(name, entry)| Arc::ptr_eq(&entry.statement, statement).then_some(&**name))
    }

    /// `pending` statements are on their way, and not yet counted here.
    pub fn check_room(&self, pending: usize, max_count: usize) -> Result<(), Report> {
        if self.named.len() + pending >= max_count {
            return Err(limit_error(format!(
                "this session has max_client_prepared_statements ({max_count}) prepared statements"
            )));
        }
        if self.bytes > MAX_CLIENT_BYTES {
            return Err(limit_error(format!(
                "this session's prepared statements are over {} MiB",
                MAX_CLIENT_BYTES >> 20
            )));
        }
        Ok(())
    }
}
