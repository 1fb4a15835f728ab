//! A statement under one client's name for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Statement;
use super::statement::{Held, literals};
use crate::saved::{self, Loader, Saver};
use crate::session::client::Judged;
use crate::session::{Context, Vars};
use crate::sql::Dialect;

/// Orders the Parses of named statements in the whole process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Stamp(u64);

impl Stamp {
    pub fn next() -> Stamp {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Stamp(LAST.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

#[derive(Debug)]
pub struct Entry {
    statement: Held,
    judged: Judged,
    /// False if it lives on one backend, under the client's own name.
    is_carried: bool,
    /// An older copy may have found other objects under the names in the text.
    parsed: Stamp,
    /// The session's count of changes when its text last meant what it did at the Parse.
    checked: Option<u32>,
}

impl Entry {
    #[inline]
    pub fn new(statement: Arc<Statement>, judged: Judged, is_carried: bool, parsed: Stamp) -> Entry {
        Entry { statement: Held::new(statement), judged, is_carried, parsed, checked: None }
    }

    /// The backend keeps it, and the proxy goes without its text.
    pub fn unseen() -> Entry {
        Entry::new(Arc::default(), Judged::unseen(), false, Stamp::default())
    }

    #[inline]
    pub fn statement(&self) -> &Arc<Statement> {
        &self.statement
    }

    #[inline]
    pub fn judged(&self) -> &Judged {
        &self.judged
    }

    #[inline]
    pub fn is_carried(&self) -> bool {
        self.is_carried
    }

    #[inline]
    pub fn parsed(&self) -> Stamp {
        self.parsed
    }

    pub(super) fn set_parsed(&mut self, stamp: Stamp) {
        self.parsed = stamp;
    }

    pub(super) fn set_statement(&mut self, equal: Arc<Statement>) {
        self.statement = Held::new(equal);
    }

    /// Reads the text again if the catalog has changed since.
    #[inline]
    pub fn refresh(&mut self, cx: &Context<'_>) {
        if !cx.catalog.trusts(self.judged.version)
            && cx.snapshot().version != self.judged.version
            && !self.statement.definition().is_empty()
        {
            self.judged = Judged::new(self.statement.text(), self.statement.dialect(), cx);
        }
    }

    /// Any use can make the server analyse a copy again. If others would then get another meaning, it is shared no more.
    #[inline]
    pub(super) fn check_sharing(&mut self, may_reinterpret: bool, changes: u32, settings: &Vars, parameters: &Vars) {
        if self.statement.is_private() {
            return;
        }
        let is_reinterpreted = self.checked.replace(changes) != Some(changes)
            && !self.statement.literal_changes(&literals(settings, parameters)).is_empty();
        if is_reinterpreted || may_reinterpret || self.judged.is_personal() {
            self.set_statement(Arc::new(self.statement.to_private()));
        }
    }
}

impl Entry {
    /// `dialect` is its session's, here and below.
    pub fn save(&self, dialect: Dialect, saver: &mut Saver) -> saved::Prepared {
        let statement = saver.share(self.statement(), |all| &mut all.statements, |_| self.statement.save(dialect));
        saved::Prepared { statement, is_carried: self.is_carried }
    }

    pub fn load(saved: saved::Prepared, dialect: Dialect, cx: &Context<'_>, loader: &mut Loader) -> io::Result<Entry> {
        let statement = loader.share(
            saved.statement,
            |all| &mut all.statements,
            |saved, _| Ok(cx.registry.load(saved, dialect)),
        )?;
        if statement.definition().is_empty() {
            return Ok(Entry::unseen());
        }
        let judged = Judged::new(statement.text(), statement.dialect(), cx);
        Ok(Entry::new(statement, judged, saved.is_carried, Stamp::next()))
    }
}
