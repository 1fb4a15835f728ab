//! Query and FunctionCall: one message, and one ReadyForQuery.

use super::{Sender, resets};
use crate::session::client::Judged;
use crate::session::detached::deallocate_locally;
use crate::session::execution::Execution;
use crate::session::link::{Audience, Kind, Purpose};
use crate::session::message::{MAX_REWRITTEN_LEN, Message, Streamed};
use crate::session::prepared::Route;
use crate::session::settings::{Assignments, restoration};
use crate::session::task::Task;
use crate::session::{HomeNeed, LockGate, Pins};
use crate::sql::{Analyzer, Command, Effects, Verdict};
use crate::wire::reply::Status;
use crate::wire::request::{self, QUERY};
use crate::wire::{Cursor, HEADER_LEN, Report, sqlstate};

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
        if let Some(route) = self.admit(message, &judged, text) {
            return Ok(route);
        } else if Execution::is_notable(&judged) {
            return Ok(self.notable_query(text, &judged));
        }
        Execution::record(&judged, text, true, self.server.link);
        self.push_query(None);
        Ok(Route::AsItIs)
    }

    /// A Query destroys the unnamed statement.
    #[inline]
    fn push_query(&mut self, task: Option<Box<Task>>) {
        if self.server.link.flow.is_unsynced() || self.server.link.flow.change_count() > 0 {
            // In order with the pending changes, and skipped if the Query is.
            self.naming().close(b"", Audience::ClientOnError);
        } else {
            self.session.drop_unnamed();
            self.server.link.residue.set_unnamed_statement(false);
        }
        self.server.link.cache.set_unnamed(None);
        self.server.link.flow.push(Kind::Simple, Audience::Client, task.map_or(Purpose::None, Purpose::Execution));
    }

    #[cold]
    fn notable_query(&mut self, text: &[u8], judged: &Judged) -> Route {
        let (verdict, link) = (&judged.verdict, &*self.server.link);
        let details = verdict.details.as_deref();
        let names_statements = verdict.effects.contains(Effects::DEALLOCATES) || judged.names_statements();
        if names_statements && link.flow.has_requests() {
            self.server.hold();
            return Route::Held;
        }
        let has_own_statements = link.pins().contains(Pins::PREPARED)
            || link.residue.doubts(Effects::PREPARED)
            || !self.cx.policy.shares_backends();
        if names_statements && !link.flow.is_unsynced() && !link.is_busy() && link.status() != Status::Failed {
            if verdict.command() == Some(&Command::DiscardAll) && link.status() == Status::Idle {
                return self.discard_all(judged, has_own_statements);
            }
            if !link.transaction.has_lent()
                && deallocate_locally(self.session, verdict, has_own_statements, link.status(), self.to_client)
            {
                self.server.link.residue.set_unnamed_statement(false);
                return Route::Replaced;
            }
        }
        let execution = Execution { judged, text, parameters: Some(&[]) };
        let signal = match self.permit_signal(QUERY, &execution) {
            Ok(signal) => signal,
            Err(route) => return route,
        };
        self.outdate_plans(QUERY, judged);
        self.naming().lend_named(judged);
        let mut task = execution.begin(self.session, self.server.link, self.cx, self.events);
        task.signal = signal;
        Execution::record(judged, text, true, self.server.link);

        let origin = self.session.origin.settings();
        let rewritten = details
            .filter(|details| details.command != Some(Command::DiscardAll))
            .and_then(|details| resets::rewrite(text, details, origin, &mut self.server, &mut task));
        self.push_query(Some(task));
        match rewritten {
            Some(rewritten) => request::put_query(self.server.out.buffer(), &rewritten),
            None => self.server.out.forward(self.at, HEADER_LEN + text.len() + 1),
        }
        if let Some(restoration) = execution.restoration_after_code(self.session) {
            self.server.ahead(|server, audience| server.assign(&restoration, audience));
        }
        if verdict.effects.intersects(Effects::COPY | Effects::DEALLOCATES) {
            self.server.hold();
        }
        Route::Replaced
    }

    /// For a statement whose text is not at hand.
    fn begin_unread(&mut self, judged: &Judged) -> Box<Task> {
        let execution = Execution { judged, text: b"", parameters: Some(&[]) };
        execution.begin(self.session, self.server.link, self.cx, self.events)
    }

    fn discard_all(&mut self, judged: &Judged, has_own_statements: bool) -> Route {
        let mut task = self.begin_unread(judged);
        task.discards = true;
        let origin = self.session.origin.settings();
        let own: &[&str] = if has_own_statements { &["DEALLOCATE ALL", "DISCARD PLANS"] } else { &[] };
        let restored = Assignments::new(origin.iter().map(|(name, value)| (name, Some(value))), false);
        restored.put_transaction(self.server.out.buffer(), DISCARD.iter().chain(own).copied());
        self.push_query(Some(task));
        self.server.hold();
        Route::Replaced
    }

    #[cold]
    fn long_query(&mut self, message: Message<'a>) -> Route {
        let effects = Effects::READS_SEQUENCE | Effects::KEEPS_PLANS | Effects::READS_CUSTOM;
        let version = self.cx.snapshot().version;
        if self.server.link.visit.lock_gate() == LockGate::Fenced {
            return self.go_home(QUERY);
        } else if let Some(route) =
            self.admit(message, &Judged { verdict: Verdict { effects, details: None }, version }, b"")
        {
            return route;
        }
        let analysis = Some((Analyzer::new(self.dialect()), version));
        self.push_query(None);
        let left = message.header.len - HEADER_LEN;
        self.server.link.flow.set_streamed(Box::new(Streamed { left, is_wanted: true, analysis }));
        Route::AsItIs
    }

    /// Says whether the Query may run.
    pub(super) fn end_long_query(&mut self, mut judged: Judged) -> bool {
        if self.server.link.visit.lock_gate().stops(HomeNeed::of(&judged.verdict, self.cx)) {
            self.server.link.flow.set_purpose(Purpose::Refuse(LockGate::refusal().into()));
            return false;
        }
        if let Some(details) = judged.verdict.details.as_mut().filter(|details| !details.resets.is_empty()) {
            let own = self.session.origin.own();
            if self.session.may_need_own_startup()
                && details.resets.iter().any(|reset| restoration(own, reset.name.as_deref(), false).is_some())
            {
                let message = format!("a Query over {} MiB cannot reset a start-up setting", MAX_REWRITTEN_LEN >> 20);
                let error =
                    Report::error(sqlstate::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Send the RESET by itself.");
                self.server.link.flow.set_purpose(Purpose::Refuse(error.into()));
                return false;
            }
            // It is too late to add to the text, so a probe must find what was reset.
            std::sync::Arc::make_mut(details).command = None;
            judged.verdict.effects |= Effects::LISTED_SETTINGS | Effects::RESETS;
        }
        let task = self.begin_unread(&judged);
        Execution::record(&judged, b"", true, self.server.link);
        self.server.link.flow.set_purpose(Purpose::Execution(task));
        if judged.verdict.effects.intersects(Effects::COPY | Effects::DEALLOCATES) {
            self.server.link.flow.hold();
        }
        true
    }

    #[cold]
    pub(super) fn function_call(&mut self, message: Message<'a>) -> Route {
        let effects = match Cursor(message.body).u32().unwrap_or(0) {
            oid if LARGE_OBJECT_FUNCTIONS.contains(&oid) => Effects::empty(),
            oid if BLOCKING_FUNCTIONS.contains(&oid) => Effects::LOCKS | Effects::BLOCKS | Effects::TAKES,
            _ => Effects::OPAQUE,
        };
        let judged = Judged { verdict: Verdict { effects, details: None }, version: self.cx.snapshot().version };
        if let Some(route) = self.admit(message, &judged, b"") {
            return route;
        }
        let task = self.begin_unread(&judged);
        Execution::record(&judged, b"", true, self.server.link);
        self.server.link.flow.push(Kind::Simple, Audience::Client, Purpose::Execution(task));
        Route::AsItIs
    }
}
