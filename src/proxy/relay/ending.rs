//! When a client leaves or is ended: what still runs, what it is told, and what becomes of its backend.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Phase, Relay};
use crate::clock::Moment;
use crate::pool::{EventKind, Lease, Order};
use crate::proxy::{log_close, send_fatal};
use crate::session::{Departure, Pins};
use crate::wire::{Report, sqlstate};

const TERMINATE: &[u8] = b"X\0\0\0\x04";
pub const VANISHED: &str = "client unexpected eof";
const GOODBYE: &str = "client close request";
/// How often a departed client's statement is looked at.
const LOCK_WAIT_CHECK: Duration = Duration::from_millis(250);
/// The server is asked less and less often whether that statement waits for a lock.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Ending {
    Left(&'static str),
    Fatal(Report),
    /// By an operator, or by a timer that an operator set on locks.
    Killed(Report),
    /// Its backend is gone.
    Lost(Report),
}

impl From<Report> for Ending {
    fn from(report: Report) -> Ending {
        Ending::Fatal(report)
    }
}

impl Relay {
    /// Returns how much of `input` that uses: all of it.
    pub(super) fn note_goodbye(&mut self, input: &[u8], now: Moment) -> usize {
        self.note_gone(GOODBYE, now);
        self.has_input = false;
        input.len()
    }

    #[cold]
    pub(super) fn note_gone(&mut self, reason: &'static str, now: Moment) {
        let is_graceful = reason == GOODBYE || self.connection.unread().ends_with(TERMINATE);
        self.rare().gone.get_or_insert((now, if is_graceful { GOODBYE } else { reason }));
    }

    /// Ends the relay, unless work that the client sent must finish first, as it would on the server.
    pub(super) fn wind_down(&mut self, since: Moment, reason: &'static str, now: Moment) -> Result<(), Ending> {
        let has_input = self.has_input && !self.connection.unread().is_empty();
        let goes_on = match &self.phase {
            Phase::Free | Phase::Keeping(_) => (has_input || self.connection.backlog().is_some()) && reason == GOODBYE,
            Phase::Queued => reason == GOODBYE && self.claim.is_none(),
            Phase::Parked(_) | Phase::AwaitingPermit(_) => false,
            Phase::Attached(lease) => {
                let link = &lease.backend.link;
                let is_overdue = link.pins().contains(Pins::LOCK)
                    && now >= since.timeout(self.plan.config.setup.settings().abandoned_query_timeout);
                match link.departure() {
                    _ if is_overdue => false,
                    Departure::Finish { may_wait_for_lock } => {
                        if may_wait_for_lock || link.may_hold_locks() {
                            self.watch_locks();
                        }
                        true
                    }
                    // What it sent last may be the COMMIT, or the rest of a COPY.
                    _ if has_input && reason == GOODBYE && !link.may_be_locking() => true,
                    Departure::Scrub => has_input,
                    Departure::Cancel => false,
                }
            }
        };
        if !goes_on {
            return Err(Ending::Left(reason));
        }
        self.times.review_at = self.times.review_at.min(now + LOCK_WAIT_CHECK);
        Ok(())
    }

    /// Only the server knows whether a statement that may take a lock is waiting for it, holds it, or has none.
    fn watch_locks(&mut self) {
        let Phase::Attached(lease) = &self.phase else { return };
        let (pool, info, client) = (lease.pool().clone(), lease.info.clone(), Arc::clone(&self.client));
        if std::mem::replace(&mut self.rare().are_locks_watched, true) {
            return;
        }
        self.plan.config.dialer.threads.spawn(async move {
            let sql =
                format!("SELECT granted FROM pg_lock_status() WHERE locktype = 'advisory' AND pid = {}", info.pid());
            let (mut pause, patience) =
                (LOCK_WAIT_CHECK / 8, Moment::now().timeout(pool.config().setup.settings().abandoned_query_timeout));
            while info.client() == Some(client.id) {
                let (mut is_waiting, mut has_locks) = (false, false);
                let on_row = |row: &[&[u8]]| (is_waiting, has_locks) = (is_waiting || row == [b"f"], true);
                let is_unknown = pool.internal_query(Some(&info.key.endpoint), &sql, on_row).await.is_err();
                if is_waiting || (has_locks || is_unknown) && Moment::now() >= patience {
                    let report = Report::fatal(sqlstate::QUERY_CANCELED, "the client left a lock behind");
                    return client.order(Order::Kill { report, holder_of: Some(info.id) });
                }
                pause = (pause * 2).min(LONGEST_PAUSE);
                tokio::time::sleep(pause).await;
            }
        });
    }

    #[inline(never)]
    pub(super) fn end(mut self, ending: Ending) {
        let ending = self.gone().map_or(ending, |(_, reason)| Ending::Left(reason));
        let (kind, reason, report) = match &ending {
            Ending::Left(reason) => (EventKind::Abandoned, *reason, None),
            Ending::Fatal(report) | Ending::Killed(report) => {
                (EventKind::Killed, report.message.as_str(), Some(report))
            }
            Ending::Lost(report) => (EventKind::Lost, report.message.as_str(), Some(report)),
        };
        log_close(self.plan.config.setup.settings(), &**self.client, self.client.connected, reason, report);
        self.report_locks(kind, reason);
        self.connection.leave_batch();
        let is_shared = self.shares_backends();
        let (lease, is_lost) = (self.take_lease(), matches!(ending, Ending::Lost(_)));
        let is_between_messages = lease.as_ref().is_none_or(|lease| lease.backend.link.unread_reply() == 0);
        let Some(report) = report.filter(|_| is_between_messages).cloned() else {
            // Even with no FATAL, the client's socket closes before its locks are released.
            drop(self.connection);
            return lease.into_iter().for_each(|lease| dispose(lease, is_shared, is_lost.then_some(reason)));
        };
        tokio::spawn(async move {
            send_fatal(self.connection, &report, &self.plan.config.dialer.threads).await;
            lease.into_iter().for_each(|lease| dispose(lease, is_shared, is_lost.then_some(&report.message)));
            drop(self.client);
        });
    }

    fn report_locks(&self, kind: EventKind, reason: &str) {
        let Phase::Attached(lease) = &self.phase else { return };
        if lease.backend.link.pins().contains(Pins::LOCK) {
            let (oldest, database) = (lease.info.holdings.lock().oldest_held().cloned(), &self.client.database);
            database.hold_times.observe(Moment::now().since(self.times.holding_since));
            let event = self
                .event(kind, format!("the client's session ended while it held {}: {reason}", self.describe_held()));
            database.pooler.events.record(event.about_note(oldest.as_ref()));
        }
    }
}

fn dispose(lease: Box<Lease>, is_shared: bool, loss: Option<&str>) {
    let link = &lease.backend.link;
    let is_quiet =
        lease.info.activity.cancels.load(Ordering::Acquire) == 0 && lease.backend.connection.backlog().is_none();
    match (loss.or(lease.info.retirement()), link.departure()) {
        (Some(reason), _) => lease.close(reason),
        (None, Departure::Scrub) if is_quiet && link.is_expendable(is_shared) => lease.give_back(),
        (None, Departure::Scrub) if is_quiet => lease.scrub(),
        _ => lease.close("its client left in the middle of a request"),
    }
}
