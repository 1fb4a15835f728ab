//! Maps a client's statement names to a backend's, preparing on demand what the backend lacks.

use std::sync::Arc;

use super::statement::{Shape, literals};
use super::{Entry, Stamp, Statement};
use crate::session::client::Judged;
use crate::session::execution::Execution;
use crate::session::link::{Audience, Description, Kind, PREFIX, Pending, Purpose, ServerName};
use crate::session::outgoing::Outgoing;
use crate::session::settings::Assignments;
use crate::session::{Context, Event, Link, Pins, Session, Vars};
use crate::sql::{Effects, StatementUse};
use crate::stats::Count;
use crate::wire::request::{CLOSE, DESCRIBE, NO_TYPES, PARSE, Parse, STATEMENT};
use crate::wire::{Report, put_frame, sqlstate};

/// How a message that names a statement must be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    AsItIs,
    Renamed(ServerName),
    /// The proxy has sent all that needs sending.
    Replaced,
    /// Not yet: the server must answer first.
    Held,
}

/// The statement that a Bind or a Describe names.
pub struct Found {
    pub judged: Judged,
    place: Place,
    /// Left out for an ordinary statement that the backend has.
    statement: Option<Arc<Statement>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    SameName,
    Renamed(ServerName),
    Missing,
    /// The proxy knows no such statement.
    Unknown,
}

impl Found {
    /// Empty if it is of no interest.
    #[inline]
    pub fn text(&self) -> &[u8] {
        self.statement.as_deref().map_or(b"", Statement::text)
    }
}

pub struct Naming<'a, 'b> {
    pub session: &'a mut Session,
    pub server: &'a mut Outgoing<'b>,
    pub cx: &'a Context<'a>,
    pub events: &'a mut Vec<Event>,
}

fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

impl Naming<'_, '_> {
    /// On another backend it would only meet the same reason to wait.
    fn hold(&mut self) -> Route {
        self.server.link.visit.expect_request();
        self.server.hold();
        Route::Held
    }

    fn refuse(&mut self, error: Report) -> Route {
        self.server.refuse(error);
        Route::Replaced
    }

    /// For a Bind or a Describe. `Err` says what has become of the message.
    #[inline(always)]
    pub fn find(&mut self, name: &[u8]) -> Result<Found, Route> {
        if let Some(error) = self.server.link.flow.take_refusal() {
            return Err(self.refuse(error));
        }
        let (link, Session { statements, changes, settings, told, .. }) = (&mut *self.server.link, &mut *self.session);
        let (entry, pending_name) = match link.flow.pending(name) {
            Pending::Nothing if let Some(entry) = statements.as_mut().and_then(|statements| statements.get(name)) => {
                entry.refresh(self.cx);
                if !name.is_empty() && entry.is_carried() {
                    entry.check_sharing(link.may_reinterpret(), *changes, settings, told);
                }
                (&*entry, None)
            }
            Pending::Undecided => return Err(self.hold()),
            Pending::Change(change) if let Some(entry) = &change.entry => (entry, change.server_name),
            _ => return Ok(Found { judged: Judged::unseen(), place: Place::Unknown, statement: None }),
        };
        let place = if !entry.is_carried() || name.is_empty() && link.cache.unnamed() == Some(entry.statement().id()) {
            Place::SameName
        } else {
            pending_name.or_else(|| link.cache.name_of(entry)).map_or(Place::Missing, Place::Renamed)
        };
        let judged = entry.judged().clone();
        let is_read = place == Place::Missing
            || Execution::is_notable(&judged)
            || judged.verdict.effects.contains(Effects::BEGINS);
        Ok(Found { judged, place, statement: is_read.then(|| entry.statement().clone()) })
    }

    /// Gives the backend the statement, and those that its text names.
    #[inline]
    pub fn reach(&mut self, name: &[u8], found: &Found) -> Route {
        // The answers may bring the statement, or new parameters.
        if found.place == Place::Missing && self.server.link.flow.has_requests() || !self.lend_named(&found.judged) {
            return self.hold();
        }
        match (found.place, &found.statement) {
            (Place::SameName, _) => Route::AsItIs,
            (Place::Renamed(server_name), _) => Route::Renamed(server_name),
            (Place::Missing, Some(statement)) => self.prepare(name, statement),
            _ => self.unknown(name),
        }
    }

    /// The server gives its own error, or knows the name from SQL `PREPARE`.
    #[cold]
    fn unknown(&mut self, name: &[u8]) -> Route {
        if is_reserved(name) {
            let message = format!("prepared statement \"{}\" does not exist", name.escape_ascii());
            return self.refuse(Report::error(sqlstate::INVALID_STATEMENT_NAME, message));
        }
        if name.is_empty() {
            self.server.target(CLOSE, STATEMENT, name, Audience::ClientOnError, Purpose::None);
            self.server.link.cache.set_unnamed(None);
        }
        Route::AsItIs
    }

    /// Prepares a carried statement again. The client waits for its shape, since only the proxy can
    /// tell that it changed, and it must tell before the statement runs.
    #[cold]
    fn prepare(&mut self, name: &[u8], statement: &Arc<Statement>) -> Route {
        let (server, audience) = (&mut *self.server, Audience::ClientOnError);
        let (link, state) = (&*server.link, server.link.state());
        let now = literals(state.settings(), state.parameters());
        let mut changes = statement.literal_changes(&now);
        // Only a value that is known can be put back afterwards.
        if link.may_reinterpret() {
            let reported = literals(&Vars::default(), state.parameters());
            let are_current = !link.has_unreported(Effects::REINTERPRETS | Effects::LISTED_SETTINGS);
            changes.retain(|(name, _)| are_current && reported.get(name).is_some());
        }
        server.assign(&Assignments::new(changes.iter().copied(), true), audience);
        let server_name = (!name.is_empty()).then(|| server.link.cache.new_name());
        let bytes = server_name.as_ref().map_or(name, ServerName::bytes);
        server.parse(bytes, statement.text(), statement.parameter_types(), audience, Purpose::None);
        describe(server, name, statement, server_name, Stamp::next());
        server.assign(&Assignments::new(changes.iter().map(|&(name, _)| (name, now.get(name))), true), audience);
        self.cx.counters.add(Count::StatementReplays, 1);
        self.hold()
    }

    /// For a Parse. `read` is `None` if it is too long to carry, and then `parse` has only its name.
    #[inline]
    pub fn define(&mut self, parse: &Parse<'_>, read: Option<(&[u8], Judged)>, binds_next: bool) -> Route {
        let name = parse.name;
        let policy = self.cx.policy;
        let is_taken = !name.is_empty()
            && match self.server.link.flow.pending(name) {
                Pending::Nothing => self.session.statement(name).is_some(),
                Pending::Change(change) => change.entry.is_some(),
                Pending::Undecided => return self.hold(),
            };
        if read.as_ref().is_some_and(|(_, judged)| !self.lend_named(judged)) {
            return self.hold();
        }
        let is_own = read.is_none()
            || !name.is_empty() && (!policy.carries_statements() || self.server.link.residue.may_have_prepared(name));
        if (is_taken || is_own) && is_reserved(name) {
            let message = format!(
                "prepared statement \"{}\" cannot be created: names that start with {PREFIX} are reserved",
                name.escape_ascii()
            );
            return self.refuse(Report::error(sqlstate::RESERVED_NAME, message));
        }
        if is_taken {
            self.events.push(Event::NameTaken(name.into()));
            // With the name taken on the backend too, the server gives its own error.
            self.lend(name, false, Audience::ClientOnError);
            self.server.link.flow.push(Kind::Extended, Audience::Client, Purpose::None);
            return Route::AsItIs;
        }
        let entry = match read.map(|(text, judged)| self.entry(parse, text, judged, !is_own)) {
            Some(Ok(entry)) => entry,
            Some(Err(error)) if !is_own && !name.is_empty() => return self.refuse(error),
            _ => Entry::unseen(),
        };
        self.send_definition(parse, entry, binds_next)
    }

    #[inline]
    fn entry(&mut self, parse: &Parse<'_>, text: &[u8], judged: Judged, is_carried: bool) -> Result<Entry, Report> {
        let (link, mut parsed, mut is_private) = (&mut *self.server.link, Stamp::default(), true);
        if !parse.name.is_empty() {
            self.session.statements().check_room(link.flow.change_count(), self.cx.policy.max_client_statements)?;
            is_private = judged.is_personal() || link.residue.doubts(Effects::SETTINGS) || link.may_reinterpret();
            parsed = Stamp::next();
            link.transaction.note_parse(parsed);
        }
        let statement = self.cx.registry.create(parse, text.len(), self.session.dialect, is_private)?;
        Ok(Entry::new(statement, judged, is_carried, parsed))
    }

    #[inline]
    fn send_definition(&mut self, parse: &Parse<'_>, entry: Entry, binds_next: bool) -> Route {
        let (server, name, parsed) = (&mut *self.server, parse.name, entry.parsed());
        let mut described = None;
        match entry.is_carried() {
            false if name.is_empty() => server.link.cache.set_unnamed(None),
            false => server.link.residue.doubt(Effects::PREPARED),
            // Nearly every unnamed statement is bound at once and never again.
            true if name.is_empty() && binds_next => server.link.cache.set_unnamed(Some(entry.statement().id())),
            true => described = Some(entry.statement().clone()),
        }
        let server_name = (entry.is_carried() && !name.is_empty()).then(|| server.link.cache.new_name());
        // What a server has without a name of the proxy's is not worth unbounded memory.
        let entry =
            Some(entry).filter(|entry| name.is_empty() || entry.is_carried() || !entry.statement().text().is_empty());
        server.link.flow.push_change(name, entry, server_name);
        server.link.flow.push(Kind::Extended, Audience::Client, Purpose::Change);
        let Some(statement) = described else { return Route::AsItIs };
        let bytes = server_name.as_ref().map_or(name, ServerName::bytes);
        put_frame(server.out.buffer(), PARSE, &[bytes, b"\0", parse.definition]);
        describe(server, name, &statement, server_name, parsed);
        self.cx.counters.add(Count::ClientParses, server_name.is_some().into());
        Route::Replaced
    }

    /// For a Close of a statement. The server answers one for any name.
    pub fn close(&mut self, name: &[u8], audience: Audience) {
        let link = &mut *self.server.link;
        if name.is_empty() {
            link.cache.set_unnamed(None);
        } else if link.pins().contains(Pins::PREPARED) {
            link.residue.doubt(Effects::PREPARED | Effects::RELEASES);
        }
        link.flow.push_change(name, None, None);
        let sent = if is_reserved(name) { ServerName::ABSENT.bytes() } else { name };
        self.server.target(CLOSE, STATEMENT, sent, audience, Purpose::Change);
    }

    /// SQL shares the name space of protocol statements. Those that it names are prepared under the
    /// client's own name until the transaction ends, so that the server can do the rest.
    /// False means that the server must first confirm the pending changes.
    #[inline]
    pub fn lend_named(&mut self, judged: &Judged) -> bool {
        let Some(details) = judged.verdict.details.as_deref().filter(|_| judged.names_statements()) else {
            return true;
        };
        if self.server.link.flow.change_count() > 0 {
            return false;
        }
        for (_, name) in &details.statements {
            let is_carried = self.session.statement(name).is_some_and(|entry| entry.is_carried());
            if is_carried && !name.is_empty() && !is_reserved(name) {
                let runs =
                    details.statements.iter().any(|(usage, other)| *usage == StatementUse::Execute && other == name);
                let (session, cx, events) = (&mut *self.session, self.cx, &mut *self.events);
                self.server.ahead(|server, audience| Naming { session, server, cx, events }.lend(name, runs, audience));
            }
        }
        true
    }

    fn lend(&mut self, name: &[u8], runs: bool, audience: Audience) {
        let entry = match self.server.link.flow.pending(name) {
            Pending::Change(change) => change.entry.as_ref(),
            _ => self.session.statement(name).map(|entry| &*entry),
        };
        let Some(statement) = entry.filter(|entry| entry.is_carried()).map(|entry| entry.statement().clone()) else {
            return;
        };
        // An empty statement cannot fail, even if its table is gone or the transaction is aborted.
        let (text, types) = if runs { (statement.text(), statement.parameter_types()) } else { (&b""[..], NO_TYPES) };
        self.server.target(CLOSE, STATEMENT, name, audience, Purpose::None);
        self.server.parse(name, text, types, audience, Purpose::None);
        self.server.link.transaction.note_lent(name, self.cx.snapshot().version);
    }
}

fn describe(
    server: &mut Outgoing<'_>,
    name: &[u8],
    statement: &Arc<Statement>,
    server_name: Option<ServerName>,
    sent: Stamp,
) {
    if server_name.is_none() {
        server.link.cache.set_unnamed(Some(statement.id()));
    }
    let (statement, parameter_types) = (statement.clone(), NO_TYPES.into());
    let description = Description { name: name.into(), statement, server_name, sent, parameter_types };
    let bytes = server_name.as_ref().map_or(name, ServerName::bytes);
    server.target(DESCRIBE, STATEMENT, bytes, Audience::ClientOnError, Purpose::Describe(Box::new(description)));
}

/// The server has made the oldest pending change.
#[inline]
pub fn confirm_change(session: &mut Session, link: &mut Link) {
    let Some(change) = link.flow.pop_change() else { return };
    if change.name.is_empty() {
        link.residue.set_unnamed_statement(change.entry.as_ref().is_some_and(|entry| !entry.is_carried()));
    }
    session.statements().set(change.name, change.entry);
}

/// The server has described a statement that was just prepared.
pub fn confirm_shape(
    description: Description,
    columns: Vec<u8>,
    session: &mut Session,
    link: &mut Link,
    cx: &Context<'_>,
) {
    let Description { name, statement, server_name, sent, parameter_types } = description;
    statement.freeze(&session.settings, link.state.parameters());
    // The server holds an EXECUTE to no columns.
    if !statement.accept_shape(Shape { parameter_types, columns: columns.into() })
        && !session.statement(&name).is_some_and(|entry| entry.judged().names_statements())
    {
        link.flow.refuse_next_use(
            Report::error(sqlstate::FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
                .in_routine("RevalidateCachedQuery"),
        );
        return match server_name {
            Some(server_name) => link.cache.close_later(server_name.bytes()),
            None => link.cache.set_unnamed(None),
        };
    }
    let Some(server_name) = server_name else { return };
    let shared = cx.registry.share(&statement);
    if let Some(entry) = session.statement(&name).filter(|entry| entry.statement().id() == statement.id()) {
        entry.set_statement(shared.clone());
    }
    let is_new = link.cache.insert(shared, server_name, sent, cx.policy.max_prepared_statements.max(1));
    cx.counters.add(Count::ServerParses, is_new.into());
}
