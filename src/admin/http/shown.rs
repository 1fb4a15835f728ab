//! Which databases and pools the metrics and the page show. A login that fails can bring either into
//! being, under a name of the client's choice.

use crate::auth::CONSOLE;
use crate::config::FALLBACK_DATABASE;
use crate::pool::{Database, Pool};
use crate::setup::Setup;

pub fn database(database: &Database, setup: &Setup) -> bool {
    database.name != CONSOLE && (is_named(database, setup) || database.has_had_login())
}

/// One that the configuration names is shown before any login if it fails, so that an alert can fire, or
/// if it is kept open.
pub fn pool(pool: &Pool, setup: &Setup) -> bool {
    if pool.database.has_had_login() && pool.greetings.has_met_server() {
        return true;
    }
    let (config, user) = (&setup.config, &pool.user.name);
    let Some(entry) = config.database(&pool.database.name).filter(|_| database(&pool.database, setup)) else {
        return false;
    };
    let is_user = |name: &Option<String>| name.as_ref() == Some(user);
    let is_user_named = [&entry.user, &entry.auth_user, &config.settings.auth_user].into_iter().any(is_user)
        || setup.credentials.contains_key(user)
        || config.users.contains_key(user);
    is_user_named && pool.outage().is_some() || is_user(&entry.user) && pool.config().limits.min_pool_size > 0
}

fn is_named(database: &Database, setup: &Setup) -> bool {
    database.name != FALLBACK_DATABASE && setup.config.databases.contains_key(&database.name)
}
