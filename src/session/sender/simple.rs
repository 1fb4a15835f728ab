//! Query and FunctionCall: one message, and one ReadyForQuery.

use super::{Sender, resets};
use crate::session::assignments::Assignments;
use crate::session::client::Judged;
use crate::session::detached::deallocate_locally;
use crate::session::execution::Execution;
use crate::session::message::{Message, Streamed};
use crate::session::naming::Route;
use crate::session::requests::{Audience, Kind, Purpose};
use crate::session::task::Task;
use crate::session::{PinKind, Pins};
use crate::sql::{Analyzer, Command, Effects, Verdict};
use crate::wire::reply::Status;
use crate::wire::request::{self, QUERY};
use crate::wire::{Cursor, HEADER_LEN, Report};

/// `lo_open`, `loread` and the other functions that libpq calls for large objects.
const LARGE_OBJECT_FUNCTIONS: [u32; 13] = [715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172];

/// The advisory lock functions that wait.
const BLOCKING_FUNCTIONS: [u32; 8] = [2880, 2881, 2886, 2887, 3089, 3090, 3093, 3094];

/// All that `DISCARD ALL` does, but for dropping the statements and plans that clients share.
const DISCARD: [&str; 8] = [
    "CLOSE ALL",
    "SET SESSION AUTHORIZATION DEFAULT",
    "RESET ROLE",
    "UNLISTEN *",
    "SELECT pg_catalog.pg_advisory_unlock_all()",
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
    "RESET ALL",
];

impl<'a> Sender<'a> {
    #[inline]
    pub(super) fn query(&mut self, message: Message<'a>) -> Result<Route, Report> {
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
        Execution::record(&judged, text, true, self.server.link);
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
        if let Some(route) = self.gate(PinKind::of(&judged.verdict), QUERY) {
            return route;
        }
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
        if let Some(details) = details {
            self.naming().lend_named(details);
        }
        Execution::guard_sequences(verdict.effects, &mut self.server, self.cx);
        let execution = Execution { judged, text, parameters: Some(&[]) };
        let mut task = execution.begin(self.session, self.server.link, self.cx, self.events);
        Execution::record(judged, text, true, self.server.link);

        let origin = &self.session.origin.settings;
        let rewritten = details
            .filter(|details| details.command != Some(Command::DiscardAll))
            .and_then(|details| resets::rewrite(text, details, origin, &mut self.server, &mut task));
        self.push_query(Some(task));
        self.server.link.flow.held = verdict.effects.intersects(Effects::COPY | Effects::DEALLOCATES);
        let Some(rewritten) = rewritten else { return Route::AsItIs };
        request::put_query(self.server.out.buffer(), &rewritten);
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
        let own: &[&str] = if has_own_statements { &["DEALLOCATE ALL", "DISCARD PLANS"] } else { &[] };
        let restored = Assignments::new(origin.iter().map(|(name, value)| (name, Some(value))), false);
        restored.put_transaction(self.server.out.buffer(), DISCARD.iter().chain(own).copied());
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

    pub(super) fn end_long_query(&mut self, mut judged: Judged) {
        // It is too late to add to the text, so a probe must find what was reset.
        if judged.verdict.details.as_ref().is_some_and(|details| !details.resets.is_empty()) {
            judged.verdict.effects |= Effects::LISTED_SETTINGS;
            if let Some(details) = &mut judged.verdict.details {
                std::sync::Arc::make_mut(details).command = None;
            }
        }
        let task = Execution { judged: &judged, text: b"", parameters: Some(&[]) }.begin(
            self.session,
            self.server.link,
            self.cx,
            self.events,
        );
        Execution::record(&judged, b"", true, self.server.link);
        let flow = &mut self.server.link.flow;
        if let Some(query) = flow.requests.back_mut().filter(|_| !flow.skipping) {
            query.purpose = Purpose::Execution(task);
            flow.held = judged.verdict.effects.intersects(Effects::COPY | Effects::DEALLOCATES);
        }
    }

    #[cold]
    pub(super) fn function_call(&mut self, message: Message<'a>) -> Route {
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
        Execution::record(&judged, b"", true, self.server.link);
        self.server.link.flow.push(Kind::Simple, Audience::Client, Purpose::Execution(task));
        Route::AsItIs
    }
}
