//! Between transactions: ask the server about whatever is in doubt, and take its answer.

use super::link::{Ended, Leftover, Purpose};
use super::outgoing::Outgoing;
use super::settings::is_identity;
use super::{Actions, Context, Event, Findings, Link, Pins, Question, Session, Vars};
use crate::sql::{Effects, is_custom};
use crate::stats::Count;
use crate::wire::Output;

/// Call this when [`Link::is_between_transactions`] holds. It may send a probe.
#[inline]
pub fn settle(session: &mut Session, link: &mut Link, cx: &Context<'_>, actions: &mut Actions) {
    if let Some(ended) = link.transaction.end() {
        end_transaction(ended, session, link, cx);
    }
    if link.residue.doubts(Effects::all()) {
        probe(session, link, cx, actions);
    }
    link.residue.settle_notes();
}

#[inline]
fn end_transaction(ended: Ended, session: &mut Session, link: &mut Link, cx: &Context<'_>) {
    let unsaid = cx.catalog.unsaid(ended.version);
    if !unsaid.is_empty() {
        link.leftovers.note_transaction(unsaid & Effects::ADVANCES_SEQUENCE, cx.now);
        if cx.policy.shares_backends() {
            link.residue.doubt(unsaid);
        }
    }
    let wanted_until = link.leftovers.note_transaction(ended.effects, cx.now);
    link.visit.set_wanted_until(wanted_until.filter(|_| cx.catalog.sequences_are_read()).unwrap_or_default());
    if cx.policy.probe_always {
        link.residue.doubt(Effects::PROBED);
    }
    // SQL can run a portal that was bound and never executed.
    if ended.has_unexecuted_portals {
        link.residue.doubt(Effects::LOCKS);
    }
    for name in &ended.lent {
        link.cache.close_later(name);
    }
    if let Some(first) = ended.first_parse
        && ended.effects.intersects(Effects::DDL | Effects::DYNAMIC | Effects::RESHAPES)
    {
        session.statements().renew_since(first);
    }
    drop(ended.definition);
}

#[cold]
fn probe(session: &mut Session, link: &mut Link, cx: &Context<'_>, actions: &mut Actions) {
    let effects = link.residue.question(cx.policy.shares_backends());
    if link.residue.doubts(Effects::HIDDEN_SETTINGS) {
        link.state.note_hidden_settings();
    }
    if effects.is_empty() {
        return;
    }
    let mut settings = link.residue.settings_doubt().names().to_vec();
    settings.extend(link.state.settings().iter().map(|(name, _)| name.into()));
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
    let had_temp = link.pins().contains(Pins::TEMP);
    link.residue.note_objects(&findings, cx.now);
    if !had_temp && link.pins().contains(Pins::TEMP) {
        link.leftovers.add_others(Leftover::OUTDATED_PLANS);
    }
    if let Some(count) = findings.shared_statements {
        conclude_statements(session, link, count);
    }
    if let Some(error) = findings.error {
        if link.residue.note_failed_probe() {
            events.push(Event::ProbeFailed(error));
        }
        return;
    }
    if findings.question.effects.intersects(Effects::SETTINGS) {
        let (state, origin) = (&link.state, session.origin.settings());
        let Some(found) = link.residue.settings_doubt().resolve(&findings, state.user(), state.settings(), origin)
        else {
            return link.residue.doubt(Effects::LISTED_SETTINGS);
        };
        conclude_names(session, link, &findings);
        conclude_settings(session, link, cx, found);
    }
    link.residue.note_verified();
}

fn conclude_statements(session: &mut Session, link: &mut Link, shared_count: usize) {
    // Only code that ran `DEALLOCATE ALL` out of sight drops every one.
    let all_dropped = shared_count == 0 && link.cache.count() > 0;
    if shared_count != link.cache.count() {
        link.cache.abandon();
    }
    let has_own = link.pins().contains(Pins::PREPARED);
    if let Some(statements) = &mut session.statements {
        statements.retain_named(|entry| if entry.is_carried() { !all_dropped } else { has_own });
    }
}

/// The text says which custom settings may have been named. For those that were asked about, the server knows.
fn conclude_names(session: &mut Session, link: &mut Link, findings: &Findings) {
    let doubt = link.residue.settings_doubt();
    let may_be_defined = |name: &[u8]| !doubt.has(name) || findings.has_setting(name);
    session.set_defined(session.profile.defined.filter(may_be_defined));
    link.state.set_defined(link.state.defined().filter(may_be_defined));
    let known = link.state.defined().clone();
    let found = findings.settings.iter().filter(|setting| !known.contains(&setting.name) || !setting.is_default);
    link.define(session, found.map(|setting| &setting.name[..]).filter(|name| is_custom(name)));
}

fn conclude_settings(session: &mut Session, link: &mut Link, cx: &Context<'_>, found: Vars) {
    for (name, _) in found.iter().filter(|(name, _)| is_custom(name)) {
        cx.catalog.note_custom_setting(name);
    }
    // Code that the proxy cannot read may have reset these, to the backend's default and not the client's.
    let origin = session.origin.settings().iter().filter(|(name, _)| !is_identity(name));
    session.set_settings(origin.chain(found.iter()).collect());
    link.state.note_settings(if found == session.settings { session.settings.clone() } else { found });
    if link.state.differs_from(session) {
        link.visit.require_replay();
    }
}
