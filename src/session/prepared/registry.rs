//! The statements that the clients of one pool have in common.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::statement::Frozen;
use super::{MemoryBudget, Statement};
use crate::saved;
use crate::session::Vars;
use crate::sql::Dialect;
use crate::wire::Report;
use crate::wire::request::Parse;

/// An unnamed statement up to this size is not worth a shared counter.
const UNCOUNTED_LEN: usize = 4096;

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

    #[inline]
    pub(in crate::session) fn create(
        &self,
        parse: &Parse<'_>,
        text_len: usize,
        dialect: Dialect,
        is_private: bool,
    ) -> Result<Arc<Statement>, Report> {
        let is_counted = !parse.name.is_empty() || parse.definition.len() > UNCOUNTED_LEN;
        let statement = Statement::new(parse, text_len, dialect, is_private, is_counted.then(|| self.budget.clone()));
        if is_counted {
            self.budget.check_room(statement.cost())?;
        }
        Ok(Arc::new(statement))
    }

    pub(super) fn load(&self, saved: saved::Statement, dialect: Dialect) -> Arc<Statement> {
        self.share(&Arc::new(Statement::load(saved, dialect, &self.budget)))
    }

    /// The statement that clients already share, if it is the same in every way; or else this one.
    pub(super) fn share(&self, statement: &Arc<Statement>) -> Arc<Statement> {
        let Some(frozen) = statement.frozen() else { return statement.clone() };
        let mut latest = self.latest.lock();
        let key = latest.hasher().hash_one((statement.definition(), frozen));
        match latest.get(&key).and_then(Weak::upgrade) {
            Some(shared) if shared.can_stand_for(statement) => return shared,
            // A private one is listed only so that its text is known.
            Some(_) if statement.is_private() => return statement.clone(),
            _ => {}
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
    pub(in crate::session) fn knows(&self, definition: &[u8], settings: &Vars, parameters: &Vars) -> bool {
        let latest = self.latest.lock();
        let key = latest.hasher().hash_one((definition, &Frozen::new(settings, parameters)));
        latest.get(&key).is_some_and(|statement| statement.strong_count() > 0)
    }
}
