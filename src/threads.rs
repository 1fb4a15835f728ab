//! The process's threads: workers that serve clients, and one control thread for all the rest.
//!
//! Each runs a single-threaded runtime. Only the control thread has timers, so that a worker
//! never arms one just to sleep until its next query.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use crate::clock::Moment;

thread_local! {
    /// Zero on the control thread.
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// This thread's place in any list that has an item for each thread.
#[inline]
pub fn index() -> usize {
    INDEX.get()
}

#[derive(Debug)]
pub struct Threads {
    control: Handle,
    workers: Vec<Handle>,
}

impl Threads {
    /// Call this on the control thread. Zero starts a worker for each available core.
    pub fn start(workers: usize) -> io::Result<Threads> {
        let count = if workers == 0 { std::thread::available_parallelism()?.get() } else { workers };
        let start = |index| {
            let runtime = Builder::new_current_thread().enable_io().build()?;
            let handle = runtime.handle().clone();
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                INDEX.set(index);
                runtime.block_on(std::future::pending::<()>());
            })?;
            Ok(handle)
        };
        Ok(Threads { control: Handle::current(), workers: (1..=count).map(start).collect::<io::Result<_>>()? })
    }

    /// With the control thread.
    pub fn count(&self) -> usize {
        self.workers.len() + 1
    }

    pub fn workers(&self) -> &[Handle] {
        &self.workers
    }

    /// Runs a task on the control thread.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.control.spawn(task)
    }

    /// Any thread may wait for this.
    pub fn sleep_until(&self, moment: Moment) -> Sleep {
        let _control = self.control.enter();
        tokio::time::sleep_until(moment.instant().into())
    }

    /// `None` if the time ran out.
    pub async fn within<T>(&self, limit: Duration, task: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = task => Some(done),
            () = self.sleep_until(Moment::now() + limit), if !limit.is_zero() => None,
        }
    }
}
