//! Puts what went wrong with a client's locks into words for operators.

use std::sync::Arc;

use super::{Phase, Relay};
use crate::pool::{EventKind, LockEvent, Member};
use crate::session::{Event, Pins};
use crate::sql::{Call, Key};

impl Relay {
    pub(super) fn event(&self, kind: EventKind, detail: String) -> LockEvent {
        let pid = if let Phase::Attached(lease) = &self.phase { Some(lease.member.pid()) } else { None };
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
                if self.plan.terms.setup.settings().log_pooler_errors {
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
        let holdings = lease.member.holdings.lock();
        let mut locks: Vec<String> =
            holdings.notes().filter(|note| note.confirmed).take(SHOWN + 1).map(ToString::to_string).collect();
        locks.iter_mut().skip(SHOWN).for_each(|more| *more = "more".into());
        if locks.is_empty() { "locks".into() } else { locks.join(", ") }
    }

    fn describe_holder(&self, key: Option<Key>) -> String {
        let (Some(key), Phase::Attached(own)) = (key, &self.phase) else {
            return "SHOW LOCKS lists the holders".into();
        };
        let holds = |member: &&Arc<Member>| {
            member.id != own.member.id
                && member.holdings.lock().notes().any(|note| note.confirmed && note.key == Some(key))
        };
        let members = self.client.database.pooler.members_at(&own.site);
        match members
            .iter()
            .filter(|member| member.pins().contains(Pins::LOCK))
            .find(holds)
            .and_then(|member| member.client())
        {
            Some(id) => format!("its holder is {}", self.client.database.pooler.describe_client(id)),
            None => "no other client of this lockkeeper holds it".into(),
        }
    }
}
