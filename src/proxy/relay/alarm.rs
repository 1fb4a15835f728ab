//! A lazy timer: it is moved only to ring sooner. Ringing early costs one needless poll, which is
//! far less than moving it for every query.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::Sleep;

use crate::clock::Moment;
use crate::threads::Threads;

const GRAIN: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Alarm {
    at: Moment,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Default for Alarm {
    fn default() -> Alarm {
        Alarm { at: Moment::NEVER, sleep: None }
    }
}

impl Alarm {
    /// True once for each time that it was set.
    #[inline]
    pub fn has_rung(&mut self, now: Moment) -> bool {
        let has_rung = now >= self.at;
        if has_rung {
            *self = Alarm::default();
        }
        has_rung
    }

    /// Wakes this task by `deadline`.
    #[inline]
    pub fn set(&mut self, deadline: Moment, cx: &mut Context<'_>, threads: &Threads) {
        if deadline + GRAIN <= self.at && deadline != Moment::NEVER {
            self.start(deadline, cx, threads);
        }
    }

    #[cold]
    fn start(&mut self, deadline: Moment, cx: &mut Context<'_>, threads: &Threads) {
        self.at = deadline;
        let sleep = self.sleep.insert(Box::pin(threads.sleep_until(deadline.round_up(GRAIN))));
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
