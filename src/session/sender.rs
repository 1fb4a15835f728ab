//! From a client to its backend.

use super::client::Judged;
use super::detached::deallocate_locally;
use super::execution::{Bound, Execution, Task};
use super::message::{Message, Streamed};
use super::naming::{Naming, Route};
use super::outgoing::Outgoing;
use super::requests::{Audience, Kind, Purpose};
use super::settings::{READ_COMMITTED, assignments, replay_query, restoration};
use super::{Actions, Context, Event, Link, Pins, Session};
use crate::sql::{Analyzer, Command, Dialect, Effects, Verdict};
use crate::stats::Count;
use crate::wire::reply::Status;
use crate::wire::request::{self, *};
use crate::wire::{Cursor, HEADER_LEN, Header, Output, Report, put_frame};
use bytes::BytesMut;

/// `lo_open`, `loread` and the other functions that libpq calls for large objects.
const LARGE_OBJECT_FUNCTIONS: [u32; 13] = [715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172];
/// The advisory lock functions that wait.
const BLOCKING_FUNCTIONS: [u32; 8] = [2880, 2881, 2886, 2887, 3089, 3090, 3093, 3094];

/// All that `DISCARD ALL` does, but for dropping the statements and plans that clients share.
const DISCARD: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; UNLISTEN *; \
    SELECT pg_catalog.pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES; RESET ALL;";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The rest of the input is less than can be acted on.
    NeedsInput,
    /// The rest waits for the server.
    Held,
    Terminated,
}

#[derive(Debug)]
pub struct Sent<'a> {
    pub used: usize,
    pub stop: Stop,
    /// Input that follows `Actions::to_server` unchanged.
    pub run: &'a [u8],
}

/// Relays as much of `input` as can be. `Err` is the FATAL that the client gets; what went before
/// it in `Actions` must still be sent.
#[inline]
pub fn send<'a>(
    session: &mut Session,
    link: &mut Link,
    cx: &Context<'_>,
    input: &'a [u8],
    actions: &mut Actions,
) -> Result<Sent<'a>, Report> {
    let Actions { to_client, to_server, events } = actions;
    let server = Outgoing { link, out: Output::new(to_server, input) };
    let mut sender = Sender { session, server, cx, to_client, events, input, at: 0 };
    let stop = sender.run().inspect_err(|_| _ = sender.server.out.buffer())?;
    let (used, run) = (sender.at, sender.server.out.finish());
    Ok(Sent { used, stop, run: &input[run] })
}

struct Sender<'a> {
    session: &'a mut Session,
    server: Outgoing<'a>,
    cx: &'a Context<'a>,
    to_client: &'a mut BytesMut,
    events: &'a mut Vec<Event>,
    input: &'a [u8],
    at: usize,
}

impl<'a> Sender<'a> {
    #[inline]
    fn run(&mut self) -> Result<Stop, Report> {
        if !self.server.link.used || self.server.link.needs_replay {
            self.introduce();
        }
        loop {
            if self.server.link.streamed.is_some() && !self.stream() {
                return Ok(Stop::NeedsInput);
            }
            let flow = &self.server.link.flow;
            let Some(message) = Message::read(&self.input[self.at..], self.cx.policy)? else {
                return Ok(Stop::NeedsInput);
            };
            if flow.held && !flow.copying_in {
                return Ok(Stop::Held);
            }
            let route = match message.header.tag {
                TERMINATE => return Ok(Stop::Terminated),
                COPY_DATA | COPY_DONE | COPY_FAIL => self.unanswered(message)?,
                tag if flow.skipping && tag != SYNC || flow.copying_in => self.unanswered(message)?,
                _ if flow.is_full() => {
                    self.server.hold();
                    Route::Held
                }
                _ => self.request(message)?,
            };
            if route == Route::Held {
                return Ok(Stop::Held);
            }
            // The lexer reads a long Query from the start of its text.
            let streamed = &mut self.server.link.streamed;
            let len = if streamed.is_some() { HEADER_LEN } else { message.len() };
            if route == Route::AsItIs {
                self.server.out.forward(self.at, len);
            }
            self.at += len;
            if !message.is_whole() && streamed.is_none() {
                let (left, is_wanted) = (message.header.len - len, route != Route::Replaced);
                *streamed = Some(Box::new(Streamed { left, is_wanted, analysis: None }));
            }
        }
    }

    /// Makes the backend the client's, before any of the client's bytes go to it.
    #[inline]
    fn introduce(&mut self) {
        let link = &mut *self.server.link;
        if !std::mem::take(&mut link.needs_replay) {
            if !link.is_busy() {
                self.session.tell(&link.reported, self.to_client);
                link.reported.share(&self.session.told);
            }
            return;
        }
        let check = link.check_query.take();
        let resets = std::mem::take(&mut link.needs_reset);
        link.hides_settings &= !resets;
        let replay = (resets || link.settings != self.session.settings)
            .then(|| replay_query(&link.settings, &self.session.settings, resets));
        self.cx.counters.add(Count::SettingReplays, replay.is_some().into());
        for sql in check.as_deref().into_iter().chain(replay.as_deref()) {
            self.server.own_query(sql, Purpose::Replay(None));
        }
    }

    /// A message that gets no answer of its own.
    fn unanswered(&mut self, message: Message<'_>) -> Result<Route, Report> {
        let flow = &mut self.server.link.flow;
        match message.header.tag {
            _ if !flow.copying_in => Ok(Route::Replaced),
            COPY_DATA => Ok(Route::AsItIs),
            COPY_DONE | COPY_FAIL => {
                flow.copying_in = false;
                // A Query may go on to another COPY. An Execute is answered only after the client's Sync.
                flow.held = flow.requests.front().is_some_and(|request| request.kind == Kind::Simple);
                Ok(Route::AsItIs)
            }
            // The server ignores these too, unless it has just failed. Then nobody could say
            // whether a ReadyForQuery is due.
            SYNC | FLUSH => Ok(Route::Replaced),
            tag => Err(Report::protocol(format!("unexpected message type 0x{tag:02X} during COPY from stdin"))),
        }
    }

    #[inline]
    fn request(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let link = &mut *self.server.link;
        link.used = true;
        link.doubt.failed_probes = link.doubt.failed_probes.min(1);
        if !link.cache.unwanted.is_empty() && !matches!(message.header.tag, SYNC | FLUSH) {
            self.server.close_unwanted();
        }
        if !self.server.link.bound.is_empty() && !matches!(message.header.tag, EXECUTE | DESCRIBE | FLUSH) {
            self.server.link.stop_counting_portals();
        }
        let flow = &mut self.server.link.flow;
        let kind = match message.header.tag {
            QUERY => return self.query(message),
            FUNCTION_CALL => return Ok(self.function_call(message)),
            FLUSH => return Ok(Route::AsItIs),
            SYNC => {
                (flow.unsynced, flow.skipping, flow.segment) = (false, false, flow.segment.wrapping_add(1));
                flow.push(Kind::Sync, Audience::Client, Purpose::None);
                return Ok(Route::AsItIs);
            }
            kind => kind,
        };
        let route = match kind {
            BIND => self.bind(message)?,
            EXECUTE => self.execute(message)?,
            PARSE => self.parse(message)?,
            _ => self.describe_or_close(message)?,
        };
        // A held message has not been sent, but the proxy's own may have been, in its segment.
        let flow = &mut self.server.link.flow;
        flow.unsynced |= route != Route::Held
            || flow.requests.back().is_some_and(|request| request.audience == Audience::ClientOnError);
        Ok(route)
    }

    #[inline]
    fn naming(&mut self) -> Naming<'_, 'a> {
        Naming { session: self.session, server: &mut self.server, cx: self.cx }
    }

    fn dialect(&self) -> Dialect {
        // The server reports a change only with its next ReadyForQuery.
        let link = &*self.server.link;
        let is_in_doubt =
            link.ran.intersects(Effects::DIALECT | Effects::LISTED_SETTINGS) && (link.is_busy() || link.flow.unsynced);
        if is_in_doubt { Dialect::UNKNOWN } else { self.session.dialect }
    }

    #[inline]
    fn judge(&mut self, text: &[u8]) -> Judged {
        self.session.examined.take().unwrap_or_else(|| Judged::new(text, self.dialect(), self.cx))
    }

    #[inline]
    fn query(&mut self, message: Message<'a>) -> Result<Route, Report> {
        if self.cx.policy.refuses_simple_queries {
            return Err(Report::protocol("the simple query protocol is turned off by disable_pqexec"));
        }
        if !message.is_whole() {
            return Ok(self.long_query(message));
        }
        let text = request::query_text(message.body)?;
        let judged = self.judge(text);
        if Execution::is_notable(&judged) {
            return Ok(self.notable_query(text, &judged));
        }
        Execution::guard_sequences(judged.verdict.effects, &mut self.server, self.cx);
        Execution::record(&judged, self.server.link);
        self.push_query(None);
        Ok(Route::AsItIs)
    }

    /// A Query destroys the unnamed statement.
    #[inline]
    fn push_query(&mut self, task: Option<Box<Task>>) {
        if self.server.link.flow.unsynced || !self.server.link.flow.changes.is_empty() {
            // In order with the pending changes, and skipped if the Query is.
            self.naming().close(b"", Audience::ClientOnError);
        } else {
            self.session.drop_unnamed();
            self.server.link.pins -= Pins::STATEMENT;
        }
        self.server.link.cache.unnamed = None;
        self.server.link.flow.push(Kind::Simple, Audience::Client, task.map_or(Purpose::None, Purpose::Execution));
    }

    #[cold]
    fn notable_query(&mut self, text: &[u8], judged: &Judged) -> Route {
        let (verdict, link) = (&judged.verdict, &*self.server.link);
        let details = verdict.details.as_deref();
        let names_statements = verdict.effects.contains(Effects::DEALLOCATES)
            || details.is_some_and(|details| !details.statements.is_empty());
        if names_statements && !link.flow.requests.is_empty() {
            self.server.hold();
            return Route::Held;
        }
        let has_own_statements = link.pins.contains(Pins::PREPARED)
            || link.doubt.effects.contains(Effects::PREPARED)
            || !self.cx.policy.shares_backends();
        if names_statements && !link.flow.unsynced && !link.is_busy() && link.status != Status::Failed {
            if verdict.command() == Some(&Command::DiscardAll) && link.status == Status::Idle {
                return self.discard_all(judged, has_own_statements);
            }
            if link.lent.is_empty()
                && deallocate_locally(self.session, verdict, has_own_statements, link.status, self.to_client)
            {
                self.server.link.pins -= Pins::STATEMENT;
                return Route::Replaced;
            }
        }
        details.inspect(|details| self.naming().lend_named(details));
        Execution::guard_sequences(verdict.effects, &mut self.server, self.cx);
        let execution = Execution { judged, text, parameters: Some(&[]) };
        let mut task = execution.begin(self.session, self.server.link, self.cx, self.events);
        Execution::record(judged, self.server.link);

        // The start-up values come back before the next statement, even one in this Query.
        let (mut rewritten, mut copied) = (Vec::new(), 0);
        for reset in details
            .iter()
            .flat_map(|details| &details.resets)
            .filter(|_| verdict.command() != Some(&Command::DiscardAll))
        {
            if let Some(sql) = restoration(&self.session.origin.settings, reset.name.as_deref(), reset.local) {
                rewritten.extend([&text[copied..reset.end], b"\n;", sql.as_bytes()].concat());
                copied = reset.end;
                task.hidden.push_back(reset.index + task.hidden.len() + 1);
            }
        }
        self.push_query(Some(task));
        self.server.link.flow.held = verdict.effects.intersects(Effects::COPY | Effects::DEALLOCATES);
        if rewritten.is_empty() {
            return Route::AsItIs;
        }
        put_frame(self.server.out.buffer(), QUERY, &[&rewritten, &text[copied..], b"\0"]);
        Route::Replaced
    }

    fn discard_all(&mut self, judged: &Judged, has_own_statements: bool) -> Route {
        let mut task = Execution { judged, text: b"", parameters: None }.begin(
            self.session,
            self.server.link,
            self.cx,
            self.events,
        );
        task.discards = true;
        let origin = &self.session.origin.settings;
        let statements = if has_own_statements { "DEALLOCATE ALL; DISCARD PLANS;" } else { "" };
        let restored = assignments(origin.iter().map(|(name, value)| (name, Some(value))), false).unwrap_or_default();
        let sql = format!("{READ_COMMITTED}{DISCARD}{statements}{restored}");
        request::put_query(self.server.out.buffer(), sql.as_bytes());
        self.push_query(Some(task));
        self.server.link.flow.held = true;
        Route::Replaced
    }

    #[cold]
    fn long_query(&mut self, message: Message<'a>) -> Route {
        let effects = Effects::WRITES | Effects::ADVANCES_SEQUENCE;
        Execution::guard_sequences(effects, &mut self.server, self.cx);
        let analysis = (Analyzer::new(self.dialect()), self.cx.snapshot().version);
        self.push_query(None);
        let left = message.header.len - HEADER_LEN;
        self.server.link.streamed = Some(Box::new(Streamed { left, is_wanted: true, analysis: Some(analysis) }));
        Route::AsItIs
    }

    /// Passes on more of a long message, and says whether that was the end of it.
    fn stream(&mut self) -> bool {
        let Some(mut streamed) = self.server.link.streamed.take() else { return true };
        let rest = &self.input[self.at..];
        let chunk = rest.get(..streamed.left).unwrap_or(rest);
        let mut used = chunk.len();
        if let Some((analyzer, version)) = &mut streamed.analysis {
            let snapshot = self.cx.snapshot();
            used = analyzer.feed(chunk, chunk.len() == streamed.left, &snapshot.vocabulary);
            if used == streamed.left {
                let mut judged = Judged { verdict: analyzer.finish(&snapshot.vocabulary), version: *version };
                judged.verdict.absorb(&snapshot.nameless);
                self.end_long_query(judged);
            }
        }
        if streamed.is_wanted {
            self.server.out.forward(self.at, used);
        }
        self.at += used;
        streamed.left -= used;
        self.server.link.streamed = Some(streamed).filter(|streamed| streamed.left > 0);
        self.server.link.streamed.is_none()
    }

    fn end_long_query(&mut self, mut judged: Judged) {
        // It is too late to add to the text, so a probe must find what was reset.
        if judged.verdict.details.as_ref().is_some_and(|details| !details.resets.is_empty()) {
            judged.verdict.effects |= Effects::LISTED_SETTINGS;
            judged.verdict.details.iter_mut().for_each(|details| std::sync::Arc::make_mut(details).command = None);
        }
        let task = Execution { judged: &judged, text: b"", parameters: Some(&[]) }.begin(
            self.session,
            self.server.link,
            self.cx,
            self.events,
        );
        Execution::record(&judged, self.server.link);
        let flow = &mut self.server.link.flow;
        if let Some(query) = flow.requests.back_mut().filter(|_| !flow.skipping) {
            query.purpose = Purpose::Execution(task);
            flow.held = judged.verdict.effects.intersects(Effects::COPY | Effects::DEALLOCATES);
        }
    }

    #[cold]
    fn function_call(&mut self, message: Message<'a>) -> Route {
        let effects = match Cursor(message.body).u32().unwrap_or(0) {
            oid if LARGE_OBJECT_FUNCTIONS.contains(&oid) => Effects::empty(),
            oid if BLOCKING_FUNCTIONS.contains(&oid) => Effects::LOCKS | Effects::BLOCKS | Effects::TAKES,
            _ => Effects::OPAQUE,
        };
        let judged = Judged { verdict: Verdict { effects, details: None }, version: self.cx.snapshot().version };
        let task = Execution { judged: &judged, text: b"", parameters: None }.begin(
            self.session,
            self.server.link,
            self.cx,
            self.events,
        );
        Execution::record(&judged, self.server.link);
        self.server.link.flow.push(Kind::Simple, Audience::Client, Purpose::Execution(task));
        Route::AsItIs
    }

    #[inline]
    fn parse(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let parse = Parse::read(message.body)?;
        let text = message.is_whole().then(|| parse.text()).transpose()?;
        let read = text.map(|text| (text, self.judge(text)));
        let binds_next = self.input.get(self.at + message.header.len) == Some(&BIND);
        Ok(self.naming().define(&parse, read, binds_next))
    }

    #[inline]
    fn bind(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let bind = Bind::read(message.body)?;
        let (mut judged, mut statement) = (None, None);
        let route = self.naming().locate(bind.statement, |entry| {
            statement = Execution::is_notable(&entry.judged).then(|| entry.statement.clone());
            judged = Some(entry.judged.clone());
        });
        if matches!(route, Route::Held | Route::Replaced) {
            return Ok(route);
        }
        let judged = judged.unwrap_or_else(Judged::unseen);
        self.server.link.bound.retain(|bound| *bound.portal != *bind.portal);
        if Execution::is_notable(&judged) {
            let text = statement.as_deref().map_or(&b""[..], |statement| statement.text());
            if !self.notable_bind(&bind, message.is_whole(), text, &judged) {
                return Ok(Route::Held);
            }
        }
        Execution::guard_sequences(judged.verdict.effects, &mut self.server, self.cx);
        let link = &mut *self.server.link;
        Execution::record(&judged, link);
        link.last_bound = judged.verdict.effects;
        link.flow.push(Kind::Extended, Audience::Client, Purpose::None);
        if let Route::Renamed(name) = route {
            let parts = [bind.portal, b"\0", name.bytes(), b"\0", bind.arguments];
            let len =
                HEADER_LEN + parts.iter().map(|part| part.len()).sum::<usize>() + message.header.len - message.len();
            let out = self.server.out.buffer();
            Header { tag: BIND, len }.put(out);
            parts.iter().for_each(|part| out.extend_from_slice(part));
            self.cx.counters.add(Count::Binds, 1);
        }
        Ok(route)
    }

    /// Says whether the Bind can go now.
    #[cold]
    fn notable_bind(&mut self, bind: &Bind<'_>, is_whole: bool, text: &[u8], judged: &Judged) -> bool {
        if let Some(details) = judged.verdict.details.as_deref().filter(|details| !details.statements.is_empty()) {
            if !self.server.link.flow.changes.is_empty() {
                self.server.hold();
                return false;
            }
            self.naming().lend_named(details);
        }
        let parameters = is_whole.then(|| bind.parameters());
        let execution = Execution { judged, text, parameters: parameters.as_deref() };
        let task = execution.begin(self.session, self.server.link, self.cx, self.events);
        let restorations = execution.restorations(self.session);
        let link = &mut *self.server.link;
        if link.bound.len() >= Bound::MAX {
            link.bound.clear();
            link.doubt_about(Effects::PROBED);
        }
        link.bound.push(Bound { portal: bind.portal.into(), effects: judged.verdict.effects, task, restorations });
        true
    }

    #[inline]
    fn execute(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let link = &mut *self.server.link;
        link.in_flight |= link.last_bound;
        let portal = request::executed_portal(message.body)?;
        let Some(index) = link.bound.iter().position(|bound| *bound.portal == *portal) else {
            link.flow.push(Kind::Extended, Audience::Client, Purpose::None);
            return Ok(Route::AsItIs);
        };
        let Bound { effects, task, restorations, .. } = link.bound.swap_remove(index);
        link.in_flight |= effects;
        link.flow.push(Kind::Extended, Audience::Client, Purpose::Execution(task));
        self.server.out.forward(self.at, message.len());
        restorations.iter().for_each(|sql| self.server.execute(sql, Audience::ClientOnError));
        if effects.intersects(Effects::COPY | Effects::DEALLOCATES) {
            self.server.hold();
        }
        Ok(Route::Replaced)
    }

    #[inline]
    fn describe_or_close(&mut self, message: Message<'a>) -> Result<Route, Report> {
        let route = match request::target(message.body)? {
            (PORTAL, _) => Route::AsItIs,
            (_, name) if message.header.tag == DESCRIBE => self.naming().locate(name, |_| {}),
            (_, name) => {
                self.naming().close(name, Audience::Client);
                Route::Replaced
            }
        };
        match route {
            Route::AsItIs => self.server.link.flow.push(Kind::Extended, Audience::Client, Purpose::None),
            Route::Renamed(name) => {
                self.server.target(DESCRIBE, STATEMENT, name.bytes(), Audience::Client, Purpose::None)
            }
            Route::Replaced | Route::Held => {}
        }
        Ok(route)
    }
}
