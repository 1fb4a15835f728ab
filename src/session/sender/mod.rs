//! From a client to its backend.

mod extended;
mod resets;
mod simple;

use bytes::BytesMut;

use super::client::Judged;
use super::message::{Message, Streamed};
use super::naming::{Naming, Route};
use super::outgoing::Outgoing;
use super::requests::{Audience, Kind, Purpose};
use super::settings::put_replay;
use super::{Actions, Context, Event, Link, PinGate, PinKind, Session};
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
    /// The rest starts with a statement that may pin, and the [`PinGate`] is closed.
    NeedsPermit(PinKind),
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
    let mut sender = Sender { session, server, cx, to_client, events, input, at: 0, unpermitted: None };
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
    unpermitted: Option<PinKind>,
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
                return Ok(self.unpermitted.map_or(Stop::Held, Stop::NeedsPermit));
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
        let (from, to) = (link.settings.clone(), &self.session.settings);
        if let Some(sql) = check {
            self.server.own_query(&sql, Purpose::Replay(None));
        }
        if resets || from != *to {
            self.cx.counters.add(Count::SettingReplays, 1);
            self.server.own_transaction(|out| put_replay(out, &from, to, resets), Purpose::Replay(None));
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
        if let Some(postponed) = self.session.postponed.take() {
            postponed.resume(&mut self.server);
            return Ok(Route::Held);
        }
        link.doubt.failed_probes = link.doubt.failed_probes.min(1);
        if !link.cache.unwanted.is_empty() && !matches!(message.header.tag, SYNC | FLUSH) {
            self.server.close_unwanted();
        }
        if !self.server.link.bound.is_empty() && !matches!(message.header.tag, EXECUTE | DESCRIBE | FLUSH) {
            self.server.link.stop_counting_portals();
        }
        // After this mix, PostgreSQL 18 can report an idle session whose transaction is still open.
        if self.server.link.flow.unsynced && matches!(message.header.tag, QUERY | FUNCTION_CALL) {
            self.server.link.doubt_about(Effects::LOCKS);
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

    /// What becomes of a message that may pin, unless it can go on. A client that is pinned takes no more room.
    fn gate(&mut self, kind: Option<PinKind>, tag: u8) -> Option<Route> {
        let (kind, link) = (kind?, &mut *self.server.link);
        match std::mem::replace(&mut link.pin_gate, PinGate::Closed) {
            PinGate::Closed if link.pins().is_empty() => {
                let least = if link.lone_begin.can_be_put_off() { PinKind::Lock } else { PinKind::LateLock };
                self.unpermitted = Some(kind.max(least));
                Some(Route::Held)
            }
            PinGate::Refusing(error) => {
                if tag == QUERY {
                    self.server.refuse_query(error)
                } else {
                    self.server.refuse(error)
                }
                Some(Route::Replaced)
            }
            gate => {
                link.pin_gate = gate;
                None
            }
        }
    }

    #[inline]
    fn naming(&mut self) -> Naming<'_, 'a> {
        Naming { session: self.session, server: &mut self.server, cx: self.cx, events: self.events }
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
                self.end_long_query(Judged { verdict: analyzer.finish(&snapshot.vocabulary), version: *version });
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
}
