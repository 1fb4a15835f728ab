//! A cancel reaches the statement that it is meant for, wherever that is, and no other.

use std::sync::atomic::Ordering;

use tokio::sync::oneshot;

use super::ending::Ending;
use super::{Phase, Relay, Step};
use crate::pool::Order;
use crate::wire::{Report, sqlstate};

impl Relay {
    /// Serves the cancel requests that have come.
    #[cold]
    pub(super) fn cancel(&mut self, step: &mut Step<'_, '_>) -> Result<(), Ending> {
        let is_running = match &self.phase {
            // The statement that it is meant for has not been sent yet.
            Phase::Attached(lease)
                if !lease.backend.link.serves_request() && self.has_input && !self.connection.unread().is_empty() =>
            {
                return Ok(());
            }
            Phase::Attached(lease) => lease.backend.link.serves_request(),
            Phase::Free | Phase::Keeping(_) => false,
            Phase::Parked(_) | Phase::AwaitingPermit(_) | Phase::Queued => {
                self.refuse(Report::error(sqlstate::QUERY_CANCELED, "canceling statement due to user request"), step)?;
                step.cx.waker().wake_by_ref();
                false
            }
        };
        let requests = std::mem::take(&mut self.rare().cancels);
        if is_running {
            self.cancel_backend(requests);
        }
        Ok(())
    }

    /// `requests` are released when the server has the cancel.
    pub(super) fn cancel_backend(&self, requests: Vec<oneshot::Sender<()>>) {
        let Phase::Attached(lease) = &self.phase else { return };
        let (info, client, dialer) = (lease.info.clone(), self.client.clone(), self.plan.config.dialer.clone());
        info.activity.cancels.fetch_add(1, Ordering::AcqRel);
        self.plan.config.dialer.threads.spawn(async move {
            if let Err(error) = info.key.send(&dialer).await {
                tracing::warn!("{info} cancel request closing because: {error}");
                info.retire("a cancel may still be on its way to it");
            }
            info.activity.cancels.fetch_sub(1, Ordering::AcqRel);
            client.order(Order::Refresh);
            drop(requests);
        });
    }
}
