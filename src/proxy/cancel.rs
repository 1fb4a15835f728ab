//! Cancel keys, and the way from one to its client, here or at a peer.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::hmac;
use bytes::BytesMut;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, oneshot};

use super::Proxy;
use crate::backend::{CancelKey, Dialer, Endpoint};
use crate::pool::{Client, Order};
use crate::wire::{put_frame, reply};

/// A key is a process id and a secret. From the top: a zero, so that the id is positive; 16 bits of
/// `peer_id`; two that count the peers that a request has passed; and 45 random ones.
const PEER_SHIFT: u32 = 47;
const HOP: u64 = 1 << 45;
const HOPS: u64 = 3 * HOP;

pub fn new_key(peer_id: u16) -> u64 {
    u64::from(peer_id) << PEER_SHIFT | rand::random::<u64>() & (HOP - 1)
}

/// Protocol 3.2 has room for a longer secret. It is derived, so a client stores no more for it.
fn extension(client: &Client) -> Vec<u8> {
    static KEY: LazyLock<hmac::Key> = LazyLock::new(|| hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()));
    if client.has_long_key { hmac::sign(&KEY, &client.key.to_be_bytes()).as_ref()[..28].to_vec() } else { vec![] }
}

pub fn put_key(out: &mut BytesMut, client: &Client) {
    put_frame(out, reply::BACKEND_KEY, &[&client.key.to_be_bytes(), &extension(client)]);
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

/// Returns once the server has the cancel. Until then, it could still hit the client's next query.
pub async fn route(proxy: &Proxy, pid: u32, secret: &[u8]) {
    let Some((&short, rest)) = secret.split_first_chunk() else { return };
    let key = u64::from(pid) << 32 | u64::from(u32::from_be_bytes(short));
    if let Some(client) = proxy.pooler.client_by_key(key & !HOPS) {
        if extension(&client).ct_eq(rest).into() {
            let (done, is_done) = oneshot::channel();
            client.order(Order::Cancel(done));
            drop(client);
            _ = is_done.await;
        }
    } else if key & HOPS != HOPS
        && let Err(error) = forward(proxy, key + HOP, rest).await
    {
        tracing::warn!("a cancel request could not be forwarded to peer {}: {error}", key >> PEER_SHIFT);
    }
}

async fn forward(proxy: &Proxy, key: u64, rest: &[u8]) -> Result<(), String> {
    let (pooler, id) = (&proxy.pooler, (key >> PEER_SHIFT) as u16);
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
            endpoint: Endpoint { host: host.clone(), address },
            key: [&key.to_be_bytes(), rest].concat().into(),
            tls: None,
        };
        result = request.send(&dialer).await.map_err(|error| error.to_string());
        if result.is_ok() {
            break;
        }
    }
    result
}
