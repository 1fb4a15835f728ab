//! The old process's side: it sends each client as that comes to rest, and owns it until the new process confirms.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;

use super::census::Reported;
use super::channel::{Channel, Letter, PATIENCE, unexpected};
use super::relatives::{self, Outbox, Relatives};
use super::tunnels::Tunnels;
use crate::clock::Moment;
use crate::pool::{Client, ClientState, Lease, LentListener, Order};
use crate::proxy::{Mover, Proxy, set_exit};
use crate::saved::{Census, Message, Saver, Transfer};

/// Few, so that a client with a request never waits long behind idle ones.
pub const CLIENTS_AT_ONCE: usize = 100;
const MOST_UNCONFIRMED: usize = 3;
const PACE: Duration = Duration::from_millis(1);
/// How often it hands on idle backends and says what it still has.
const TICK: Duration = Duration::from_millis(5);
/// The same, once all that could move at once have.
const SLOW_TICK: Duration = Duration::from_millis(50);
/// And once only tunnels remain.
const IDLE_TICK: Duration = Duration::from_millis(500);

/// All that goes in one [`Transfer`].
#[derive(Default)]
struct Shipment {
    clients: Vec<Mover>,
    idle: Vec<Box<Lease>>,
    shared_listener: Option<LentListener>,
    tunnel_ends: Vec<OwnedFd>,
    sent: Moment,
}

/// Why [`Successor::serve`] has returned.
#[derive(PartialEq, Eq)]
pub enum Progress {
    /// All that could move at once have.
    Moved,
    /// This process has nothing left.
    Finished,
}

pub struct Successor {
    proxy: Arc<Proxy>,
    tunnels: Tunnels,
    channel: Channel,
    outbox: Outbox,
    letters: UnboundedReceiver<Letter>,
    exit: UnboundedReceiver<Mover>,
    saver: Saver,
    unconfirmed: VecDeque<Shipment>,
    /// By id. They move with their shared listener, once all that it feeds are here.
    listeners: HashMap<u64, Mover>,
    /// The last are woken first.
    to_wake: Vec<Arc<Client>>,
    rounds: usize,
    last_census: Option<Census>,
    was_empty: bool,
}

impl Shipment {
    fn save(&self, saver: &mut Saver) -> io::Result<Message> {
        let clients = self.clients.iter().map(|client| client.save(saver)).collect::<io::Result<_>>()?;
        let idle = self.idle.iter().map(|lease| lease.save(None, saver)).collect::<io::Result<_>>()?;
        let shared_listener = self.shared_listener.as_ref().map(|listener| listener.save(saver)).transpose()?;
        Ok(Message::Transfer(Box::new(Transfer { shared: saver.take_shared(), clients, idle, shared_listener })))
    }

    fn take_back(self, proxy: &Arc<Proxy>) {
        self.idle.into_iter().for_each(Lease::give_back);
        self.shared_listener.into_iter().for_each(LentListener::serve);
        for client in self.clients {
            client.serve(proxy);
        }
    }
}

impl Successor {
    /// Clients start to leave at once.
    pub fn new(channel: Channel, proxy: Arc<Proxy>, tunnels: Tunnels, relatives: &Relatives) -> Successor {
        let ((outbox, letters), (way_out, exit)) = (relatives.add(channel.peer().pid), unbounded_channel());
        set_exit(Some(way_out));
        Successor {
            proxy,
            tunnels,
            channel,
            outbox,
            letters,
            exit,
            saver: Saver::default(),
            unconfirmed: VecDeque::new(),
            listeners: HashMap::new(),
            to_wake: Vec::new(),
            rounds: 0,
            last_census: None,
            was_empty: false,
        }
    }

    pub fn pid(&self) -> u32 {
        self.channel.peer().pid
    }

    /// The first round leaves out parked clients, whose leaders must be there before them. The second has them.
    fn has_moved_all_it_can(&self) -> bool {
        self.rounds > 2
    }

    pub async fn serve(&mut self, reported: &mut Reported) -> io::Result<Progress> {
        let (had_moved, mut next_tick) = (self.has_moved_all_it_can(), Moment::now());
        loop {
            let (mut movers, has_room) = (Vec::new(), self.unconfirmed.len() < MOST_UNCONFIRMED);
            tokio::select! {
                biased;
                letter = self.channel.receive() => self.take(letter?)?,
                Some((message, descriptors)) = self.letters.recv() => self.channel.send(&message, &descriptors).await?,
                () = tokio::time::sleep_until(next_tick.instant().into()) => {
                    let pause = self.tick(reported).await?;
                    next_tick = Moment::now() + pause;
                    if self.has_moved_all_it_can() && !had_moved {
                        return Ok(Progress::Moved);
                    } else if self.has_finished() {
                        return Ok(Progress::Finished);
                    }
                }
                _ = self.exit.recv_many(&mut movers, CLIENTS_AT_ONCE), if has_room => self.ship_clients(movers).await?,
                () = sleep(PACE), if has_room && !self.to_wake.is_empty() => {
                    for client in self.to_wake.drain(self.to_wake.len().saturating_sub(CLIENTS_AT_ONCE)..).rev() {
                        client.order(Order::Settle);
                    }
                }
            }
        }
    }

    /// Whatever was not confirmed is served here again.
    pub async fn give_up(mut self) {
        self.channel.revoke();
        while let Ok(letter) = self.channel.receive().await {
            _ = self.take(letter);
        }
        set_exit(None);
        let mut clients: Vec<_> = self.listeners.into_values().collect();
        clients.extend(std::iter::from_fn(|| self.exit.try_recv().ok()));
        for shipment in self.unconfirmed.into_iter().chain([Shipment { clients, ..Shipment::default() }]) {
            shipment.take_back(&self.proxy);
        }
        self.proxy.pooler.refresh_clients();
    }

    fn take(&mut self, letter: Letter) -> io::Result<()> {
        match relatives::obey(letter, &self.proxy, &self.outbox) {
            None => Ok(()),
            Some((Message::Confirm, _)) => {
                let shipment = self.unconfirmed.pop_front().ok_or_else(unexpected)?;
                self.let_go(shipment);
                Ok(())
            }
            Some(_) => Err(unexpected()),
        }
    }

    fn let_go(&self, Shipment { clients, idle, shared_listener, tunnel_ends, .. }: Shipment) {
        for client in clients.iter().filter_map(Mover::client) {
            let (grant, orders) = client.take_mail().unwrap_or_default();
            grant.into_iter().flatten().for_each(|clean| clean.into_lease().give_back());
            for order in orders {
                relatives::pass_on(order, client, &self.outbox);
            }
        }
        let mut connections: Vec<_> = clients.into_iter().flat_map(Mover::into_connections).collect();
        connections.extend(idle.into_iter().map(Lease::into_connection));
        connections.extend(shared_listener.map(LentListener::into_connection));
        self.tunnels.open(connections.into_iter(), tunnel_ends, &self.proxy.pooler.threads);
    }

    async fn ship(&mut self, mut shipment: Shipment) -> io::Result<()> {
        let message = shipment.save(&mut self.saver);
        let descriptors = self.saver.take_descriptors();
        shipment.tunnel_ends = self.saver.take_tunnel_ends();
        shipment.sent = Moment::now();
        self.unconfirmed.push_back(shipment);
        self.channel.send(&message?, &descriptors).await
    }

    async fn ship_clients(&mut self, movers: Vec<Mover>) -> io::Result<()> {
        let mut clients = Vec::new();
        for mover in movers {
            match mover.client().filter(|client| client.subscription().is_some_and(|own| own.is_shared())) {
                Some(client) => _ = self.listeners.insert(client.id, mover),
                None => clients.push(mover),
            }
        }
        if clients.is_empty() { Ok(()) } else { self.ship(Shipment { clients, ..Shipment::default() }).await }
    }

    /// Returns the time until the next.
    async fn tick(&mut self, reported: &mut Reported) -> io::Result<Duration> {
        if self.unconfirmed.front().is_some_and(|oldest| Moment::now() > oldest.sent + PATIENCE) {
            return Err(io::Error::other(format!("it has confirmed nothing for {} s", PATIENCE.as_secs())));
        }
        self.ship_idle_backends().await?;
        self.ship_listeners().await?;
        let pooler = &self.proxy.pooler;
        if self.to_wake.is_empty() && self.exit.is_empty() && self.unconfirmed.is_empty() {
            self.to_wake = pooler.clients();
            self.to_wake.retain(|client| !self.listeners.contains_key(&client.id));
            self.to_wake.retain(|client| self.rounds > 0 || client.state() != ClientState::Parked);
            self.to_wake.sort_by_key(|client| client.state() != ClientState::Idle);
            self.rounds += 1;
        }
        let census = reported.census(pooler, self.has_moved_all_it_can(), self.tunnels.count());
        if self.last_census.as_ref() != Some(&census) {
            self.channel.send(&Message::Census(Box::new(census.clone())), &[]).await?;
            self.last_census = Some(census);
        }
        Ok(match self.has_moved_all_it_can() && self.listeners.is_empty() {
            true if self.tunnels.count() > 0 && self.has_only_tunnels() => IDLE_TICK,
            true if !self.has_only_tunnels() => SLOW_TICK,
            _ => TICK,
        })
    }

    async fn ship_idle_backends(&mut self) -> io::Result<()> {
        let mut idle = Vec::new();
        for mut lease in self.proxy.pooler.pools().iter().flat_map(|pool| pool.take_idle()) {
            match lease.fault().or(lease.info.tls.is_some().then_some("the new process opens its own")) {
                Some(reason) => lease.close(reason),
                None => {
                    lease.backend.connection.unwatch();
                    idle.push(lease);
                }
            }
        }
        if idle.is_empty() { Ok(()) } else { self.ship(Shipment { idle, ..Shipment::default() }).await }
    }

    async fn ship_listeners(&mut self) -> io::Result<()> {
        let has_ended = |client: &Arc<Client>| client.subscription().is_none_or(|own| !own.depends_on_listener());
        for (_, ended) in self.listeners.extract_if(|_, mover| mover.client().is_none_or(has_ended)) {
            ended.serve(&self.proxy);
        }
        for listener in self.proxy.pooler.databases().iter().flat_map(|database| database.listeners.all()) {
            let are_all_here = || listener.dependents().iter().all(|id| self.listeners.contains_key(id));
            if !are_all_here() {
                continue;
            }
            let Ok(Ok(lent)) = tokio::time::timeout(SLOW_TICK, listener.lend()).await else { continue };
            if !are_all_here() {
                lent.serve();
                continue;
            }
            let clients = listener.dependents().iter().filter_map(|id| self.listeners.remove(id)).collect();
            self.ship(Shipment { clients, shared_listener: Some(lent), ..Shipment::default() }).await?;
        }
        Ok(())
    }

    fn has_only_tunnels(&self) -> bool {
        let pooler = &self.proxy.pooler;
        self.proxy.unfinished_logins() + pooler.client_count() + pooler.connection_count(None) == 0
    }

    /// It must have been so at the last look too, since a login passes from one count to another.
    fn has_finished(&mut self) -> bool {
        let is_empty = self.has_moved_all_it_can() && self.has_only_tunnels() && self.tunnels.count() == 0;
        std::mem::replace(&mut self.was_empty, is_empty) && is_empty && self.letters.is_empty()
    }
}
