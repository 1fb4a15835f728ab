//! One real database. Its catalog and its locks are the same whatever name and user lead to it.

use std::sync::Arc;

use super::catalog_refresh::Schedule;
use super::parking::Parking;
use crate::catalog::Catalog;
use crate::session::LockNames;

#[derive(Default)]
pub struct ServerDatabase {
    pub dbname: String,
    pub catalog: Arc<Catalog>,
    pub lock_names: Arc<LockNames>,
    pub parking: Arc<Parking>,
    pub(super) schedule: Schedule,
}
