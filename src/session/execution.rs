//! What the proxy notes about a statement that is about to run.

use super::assignments::Assignments;
use super::client::Judged;
use super::holdings::Note;
use super::outgoing::Outgoing;
use super::settings::restoration;
use super::task::Task;
use super::{Context, Event, Link, Pins, Session};
use crate::sql::{self, Call, Command, Details, Effects, StatementUse};
use crate::wire::reply;
use crate::wire::request::Parameter;

/// Past this many names, the server is asked to list the settings instead.
const MAX_DOUBTED_SETTINGS: usize = 1000;

/// Statements with none of these need no more than their effects noted.
const NOTABLE: Effects = Effects::WRITES
    .union(Effects::BEGINS)
    .union(Effects::COMMITS)
    .union(Effects::ADVANCES_SEQUENCE)
    .union(Effects::FOLDS)
    .union(Effects::KEEPS_PLANS)
    .union(Effects::REINTERPRETS)
    .union(Effects::READS_CUSTOM)
    .union(Effects::PRECEDES_SNAPSHOT)
    .complement();

/// A portal that must be watched when it is executed.
#[derive(Debug)]
pub struct Bound {
    pub portal: Box<[u8]>,
    pub effects: Effects,
    pub task: Box<Task>,
    /// Statements that give start-up values back afterwards.
    pub restorations: Vec<Assignments>,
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
        for bound in &mut bound {
            bound.task.stop_counting(self);
        }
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
            server.ahead(|server, audience| server.execute("DISCARD SEQUENCES", &[], audience));
        }
    }

    /// `text` matters only for a BEGIN.
    #[inline]
    pub fn record(judged: &Judged, text: &[u8], is_executed: bool, link: &mut Link) {
        let is_first = link.version.is_none() && link.status == reply::Status::Idle;
        link.lone_begin.note_statement(judged.verdict.effects, is_first.then_some(text), is_executed);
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
            // If the snapshot is stale, a probe checks the count when the transaction ends.
            is_counted: verdict.counted_call().is_some(),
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
    pub fn restorations(&self, session: &Session) -> Vec<Assignments> {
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
