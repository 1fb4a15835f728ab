//! Runs a relay on its worker, with that thread's buffers, and moves it when its worker changes.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::alarm::Alarm;
use super::{Phase, READ_LEN, Relay};
use crate::net::Splicer;
use crate::session::Actions;
use crate::threads::{self, spread};

pub(super) struct Scratch {
    pub input: Box<[u8]>,
    pub actions: Actions,
    pub splicer: Splicer,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch { input: vec![0; READ_LEN].into(), actions: Actions::default(), splicer: Splicer::default() });
}

pub struct Task {
    relay: Option<Relay>,
    is_new: bool,
}

impl Task {
    pub(super) fn new(relay: Relay) -> Task {
        Task { relay: Some(relay), is_new: true }
    }

    #[cold]
    fn move_home(&mut self) {
        let Some(mut relay) = self.relay.take() else { return };
        relay.connection.leave_batch();
        if let Phase::Attached(lease) = &mut relay.phase {
            lease.backend.connection.leave_batch();
        }
        let home = relay.plan.config.dialer.threads.home(relay.client.id);
        // The alarm would wake this task, so the new one sets its own.
        home.spawn(Task::new(Relay { alarm: Alarm::default(), ..relay }));
    }
}

impl Future for Task {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Task { relay: Some(relay), is_new } = &mut *self else { return Poll::Ready(()) };
        // A waiter stays, since it stands in its worker's queue.
        if spread::home(relay.session.id()) + 1 != threads::index() && !matches!(relay.phase, Phase::Queued) {
            self.move_home();
            return Poll::Ready(());
        }
        if std::mem::take(is_new) {
            relay.client.wake_on_mail(cx.waker());
        }
        let Err(ending) = SCRATCH.with_borrow_mut(|scratch| relay.poll(cx, scratch)) else { return Poll::Pending };
        if let Some(relay) = self.relay.take() {
            relay.end(ending);
        }
        Poll::Ready(())
    }
}
