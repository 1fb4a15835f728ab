//! Where the conversation with a backend stands.

use std::collections::VecDeque;
use std::io;

use super::{Audience, Kind, Purpose, Reply, Request, ServerName};
use crate::saved;
use crate::session::message::Streamed;
use crate::session::prepared::{Entry, StatementId};
use crate::sql::Effects;
use crate::wire::Report;
use crate::wire::reply::{self, *};

/// Bounds the memory of a client that pipelines without reading.
const MAX_REQUESTS: usize = 16_384;
/// Pending changes are searched one by one.
const MAX_CHANGES: usize = 256;

/// What to do with a backend whose client has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Scrub,
    /// Nothing that is running can or should commit.
    Cancel,
    /// A statement that will commit is running.
    Finish {
        may_wait_for_lock: bool,
    },
}

/// A change to the client's statements. An error can skip it, so it counts only once confirmed.
#[derive(Debug)]
pub struct Change {
    /// How many Syncs went before it.
    segment: u32,
    pub name: Box<[u8]>,
    /// `None` drops the statement.
    pub entry: Option<Entry>,
    pub server_name: Option<ServerName>,
}

/// What the requests in flight do to one of the client's names.
pub enum Pending<'a> {
    Nothing,
    /// It is safe to assume, since an error would skip the rest of its segment too.
    Change(&'a Change),
    /// An earlier segment decides.
    Undecided,
}

#[derive(Debug, Default)]
pub struct Flow {
    requests: VecDeque<Request>,
    changes: VecDeque<Change>,
    segment: u32,
    status: Status,
    /// The effects of the requests that are not answered yet.
    effects: Effects,
    last_bound: Effects,
    /// The client has sent extended messages and no Sync after them.
    is_unsynced: bool,
    /// The server failed, and ignores all that comes before the client's next Sync.
    is_skipping: bool,
    /// The client's next message must wait until all requests are answered.
    is_held: bool,
    is_copying_in: bool,
    /// The error that the client's next use of a statement gets.
    refusal: Option<Report>,
    /// The client sees this in place of the error that the proxy's own cancel causes.
    cancel_reason: Option<Report>,
    /// A client's message that has been sent in part.
    streamed: Option<Box<Streamed>>,
    /// Bytes of a server's message that are still to come, and whether the client gets them.
    reply_left: (usize, bool),
}

/// Requests.
impl Flow {
    #[inline]
    pub fn push(&mut self, kind: Kind, audience: Audience, purpose: Purpose) {
        self.requests.push_back(Request { kind, audience, purpose });
    }

    /// Its request must be pushed next, as a [`Purpose::Change`].
    #[inline]
    pub fn push_change(&mut self, name: &[u8], entry: Option<Entry>, server_name: Option<ServerName>) {
        self.changes.push_back(Change { segment: self.segment, name: name.into(), entry, server_name });
    }

    /// For a Sync that ends the client's segment.
    #[inline]
    pub fn push_sync(&mut self, audience: Audience) {
        self.is_unsynced = false;
        self.is_skipping = false;
        self.segment = self.segment.wrapping_add(1);
        self.push(Kind::Sync, audience, Purpose::None);
    }

    /// After an extended message. One that is held has not been sent, but the proxy's own may have been, in its segment.
    #[inline]
    pub fn note_extended(&mut self, was_sent: bool) {
        self.is_unsynced |=
            was_sent || self.requests.back().is_some_and(|request| request.audience == Audience::ClientOnError);
    }

    #[inline]
    pub fn note_query(&mut self, effects: Effects) {
        self.effects |= effects;
    }

    #[inline]
    pub fn note_bind(&mut self, effects: Effects) {
        self.effects |= effects;
        self.last_bound = effects;
    }

    /// `effects` are those of its portal, as far as they were kept.
    #[inline]
    pub fn note_execute(&mut self, effects: Effects) {
        self.effects |= self.last_bound | effects;
    }

    /// Makes the client's next message wait until all requests are answered. Says whether the server needs a Flush.
    pub fn hold(&mut self) -> bool {
        self.is_held = !self.requests.is_empty();
        self.requests.back().is_some_and(|request| request.kind == Kind::Extended)
    }

    pub fn end_copy(&mut self) {
        self.is_copying_in = false;
        // A Query may go on to another COPY. An Execute is answered only after the client's Sync.
        self.is_held = self.requests.front().is_some_and(|request| request.kind == Kind::Simple);
    }

    /// Gives the newest request its purpose, unless the server ignores it.
    pub fn set_purpose(&mut self, purpose: Purpose) {
        if let Some(request) = self.requests.back_mut().filter(|_| !self.is_skipping) {
            request.purpose = purpose;
        }
    }

    pub fn refuse_next_use(&mut self, error: Report) {
        self.refusal = Some(error);
    }

    #[inline]
    pub fn take_refusal(&mut self) -> Option<Report> {
        self.refusal.take()
    }

    pub fn explain_cancel(&mut self, reason: Report) {
        self.cancel_reason = Some(reason);
    }

    pub fn take_streamed(&mut self) -> Option<Box<Streamed>> {
        self.streamed.take()
    }

    pub fn set_streamed(&mut self, streamed: Box<Streamed>) {
        self.streamed = Some(streamed);
    }
}

/// Replies.
impl Flow {
    #[inline(always)]
    pub(super) fn answer(&mut self, tag: u8, body: &[u8]) -> Result<Reply, Box<Report>> {
        let kind = self.requests.front().map(|request| request.kind);
        let ends_extended = matches!(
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
        match (tag, kind) {
            (ERROR, Some(_)) if !reply::is_fatal(body) => {
                self.is_copying_in = false;
                Ok(Reply::Error)
            }
            (ERROR, _) => Err(Report::decode(body).into_fatal().into()),
            (NOTICE, None) => Ok(Reply::Unasked),
            (_, None) | (READY, Some(Kind::Extended)) => Err(unexpected(tag).into()),
            (READY, _) => {
                self.status = Status::read(body);
                self.is_copying_in = false;
                self.is_unsynced &= self.requests.len() > 1 || self.status != Status::Idle;
                Ok(self.pop().map_or(Reply::Part, Reply::Ready))
            }
            (_, Some(Kind::Extended)) if ends_extended => Ok(self.pop().map_or(Reply::Part, Reply::Last)),
            _ => {
                self.is_copying_in |= tag == COPY_IN;
                Ok(Reply::Part)
            }
        }
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Request> {
        let request = self.requests.pop_front();
        if self.requests.is_empty() {
            self.is_held = false;
            self.effects = Effects::empty();
            self.cancel_reason = None;
        }
        request
    }

    #[inline]
    pub fn oldest(&mut self) -> Option<&mut Request> {
        self.requests.front_mut()
    }

    #[inline]
    pub fn pop_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// After an extended request has failed: that one, and then each that the server will ignore.
    pub fn pop_skipped(&mut self) -> Option<Request> {
        self.refusal = None;
        match self.requests.front().map(|request| request.kind) {
            Some(Kind::Sync) => None,
            Some(_) => self.pop(),
            None => {
                self.is_skipping = true;
                self.is_unsynced = true;
                None
            }
        }
    }

    pub fn take_cancel_reason(&mut self) -> Option<Report> {
        self.cancel_reason.take()
    }

    #[inline]
    pub fn reply_left(&self) -> (usize, bool) {
        self.reply_left
    }

    #[inline]
    pub fn set_reply_left(&mut self, len: usize, is_wanted: bool) {
        self.reply_left = (len, is_wanted);
    }
}

/// Questions.
impl Flow {
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    #[inline]
    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    #[inline]
    pub fn pending(&self, name: &[u8]) -> Pending<'_> {
        match self.changes.iter().rfind(|change| *change.name == *name) {
            None => Pending::Nothing,
            Some(change) if change.segment == self.segment => Pending::Change(change),
            Some(_) => Pending::Undecided,
        }
    }

    pub fn is_preparing(&self, id: StatementId) -> bool {
        self.changes.iter().filter_map(|change| change.entry.as_ref()).any(|entry| entry.statement().id() == id)
    }

    pub fn is_discarding(&self) -> bool {
        self.requests.iter().any(|request| matches!(request.purpose, Purpose::Discard(_)))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.requests.len() >= MAX_REQUESTS || self.changes.len() >= MAX_CHANGES
    }

    #[inline]
    pub fn is_unsynced(&self) -> bool {
        self.is_unsynced
    }

    #[inline]
    pub fn is_skipping(&self) -> bool {
        self.is_skipping
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held && !self.is_copying_in
    }

    #[inline]
    pub fn is_copying_in(&self) -> bool {
        self.is_copying_in
    }

    #[inline]
    pub fn is_streaming(&self) -> bool {
        self.streamed.is_some()
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_requests() || self.is_streaming() || self.reply_left.0 > 0
    }

    #[inline]
    pub fn is_between_transactions(&self) -> bool {
        self.status == Status::Idle && !self.is_unsynced && !self.is_busy()
    }

    #[inline]
    pub fn may_block(&self) -> bool {
        self.effects.contains(Effects::BLOCKS)
    }

    #[inline]
    pub fn serves_client(&self) -> bool {
        self.requests.iter().any(|request| request.audience != Audience::Proxy)
    }

    pub fn runs_on_after_an_error(&self) -> bool {
        self.requests.iter().rev().skip(1).any(|request| request.kind != Kind::Extended)
    }

    pub fn departure(&self) -> Departure {
        let completes = self.requests.iter().any(|request| request.kind != Kind::Extended);
        let commits = self.effects.contains(Effects::COMMITS)
            || self.status == Status::Idle && !self.effects.contains(Effects::BEGINS);
        if !self.is_busy() && !self.is_unsynced {
            Departure::Scrub
        } else if self.is_copying_in || !completes || !commits || self.is_streaming() && self.requests.len() <= 1 {
            Departure::Cancel
        } else {
            Departure::Finish { may_wait_for_lock: self.may_block() }
        }
    }
}

#[cold]
fn unexpected(tag: u8) -> Report {
    Report::protocol(format!("the server sent an unexpected message of type \"{}\"", tag.escape_ascii()))
}

/// For a new process.
impl Flow {
    /// If not, the server may keep its answers, even to the proxy's own Close, until more has come.
    pub(super) fn ends_with_sync_or_query(&self) -> bool {
        self.requests.back().is_some_and(|request| !matches!(request.kind, Kind::Extended))
    }

    /// Whether every answer that is due can be passed on unread, but for the changes to the client's statements.
    pub(super) fn can_be_saved(&self) -> bool {
        let is_plain = |request: &Request| match &request.purpose {
            Purpose::None | Purpose::Change | Purpose::Describe(_) | Purpose::Evict(_) | Purpose::Discard(_) => true,
            Purpose::Execution(task) => task.can_be_left_to_a_probe(),
            _ => false,
        };
        let is_troubled = self.refusal.is_some() || self.cancel_reason.is_some();
        !is_troubled
            && !self.is_copying_in
            && !self.is_streaming()
            && !self.effects.contains(Effects::DEALLOCATES)
            && self.requests.iter().all(is_plain)
    }

    /// The names of the proxy's that the requests in flight may leave on the backend.
    pub(super) fn server_names(&self) -> impl Iterator<Item = &[u8]> {
        self.requests.iter().filter_map(|request| match &request.purpose {
            Purpose::Describe(description) => description.server_name.as_ref().map(ServerName::bytes),
            Purpose::Evict(name) => Some(&***name),
            _ => None,
        })
    }

    /// The custom settings that the requests in flight name.
    pub(super) fn defines(&self) -> impl Iterator<Item = &[u8]> {
        self.requests
            .iter()
            .flat_map(|request| match &request.purpose {
                Purpose::Execution(task) => &task.defines[..],
                _ => &[],
            })
            .map(|name| &**name)
    }

    pub(super) fn save(&self, mut save_entry: impl FnMut(&Entry) -> saved::Prepared) -> saved::Flow {
        let mut changes = self.changes.iter().map(|change| saved::Change {
            name: saved::bytes(&change.name),
            prepared: change.entry.as_ref().map(&mut save_entry),
            is_in_open_segment: change.segment == self.segment,
        });
        let save = |request: &Request| saved::Request {
            kind: match request.kind {
                Kind::Extended => saved::RequestKind::Extended,
                Kind::Sync => saved::RequestKind::Sync,
                Kind::Simple => saved::RequestKind::Simple,
            },
            audience: match request.audience {
                Audience::Client => saved::Audience::Client,
                Audience::ClientOnError => saved::Audience::ClientOnError,
                Audience::Proxy => saved::Audience::Proxy,
            },
            change: if matches!(request.purpose, Purpose::Change) { changes.next() } else { None },
        };
        saved::Flow {
            status: char::from(self.status as u8),
            requests: self.requests.iter().map(save).collect(),
            is_unsynced: self.is_unsynced,
            is_skipping: self.is_skipping,
            is_held: self.is_held,
            may_block: self.may_block(),
            begins: self.effects.contains(Effects::BEGINS),
            commits: self.effects.contains(Effects::COMMITS),
            reply_left: self.reply_left,
        }
    }

    pub(super) fn load(
        saved: saved::Flow,
        mut load_entry: impl FnMut(saved::Prepared) -> io::Result<Entry>,
    ) -> io::Result<Flow> {
        let mut statuses = [Status::Idle, Status::InTransaction, Status::Failed].into_iter();
        let status = statuses.find(|status| char::from(*status as u8) == saved.status);
        let mut flow = Flow {
            segment: 1,
            status: status.ok_or_else(|| saved::malformed("transaction status"))?,
            is_unsynced: saved.is_unsynced,
            is_skipping: saved.is_skipping,
            is_held: saved.is_held,
            reply_left: saved.reply_left,
            ..Flow::default()
        };
        flow.effects.set(Effects::BLOCKS, saved.may_block);
        flow.effects.set(Effects::BEGINS, saved.begins);
        flow.effects.set(Effects::COMMITS, saved.commits);
        for request in saved.requests {
            let kind = match request.kind {
                saved::RequestKind::Extended => Kind::Extended,
                saved::RequestKind::Sync => Kind::Sync,
                saved::RequestKind::Simple => Kind::Simple,
            };
            let audience = match request.audience {
                saved::Audience::Client => Audience::Client,
                saved::Audience::ClientOnError => Audience::ClientOnError,
                saved::Audience::Proxy => Audience::Proxy,
            };
            flow.push(kind, audience, if request.change.is_some() { Purpose::Change } else { Purpose::None });
            if let Some(saved::Change { name, prepared, is_in_open_segment }) = request.change {
                let (segment, entry) = (is_in_open_segment.into(), prepared.map(&mut load_entry).transpose()?);
                flow.changes.push_back(Change { segment, name: name[..].into(), entry, server_name: None });
            }
        }
        Ok(flow)
    }
}
