//! What a client listens on, and the notifications that are on their way to it.
//!
//! They come from its backend or from the shared listener. Each marker changes which: the one feeds it up to the
//! marker, and the other from there on, so nothing is lost or doubled.

mod channels;
mod marker;
mod moves;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

pub use self::channels::{Channels, put_channel_command};
pub use self::marker::{MARKER_CHANNEL, addressee, inherit_marker_number, marker_number};
pub(super) use self::moves::{recall, share};
use crate::saved;
use crate::wire::reply::{NOTIFICATION, Notification};
use crate::wire::{Report, put_frame, sqlstate};

/// Each move back to a backend costs the server the square of this. A client with more keeps its backend.
pub const MAX_SHARED_CHANNELS: usize = 1000;
/// What a notification counts for in a backlog, beside its own bytes.
const OVERHEAD: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Backend,
    Listener,
}

/// What became of a notification.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pushed {
    /// It is the other source's turn.
    Ignored,
    /// Its client must be woken.
    First,
    Queued,
    /// The subscription has ended of it.
    TooMany,
}

/// A client's task and the shared listener both have it.
#[derive(Debug)]
pub struct Subscription {
    id: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    channels: Channels,
    /// The shared listener hears them all.
    can_be_shared: bool,
    markers_sent: u32,
    /// By each source.
    markers_heard: [u32; 2],
    /// The round trips that the shared listener owes.
    flushes: u32,
    /// The bodies of the messages.
    queue: VecDeque<Arc<[u8]>>,
    /// So many at its end follow a marker that the other source has yet to hear.
    early: u32,
    backlog: usize,
    ending: Option<Box<Report>>,
}

/// The FATAL for a client whose subscription cannot go on.
pub fn end_of_listening(code: &str, cause: impl Display) -> Report {
    Report::fatal(code, format!("terminating connection because its LISTEN has ended: {cause}"))
}

impl Source {
    fn after(markers: u32) -> Source {
        if markers.is_multiple_of(2) { Source::Backend } else { Source::Listener }
    }
}

impl State {
    fn is_ahead(&self, source: Source) -> bool {
        self.markers_heard[source as usize] == self.markers_heard[1 - source as usize].wrapping_add(1)
    }

    fn depends_on_listener(&self) -> bool {
        Source::after(self.markers_sent) == Source::Listener
            || self.markers_heard[Source::Listener as usize] != self.markers_sent
    }

    fn end(&mut self, report: Report) {
        self.ending.get_or_insert(report.into());
    }
}

impl Default for Subscription {
    fn default() -> Subscription {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Subscription { id: LAST_ID.fetch_add(1, Ordering::Relaxed) + 1, state: Mutex::default() }
    }
}

impl Subscription {
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn channels(&self) -> Channels {
        self.state.lock().channels.clone()
    }

    /// As its backend lists them.
    pub(super) fn set_channels(&self, channels: Channels) {
        let mut state = self.state.lock();
        if state.channels != channels {
            state.channels = channels;
            state.can_be_shared = false;
        }
    }

    /// Whether it is with the shared listener, or on its way there.
    pub fn is_shared(&self) -> bool {
        Source::after(self.state.lock().markers_sent) == Source::Listener
    }

    pub fn can_be_shared(&self) -> bool {
        self.state.lock().can_be_shared
    }

    /// Takes the channels that the shared listener hears for it, which may be out of date.
    pub fn note_heard(&self, heard: Option<&Channels>) {
        let mut state = self.state.lock();
        state.can_be_shared = heard == Some(&state.channels);
    }

    /// The shared listener hears no more for it. Says whether that was its source, so that it ends with `report`.
    pub fn lose_listener(&self, report: &Report) -> bool {
        let mut state = self.state.lock();
        state.can_be_shared = false;
        let is_lost = state.depends_on_listener();
        if is_lost {
            state.end(report.clone());
        }
        is_lost
    }

    /// The payload of the marker that the backend with this pid must now send. `None` if it cannot move.
    fn begin_move(&self, pid: u32) -> Option<String> {
        let mut state = self.state.lock();
        if !state.can_be_shared || state.ending.is_some() {
            return None;
        }
        state.markers_sent = state.markers_sent.wrapping_add(1);
        Some(marker::payload(self.id, state.markers_sent, pid))
    }

    /// Takes a notification on the markers' channel, which may be for another subscription.
    pub fn mark(&self, source: Source, notification: Notification<'_>) {
        let mut state = self.state.lock();
        let number = state.markers_heard[source as usize].wrapping_add(1);
        if notification.payload == marker::payload(self.id, number, notification.pid).as_bytes() {
            state.markers_heard[source as usize] = number;
            state.early = 0;
        }
    }

    /// `limit` is on the backlog, in bytes, and zero is none.
    pub fn push(&self, source: Source, body: &Arc<[u8]>, limit: usize) -> Pushed {
        let mut state = self.state.lock();
        if Source::after(state.markers_heard[source as usize]) != source || state.ending.is_some() {
            return Pushed::Ignored;
        }
        state.backlog += body.len() + OVERHEAD;
        if limit != 0 && state.backlog > limit {
            let message = format!(
                "terminating connection because its unread notifications exceed max_listen_backlog ({limit} bytes)"
            );
            state.end(Report::fatal(sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
            state.queue = Default::default();
            state.early = 0;
            state.backlog = 0;
            return Pushed::TooMany;
        }
        let due = state.queue.len() - state.early as usize;
        if state.is_ahead(source) {
            state.queue.push_back(body.clone());
            state.early += 1;
        } else {
            state.queue.insert(due, body.clone());
        }
        if due == 0 { Pushed::First } else { Pushed::Queued }
    }

    /// Writes the notifications that are due, until `out` has `most` bytes.
    pub fn take(&self, out: &mut BytesMut, most: usize) {
        let mut state = self.state.lock();
        while out.len() < most
            && state.queue.len() > state.early as usize
            && let Some(body) = state.queue.pop_front()
        {
            state.backlog -= body.len() + OVERHEAD;
            put_frame(out, NOTIFICATION, &[&body]);
        }
        // An idle client keeps no buffer.
        if state.queue.is_empty() {
            state.queue = Default::default();
        }
    }

    pub fn has_due(&self) -> bool {
        let state = self.state.lock();
        state.queue.len() > state.early as usize
    }

    /// In bytes.
    pub fn backlog(&self) -> usize {
        self.state.lock().backlog
    }

    pub fn begin_flush(&self) {
        self.state.lock().flushes += 1;
    }

    pub fn end_flush(&self) {
        self.state.lock().flushes -= 1;
    }

    /// Whether something that must go ahead of the backend's next reply may be missing, or may never come.
    pub fn awaits_listener(&self) -> bool {
        let state = self.state.lock();
        state.flushes > 0 || state.is_ahead(Source::Backend) || state.ending.is_some()
    }

    /// Its client is to get this FATAL, after the notifications that it can still be given.
    pub fn end(&self, report: Report) {
        self.state.lock().end(report);
    }

    pub fn ending(&self) -> Option<Report> {
        self.state.lock().ending.as_deref().cloned()
    }
}

/// For a new process.
impl Subscription {
    /// Whether no move or flush is under way, and it has not ended.
    pub fn is_at_rest(&self) -> bool {
        let state = self.state.lock();
        state.markers_heard == [state.markers_sent; 2] && state.flushes == 0 && state.ending.is_none()
    }

    /// Whether it needs the shared listener, now or to finish a move.
    pub fn depends_on_listener(&self) -> bool {
        let state = self.state.lock();
        state.depends_on_listener() && state.ending.is_none()
    }

    pub(super) fn save(&self) -> saved::Subscription {
        let state = self.state.lock();
        saved::Subscription {
            channels: saved::list(state.channels.iter()),
            is_shared: Source::after(state.markers_sent) == Source::Listener,
            queue: state.queue.iter().cloned().map(Bytes::from_owner).collect(),
        }
    }

    pub(super) fn load(saved: saved::Subscription) -> Subscription {
        let (subscription, markers) = (Subscription::default(), u32::from(saved.is_shared));
        *subscription.state.lock() = State {
            channels: saved.channels.iter().collect(),
            markers_sent: markers,
            markers_heard: [markers; 2],
            backlog: saved.queue.iter().map(|body| body.len() + OVERHEAD).sum(),
            queue: saved.queue.iter().map(|body| body[..].into()).collect(),
            ..State::default()
        };
        subscription
    }
}

#[cfg(test)]
mod tests;
