//! Cancel keys, and the way from one to its client, here or at a peer.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, OnceLock};

use aws_lc_rs::hmac;
use bytes::BytesMut;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, oneshot};

use super::{Errand, Proxy};
use crate::backend::{CancelKey, Dialer, Endpoint};
use crate::net::Connection;
pub use crate::pool::new_key;
use crate::pool::{Client, LOWEST_PID, Order, peer_of};
use crate::saved;
use crate::wire::{put_frame, reply};

/// A request passes at most this many peers, so that a wrong list of them cannot keep it going round.
const MOST_HOPS: u8 = 3;
/// Version 0.1 has its `peer_id` and the count of hops in the pid, from these bits up.
const OLD_PEER_SHIFT: u32 = 15;
const OLD_HOP_SHIFT: u32 = 13;

static KEY_SECRET: OnceLock<[u8; 32]> = OnceLock::new();

/// What the longer keys are derived from.
pub fn key_secret() -> &'static [u8; 32] {
    KEY_SECRET.get_or_init(rand::random)
}

/// From the process that this one takes over from, before any key is given out.
pub fn inherit_key_secret(secret: &[u8]) -> io::Result<()> {
    secret.try_into().ok().and_then(|secret| KEY_SECRET.set(secret).ok()).ok_or_else(|| saved::malformed("secret"))
}

/// What a request must give after the pid.
pub fn secret(client: &Client) -> Vec<u8> {
    [&(client.key as u32).to_be_bytes()[..], &extension(client)].concat()
}

/// Protocol 3.2 has room for a longer secret. It is derived, so a client stores no more for it.
fn extension(client: &Client) -> Vec<u8> {
    static KEY: LazyLock<hmac::Key> = LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, key_secret()));
    if client.has_long_key { hmac::sign(&KEY, &client.key.to_be_bytes()).as_ref()[..28].to_vec() } else { vec![] }
}

pub(super) fn put_key(out: &mut BytesMut, client: &Client) {
    put_frame(out, reply::BACKEND_KEY, &[&client.pid().to_be_bytes(), &secret(client)]);
}

/// Bounds the cancels in flight to each peer.
#[derive(Debug, Default)]
pub struct Peers(Mutex<HashMap<(u16, usize), Arc<Semaphore>>>);

impl Peers {
    /// With those that wait for their turn.
    pub fn in_flight(&self, peer_id: u16) -> usize {
        self.0.lock().iter().filter(|((id, _), _)| *id == peer_id).map(|(_, limit)| Arc::strong_count(limit) - 1).sum()
    }
}

/// Says whether this process has the client. Returns once the server has the cancel: until then, it could still hit
/// the client's next query.
pub async fn deliver(proxy: &Proxy, pid: u32, given: &[u8]) -> bool {
    let has_key = |client: &Arc<Client>| bool::from(secret(client).ct_eq(given)) && !client.is_remote();
    let Some(client) = proxy.pooler.client_by_pid(pid).filter(has_key) else { return false };
    let (done, is_done) = oneshot::channel();
    client.order(Order::Cancel(done));
    drop(client);
    _ = is_done.await;
    true
}

pub(super) async fn route(proxy: &Proxy, pid: u32, secret: &[u8], mut requester: Connection) {
    // A secret has 4 or 32 bytes. A peer adds one, which counts the hops.
    let (secret, hops) = match secret.split_last() {
        Some((&hops, secret)) if matches!(secret.len(), 4 | 32) => (secret, hops),
        _ => (secret, 0),
    };
    if secret.len() < 4 || deliver(proxy, pid, secret).await {
        return;
    }
    requester.unwatch();
    if let Ok(requester) = requester.stream.socket().fd().and_then(|fd| fd.try_clone_to_owned()) {
        _ = proxy.errands.send(Errand::Cancel { pid, secret: saved::bytes(secret), requester });
    }
    if let Some((id, key)) = next_hop(pid, secret, hops)
        && let Err(error) = forward(proxy, id, &key).await
    {
        tracing::warn!("a cancel request could not be forwarded to peer {id}: {error}");
    }
}

/// The peer that gave out this key, and the key as it is sent there.
fn next_hop(pid: u32, secret: &[u8], hops: u8) -> Option<(u16, Vec<u8>)> {
    if let Some(id) = peer_of(pid) {
        return (hops < MOST_HOPS).then(|| (id, [&pid.to_be_bytes(), secret, &[hops + 1]].concat()));
    }
    // During an upgrade, some peers still give out the keys of version 0.1.
    let (id, hops) = ((pid >> OLD_PEER_SHIFT) as u16, (pid >> OLD_HOP_SHIFT) as u8 & MOST_HOPS);
    let is_old = pid < LOWEST_PID;
    (is_old && hops < MOST_HOPS).then(|| (id, [&(pid + (1 << OLD_HOP_SHIFT)).to_be_bytes(), secret].concat()))
}

async fn forward(proxy: &Proxy, id: u16, key: &[u8]) -> Result<(), String> {
    let pooler = &proxy.pooler;
    let config = pooler.setup().config.clone();
    let Some(peer) = config.peers.get(&id).filter(|_| id != config.settings.peer_id) else { return Ok(()) };
    let (host, size) =
        (peer.host.clone().unwrap_or_default(), peer.pool_size.unwrap_or(config.settings.default_pool_size));
    let permits = if size == 0 { Semaphore::MAX_PERMITS } else { size.min(Semaphore::MAX_PERMITS) };
    let limit = proxy.peers.0.lock().entry((id, size)).or_insert_with(|| Arc::new(Semaphore::new(permits))).clone();
    let _permit = pooler
        .threads
        .within(config.settings.cancel_wait_timeout, limit.acquire())
        .await
        .ok_or("cancel_wait_timeout")?;
    let (dialer, mut result) = (Dialer { config: config.clone(), threads: pooler.threads.clone() }, Ok(()));
    for address in pooler.resolver.resolve(&host, peer.port(), &config.settings).await? {
        let request = CancelKey {
            endpoint: Endpoint { host: host.clone(), port: peer.port(), address },
            key: key.to_vec().into(),
            tls: None,
        };
        result = request.send(&dialer).await.map_err(|error| error.to_string());
        if result.is_ok() {
            break;
        }
    }
    result
}
