//! What a client has run since its backend last settled. In a pipeline that can be several transactions.

use super::Residue;
use super::lone_begin::LoneBegin;
use crate::catalog::Definition;
use crate::session::client::Judged;
use crate::session::prepared::Stamp;
use crate::session::settings::Assignments;
use crate::session::task::Task;
use crate::sql::Effects;

/// More portals than this that are bound and not executed are left to a probe.
const MAX_BOUND: usize = 64;

/// A portal that must be watched when it is executed.
#[derive(Debug)]
pub struct Bound {
    pub portal: Box<[u8]>,
    pub effects: Effects,
    pub task: Box<Task>,
    /// Statements that give start-up values back afterwards.
    pub restorations: Vec<Assignments>,
}

/// What is left to do about a transaction that is over.
pub struct Ended {
    pub effects: Effects,
    pub version: u64,
    pub first_parse: Option<Stamp>,
    pub has_unexecuted_portals: bool,
    pub lent: Vec<Box<[u8]>>,
    /// The catalog may be read again once this is dropped.
    pub definition: Option<Definition>,
}

#[derive(Debug, Default)]
pub struct Transaction {
    effects: Effects,
    /// The oldest catalog snapshot that any of it was judged by. `None` if nothing ran.
    version: Option<u64>,
    lone_begin: LoneBegin,
    bound: Vec<Bound>,
    /// The client's statements that are prepared under its own names, for SQL to use.
    lent: Vec<Box<[u8]>>,
    definition: Option<Definition>,
    first_parse: Option<Stamp>,
}

impl Transaction {
    /// For every statement. `is_outside` says that the server is in no transaction.
    #[inline]
    pub fn record(&mut self, judged: &Judged, text: &[u8], is_outside: bool) {
        self.lone_begin.note_statement(judged.verdict.effects, (is_outside && self.is_settled()).then_some(text));
        self.effects |= judged.verdict.effects;
        self.version = Some(self.version.map_or(judged.version, |version| version.min(judged.version)));
    }

    /// For effects that only a statement's parameters show.
    pub fn add(&mut self, effects: Effects) {
        self.effects |= effects;
    }

    #[inline]
    pub fn ran(&self, any: Effects) -> bool {
        self.effects.intersects(any)
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.version.is_none()
    }

    #[inline]
    pub fn end(&mut self) -> Option<Ended> {
        let first_parse = self.first_parse.take();
        let version = self.version.take()?;
        let has_unexecuted_portals = !self.bound.is_empty();
        self.bound.clear();
        Some(Ended {
            effects: std::mem::take(&mut self.effects),
            version,
            first_parse,
            has_unexecuted_portals,
            lent: std::mem::take(&mut self.lent),
            definition: self.definition.take(),
        })
    }

    /// The last statement has been sent to run.
    #[inline]
    pub fn note_run(&mut self) {
        self.lone_begin.note_run();
    }

    /// The BEGIN that is all that has run.
    pub fn lone_begin(&self) -> Option<&str> {
        self.lone_begin.text()
    }

    /// A BEGIN that has failed, or was another client's, must not be run again.
    pub fn forget_begin(&mut self) {
        self.lone_begin.forget();
    }

    pub fn note_definition(&mut self, begin: impl FnOnce() -> Definition) {
        self.definition.get_or_insert_with(begin);
    }

    pub fn note_parse(&mut self, stamp: Stamp) {
        self.first_parse.get_or_insert(stamp);
    }

    pub fn note_lent(&mut self, name: &[u8], version: u64) {
        self.version.get_or_insert(version);
        if !self.lent.iter().any(|lent| **lent == *name) {
            self.lent.push(name.into());
        }
    }

    pub fn has_lent(&self) -> bool {
        !self.lent.is_empty()
    }

    /// The server has dropped this statement, or all of them.
    pub fn note_deallocated(&mut self, name: Option<&[u8]>) {
        self.lent.retain(|lent| name.is_some_and(|name| **lent != *name));
    }

    pub fn bind(&mut self, bound: Bound, residue: &mut Residue) {
        if self.bound.len() >= MAX_BOUND {
            self.bound.clear();
            residue.doubt(Effects::PROBED);
        }
        self.bound.push(bound);
    }

    #[inline]
    pub fn take_portal(&mut self, portal: &[u8]) -> Option<Bound> {
        let index = self.bound.iter().position(|bound| *bound.portal == *portal)?;
        Some(self.bound.swap_remove(index))
    }

    /// A result is counted only if its Execute follows its Bind: after anything else, the name
    /// could stand for another portal.
    #[inline]
    pub fn stop_counting_portals(&mut self, residue: &mut Residue) {
        for bound in &mut self.bound {
            bound.task.stop_counting(residue);
        }
    }
}
