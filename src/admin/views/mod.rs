//! The proxy's state as plain rows, for the console, the metrics and the web page alike.

mod averages;
mod channels;
mod detection;
mod hosts;
mod locks;
mod pins;
mod pools;

use std::sync::Arc;

pub use averages::{Period, last_period, take_averages};
pub use channels::{ChannelRow, Listeners, channels};
pub use detection::{DetectionRow, detection};
pub use hosts::{HostRow, hosts};
pub use locks::{LockRow, Locks, Unseen, locks};
pub use pins::{PinRow, pins};
pub use pools::{BackendCounts, ClientCounts, PoolRow, pools};

use crate::pool::{Client, Pooler};

/// [`Pooler::client`] searches, which is too slow for once a row.
fn clients_by_id(pooler: &Pooler) -> foldhash::HashMap<u64, Arc<Client>> {
    pooler.clients().into_iter().map(|client| (client.id, client)).collect()
}
