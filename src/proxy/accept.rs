//! Accepts connections, and gives each to a worker.

use std::sync::Arc;
use std::time::Duration;

use super::{Proxy, login};
use crate::clock::Moment;
use crate::net::{Acceptor, Address, Listener, descriptors};
use crate::threads::{self, vital};

const ACCEPTS_AT_ONCE: usize = 64;
const PAUSE: Duration = Duration::from_millis(20);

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
    for listener in proxy.listeners().clients {
        threads.workers()[0].spawn(vital("the accept loop", serve(proxy.clone(), listener)));
    }
    threads.spawn(vital("the expiry of logins", login::expire(proxy.clone())));
    if let workers @ 2.. = threads.workers().len() {
        let pooler = proxy.pooler.clone();
        threads.spawn(threads::spread::adjust(workers, move || pooler.setup().settings().worker_busy_percent));
    }
}

async fn serve(proxy: Arc<Proxy>, listener: Listener) {
    let mut acceptor = match listener.watch() {
        Ok(acceptor) => acceptor,
        Err(error) => return tracing::error!("cannot accept on {}: {error}", listener.address),
    };
    // The console stays within reach while a shutdown waits.
    let stays_open = listener.address.ip().is_none() || proxy.takes_cancels_while_draining();
    drop(listener);
    let accepting = accept_all(&proxy, &mut acceptor);
    if stays_open { accepting.await } else { _ = proxy.stopping.run_until_cancelled(accepting).await }
}

async fn accept_all(proxy: &Arc<Proxy>, acceptor: &mut Acceptor) {
    let (threads, listening) = (&proxy.pooler.threads, Arc::new(acceptor.listener.address.clone()));
    let mut is_failing = false;
    for round in 1usize.. {
        if round % ACCEPTS_AT_ONCE == 0 {
            threads::take_turns().await;
        }
        let (socket, address) = match proxy.accept(acceptor.accept()).await {
            None => return,
            Some(Ok(accepted)) => accepted,
            Some(Err(error)) => {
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
            lacks_descriptors: socket.fd().is_ok_and(|fd| !descriptors::may_serve_client(fd)),
        };
        let ticket = proxy.logins.enter(arrival.id, arrival.at);
        threads.home(arrival.id).spawn(login::run(proxy.clone(), socket, arrival, ticket));
    }
}
