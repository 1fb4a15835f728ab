//! The database for a name that a client chose. Under a `*` entry, each new name costs memory.

use std::sync::Arc;

use crate::auth::CONSOLE;
use crate::pool::{Database, Pooler};
use crate::setup::Setup;
use crate::wire::{Report, sqlstate};

/// `None` if the configuration has no such database.
pub fn find(pooler: &Arc<Pooler>, setup: &Setup, name: &str) -> Result<Option<Arc<Database>>, Report> {
    let is_automatic = |name: &str| name != CONSOLE && !setup.config.databases.contains_key(name);
    if is_automatic(name) && pooler.known_database(name).is_none() && setup.config.database(name).is_some() {
        let mut unused = pooler.databases();
        unused.retain(|database| is_automatic(&database.name) && !database.has_had_login());
        if unused.len() >= setup.settings().max_login_connections.max(1) {
            return Err(Report::fatal(
                sqlstate::TOO_MANY_CONNECTIONS,
                "too many databases have been asked for that nobody has logged in to (max_login_connections)",
            ));
        }
    }
    Ok(pooler.database(name))
}
