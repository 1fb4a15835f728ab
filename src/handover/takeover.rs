//! A new process's start beside a running one, which serves everyone until this one is ready.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;

use super::channel::{Channel, unexpected, within};
use super::predecessor::Predecessor;
use super::relatives::Relatives;
use super::rendezvous::Rendezvous;
use super::{ID_GAP, READY_WITHIN, Sockets};
use crate::net::{Address, Listener, Listeners};
use crate::pool::{Fence, Loan, Pooler};
use crate::proxy::{Proxy, cancel};
use crate::saved::{self, Loader, Message, Offer, Pauses};
use crate::session::{StartupProfile, inherit_marker_number};

/// A server that takes longer is left to the first client that needs it.
const WARM_UP: Duration = Duration::from_secs(5);

pub struct Takeover {
    channel: Channel,
    offer: Box<Offer>,
}

fn apply(pauses: &Pauses, pooler: &Arc<Pooler>) {
    pooler.is_paused.store(pauses.is_paused, Ordering::Relaxed);
    // The `*` entry may not have given these yet.
    let _named: Vec<_> = pauses.paused.iter().chain(&pauses.disabled).map(|name| pooler.database(name)).collect();
    for database in pooler.databases() {
        database.is_paused.store(pauses.paused.contains(&database.name), Ordering::Relaxed);
        database.is_disabled.store(pauses.disabled.contains(&database.name), Ordering::Relaxed);
    }
    pooler.review();
}

impl Takeover {
    /// `None` if no process runs with this configuration.
    pub async fn begin(rendezvous: &Rendezvous) -> io::Result<Option<(Takeover, Sockets)>> {
        // Another takeover may come first.
        let mut channel = match rendezvous.call(READY_WITHIN).await {
            Ok(Some(channel)) => channel,
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
            absent => {
                let cause = absent.err().map_or("none runs with this configuration".into(), |error| error.to_string());
                tracing::info!("there is no process to take over from: {cause}");
                return Ok(None);
            }
        };
        channel.send(&Message::TakeOver, &[]).await?;
        let (offer, descriptors) = match within(READY_WITHIN, channel.receive()).await? {
            (Message::Offer(offer), descriptors) => (offer, descriptors),
            (Message::Done(Some(refusal)), _) => return Err(io::Error::other(refusal)),
            _ => return Err(unexpected()),
        };
        let mut loader = Loader::default();
        loader.set_descriptors(descriptors);
        let mut inherit = |(address, descriptor): &(saved::Address, _)| {
            io::Result::Ok(Listener::inherit(loader.descriptor(*descriptor)?, Address::load(address)))
        };
        let sockets = Sockets {
            listeners: Listeners {
                clients: offer.listeners.iter().map(&mut inherit).collect::<io::Result<_>>()?,
                http: offer.http.as_ref().map(inherit).transpose()?,
            },
            rendezvous: Some(UnixListener::from(loader.descriptor(offer.rendezvous)?)),
        };
        cancel::inherit_key_secret(&offer.key_secret)?;
        inherit_marker_number(offer.marker_number);
        Ok(Some((Takeover { channel, offer }, sockets)))
    }

    /// That of the running process.
    pub fn pid(&self) -> u32 {
        self.channel.peer().pid
    }

    /// Tells the running process why this one will not start.
    pub async fn fail(mut self, error: String) {
        _ = self.channel.send(&Message::Done(Some(error)), &[]).await;
    }

    /// Call this before the pooler's tasks have run. No statement may be judged without a snapshot, so each pool that
    /// is in use opens one backend, which reads it.
    async fn warm_up(&self, pooler: &Arc<Pooler>) {
        pooler.skip_ids_to(self.offer.last_id + ID_GAP);
        let (mut logins, Pauses { is_paused, paused, .. }) = (JoinSet::new(), &self.offer.pauses);
        for saved in &self.offer.databases {
            let Some(database) = pooler.database(&saved.name) else { continue };
            database.load(saved);
            let users: Vec<_> = saved.pools.iter().filter(|pool| pool.has_backends).map(|pool| &pool.user).collect();
            database
                .is_paused
                .store(users.is_empty() && (*is_paused || paused.contains(&saved.name)), Ordering::Relaxed);
            for pool in users.into_iter().filter_map(|user| database.pool(user)) {
                logins.spawn(async move { drop(Loan::in_line(&pool, StartupProfile::Plain).await) });
            }
        }
        pooler.review();
        _ = tokio::time::timeout(WARM_UP, logins.join_all()).await;
    }

    /// Afterwards the old process accepts no more, and its clients are on their way.
    pub(super) async fn finish(mut self, proxy: &Arc<Proxy>, relatives: &Arc<Relatives>) -> io::Result<Predecessor> {
        let pooler = &proxy.pooler;
        self.warm_up(pooler).await;
        let has_moved = |saved: &&saved::Database| {
            let database = pooler.known_database(&saved.name);
            database.zip(saved.home.as_ref()).is_some_and(|(database, home)| database.route.has_left(home))
        };
        let moved = self.offer.databases.iter().filter(has_moved).map(|saved| saved.name.clone()).collect();
        let listeners = proxy.listeners().clients.iter().map(|listener| listener.address.save()).collect();
        self.channel.send(&Message::Ready { moved, listeners }, &[]).await?;
        let (Message::Go { pauses, pids, census }, _) = within(READY_WITHIN, self.channel.receive()).await? else {
            return Err(unexpected());
        };
        let mut predecessor = Predecessor::new(self.channel, proxy.clone(), relatives);
        relatives.expect(&census.predecessors);
        pooler.expect_pids(pids.into_iter().collect());
        predecessor.note_census(*census);
        apply(&pauses, pooler);
        for database in pauses.fenced.iter().filter_map(|name| pooler.known_database(name)) {
            Fence::new(&database).lift_once_others_know();
        }
        Ok(predecessor)
    }
}
