//! The new process's side: it takes what an old one sends, and stands in for what that one still has.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::channel::{Channel, Letter, unexpected};
use super::relatives::{self, Outbox, Relatives};
use crate::pool::{Lease, LentListener, Plan, Registered, RemoteBackend};
use crate::proxy::{Expected, Mover, OldProcess, Proxy};
use crate::saved::{self, Census, Loader, Message, Transfer};
use crate::wire::{Report, sqlstate};

/// It is listed and counted here, and a task passes its orders on.
struct RemoteClient {
    client: Registered,
    _orders: AbortOnDropHandle<()>,
}

pub struct Predecessor {
    proxy: Arc<Proxy>,
    channel: Channel,
    outbox: Outbox,
    letters: UnboundedReceiver<Letter>,
    loader: Loader,
    clients: HashMap<u64, RemoteClient>,
    backends: HashMap<u64, RemoteBackend>,
    /// The ids of the clients and backends that have come. It lists each until it has read the confirmation.
    arrived: HashSet<u64>,
    /// Told once all have come that could at once. The other process then keeps its listeners no longer.
    arrival: Option<oneshot::Sender<()>>,
}

impl Predecessor {
    pub fn new(channel: Channel, proxy: Arc<Proxy>, relatives: &Relatives) -> Predecessor {
        let (outbox, letters) = relatives.add(channel.peer().pid);
        let (loader, clients, backends, arrived, arrival) = Default::default();
        Predecessor { proxy, channel, outbox, letters, loader, clients, backends, arrived, arrival }
    }

    pub fn arrival(&mut self) -> oneshot::Receiver<()> {
        let (arrival, has_arrived) = oneshot::channel();
        self.arrival = Some(arrival);
        has_arrived
    }

    /// Returns when the other process has gone, or has given this one up.
    pub async fn serve(mut self) {
        let error = loop {
            let step = tokio::select! {
                letter = self.channel.receive() => async { self.take(letter?).await }.await,
                Some((message, descriptors)) = self.letters.recv() => self.channel.send(&message, &descriptors).await,
            };
            if let Err(error) = step {
                break error;
            }
        };
        let pid = self.channel.peer().pid;
        if self.arrival.is_none() && self.clients.is_empty() {
            tracing::info!("the old process {pid} has finished");
        } else {
            tracing::warn!("the old process {pid} has not handed everything over: {error}");
        }
    }

    async fn take(&mut self, letter: Letter) -> io::Result<()> {
        match relatives::obey(letter, &self.proxy, &self.outbox) {
            None => {}
            Some((Message::Census(census), _)) => self.note_census(*census),
            Some((Message::Transfer(transfer), descriptors)) => {
                self.loader.set_descriptors(descriptors);
                self.take_transfer(*transfer).await?;
            }
            Some(_) => return Err(unexpected()),
        }
        Ok(())
    }

    fn expected_backend(&mut self, saved: &saved::Backend) -> Option<RemoteBackend> {
        self.arrived.insert(saved.info.id);
        self.backends.remove(&saved.info.id)
    }

    /// `None` if its database is gone.
    fn plan_of(&self, saved: &saved::Backend) -> Option<Arc<Plan>> {
        self.proxy.pooler.database(&saved.info.database)?.plan_as(&saved.info.user, &saved.info.user, None)
    }

    /// No socket is touched unless the confirmation has been written, since the other process may take them all back.
    async fn take_transfer(&mut self, transfer: Transfer) -> io::Result<()> {
        self.loader.add_shared(transfer.shared);
        let (mut clients, mut idle, mut shared_listener) = (Vec::new(), Vec::new(), None);
        for saved in transfer.idle {
            if let (remote, Some(plan)) = (self.expected_backend(&saved), self.plan_of(&saved)) {
                idle.push(Lease::load(saved, None, remote, &plan, &mut self.loader)?);
            }
        }
        if let Some(saved) = transfer.shared_listener
            && let (remote, Some(plan)) = (self.expected_backend(&saved.backend), self.plan_of(&saved.backend))
        {
            shared_listener = Some(LentListener::load(saved, remote, &plan, &mut self.loader)?);
        }
        for saved in transfer.clients {
            self.arrived.insert(saved.info.id);
            let backend = if let saved::Role::Relay(relay) = &saved.role { relay.backend.as_ref() } else { None };
            let expected = Expected {
                backend: backend.and_then(|(backend, _)| self.expected_backend(backend)),
                client: self.clients.remove(&saved.info.id).map(|remote| remote.client),
            };
            let mut mover = Mover::load(saved, expected, &self.proxy.pooler, &mut self.loader)?;
            if let (Mover::Relay(relay), Some(lent)) = (&mut mover, &shared_listener) {
                relay.join(lent.listener());
            }
            clients.push(mover);
        }
        self.loader.set_descriptors(vec![]);
        self.channel.send(&Message::Confirm, &[]).await?;
        idle.into_iter().for_each(Lease::enter_pool);
        shared_listener.into_iter().for_each(LentListener::serve);
        for client in clients {
            client.serve(&self.proxy);
        }
        Ok(())
    }

    pub fn note_census(&mut self, census: Census) {
        let (pooler, pid) = (self.proxy.pooler.clone(), self.channel.peer().pid);
        for counts in &census.counts {
            if let Some(database) = pooler.database(&counts.database) {
                database.add_saved(counts);
            }
        }
        pooler.events.add_saved(&census.event_counts, census.events);
        let mut before = std::mem::take(&mut self.backends);
        for saved in census.backends.into_iter().filter(|saved| !self.arrived.contains(&saved.id)) {
            if let Some(remote) = before.remove(&saved.id).or_else(|| RemoteBackend::new(&pooler, &saved)) {
                self.backends.entry(saved.id).insert_entry(remote).into_mut().update(saved, pid);
            }
        }
        if let Some(clients) = &census.clients {
            self.note_clients(clients);
        }
        let release = self.channel.peer().release.clone();
        let process =
            OldProcess { release, clients: census.clients.map_or(0, |clients| clients.len()), tunnels: census.tunnels };
        self.proxy.old_processes.lock().insert(pid, process);
    }

    fn note_clients(&mut self, remaining: &[saved::RemainingClient]) {
        let mut before = std::mem::take(&mut self.clients);
        for saved in remaining.iter().filter(|saved| !self.arrived.contains(&saved.info.id)) {
            let stand_in = || {
                let client = self.proxy.pooler.register_saved(&saved.info)?;
                let (own, outbox) = (Arc::clone(&client), self.outbox.clone());
                let orders = tokio::spawn(async move {
                    loop {
                        for order in own.orders().await {
                            relatives::pass_on(order, &own, &outbox);
                        }
                    }
                });
                Some(RemoteClient { client, _orders: AbortOnDropHandle::new(orders) })
            };
            if let Some(remote) = before.remove(&saved.info.id).or_else(stand_in) {
                remote.client.note_remaining(saved, self.channel.peer().pid);
                self.clients.insert(saved.info.id, remote);
            }
        }
        if let Some(arrival) = self.arrival.take() {
            self.proxy.pooler.expect_pids(HashSet::new());
            _ = arrival.send(());
        }
        let astray = self.backends.values().filter_map(RemoteBackend::client_on_old_home);
        for remote in astray.filter_map(|id| self.clients.get(&id)) {
            let message = "terminating connection because its database has changed servers";
            remote.client.kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, message));
        }
    }
}

impl Drop for Predecessor {
    fn drop(&mut self) {
        self.proxy.old_processes.lock().remove(&self.channel.peer().pid);
    }
}
