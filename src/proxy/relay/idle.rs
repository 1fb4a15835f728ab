//! A client that needs no backend.

use super::ending::Ending;
use super::frontend::Frontend;
use crate::clock::Moment;
use crate::pool::{Clean, Lease};
use crate::wire::{Report, sqlstate};

#[derive(Default)]
pub struct Idle {
    /// Its last backend, which is kept until then in case it asks for `lastval`.
    kept: Option<(Clean, Moment)>,
}

pub fn idle_timeout() -> Ending {
    Report::fatal(sqlstate::IDLE_SESSION_TIMEOUT, "client_idle_timeout").into()
}

impl Idle {
    pub fn keeping(clean: Clean, until: Moment) -> Idle {
        Idle { kept: Some((clean, until)) }
    }

    pub fn kept(&self) -> Option<(&Lease, Moment)> {
        self.kept.as_ref().map(|(clean, until)| (&**clean, *until))
    }

    pub fn unwatch(&mut self) {
        if let Some((clean, _)) = &mut self.kept {
            clean.unwatch();
        }
    }

    pub fn keeps_backend(&self) -> bool {
        self.kept.is_some()
    }

    /// It has a request. Returns the backend that it kept, if that is the one that it needs.
    pub fn leave(&mut self, front: &mut Frontend, reads_sequence: bool, now: Moment) -> Option<Clean> {
        match self.kept.take() {
            Some((clean, _)) if reads_sequence && clean.suits(front.profile()) && clean.fault().is_none() => {
                return Some(clean);
            }
            Some((clean, _)) => front.release(clean, now),
            None => {}
        }
        if front.is_plan_stale() {
            // A database that is gone turns the client away in the queue.
            _ = front.refresh(true);
        }
        None
    }

    pub fn deadline(&self, front: &Frontend) -> Moment {
        self.kept.as_ref().map_or(front.idle_deadline(front.limits().client_idle_timeout), |(_, until)| *until)
    }

    pub fn expire(&mut self, front: &Frontend, now: Moment) -> Result<(), Ending> {
        if now >= self.deadline(front) {
            front.release(self.kept.take().ok_or_else(idle_timeout)?.0, now);
        }
        Ok(())
    }

    pub fn into_lease(self) -> Option<Box<Lease>> {
        self.kept.map(|(clean, _)| clean.into_lease())
    }
}
