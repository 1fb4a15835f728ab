//! From a client to its backend.

mod admission;
mod extended;
mod resets;
mod simple;

use bytes::{BufMut, BytesMut};

use super::begin::Postponed;
use super::client::Judged;
use super::link::{Audience, Purpose};
use super::message::{Message, Streamed};
use super::outgoing::Outgoing;
use super::prepared::{Naming, Route};
use super::{Actions, Context, Event, Link, PinKind, Session};
use crate::sql::{Dialect, Effects};
use crate::stats::Count;
use crate::wire::request::*;
use crate::wire::{HEADER_LEN, Output, Report};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The rest of the input is less than can be acted on.
    NeedsInput,
    /// The rest waits for the server.
    Held,
    /// The rest starts with a statement that may pin, and the [`PinGate`](super::PinGate) is closed.
    NeedsPermit(PinKind),
    /// The rest starts with a statement that may lock, and the [`LockGate`](super::LockGate) is fenced.
    Fenced,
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
    let mut sender = Sender { session, server, cx, to_client, events, input, at: 0, held_for: Stop::Held };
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
    /// Why a message that is held must wait.
    held_for: Stop,
}

impl<'a> Sender<'a> {
    #[inline]
    fn run(&mut self) -> Result<Stop, Report> {
        self.introduce();
        loop {
            if self.server.link.flow.is_streaming() && !self.stream() {
                return Ok(Stop::NeedsInput);
            }
            let flow = &self.server.link.flow;
            let Some(message) = Message::read(&self.input[self.at..], self.session, self.cx.policy)? else {
                return Ok(Stop::NeedsInput);
            };
            if flow.is_held() {
                return Ok(Stop::Held);
            }
            let route = match message.header.tag {
                TERMINATE => return Ok(Stop::Terminated),
                COPY_DATA | COPY_DONE | COPY_FAIL => self.unanswered(message)?,
                tag if flow.is_skipping() && tag != SYNC || flow.is_copying_in() => self.unanswered(message)?,
                _ if flow.is_full() => {
                    self.server.hold();
                    Route::Held
                }
                _ => self.request(message)?,
            };
            if route == Route::Held {
                return Ok(self.held_for);
            }
            // The lexer reads a long Query from the start of its text.
            let flow = &mut self.server.link.flow;
            let len = if flow.is_streaming() { HEADER_LEN } else { message.len() };
            if route == Route::AsItIs {
                self.server.out.forward(self.at, len);
            }
            self.at += len;
            if !message.is_whole() && !flow.is_streaming() {
                let (left, is_wanted) = (message.header.len - len, route != Route::Replaced);
                flow.set_streamed(Box::new(Streamed { left, is_wanted, analysis: None }));
            }
        }
    }

    /// Makes the backend the client's, before any of the client's bytes go to it.
    #[inline]
    fn introduce(&mut self) {
        let link = &mut *self.server.link;
        if link.visit.take_replay() {
            self.replay();
        } else if !link.is_used() && !link.is_busy() {
            self.session.tell(link.state.parameters(), self.to_client);
            link.state.share_parameters(&self.session.told);
        }
    }

    #[cold]
    fn replay(&mut self) {
        if let Some(sql) = self.server.link.visit.take_check_query() {
            self.server.own_query(&*sql, Purpose::Replay(None));
        }
        let Outgoing { link, out } = &mut self.server;
        if link.state.differs_from(self.session) {
            self.cx.counters.add(Count::SettingReplays, 1);
            link.state.put_replay(out.buffer(), &self.session.settings, &self.session.profile.defined);
            self.server.await_own(Purpose::Replay(None));
        }
    }

    /// A message that gets no answer of its own.
    fn unanswered(&mut self, message: Message<'_>) -> Result<Route, Report> {
        let flow = &mut self.server.link.flow;
        match message.header.tag {
            _ if !flow.is_copying_in() => Ok(Route::Replaced),
            COPY_DATA => Ok(Route::AsItIs),
            COPY_DONE | COPY_FAIL => {
                flow.end_copy();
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
        self.server.link.visit.note_used();
        if self.session.is_subscription_shared() {
            if self.session.postponed.is_some() {
                return Ok(self.recall_subscription());
            } else if matches!(message.header.tag, QUERY | SYNC) {
                self.events.push(Event::Flush);
            }
        }
        let link = &mut *self.server.link;
        if let Some(postponed) = self.session.postponed.take() {
            let judged = Postponed::judged(self.cx);
            self.hide_leftovers(QUERY, &judged);
            postponed.resume(&judged, &mut self.server);
            return Ok(Route::Held);
        }
        link.residue.note_request();
        if !matches!(message.header.tag, EXECUTE | DESCRIBE | FLUSH) {
            link.transaction.stop_counting_portals(&mut link.residue);
        }
        // After this mix, PostgreSQL 18 can report an idle session whose transaction is still open.
        if link.flow.is_unsynced() && matches!(message.header.tag, QUERY | FUNCTION_CALL) {
            link.residue.doubt(Effects::LOCKS);
        }
        if link.cache.has_unwanted() && !matches!(message.header.tag, SYNC | FLUSH) {
            self.server.close_unwanted();
        }
        let kind = match message.header.tag {
            QUERY => return self.query(message),
            FUNCTION_CALL => return Ok(self.function_call(message)),
            FLUSH => return Ok(Route::AsItIs),
            SYNC => {
                self.server.link.flow.push_sync(Audience::Client);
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
        self.server.link.flow.note_extended(route != Route::Held);
        Ok(route)
    }

    #[inline]
    fn naming(&mut self) -> Naming<'_, 'a> {
        Naming { session: self.session, server: &mut self.server, cx: self.cx, events: self.events }
    }

    fn dialect(&self) -> Dialect {
        // The server reports a change only with its next ReadyForQuery.
        let is_in_doubt = self.server.link.has_unreported(Effects::DIALECT | Effects::LISTED_SETTINGS);
        if is_in_doubt { Dialect::UNKNOWN } else { self.session.dialect }
    }

    #[inline]
    fn judge(&mut self, text: &[u8]) -> Judged {
        self.session.examined.take().unwrap_or_else(|| Judged::new(text, self.dialect(), self.cx))
    }

    /// Passes on more of a long message, and says whether that was the end of it.
    fn stream(&mut self) -> bool {
        let Some(mut streamed) = self.server.link.flow.take_streamed() else { return true };
        let rest = &self.input[self.at..];
        let chunk = rest.get(..streamed.left).unwrap_or(rest);
        let mut used = chunk.len();
        if let Some((analyzer, version)) = &mut streamed.analysis {
            let snapshot = self.cx.snapshot();
            used = analyzer.feed(chunk, chunk.len() == streamed.left, &snapshot.vocabulary);
            if used == streamed.left {
                let judged = Judged { verdict: analyzer.finish(&snapshot.vocabulary), version: *version };
                if !self.end_long_query(judged) {
                    // Text that does not end fails, and none of it runs.
                    self.server.out.buffer().put_bytes(b' ', used);
                    streamed.is_wanted = false;
                }
            }
        }
        if streamed.is_wanted {
            self.server.out.forward(self.at, used);
        }
        self.at += used;
        streamed.left -= used;
        let is_over = streamed.left == 0;
        if !is_over {
            self.server.link.flow.set_streamed(streamed);
        }
        is_over
    }
}
