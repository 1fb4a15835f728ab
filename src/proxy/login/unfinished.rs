//! The logins that have not finished. They have a bound of their own, so they cannot keep real clients out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock::Moment;
use crate::proxy::Proxy;
use crate::wire::{CodecError, Report, sqlstate};

/// A login is not dropped for a newer one before this age: in a rush of real clients, the newer
/// ones wait in the kernel's queue instead.
const SILENT_GRACE: Duration = Duration::from_millis(100);
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);

#[derive(Debug)]
struct Pending {
    accepted: Moment,
    has_spoken: bool,
    end: oneshot::Sender<Report>,
}

type List = Arc<Mutex<BTreeMap<u64, Pending>>>;

#[derive(Debug, Default)]
pub struct Unfinished(List);

#[derive(Debug)]
pub struct Ticket {
    list: List,
    id: u64,
    ended: oneshot::Receiver<Report>,
}

impl Unfinished {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn enter(&self, id: u64, accepted: Moment) -> Ticket {
        let (end, ended) = oneshot::channel();
        self.0.lock().insert(id, Pending { accepted, has_spoken: false, end });
        Ticket { list: self.0.clone(), id, ended }
    }

    /// Drops the oldest if there are `limit` or more, and says whether there is room now.
    pub fn make_room(&self, limit: usize, now: Moment) -> bool {
        let mut list = self.0.lock();
        if list.len() < limit.max(1) {
            return true;
        }
        let is_overdue =
            |_: &u64, login: &mut Pending| now >= login.accepted + if login.has_spoken { GRACE } else { SILENT_GRACE };
        let Some((_, oldest)) = list.extract_if(.., is_overdue).next() else { return false };
        _ = oldest.end.send(Report::fatal(
            sqlstate::TOO_MANY_CONNECTIONS,
            "this login was the oldest of too many unfinished ones (max_login_connections)",
        ));
        true
    }
}

/// Enforces `client_login_timeout`, which runs from the accept whatever drips in.
pub async fn expire(proxy: Arc<Proxy>) {
    loop {
        tokio::time::sleep(TICK).await;
        let (now, timeout) = (Moment::now(), proxy.pooler.setup().settings().client_login_timeout);
        for (_, login) in proxy.logins.0.lock().extract_if(.., |_, login| now >= login.accepted.timeout(timeout)) {
            _ = login.end.send(Report::protocol("client_login_timeout: the login did not finish in time"));
        }
    }
}

impl Ticket {
    /// It has sent a whole packet.
    pub fn note_progress(&self) {
        self.list.lock().entry(self.id).and_modify(|login| login.has_spoken = true);
    }

    /// Runs one step of the login, unless that is ended first.
    pub async fn guard<T>(&mut self, step: impl Future<Output = Result<T, CodecError>>) -> Result<T, CodecError> {
        tokio::select! {
            biased;
            result = step => result,
            Ok(report) = &mut self.ended => Err(report.into()),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.list.lock().remove(&self.id);
    }
}
