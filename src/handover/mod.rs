//! Upgrades: a new process takes this one's sockets, clients and backends, or this one an older one's.

mod census;
mod channel;
mod launch;
mod predecessor;
mod relatives;
mod rendezvous;
mod successor;
mod takeover;
mod tunnels;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::broadcast;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::census::Reported;
use self::channel::{Channel, PATIENCE, unexpected, within};
use self::launch::Launcher;
use self::predecessor::Predecessor;
use self::relatives::Relatives;
pub use self::rendezvous::Rendezvous;
use self::successor::{Progress, Successor};
pub use self::takeover::Takeover;
pub use self::tunnels::Tunnels;
use crate::daemon::{self, Pidfile, State};
use crate::net::Listener;
use crate::pool::Fence;
use crate::proxy::{Accepting, Errand, Proxy, cancel};
use crate::saved::{Message, Offer, Saver};

/// A new process has this long from its first word until it is ready.
const READY_WITHIN: Duration = Duration::from_secs(10);
/// Between attempts to get the rendezvous from another process with the same configuration.
const TWIN_PAUSE: Duration = Duration::from_secs(1);

/// All that a process listens on.
#[derive(Default)]
pub struct Sockets {
    pub listeners: Vec<Listener>,
    pub http: Option<Listener>,
    pub rendezvous: Option<std::os::unix::net::UnixListener>,
}

pub struct Handover {
    proxy: Arc<Proxy>,
    rendezvous: Rendezvous,
    listener: Option<std::os::unix::net::UnixListener>,
    pidfile: Option<Pidfile>,
    relatives: Arc<Relatives>,
    predecessors: JoinSet<()>,
    /// Until the last of those has moved all that it can, it may take its listeners back.
    has_arrived: CancellationToken,
    upgrades: Arc<Upgrades>,
    tunnels: Tunnels,
}

struct Upgrades {
    launcher: Launcher,
    outcomes: broadcast::Sender<Result<(), String>>,
    /// Why this process cannot be taken over.
    obstacle: parking_lot::Mutex<Option<&'static str>>,
}

impl Upgrades {
    async fn run(&self) -> Result<(), String> {
        if let Some(obstacle) = *self.obstacle.lock() {
            return Err(obstacle.into());
        }
        self.launcher
            .upgrade(self.outcomes.subscribe())
            .await
            .inspect_err(|error| tracing::error!("the upgrade has failed: {error}"))
    }
}

/// Has the process that runs with this configuration start the binary at its own path.
pub async fn request_upgrade(rendezvous: &Rendezvous) -> io::Result<()> {
    let absence = || io::Error::other("no process of this system user runs with this configuration");
    let mut channel = rendezvous.call(READY_WITHIN).await?.ok_or_else(absence)?;
    channel.send(&Message::Upgrade, &[]).await?;
    match channel.receive().await? {
        (Message::Done(error), _) => error.map_or(Ok(()), |error| Err(io::Error::other(error))),
        _ => Err(unexpected()),
    }
}

async fn run_errands(mut errands: UnboundedReceiver<Errand>, relatives: Arc<Relatives>, upgrades: Arc<Upgrades>) {
    while let Some(errand) = errands.recv().await {
        match errand {
            Errand::Cancel { pid, secret, requester } => relatives.cancel(pid, &secret, &requester),
            Errand::Upgrade(done) => {
                let upgrades = upgrades.clone();
                tokio::spawn(async move { _ = done.send(upgrades.run().await) });
            }
        }
    }
}

impl Handover {
    /// `listener` is the rendezvous's, if that was inherited. With a `takeover`, this returns once the old process
    /// accepts no more.
    pub async fn start(
        proxy: Arc<Proxy>,
        errands: UnboundedReceiver<Errand>,
        rendezvous: Rendezvous,
        listener: Option<std::os::unix::net::UnixListener>,
        pidfile: Option<Pidfile>,
        takeover: Option<Takeover>,
    ) -> io::Result<Handover> {
        let upgrades =
            Upgrades { launcher: Launcher::new()?, outcomes: broadcast::channel(1).0, obstacle: Default::default() };
        let listener = if listener.is_some() { listener } else { rendezvous.listen()? };
        let (relatives, predecessors, has_arrived, tunnels) = Default::default();
        let upgrades = Arc::new(upgrades);
        let mut own =
            Handover { proxy, rendezvous, listener, pidfile, relatives, predecessors, has_arrived, upgrades, tunnels };
        tokio::spawn(run_errands(errands, own.relatives.clone(), own.upgrades.clone()));
        match takeover {
            Some(takeover) => {
                tracing::info!("taking over from process {}", takeover.pid());
                let predecessor = takeover.finish(&own.proxy, &own.relatives).await?;
                own.has_arrived = predecessor.has_moved();
                own.predecessors.spawn(predecessor.serve());
            }
            None => own.has_arrived.cancel(),
        }
        Ok(own)
    }

    pub fn tunnels(&self) -> Tunnels {
        self.tunnels.clone()
    }

    /// Returns when a new process has taken over, and this one has nothing left.
    pub async fn run(&mut self) -> io::Result<()> {
        self.has_arrived.cancelled().await;
        let listener = self.listen().await?;
        let (successor, mut reported, _fences) = loop {
            let channel = self.await_takeover(&listener).await;
            let (pid, mut reported) = (channel.peer().pid, Reported::default());
            match self.hand_over(channel, &listener, &mut reported).await {
                Ok((successor, fences)) => break (successor, reported, fences),
                Err(error) => {
                    tracing::error!("process {pid} has not taken over, and this one goes on: {error}");
                    _ = self.upgrades.outcomes.send(Err(error.to_string()));
                    self.pidfile.iter().for_each(Pidfile::restore);
                    self.proxy.set_accepting(Accepting::Yes);
                }
            }
        };
        drop(listener);
        daemon::notify(State::MainPid(successor.pid()));
        self.proxy.set_accepting(Accepting::Never);
        *self.upgrades.obstacle.lock() = Some("a newer process has taken over");
        self.hand_over_the_rest(successor, &mut reported).await;
        Ok(())
    }

    async fn listen(&mut self) -> io::Result<UnixListener> {
        loop {
            if let Some(listener) = self.listener.take() {
                *self.upgrades.obstacle.lock() = None;
                listener.set_nonblocking(true)?;
                return UnixListener::from_std(listener);
            }
            *self.upgrades.obstacle.lock() =
                Some("another process runs with the same configuration, and would be taken over instead");
            tokio::time::sleep(TWIN_PAUSE).await;
            self.listener = self.rendezvous.listen()?;
        }
    }

    /// Serves the other callers meanwhile.
    async fn await_takeover(&mut self, listener: &UnixListener) -> Channel {
        let mut callers = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(callers.spawn(async {
                        let mut channel = Channel::open(stream, PATIENCE).await?;
                        io::Result::Ok((within(PATIENCE, channel.receive()).await?.0, channel))
                    })),
                    Err(_) => tokio::time::sleep(TWIN_PAUSE).await,
                },
                Some(Ok(call)) = callers.join_next() => match call {
                    Ok((Message::TakeOver, channel)) => return channel,
                    Ok((Message::Rejoin, channel)) => {
                        self.predecessors.spawn(Predecessor::new(channel, self.proxy.clone(), &self.relatives).serve());
                    }
                    Ok((Message::Upgrade, mut channel)) => {
                        let upgrades = self.upgrades.clone();
                        tokio::spawn(async move { channel.send(&Message::Done(upgrades.run().await.err()), &[]).await });
                    }
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!("a call to take over has been refused: {error}");
                        if error.kind() == io::ErrorKind::Unsupported {
                            _ = self.upgrades.outcomes.send(Err(error.to_string()));
                        }
                    }
                },
                Some(_) = self.predecessors.join_next() => {}
            }
        }
    }

    fn offer(&self, listener: &UnixListener, saver: &mut Saver) -> io::Result<Message> {
        let (pooler, (listeners, http)) = (&self.proxy.pooler, self.proxy.listeners());
        if pooler.shutdown().is_some() {
            return Err(io::Error::other("the running process is shutting down"));
        } else if std::process::id() == 1 {
            return Err(io::Error::other(
                "the running process is its container's first, whose exit would end the new one",
            ));
        }
        let mut save =
            |listener: &Listener| io::Result::Ok((listener.address.save(), saver.descriptor(listener.fd())?));
        Ok(Message::Offer(Box::new(Offer {
            listeners: listeners.iter().map(&mut save).collect::<io::Result<_>>()?,
            http: http.as_ref().map(save).transpose()?,
            rendezvous: saver.descriptor(listener.as_fd())?,
            last_id: pooler.new_id(),
            key_secret: cancel::key_secret().to_vec().into(),
            pauses: census::pauses(pooler),
            databases: pooler.databases().iter().map(|database| database.save()).collect(),
        })))
    }

    /// Returns once all have moved that could at once. Until then this process can go on as if nothing had happened.
    async fn hand_over(
        &mut self,
        mut channel: Channel,
        listener: &UnixListener,
        reported: &mut Reported,
    ) -> io::Result<(Successor, Vec<Fence>)> {
        let (pooler, mut saver) = (self.proxy.pooler.clone(), Saver::default());
        match self.offer(listener, &mut saver) {
            Ok(offer) => channel.send(&offer, &saver.take_descriptors()).await?,
            Err(refusal) => {
                return channel.send(&Message::Done(Some(refusal.to_string())), &[]).await.and(Err(refusal));
            }
        }
        let moved = match within(READY_WITHIN, channel.receive()).await?.0 {
            Message::Ready { moved } if pooler.shutdown().is_none() => moved,
            Message::Done(Some(error)) => return Err(io::Error::other(error)),
            _ => return Err(io::Error::other("it is too late")),
        };
        let (pauses, mut fences) = (census::pauses(&pooler), Vec::new());
        for database in moved.iter().filter_map(|name| pooler.known_database(name)) {
            fences.push(database.route.give_up_home(&database).await);
        }
        tracing::info!("process {} (release {}) takes over", channel.peer().pid, channel.peer().release);
        self.proxy.set_accepting(Accepting::Suspended);
        let pids = pooler.clients().iter().map(|client| client.pid()).collect();
        let census = Box::new(reported.census(&pooler, false, self.tunnels.count()));
        // They call again, and the new process answers.
        self.predecessors.shutdown().await;
        channel.send(&Message::Go { pauses, pids, census }, &[]).await?;
        let mut successor = Successor::new(channel, self.proxy.clone(), self.tunnels.clone(), &self.relatives);
        if let Err(error) = successor.serve(reported).await {
            successor.give_up().await;
            return Err(error);
        }
        _ = self.upgrades.outcomes.send(Ok(()));
        Ok((successor, fences))
    }

    /// To whichever process is the newest. With none left, it serves what it has.
    async fn hand_over_the_rest(&self, mut successor: Successor, reported: &mut Reported) {
        loop {
            match successor.serve(reported).await {
                Ok(Progress::Finished) => return,
                Ok(Progress::Moved) => continue,
                Err(_) => successor.give_up().await,
            }
            let rejoin = async {
                let mut channel = self.rendezvous.call(READY_WITHIN * 2).await.ok()??;
                channel.send(&Message::Rejoin, &[]).await.ok().map(|()| channel)
            };
            let Some(channel) = rejoin.await else { break };
            successor = Successor::new(channel, self.proxy.clone(), self.tunnels.clone(), &self.relatives);
        }
        tracing::warn!("the new process has gone; this one accepts no more, and exits once its clients have left");
        self.proxy.shut_down(crate::pool::Shutdown::WaitForClients);
        std::future::pending().await
    }
}
