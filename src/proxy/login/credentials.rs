//! Finds a user's stored password: on file, or by `auth_query`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_util::task::AbortOnDropHandle;

use crate::auth::Credential;
use crate::backend::QueryError;
use crate::config::{AuthType, DatabaseEntry};
use crate::pool::{CONSOLE, Pool, Pooler};
use crate::setup::Setup;
use crate::wire::{Report, sqlstate};

#[derive(Debug, Clone)]
pub enum Account {
    OnFile(Credential),
    /// The server has the user. It has no password if that is NULL or has expired.
    OnServer(Option<Credential>),
    Unknown {
        was_queried: bool,
    },
}

impl Account {
    pub fn credential(&self) -> Option<&Credential> {
        match self {
            Account::OnFile(credential) => Some(credential),
            Account::OnServer(credential) => credential.as_ref(),
            Account::Unknown { .. } => None,
        }
    }
}

/// The details are for the operator, since the client has not proved who it is.
fn config_error(problem: String) -> Report {
    tracing::error!("auth_query: {problem}");
    Report::protocol("bouncer config error: auth_query could not be run; see lockkeeper's log")
}

/// `database` is `None` for the console.
pub async fn find(pooler: &Arc<Pooler>, setup: &Setup, database: Option<&str>, user: &str) -> Result<Account, Report> {
    if let Some(credential) = setup.credentials.get(user) {
        return Ok(Account::OnFile(credential.clone()));
    }
    let (settings, console) = (setup.settings(), DatabaseEntry::default());
    let entry = database.map_or(Some(&console), |name| setup.config.database(name));
    let Some((entry, auth_user)) =
        entry.and_then(|entry| Some((entry, entry.auth_user.as_ref().or(settings.auth_user.as_ref())?)))
    else {
        return Ok(Account::Unknown { was_queried: false });
    };
    let name = entry.auth_dbname.as_deref().or(settings.auth_dbname.as_deref()).or(database).unwrap_or(CONSOLE);
    if name == CONSOLE {
        return Err(config_error(format!("cannot use the reserved \"{CONSOLE}\" database as an auth_dbname")));
    }
    let pool = pooler.database(name).and_then(|database| database.pool(auth_user));
    let pool = pool.ok_or_else(|| config_error(format!("authentication database \"{name}\" is not configured")))?;
    if pool.database.is_disabled.load(Ordering::Relaxed) {
        return Err(Report::fatal(
            sqlstate::CANNOT_CONNECT_NOW,
            format!("authentication database \"{name}\" is disabled"),
        ));
    }
    let sql = entry.auth_query.as_ref().unwrap_or(&settings.auth_query);
    let asking = AbortOnDropHandle::new(pooler.threads.spawn(ask(pool, sql.clone(), user.into())));
    asking.await.map_err(|error| config_error(error.to_string()))?
}

async fn ask(pool: Arc<Pool>, sql: String, user: String) -> Result<Account, Report> {
    let mut lease = pool.borrow(None).await?;
    let (mut account, mut columns) = (Account::Unknown { was_queried: true }, 2);
    let query = async {
        // No client's role or search_path may decide who logs in.
        let settings = pool.defaults().map(|defaults| defaults.origin.settings.clone()).unwrap_or_default();
        if *lease.backend.link.settings() != settings {
            lease.backend.replay(&settings).await?;
        }
        let on_row = |row: &[&[u8]]| match *row {
            [b"", _] => {}
            [_, password] => account = Account::OnServer((!password.is_empty()).then(|| Credential::parse(password))),
            _ => columns = row.len(),
        };
        lease.backend.query_with(&sql, user.as_bytes(), on_row).await
    };
    let result: Result<(), QueryError> = query.await;
    lease.give_back();
    result.map_err(|error| config_error(error.to_string()))?;
    if columns == 2 {
        Ok(account)
    } else {
        Err(config_error(format!("it must return a name and a password, and it returned {columns} columns")))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Look,
    /// Also `KILL_LOCK` and `KILL_CLIENT`.
    EndHolders,
    Act,
}

pub fn console_rights(setup: &Setup, user: &str) -> Option<Rights> {
    let (settings, is_user) = (setup.settings(), |name: &String| name == user);
    if settings.admin_users.iter().any(is_user) {
        Some(Rights::Act)
    } else if setup.config.url_user() == Some(user) {
        Some(Rights::EndHolders)
    } else {
        (settings.stats_users.iter().any(is_user) || settings.auth_type == AuthType::Any).then_some(Rights::Look)
    }
}

/// For the web page, where a password is the only proof, unless `auth_type` asks for none.
pub async fn check_console_password(pooler: &Arc<Pooler>, user: &str, password: &[u8]) -> bool {
    let setup = pooler.setup();
    if console_rights(&setup, user).is_none() {
        return false;
    }
    let account = find(pooler, &setup, None, user).await.ok();
    matches!(setup.settings().auth_type, AuthType::Trust | AuthType::Any)
        || account
            .as_ref()
            .and_then(Account::credential)
            .is_some_and(|credential| credential.check_password(user, password))
}
