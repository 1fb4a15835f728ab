//! Each database's hosts, as they last answered.

use crate::auth::CONSOLE;
use crate::pool::{HostReport, Pooler};

#[derive(Debug, Clone)]
pub struct HostRow {
    pub database: String,
    pub host: HostReport,
}

pub fn hosts(pooler: &Pooler) -> Vec<HostRow> {
    let databases =
        pooler.databases().into_iter().filter(|database| database.name != CONSOLE && !database.is_removed());
    let rows = databases.flat_map(|database| {
        database.route.reports().into_iter().map(move |host| HostRow { database: database.name.clone(), host })
    });
    rows.collect()
}
