//! Between transactions: ask the server about whatever is in doubt, and take its answer.

use super::link::Doubt;
use super::locks::LockState;
use super::outgoing::Outgoing;
use super::requests::Purpose;
use super::{Actions, Context, Event, Findings, Link, Pins, Question, Session};
use crate::sql::Effects;
use crate::stats::Count;
use crate::wire::Output;

/// A cancel or a timeout of the client's can hit a probe, so one failure proves little.
const PROBE_ATTEMPTS: u8 = 2;

const PINNED_OBJECTS: [(Effects, Pins); 4] = [
    (Effects::LISTEN, Pins::LISTEN),
    (Effects::TEMP, Pins::TEMP),
    (Effects::CURSOR, Pins::CURSOR),
    (Effects::PREPARED, Pins::PREPARED),
];

/// Call this when [`Link::is_between_transactions`] holds. It may send a probe. It returns whether
/// the client's next statement may ask for a value that a sequence just gave it.
#[inline]
pub fn settle(session: &mut Session, link: &mut Link, cx: &Context<'_>, actions: &mut Actions) -> Option<bool> {
    let mut advanced = None;
    if let Some(version) = link.version.take() {
        let ran = std::mem::take(&mut link.ran);
        advanced = Some(ran.contains(Effects::ADVANCES_SEQUENCE) && cx.catalog.sequences_are_read());
        let unsaid = cx.catalog.unsaid(version);
        if !unsaid.is_empty()
            || cx.policy.probe_always
            || !link.bound.is_empty()
            || link.definition.is_some()
            || !link.lent.is_empty()
        {
            end_transaction(link, cx, unsaid);
        }
    }
    if !link.doubt.effects.is_empty() || link.locks.is_unknown() {
        probe(session, link, cx, actions);
    }
    link.lock_doubts = 0;
    if link.has_notes && !link.locks.is_unknown() {
        link.has_notes = false;
        link.holdings.lock().drop_unconfirmed();
    }
    advanced
}

#[cold]
fn end_transaction(link: &mut Link, cx: &Context<'_>, unsaid: Effects) {
    if cx.policy.shares_backends() {
        link.doubt_about(unsaid);
    }
    if cx.policy.probe_always {
        link.doubt_about(Effects::PROBED);
    }
    // SQL can run a portal that was bound and never executed.
    if link.bound.drain(..).count() > 0 {
        link.doubt_about(Effects::LOCKS);
    }
    link.definition = None;
    link.cache.unwanted.append(&mut link.lent);
}

impl Link {
    pub(super) fn doubt_about(&mut self, effects: Effects) {
        if effects.contains(Effects::LOCKS) {
            self.locks = self.locks.doubted();
            self.lock_doubts = self.lock_doubts.saturating_add(1);
        }
        self.hides_settings |= effects.contains(Effects::HIDDEN_SETTINGS);
        self.doubt.effects |= effects & (Effects::SETTINGS | Effects::OBJECTS | Effects::RELEASES);
    }
}

#[cold]
fn probe(session: &mut Session, link: &mut Link, cx: &Context<'_>, actions: &mut Actions) {
    // A probe would destroy the unnamed statement, and this one cannot be prepared again.
    if link.pins.contains(Pins::STATEMENT) || link.doubt.failed_probes >= PROBE_ATTEMPTS {
        return;
    }
    let mut effects = link.doubt.effects;
    // Until they are gone, these can reach anything by routes that the catalog does not show.
    if link.pins.intersects(Pins::TEMP | Pins::PREPARED | Pins::CURSOR) && effects.contains(Effects::RELEASES) {
        link.doubt_about(Effects::OPAQUE);
        effects |= Effects::PROBED;
    }
    effects.set(
        Effects::LISTEN,
        effects.contains(Effects::LISTEN) || effects.contains(Effects::RELEASES) && link.pins.contains(Pins::LISTEN),
    );
    effects.set(Effects::LOCKS, link.locks.is_unknown());
    effects &= if cx.policy.shares_backends() { Effects::PROBED } else { Effects::LOCKS };
    link.doubt.effects = effects - Effects::LOCKS;
    if effects.is_empty() {
        return link.doubt = Doubt::default();
    }
    let mut settings = link.doubt.settings.clone();
    settings.extend(link.settings.iter().map(|(name, _)| name.into()));
    if effects.contains(Effects::LISTED_SETTINGS) {
        settings.extend(cx.catalog.custom_settings());
    }
    cx.counters.add(Count::Probes, 1);
    let question = Question { effects, settings };
    let mut out = Outgoing { link, out: Output::new(&mut actions.to_server, &[]) };
    out.close_unwanted();
    out.own_query(&question.query(), Purpose::Probe(Box::new(Findings::new(question))));
    session.examined = None;
}

/// Takes the answer to a probe.
pub fn conclude(session: &mut Session, link: &mut Link, cx: &Context<'_>, findings: Findings, events: &mut Vec<Event>) {
    let asked = findings.question.effects;
    if let Some(objects) = findings.objects {
        if asked.contains(Effects::LOCKS) {
            link.locks = if findings.locks.is_empty() { LockState::Clean } else { LockState::Held };
            link.holdings.lock().reconcile(&findings.locks, cx.now);
        }
        for (_, pin) in PINNED_OBJECTS.into_iter().filter(|(effect, _)| asked.contains(*effect)) {
            link.pins.set(pin, objects.contains(pin));
        }
        if let Some(count) = findings.shared_statements {
            conclude_statements(session, link, count);
        }
        link.doubt.effects -= Effects::OBJECTS;
    }
    if let Some(error) = findings.error {
        link.doubt.failed_probes += 1;
        // A name that the client failed to set may be one that it cannot read or reset.
        link.doubt.effects.set(Effects::LISTED_SETTINGS, asked.intersects(Effects::SETTINGS));
        if link.doubt.failed_probes >= PROBE_ATTEMPTS && !link.pins.contains(Pins::UNVERIFIED) {
            link.pins |= Pins::UNVERIFIED;
            events.push(Event::ProbeFailed(error));
        }
        return;
    }
    if asked.intersects(Effects::SETTINGS) {
        conclude_settings(session, link, cx, &findings);
    }
    link.pins -= Pins::UNVERIFIED;
    // A statement that SQL prepared may set these each time that it runs.
    let settings = if link.pins.contains(Pins::PREPARED) { std::mem::take(&mut link.doubt.settings) } else { vec![] };
    link.doubt = Doubt { settings, ..Doubt::default() };
}

fn conclude_statements(session: &mut Session, link: &mut Link, shared_count: usize) {
    // Only code that ran `DEALLOCATE ALL` out of sight drops every one.
    let all_dropped = shared_count == 0 && link.cache.count() > 0;
    if shared_count != link.cache.count() {
        link.cache.abandon();
    }
    let has_own = link.pins.contains(Pins::PREPARED);
    if !has_own {
        link.sql_names.clear();
    }
    if let Some(statements) = &mut session.statements {
        statements.retain_named(|entry| if entry.carried { !all_dropped } else { has_own });
    }
}

fn conclude_settings(session: &mut Session, link: &mut Link, cx: &Context<'_>, findings: &Findings) {
    let is_named = |name: &[u8]| link.doubt.settings.iter().any(|named| **named == *name);
    let found = findings.settings(&link.user, |name| is_named(name) || session.settings.get(name).is_some());
    for (name, _) in found.iter().filter(|(name, _)| name.contains(&b'.')) {
        cx.catalog.note_custom_setting(name);
    }
    // Code that the proxy cannot read may have reset these, to the backend's default and not the client's.
    let is_listed = findings.question.effects.contains(Effects::LISTED_SETTINGS);
    let was_reset = |name: &[u8]| {
        let is_emptied = found.get(name) == Some(b"") && name.contains(&b'.') && !is_named(name);
        is_listed && !super::settings::is_identity(name) && (is_emptied || !findings.has_setting(name))
    };
    let wanted = found.iter().chain(session.origin.settings.iter().filter(|(name, _)| was_reset(name))).collect();
    if session.settings != wanted {
        session.settings = if session.origin.settings == wanted { session.origin.settings.clone() } else { wanted };
    }
    link.needs_replay = found != session.settings;
    link.settings = if link.needs_replay { found } else { session.settings.clone() };
}
