//! A client as the rest of the process sees it. Only its own task touches its sockets: others send it mail.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::accounts::Recipient;
use super::{Clean, Database, Deposal, Lease, User, keys};
use crate::clock::{AtomicMoment, Moment};
use crate::net::{Address, Connection};
use crate::saved;
use crate::session::{Note, Subscription, Vars};
use crate::wire::Report;
use crate::wire::startup::Replication;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientState {
    /// It has no backend and needs none.
    Idle,
    /// It waits for a backend, or for a pin permit.
    Waiting,
    /// It waits behind an identical lock call.
    Parked,
    Active,
}

/// The end of a wait for a backend.
pub type Grant = Result<Clean, Report>;

pub enum Order {
    /// The sender is dropped once the server has the cancel, or there is nothing to cancel.
    Cancel(oneshot::Sender<()>),
    /// End the client with this FATAL. With a backend's id, only if it holds locks on that one.
    Kill { report: Report, holder_of: Option<u64> },
    /// The configuration has changed, or something about the client's backend has.
    Refresh,
    /// Its turn, or the pin permit that it waits for, may have come.
    Retry,
    /// Its doubt may have an answer, or its backend is wanted.
    Settle,
    /// Its backend's server no longer has the database's locks.
    Depose(Box<Deposal>),
    /// It has left a lock on this backend. It sends the backend back if it cannot take it.
    Adopt(Box<Lease>, oneshot::Sender<Box<Lease>>),
}

#[derive(Default)]
struct Mail {
    waker: Option<Waker>,
    grant: Option<Grant>,
    orders: Vec<Order>,
    parameters: Vars,
    parked: Option<Box<Note>>,
    subscription: Option<Arc<Subscription>>,
}

pub struct Client {
    pub id: u64,
    /// What a cancel request must give.
    pub key: u64,
    pub has_long_key: bool,
    pub database: Arc<Database>,
    pub user: Arc<User>,
    pub address: Address,
    pub local_address: Arc<Address>,
    pub tls: Option<Box<str>>,
    pub replication: Option<Replication>,
    pub connected: Moment,
    /// When its latest request began, or began to wait.
    pub requested: AtomicMoment,
    pub statements: AtomicU32,
    pub presence: Presence,
}

/// The part of a client that starts out empty.
#[derive(Default)]
pub struct Presence {
    state: AtomicU8,
    backend: AtomicU64,
    /// When it last read a plain table, and no check followed.
    pub read_unchecked: AtomicMoment,
    /// The older process that has it, or that passes its bytes. Zero is none.
    old_process: AtomicU32,
    /// That process has it.
    is_remote: AtomicBool,
    has_mail: AtomicBool,
    mail: Mutex<Mail>,
}

impl Client {
    /// The one in its BackendKeyData. No process has it, and no other client of this process or of a peer.
    pub fn pid(&self) -> u32 {
        keys::pid_of(self.key)
    }

    pub fn state(&self) -> ClientState {
        [ClientState::Idle, ClientState::Waiting, ClientState::Parked, ClientState::Active]
            [usize::from(self.presence.state.load(Ordering::Relaxed))]
    }

    /// The id of its backend.
    pub fn backend(&self) -> Option<u64> {
        Some(self.presence.backend.load(Ordering::Relaxed)).filter(|_| self.state() == ClientState::Active)
    }

    pub fn set_state(&self, state: ClientState) {
        self.presence.state.store(state as u8, Ordering::Relaxed);
    }

    pub fn set_backend(&self, id: u64) {
        self.presence.backend.store(id, Ordering::Relaxed);
        self.set_state(ClientState::Active);
    }

    pub fn application_name(&self) -> String {
        String::from_utf8_lossy(self.presence.mail.lock().parameters.get(b"application_name").unwrap_or_default())
            .into_owned()
    }

    pub fn set_parameters(&self, parameters: Vars) {
        self.presence.mail.lock().parameters = parameters;
    }

    /// The call that it is parked on.
    pub fn parked(&self) -> Option<Note> {
        self.presence.mail.lock().parked.as_deref().cloned()
    }

    pub fn set_parked(&self, call: Option<Note>) {
        self.presence.mail.lock().parked = call.map(Box::new);
    }

    pub fn subscription(&self) -> Option<Arc<Subscription>> {
        self.presence.mail.lock().subscription.clone()
    }

    pub fn set_subscription(&self, subscription: Option<Arc<Subscription>>) {
        self.presence.mail.lock().subscription = subscription;
    }

    /// Its subscription has news.
    pub fn wake(&self) {
        if let Some(waker) = &self.presence.mail.lock().waker {
            waker.wake_by_ref();
        }
    }

    fn post(&self, put: impl FnOnce(&mut Mail)) {
        let mut mail = self.presence.mail.lock();
        put(&mut mail);
        self.presence.has_mail.store(true, Ordering::Release);
        if let Some(waker) = &mail.waker {
            waker.wake_by_ref();
        }
    }

    pub fn order(&self, order: Order) {
        self.post(|mail| mail.orders.push(order));
    }

    pub fn kill(&self, report: Report) {
        self.order(Order::Kill { report, holder_of: None });
    }

    /// Call this once, from the client's task.
    pub fn wake_on_mail(&self, waker: &Waker) {
        self.presence.mail.lock().waker = Some(waker.clone());
    }

    pub fn take_mail(&self) -> Option<(Option<Grant>, Vec<Order>)> {
        self.presence.has_mail.load(Ordering::Acquire).then(|| {
            let mut mail = self.presence.mail.lock();
            self.presence.has_mail.store(false, Ordering::Relaxed);
            (mail.grant.take(), std::mem::take(&mut mail.orders))
        })
    }

    pub fn take_grant(&self) -> Option<Grant> {
        self.presence.mail.lock().grant.take()
    }

    /// For a client that is not relayed.
    pub async fn orders(&self) -> Vec<Order> {
        std::future::poll_fn(|cx| {
            self.wake_on_mail(cx.waker());
            self.take_mail().map_or(Poll::Pending, |(_, orders)| Poll::Ready(orders))
        })
        .await
    }
}

/// Between processes.
impl Client {
    /// `connection` is given if that moves too.
    pub fn save(&self, connection: Option<&Connection>) -> saved::ClientInfo {
        let needs_tunnel = connection.is_some_and(|connection| connection.stream.tls().is_some());
        saved::ClientInfo {
            id: self.id,
            key: self.key,
            has_long_key: self.has_long_key,
            database: self.database.name.clone(),
            user: self.user.name.clone(),
            address: self.address.save(),
            local_address: self.local_address.save(),
            tls: self.tls.as_deref().map(Into::into),
            is_logical: self.replication.map(|kind| kind == Replication::Logical),
            connected: self.connected,
            requested: self.requested.get(),
            parameters: self.presence.mail.lock().parameters.filter(|name| name == b"application_name").save(),
            carrier: self.old_process().or(needs_tunnel.then(std::process::id)),
        }
    }

    pub(super) fn load(saved: &saved::ClientInfo, database: Arc<Database>, user: Arc<User>) -> Client {
        Client {
            id: saved.id,
            key: saved.key,
            has_long_key: saved.has_long_key,
            database,
            user,
            address: Address::load(&saved.address),
            local_address: Arc::new(Address::load(&saved.local_address)),
            tls: saved.tls.as_deref().map(Into::into),
            replication: saved.is_logical.map(|is| if is { Replication::Logical } else { Replication::Physical }),
            connected: saved.connected,
            requested: AtomicMoment::new(saved.requested),
            statements: Default::default(),
            presence: Default::default(),
        }
    }

    fn note_place(&self, saved: &saved::ClientInfo, old_process: Option<u32>, is_remote: bool) {
        self.requested.set(saved.requested);
        self.set_parameters(Vars::load(&saved.parameters));
        self.set_state(ClientState::Idle);
        self.presence.old_process.store(old_process.unwrap_or(0), Ordering::Relaxed);
        self.presence.is_remote.store(is_remote, Ordering::Relaxed);
    }

    pub fn note_arrival(&self, saved: &saved::ClientInfo) {
        self.note_place(saved, saved.carrier, false);
    }

    /// `process` still has it.
    pub fn note_remaining(&self, saved: &saved::RemainingClient, process: u32) {
        self.note_place(&saved.info, Some(process), true);
        match saved.backend {
            Some(backend) => self.set_backend(backend),
            None if saved.is_waiting => self.set_state(ClientState::Waiting),
            None => {}
        }
    }

    pub fn old_process(&self) -> Option<u32> {
        Some(self.presence.old_process.load(Ordering::Relaxed)).filter(|pid| *pid != 0)
    }

    pub fn is_remote(&self) -> bool {
        self.presence.is_remote.load(Ordering::Relaxed)
    }
}

impl Recipient<Clean> for Client {
    fn deliver(&self, grant: Grant) {
        self.post(|mail| mail.grant = Some(grant));
    }

    fn call(&self) {
        self.order(Order::Retry);
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "C-{}: {}/{}@{}", self.id, self.database.name, self.user.name, self.address)
    }
}

/// A client that is listed and counted, until this is dropped.
pub struct Registered(pub(super) Arc<Client>);

impl std::ops::Deref for Registered {
    type Target = Arc<Client>;

    fn deref(&self) -> &Arc<Client> {
        &self.0
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        let client = &self.0;
        client.database.pooler.unregister(client);
        // Outside the lock, since a lease that is dropped goes back to its pool.
        let mail = std::mem::take(&mut *client.presence.mail.lock());
        drop(mail);
    }
}
