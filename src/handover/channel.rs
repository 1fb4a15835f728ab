//! Messages between two processes of one system user, with the descriptors that go with them.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::saved::{self, Hello, Message};

/// A process that takes longer over any one step is given up.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// The length of the body, and the count of its descriptors.
const HEADER_LEN: usize = 8;
/// The kernel takes no more with one write.
const DESCRIPTORS_AT_ONCE: usize = 250;
const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE));
const READ_LEN: usize = 256 << 10;

pub type Letter = (Message, Vec<OwnedFd>);

pub struct Channel {
    stream: UnixStream,
    scratch: Box<[u8]>,
    unread: BytesMut,
    descriptors: VecDeque<OwnedFd>,
    peer: Hello,
}

pub async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let silence = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs()));
    tokio::time::timeout(limit, step).await.map_err(|_| silence())?
}

pub fn unexpected() -> io::Error {
    saved::malformed("message")
}

impl Channel {
    /// Nothing is said to another user's process, and no more than a [`Hello`] to one of another format.
    pub async fn open(stream: UnixStream, patience: Duration) -> io::Result<Channel> {
        let (own, other) = (rustix::process::geteuid().as_raw(), stream.peer_cred()?.uid());
        if own != other {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("the other process runs as user {other}, and this one as user {own}"),
            ));
        }
        let hello =
            Hello { format: saved::VERSION, release: env!("CARGO_PKG_VERSION").into(), pid: std::process::id() };
        let (unread, descriptors) = Default::default();
        let mut channel =
            Channel { stream, scratch: vec![0; READ_LEN].into(), unread, descriptors, peer: hello.clone() };
        channel.write(&hello, &[]).await?;
        channel.peer = within(patience, channel.read()).await?.0;
        let Hello { format, release, pid } = &channel.peer;
        if *format != saved::VERSION {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "process {pid} (release {release}) has format version {format} for its state, and this one has {}",
                    saved::VERSION
                ),
            ));
        }
        Ok(channel)
    }

    pub fn peer(&self) -> &Hello {
        &self.peer
    }

    pub async fn send(&mut self, message: &Message, descriptors: &[OwnedFd]) -> io::Result<()> {
        self.write(message, descriptors).await
    }

    /// Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> io::Result<Letter> {
        self.read().await
    }

    /// The other side's writes fail from now on. What it has written can still be received.
    pub fn revoke(&self) {
        _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Both);
    }

    async fn write(&mut self, message: &impl Serialize, descriptors: &[OwnedFd]) -> io::Result<()> {
        let mut frame = vec![0; HEADER_LEN];
        ciborium::into_writer(message, &mut frame).map_err(io::Error::other)?;
        let len = u32::try_from(frame.len() - HEADER_LEN).map_err(io::Error::other)?;
        frame[..HEADER_LEN].copy_from_slice(&[len, descriptors.len() as u32].map(u32::to_be_bytes).concat());
        let (mut rest, mut groups) = (&frame[..], descriptors.chunks(DESCRIPTORS_AT_ONCE));
        while !rest.is_empty() {
            // Each group needs a byte to go with.
            let group: Vec<_> = groups.next().unwrap_or_default().iter().map(AsFd::as_fd).collect();
            let bytes = [IoSlice::new(if groups.len() > 0 { &rest[..1] } else { rest })];
            let write = || {
                let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
                let mut control = SendAncillaryBuffer::new(&mut space);
                if !group.is_empty() {
                    control.push(SendAncillaryMessage::ScmRights(&group));
                }
                Ok(rustix::net::sendmsg(&self.stream, &bytes, &mut control, SendFlags::NOSIGNAL)?)
            };
            rest = &rest[within(PATIENCE, self.stream.async_io(Interest::WRITABLE, write)).await?..];
        }
        Ok(())
    }

    async fn read<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        loop {
            if let Some(mut header) = self.unread.get(..HEADER_LEN)
                && let (len, count) = (header.get_u32() as usize, header.get_u32() as usize)
                && self.unread.len() >= HEADER_LEN + len
            {
                let frame = self.unread.split_to(HEADER_LEN + len);
                let message = ciborium::from_reader(&frame[HEADER_LEN..]).map_err(|_| unexpected())?;
                return Ok((message, self.descriptors.drain(..count.min(self.descriptors.len())).collect()));
            }
            let Channel { stream, scratch, descriptors, .. } = self;
            let read = || {
                let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                let bytes = &mut [IoSliceMut::new(scratch)];
                let received = rustix::net::recvmsg(&*stream, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)?;
                for message in control.drain() {
                    if let RecvAncillaryMessage::ScmRights(group) = message {
                        descriptors.extend(group);
                    }
                }
                match received.bytes {
                    _ if received.flags.contains(ReturnFlags::CTRUNC) => {
                        Err(io::Error::other("out of file descriptors"))
                    }
                    0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other process has gone")),
                    len => Ok(len),
                }
            };
            let len = stream.async_io(Interest::READABLE, read).await?;
            self.unread.extend_from_slice(&self.scratch[..len]);
        }
    }
}
