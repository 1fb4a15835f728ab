//! What the proxy learns from the answer to a statement that it watches.

use std::collections::VecDeque;

use super::link::{Leftover, Residue};
use super::settings::is_identity;
use super::signal::Delivery;
use super::{Event, Link, Session, Vars};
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
    /// The custom settings that it names.
    pub defines: Vec<Box<[u8]>>,
    pub signal: Option<Delivery>,
    pub deallocations: VecDeque<Box<[u8]>>,
    /// The positions of the proxy's own statements in the Query, and how many have completed in all.
    pub edits: VecDeque<(usize, Edit)>,
    pub completed: usize,
    /// The Query is the proxy's rendering of `DISCARD ALL`.
    pub discards: bool,
}

impl Task {
    /// Whether a probe afterwards can stand in for reading its answer.
    pub fn can_be_left_to_a_probe(&self) -> bool {
        let touches_statements = !self.deallocations.is_empty()
            || matches!(self.command, Some(Command::DiscardAll | Command::DeallocateAll));
        self.edits.is_empty() && self.signal.is_none() && !self.discards && !touches_statements
    }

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
                link.residue.doubt(Effects::LISTED_SETTINGS | Effects::RESETS);
            }
            b"DEALLOCATE" => {
                if let Some(name) = self.deallocations.pop_front() {
                    link.transaction.note_deallocated(Some(&name));
                    session.statements().set(name, None);
                }
            }
            tag @ (b"DEALLOCATE ALL" | b"DISCARD ALL") => {
                self.has_discarded = tag == b"DISCARD ALL";
                session.statements().retain_named(|_| false);
                link.cache.clear();
                link.transaction.note_deallocated(None);
            }
            _ => {}
        }
    }

    /// Leaves the locks to a probe.
    pub fn stop_counting(&mut self, residue: &mut Residue) {
        if std::mem::take(&mut self.is_counted) {
            residue.doubt(Effects::LOCKS);
        }
    }

    pub fn fail(&mut self, code: &[u8], events: &mut Vec<Event>) {
        self.failed = true;
        // These come before a statement has run.
        let has_not_run = code.starts_with(b"42") || code == sqlstate::IN_FAILED_TRANSACTION.as_bytes();
        if has_not_run && (self.completed == 0 || code == sqlstate::INVALID_NAME.as_bytes()) {
            self.defines.clear();
        }
        if code == sqlstate::DEADLOCK_DETECTED.as_bytes() && self.may_block {
            events.push(Event::Deadlock(self.call.as_ref().map(|(call, _)| call.clone())));
        }
    }

    /// An earlier error kept the statement from running.
    pub fn skip(self, link: &mut Link, events: &mut Vec<Event>) {
        if let Some((_, note)) = self.call {
            link.holdings().lock().conclude(note, false);
            events.push(Event::CallEnded);
        }
    }

    /// Whether its end is that of the client's subscription.
    pub fn discards_all(&self) -> bool {
        self.discards || self.has_discarded
    }

    pub fn owes_discard_tag(&self) -> bool {
        self.discards && !self.failed
    }

    pub fn finish(mut self, session: &mut Session, link: &mut Link, events: &mut Vec<Event>) {
        // Any other statement in doubt may take its lock later, from a portal or a deferred trigger.
        let is_alone = link.residue.lock_doubts() == u32::from(self.doubts_locks);
        let is_final = self.knows_settings && link.is_between_transactions();
        if !self.defines.is_empty() {
            link.define(session, self.defines.iter().map(|name| &**name));
        }
        match self.command.take() {
            Some(Command::LockCall) => {
                events.push(Event::CallEnded);
                self.count(&mut link.residue, is_alone, events);
            }
            _ if self.failed => {}
            Some(Command::Signal { .. }) if let Some(Delivery::Due(signal)) = self.signal => {
                events.push(Event::Signal(signal))
            }
            Some(Command::Set) if is_final => link.residue.settings_doubt().note_all_set(),
            Some(Command::Cleanup { unlocks_all, resets_all }) => {
                if unlocks_all && is_alone {
                    link.residue.release_all();
                }
                if is_final && link.residue.doubts(Effects::SETTINGS) {
                    conclude_resets(resets_all, session, link);
                }
            }
            Some(Command::DiscardAll) if self.discards_all() => {
                session.set_settings(session.origin.settings().clone());
                session.subscription = None;
                link.residue.note_discarded();
                link.state.note_reset();
                link.leftovers.note_discarded(if self.discards { Leftover::SEQUENCES } else { Leftover::all() });
                link.leftovers.change_hands();
                if self.discards {
                    session.statements = None;
                    link.state.note_settings(session.settings.clone());
                } else if link.state.differs_from(session) {
                    // The real one has committed, so the start-up values can come back in a transaction of their own.
                    link.visit.require_replay();
                }
            }
            _ => {}
        }
    }

    fn count(self, residue: &mut Residue, is_alone: bool, events: &mut Vec<Event>) {
        let Some((call, note)) = self.call.filter(|_| self.is_counted) else { return };
        if self.failed || self.rows != 1 {
            return residue.doubt(Effects::LOCKS);
        }
        let action = call.function.action;
        match (action, self.result == Some(true)) {
            (Action::UnlockAll, _) if is_alone => return residue.release_all(),
            (Action::UnlockAll, _) => return,
            (Action::Unlock, true) => residue.holdings().lock().release(&call),
            (Action::Unlock, false) if self.result.is_some() => events.push(Event::WrongUnlock(call)),
            (Action::Unlock, false) => {}
            (Action::Lock | Action::TryLock, taken) => residue.holdings().lock().conclude(note, taken),
        }
        if self.result == Some(true) {
            residue.count(action);
        }
    }
}

/// Statements that only reset have committed, and the start-up values have been given back. That needs no probe.
fn conclude_resets(resets_all: bool, session: &mut Session, link: &mut Link) {
    let doubt = link.residue.settings_doubt();
    if doubt.names().iter().any(|name| is_identity(name)) {
        return;
    }
    let was_reset = |name: &[u8]| !is_identity(name) && (resets_all || doubt.has(name));
    let kept = session.settings.iter().filter(|(name, _)| !was_reset(name));
    let settings: Vars = kept.chain(session.origin.settings().iter().filter(|(name, _)| was_reset(name))).collect();
    session.set_settings(settings);
    if resets_all {
        link.state.note_reset();
    }
    link.state.note_settings(session.settings.clone());
    link.residue.note_settings_known();
}
