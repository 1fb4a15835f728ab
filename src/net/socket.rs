//! A connected socket. It joins the event loop of whichever thread waits for it, and only then.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use socket2::{SockRef, Type};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::{Address, options};
use crate::config::Settings;
use crate::threads::{self, Watch};

#[derive(Debug)]
pub struct Socket(State);

#[derive(Debug)]
enum State {
    /// The watch comes first, since it must be dropped before the descriptor is closed.
    OnWorker(Watch, OwnedFd),
    /// Unix sockets too: reading and writing are the same calls.
    OnControl(Box<TcpStream>),
    /// A new one has usually got its first bytes already.
    Unwatched { fd: OwnedFd, is_new: bool },
    /// It could not be moved to this thread.
    Lost,
}

fn is_pending<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

impl Socket {
    /// `fd` must not block.
    pub fn accepted(fd: OwnedFd) -> Socket {
        Socket(State::Unwatched { fd, is_new: true })
    }

    pub async fn connect(address: &Address, settings: &Settings) -> io::Result<Socket> {
        let raw = address.raw()?;
        let socket = socket2::Socket::new(raw.domain(), Type::STREAM.nonblocking(), None)?;
        if address.ip().is_some() {
            options::tune(&socket, settings)?;
        }
        socket
            .connect(&raw)
            .or_else(|error| if error.raw_os_error() == Some(libc::EINPROGRESS) { Ok(()) } else { Err(error) })?;
        let stream = TcpStream::from_std(socket.into())?;
        stream.writable().await?;
        stream.take_error()?.map_or(Ok(Socket(State::OnControl(Box::new(stream)))), Err)
    }

    #[inline]
    pub fn fd(&self) -> io::Result<BorrowedFd<'_>> {
        match &self.0 {
            State::OnWorker(_, fd) | State::Unwatched { fd, .. } => Ok(fd.as_fd()),
            State::OnControl(stream) => Ok(stream.as_fd()),
            State::Lost => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// `Some` if this thread is a worker, and watches it.
    #[inline]
    pub(super) fn watch(&self) -> Option<&Watch> {
        match &self.0 {
            State::OnWorker(watch, _) if watch.is_here() => Some(watch),
            _ => None,
        }
    }

    /// For its options.
    pub fn with_raw<T>(&self, access: impl FnOnce(&socket2::Socket) -> io::Result<T>) -> io::Result<T> {
        access(&SockRef::from(&self.fd()?))
    }

    fn take_fd(&mut self) -> io::Result<OwnedFd> {
        match std::mem::replace(&mut self.0, State::Lost) {
            State::OnWorker(watch, fd) => {
                watch.leave(fd.as_fd());
                Ok(fd)
            }
            State::OnControl(stream) => Ok(stream.into_std()?.into()),
            State::Unwatched { fd, .. } => Ok(fd),
            State::Lost => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// Closing it takes it out of its event loop only if no other process has it open.
    pub fn unwatch(&mut self) {
        if let Ok(fd) = self.take_fd() {
            self.0 = State::Unwatched { fd, is_new: false };
        }
    }

    #[cold]
    fn move_here(&mut self) -> io::Result<()> {
        let fd = self.take_fd()?;
        self.0 = match threads::current_worker() {
            Some(worker) => Watch::new(worker, &fd).map(|watch| State::OnWorker(watch, fd))?,
            None => State::OnControl(Box::new(TcpStream::from_std(fd.into())?)),
        };
        Ok(())
    }

    /// Runs `read` once there may be something to read. It also says whether that took all there was.
    #[inline]
    pub(super) fn poll_reading<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut read: impl FnMut(BorrowedFd<'_>) -> io::Result<(T, bool)>,
    ) -> Poll<io::Result<T>> {
        match &self.0 {
            State::OnWorker(watch, _) if watch.is_here() && !watch.poll_readable(cx) => Poll::Pending,
            State::OnWorker(watch, fd) if watch.is_here() => {
                let result = read(fd.as_fd());
                if is_pending(&result) || matches!(result, Ok((_, true))) {
                    watch.note_drained();
                }
                if is_pending(&result) { Poll::Pending } else { Poll::Ready(result.map(|(value, _)| value)) }
            }
            _ => self.poll_reading_elsewhere(cx, &mut read),
        }
    }

    #[inline(never)]
    fn poll_reading_elsewhere<T>(
        &mut self,
        cx: &mut Context<'_>,
        read: &mut dyn FnMut(BorrowedFd<'_>) -> io::Result<(T, bool)>,
    ) -> Poll<io::Result<T>> {
        loop {
            let result = match &mut self.0 {
                State::Unwatched { fd, is_new: is_new @ true } => {
                    *is_new = false;
                    read(OwnedFd::as_fd(fd))
                }
                State::OnControl(stream) if threads::current_worker().is_none() => {
                    ready!(stream.poll_read_ready(cx))?;
                    stream.try_io(Interest::READABLE, || read(stream.as_fd()))
                }
                // What it already has to read comes as its first event.
                State::OnWorker(watch, _) if watch.is_here() && !watch.poll_readable(cx) => return Poll::Pending,
                _ => self.move_here().and(Err(Errno::AGAIN.into())),
            };
            if !is_pending(&result) {
                return Poll::Ready(result.map(|(value, _)| value));
            }
        }
    }

    /// Call this when a write has found no room, and write again if it is ready.
    #[cold]
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            State::OnWorker(watch, fd) if watch.is_here() => watch
                .await_room(OwnedFd::as_fd(fd), cx)
                .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending),
            State::OnControl(stream) if threads::current_worker().is_none() => {
                ready!(stream.poll_write_ready(cx))?;
                _ = stream.try_io(Interest::WRITABLE, || Err::<(), _>(Errno::AGAIN.into()));
                Poll::Ready(Ok(()))
            }
            _ => Poll::Ready(self.move_here()),
        }
    }

    /// There is nearly always room, so each write is tried before the event loop is asked.
    #[inline]
    fn poll_writing(
        &mut self,
        cx: &mut Context<'_>,
        write: impl Fn(BorrowedFd<'_>) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match write(self.fd()?) {
                Err(Errno::AGAIN) => ready!(self.poll_room(cx))?,
                result => return Poll::Ready(Ok(result?)),
            }
        }
    }

    /// Whether the peer has neither sent anything nor gone. On its own worker, this costs no system call.
    #[inline]
    pub fn is_silent(&self) -> bool {
        self.watch().is_some_and(|watch| !watch.is_readable()) || !self.has_any(PollFlags::IN)
    }

    /// Whether the peer has closed its side, even behind bytes that are not read yet.
    pub fn has_hung_up(&self) -> bool {
        self.has_any(PollFlags::RDHUP)
    }

    #[cold]
    fn has_any(&self, events: PollFlags) -> bool {
        self.fd().map_or(true, |fd| has_any(fd, events))
    }

    /// The next byte, left unread. `None` is the end.
    pub async fn peek(&mut self) -> io::Result<Option<u8>> {
        let peek = |fd: BorrowedFd<'_>| {
            let mut byte = [MaybeUninit::uninit()];
            let ((read, _), _) = rustix::net::recv(fd, &mut byte, RecvFlags::PEEK)?;
            Ok((read.first().copied(), false))
        };
        std::future::poll_fn(|cx| self.poll_reading(cx, peek)).await
    }

    /// For a Unix socket.
    pub fn peer_uid(&self) -> io::Result<u32> {
        Ok(rustix::net::sockopt::socket_peercred(self.fd()?)?.uid.as_raw())
    }

    /// For a TCP socket.
    pub fn local_address(&self) -> Option<Address> {
        self.with_raw(socket2::Socket::local_addr).ok()?.as_socket().map(Address::Tcp)
    }

    /// Zero is the end.
    #[inline]
    pub(super) fn poll_receive(&mut self, cx: &mut Context<'_>, room: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_reading(cx, |fd| {
            let (len, _) = rustix::net::recv(fd, &mut *room, RecvFlags::empty())?;
            Ok((len, len < room.len()))
        })
    }
}

pub(super) fn has_any(fd: BorrowedFd<'_>, events: PollFlags) -> bool {
    rustix::event::poll(&mut [PollFd::new(&fd, events)], Some(&Timespec::default())) == Ok(1)
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_receive(cx, buffer.initialize_unfilled()).map_ok(|len| buffer.advance(len))
    }
}

impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_writing(cx, |fd| rustix::net::send(fd, bytes, SendFlags::NOSIGNAL))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [part] = parts {
            return self.poll_write(cx, part);
        }
        self.poll_writing(cx, |fd| rustix::net::sendmsg(fd, parts, &mut Default::default(), SendFlags::NOSIGNAL))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.with_raw(|socket| socket.shutdown(std::net::Shutdown::Write)))
    }
}
