//! From a backend to its client.

use memchr::memmem;

use super::cache::PREFIX;
use super::naming::{confirm_change, confirm_shape};
use super::requests::{Audience, Kind, Purpose, Request};
use super::settle::conclude;
use super::task::Edit;
use super::{Actions, Context, Event, Failure, Link, Session};
use crate::config::PoolMode;
use crate::stats::Count;
use crate::wire::reply::{self, *};
use crate::wire::{HEADER_LEN, Header, Output, Report, put_frame, sqlstate};

/// Rows up to this size reach the client whole, so that a FATAL can follow any of them.
const MAX_WHOLE_ROW: usize = 4096;
/// Any other message that is longer than this is streamed, and only its start is read.
const MAX_WHOLE_LEN: usize = 1 << 20;

/// Relays as much of `input` as can be. It returns how much that was, and the run of it that follows
/// `Actions::to_client` unchanged. After a failure, what is in `Actions` must still be sent.
#[inline]
pub fn receive<'a>(
    session: &mut Session,
    link: &mut Link,
    cx: &Context<'_>,
    input: &'a [u8],
    actions: &mut Actions,
) -> Result<(usize, &'a [u8]), Failure> {
    let client = Output::new(&mut actions.to_client, input);
    let mut receiver = Receiver { session, link, cx, client, events: &mut actions.events };
    let used = receiver.run(input).inspect_err(|_| _ = receiver.client.buffer())?;
    Ok((used, &input[receiver.client.finish()]))
}

struct Receiver<'a> {
    session: &'a mut Session,
    link: &'a mut Link,
    cx: &'a Context<'a>,
    client: Output<'a>,
    events: &'a mut Vec<Event>,
}

/// How many bytes at the start of `input` are whole rows.
#[inline]
fn rows_len(input: &[u8]) -> usize {
    let mut rest = input;
    while let Some(&[DATA_ROW | COPY_DATA, a, b, c, d]) = rest.first_chunk()
        && let declared @ 4.. = u32::from_be_bytes([a, b, c, d])
        && let Some(after) = rest.get(declared as usize + 1..)
    {
        rest = after;
    }
    input.len() - rest.len()
}

impl Receiver<'_> {
    #[inline]
    fn run(&mut self, input: &[u8]) -> Result<usize, Failure> {
        let mut at = 0;
        loop {
            let (left, is_wanted) = self.link.reply_left;
            if left > 0 {
                let len = left.min(input.len() - at);
                if is_wanted {
                    self.client.forward(at, len);
                }
                (at, self.link.reply_left.0) = (at + len, left - len);
            }
            if let Some(Request { audience: Audience::Client, purpose: Purpose::None, .. }) =
                self.link.flow.requests.front()
            {
                let len = rows_len(&input[at..]);
                self.client.forward(at, len);
                at += len;
            }
            let rest = &input[at..];
            let Some(header) = Header::peek(rest).map_err(Failure::Backend)? else { return Ok(at) };
            let body = match header.body(rest) {
                Some(body) => body,
                None if rest.len() >= MAX_WHOLE_ROW && header.len > self.whole_up_to(header.tag) => &rest[HEADER_LEN..],
                None => return Ok(at),
            };
            let len = HEADER_LEN + body.len();
            let is_wanted = self.message(header.tag, body, len == header.len)?;
            if is_wanted {
                self.client.forward(at, len);
            }
            (at, self.link.reply_left) = (at + len, (header.len - len, is_wanted));
        }
    }

    fn whole_up_to(&self, tag: u8) -> usize {
        let is_probe = matches!(self.link.flow.requests.front(), Some(Request { purpose: Purpose::Probe(_), .. }));
        if matches!(tag, DATA_ROW | COPY_DATA) && !is_probe { MAX_WHOLE_ROW } else { MAX_WHOLE_LEN }
    }

    /// Says whether the client gets the message.
    #[inline]
    fn message(&mut self, tag: u8, body: &[u8], is_whole: bool) -> Result<bool, Failure> {
        match tag {
            ERROR => return self.error(body, is_whole),
            NOTIFICATION => return Ok(true),
            PARAMETER_STATUS => return Ok(self.parameter(body)),
            READY => return self.ready(body),
            _ => {}
        }
        let Some(request) = self.link.flow.requests.front_mut() else {
            return if tag == NOTICE { Ok(true) } else { Err(unexpected(tag)) };
        };
        let mut is_wanted = request.audience == Audience::Client;
        let ends = request.kind == Kind::Extended
            && matches!(
                tag,
                PARSE_COMPLETE
                    | BIND_COMPLETE
                    | CLOSE_COMPLETE
                    | COMMAND_COMPLETE
                    | EMPTY_QUERY
                    | PORTAL_SUSPENDED
                    | NO_DATA
                    | ROW_DESCRIPTION
            );
        if !matches!(request.purpose, Purpose::None) {
            is_wanted &= self.read(tag, body, is_whole);
        }
        self.link.flow.copying_in |= tag == COPY_IN;
        if ends {
            self.end_request(if tag == ROW_DESCRIPTION { body } else { &[] });
        }
        Ok(is_wanted)
    }

    /// For an answer that means something to the proxy. Says whether the client may see it.
    fn read(&mut self, tag: u8, body: &[u8], is_whole: bool) -> bool {
        let Some(mut request) = self.link.flow.requests.pop_front() else { return true };
        let is_hidden = matches!(&request.purpose, Purpose::Execution(task) if task.is_hiding());
        match (&mut request.purpose, tag) {
            (Purpose::Execution(task), DATA_ROW) => task.row(body),
            (Purpose::Execution(task), COMMAND_COMPLETE) if task.edit() == Some(Edit::DeallocateAll) => {
                reply::put_complete(self.client.buffer(), "DEALLOCATE ALL");
                task.complete(b"DEALLOCATE ALL", self.session, self.link);
            }
            (Purpose::Execution(task), COMMAND_COMPLETE) => task.complete(body, self.session, self.link),
            (Purpose::Execution(task), PORTAL_SUSPENDED) => task.stop_counting(self.link),
            (Purpose::Describe(description), PARAMETER_DESCRIPTION) => description.parameter_types = body.into(),
            (Purpose::Probe(findings), DATA_ROW) if is_whole => findings.row(&reply::texts(body)),
            (Purpose::Probe(findings), DATA_ROW) => findings.overflow(),
            _ => {}
        }
        self.link.flow.requests.push_front(request);
        !is_hidden
    }

    #[inline]
    fn end_request(&mut self, row_description: &[u8]) {
        match self.link.flow.requests.pop_front().map(|request| request.purpose) {
            Some(Purpose::Change) => confirm_change(self.session, self.link),
            Some(Purpose::Execution(task)) => task.finish(self.session, self.link, self.events),
            Some(Purpose::Describe(description)) => {
                confirm_shape(*description, column_types(row_description), self.session, self.link, self.cx);
            }
            _ => {}
        }
        self.note_progress();
    }

    #[inline]
    fn note_progress(&mut self) {
        if self.link.flow.requests.is_empty() {
            (self.link.flow.held, self.link.in_flight, self.link.cancel_reason) = Default::default();
        }
    }

    /// The client is told at the next ReadyForQuery, which is when the server tells.
    #[cold]
    fn parameter(&mut self, body: &[u8]) -> bool {
        if let Some((name, value)) = reply::parameter(body) {
            self.link.note_parameter(name, value);
        }
        if self.link.flow.requests.is_empty() {
            self.session.tell(&self.link.reported, self.client.buffer());
        }
        false
    }

    #[inline]
    fn ready(&mut self, body: &[u8]) -> Result<bool, Failure> {
        let link = &mut *self.link;
        let request = link
            .flow
            .requests
            .pop_front()
            .filter(|request| request.kind != Kind::Extended)
            .ok_or_else(|| unexpected(READY))?;
        link.status = Status::read(body);
        link.flow.copying_in = false;
        let is_last = link.flow.requests.is_empty();
        if is_last && link.status == Status::Idle {
            link.flow.unsynced = false;
        }
        match request.purpose {
            Purpose::Execution(task) => {
                if task.owes_discard_tag() {
                    reply::put_complete(self.client.buffer(), "DISCARD ALL");
                }
                task.finish(self.session, link, self.events);
            }
            Purpose::Probe(findings) => conclude(self.session, link, self.cx, *findings, self.events),
            Purpose::Replay(Some(error)) => return Err(Failure::Replay(error)),
            Purpose::Replay(None) if is_last => link.settings = self.session.settings.clone(),
            _ => {}
        }
        let is_wanted = request.audience == Audience::Client;
        if (is_wanted || is_last) && self.session.told != link.reported {
            self.session.tell(&link.reported, self.client.buffer());
        }
        if is_wanted {
            if link.status != Status::Idle && self.cx.policy.mode == PoolMode::Statement {
                return Err(Failure::Client(Report::protocol(
                    "transaction blocks not allowed in statement pooling mode",
                )));
            }
            self.cx.counters.add(Count::Queries, 1);
            self.cx.counters.add(Count::Transactions, (link.status == Status::Idle).into());
        }
        self.note_progress();
        Ok(is_wanted)
    }

    #[cold]
    fn error(&mut self, body: &[u8], is_whole: bool) -> Result<bool, Failure> {
        self.link.lone_begin.forget();
        let flow = &mut self.link.flow;
        let Some(request) = flow.requests.front_mut().filter(|_| !is_fatal(body)) else {
            return Err(Failure::Backend(Report::decode(body).into_fatal()));
        };
        let code = field(body, b'C').unwrap_or_default();
        let mut replacement = self.link.cancel_reason.take_if(|_| code == sqlstate::QUERY_CANCELED.as_bytes());
        match &mut request.purpose {
            Purpose::Execution(task) => task.fail(code, self.events),
            Purpose::Probe(findings) => findings.error = Some(Report::decode(body)),
            Purpose::Replay(error) => *error = Some(Report::decode(body)),
            Purpose::Refuse(error) => replacement = Some(error.clone()),
            _ => {}
        }
        let (kind, is_wanted) = (request.kind, request.audience != Audience::Proxy);
        flow.copying_in = false;
        if kind == Kind::Extended {
            self.skip_to_sync();
        }
        if !is_wanted {
            return Ok(false);
        }
        match replacement {
            Some(error) => error.put(self.client.buffer()),
            None => return Ok(!is_whole || !self.put_renamed(body)),
        }
        Ok(false)
    }

    /// The failed request, and all that the server will now ignore.
    fn skip_to_sync(&mut self) {
        let link = &mut *self.link;
        let mut has_run = true;
        while let Some(request) = link.flow.requests.pop_front_if(|request| request.kind != Kind::Sync) {
            match request.purpose {
                Purpose::Change => {
                    // A failed Parse has already dropped the unnamed statement.
                    let change = link.flow.changes.pop_front();
                    if has_run && change.is_some_and(|change| change.name.is_empty()) {
                        self.session.drop_unnamed();
                        link.pins -= super::Pins::STATEMENT;
                    }
                }
                Purpose::Execution(task) if has_run => task.finish(self.session, link, self.events),
                Purpose::Execution(task) => task.skip(link, self.events),
                Purpose::Describe(description) => {
                    link.cache.unwanted.extend(description.server_name.map(|name| name.bytes().into()))
                }
                Purpose::Evict(name) => link.cache.unwanted.push(*name),
                _ => {}
            }
            has_run = false;
        }
        // A later segment that is already on its way may have prepared it again.
        link.cache.unnamed.take_if(|there| {
            !link.flow.changes.iter().any(|change| {
                change.entry.as_ref().is_some_and(|entry| std::sync::Arc::ptr_eq(&entry.statement, there))
            })
        });
        link.flow.refusal = None;
        if link.flow.requests.is_empty() {
            (link.flow.skipping, link.flow.unsynced) = (true, true);
        }
        self.note_progress();
    }

    /// Writes an error that names a shared statement with the client's name for it, if it is one.
    fn put_renamed(&mut self, body: &[u8]) -> bool {
        let found = memmem::find(body, PREFIX.as_bytes()).and_then(|at| self.link.cache.find_in(&body[at..]));
        let Some((server_name, statement)) = found else { return false };
        let name = self.session.statements.as_ref().and_then(|statements| statements.name_of(statement));
        let Some((name, at)) = name.zip(memmem::find(body, server_name.bytes())) else { return false };
        put_frame(self.client.buffer(), ERROR, &[&body[..at], name, &body[at + server_name.bytes().len()..]]);
        true
    }
}

#[cold]
fn unexpected(tag: u8) -> Failure {
    Failure::Backend(Report::protocol(format!(
        "the server sent an unexpected message of type \"{}\"",
        tag.escape_ascii()
    )))
}
