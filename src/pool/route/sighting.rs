//! What is known about one host. It reads no clock and asks nobody.

use std::time::Duration;

use crate::backend::{ConnectError, Endpoint, Status};
use crate::clock::Moment;

/// A host whose server changes this often in `CHANGES_WITHIN` spreads its connections over several.
const CHANGES_OF_A_BALANCER: usize = 4;
const CHANGES_WITHIN: Duration = Duration::from_secs(60);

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
pub struct Sighting {
    condition: Condition,
    /// The last answer, and where it came from.
    last: Option<(Endpoint, Status)>,
    was_primary: bool,
    is_balancer: bool,
    changes: Vec<Moment>,
    lag: Option<Duration>,
    /// When a standby was last seen to have replayed all that there was.
    caught_up: Option<Moment>,
}

impl Sighting {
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

    pub fn was_primary(&self) -> bool {
        self.was_primary
    }

    /// Whether it leads to other servers too, beside the one of its status.
    pub fn is_balancer(&self) -> bool {
        self.is_balancer
    }

    /// For a standby. `None` is unknown.
    pub fn lag(&self) -> Option<Duration> {
        self.lag
    }

    pub fn note_failure(&mut self, error: ConnectError, now: Moment) {
        self.condition = match (&error, &self.condition) {
            (ConnectError::Timeout, Condition::Silent(_)) => return,
            (ConnectError::Timeout, _) => Condition::Silent(now),
            _ if error.is_passing() && !error.is_server_full() => Condition::Down(error),
            _ => Condition::Refusing(error),
        };
    }

    /// Takes an answer. `is_former_in_use` says whether the server of the last one still has backends, and
    /// `primary_position` how far a primary of its cluster has written.
    pub fn note_answer(
        &mut self,
        endpoint: Endpoint,
        status: Status,
        is_former_in_use: bool,
        primary_position: Option<u64>,
        now: Moment,
    ) {
        let has_answered = self.live().is_some();
        self.condition = Condition::Up;
        if let Some(former) = self.status().filter(|former| former.identity != status.identity) {
            let are_standbys = former.is_standby && status.is_standby;
            let is_promotion = !status.is_standby && (former.is_standby || status.is_later_than(former));
            let is_outdated = !former.is_standby && former.is_later_than(&status);
            let is_beside = is_former_in_use && has_answered;
            self.changes.retain(|change| now < *change + CHANGES_WITHIN);
            let changes_often = self.changes.len() >= CHANGES_OF_A_BALANCER;
            self.is_balancer = is_beside && !is_promotion && (are_standbys || changes_often || self.is_balancer);
            if self.is_balancer || is_beside && is_outdated {
                return;
            }
            self.changes.extend(is_beside.then_some(now));
            self.caught_up = None;
        }
        self.was_primary |= !status.is_standby;
        self.lag = self.measure_lag(&status, primary_position, now);
        self.last = Some((endpoint, status));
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
