//! The commands that change something: their checks, and then the proxy's own controls.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::BytesMut;

use super::command::Action;
use super::{kill, known_database, refusal};
use crate::auth::CONSOLE;
use crate::pool::{Database, Pooler};
use crate::proxy::{Errand, Proxy};
use crate::wire::{Report, sqlstate};

const CONFIG_FILE_ERROR: &str = "F0000";

/// Notices go to `out`.
pub async fn run(proxy: &Proxy, action: &Action, out: &mut BytesMut) -> Result<(), Report> {
    let pooler = &proxy.pooler;
    let scope = |name: &Option<String>| name.as_deref().map(|name| database(pooler, name)).transpose();
    match action {
        Action::Set { key, value } => {
            let pending = proxy.set(key, value).map_err(|error| refusal(format!("SET failed: {error}")))?;
            if let Some(reason) = pending {
                Report::notice(reason).put(out);
            }
        }
        Action::Reload => proxy.reload().map_err(|error| {
            Report::error(CONFIG_FILE_ERROR, format!("RELOAD failed, see logs for additional details: {error}"))
                .with_hint("The running settings stay.")
        })?,
        Action::Upgrade => {
            let (done, is_done) = tokio::sync::oneshot::channel();
            _ = proxy.errands.send(Errand::Upgrade(done));
            if let Ok(Err(error)) = is_done.await {
                return Err(refusal(format!("UPGRADE failed: {error}")).with_hint("This process goes on serving."));
            }
        }
        Action::Pause(_) | Action::Kill(_) if pooler.is_paused.load(Ordering::Relaxed) && !has_backends(pooler) => {
            return Err(refusal("already suspended/paused"));
        }
        Action::Pause(name) => {
            if !proxy.pause(scope(name)?.as_ref()).await {
                return Err(Report::error(sqlstate::QUERY_CANCELED, "a RESUME came before the pause was complete"));
            }
        }
        Action::Resume(name) => resume(proxy, scope(name)?.as_ref())?,
        Action::Disable(name) => database(pooler, name)?.is_disabled.store(true, Ordering::Relaxed),
        Action::Enable(name) => database(pooler, name)?.is_disabled.store(false, Ordering::Relaxed),
        Action::Reconnect(name) => proxy.reconnect(scope(name)?.as_ref()),
        Action::WaitClose(name) => proxy.wait_close(scope(name)?.as_ref()).await,
        Action::Kill(name) => proxy.kill(scope(name)?.as_ref()).await,
        Action::KillClient(id) => kill::client(pooler, *id).await?,
        Action::KillLock { database, key } => kill::lock(pooler, &known_database(pooler, database)?, key, out).await?,
        Action::Shutdown(how) => proxy.shut_down(*how),
    }
    Ok(())
}

/// Also one that the `*` entry would serve, so that it can be paused before its first client.
fn database(pooler: &Arc<Pooler>, name: &str) -> Result<Arc<Database>, Report> {
    known_database(pooler, name).or_else(|error| pooler.database(name).filter(|_| name != CONSOLE).ok_or(error))
}

/// While a pause still waits for some, another PAUSE joins the wait and a KILL ends it.
fn has_backends(pooler: &Pooler) -> bool {
    pooler.connection_count(None) > 0
}

fn resume(proxy: &Proxy, database: Option<&Arc<Database>>) -> Result<(), Report> {
    let pooler = &proxy.pooler;
    let is_paused = |database: &Arc<Database>| database.is_paused.load(Ordering::Relaxed);
    match database {
        _ if pooler.shutdown().is_some() => Err(refusal("pooler is shutting down")),
        Some(database) if !is_paused(database) => Err(refusal(format!("database {} is not paused", database.name))),
        None if !pooler.is_paused.load(Ordering::Relaxed) && !pooler.databases().iter().any(is_paused) => {
            Err(refusal("pooler is not paused/suspended"))
        }
        _ => {
            proxy.resume(database);
            Ok(())
        }
    }
}
