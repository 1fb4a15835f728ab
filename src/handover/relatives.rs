//! The other processes that serve this one's clients, and the cancels and kills that must reach a client wherever it is.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::channel::Letter;
use crate::pool::{Client, Order};
use crate::proxy::{Proxy, cancel};
use crate::saved::Message;
use crate::wire::{Report, sqlstate};

pub type Outbox = UnboundedSender<Letter>;

/// A cancel waits this long for a process that has yet to call.
const CALL_WITHIN: Duration = Duration::from_secs(3);

/// Both are by pid.
#[derive(Default)]
pub struct Relatives {
    outboxes: Mutex<Vec<(u32, Outbox)>>,
    expected: Mutex<HashMap<u32, (Outbox, UnboundedReceiver<Letter>)>>,
}

fn cancel_letter(pid: u32, secret: Bytes, is_returned: bool, requester: Option<OwnedFd>) -> Letter {
    let message = Message::Cancel { pid, secret, is_returned, requester: requester.as_ref().map(|_| 0) };
    (message, requester.into_iter().collect())
}

impl Relatives {
    /// It counts as one until the receiver is dropped.
    pub fn add(&self, pid: u32) -> (Outbox, UnboundedReceiver<Letter>) {
        if let Some(kept) = self.expected.lock().remove(&pid) {
            return kept;
        }
        let (outbox, letters) = unbounded_channel();
        let mut all = self.outboxes.lock();
        all.retain(|(_, outbox)| !outbox.is_closed());
        all.push((pid, outbox.clone()));
        (outbox, letters)
    }

    /// Keeps the letters for these until they call.
    pub fn expect(self: &Arc<Self>, pids: &[u32]) {
        for &pid in pids {
            let kept = self.add(pid);
            self.expected.lock().insert(pid, kept);
        }
        let own = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(CALL_WITHIN).await;
            own.expected.lock().clear();
        });
    }

    pub fn pids(&self) -> Vec<u32> {
        self.outboxes.lock().iter().filter(|(_, outbox)| !outbox.is_closed()).map(|(pid, _)| *pid).collect()
    }

    /// `requester` is kept open until each has done what it can.
    pub fn cancel(&self, pid: u32, secret: &Bytes, requester: &OwnedFd) {
        for (_, outbox) in self.outboxes.lock().iter().filter(|(_, outbox)| !outbox.is_closed()) {
            _ = outbox.send(cancel_letter(pid, secret.clone(), false, requester.try_clone().ok()));
        }
    }
}

/// For an order to a client that the other process has. What concerns only this one is dropped.
pub fn pass_on(order: Order, client: &Client, outbox: &Outbox) {
    let kill = |report: &Report| (Message::Kill { key: client.key, report: report.save(), is_returned: false }, vec![]);
    _ = outbox.send(match order {
        Order::Cancel(_) => cancel_letter(client.pid(), cancel::secret(client).into(), false, None),
        Order::Kill { report, .. } => kill(&report),
        Order::Depose(deposal) => kill(&deposal.report),
        Order::Adopt(lease, refusal) => {
            _ = refusal.send(lease);
            kill(&Report::fatal(sqlstate::ADMIN_SHUTDOWN, "terminating connection because it has left a lock behind"))
        }
        Order::Refresh | Order::Retry | Order::Settle => return,
    });
}

/// Carries out a cancel or a kill, and returns any other message. One for a client that has just moved goes back.
pub fn obey(letter: Letter, proxy: &Arc<Proxy>, outbox: &Outbox) -> Option<Letter> {
    match letter {
        (Message::Cancel { pid, secret, is_returned, .. }, mut requester) => {
            let (proxy, outbox) = (proxy.clone(), outbox.clone());
            tokio::spawn(async move {
                if !cancel::deliver(&proxy, pid, &secret).await && !is_returned {
                    _ = outbox.send(cancel_letter(pid, secret, true, requester.pop()));
                }
            });
        }
        (Message::Kill { key, report, is_returned }, _) => {
            match proxy.pooler.client_by_key(key).filter(|client| !client.is_remote()) {
                Some(client) => client.kill(Report::decode(&report).into_fatal()),
                None if !is_returned => _ = outbox.send((Message::Kill { key, report, is_returned: true }, vec![])),
                None => {}
            }
        }
        other => return Some(other),
    }
    None
}
