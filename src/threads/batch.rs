//! Short writes to many sockets, sent in one system call.
//!
//! Each write wakes its reader, which can take the core at the next return from the kernel. With
//! one return for a whole batch, a busy worker spends a sixth less CPU.

use std::io;
use std::ops::Range;
use std::os::fd::RawFd;

use io_uring::types::{CancelBuilder, Fd};
use io_uring::{IoUring, opcode, squeue};

/// Enough to share the cost, and few enough that the first reply is not kept waiting.
const MAX_WRITES: usize = 64;

pub struct Batch {
    /// `None` where the kernel or the container refuses io_uring, and each write goes by itself.
    ring: Option<IoUring>,
    bytes: Vec<u8>,
    /// No descriptor stands here twice.
    writes: Vec<Write>,
}

struct Write {
    fd: RawFd,
    unsent: Range<usize>,
    /// The kernel has said how much it sent.
    has_outcome: bool,
}

fn send_at_once(fd: RawFd, bytes: &[u8]) -> squeue::Entry {
    opcode::Send::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32).flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build()
}

impl Batch {
    pub const OFF: Batch = Batch { ring: None, bytes: Vec::new(), writes: Vec::new() };

    pub fn new() -> Batch {
        let ring = IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(MAX_WRITES as u32);
        Batch {
            ring: ring.inspect_err(|error| tracing::debug!("writes are not batched: io_uring: {error}")).ok(),
            ..Batch::OFF
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.writes.len() == MAX_WRITES
    }

    /// Says whether it took the write. `fd` must stay open until `send`.
    #[inline]
    pub fn push(&mut self, fd: RawFd, parts: [&[u8]; 2]) -> bool {
        if self.ring.is_none() || self.is_full() {
            return false;
        }
        let start = self.bytes.len();
        for part in &parts {
            self.bytes.extend_from_slice(part);
        }
        self.writes.push(Write { fd, unsent: start..self.bytes.len(), has_outcome: false });
        true
    }

    /// `done` gets each descriptor, with the bytes that it did not take and never will.
    pub fn send(&mut self, done: impl FnMut(RawFd, &[u8])) {
        self.send_as(send_at_once, done);
    }

    fn send_as(&mut self, entry: impl Fn(RawFd, &[u8]) -> squeue::Entry, mut done: impl FnMut(RawFd, &[u8])) {
        if let Err(error) = self.submit(entry) {
            tracing::warn!("writes are no longer batched: io_uring: {error}");
            self.abandon_ring();
        }
        for write in self.writes.drain(..) {
            done(write.fd, &self.bytes[write.unsent]);
        }
        self.bytes.clear();
    }

    /// Unless it fails, each write has its outcome.
    #[expect(unsafe_code)]
    fn submit(&mut self, entry: impl Fn(RawFd, &[u8]) -> squeue::Entry) -> io::Result<()> {
        let Some(ring) = &mut self.ring else { return Ok(()) };
        let mut queue = ring.submission();
        for (index, write) in self.writes.iter().enumerate() {
            let send = entry(write.fd, &self.bytes[write.unsent.clone()]).user_data(index as u64);
            // SAFETY: the bytes are not touched until each send has its outcome, or else are never freed.
            unsafe { queue.push(&send) }.expect("the ring is empty, and has room for a full batch");
        }
        drop(queue);
        let (mut entered, mut left) = (ring.submit(), self.writes.len());
        loop {
            for completion in ring.completion() {
                let write = &mut self.writes[completion.user_data() as usize];
                write.unsent.start += completion.result().max(0) as usize;
                write.has_outcome = true;
                left -= 1;
            }
            let in_flight = left - ring.submission().len();
            match entered {
                _ if left == 0 => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ if in_flight == 0 => entered = ring.submit(),
                // A late send may yet go out, so only its outcome says what is left to write. The cancel
                // keeps that from waiting for a peer. It fails if they have all finished meanwhile.
                _ => {
                    _ = ring.submitter().register_sync_cancel(None, CancelBuilder::any());
                    entered = ring.submit_and_wait(1);
                }
            }
        }
    }

    /// The sends that the kernel has not taken go with the ring. Of any other with no outcome, nobody can
    /// say how much went out, so its connection must end.
    #[cold]
    fn abandon_ring(&mut self) {
        let Some(mut ring) = self.ring.take() else { return };
        let taken = self.writes.len() - ring.submission().len();
        for write in self.writes[..taken].iter().filter(|write| !write.has_outcome) {
            _ = nix::sys::socket::shutdown(write.fd, nix::sys::socket::Shutdown::Both);
        }
        // The kernel may still read them.
        let copy = self.bytes.clone();
        std::mem::forget(std::mem::replace(&mut self.bytes, copy));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write as _};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Sends a word to each of many sockets, the first of them full, and then writes what the batch did not.
    fn each_word_arrives_once(entry: impl Fn(RawFd, &[u8]) -> squeue::Entry) {
        let mut batch = Batch::new();
        // Where io_uring is refused there is no batch.
        if batch.ring.is_none() {
            return assert!(!batch.push(0, [b"", b""]));
        }
        let mut pairs: Vec<_> = (0..MAX_WRITES).map(|_| UnixStream::pair().unwrap()).collect();
        pairs[0].0.set_nonblocking(true).unwrap();
        while pairs[0].0.write(&[0; 4096]).is_ok() {}
        for (ours, _) in &pairs {
            assert!(batch.push(ours.as_raw_fd(), [b"wo", b"rd"]));
        }
        let mut unsent = Vec::new();
        batch.send_as(entry, |_, bytes| unsent.push(bytes.to_vec()));
        assert_eq!(unsent[0], b"word");
        for ((mut ours, mut theirs), unsent) in pairs.into_iter().zip(unsent).skip(1) {
            ours.write_all(&unsent).unwrap();
            ours.shutdown(std::net::Shutdown::Write).unwrap();
            let mut arrived = String::new();
            theirs.read_to_string(&mut arrived).unwrap();
            assert_eq!(arrived, "word");
        }
        assert!(batch.ring.is_some());
    }

    #[test]
    fn a_full_socket_gets_its_bytes_back() {
        each_word_arrives_once(send_at_once);
    }

    #[test]
    fn a_send_that_finishes_late_is_not_sent_again() {
        each_word_arrives_once(|fd, bytes| send_at_once(fd, bytes).flags(squeue::Flags::ASYNC));
    }

    #[test]
    fn a_send_that_waits_for_room_does_not_hold_up_the_worker() {
        each_word_arrives_once(|fd, bytes| opcode::Send::new(Fd(fd), bytes.as_ptr(), bytes.len() as u32).build());
    }

    #[test]
    fn sends_behind_one_that_the_kernel_rejects_still_go() {
        // The kernel stops taking entries at one that it cannot start.
        let is_first = std::cell::Cell::new(true);
        each_word_arrives_once(|fd, bytes| match is_first.replace(false) {
            true => send_at_once(fd, bytes).personality(u16::MAX),
            false => send_at_once(fd, bytes),
        });
    }
}
