//! Ends one client, or the holders of one lock.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;

use super::{list, refusal};
use crate::admin::views::{self, LockRow};
use crate::pool::{BackendInfo, BackendState, Database, Order, Pooler};
use crate::sql::Key;
use crate::wire::{Report, sqlstate};

const POLL: Duration = Duration::from_millis(5);
/// How long KILL_LOCK waits for the backends to let go, once their clients have been told.
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

async fn until(is_done: impl Fn() -> bool) {
    while !is_done() {
        tokio::time::sleep(POLL).await;
    }
}

pub async fn client(pooler: &Pooler, id: u64) -> Result<(), Report> {
    let client = pooler.client(id).ok_or_else(|| {
        let ids = list(pooler.clients().iter().map(|client| client.id));
        refusal(format!("client not found: {id}; the ids are: {ids}"))
    })?;
    client.kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, "terminating connection due to administrator command"));
    until(|| pooler.client_by_key(client.key).is_none()).await;
    Ok(())
}

pub async fn lock(pooler: &Arc<Pooler>, database: &Arc<Database>, key: &str, out: &mut BytesMut) -> Result<(), Report> {
    let locks = views::locks(pooler, Some(database)).await;
    let held = locks.rows.iter().filter(|row| row.is_held);
    let unknown = |problem: String| {
        let mut keys: Vec<Key> = held.clone().filter_map(|row| row.key).collect();
        keys.dedup();
        let keys = list(keys.iter().map(|key| format!("'{key}'")));
        refusal(format!("{problem}; the keys held in {} are: {keys}", database.name))
    };
    let key: Key = key
        .parse()
        .map_err(|_| unknown(format!("invalid key '{key}': write one as -5 or 9000000000, or two as -1,2")))?;
    let (ours, outside): (Vec<&LockRow>, Vec<_>) =
        held.clone().filter(|row| row.key == Some(key)).partition(|row| row.backend_id.is_some());
    let outside = (!outside.is_empty()).then(|| {
        let pids =
            list(outside.iter().map(|row| row.pid.map_or("a prepared transaction".into(), |pid| format!("pid {pid}"))));
        format!("lock {key} is held outside this proxy, by {pids}; pg_terminate_backend() on the server ends a backend")
    });
    if ours.is_empty() {
        return Err(match (outside, locks.unseen.first()) {
            (Some(message), _) => refusal(message),
            (None, Some(unseen)) => Report::error(sqlstate::CONNECTION_FAILURE, unseen.to_string()),
            (None, None) => unknown(format!("nobody holds lock {key}")),
        });
    }
    let holders: Vec<(u64, u64)> = ours.iter().filter_map(|row| row.client_id.zip(row.backend_id)).collect();
    let report = Report::fatal(
        sqlstate::ADMIN_SHUTDOWN,
        format!("terminating connection because an administrator ended its hold on advisory lock {key}"),
    );
    for client in pooler.clients() {
        if let Some(&(_, backend)) = holders.iter().find(|(id, _)| *id == client.id) {
            client.order(Order::Kill { report: report.clone(), holder_of: Some(backend) });
        }
    }
    // A backend is scrubbed or closed only once its client is gone, so this waits for both.
    let still_holds = |info: &Arc<BackendInfo>| {
        info.state() != BackendState::Idle
            && info.last_client().is_some_and(|client| holders.contains(&(client, info.id)))
    };
    let released = until(|| !pooler.pools().iter().any(|pool| pool.backends().iter().any(still_holds)));
    let late = tokio::time::timeout(RELEASE_PATIENCE, released).await.err();
    let late = late.map(|_| format!("the holders have been told, and the server has not yet released lock {key}"));
    let unseen = locks.unseen.iter().map(ToString::to_string);
    for message in outside.into_iter().chain(late).chain(unseen) {
        Report::notice(message).put(out);
    }
    Ok(())
}
