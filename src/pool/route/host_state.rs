//! What is known about one host. It reads no clock and asks nobody.

use std::time::Duration;

use crate::backend::{ConnectError, Endpoint, Status};
use crate::clock::Moment;
use crate::saved;

/// A host that leads back to a server this soon after it left it spreads its connections over several.
const RETURN_WITHIN: Duration = Duration::from_secs(60);
/// Such a host has lost a server once this many logins in a row have met others.
const MISSES_OF_A_LOST_SERVER: u32 = 16;

#[derive(Debug, Clone, Default)]
pub enum Condition {
    #[default]
    Unknown,
    Up,
    /// It answers, and turns the login away.
    Refusing(ConnectError),
    /// It has not answered since then, and may be alive.
    Silent(Moment),
    Down(ConnectError),
}

#[derive(Debug, Clone, Default)]
pub struct HostState {
    condition: Condition,
    /// The last answer, and where it came from.
    last: Option<(Endpoint, Status)>,
    was_primary: bool,
    /// When it was seen to turn from a standby into the primary that it is.
    promoted: Option<Moment>,
    is_balancer: bool,
    /// The logins in a row that have met another server than that of `last`.
    misses: u32,
    /// The servers that it has lately led to, and until when.
    left: Vec<(Vec<u8>, Moment)>,
    lag: Option<Duration>,
    /// When a standby was last seen to have replayed all that there was.
    caught_up: Option<Moment>,
}

/// What a connection to a host has said.
pub struct Answer {
    pub endpoint: Endpoint,
    pub status: Status,
    /// Only a new connection shows where the host leads now.
    pub is_login: bool,
}

/// What another server behind a host is to the known one.
enum Newcomer {
    Successor,
    /// Both are in service.
    Peer,
    /// A primary from before a promotion.
    Outdated,
}

impl HostState {
    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    pub fn status(&self) -> Option<&Status> {
        self.last.as_ref().map(|(_, status)| status)
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.last.as_ref().map(|(endpoint, _)| endpoint)
    }

    /// Its status, if it answers.
    pub fn live(&self) -> Option<&Status> {
        self.status().filter(|_| matches!(self.condition, Condition::Up | Condition::Refusing(_)))
    }

    /// Whether it has never answered, and has been silent for less than `patience`.
    pub fn is_unseen_and_silent(&self, patience: Duration, now: Moment) -> bool {
        self.last.is_none() && matches!(self.condition, Condition::Silent(since) if now < since + patience)
    }

    pub fn was_primary(&self) -> bool {
        self.was_primary
    }

    /// Whether it is a primary that has gone on from a promotion which `other` knows nothing of. Where a server hides
    /// its timeline, only the promotions that have been seen can tell.
    pub fn supersedes(&self, other: &HostState) -> bool {
        match self.status().zip(other.status()).filter(|(_, other)| !other.is_standby) {
            Some((own, other)) if own.history.is_some() && other.history.is_some() => own.is_later_than(other),
            Some((own, theirs)) => own.identity != theirs.identity && self.promoted > other.promoted,
            None => false,
        }
    }

    /// Whether it leads to other servers too, beside the one of its status.
    pub fn is_balancer(&self) -> bool {
        self.is_balancer
    }

    /// For a standby. `None` is unknown.
    pub fn lag(&self) -> Option<Duration> {
        self.lag
    }

    pub fn save(&self) -> Option<saved::Host> {
        let (endpoint, status) = self.last.as_ref()?;
        let (was_primary, promoted) = (self.was_primary, self.promoted);
        Some(saved::Host { endpoint: endpoint.save(), status: status.save(), was_primary, promoted })
    }

    /// It must answer again before it is chosen.
    pub fn load(saved: &saved::Host) -> HostState {
        let last = Some((Endpoint::load(&saved.endpoint), Status::load(&saved.status)));
        HostState { last, was_primary: saved.was_primary, promoted: saved.promoted, ..HostState::default() }
    }

    /// Nobody asks it any more, so it must answer again before it is chosen.
    pub fn note_unwatched(&mut self) {
        self.condition = Condition::Unknown;
        self.is_balancer = false;
    }

    pub fn note_failure(&mut self, error: ConnectError, now: Moment) {
        self.condition = match (&error, &self.condition) {
            (ConnectError::Timeout, Condition::Silent(_)) => return,
            (ConnectError::Timeout, _) => Condition::Silent(now),
            _ if error.is_passing() && !error.is_server_full() => Condition::Down(error),
            _ => Condition::Refusing(error),
        };
    }

    /// `is_former_in_use` says whether the server of the last answer still has backends, and `primary_position` how
    /// far a primary of its cluster has written.
    pub fn note_answer(&mut self, answer: Answer, is_former_in_use: bool, primary_position: Option<u64>, now: Moment) {
        let newcomer = self.newcomer(&answer, is_former_in_use, now);
        self.condition = Condition::Up;
        match newcomer {
            None if answer.is_login => self.misses = 0,
            None => {}
            Some(Newcomer::Successor) if answer.is_login => {
                self.left.retain(|(_, until)| now < *until + RETURN_WITHIN);
                self.left.extend(self.status().map(|former| (former.identity.clone(), now)));
                self.is_balancer = false;
                self.misses = 0;
                self.caught_up = None;
            }
            Some(Newcomer::Peer) if answer.is_login => {
                self.is_balancer = true;
                self.misses += 1;
                return;
            }
            Some(_) => return,
        }
        let Answer { endpoint, status, .. } = answer;
        if self.status().is_some_and(|former| former.is_standby) {
            self.promoted = (!status.is_standby).then_some(now);
        } else if status.is_standby {
            self.promoted = None;
        }
        self.was_primary |= !status.is_standby;
        self.lag = self.measure_lag(&status, primary_position, now);
        self.last = Some((endpoint, status));
    }

    /// `None` if the answer is the known server's, or the first.
    fn newcomer(&self, answer: &Answer, is_former_in_use: bool, now: Moment) -> Option<Newcomer> {
        let new = &answer.status;
        let (endpoint, former) = self.last.as_ref().filter(|(_, former)| former.identity != new.identity)?;
        let is_in_its_place = !new.is_forwarded && *endpoint == answer.endpoint;
        let may_both_run = is_former_in_use && self.live().is_some() && !is_in_its_place;
        let has_returned = self.left.iter().any(|(left, until)| *left == new.identity && now < *until + RETURN_WITHIN);
        let is_promotion = !new.is_standby && (former.is_standby || new.is_later_than(former));
        Some(if is_promotion {
            Newcomer::Successor
        } else if may_both_run && !new.is_standby && former.is_later_than(new) {
            Newcomer::Outdated
        } else if self.misses >= MISSES_OF_A_LOST_SERVER {
            Newcomer::Successor
        } else if self.is_balancer || may_both_run && (new.is_standby || has_returned) {
            Newcomer::Peer
        } else {
            Newcomer::Successor
        })
    }

    /// The age of its last commit alone would make a standby of an idle primary look ever later.
    fn measure_lag(&mut self, status: &Status, primary_position: Option<u64>, now: Moment) -> Option<Duration> {
        let history = status.history.filter(|_| status.is_standby)?;
        if history.received.max(primary_position).is_some_and(|newest| history.position >= newest) {
            self.caught_up = Some(now);
        }
        self.caught_up.map(|moment| now.since(moment)).into_iter().chain(history.replay_age).min()
    }
}
