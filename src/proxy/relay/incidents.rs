//! Puts what went wrong with a client's locks into words for operators.

use std::sync::Arc;

use super::{Phase, Relay};
use crate::pool::{BackendInfo, EventKind, LockEvent};
use crate::session::{Event, Pins};
use crate::sql::{Call, Key};

impl Relay {
    pub(super) fn event(&self, kind: EventKind, detail: String) -> LockEvent {
        let pid = if let Phase::Attached(lease) = &self.phase { Some(lease.info.pid()) } else { None };
        LockEvent { pid, ..LockEvent::by(kind, &self.client, detail) }
    }

    #[cold]
    pub(super) fn report(&mut self, event: Event) {
        let about = |event: LockEvent, call: Option<Call>| {
            call.iter().fold(event, |event, call| event.about(call.key, call.name.as_deref()))
        };
        let event = match event {
            Event::CallEnded => {
                return self.claim.iter_mut().for_each(|claim| (claim.turn, claim.timeout) = (None, None));
            }
            Event::ProbeFailed(error) => {
                return tracing::warn!(
                    "{} stays pinned, because its backend could not be probed: {error}",
                    **self.client
                );
            }
            Event::NameTaken(name) => {
                if self.plan.config.setup.settings().log_pooler_errors {
                    tracing::info!(
                        "{} prepared statement '{}' was already prepared",
                        **self.client,
                        name.escape_ascii()
                    );
                }
                return;
            }
            Event::WrongUnlock(call) => {
                let detail = format!(
                    "the client does not hold the lock that it tried to release; {}",
                    self.describe_holder(call.key)
                );
                about(self.event(EventKind::WrongUnlock, detail), Some(call))
            }
            Event::Deadlock(call) => {
                let key = call.as_ref().and_then(|call| call.key);
                let detail = format!(
                    "the server broke a deadlock by failing this client's call, which it made while it held {}; {}",
                    self.describe_held(),
                    self.describe_holder(key)
                );
                about(self.event(EventKind::Deadlock, detail), call)
            }
            Event::Collision { key, names: [first, second] } => {
                let detail = format!(
                    "the names \"{}\" and \"{}\" have the same key, and so are one lock",
                    String::from_utf8_lossy(&first),
                    String::from_utf8_lossy(&second)
                );
                self.event(EventKind::Collision, detail).about(Some(key), Some(&second))
            }
        };
        self.client.database.pooler.events.record(event);
    }

    pub(super) fn describe_held(&self) -> String {
        const SHOWN: usize = 8;
        let Phase::Attached(lease) = &self.phase else { return String::new() };
        let holdings = lease.info.holdings.lock();
        let mut locks: Vec<String> =
            holdings.notes().filter(|note| note.confirmed).take(SHOWN + 1).map(ToString::to_string).collect();
        locks.iter_mut().skip(SHOWN).for_each(|more| *more = "more".into());
        if locks.is_empty() { "locks".into() } else { locks.join(", ") }
    }

    fn describe_holder(&self, key: Option<Key>) -> String {
        let (Some(key), Phase::Attached(own)) = (key, &self.phase) else {
            return "SHOW LOCKS lists the holders".into();
        };
        let holds = |info: &&Arc<BackendInfo>| {
            info.id != own.info.id && info.holdings.lock().notes().any(|note| note.confirmed && note.key == Some(key))
        };
        let backends = self.client.database.pooler.backends_at(&own.server_database);
        match backends.iter().filter(|info| info.pins().contains(Pins::LOCK)).find(holds).and_then(|info| info.client())
        {
            Some(id) => format!("its holder is {}", self.client.database.pooler.describe_client(id)),
            None => "no other client of this lockkeeper holds it".into(),
        }
    }
}
