//! From a backend to its client.

use memchr::memmem;

use super::link::{Audience, Kind, PREFIX, Purpose, Reply, Request};
use super::prepared::{confirm_change, confirm_shape};
use super::settle::{conclude, conclude_check};
use super::signal::Permission;
use super::task::Edit;
use super::{Actions, Context, Event, Failure, Link, MARKER_CHANNEL, Session, Source, probe};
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
            let (left, is_wanted) = self.link.flow.reply_left();
            if left > 0 {
                let len = left.min(input.len() - at);
                if is_wanted {
                    self.client.forward(at, len);
                }
                at += len;
                self.link.flow.set_reply_left(left - len, is_wanted);
            }
            if let Some(Request { audience: Audience::Client, purpose: Purpose::None, .. }) = self.link.flow.oldest() {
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
            at += len;
            self.link.flow.set_reply_left(header.len - len, is_wanted);
        }
    }

    fn whole_up_to(&mut self, tag: u8) -> usize {
        match (tag, self.link.flow.oldest()) {
            (DATA_ROW, Some(Request { purpose: Purpose::Probe(_), .. })) => probe::MAX_ROW_LEN,
            (DATA_ROW | COPY_DATA, _) => MAX_WHOLE_ROW,
            _ => MAX_WHOLE_LEN,
        }
    }

    /// Says whether the client gets the message.
    #[inline]
    fn message(&mut self, tag: u8, body: &[u8], is_whole: bool) -> Result<bool, Failure> {
        Ok(match self.link.read_reply(tag, body).map_err(|error| Failure::Backend(*error))? {
            Reply::Unasked if tag == NOTIFICATION => {
                self.notification(body);
                false
            }
            Reply::Unasked => true,
            Reply::Parameter => {
                // Otherwise the client is told at the next ReadyForQuery, which is when the server tells.
                if !self.link.flow.has_requests() {
                    self.session.tell(self.link.state.parameters(), self.client.buffer());
                }
                false
            }
            Reply::Part => self.part(tag, body, is_whole),
            Reply::Error => self.error(body, is_whole),
            Reply::Last(request) => self.last(request, tag, body),
            Reply::Ready(request) => self.ready(request)?,
        })
    }

    #[inline]
    fn part(&mut self, tag: u8, body: &[u8], is_whole: bool) -> bool {
        let Some(request) = self.link.flow.oldest() else { return true };
        let is_wanted = request.audience == Audience::Client;
        if matches!(request.purpose, Purpose::None) {
            return is_wanted;
        }
        let mut purpose = std::mem::replace(&mut request.purpose, Purpose::None);
        let is_visible = self.read(&mut purpose, tag, body, is_whole);
        if let Some(request) = self.link.flow.oldest() {
            request.purpose = purpose;
        }
        is_wanted && is_visible
    }

    /// For an answer that means something to the proxy. Says whether the client may see it.
    fn read(&mut self, purpose: &mut Purpose, tag: u8, body: &[u8], is_whole: bool) -> bool {
        let is_hidden = matches!(purpose, Purpose::Execution(task) if task.is_hiding());
        match (purpose, tag) {
            // The server has found no such process.
            (Purpose::Execution(task), NOTICE) if task.signal.is_some() => return false,
            (Purpose::Execution(task), DATA_ROW) if task.signal.is_some() => {
                task.row(body);
                let truth = if body.ends_with(b"f") { b"t" } else { &[1] };
                put_frame(self.client.buffer(), DATA_ROW, &[&[0, 1, 0, 0, 0, 1], truth]);
                return false;
            }
            (Purpose::Execution(task), DATA_ROW) => task.row(body),
            (Purpose::Execution(task), COMMAND_COMPLETE) if task.edit() == Some(Edit::DeallocateAll) => {
                reply::put_complete(self.client.buffer(), "DEALLOCATE ALL");
                task.complete(b"DEALLOCATE ALL", self.session, self.link);
            }
            (Purpose::Execution(task), COMMAND_COMPLETE) => task.complete(body, self.session, self.link),
            (Purpose::Execution(task), PORTAL_SUSPENDED) => task.stop_counting(&mut self.link.residue),
            (Purpose::Describe(description), PARAMETER_DESCRIPTION) => description.parameter_types = body.into(),
            (Purpose::Probe(findings), DATA_ROW) if is_whole => findings.row(&reply::texts(body)),
            (Purpose::Probe(findings), DATA_ROW) => findings.overflow(),
            (Purpose::Check(fingerprint), DATA_ROW) => *fingerprint = reply::texts(body).pop().map(Box::from),
            (Purpose::Permission(pid), DATA_ROW) => {
                self.link.visit.set_permission(Permission { pid: *pid, is_granted: true })
            }
            _ => {}
        }
        !is_hidden
    }

    /// For the message that ends an extended request.
    #[inline]
    fn last(&mut self, request: Request, tag: u8, body: &[u8]) -> bool {
        let Request { audience, mut purpose, .. } = request;
        let is_visible = !matches!(purpose, Purpose::Execution(_)) || self.read(&mut purpose, tag, body, true);
        match purpose {
            Purpose::Change => confirm_change(self.session, self.link),
            Purpose::Execution(task) => {
                if task.discards_all() {
                    self.session.take_notifications(self.client.buffer(), usize::MAX);
                }
                task.finish(self.session, self.link, self.events);
            }
            Purpose::Describe(description) => {
                let columns = if tag == ROW_DESCRIPTION { column_types(body) } else { vec![] };
                confirm_shape(*description, columns, self.session, self.link, self.cx);
            }
            _ => {}
        }
        audience == Audience::Client && is_visible
    }

    /// One that the client sent itself has the pid that it was given at login.
    #[cold]
    fn notification(&mut self, body: &[u8]) {
        let (session, Some(notification)) = (&mut *self.session, Notification::read(body)) else { return };
        let pid = if notification.pid == self.link.state.pid() { session.pid } else { notification.pid };
        let parts = [&pid.to_be_bytes()[..], &body[size_of::<u32>()..]];
        // The client may take itself to be in a transaction that is not on this backend.
        let is_between_transactions = session.postponed.is_none()
            && !matches!(self.link.flow.oldest(), Some(Request { purpose: Purpose::Replay(_), .. }));
        if session.subscription.is_none() && is_between_transactions {
            return put_frame(self.client.buffer(), NOTIFICATION, &parts);
        }
        let subscription = session.subscription.get_or_insert_default();
        if notification.channel == MARKER_CHANNEL.as_bytes() {
            subscription.mark(Source::Backend, notification);
        } else {
            subscription.push(Source::Backend, &parts.concat().into(), 0);
        }
        if is_between_transactions {
            session.take_notifications(self.client.buffer(), usize::MAX);
        }
    }

    #[inline]
    fn ready(&mut self, request: Request) -> Result<bool, Failure> {
        let link = &mut *self.link;
        let (status, is_last) = (link.status(), !link.flow.has_requests());
        let is_wanted = request.audience == Audience::Client;
        if is_wanted && status == Status::Idle && self.session.subscription.is_some() {
            self.session.take_notifications(self.client.buffer(), usize::MAX);
        }
        match request.purpose {
            Purpose::Execution(task) => {
                if task.owes_discard_tag() {
                    reply::put_complete(self.client.buffer(), "DISCARD ALL");
                }
                task.finish(self.session, link, self.events);
            }
            Purpose::Probe(findings) => conclude(self.session, link, self.cx, *findings, self.events),
            Purpose::Check(fingerprint) => conclude_check(link, self.cx, fingerprint.as_deref(), self.events),
            Purpose::Replay(Some(error)) => return Err(Failure::Replay(*error)),
            Purpose::Replay(None) if is_last => {
                link.state.note_replayed(&self.session.settings, &self.session.profile.defined)
            }
            Purpose::Move(Some(error)) => {
                return Err(Failure::Backend(
                    error.into_fatal().with_hint("lockkeeper could not move this session's LISTEN."),
                ));
            }
            Purpose::Move(None) if is_last => self.events.push(Event::Answered(None)),
            _ => {}
        }
        if (is_wanted || is_last) && self.session.told != *link.state.parameters() {
            self.session.tell(link.state.parameters(), self.client.buffer());
        }
        if is_wanted {
            if status != Status::Idle && self.cx.policy.mode == PoolMode::Statement {
                return Err(Failure::Client(Report::protocol(
                    "transaction blocks not allowed in statement pooling mode",
                )));
            }
            self.cx.counters.add(Count::Queries, 1);
            self.cx.counters.add(Count::Transactions, (status == Status::Idle).into());
        }
        Ok(is_wanted)
    }

    #[cold]
    fn error(&mut self, body: &[u8], is_whole: bool) -> bool {
        let Link { flow, transaction, leftovers, .. } = &mut *self.link;
        transaction.forget_begin();
        let code = field(body, b'C').unwrap_or_default();
        let mut replacement =
            if code == sqlstate::QUERY_CANCELED.as_bytes() { flow.take_cancel_reason() } else { None };
        let Some(request) = flow.oldest() else { return true };
        match &mut request.purpose {
            Purpose::Execution(task) => task.fail(code, self.events),
            Purpose::Probe(findings) => findings.error = Some(Report::decode(body)),
            Purpose::Replay(error) | Purpose::Move(error) => *error = Some(Report::decode(body).into()),
            Purpose::Refuse(error) => replacement = Some(Report::clone(error)),
            Purpose::Discard(kept) => leftovers.add_others(*kept),
            _ => {}
        }
        let is_wanted = request.audience != Audience::Proxy;
        if request.kind == Kind::Extended {
            self.skip_to_sync();
        }
        match replacement {
            _ if !is_wanted => {}
            Some(error) => error.put(self.client.buffer()),
            None => return !is_whole || !self.put_renamed(body),
        }
        false
    }

    /// The failed request, and all that the server will now ignore.
    fn skip_to_sync(&mut self) {
        let link = &mut *self.link;
        let mut has_run = true;
        while let Some(request) = link.flow.pop_skipped() {
            match request.purpose {
                Purpose::Change => {
                    let is_unnamed = link.flow.pop_change().is_some_and(|change| change.name.is_empty());
                    // A failed Parse has already dropped the unnamed statement.
                    if is_unnamed && has_run {
                        self.session.drop_unnamed();
                        link.residue.set_unnamed_statement(false);
                    }
                }
                Purpose::Execution(task) if has_run => task.finish(self.session, link, self.events),
                Purpose::Execution(task) => task.skip(link, self.events),
                Purpose::Describe(description) if let Some(name) = description.server_name => {
                    link.cache.close_later(name.bytes())
                }
                Purpose::Evict(name) => link.cache.close_later(&name),
                Purpose::Discard(kept) => link.leftovers.add_others(kept),
                // The client has the error, and its statement is skipped.
                Purpose::Permission(_) if request.audience != Audience::Proxy => _ = link.visit.take_permission(),
                _ => {}
            }
            has_run = false;
        }
        // A later segment that is already on its way may have prepared it again.
        link.cache.set_unnamed(link.cache.unnamed().filter(|id| link.flow.is_preparing(*id)));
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
