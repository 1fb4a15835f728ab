//! What the proxy notes about a statement that is about to run.

use super::client::Judged;
use super::settings::{Assignments, cautious_restoration, is_valid_custom, restoration};
use super::task::Task;
use super::{Context, Event, Link, Note, Session};
use crate::sql::{self, Call, Command, Details, Effects, StatementUse, UNKNOWN_SETTING, canonical_setting};
use crate::wire::reply::Status;
use crate::wire::request::Parameter;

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
    .union(Effects::RUNS_CODE)
    .union(Effects::READS_TABLE)
    .union(Effects::CHANNELS)
    .complement();

/// One statement on its way to the server.
pub struct Execution<'a> {
    pub judged: &'a Judged,
    pub text: &'a [u8],
    /// `None` if the Bind was too long to read.
    pub parameters: Option<&'a [Parameter<'a>]>,
}

impl Execution<'_> {
    #[inline]
    pub fn is_notable(judged: &Judged) -> bool {
        judged.verdict.details.is_some() || judged.verdict.effects.intersects(NOTABLE)
    }

    /// For every statement. `text` matters only for a BEGIN.
    #[inline]
    pub fn record(judged: &Judged, text: &[u8], is_executed: bool, link: &mut Link) {
        link.transaction.record(judged, text, link.flow.status() == Status::Idle);
        if is_executed {
            link.transaction.note_run();
            link.flow.note_query(judged.verdict.effects);
        } else {
            link.flow.note_bind(judged.verdict.effects);
        }
    }

    /// For a notable statement: notes what it may leave behind.
    pub fn begin(&self, session: &Session, link: &mut Link, cx: &Context<'_>, events: &mut Vec<Event>) -> Box<Task> {
        let verdict = &self.judged.verdict;
        let mut task = Box::new(Task {
            command: verdict.command().cloned(),
            // If the snapshot is stale, a probe checks the count when the transaction ends.
            is_counted: verdict.counted_call().is_some(),
            may_block: verdict.effects.contains(Effects::BLOCKS),
            knows_settings: !link.residue.doubts(Effects::SETTINGS) && link.status() == Status::Idle && !link.is_busy(),
            defines: self.defines(session),
            ..Task::default()
        });
        let effects = if task.is_counted { verdict.effects - Effects::LOCKS } else { verdict.effects };
        link.residue.doubt(effects);
        task.doubts_locks = effects.contains(Effects::LOCKS);
        // Its client's next statement needs the answer, to have its start-up values or its statements right.
        if effects.intersects(Effects::RESETS | Effects::RESETS_ALL | Effects::DEALLOCATES)
            || effects.contains(Effects::LISTED_SETTINGS) && session.may_need_own_startup()
        {
            link.residue.hasten();
        }
        if effects.contains(Effects::READS_SEQUENCE) {
            cx.catalog.note_sequence_read();
        }
        if effects.contains(Effects::ALTERS_DEFAULTS) {
            events.push(Event::AltersDefaults);
        }
        // DDL that names nothing watched is harmless only if nothing has become watched meanwhile.
        if effects.contains(Effects::RESHAPES)
            || effects.contains(Effects::DDL | Effects::WRITES) && cx.snapshot().version != self.judged.version
        {
            link.transaction.note_definition(|| cx.catalog.begin_definition());
        }
        let nothing = Details::default();
        let details = verdict.details.as_deref().unwrap_or(&nothing);
        self.doubt_settings(details, session, link);
        task.call = self.note_locks(details, session, link, cx, events);
        events.extend(details.vacates.iter().cloned().map(Event::Vacates));
        for (usage, name) in &details.statements {
            match usage {
                StatementUse::Deallocate => task.deallocations.push_back(name.clone()),
                StatementUse::Prepare => link.residue.note_sql_prepare(name),
                StatementUse::Execute => {}
            }
        }
        task
    }

    /// The custom settings that it names, if only for its transaction.
    pub fn defines(&self, session: &Session) -> Vec<Box<[u8]>> {
        let Some(details) = self.judged.verdict.details.as_deref() else { return vec![] };
        let parameters = self.parameters.unwrap_or_default();
        let called = details.setting_calls.iter().map(|call| call.name.text(parameters).unwrap_or(UNKNOWN_SETTING));
        let names = details.defines.iter().map(|name| &**name).chain(called);
        let readable = names.map(|name| if is_readable(name, session) { name } else { UNKNOWN_SETTING });
        readable.filter(|name| *name == UNKNOWN_SETTING || is_valid_custom(name)).map(canonical_setting).collect()
    }

    fn doubt_settings(&self, details: &Details, session: &Session, link: &mut Link) {
        let (Link { residue, transaction, .. }, parameters) = (link, self.parameters.unwrap_or_default());
        let mut names: Vec<Box<[u8]>> = details.settings.clone();
        for call in &details.setting_calls {
            let name = call.name.text(parameters).map(canonical_setting);
            let effects = name.as_deref().map_or(Effects::REINTERPRETS | Effects::DIALECT, sql::setting_effects);
            transaction.add(if call.is_local { effects - Effects::NAMED_SETTINGS } else { effects });
            match name {
                _ if call.is_local => residue.doubt(effects & Effects::PERMANENT),
                // Nothing could find a custom setting of that name again.
                None => residue.doubt(Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS | Effects::PERMANENT),
                Some(name) => {
                    residue.doubt(effects);
                    match call.value.text(parameters) {
                        Some(value) => residue.settings_doubt().add_number(&name, value),
                        // A value that turns out to be NULL is a reset.
                        None => residue.doubt(Effects::NAMED_SETTINGS | Effects::RESETS),
                    }
                    names.push(name);
                }
            }
        }
        if self.judged.verdict.effects.contains(Effects::HIDDEN_SETTINGS) {
            let texts = parameters.iter().filter_map(|parameter| parameter.bytes());
            names.extend(texts.flat_map(sql::setting_names).map(canonical_setting));
        }
        for name in &names {
            if !is_readable(name, session) || !residue.settings_doubt().add(name) {
                let lost = if sql::is_custom(name) && details.settings.contains(name) {
                    Effects::PERMANENT
                } else {
                    Effects::empty()
                };
                residue.doubt(Effects::LISTED_SETTINGS | Effects::HIDDEN_SETTINGS | lost);
            }
        }
        for (name, number) in &details.numbers {
            residue.settings_doubt().add_number(name, number);
        }
        if details.resets.iter().any(|reset| reset.name.is_none()) {
            residue.settings_doubt().note_reset_all();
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
            link.residue.add_note(note)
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
        let (origin, parameters) = (session.origin.settings(), self.parameters.unwrap_or_default());
        let by_text = details.resets.iter().map(|reset| restoration(origin, reset.name.as_deref(), reset.local));
        let null_calls = details.setting_calls.iter().filter(|call| call.value.is_null(parameters));
        let by_parameter = null_calls
            .map(|call| restoration(origin, Some(&canonical_setting(call.name.text(parameters)?)), call.is_local));
        by_text.chain(by_parameter).chain([self.restoration_after_code(session)]).flatten().collect()
    }

    /// Whether it runs code that may reset a start-up value to something else.
    pub fn loses_startup_values(&self, session: &Session) -> bool {
        let verdict = &self.judged.verdict;
        verdict.effects.intersects(Effects::RESETS | Effects::RESETS_ALL)
            && session.may_need_own_startup()
            && session.origin.is_reset_by(verdict.effects, self.named_settings())
    }

    /// What to run after such code, for a client that could not move to a backend of its own.
    pub fn restoration_after_code(&self, session: &Session) -> Option<Assignments> {
        let effects = self.judged.verdict.effects;
        if !self.loses_startup_values(session) || effects.contains(Effects::COPY) {
            return None;
        }
        cautious_restoration(session.origin.own(), effects, self.named_settings())
    }

    fn named_settings(&self) -> &[Box<[u8]>] {
        self.judged.verdict.details.as_ref().map_or(&[], |details| &details.settings)
    }
}

/// Whether the proxy can spell this name in the server's encoding.
fn is_readable(name: &[u8], session: &Session) -> bool {
    name.is_ascii() || session.dialect.is_utf8() && str::from_utf8(name).is_ok()
}
