//! One real database. Its catalog and its locks are the same whatever name and user lead to it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Turn;
use super::gates::Gates;
use super::upkeep::Schedule;
use crate::catalog::Catalog;
use crate::session::LockNames;

#[derive(Debug, Default)]
pub struct ServerDatabase {
    pub dbname: String,
    pub catalog: Arc<Catalog>,
    pub lock_names: Arc<LockNames>,
    gates: Arc<Gates>,
    pub(super) schedule: Mutex<Schedule>,
    /// Held while the catalog is being read or checked.
    pub(super) upkeep: Arc<tokio::sync::Mutex<()>>,
}

impl ServerDatabase {
    pub(super) fn new(dbname: &str) -> ServerDatabase {
        ServerDatabase { dbname: dbname.into(), ..ServerDatabase::default() }
    }

    /// A place in the line of those who make the same blocking call.
    #[inline]
    pub fn join_call(&self, call: u64) -> Turn {
        self.gates.join(call)
    }
}
