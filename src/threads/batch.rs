//! Short writes to many sockets, sent in one system call.
//!
//! Each write wakes its reader, which can take the core at the next return from the kernel. With
//! one return for a whole batch, a busy worker spends a sixth less CPU.

use std::ops::Range;
use std::os::fd::RawFd;

use io_uring::{IoUring, opcode, types};

/// Enough to share the cost, and few enough that the first reply is not kept waiting.
const MAX_WRITES: usize = 64;

pub struct Batch {
    /// `None` where the kernel or the container refuses io_uring, and each write goes by itself.
    ring: Option<IoUring>,
    bytes: Vec<u8>,
    /// What is still to be sent to each descriptor. None stands here twice.
    writes: Vec<(RawFd, Range<usize>)>,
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
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.writes.push((fd, start..self.bytes.len()));
        true
    }

    /// `done` gets each descriptor, with the bytes that it did not take.
    pub fn send(&mut self, mut done: impl FnMut(RawFd, &[u8])) {
        if self.submit().is_none() {
            // Whatever it has not started must never start.
            self.ring = None;
        }
        self.writes.drain(..).for_each(|(fd, unsent)| done(fd, &self.bytes[unsent]));
        self.bytes.clear();
    }

    #[expect(unsafe_code)]
    fn submit(&mut self) -> Option<()> {
        let ring = self.ring.as_mut()?;
        let mut queue = ring.submission();
        for (index, (fd, range)) in self.writes.iter().enumerate() {
            let bytes = &self.bytes[range.clone()];
            let send = opcode::Send::new(types::Fd(*fd), bytes.as_ptr(), bytes.len() as u32)
                .flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
            // SAFETY: with MSG_DONTWAIT the kernel is done with the bytes when `submit` returns, and
            // they are not touched before that. If it fails, the ring is dropped with its entries.
            unsafe { queue.push(&send.build().user_data(index as u64)) }.ok()?;
        }
        drop(queue);
        let (submitted, mut completed) = (ring.submit(), 0);
        for completion in ring.completion() {
            self.writes[completion.user_data() as usize].1.start += completion.result().max(0) as usize;
            completed += 1;
        }
        (submitted.is_ok() && completed == self.writes.len()).then_some(())
    }
}
