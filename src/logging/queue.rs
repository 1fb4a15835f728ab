//! Lines that wait for a reader, and the thread that waits with them so that no other has to.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::line::Line;
use super::writer::{Writer, count_dropped_line};

/// About 10,000 lines. The thread may have as much again in hand.
const MAX_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Also those that a reload has replaced, until they are empty.
static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Its thread starts with the first line, and ends once this is dropped and all is written.
pub struct Queue(Arc<Shared>);

struct Shared {
    writer: Writer,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<Line>,
    bytes: usize,
    /// These came after all of `lines`.
    dropped: u64,
    has_thread: bool,
    is_writing: bool,
    is_closed: bool,
}

impl Queue {
    pub fn new(writer: Writer) -> Queue {
        let shared = Arc::new(Shared { writer, state: Mutex::default(), changed: Condvar::new() });
        let mut all = ALL.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Queue(shared)
    }

    pub fn push(&self, line: &Line) {
        let mut state = self.0.state.lock();
        if state.bytes < MAX_BYTES {
            state.bytes += line.bytes().len();
            state.lines.push(line.clone());
            self.0.changed.notify_all();
        } else {
            state.dropped += 1;
            count_dropped_line();
        }
        if !state.has_thread {
            let shared = self.0.clone();
            state.has_thread = std::thread::Builder::new().name("log".into()).spawn(move || shared.drain()).is_ok();
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn drain(&self) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.lines.is_empty() && !state.is_closed);
            let (lines, dropped) = (std::mem::take(&mut state.lines), std::mem::take(&mut state.dropped));
            let Some(format) = lines.last().map(Line::format) else { return };
            state.bytes = 0;
            state.is_writing = true;
            MutexGuard::unlocked(&mut state, || {
                // A write each, so that a pipe does not mix a line with another writer's.
                for line in lines {
                    self.writer.write(&line);
                }
                self.writer.report_gap(dropped, format);
            });
            state.is_writing = false;
            self.changed.notify_all();
        }
    }
}

/// Waits until the outputs have taken all that was logged, but for a second at most.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    let queues: Vec<Arc<Shared>> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
    for queue in queues {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        queue.changed.wait_while_until(&mut queue.state.lock(), is_busy, deadline);
    }
}
