//! Work that the process cannot live without. Its panic ends the process, which would otherwise look
//! alive to a supervisor and serve nobody.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;

use crate::logging;

/// Wraps a task for any thread, as in `threads.spawn(vital("the janitor", run()))`. It may return.
pub async fn vital<T>(name: &'static str, task: impl Future<Output = T>) -> T {
    let mut task = pin!(task);
    poll_fn(|cx| run_vital(name, || task.as_mut().poll(cx))).await
}

/// As [`vital`], for the body of a thread.
pub fn run_vital<T>(name: &str, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        // The panic itself has been logged by now.
        tracing::error!("exiting, because {name} has panicked");
        logging::flush();
        std::process::exit(1)
    })
}
