//! Moves the body of a long message between two plain sockets inside the kernel, with no copy.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

use bytes::BytesMut;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use super::{Connection, Stream};

/// For less than this, the extra system calls cost more than the copy.
const MIN_LEN: usize = 64 << 10;
/// The kernel counts pieces, not bytes, so the pipe is larger than what is put in it.
const PIPE_SIZE: usize = 1 << 20;

/// One for each thread. It is empty between calls.
#[derive(Debug, Default)]
pub struct Splicer(Option<(OwnedFd, OwnedFd)>);

impl Splicer {
    /// Moves up to `len` bytes, and no more than fit in `scratch`. It gives their count, and whether
    /// `to` took them. With zero they must be read as usual, which also finds any error of `from`.
    #[inline]
    pub fn relay(
        &mut self,
        from: &mut Connection,
        to: &mut Connection,
        len: usize,
        cx: &mut Context<'_>,
        scratch: &mut [u8],
    ) -> (usize, io::Result<()>) {
        if len < MIN_LEN || !from.unread().is_empty() {
            return (0, Ok(()));
        }
        self.try_relay(from, to, len.min(scratch.len()), cx, scratch).unwrap_or((0, Ok(())))
    }

    #[inline(never)]
    fn try_relay(
        &mut self,
        from: &mut Connection,
        to: &mut Connection,
        len: usize,
        cx: &mut Context<'_>,
        scratch: &mut [u8],
    ) -> Option<(usize, io::Result<()>)> {
        to.leave_batch();
        to.backlog().is_none().then_some(())?;
        let (Stream::Plain(source), Stream::Plain(sink)) = (&mut from.stream, &to.stream) else { return None };
        let sink = sink.fd().ok()?;
        if self.0.is_none() {
            self.0 = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC)
                .ok()
                .inspect(|(_, inlet)| _ = fcntl_setpipe_size(inlet, PIPE_SIZE));
        }
        let (outlet, inlet) = self.0.as_ref()?;
        let take = |source: BorrowedFd<'_>| Ok((splice(source, None, inlet, None, len, SpliceFlags::NONBLOCK)?, false));
        let Poll::Ready(Ok(taken)) = source.poll_reading(cx, take) else { return None };
        let given = splice(outlet, None, sink, None, taken, SpliceFlags::NONBLOCK).unwrap_or(0);
        to.note_written(given);
        // The peer has no room for the rest, so it waits in that connection's own buffer.
        let rest = &mut scratch[..taken - given];
        if !rest.is_empty() && rustix::io::read(outlet, &mut *rest) != Ok(rest.len()) {
            self.0 = None;
            return Some((taken, Err(io::Error::other("a pipe lost part of a message"))));
        }
        Some((taken, to.write(cx, &mut BytesMut::new(), rest)))
    }
}
