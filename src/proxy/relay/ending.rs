//! When a client leaves or is ended: what it is told, and what becomes of its backend.

use super::frontend::Frontend;
use crate::pool::Lease;
use crate::proxy::{log_close, send_fatal};
use crate::session::Departure;
use crate::wire::Report;

#[derive(Debug)]
pub enum Ending {
    Left,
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

impl Ending {
    fn report(&self) -> Option<&Report> {
        match self {
            Ending::Left => None,
            Ending::Fatal(report) | Ending::Killed(report) | Ending::Lost(report) => Some(report),
        }
    }

    pub fn reason(&self, front: &Frontend) -> &str {
        let said_goodbye = front.gone().is_some_and(|gone| gone.said_goodbye);
        let departure = if said_goodbye { "client close request" } else { "client unexpected eof" };
        self.report().map_or(departure, |report| &report.message)
    }

    /// The client's socket has its FATAL, or is closed, before its locks are released.
    pub fn carry_out(self, front: Frontend, lease: Option<Box<Lease>>) {
        log_close(front.settings(), front.client(), front.client().connected, self.reason(&front), self.report());
        let is_between_messages = lease.as_ref().is_none_or(|lease| lease.backend.link.unread_reply() == 0);
        let fatal =
            self.report().filter(|_| is_between_messages).map(|report| (report.clone(), front.threads().clone()));
        let (is_shared, (connection, client)) = (front.shares_backends(), front.into_parts());
        let finish = move || {
            if let Some(lease) = lease {
                self.dispose(lease, is_shared);
            }
            drop(client);
        };
        let Some((report, threads)) = fatal else {
            drop(connection);
            return finish();
        };
        tokio::spawn(async move {
            send_fatal(connection, &report, &threads).await;
            finish();
        });
    }

    fn dispose(&self, lease: Box<Lease>, is_shared: bool) {
        let link = &lease.backend.link;
        let is_quiet = lease.is_quiet();
        let loss = if let Ending::Lost(report) = self { Some(report.message.as_str()) } else { None };
        match (loss.or(lease.info.retirement()), link.departure()) {
            (Some(reason), _) => lease.close(reason),
            (None, Departure::Scrub) if is_quiet && link.is_expendable(is_shared) => lease.give_back(),
            (None, Departure::Scrub) if is_quiet => lease.scrub(),
            _ => lease.close("its client left in the middle of a request"),
        }
    }
}
