//! Maps a client's statement names to a backend's, preparing on demand what the backend lacks.

use std::sync::Arc;

use super::assignments::Assignments;
use super::cache::{PREFIX, ServerName};
use super::client::Judged;
use super::outgoing::Outgoing;
use super::requests::{Audience, Change, Description, Kind, Purpose};
use super::statement::{Entry, Held, Shape, Statement};
use super::{Context, Event, Link, Pins, Session};
use crate::sql::{Details, Effects, StatementUse};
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

pub struct Naming<'a, 'b> {
    pub session: &'a mut Session,
    pub server: &'a mut Outgoing<'b>,
    pub cx: &'a Context<'a>,
    pub events: &'a mut Vec<Event>,
}

pub fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

impl Naming<'_, '_> {
    /// What a name stands for, if all that is in flight succeeds. Within one Sync segment that is safe
    /// to assume, since an error skips the rest. `Err` means that an earlier segment decides.
    #[inline]
    fn look_up<'s>(
        session: &'s mut Session,
        link: &'s Link,
        name: &[u8],
        cx: &Context<'_>,
    ) -> Result<Option<(&'s Entry, Option<ServerName>)>, ()> {
        match link.flow.pending_change(name) {
            Some(change) if change.segment != link.flow.segment => Err(()),
            Some(change) => Ok(change.entry.as_ref().map(|entry| (entry, change.server_name))),
            None => Ok(session.statements.as_mut().and_then(|statements| statements.get(name)).map(|entry| {
                entry.refresh(cx);
                (&*entry, None)
            })),
        }
    }

    fn hold(&mut self) -> Route {
        self.server.hold();
        Route::Held
    }

    fn refuse(&mut self, error: Report) -> Route {
        self.server.refuse(error);
        Route::Replaced
    }

    /// For a Bind or a Describe. `found` sees the statement, if the proxy knows it.
    #[inline]
    pub fn locate(&mut self, name: &[u8], found: impl FnOnce(&Entry)) -> Route {
        if let Some(error) = self.server.link.flow.refusal.take() {
            return self.refuse(error);
        }
        let link = &mut *self.server.link;
        let (entry, pending_name) = match link.flow.pending_change(name) {
            None if let Some(entry) = self.session.statements.as_mut().and_then(|statements| statements.get(name)) => {
                entry.refresh(self.cx);
                (&*entry, None)
            }
            Some(Change { segment, .. }) if *segment != link.flow.segment => return self.hold(),
            Some(Change { entry: Some(entry), server_name, .. }) => (entry, *server_name),
            _ => return self.unknown(name),
        };
        found(entry);
        let is_there = !entry.carried
            || name.is_empty() && link.cache.unnamed.as_ref().is_some_and(|there| Arc::ptr_eq(there, &entry.statement));
        if is_there {
            return Route::AsItIs;
        }
        match pending_name.or_else(|| link.cache.name_of(&entry.statement)) {
            Some(server_name) => Route::Renamed(server_name),
            None => {
                let statement = entry.statement.clone();
                self.prepare(name, statement)
            }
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
            self.server.link.cache.unnamed = None;
        }
        Route::AsItIs
    }

    /// Prepares a carried statement again. The client waits for its shape, since only the proxy can
    /// tell that it changed, and it must tell before the statement runs.
    #[cold]
    fn prepare(&mut self, name: &[u8], statement: Arc<Statement>) -> Route {
        let server = &mut *self.server;
        // The answers may bring the statement, or new parameters.
        if !server.link.flow.requests.is_empty() {
            return self.hold();
        }
        let reported = server.link.reported.clone();
        let changes = statement.literal_changes(&reported);
        server.assign(&Assignments::new(changes.iter().map(|&(name, then)| (name, Some(then))), true));
        let server_name = (!name.is_empty()).then(|| server.link.cache.new_name());
        let bytes = server_name.as_ref().map_or(name, ServerName::bytes);
        server.parse(bytes, statement.text(), statement.parameter_types(), Audience::ClientOnError, Purpose::None);
        describe(server, name, &statement, server_name);
        server.assign(&Assignments::new(changes.iter().map(|&(name, _)| (name, reported.get(name))), true));
        self.cx.counters.add(Count::StatementReplays, 1);
        self.hold()
    }

    /// For a Parse. `read` is `None` if it is too long to carry, and then `parse` has only its name.
    #[inline]
    pub fn define(&mut self, parse: &Parse<'_>, read: Option<(&[u8], Judged)>, binds_next: bool) -> Route {
        let name = parse.name;
        let policy = self.cx.policy;
        let is_taken = !name.is_empty()
            && match Self::look_up(self.session, self.server.link, name, self.cx) {
                Ok(found) => found.is_some(),
                Err(()) => return self.hold(),
            };
        let is_own = read.is_none()
            || !name.is_empty()
                && (!policy.carries_statements() || self.server.link.sql_names.iter().any(|own| **own == *name));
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
            // The backend keeps it, and the proxy goes without its text.
            _ => Entry { statement: Held::default(), judged: Judged::unseen(), carried: false },
        };
        self.send_definition(parse, entry, binds_next)
    }

    #[inline]
    fn entry(&mut self, parse: &Parse<'_>, text: &[u8], judged: Judged, carried: bool) -> Result<Entry, Report> {
        if !parse.name.is_empty() {
            self.session
                .statements()
                .check_room(self.server.link.flow.changes.len(), self.cx.policy.max_client_statements)?;
        }
        let statement = self.cx.registry.create(parse.name, parse.definition, text.len(), self.session.dialect)?;
        Ok(Entry { statement, judged, carried })
    }

    #[inline]
    fn send_definition(&mut self, parse: &Parse<'_>, entry: Entry, binds_next: bool) -> Route {
        let (server, name) = (&mut *self.server, parse.name);
        let carried = entry.carried.then(|| entry.statement.clone());
        let server_name = carried.as_ref().filter(|_| !name.is_empty()).map(|_| server.link.cache.new_name());
        let flow = &mut server.link.flow;
        // What a server has without a name of the proxy's is not worth unbounded memory.
        let entry = Some(entry).filter(|entry| name.is_empty() || entry.carried || !entry.statement.text().is_empty());
        flow.changes.push_back(Change { segment: flow.segment, name: name.into(), entry, server_name });
        flow.push(Kind::Extended, Audience::Client, Purpose::Change);
        match carried {
            None if name.is_empty() => server.link.cache.unnamed = None,
            None => server.link.doubt_about(Effects::PREPARED),
            // Nearly every unnamed statement is bound at once and never again.
            Some(statement) if name.is_empty() && binds_next => server.link.cache.unnamed = Some(statement),
            Some(statement) => {
                let bytes = server_name.as_ref().map_or(name, ServerName::bytes);
                put_frame(server.out.buffer(), PARSE, &[bytes, b"\0", parse.definition]);
                describe(server, name, &statement, server_name);
                self.cx.counters.add(Count::ClientParses, server_name.is_some().into());
                return Route::Replaced;
            }
        }
        Route::AsItIs
    }

    /// For a Close of a statement. The server answers one for any name.
    pub fn close(&mut self, name: &[u8], audience: Audience) {
        let link = &mut *self.server.link;
        if name.is_empty() {
            link.cache.unnamed = None;
        } else if link.pins.contains(Pins::PREPARED) {
            link.doubt_about(Effects::PREPARED | Effects::RELEASES);
        }
        link.flow.changes.push_back(Change {
            segment: link.flow.segment,
            name: name.into(),
            entry: None,
            server_name: None,
        });
        let sent = if is_reserved(name) { ServerName::ABSENT.bytes() } else { name };
        self.server.target(CLOSE, STATEMENT, sent, audience, Purpose::Change);
    }

    /// SQL shares the name space of protocol statements. Those that it names are prepared under the
    /// client's own name until the transaction ends, so that the server can do the rest.
    /// No change may be pending.
    pub fn lend_named(&mut self, details: &Details) {
        for (_, name) in &details.statements {
            let is_carried = self
                .session
                .statements
                .as_mut()
                .and_then(|statements| statements.get(name))
                .is_some_and(|entry| entry.carried);
            if is_carried && !name.is_empty() && !is_reserved(name) {
                let runs =
                    details.statements.iter().any(|(usage, other)| *usage == StatementUse::Execute && other == name);
                let (session, cx, events) = (&mut *self.session, self.cx, &mut *self.events);
                self.server.ahead(|server, audience| Naming { session, server, cx, events }.lend(name, runs, audience));
            }
        }
    }

    fn lend(&mut self, name: &[u8], runs: bool, audience: Audience) {
        let Ok(Some((entry, _))) = Self::look_up(self.session, self.server.link, name, self.cx) else { return };
        if !entry.carried {
            return;
        }
        let statement = entry.statement.clone();
        // An empty statement cannot fail, even if its table is gone or the transaction is aborted.
        let (text, types) = if runs { (statement.text(), statement.parameter_types()) } else { (&b""[..], NO_TYPES) };
        self.server.target(CLOSE, STATEMENT, name, audience, Purpose::None);
        self.server.parse(name, text, types, audience, Purpose::None);
        let link = &mut *self.server.link;
        link.version.get_or_insert(self.cx.snapshot().version);
        if !link.lent.iter().any(|lent| **lent == *name) {
            link.lent.push(name.into());
        }
    }
}

fn describe(server: &mut Outgoing<'_>, name: &[u8], statement: &Arc<Statement>, server_name: Option<ServerName>) {
    if server_name.is_none() {
        server.link.cache.unnamed = Some(statement.clone());
    }
    let description =
        Description { name: name.into(), statement: statement.clone(), server_name, parameter_types: NO_TYPES.into() };
    let bytes = server_name.as_ref().map_or(name, ServerName::bytes);
    server.target(DESCRIBE, STATEMENT, bytes, Audience::ClientOnError, Purpose::Describe(Box::new(description)));
}

/// The server has made the oldest pending change.
#[inline]
pub fn confirm_change(session: &mut Session, link: &mut Link) {
    let Some(Change { name, entry, .. }) = link.flow.changes.pop_front() else { return };
    if name.is_empty() {
        link.pins.set(Pins::STATEMENT, entry.as_ref().is_some_and(|entry| !entry.carried));
    }
    session.statements().set(name, entry);
}

/// The server has described a statement that was just prepared.
pub fn confirm_shape(
    description: Description,
    columns: Vec<u8>,
    session: &mut Session,
    link: &mut Link,
    cx: &Context<'_>,
) {
    let Description { name, statement, server_name, parameter_types } = description;
    let are_known = !link.doubt.effects.intersects(Effects::SETTINGS);
    statement.freeze(are_known.then_some(&session.settings), &link.reported);
    if !statement.accept_shape(Shape { parameter_types, columns: columns.into() }) {
        link.flow.refusal = Some(
            Report::error(sqlstate::FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
                .in_routine("RevalidateCachedQuery"),
        );
        link.cache.unnamed.take_if(|_| server_name.is_none());
        return link.cache.unwanted.extend(server_name.map(|name| name.bytes().into()));
    }
    let Some(server_name) = server_name else { return };
    let shared = cx.registry.share(&statement);
    if let Some(entry) = session.statements().get(&name).filter(|entry| Arc::ptr_eq(&entry.statement, &statement)) {
        entry.statement = Held::new(shared.clone());
    }
    let is_new = link.cache.insert(shared, server_name, cx.policy.max_prepared_statements.max(1));
    cx.counters.add(Count::ServerParses, is_new.into());
}
