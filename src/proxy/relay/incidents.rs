//! Puts what went wrong with a client's locks into words for operators.

use std::time::Duration;

use super::ending::Ending;
use super::frontend::Frontend;
use crate::pool::{EventKind, Lease, LockEvent};
use crate::session::{Event, Pins};
use crate::sql::Key;

const LOCKS_NAMED: usize = 8;

pub struct Incidents<'a> {
    front: &'a Frontend,
    lease: &'a Lease,
}

impl<'a> Incidents<'a> {
    pub fn of(front: &'a Frontend, lease: &'a Lease) -> Incidents<'a> {
        Incidents { front, lease }
    }

    #[cold]
    pub fn report(&self, event: Event) {
        let client = self.front.client();
        match event {
            Event::CallEnded
            | Event::Flush
            | Event::Answered(_)
            | Event::Vacates(_)
            | Event::AltersDefaults
            | Event::Signal(_) => {}
            Event::ProbeFailed(error) => {
                tracing::warn!("{client} stays pinned, because its backend could not be probed: {error}")
            }
            Event::NameTaken(_) if !self.front.settings().log_pooler_errors => {}
            Event::NameTaken(name) => {
                tracing::info!("{client} prepared statement '{}' was already prepared", name.escape_ascii())
            }
            Event::WrongUnlock(call) => {
                let detail =
                    format!("the client does not hold the lock that it tried to release; {}", self.holder(call.key));
                self.record(EventKind::WrongUnlock, detail, call.key, call.name.as_deref());
            }
            Event::Deadlock(call) => {
                let (key, name) = call.map(|call| (call.key, call.name)).unwrap_or_default();
                let (held, holder) = (self.held(), self.holder(key));
                let detail = format!(
                    "the server broke a deadlock by failing this client's call, which it made while it held {held}; {holder}"
                );
                self.record(EventKind::Deadlock, detail, key, name.as_deref());
            }
            Event::Collision { key, names } => {
                let [first, second] = names.each_ref().map(|name| String::from_utf8_lossy(name));
                let detail = format!("the names \"{first}\" and \"{second}\" have the same key, and so are one lock");
                self.record(EventKind::Collision, detail, Some(key), Some(&names[1]));
            }
        }
    }

    pub fn report_ending(&self, ending: &Ending) {
        let kind = match ending {
            Ending::Left => EventKind::Abandoned,
            Ending::Fatal(_) | Ending::Killed(_) => EventKind::Killed,
            Ending::Lost(_) => EventKind::Lost,
        };
        let (held, reason) = (self.held(), ending.reason(self.front));
        self.record_for_oldest(kind, format!("the client's session ended while it held {held}: {reason}"));
    }

    pub fn report_long_hold(&self, time: Duration) {
        let (seconds, held) = (time.as_secs(), self.held());
        let detail =
            format!("a lock has been held for {seconds} s, which is past lock_hold_warning; the client holds {held}");
        self.record_for_oldest(EventKind::LongHold, detail);
    }

    fn record_for_oldest(&self, kind: EventKind, detail: String) {
        let oldest = self.lease.info.holdings.lock().oldest_held().map(|note| (note.key, note.name.clone()));
        let (key, name) = oldest.unwrap_or_default();
        self.record(kind, detail, key, name.as_deref());
    }

    fn record(&self, kind: EventKind, detail: String, key: Option<Key>, name: Option<&[u8]>) {
        let event = LockEvent::by(kind, self.front.client(), detail).about(key, name);
        self.front.pool().database.pooler.events.record(LockEvent { pid: Some(self.lease.info.pid()), ..event });
    }

    fn held(&self) -> String {
        let holdings = self.lease.info.holdings.lock();
        let mut notes = holdings.notes().filter(|note| note.confirmed);
        let mut locks: Vec<String> = notes.by_ref().take(LOCKS_NAMED).map(ToString::to_string).collect();
        locks.extend(notes.next().map(|_| "more".into()));
        if locks.is_empty() { "locks".into() } else { locks.join(", ") }
    }

    fn holder(&self, key: Option<Key>) -> String {
        let Some(key) = key else { return "SHOW LOCKS lists the holders".into() };
        let pooler = &self.front.pool().database.pooler;
        let holder = pooler.backends_at(&self.lease.server_database).into_iter().find(|info| {
            let is_other_holder = info.id != self.lease.info.id && info.pins().contains(Pins::LOCK);
            is_other_holder && info.holdings.lock().notes().any(|note| note.confirmed && note.key == Some(key))
        });
        match holder.and_then(|info| info.client()) {
            Some(id) => format!("its holder is {}", pooler.describe_client(id)),
            None => "no other client of this lockkeeper holds it".into(),
        }
    }
}
