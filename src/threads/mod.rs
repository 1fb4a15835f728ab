//! The process's threads: workers that serve clients, and one control thread for all the rest.
//!
//! The control thread runs Tokio, and has all the timers. A worker has an event loop of its own, and
//! whatever it asks of Tokio is done on the control thread.
//!
//! A panic ends only its own task, unless that is [`vital`].

mod batch;
pub mod spread;
mod vital;
mod worker;

use std::cell::Cell;
use std::io;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

pub use vital::{run_vital, vital};
pub use worker::{Batched, Watch, Worker};

use crate::clock::Moment;
use crate::config::Settings;

thread_local! {
    /// Zero on the control thread.
    static INDEX: Cell<usize> = const { Cell::new(0) };
    static WORKER: Cell<Option<&'static Worker>> = const { Cell::new(None) };
}

/// This thread's place in any list that has an item for each thread.
#[inline]
pub fn index() -> usize {
    INDEX.get()
}

/// `None` on the control thread.
pub fn current_worker() -> Option<&'static Worker> {
    WORKER.get()
}

/// Runs a task on this thread.
pub fn spawn_here(task: impl Future<Output = ()> + Send + 'static) {
    match current_worker() {
        Some(worker) => worker.spawn(task),
        None => drop(tokio::spawn(task)),
    }
}

/// Lets this thread's other tasks, and its sockets, have a turn.
pub async fn take_turns() {
    let mut has_waited = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return std::task::Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        std::task::Poll::Pending
    })
    .await;
}

#[derive(Debug)]
pub struct Threads {
    control: Handle,
    workers: Vec<&'static Worker>,
}

impl Threads {
    /// Call this on the control thread.
    pub fn start(settings: &Settings) -> io::Result<Threads> {
        let (workers, is_batched) = (settings.workers, settings.worker_batching);
        let count = if workers == 0 { std::thread::available_parallelism()?.get() } else { workers };
        let start = |index| {
            let (worker, control): (&'static Worker, _) = (Box::leak(Box::new(Worker::new(index)?)), Handle::current());
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                let _control = control.enter();
                INDEX.set(index);
                WORKER.set(Some(worker));
                run_vital("a worker", || worker.run(is_batched));
            })?;
            Ok(worker)
        };
        Ok(Threads { control: Handle::current(), workers: (1..=count).map(start).collect::<io::Result<_>>()? })
    }

    /// With the control thread.
    pub fn count(&self) -> usize {
        self.workers.len() + 1
    }

    pub fn workers(&self) -> &[&'static Worker] {
        &self.workers
    }

    /// The worker that should serve this client now.
    pub fn home(&self, client_id: u64) -> &'static Worker {
        self.workers[spread::home(client_id)]
    }

    /// Runs a task on the control thread.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.control.spawn(task)
    }

    /// Any thread may wait for this.
    pub fn sleep_until(&self, moment: Moment) -> Sleep {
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
