//! What the proxy learns from the answer to a statement that it watches.

use std::collections::VecDeque;

use super::locks::LockState;
use super::settings::is_identity;
use super::{Event, Link, Pins, Session, Vars};
use crate::sql::{Action, Call, Command, Effects};
use crate::wire::{reply, sqlstate};

/// A statement of the proxy's own in a client's Query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    /// It is added, to give start-up values back.
    Restoration,
    /// It stands in for the client's `DEALLOCATE ALL`, which would drop those values.
    DeallocateAll,
}

/// A statement whose answer the proxy reads.
#[derive(Debug, Default)]
pub struct Task {
    /// The first lock call in the text, and its note.
    pub call: Option<(Call, u64)>,
    pub command: Option<Command>,
    pub is_counted: bool,
    pub may_block: bool,
    /// It is itself one of the link's `lock_doubts`.
    pub doubts_locks: bool,
    /// The server has confirmed a real `DISCARD ALL`.
    pub has_discarded: bool,
    /// No setting was in doubt before this.
    pub knows_settings: bool,
    pub rows: usize,
    /// `None` is NULL.
    pub result: Option<bool>,
    pub failed: bool,
    pub deallocations: VecDeque<Box<[u8]>>,
    /// The positions of the proxy's own statements in the Query, and how many have completed in all.
    pub edits: VecDeque<(usize, Edit)>,
    pub completed: usize,
    /// The Query is the proxy's rendering of `DISCARD ALL`.
    pub discards: bool,
}

impl Task {
    /// Whether the statement that is answering now is the proxy's own.
    pub fn is_hiding(&self) -> bool {
        self.discards || self.edit().is_some()
    }

    pub fn edit(&self) -> Option<Edit> {
        self.edits.front().filter(|(position, _)| *position == self.completed).map(|(_, edit)| *edit)
    }

    pub fn row(&mut self, body: &[u8]) {
        self.rows += 1;
        if self.is_counted {
            // A function that returns void gives an empty value.
            self.result = reply::columns(body).next().flatten().map(|value| !matches!(value, b"f" | [0]));
        }
    }

    pub fn complete(&mut self, tag: &[u8], session: &mut Session, link: &mut Link) {
        let edit = self.edits.pop_front_if(|(position, _)| *position == self.completed).map(|(_, edit)| edit);
        self.completed += 1;
        match tag.strip_suffix(b"\0").unwrap_or(tag) {
            // The values were gone, as after a routine's DEALLOCATE ALL, so a probe must find what was reset.
            b"SELECT 0" if edit == Some(Edit::Restoration) => {
                self.knows_settings = false;
                link.doubt_about(Effects::LISTED_SETTINGS);
            }
            b"DEALLOCATE" => {
                if let Some(name) = self.deallocations.pop_front() {
                    link.lent.retain(|lent| *lent != name);
                    session.statements().set(name, None);
                }
            }
            tag @ (b"DEALLOCATE ALL" | b"DISCARD ALL") => {
                self.has_discarded = tag == b"DISCARD ALL";
                session.statements().retain_named(|_| false);
                link.cache.clear();
                link.lent.clear();
            }
            _ => {}
        }
    }

    /// Leaves the locks to a probe.
    pub fn stop_counting(&mut self, link: &mut Link) {
        if std::mem::take(&mut self.is_counted) {
            link.doubt_about(Effects::LOCKS);
        }
    }

    pub fn fail(&mut self, code: &[u8], events: &mut Vec<Event>) {
        self.failed = true;
        if code == sqlstate::DEADLOCK_DETECTED.as_bytes() && self.may_block {
            events.push(Event::Deadlock(self.call.as_ref().map(|(call, _)| call.clone())));
        }
    }

    /// An earlier error kept the statement from running.
    pub fn skip(self, link: &mut Link, events: &mut Vec<Event>) {
        if let Some((_, note)) = self.call {
            link.holdings.lock().conclude(note, false);
            events.push(Event::CallEnded);
        }
    }

    pub fn owes_discard_tag(&self) -> bool {
        self.discards && !self.failed
    }

    pub fn finish(mut self, session: &mut Session, link: &mut Link, events: &mut Vec<Event>) {
        // Any other statement in doubt may take its lock later, from a portal or a deferred trigger.
        let is_alone = link.lock_doubts == u32::from(self.doubts_locks);
        match self.command.take() {
            Some(Command::LockCall) => {
                events.push(Event::CallEnded);
                self.count(link, is_alone, events);
            }
            _ if self.failed => {}
            Some(Command::Cleanup { unlocks_all, resets_all }) => {
                if unlocks_all && is_alone {
                    release_all(link);
                }
                if resets_all && self.knows_settings && link.doubt.settings.is_empty() && link.is_between_transactions()
                {
                    let identity = session.settings.iter().filter(|(name, _)| is_identity(name));
                    let settings =
                        session.origin.settings.iter().filter(|(name, _)| !is_identity(name)).chain(identity).collect();
                    set_settings(settings, session, link);
                }
            }
            Some(Command::DiscardAll) if self.discards || self.has_discarded => {
                release_all(link);
                set_settings(session.origin.settings.clone(), session, link);
                session.statements = session.statements.take().filter(|_| !self.discards);
                if !self.discards {
                    // The real one has committed, so the start-up values can come back in a transaction of their own.
                    link.settings = Default::default();
                    link.needs_replay = link.settings != session.settings;
                }
                (link.pins, link.doubt) = (link.pins & Pins::PERMANENT, Default::default());
                link.sql_names.clear();
            }
            _ => {}
        }
    }

    fn count(self, link: &mut Link, is_alone: bool, events: &mut Vec<Event>) {
        let Some((call, note)) = self.call.filter(|_| self.is_counted) else { return };
        if self.failed || self.rows != 1 {
            return link.doubt_about(Effects::LOCKS);
        }
        let action = call.function.action;
        match (action, self.result == Some(true)) {
            (Action::UnlockAll, _) if is_alone => return release_all(link),
            (Action::UnlockAll, _) => return,
            (Action::Unlock, true) => link.holdings.lock().release(&call),
            (Action::Unlock, false) if self.result.is_some() => events.push(Event::WrongUnlock(call)),
            (Action::Unlock, false) => {}
            (Action::Lock | Action::TryLock, taken) => link.holdings.lock().conclude(note, taken),
        }
        if self.result == Some(true) {
            link.locks = link.locks.after(action);
        }
    }
}

fn release_all(link: &mut Link) {
    link.locks = LockState::Clean;
    link.holdings.lock().release_all();
}

fn set_settings(settings: Vars, session: &mut Session, link: &mut Link) {
    session.settings = if settings == session.origin.settings { session.origin.settings.clone() } else { settings };
    link.settings = session.settings.clone();
    link.hides_settings = false;
    link.doubt.effects -= Effects::SETTINGS;
}
