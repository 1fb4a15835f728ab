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
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use self::census::Reported;
use self::channel::{Channel, PATIENCE, unexpected, within};
use self::launch::Launcher;
use self::predecessor::Predecessor;
use self::relatives::Relatives;
pub use self::rendezvous::Rendezvous;
use self::successor::{CLIENTS_AT_ONCE, Progress, Successor};
pub use self::takeover::Takeover;
pub use self::tunnels::Tunnels;
use crate::daemon::{self, Pidfile, State};
use crate::net::{Address, Listener, Listeners, descriptors};
use crate::pool::{Client, Fence, Shutdown};
use crate::proxy::{Accepting, Errand, Proxy, cancel};
use crate::saved::{Message, Offer, Saver};
use crate::session::marker_number;

/// A new process has this long from its first word until it is ready.
const READY_WITHIN: Duration = Duration::from_secs(10);
/// The old process may give out this many ids after its offer.
const ID_GAP: u64 = 1_000_000;
const REJOIN_PAUSE: Duration = Duration::from_millis(10);
/// Between attempts to get the rendezvous from another process with the same configuration.
const TWIN_PAUSE: Duration = Duration::from_secs(1);

/// All that a process listens on.
#[derive(Default)]
pub struct Sockets {
    pub listeners: Listeners,
    pub rendezvous: Option<std::os::unix::net::UnixListener>,
}

pub struct Handover {
    proxy: Arc<Proxy>,
    rendezvous: Rendezvous,
    listener: Option<std::os::unix::net::UnixListener>,
    pidfile: Option<Pidfile>,
    relatives: Arc<Relatives>,
    predecessors: JoinSet<()>,
    /// It fails if the process that this one takes over from stops before it has moved all that it can.
    arrival: Option<oneshot::Receiver<()>>,
    launcher: Arc<Launcher>,
    tunnels: Tunnels,
}

/// Has the process that runs with this configuration start the binary at its own path.
pub async fn request_upgrade(rendezvous: &Rendezvous) -> io::Result<()> {
    let absence = || {
        io::Error::other(
            "no process of this system user runs with this configuration; give another user's name with -u",
        )
    };
    let mut channel = rendezvous.call(READY_WITHIN).await?.ok_or_else(absence)?;
    channel.send(&Message::Upgrade, &[]).await?;
    match channel.receive().await? {
        (Message::Done(error), _) => error.map_or(Ok(()), |error| Err(io::Error::other(error))),
        _ => Err(unexpected()),
    }
}

async fn run_errands(mut errands: UnboundedReceiver<Errand>, relatives: Arc<Relatives>, launcher: Arc<Launcher>) {
    while let Some(errand) = errands.recv().await {
        match errand {
            Errand::Cancel { pid, secret, requester } => relatives.cancel(pid, &secret, &requester),
            Errand::Upgrade(done) => {
                let launcher = launcher.clone();
                tokio::spawn(async move { _ = done.send(launcher.upgrade().await) });
            }
        }
    }
}

impl Handover {
    /// `listener` is the rendezvous's, unless another process has that. With a `takeover`, this returns once the old process
    /// accepts no more.
    pub async fn start(
        proxy: Arc<Proxy>,
        errands: UnboundedReceiver<Errand>,
        rendezvous: Rendezvous,
        listener: Option<std::os::unix::net::UnixListener>,
        pidfile: Option<Pidfile>,
        takeover: Option<Takeover>,
    ) -> io::Result<Handover> {
        let launcher = Arc::new(Launcher::new());
        let (relatives, predecessors, tunnels) = Default::default();
        let mut own = Handover {
            proxy,
            rendezvous,
            listener,
            pidfile,
            relatives,
            predecessors,
            arrival: None,
            launcher,
            tunnels,
        };
        tokio::spawn(run_errands(errands, own.relatives.clone(), own.launcher.clone()));
        if let Some(takeover) = takeover {
            tracing::info!("taking over from process {}", takeover.pid());
            let mut predecessor = takeover.finish(&own.proxy, &own.relatives).await?;
            own.arrival = Some(predecessor.arrival());
            own.predecessors.spawn(predecessor.serve());
        }
        Ok(own)
    }

    pub fn tunnels(&self) -> Tunnels {
        self.tunnels.clone()
    }

    /// Returns when a new process has taken over, and this one has nothing left.
    pub async fn run(&mut self) -> io::Result<()> {
        if let Some(arrival) = self.arrival.take()
            && arrival.await.is_err()
            && let Some(channel) = self.rejoin(PATIENCE).await
        {
            tracing::error!("process {} has given this one up, and gets its clients back", channel.peer().pid);
            // Its counts began with that process's.
            let mut reported = Reported::default();
            reported.census(&self.proxy.pooler, false, 0);
            self.listener = None;
            self.hand_over_the_rest(self.successor(channel), &mut reported).await;
            return Err(io::Error::other("the takeover was given up half way"));
        }
        let listener = self.listen().await?;
        let (successor, mut reported, _fences) = loop {
            let channel = self.await_takeover(&listener).await;
            let (pid, mut reported) = (channel.peer().pid, Reported::default());
            match self.hand_over(channel, &listener, &mut reported).await {
                Ok((successor, fences)) => break (successor, reported, fences),
                Err(error) => {
                    tracing::error!("process {pid} has not taken over, and this one goes on: {error}");
                    self.launcher.note_outcome(Err(&error));
                    self.pidfile.iter().for_each(Pidfile::restore);
                    // That process may give back clients of its own.
                    self.proxy.pooler.skip_ids_to(self.proxy.pooler.new_id() + 2 * ID_GAP);
                    self.proxy.set_accepting(Accepting::Yes);
                }
            }
        };
        drop(listener);
        daemon::notify(State::MainPid(successor.pid()));
        self.launcher.note_outcome(Ok(()));
        self.hand_over_the_rest(successor, &mut reported).await;
        Ok(())
    }

    fn successor(&self, channel: Channel) -> Successor {
        Successor::new(channel, self.proxy.clone(), self.tunnels.clone(), &self.relatives)
    }

    /// `None` if no other process accepts on the rendezvous.
    async fn rejoin(&self, patience: Duration) -> Option<Channel> {
        let call = || async {
            let Some(mut channel) = self.rendezvous.call(patience).await? else { return Ok(None) };
            channel.send(&Message::Rejoin, &[]).await.map(|()| Some(channel))
        };
        match call().await {
            // A process hangs up on its other callers when a takeover begins.
            Err(error) if error.kind() != io::ErrorKind::TimedOut => call().await.ok()?,
            answer => answer.ok()?,
        }
    }

    async fn listen(&mut self) -> io::Result<UnixListener> {
        loop {
            if let Some(listener) = self.listener.take() {
                self.launcher.set_obstacle(None);
                listener.set_nonblocking(true)?;
                return UnixListener::from_std(listener);
            }
            self.launcher.set_obstacle(Some(
                "the socket that is named for this configuration is another process's, or is forbidden",
            ));
            tokio::time::sleep(TWIN_PAUSE).await;
            self.listener = self.rendezvous.listen().ok();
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
                        let launcher = self.launcher.clone();
                        tokio::spawn(async move { channel.send(&Message::Done(launcher.upgrade().await.err()), &[]).await });
                    }
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!("a call to take over has been refused: {error}");
                        if error.kind() == io::ErrorKind::Unsupported {
                            self.launcher.note_outcome(Err(&error));
                        }
                    }
                },
                Some(_) = self.predecessors.join_next() => {}
            }
        }
    }

    fn offer(&self, listener: &UnixListener, saver: &mut Saver) -> io::Result<Message> {
        let (pooler, Listeners { clients: listeners, http }) = (&self.proxy.pooler, self.proxy.listeners());
        if pooler.shutdown().is_some() {
            return Err(io::Error::other("the running process is shutting down"));
        } else if std::process::id() == 1 {
            return Err(io::Error::other(
                "the running process is its container's first, whose exit would end the new one",
            ));
        }
        // Each tunnel takes a second descriptor, and so does each socket while it is being sent.
        let is_doubled = |client: &&Arc<Client>| client.tls.is_some() || client.subscription().is_some();
        let wanted = pooler.clients().iter().filter(is_doubled).count() + pooler.connection_count(None);
        if let Some(lacking) = descriptors::lacking(wanted + pooler.client_count().min(CLIENTS_AT_ONCE))? {
            return Err(io::Error::other(format!(
                "the running process would need {lacking} more open files than its limit allows"
            )));
        }
        let mut save =
            |listener: &Listener| io::Result::Ok((listener.address.save(), saver.descriptor(listener.fd())?));
        Ok(Message::Offer(Box::new(Offer {
            listeners: listeners.iter().map(&mut save).collect::<io::Result<_>>()?,
            http: http.as_ref().map(save).transpose()?,
            rendezvous: saver.descriptor(listener.as_fd())?,
            last_id: pooler.new_id(),
            marker_number: marker_number(),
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
        let (moved, listeners) = match within(READY_WITHIN, channel.receive()).await?.0 {
            Message::Ready { moved, listeners } if pooler.shutdown().is_none() => (moved, listeners),
            Message::Done(Some(error)) => return Err(io::Error::other(error)),
            _ => return Err(io::Error::other("this process has begun to shut down")),
        };
        let (pauses, mut fences) = (census::pauses(&pooler), Vec::new());
        for database in moved.iter().filter_map(|name| pooler.known_database(name)) {
            fences.push(database.route.give_up_home(&database).await);
        }
        tracing::info!("process {} (release {}) takes over", channel.peer().pid, channel.peer().release);
        self.proxy.set_accepting(Accepting::Suspended);
        let pids = pooler.clients().iter().map(|client| client.pid()).collect();
        let mut census = Box::new(reported.census(&pooler, false, self.tunnels.count()));
        census.predecessors = self.relatives.pids();
        // They call again, and the new process answers.
        self.predecessors.shutdown().await;
        channel.send(&Message::Go { pauses, pids, census }, &[]).await?;
        self.launcher.note_clients_moving();
        let mut successor = self.successor(channel);
        if let Err(error) = successor.serve(reported).await {
            successor.give_up().await;
            return Err(error);
        }
        self.proxy.close_listeners_but(&listeners.iter().map(Address::load).collect::<Vec<_>>());
        Ok((successor, fences))
    }

    /// To whichever process is the newest. With none left, it serves what it has.
    async fn hand_over_the_rest(&self, mut successor: Successor, reported: &mut Reported) {
        self.proxy.set_accepting(Accepting::Never);
        self.launcher.set_obstacle(Some("a newer process has taken over"));
        loop {
            match successor.serve(reported).await {
                Ok(Progress::Finished) => return,
                Ok(Progress::Moved) => continue,
                Err(_) => successor.give_up().await,
            }
            // The failure may come again.
            tokio::time::sleep(REJOIN_PAUSE).await;
            let Some(channel) = self.rejoin(READY_WITHIN * 2).await else { break };
            successor = self.successor(channel);
        }
        tracing::warn!("the new process has gone; this one accepts no more, and exits once its clients have left");
        self.proxy.shut_down(Shutdown::WaitForClients);
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests;
