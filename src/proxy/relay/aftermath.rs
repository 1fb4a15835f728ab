//! What a client's statements mean for other clients, once its transaction is over.

use std::sync::Arc;

use crate::clock::Moment;
use crate::pool::{Lease, Pooler, Vacancy, vacate};

/// Drop it before the client hears of the end, since the client may log in again at once.
pub struct Aftermath {
    pooler: Arc<Pooler>,
    vacancies: Vec<Vacancy>,
    alters_defaults: bool,
}

impl Aftermath {
    pub fn new(lease: &Lease) -> Box<Aftermath> {
        Box::new(Aftermath { pooler: lease.pool().database.pooler.clone(), vacancies: vec![], alters_defaults: false })
    }

    pub fn vacate(&mut self, lease: &Lease, dbname: &[u8]) {
        self.vacancies.push(vacate(lease, dbname));
    }

    pub fn alter_defaults(&mut self) {
        self.alters_defaults = true;
    }
}

impl Drop for Aftermath {
    fn drop(&mut self) {
        if self.alters_defaults {
            self.pooler.defaults_altered.set(Moment::now());
        }
    }
}
