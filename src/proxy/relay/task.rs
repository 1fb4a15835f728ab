//! Runs a relay on its worker, with that thread's buffers, and moves it when its worker changes.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Polled, READ_LEN, Relay};
use crate::net::Splicer;
use crate::proxy::Mover;
use crate::session::Actions;
use crate::threads::{self, spread};

pub(super) struct Scratch {
    pub input: Box<[u8]>,
    pub actions: Actions,
    pub splicer: Splicer,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::new(Scratch {
        input: vec![0; READ_LEN].into(),
        actions: Actions::default(),
        splicer: Splicer::default(),
    });
}

pub struct Task {
    relay: Option<Relay>,
    is_new: bool,
}

impl Task {
    pub(super) fn new(relay: Relay) -> Task {
        Task { relay: Some(relay), is_new: true }
    }
}

/// One notification wakes all listeners at once, which is over before the load could call for more workers.
#[inline]
fn home(relay: &Relay) -> usize {
    let id = relay.front.client().id;
    if relay.front.listens() { spread::among(relay.front.threads().workers().len(), id) } else { spread::home(id) }
}

impl Future for Task {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(mut relay) = self.relay.take_if(|relay| home(relay) + 1 != threads::index()) {
            relay.leave_worker();
            relay.front.threads().workers()[home(&relay)].spawn(Task::new(relay));
            return Poll::Ready(());
        }
        let Task { relay: Some(relay), is_new } = &mut *self else { return Poll::Ready(()) };
        if std::mem::take(is_new) {
            relay.front.client().wake_on_mail(cx.waker());
        }
        let polled = SCRATCH.with_borrow_mut(|scratch| relay.poll(cx, scratch));
        if matches!(polled, Ok(Polled::Stays)) {
            return Poll::Pending;
        }
        match (self.relay.take(), polled) {
            (Some(relay), Err(ending)) => relay.end(ending),
            (Some(relay), Ok(_)) => {
                if let Some(Mover::Relay(relay)) = Mover::Relay(Box::new(relay)).leave() {
                    relay.resume();
                }
            }
            (None, _) => {}
        }
        Poll::Ready(())
    }
}
