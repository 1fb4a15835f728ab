//! When a pool may open another connection: slowly at first, and with pauses while its server fails.

use std::time::Duration;

use super::ledger::EntryId;
use crate::backend::ConnectError;
use crate::clock::Moment;
use crate::session::Profile;

/// Clients wait this long for a server that may be restarting, before they are given its error.
const GRACE: Duration = Duration::from_millis(1500);
/// Trying a server that is down costs it nothing, so this is done often.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// After a refused login. It doubles, up to `server_login_retry`.
const FIRST_REFUSAL_PAUSE: Duration = Duration::from_millis(500);
/// A failure that comes later than this after the last starts a new outage.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Dialing {
    opening: Vec<(EntryId, Profile)>,
    /// How many have opened in a row. One bad password then costs one failed login, not a poolful.
    streak: usize,
    outage: Option<Outage>,
}

#[derive(Debug)]
struct Outage {
    error: ConnectError,
    since: Moment,
    pause: Duration,
    retry_at: Moment,
}

impl Dialing {
    pub fn may_open(&self, now: Moment) -> bool {
        self.opening.len() <= self.streak && self.outage.as_ref().is_none_or(|outage| now >= outage.retry_at)
    }

    /// The most that can be opening at one time.
    pub fn most_at_once(&self) -> usize {
        self.opening.len().max(self.streak + 1)
    }

    pub fn profiles(&self) -> Vec<Profile> {
        self.opening.iter().map(|(_, profile)| profile.clone()).collect()
    }

    pub fn begin(&mut self, entry: EntryId, profile: Profile) {
        self.opening.push((entry, profile));
    }

    /// The profile that it was for, unless it had ended already.
    pub fn end(&mut self, entry: EntryId) -> Option<Profile> {
        let index = self.opening.iter().position(|(opening, _)| *opening == entry)?;
        Some(self.opening.swap_remove(index).1)
    }

    pub fn note_success(&mut self, are_more_wanted: bool) {
        self.outage = None;
        self.streak = if are_more_wanted { self.streak + 1 } else { 0 };
    }

    pub fn note_failure(&mut self, error: ConnectError, longest_pause: Duration, now: Moment) {
        let earlier = self.outage.take().filter(|outage| now < outage.retry_at + MEMORY);
        let since = earlier.as_ref().map_or(now, |outage| outage.since);
        let refusal_pause = earlier.map_or(Duration::ZERO, |outage| outage.pause * 2).max(FIRST_REFUSAL_PAUSE);
        let pause = if error.is_passing() { RETRY_PAUSE } else { refusal_pause }.min(longest_pause);
        self.outage = Some(Outage { error, since, pause, retry_at: now + pause });
        self.streak = 0;
    }

    pub fn forget_outage(&mut self) {
        self.outage = None;
    }

    pub fn outage(&self) -> Option<&ConnectError> {
        self.outage.as_ref().map(|outage| &outage.error)
    }

    /// The error for waiters whom no open backend will serve. A passing one is given only as an attempt fails.
    pub fn verdict(&self, has_just_failed: bool, now: Moment) -> Option<&ConnectError> {
        let outage = self.outage.as_ref()?;
        let is_final = match outage.error.is_passing() {
            true => has_just_failed && now >= outage.since + GRACE,
            false => has_just_failed || now < outage.retry_at,
        };
        is_final.then_some(&outage.error)
    }
}
