//! When a database's locks move to another server: its old holders and listeners hear first.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::home::{Change, Home};
use crate::clock::Moment;
use crate::pool::{BackendInfo, Client, Database, Order, stray};
use crate::wire::{Report, sqlstate};

/// Another instance may need this long to notice what this one has, and to tell its own holders.
const NOTICE_TIME: Duration = Duration::from_secs(2);

/// What one client is told about its backend's server.
pub struct Deposal {
    pub backend: u64,
    pub report: Report,
    pub abandons_server: bool,
    /// For a client that loses nothing, and stays.
    pub spared: oneshot::Sender<()>,
}

/// No lock call of a database's is sent while it has one of these.
pub struct Fence(Arc<Database>);

impl Fence {
    pub fn new(database: &Arc<Database>) -> Fence {
        database.route.fences.fetch_add(1, Ordering::SeqCst);
        Fence(database.clone())
    }

    /// For a process that may have started during a change.
    pub fn lift_once_others_know(self) {
        self.0.pooler.threads.clone().spawn(async move {
            tokio::time::sleep(NOTICE_TIME).await;
            drop(self);
        });
    }

    /// `deposed` are the backends on the `old` home.
    pub(super) fn lift_after(
        self,
        deposed: Vec<Arc<BackendInfo>>,
        old: Home,
        change: Change,
        cause: &str,
    ) -> JoinHandle<()> {
        let (database, began) = (self.0.clone(), Moment::now());
        let message = format!("terminating connection because its database has changed servers: {cause}");
        let report = Report::fatal(sqlstate::ADMIN_SHUTDOWN, message)
            .with_hint("Its advisory locks and its LISTENs are gone, and a transaction that was open may be lost.");
        let mut clients = database.pooler.clients();
        clients.retain(|client| Arc::ptr_eq(&client.database, &database));
        let mut ended: Vec<Arc<Client>> =
            clients.iter().filter(|client| client.subscription().is_some()).cloned().collect();
        for listener in &ended {
            listener.kill(report.clone());
        }
        let mut told = Vec::new();
        for info in deposed {
            let Some(index) = info.client().and_then(|id| clients.binary_search_by_key(&id, |client| client.id).ok())
            else {
                continue;
            };
            let (spared, is_spared) = oneshot::channel();
            clients[index].order(Order::Depose(Box::new(Deposal {
                backend: info.id,
                report: report.clone(),
                abandons_server: change.abandons_server(),
                spared,
            })));
            told.push((clients[index].clone(), is_spared));
        }
        database.pooler.threads.clone().spawn(async move {
            for (client, is_spared) in told {
                if is_spared.await.is_err() {
                    ended.push(client);
                }
            }
            stray::await_farewells(&ended).await;
            let may_have_holders = match change {
                Change::Restart => false,
                // Another entry that leads there learns of the reload in its own time.
                Change::Reload => database.pooler.backends_beside(&database).iter().any(|info| old.has(info)),
                Change::Failover | Change::ToPeer => true,
            };
            if may_have_holders {
                database.pooler.threads.sleep_until(began + NOTICE_TIME).await;
            }
            drop(self);
        })
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.0.route.fences.fetch_sub(1, Ordering::SeqCst);
    }
}
