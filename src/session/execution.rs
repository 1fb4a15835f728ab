//! What the proxy does around a statement that is about to run, and what it learns from the result.

use std::collections::VecDeque;

use super::holdings::Note;
use super::locks::LockState;
use super::outgoing::Outgoing;
use super::settings::{is_identity, restoration};
use super::{Context, Event, Link, Pins, Session};
use crate::sql::{self, Action, Call, Command, Details, Effects, StatementUse};
use crate::wire::request::Parameter;
use crate::wire::{reply, sqlstate};

use super::client::Judged;

/// Past this many names, the server is asked to list the settings instead.
const MAX_DOUBTED_SETTINGS: usize = 1000;

/// Statements with none of these need no more than their effects noted.
const NOTABLE: Effects =
    Effects::WRITES.union(Effects::BEGINS).union(Effects::COMMITS).union(Effects::ADVANCES_SEQUENCE).complement();

/// A statement whose answer the proxy reads.
#[derive(Debug, Default)]
pub struct Task {
    /// The first lock call in the text, and its note.
    call: Option<(Call, u64)>,
    command: Option<Command>,
    is_counted: bool,
    may_block: bool,
    /// It is itself one of the link's `lock_doubts`.
    doubts_locks: bool,
    /// The server has confirmed a real `DISCARD ALL`.
    has_discarded: bool,
    /// No setting was in doubt before this.
    knows_settings: bool,
    rows: usize,
    /// `None` is NULL.
    result: Option<bool>,
    failed: bool,
    deallocations: VecDeque<Box<[u8]>>,
    /// The positions of the proxy's own statements in the Query, and how many have completed in all.
    pub hidden: VecDeque<usize>,
    completed: usize,
    /// The Query is the proxy's rendering of `DISCARD ALL`.
    pub discards: bool,
}

/// A portal that must be watched when it is executed.
#[derive(Debug)]
pub struct Bound {
    pub portal: Box<[u8]>,
    pub effects: Effects,
    pub task: Box<Task>,
    /// Statements that give start-up values back afterwards.
    pub restorations: Vec<String>,
}

/// One statement on its way to the server.
pub struct Execution<'a> {
    pub judged: &'a Judged,
    pub text: &'a [u8],
    /// `None` if the Bind was too long to read.
    pub parameters: Option<&'a [Parameter<'a>]>,
}

impl Link {
    /// A result is counted only if its Execute follows its Bind: after anything else, the name
    /// could stand for another portal.
    #[cold]
    pub(super) fn stop_counting_portals(&mut self) {
        let mut bound = std::mem::take(&mut self.bound);
        bound.iter_mut().for_each(|bound| bound.task.stop_counting(self));
        self.bound = bound;
    }
}

impl Bound {
    /// More portals than this that are bound and not executed are left to a probe.
    pub const MAX: usize = 64;
}

impl Execution<'_> {
    #[inline]
    pub fn is_notable(judged: &Judged) -> bool {
        judged.verdict.details.is_some() || judged.verdict.effects.intersects(NOTABLE)
    }

    /// For every statement, before any of it is written.
    #[inline]
    pub fn guard_sequences(effects: Effects, server: &mut Outgoing<'_>, cx: &Context<'_>) {
        if !effects.intersects(Effects::WRITES | Effects::ADVANCES_SEQUENCE | Effects::READS_SEQUENCE) {
            return;
        }
        if effects.contains(Effects::READS_SEQUENCE) {
            cx.catalog.note_sequence_read();
        }
        if !std::mem::replace(&mut server.link.has_own_sequences, true)
            && cx.catalog.sequences_are_read()
            && cx.policy.shares_backends()
        {
            server.ahead(|server, audience| server.execute("DISCARD SEQUENCES", audience));
        }
    }

    #[inline]
    pub fn record(judged: &Judged, link: &mut Link) {
        link.in_flight |= judged.verdict.effects;
        link.ran |= judged.verdict.effects;
        link.version =
            Some(if link.version.is_none_or(|version| version == judged.version) { judged.version } else { 0 });
    }

    /// For a notable statement: notes what it may leave behind.
    pub fn begin(&self, session: &Session, link: &mut Link, cx: &Context<'_>, events: &mut Vec<Event>) -> Box<Task> {
        let verdict = &self.judged.verdict;
        let mut task = Box::new(Task {
            command: verdict.command().cloned(),
            is_counted: verdict.counted_call().is_some() && cx.catalog.trusts(self.judged.version),
            may_block: verdict.effects.contains(Effects::BLOCKS),
            knows_settings: !link.doubt.effects.intersects(Effects::SETTINGS)
                && link.status == reply::Status::Idle
                && !link.is_busy(),
            ..Task::default()
        });
        let effects = if task.is_counted { verdict.effects - Effects::LOCKS } else { verdict.effects };
        link.doubt_about(effects);
        task.doubts_locks = effects.contains(Effects::LOCKS);
        if effects.contains(Effects::PERMANENT) {
            link.pins |= Pins::PERMANENT;
        }
        // DDL that names nothing watched is harmless only if nothing has become watched meanwhile.
        if effects.contains(Effects::RESHAPES)
            || effects.contains(Effects::DDL | Effects::WRITES) && cx.snapshot().version != self.judged.version
        {
            link.definition.get_or_insert_with(|| cx.catalog.begin_definition());
        }
        let nothing = Details::default();
        let details = verdict.details.as_deref().unwrap_or(&nothing);
        self.doubt_settings(details, session, link);
        task.call = self.note_locks(details, session, link, cx, events);
        for (usage, name) in &details.statements {
            match usage {
                StatementUse::Deallocate => task.deallocations.push_back(name.clone()),
                StatementUse::Prepare if !link.sql_names.contains(name) => link.sql_names.push(name.clone()),
                StatementUse::Prepare | StatementUse::Execute => {}
            }
        }
        task
    }

    fn doubt_settings(&self, details: &Details, session: &Session, link: &mut Link) {
        let parameters = self.parameters.unwrap_or_default();
        let mut names: Vec<&[u8]> = details.settings.iter().map(|name| &**name).collect();
        for call in &details.setting_calls {
            let Some(name) = call.name.text(parameters) else {
                link.doubt_about(Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS);
                continue;
            };
            link.ran |= sql::setting_effects(name);
            link.pins
                .set(Pins::PERMANENT, link.pins.contains(Pins::PERMANENT) || link.ran.contains(Effects::PERMANENT));
            // A value that turns out to be NULL is a reset.
            if call.value.text(parameters).is_none()
                && session.origin.settings.get(&name.to_ascii_lowercase()).is_some()
            {
                link.doubt_about(Effects::LISTED_SETTINGS);
            }
            names.push(name);
        }
        if self.judged.verdict.effects.contains(Effects::HIDDEN_SETTINGS) {
            let texts = parameters.iter().filter_map(|parameter| parameter.bytes());
            names.extend(texts.filter_map(|text| sql::setting_names(text).next().filter(|name| *name == text)));
        }
        for name in names {
            let name: Box<[u8]> = name.to_ascii_lowercase().into();
            if link.doubt.settings.len() >= MAX_DOUBTED_SETTINGS
                || !session.dialect.is_utf8() && !name.is_ascii()
                || str::from_utf8(&name).is_err()
            {
                link.doubt_about(Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS);
            } else if !link.doubt.settings.contains(&name) {
                link.doubt.settings.push(name);
            }
        }
    }

    fn note_locks(
        &self,
        details: &Details,
        session: &Session,
        link: &mut Link,
        cx: &Context<'_>,
        events: &mut Vec<Event>,
    ) -> Option<(Call, u64)> {
        let effects = self.judged.verdict.effects;
        let mut query = None;
        let mut note = |call: Option<&Call>| {
            let mut note = Note::new(call, query.get_or_insert_with(|| Note::shorten(self.text)).clone(), cx.now);
            if let Some((key, name)) = note.key.zip(note.name.as_ref()) {
                let (in_use, other) = cx.lock_names.claim(key, name);
                events.extend(other.map(|other| Event::Collision { key, names: [(*other).into(), (**name).into()] }));
                note.name_in_use = Some(in_use.into());
            }
            link.has_notes = true;
            link.holdings.lock().add(note)
        };
        // The text of DDL can hold passwords, and operators would see it.
        if effects.contains(Effects::DDL | Effects::WRITES) {
            return None;
        }
        if details.calls.is_empty() && effects.intersects(Effects::LOCKS | Effects::TRANSACTION_LOCKS) {
            note(None);
        }
        let calls = details
            .calls
            .iter()
            .map(|site| site.resolve(self.parameters.unwrap_or_default(), session.dialect.is_utf8()));
        let noted = calls.map(|call| {
            let id = if call.function.acquires() { note(Some(&call)) } else { 0 };
            (call, id)
        });
        noted.reduce(|first, _| first)
    }

    /// For a statement in the extended protocol: what to run after it to give start-up values back.
    pub fn restorations(&self, session: &Session) -> Vec<String> {
        let details =
            self.judged.verdict.details.as_ref().filter(|details| details.command != Some(Command::DiscardAll));
        let Some(details) = details else { return vec![] };
        let (origin, parameters) = (&session.origin.settings, self.parameters.unwrap_or_default());
        let by_text = details.resets.iter().map(|reset| restoration(origin, reset.name.as_deref(), reset.local));
        let null_calls = details.setting_calls.iter().filter(|call| call.value.is_null(parameters));
        let by_parameter =
            null_calls.map(|call| restoration(origin, Some(&call.name.text(parameters)?.to_ascii_lowercase()), false));
        by_text.chain(by_parameter).flatten().collect()
    }
}

impl Task {
    /// Whether the statement that is answering now is the proxy's own.
    pub fn is_hiding(&self) -> bool {
        self.discards || self.hidden.front() == Some(&self.completed)
    }

    pub fn row(&mut self, body: &[u8]) {
        self.rows += 1;
        if self.is_counted {
            // A function that returns void gives an empty value.
            self.result = reply::columns(body).next().flatten().map(|value| !matches!(value, b"f" | [0]));
        }
    }

    pub fn complete(&mut self, tag: &[u8], session: &mut Session, link: &mut Link) {
        self.hidden.pop_front_if(|hidden| *hidden == self.completed);
        self.completed += 1;
        match tag.strip_suffix(b"\0").unwrap_or(tag) {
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
                    // The real one has committed, so the start-up values can come back in a Query of their own.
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

fn set_settings(settings: super::Vars, session: &mut Session, link: &mut Link) {
    session.settings = if settings == session.origin.settings { session.origin.settings.clone() } else { settings };
    link.settings = session.settings.clone();
    link.hides_settings = false;
    link.doubt.effects -= Effects::SETTINGS;
}
