//! Accepts connections, and gives each to the worker that has the fewest.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Proxy, login};
use crate::clock::Moment;
use crate::net::{Acceptor, Address, Listener};
use crate::threads;

const ACCEPTS_AT_ONCE: usize = 64;
const PAUSE: Duration = Duration::from_millis(20);
/// Descriptors that clients may not take, so that backends, cancels and the console still get one.
const RESERVED_DESCRIPTORS: u64 = 100;

/// One connection in a worker's count.
#[derive(Debug)]
pub struct Load(Arc<AtomicUsize>);

impl Drop for Load {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A connection that has not said anything yet.
#[derive(Debug)]
pub struct Arrival {
    pub id: u64,
    pub at: Moment,
    pub address: Address,
    pub local_address: Arc<Address>,
    pub lacks_descriptors: bool,
}

pub fn start(proxy: &Arc<Proxy>) {
    let threads = &proxy.pooler.threads;
    let loads: Arc<[Arc<AtomicUsize>]> = threads.workers().iter().map(|_| Arc::default()).collect();
    for listener in &proxy.listeners {
        threads.workers()[0].spawn(serve(proxy.clone(), listener.clone(), loads.clone()));
    }
    threads.spawn(login::expire(proxy.clone()));
}

async fn serve(proxy: Arc<Proxy>, listener: Listener, loads: Arc<[Arc<AtomicUsize>]>) {
    let mut acceptor = match listener.watch() {
        Ok(acceptor) => acceptor,
        Err(error) => return tracing::error!("cannot accept on {}: {error}", listener.address),
    };
    let accepting = accept_all(&proxy, &mut acceptor, &loads);
    // The console stays within reach while a shutdown waits.
    if listener.address.ip().is_none() {
        return accepting.await;
    }
    proxy.stopping.run_until_cancelled(accepting).await;
}

async fn accept_all(proxy: &Arc<Proxy>, acceptor: &mut Acceptor, loads: &[Arc<AtomicUsize>]) {
    let (threads, listening) = (&proxy.pooler.threads, Arc::new(acceptor.listener.address.clone()));
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    let for_clients = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 4);
    let mut is_failing = false;
    for round in 1usize.. {
        if round % ACCEPTS_AT_ONCE == 0 {
            threads::take_turns().await;
        }
        let (socket, address) = match acceptor.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) && !proxy.stopping.is_cancelled() {
                    tracing::warn!("cannot accept on {listening}: {error}");
                }
                proxy.logins.make_room(0, Moment::now());
                threads.sleep_until(Moment::now() + PAUSE).await;
                continue;
            }
        };
        is_failing = false;
        while !proxy.logins.make_room(proxy.pooler.setup().settings().max_login_connections, Moment::now()) {
            threads.sleep_until(Moment::now() + PAUSE).await;
        }
        let is_wildcard = listening.ip().is_some_and(|ip| ip.is_unspecified());
        let arrival = Arrival {
            id: proxy.pooler.new_id(),
            at: Moment::now(),
            address,
            local_address: is_wildcard
                .then(|| socket.local_address())
                .flatten()
                .map_or_else(|| listening.clone(), Arc::new),
            // The kernel gives out the lowest number that is free.
            lacks_descriptors: socket.fd().is_ok_and(|fd| fd.as_raw_fd() as u64 >= for_clients),
        };
        if let Some((worker, load)) =
            threads.workers().iter().zip(loads).min_by_key(|(_, load)| load.load(Ordering::Relaxed))
        {
            load.fetch_add(1, Ordering::Relaxed);
            let ticket = proxy.logins.enter(arrival.id, arrival.at);
            worker.spawn(login::run(proxy.clone(), socket, arrival, ticket, Load(load.clone())));
        }
    }
}
