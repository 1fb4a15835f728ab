//! A worker's event loop: wait for sockets, run the tasks that they wake, repeat.
//!
//! A short query is little but this loop and four system calls. Tokio's loop takes a lock and moves a
//! waker for each socket that it polls, and keeps 256 bytes for each. This one has neither need, since
//! only its own thread reads its table.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Waker};

use async_task::{Runnable, ScheduleInfo, WithInfo};
use bytes::BytesMut;
use parking_lot::Mutex;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::batch::Batch;

const EVENTS_AT_ONCE: usize = 512;
/// Tasks that keep waking each other cannot keep the sockets waiting for longer than this many runs.
const RUNS_AT_ONCE: usize = 2048;
const DOORBELL: u64 = u64::MAX;
const ENDED: EventFlags = EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR);

#[derive(Debug)]
pub struct Worker {
    index: usize,
    epoll: OwnedFd,
    doorbell: OwnedFd,
    /// Tasks that other threads have woken.
    visitors: Mutex<Vec<Runnable>>,
}

#[derive(Default)]
struct Source {
    is_readable: bool,
    /// The end of the stream is not reported again, so it stays readable.
    has_ended: bool,
    is_in_batch: bool,
    /// What the batch could not send.
    unsent: Option<Box<BytesMut>>,
    waker: Option<Waker>,
}

struct Local {
    /// By file descriptor.
    sources: RefCell<Vec<Source>>,
    ready: RefCell<VecDeque<Runnable>>,
    /// Tasks that woke themselves, to let the others have a turn.
    yielded: RefCell<Vec<Runnable>>,
    batch: RefCell<Batch>,
}

impl Local {
    fn send_batch(&self) {
        let mut sources = self.sources.borrow_mut();
        self.batch.borrow_mut().send(|fd, unsent| {
            let source = &mut sources[fd as usize];
            source.is_in_batch = false;
            if !unsent.is_empty() {
                source.unsent = Some(Box::new(unsent.into()));
                if let Some(waker) = &source.waker {
                    waker.wake_by_ref();
                }
            }
        });
    }
}

/// What became of a write that went into the batch.
pub enum Batched {
    Waiting,
    Sent,
    Unsent(Box<BytesMut>),
}

thread_local! {
    static LOCAL: Local = const { Local { sources: RefCell::new(Vec::new()), ready: RefCell::new(VecDeque::new()), yielded: RefCell::new(Vec::new()), batch: RefCell::new(Batch::OFF) } };
}

impl Worker {
    pub(super) fn new(index: usize) -> io::Result<Worker> {
        let (epoll, doorbell) =
            (epoll::create(CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        // Each write is an edge, so the counter is never read.
        epoll::add(&epoll, &doorbell, EventData::new_u64(DOORBELL), EventFlags::IN | EventFlags::ET)?;
        Ok(Worker { index, epoll, doorbell, visitors: Mutex::default() })
    }

    #[inline]
    fn is_current(&self) -> bool {
        self.index == super::index()
    }

    pub fn spawn(&'static self, task: impl Future<Output = ()> + Send + 'static) {
        let (runnable, task) = async_task::spawn(task, WithInfo(|runnable, info| self.schedule(runnable, info)));
        task.detach();
        runnable.schedule();
    }

    #[inline]
    fn schedule(&self, runnable: Runnable, info: ScheduleInfo) {
        if !self.is_current() {
            let mut visitors = self.visitors.lock();
            visitors.push(runnable);
            let is_first = visitors.len() == 1;
            drop(visitors);
            if is_first {
                _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
            }
        } else if info.woken_while_running {
            LOCAL.with(|local| local.yielded.borrow_mut().push(runnable));
        } else {
            LOCAL.with(|local| local.ready.borrow_mut().push_back(runnable));
        }
    }

    pub(super) fn run(&self, batches: bool) {
        let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
        LOCAL.with(|local| {
            if batches {
                local.batch.replace(Batch::new());
            }
            loop {
                if !local.batch.borrow().is_empty() {
                    local.send_batch();
                }
                let has_work = !local.ready.borrow().is_empty() || !local.yielded.borrow().is_empty();
                // The only error that a valid call can have is an interruption.
                _ = epoll::wait(
                    &self.epoll,
                    rustix::buffer::spare_capacity(&mut events),
                    has_work.then_some(&Timespec::default()),
                );
                for epoll::Event { flags, data, .. } in events.drain(..) {
                    if data.u64() == DOORBELL {
                        local.ready.borrow_mut().extend(self.visitors.lock().drain(..));
                    } else if let Some(source) = local.sources.borrow_mut().get_mut(data.u64() as usize) {
                        source.has_ended |= flags.intersects(ENDED);
                        source.is_readable |= flags.intersects(EventFlags::IN | ENDED);
                        if let Some(waker) = &source.waker {
                            waker.wake_by_ref();
                        }
                    }
                }
                if has_work {
                    local.ready.borrow_mut().extend(local.yielded.take());
                }
                for _ in 0..RUNS_AT_ONCE {
                    let Some(runnable) = local.ready.borrow_mut().pop_front() else { break };
                    // A panic ends one client.
                    _ = catch_unwind(AssertUnwindSafe(|| runnable.run()));
                    if local.batch.borrow().is_full() {
                        local.send_batch();
                    }
                }
            }
        });
    }
}

/// A descriptor in one worker's event loop. Only that worker may call these, but for `is_here` and `leave`.
#[derive(Debug)]
pub struct Watch {
    worker: &'static Worker,
    fd: i32,
    wants_writes: bool,
}

impl Watch {
    pub fn new(worker: &'static Worker, fd: impl AsFd) -> io::Result<Watch> {
        let watch = Watch { worker, fd: fd.as_fd().as_raw_fd(), wants_writes: false };
        drop(watch.source(std::mem::take));
        epoll::add(
            &worker.epoll,
            fd,
            EventData::new_u64(watch.fd as u64),
            EventFlags::IN | EventFlags::RDHUP | EventFlags::ET,
        )?;
        Ok(watch)
    }

    #[inline]
    pub fn is_here(&self) -> bool {
        self.worker.is_current()
    }

    #[inline]
    fn source<T>(&self, access: impl FnOnce(&mut Source) -> T) -> T {
        LOCAL.with(|local| {
            let (mut sources, index) = (local.sources.borrow_mut(), self.fd as usize);
            if index >= sources.len() {
                sources.resize_with(index + 1, Source::default);
            }
            access(&mut sources[index])
        })
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        self.source(|source| source.is_readable)
    }

    /// As `is_readable`. The task is woken by every event from now on.
    #[inline]
    pub fn poll_readable(&self, cx: &Context<'_>) -> bool {
        // A waker that is dropped may drop a task and its sockets, so that happens outside the table.
        let (is_readable, _replaced) = self.source(|source| {
            let is_known = source.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker()));
            (source.is_readable, if is_known { None } else { source.waker.replace(cx.waker().clone()) })
        });
        is_readable
    }

    /// A read has taken all that there was.
    #[inline]
    pub fn note_drained(&self) {
        self.source(|source| source.is_readable = source.has_ended);
    }

    /// Puts a write in the batch, if there will be others to share it, and says whether it did.
    /// Until [`Watch::batched`] has its outcome, the socket must get no other write, and stay on this thread.
    #[inline]
    pub fn write_later(&self, parts: [&[u8]; 2], cx: &Context<'_>) -> bool {
        let is_taken = LOCAL.with(|local| {
            let mut batch = local.batch.borrow_mut();
            !(batch.is_empty() && local.ready.borrow().is_empty()) && batch.push(self.fd, parts)
        });
        if is_taken {
            self.poll_readable(cx);
            self.source(|source| source.is_in_batch = true);
        }
        is_taken
    }

    /// With `now`, the batch is sent if the write is still in it.
    #[inline]
    pub fn batched(&self, now: bool) -> Batched {
        if now && self.source(|source| source.is_in_batch) {
            LOCAL.with(Local::send_batch);
        }
        self.source(|source| {
            if source.is_in_batch {
                Batched::Waiting
            } else {
                source.unsent.take().map_or(Batched::Sent, Batched::Unsent)
            }
        })
    }

    /// A write has found no room. Few sockets ever do, so only they are watched for it.
    pub fn await_room(&mut self, fd: BorrowedFd<'_>, cx: &Context<'_>) -> io::Result<()> {
        self.poll_readable(cx);
        if !std::mem::replace(&mut self.wants_writes, true) {
            let flags = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
            epoll::modify(&self.worker.epoll, fd, EventData::new_u64(self.fd as u64), flags)?;
        }
        Ok(())
    }

    /// Closing the descriptor does this too.
    pub fn leave(self, fd: BorrowedFd<'_>) {
        _ = epoll::delete(&self.worker.epoll, fd);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // From another thread, the entry stays until its descriptor is watched again.
        if self.is_here() {
            // The descriptor's number is about to be free for another client.
            self.batched(true);
            drop(self.source(std::mem::take));
        }
    }
}
