//! Between transactions: ask the server about whatever is in doubt, and take its answer.

use super::link::{Ended, Leftover, Purpose};
use super::outgoing::Outgoing;
use super::settings::is_identity;
use super::{
    Actions, Channels, Context, Event, Findings, Link, Pins, Question, Session, Vars, put_check, subscription,
};
use crate::catalog::Scope;
use crate::sql::{self, Effects, is_custom};
use crate::stats::Count;
use crate::wire::{Output, Report, sqlstate};

/// In the order in which they are settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// Code has run that may have been redefined from outside. One check serves a whole database.
    Definitions,
    /// One reading serves a whole server.
    Locks,
    /// Settings and objects, which only the backend itself can be asked about.
    State,
    /// The backend listens for its client, which may need that again soon. It is settled by a move to the shared listener.
    Subscription,
}

impl Doubt {
    pub const ALL: [Doubt; 4] = [Doubt::Definitions, Doubt::Locks, Doubt::State, Doubt::Subscription];
}

/// What a client has done since its backend last settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settled {
    Nothing,
    Transaction,
    /// It has read a plain table, and the snapshot's word is taken for what that did.
    UncheckedRead,
}

/// Call this when [`Link::is_between_transactions`] holds. With `is_check_due`, a transaction of any kind leaves the
/// definitions in doubt.
#[inline]
pub fn settle(session: &mut Session, link: &mut Link, cx: &Context<'_>, is_check_due: bool) -> Settled {
    let mut settled = Settled::Nothing;
    if let Some(ended) = link.transaction.end() {
        settled = Settled::Transaction;
        if cx.policy.shares_backends() {
            if is_check_due || ended.effects.intersects(Effects::RESTS_ON_DEFINITIONS) {
                link.residue.doubt_definitions(ended.version);
            } else if ended.effects.contains(Effects::READS_TABLE)
                && cx.catalog.trusts(ended.version)
                && !cx.policy.probe_always
            {
                settled = Settled::UncheckedRead;
            }
        }
        end_transaction(ended, session, link, cx);
    }
    link.residue.settle_notes();
    settled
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

/// What the server must be asked next, between transactions.
pub fn next_doubt(link: &mut Link, cx: &Context<'_>) -> Option<Doubt> {
    if link.residue.unchecked().is_some_and(|version| !cx.catalog.trusts(version)) {
        link.residue.distrust_definitions();
        link.leftovers.note_transaction(Effects::ADVANCES_SEQUENCE, cx.now);
    }
    if !link.residue.may_ask() {
        return None;
    }
    link.residue.question(cx.policy.shares_backends());
    if link.residue.doubts(Effects::HIDDEN_SETTINGS) {
        link.state.note_hidden_settings();
    }
    Doubt::ALL.into_iter().find(|doubt| link.doubts(*doubt))
}

/// Sends the query for a doubt. `pids` are those of the backends that share its answer. Says whether it could.
#[cold]
pub fn ask(
    doubt: Doubt,
    pids: Vec<u32>,
    session: &mut Session,
    link: &mut Link,
    cx: &Context<'_>,
    actions: &mut Actions,
) -> bool {
    let mut server = Outgoing { link, out: Output::new(&mut actions.to_server, &[]) };
    session.examined = None;
    let question = match doubt {
        Doubt::Definitions => {
            cx.counters.add(Count::Checks, 1);
            server.close_unwanted();
            put_check(server.link, server.out.buffer());
            server.await_own(Purpose::Check(None));
            return true;
        }
        Doubt::Locks => Question { effects: Effects::LOCKS, pids, ..Question::default() },
        Doubt::State => state_question(server.link, cx),
        Doubt::Subscription => return subscription::share(session, &mut server, cx),
    };
    cx.counters.add(Count::Probes, 1);
    server.close_unwanted();
    server.own_query(question.query(), Purpose::Probe(Box::new(Findings::new(question))));
    true
}

fn state_question(link: &mut Link, cx: &Context<'_>) -> Question {
    let effects = link.residue.question(cx.policy.shares_backends()) - Effects::LOCKS;
    let mut settings = link.residue.settings_doubt().names().to_vec();
    settings.extend(link.state.settings().iter().map(|(name, _)| name.into()));
    if effects.contains(Effects::LISTED_SETTINGS) {
        settings.extend(cx.catalog.custom_settings());
    }
    let horizon = link.residue.stale().and_then(|version| cx.catalog.horizon(version));
    Question { effects, settings, pids: vec![], horizon }
}

/// Takes the answer to a check of the definitions.
pub fn conclude_check(link: &mut Link, cx: &Context<'_>, fingerprint: Option<&[u8]>, events: &mut Vec<Event>) {
    if fingerprint.is_none() {
        link.note_failed_check();
    }
    let is_same = fingerprint.is_some_and(|fingerprint| cx.catalog.check(Scope::Code, fingerprint, cx.now));
    match is_same {
        true => link.residue.note_definitions_checked(),
        false => link.residue.distrust_definitions(),
    }
    events.push(Event::Answered(is_same.then(Vec::new)));
}

/// Takes the answer to a probe.
pub fn conclude(
    session: &mut Session,
    link: &mut Link,
    cx: &Context<'_>,
    mut findings: Findings,
    events: &mut Vec<Event>,
) {
    let has_locks = findings.question.effects.contains(Effects::LOCKS) && findings.error.is_none();
    if has_locks {
        link.note_locks(&findings.locks, cx.now);
    }
    events.push(Event::Answered(has_locks.then(|| std::mem::take(&mut findings.locks))));
    if has_locks {
        return;
    }
    let had_temp = link.pins().contains(Pins::TEMP);
    link.residue.note_objects(&findings);
    if findings.question.effects.contains(Effects::LISTEN) && findings.objects.is_some() {
        conclude_channels(session, link, findings.channels.iter().collect());
    }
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
    if findings.question.horizon.is_some() && learn_names(link, cx, &findings.new_code) {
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

/// Reads code that the snapshot lacks. Says whether it names a custom setting that must be asked for too.
fn learn_names(link: &mut Link, cx: &Context<'_>, new_code: &[Vec<u8>]) -> bool {
    let (called_unknown, mut has_news) = (link.residue.note_new_code_read(), false);
    for routine in new_code.iter().map(|code| sql::analyze_routine(code, &cx.snapshot().vocabulary)) {
        if called_unknown {
            link.residue.doubt(routine.effects & Effects::PERMANENT);
        }
        let doubt = link.residue.settings_doubt();
        for name in routine.settings.iter().chain(&routine.defines).filter(|name| is_custom(name)) {
            has_news |= !doubt.has(name) && doubt.add(name);
        }
    }
    has_news
}

fn conclude_channels(session: &mut Session, link: &mut Link, channels: Channels) {
    link.residue.set_subscribed(!channels.is_empty());
    match session.subscription.as_ref().filter(|subscription| subscription.is_shared()) {
        Some(_) if channels.is_empty() => {}
        Some(shared) => shared.end(Report::fatal(
            sqlstate::ADMIN_SHUTDOWN,
            "terminating connection because code that lockkeeper could not see has changed its channels",
        )),
        None if channels.is_empty() => session.subscription = None,
        None => session.subscription.get_or_insert_default().set_channels(channels),
    }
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
