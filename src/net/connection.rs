//! A stream, and the bytes that are on their way in or out. It owns no buffer while it is idle.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::codec::Decoder;

use super::options::{Delivery, delivery};
use super::{Socket, Stream};
use crate::config::Settings;
use crate::saved::{self, Loader, Saver};
use crate::threads::Batched;
use crate::wire::CodecError;

/// An unfinished message up to this size is moved in front of the next read, rather than the read behind it.
const MAX_PREFIX: usize = 8 << 10;
/// A longer write is not worth copying into a batch.
const MAX_BATCHED: usize = 16 << 10;
/// Less than this fits in any peer's receive buffer.
const BULK: u32 = 32 << 10;

#[derive(Debug)]
pub struct Connection {
    pub stream: Stream,
    inbox: BytesMut,
    /// `Some` until the stream has taken and flushed it all.
    outbox: Option<Box<BytesMut>>,
    /// Written since the kernel last said that all had been delivered.
    unconfirmed: u32,
    is_timeout_lifted: bool,
    /// A write has gone into the worker's batch, and its outcome has not been taken.
    is_batched: bool,
}

/// All that has been read and not used. It goes back by [`Connection::keep`].
#[derive(Debug)]
pub enum Input<'a> {
    Borrowed(&'a [u8]),
    Owned(BytesMut),
}

impl Deref for Input<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Input::Borrowed(bytes) => bytes,
            Input::Owned(bytes) => bytes,
        }
    }
}

/// TLS gives one record at a time. An error after the first comes again with the next read.
#[inline(never)]
fn poll_records(stream: &mut Stream, cx: &mut Context<'_>, room: &mut [u8]) -> Poll<io::Result<usize>> {
    let (mut buffer, mut before) = (ReadBuf::new(room), 0);
    ready!(Pin::new(&mut *stream).poll_read(cx, &mut buffer))?;
    while buffer.filled().len() > before && buffer.remaining() > 0 {
        before = buffer.filled().len();
        _ = Pin::new(&mut *stream).poll_read(cx, &mut buffer);
    }
    Poll::Ready(Ok(buffer.filled().len()))
}

impl Connection {
    pub fn new(stream: Stream) -> Connection {
        Connection {
            stream,
            inbox: BytesMut::new(),
            outbox: None,
            unconfirmed: 0,
            is_timeout_lifted: false,
            is_batched: false,
        }
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.inbox
    }

    #[inline]
    pub fn take_unread(&mut self) -> Input<'static> {
        Input::Owned(std::mem::take(&mut self.inbox))
    }

    /// Reads more, by way of `scratch`. The end of the stream is an error like any other.
    #[inline]
    pub fn poll_input<'a>(&mut self, cx: &mut Context<'_>, scratch: &'a mut [u8]) -> Poll<io::Result<Input<'a>>> {
        let (prefix, room) = scratch.split_at_mut(MAX_PREFIX);
        let len = ready!(match &mut self.stream {
            Stream::Plain(socket) => socket.poll_receive(cx, room),
            stream => poll_records(stream, cx, room),
        })?;
        if len == 0 {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        let Some(start) = MAX_PREFIX.checked_sub(self.inbox.len()) else {
            self.inbox.extend_from_slice(&room[..len]);
            return Poll::Ready(Ok(self.take_unread()));
        };
        if !self.inbox.is_empty() {
            prefix[start..].copy_from_slice(&self.inbox);
            self.inbox.clear();
        }
        Poll::Ready(Ok(Input::Borrowed(&scratch[start..MAX_PREFIX + len])))
    }

    /// Keeps what follows the first `used` bytes.
    #[inline]
    pub fn keep(&mut self, input: Input<'_>, used: usize) {
        match input {
            _ if used == input.len() && self.inbox.capacity() == 0 => {}
            _ if used == input.len() => self.inbox = BytesMut::new(),
            Input::Borrowed(bytes) => self.inbox.extend_from_slice(&bytes[used..]),
            Input::Owned(mut bytes) => {
                bytes.advance(used);
                self.inbox = bytes;
            }
        }
    }

    /// As [`Connection::keep`], for input that is still needed.
    #[inline]
    pub fn keep_copy(&mut self, input: &[u8], used: usize) {
        self.keep(Input::Borrowed(input), used);
    }

    /// Sends `head` and then `tail`, and empties `head`. What the stream does not take now is kept
    /// for [`Connection::poll_flush`].
    #[inline]
    pub fn write(&mut self, cx: &mut Context<'_>, head: &mut BytesMut, tail: &[u8]) -> io::Result<()> {
        if head.is_empty() && tail.is_empty() { Ok(()) } else { self.write_some(cx, head, tail) }
    }

    /// As [`Connection::write`], but the bytes may go with other sockets' at the end of the worker's
    /// round. Call [`Connection::leave_batch`] before this connection goes to another task.
    #[inline]
    pub fn write_soon(&mut self, cx: &mut Context<'_>, head: &mut BytesMut, tail: &[u8]) -> io::Result<()> {
        if head.is_empty() && tail.is_empty() || self.join_batch(cx, head, tail) {
            Ok(())
        } else {
            self.write_some(cx, head, tail)
        }
    }

    fn join_batch(&mut self, cx: &Context<'_>, head: &mut BytesMut, tail: &[u8]) -> bool {
        self.leave_batch();
        let len = head.len() + tail.len();
        let Stream::Plain(socket) = &self.stream else { return false };
        self.is_batched = len <= MAX_BATCHED
            && self.outbox.is_none()
            && socket.watch().is_some_and(|watch| watch.write_later([head, tail], cx));
        if self.is_batched {
            self.note_written(len);
            head.clear();
        }
        self.is_batched
    }

    /// Afterwards, all that was written is either sent or in the backlog.
    #[inline]
    pub fn leave_batch(&mut self) {
        if self.is_batched {
            self.take_outcome(true);
        }
    }

    fn take_outcome(&mut self, now: bool) {
        match self.stream.socket().watch().map_or(Batched::Sent, |watch| watch.batched(now)) {
            Batched::Waiting => return,
            Batched::Sent => {}
            Batched::Unsent(bytes) => self.outbox = Some(bytes),
        }
        self.is_batched = false;
    }

    fn write_some(&mut self, cx: &mut Context<'_>, head: &mut BytesMut, tail: &[u8]) -> io::Result<()> {
        self.leave_batch();
        let len = head.len() + tail.len();
        self.note_written(len);
        let stream = Pin::new(&mut self.stream);
        let written = match (&head[..], tail) {
            _ if self.outbox.is_some() => Poll::Pending,
            ([], only) | (only, []) => stream.poll_write(cx, only),
            _ => stream.poll_write_vectored(cx, &[IoSlice::new(head), IoSlice::new(tail)]),
        };
        let result = match written {
            Poll::Ready(Ok(written)) if written == len && Pin::new(&mut self.stream).poll_flush(cx).is_ready() => {
                Ok(())
            }
            Poll::Ready(Ok(written)) => self.queue(cx, head, tail, written),
            Poll::Ready(Err(error)) => Err(error),
            Poll::Pending => self.queue(cx, head, tail, 0),
        };
        head.clear();
        result
    }

    #[inline]
    pub(super) fn note_written(&mut self, len: usize) {
        self.unconfirmed = self.unconfirmed.saturating_add(len as u32);
    }

    #[cold]
    fn queue(&mut self, cx: &mut Context<'_>, head: &[u8], tail: &[u8], written: usize) -> io::Result<()> {
        let outbox = self.outbox.get_or_insert_default();
        outbox.extend_from_slice(head.get(written..).unwrap_or_default());
        outbox.extend_from_slice(&tail[written.saturating_sub(head.len())..]);
        match self.poll_flush(cx) {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        }
    }

    /// How much waits for the peer to read. `None` if nothing does.
    #[inline]
    pub fn backlog(&self) -> Option<usize> {
        self.outbox.as_ref().map(|outbox| outbox.len())
    }

    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_batched {
            self.take_outcome(false);
        }
        if self.outbox.is_none() { Poll::Ready(Ok(())) } else { self.poll_outbox(cx) }
    }

    #[cold]
    fn poll_outbox(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(outbox) = &mut self.outbox else { return Poll::Ready(Ok(())) };
        let mut stream = Pin::new(&mut self.stream);
        let result = loop {
            match ready!(if outbox.is_empty() {
                stream.as_mut().poll_flush(cx).map_ok(|()| 0)
            } else {
                stream.as_mut().poll_write(cx, outbox)
            }) {
                Ok(written @ 1..) => outbox.advance(written),
                done => break done.map(drop),
            }
        };
        self.outbox = None;
        Poll::Ready(result)
    }

    /// Whether the peer may have been sent more than it has room for.
    #[inline]
    pub fn may_be_stalled(&self) -> bool {
        self.unconfirmed >= BULK || self.is_timeout_lifted
    }

    /// Linux applies `TCP_USER_TIMEOUT` also to a live peer that is not reading, such as a slow
    /// consumer of COPY. Call this well within the timeout while [`Connection::may_be_stalled`].
    pub fn excuse_stall(&mut self, timeout: Duration) {
        let socket = self.stream.socket();
        let Ok(delivery) = socket.with_raw(|socket| Ok(delivery(socket))) else { return };
        if std::mem::replace(&mut self.is_timeout_lifted, delivery == Delivery::Stalled) != self.is_timeout_lifted {
            _ = socket
                .with_raw(|socket| socket.set_tcp_user_timeout(Some(timeout).filter(|_| !self.is_timeout_lifted)));
        }
        self.unconfirmed = if delivery == Delivery::Done && self.outbox.is_none() { 0 } else { BULK };
    }

    /// Has the kernel probe the peer each second that it is idle, so that an address which has moved to another machine
    /// answers with a reset. That is left alone where it would also give a silent peer up sooner.
    pub fn probe_often(&self, settings: &Settings) {
        if settings.tcp_keepalive && !settings.tcp_user_timeout.is_zero() {
            let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(1));
            _ = self.stream.socket().with_raw(|socket| socket.set_tcp_keepalive(&keepalive));
        }
    }

    /// Sends all of `bytes`, and empties it.
    pub async fn send(&mut self, bytes: &mut BytesMut) -> io::Result<()> {
        poll_fn(|cx| self.write(cx, bytes, &[]).map_or_else(|error| Poll::Ready(Err(error)), |()| self.poll_flush(cx)))
            .await
    }

    /// The next whole message.
    pub async fn next<D: Decoder<Error = CodecError>>(&mut self, mut decoder: D) -> Result<D::Item, CodecError> {
        loop {
            if let Some(message) = decoder.decode(&mut self.inbox)? {
                if self.inbox.is_empty() {
                    self.inbox = BytesMut::new();
                }
                return Ok(message);
            }
            self.inbox.reserve(self.inbox.len().clamp(512, 64 << 10));
            if self.stream.read_buf(&mut self.inbox).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed").into());
            }
        }
    }
}

/// For a new process.
impl Connection {
    /// Call this before it is saved, from the task that has it.
    pub fn unwatch(&mut self) {
        self.leave_batch();
        self.stream.socket_mut().unwatch();
    }

    /// The keys of a TLS connection cannot move, so the other process gets a tunnel to it.
    pub fn save(&self, saver: &mut Saver) -> io::Result<saved::Connection> {
        let socket = match &self.stream {
            Stream::Plain(socket) => saver.descriptor(socket.fd()?)?,
            Stream::Tls(_) => saver.tunnel()?,
        };
        let unsent = self.outbox.as_deref().map(saved::bytes).unwrap_or_default();
        Ok(saved::Connection { socket, unread: saved::bytes(&self.inbox), unsent })
    }

    pub fn load(saved: saved::Connection, loader: &mut Loader) -> io::Result<Connection> {
        let outbox = (!saved.unsent.is_empty()).then(|| Box::new(saved.unsent.into()));
        Ok(Connection {
            inbox: if saved.unread.is_empty() { BytesMut::new() } else { saved.unread.into() },
            is_timeout_lifted: outbox.is_some(),
            outbox,
            ..Connection::new(Stream::Plain(Socket::accepted(loader.descriptor(saved.socket)?)))
        })
    }
}
