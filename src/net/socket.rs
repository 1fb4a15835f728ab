//! A connected socket that joins a thread's event loop only when it has to wait, and can leave
//! it again for another thread's.

use std::io::{self, IoSlice, Read};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{SockRef, Type};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::{Address, options};
use crate::config::Settings;

/// Unix sockets are held in the TCP types too: reading and writing are the same calls.
#[derive(Debug)]
pub struct Socket(State);

#[derive(Debug)]
enum State {
    Free(std::net::TcpStream),
    Watched(TcpStream),
    /// It could not be moved from one of the above to the other.
    Lost,
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

impl Socket {
    /// `fd` must not block.
    pub(super) fn new(fd: OwnedFd) -> Socket {
        Socket(State::Free(fd.into()))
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
        stream.take_error()?.map_or(Ok(Socket(State::Watched(stream))), Err)
    }

    #[inline]
    pub fn raw(&self) -> io::Result<SockRef<'_>> {
        match &self.0 {
            State::Free(stream) => Ok(stream.into()),
            State::Watched(stream) => Ok(stream.into()),
            State::Lost => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    #[inline]
    pub(super) fn watched(&mut self) -> io::Result<&mut TcpStream> {
        if let State::Free(_) = self.0
            && let State::Free(stream) = std::mem::replace(&mut self.0, State::Lost)
        {
            self.0 = State::Watched(TcpStream::from_std(stream)?);
        }
        match &mut self.0 {
            State::Watched(stream) => Ok(stream),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// Leaves its thread's event loop. It joins that of whichever thread next waits for it.
    pub fn unwatch(&mut self) {
        self.0 = match std::mem::replace(&mut self.0, State::Lost) {
            State::Watched(stream) => stream.into_std().map_or(State::Lost, State::Free),
            other => other,
        };
    }

    /// Whether the peer has neither sent anything nor gone. While it is watched, this costs no system call.
    #[inline]
    pub fn is_silent(&self) -> bool {
        let peek = || self.raw()?.peek(&mut [std::mem::MaybeUninit::uninit()]);
        would_block(&match &self.0 {
            State::Watched(stream) => stream.try_io(Interest::READABLE, peek),
            _ => peek(),
        })
    }

    /// Whether the peer has closed its side, even behind bytes that are not read yet.
    pub fn has_hung_up(&self) -> bool {
        let Ok(socket) = self.raw() else { return true };
        rustix::event::poll(&mut [PollFd::new(&*socket, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    }

    /// The next byte, left unread. `None` is the end.
    pub async fn peek(&mut self) -> io::Result<Option<u8>> {
        let mut byte = [0];
        Ok((self.watched()?.peek(&mut byte).await? > 0).then_some(byte[0]))
    }

    /// For a Unix socket.
    pub fn peer_uid(&self) -> io::Result<u32> {
        Ok(rustix::net::sockopt::socket_peercred(&*self.raw()?)?.uid.as_raw())
    }

    /// For a TCP socket.
    pub fn local_address(&self) -> Option<Address> {
        self.raw().ok()?.local_addr().ok()?.as_socket().map(Address::Tcp)
    }
}

impl AsyncRead for Socket {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let State::Free(stream) = &mut self.0 {
            let result = stream.read(buffer.initialize_unfilled());
            if !would_block(&result) {
                return Poll::Ready(result.map(|len| buffer.advance(len)));
            }
        }
        Pin::new(self.watched()?).poll_read(cx, buffer)
    }
}

/// There is nearly always room, so each write is tried before the event loop is asked.
impl AsyncWrite for Socket {
    #[inline]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let result = self.raw()?.send(bytes);
        if would_block(&result) { Pin::new(self.watched()?).poll_write(cx, bytes) } else { Poll::Ready(result) }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [part] = parts {
            return self.poll_write(cx, part);
        }
        let result = self.raw()?.send_vectored(parts);
        if would_block(&result) {
            Pin::new(self.watched()?).poll_write_vectored(cx, parts)
        } else {
            Poll::Ready(result)
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.raw()?.shutdown(std::net::Shutdown::Write))
    }
}
