//! Looks a user up on the server.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_util::task::AbortOnDropHandle;

use super::databases;
use crate::auth::{AuthQuery, CONSOLE, Credential, Role};
use crate::backend::QueryError;
use crate::pool::{Loan, Pool, Pooler};
use crate::session::StartupProfile;
use crate::setup::Setup;
use crate::wire::{Report, sqlstate};

/// Undoes, for one transaction, what a database's owner can set for every session. The rest of the
/// `search_path` stays, since an operator's query may name a routine there.
const PRELUDE: &str = "SELECT pg_catalog.set_config('role', 'none', true), \
    pg_catalog.set_config('client_encoding', 'SQL_ASCII', true), \
    pg_catalog.set_config('search_path', pg_catalog.concat(pg_catalog.rtrim(\
        pg_catalog.concat('pg_catalog,', pg_catalog.current_setting('search_path')), ', '), ',pg_temp'), true)";

/// The details are for the operator, since the client has not proved who it is.
fn config_error(problem: String) -> Report {
    tracing::error!("auth_query: {problem}");
    Report::protocol("bouncer config error: auth_query could not be run; see lockkeeper's log")
}

pub async fn run(pooler: &Arc<Pooler>, setup: &Setup, query: AuthQuery) -> Result<Option<Role>, Report> {
    let name = &query.database;
    if name == CONSOLE {
        return Err(config_error(format!("cannot use the reserved \"{CONSOLE}\" database as an auth_dbname")));
    }
    let pool = databases::find(pooler, setup, name)?.and_then(|database| database.pool(&query.auth_user));
    let pool = pool.ok_or_else(|| config_error(format!("authentication database \"{name}\" is not configured")))?;
    if pool.database.is_disabled.load(Ordering::Relaxed) {
        return Err(Report::fatal(
            sqlstate::CANNOT_CONNECT_NOW,
            format!("authentication database \"{name}\" is disabled"),
        ));
    }
    let asking = AbortOnDropHandle::new(pooler.threads.spawn(ask(pool, query)));
    asking.await.map_err(|error| config_error(error.to_string()))?
}

async fn ask(pool: Arc<Pool>, query: AuthQuery) -> Result<Option<Role>, Report> {
    let mut lease = Loan::in_line(&pool, StartupProfile::Plain).await?;
    let (mut role, mut columns, mut is_prelude) = (None, 2, true);
    let exchange = async {
        lease.reset_settings().await?;
        let on_row = |row: &[&[u8]]| match *row {
            _ if is_prelude => is_prelude = false,
            [b"", _] => {}
            [name, b""] => role = Some(Role { name: name.into(), password: None }),
            [name, password] => role = Some(Role { name: name.into(), password: Some(Credential::parse(password)) }),
            _ => columns = row.len(),
        };
        lease.backend.query_with(&[(PRELUDE, &[]), (&query.sql, &[query.user.as_bytes()])], on_row).await
    };
    let result: Result<(), QueryError> = exchange.await;
    result.map_err(|error| config_error(error.to_string()))?;
    if columns == 2 {
        Ok(role)
    } else {
        Err(config_error(format!("it must return a name and a password, and it returned {columns} columns")))
    }
}
