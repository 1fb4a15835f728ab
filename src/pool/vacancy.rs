//! Keeps idle backends out of the way of a statement that needs a database to have no sessions:
//! DROP DATABASE, ALTER DATABASE with RENAME or SET TABLESPACE, and CREATE DATABASE from a template.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Lease;
use super::vacating::Vacating;
use crate::clock::Moment;

/// Keep it until the statement's transaction has ended, and drop it before the client hears of that, since
/// the client may log in at once. Its drop locks the databases and the accounts.
pub struct Vacancy {
    vacating: Arc<Vacating>,
    end: Option<oneshot::Sender<Moment>>,
}

/// For a statement about `dbname` that a client is sending on the backend `from`. The server waits five
/// seconds for other sessions to end, so the statement need not wait for this.
pub fn vacate(from: &Lease, dbname: &[u8]) -> Vacancy {
    let (vacating, (end, ended)) = (Arc::new(Vacating::new(from, dbname)), oneshot::channel());
    from.pool().database.pooler.threads.spawn(vacating.clone().run(ended));
    Vacancy { vacating, end: Some(end) }
}

impl Drop for Vacancy {
    fn drop(&mut self) {
        self.vacating.finish();
        if let Some(end) = self.end.take() {
            _ = end.send(Moment::now());
        }
    }
}
