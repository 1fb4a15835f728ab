//! Which of a database's hosts get its statements, and which one its locks. It depends on nothing but what the hosts
//! have said, so instances that see the same agree.

use std::time::Duration;

use super::host_state::{Condition, HostState};
use crate::backend::Status;
use crate::clock::Moment;
use crate::config::{HostTarget, SessionAttrs};

/// The locks leave a silent host for an equal only after this. By then its holders have been told, wherever they are.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Statements wait this long for a first answer from a host that could be the primary.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct Rules {
    pub host_target: HostTarget,
    pub takes_turns: bool,
    /// Zero is no limit.
    pub max_lag: Duration,
    /// Its hosts are watched before any client has come.
    pub is_eager: bool,
    /// The hosts' places in the list, from the one that locks prefer among equals.
    pub home_order: Vec<usize>,
}

/// Hosts are named by their places in the list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Choice {
    pub home: Option<usize>,
    pub serving: Vec<usize>,
    /// Primaries of an earlier timeline than another host has shown.
    pub superseded: Vec<usize>,
}

impl Rules {
    /// A host by itself is used whatever it is, and so need not be asked first.
    pub fn must_ask(&self) -> bool {
        self.home_order.len() > 1 || matches!(self.host_target, HostTarget::Only(attrs) if attrs != SessionAttrs::Any)
    }

    /// Whether it matters that a primary's sessions are read-only by default.
    pub fn heeds_read_only(&self) -> bool {
        matches!(self.host_target, HostTarget::Only(SessionAttrs::ReadWrite | SessionAttrs::ReadOnly))
    }

    pub fn lags(&self, host: &HostState) -> bool {
        let reads_only = matches!(
            self.host_target,
            HostTarget::Only(SessionAttrs::Standby | SessionAttrs::PreferStandby | SessionAttrs::ReadOnly)
        );
        let is_standby = host.status().is_some_and(|status| status.is_standby);
        reads_only && is_standby && !self.max_lag.is_zero() && host.lag().is_none_or(|lag| lag > self.max_lag)
    }

    /// `is_rejected` is for a host on which `connect_query` has failed.
    pub fn choose(&self, hosts: &[HostState], is_rejected: impl Fn(usize) -> bool, now: Moment) -> Choice {
        if !self.must_ask() {
            return Choice { home: hosts[0].status().map(|_| 0), serving: vec![0], superseded: vec![] };
        } else if hosts.iter().any(|host| matches!(host.condition(), Condition::Unknown)) {
            return Choice::default();
        }
        let is_superseded = |index: &usize| hosts.iter().any(|other| other.supersedes(&hosts[*index]));
        let superseded: Vec<usize> = (0..hosts.len()).filter(is_superseded).collect();
        let is_unseen_and_full = |host: &HostState| {
            host.status().is_none() && matches!(host.condition(), Condition::Refusing(error) if error.is_server_full())
        };
        let has_primary = hosts
            .iter()
            .any(|host| host.was_primary() || is_unseen_and_full(host) || host.is_unseen_and_silent(FIRST_ANSWER, now));
        let home = self.home(hosts, &superseded, has_primary || self.misses_primary(hosts, now), now);
        let awaits_home = home.is_some_and(|home| has_primary && hosts[home].live().is_none());
        let matching = |fits: &dyn Fn(usize, &Status) -> bool| -> Vec<usize> {
            let is_usable =
                |index: usize| !superseded.contains(&index) && !is_rejected(index) && !self.lags(&hosts[index]);
            (0..hosts.len())
                .filter(|&index| is_usable(index) && hosts[index].live().is_some_and(|status| fits(index, status)))
                .collect()
        };
        let primary = || matching(&|index, status| Some(index) == home && !status.is_standby);
        let (standbys, all) = (|| matching(&|_, status| status.is_standby), || matching(&|_, _| true));
        let or_all = |hosts: Vec<usize>| if hosts.is_empty() { all() } else { hosts };
        let mut serving = match self.host_target {
            HostTarget::PrimaryIfKnown if has_primary => primary(),
            HostTarget::PrimaryIfUp if awaits_home => vec![],
            HostTarget::PrimaryIfUp => or_all(primary()),
            HostTarget::PrimaryIfKnown | HostTarget::Only(SessionAttrs::Any) => all(),
            HostTarget::Only(SessionAttrs::Primary) => primary(),
            HostTarget::Only(SessionAttrs::ReadWrite) => {
                matching(&|index, status| Some(index) == home && !status.is_read_only)
            }
            HostTarget::Only(SessionAttrs::ReadOnly) => matching(&|_, status| status.is_read_only),
            HostTarget::Only(SessionAttrs::Standby) => standbys(),
            HostTarget::Only(SessionAttrs::PreferStandby) => or_all(standbys()),
        };
        serving.truncate(if self.takes_turns { hosts.len() } else { 1 });
        Choice { home, serving, superseded }
    }

    /// Whether the list is likely to have a primary that this instance has yet to see, and others may have seen.
    fn misses_primary(&self, hosts: &[HostState], now: Moment) -> bool {
        let may_run = |host: &HostState| {
            matches!(host.condition(), Condition::Refusing(_)) || host.is_unseen_and_silent(LONGEST_SILENCE, now)
        };
        let is_cut_off = |standby: &Status| standby.history.is_some_and(|history| history.received.is_none());
        matches!(self.host_target, HostTarget::Only(SessionAttrs::Primary | SessionAttrs::ReadWrite))
            || hosts.iter().any(|host| host.status().is_none() && may_run(host))
            || hosts.iter().any(|host| host.status().is_none())
                && hosts.iter().filter_map(HostState::live).all(is_cut_off)
    }

    fn home(&self, hosts: &[HostState], superseded: &[usize], has_primary: bool, now: Moment) -> Option<usize> {
        let candidates = self.home_order.iter().filter(|index| !superseded.contains(index)).filter_map(|&index| {
            let host = &hosts[index];
            let may_be_alive = matches!(host.condition(), Condition::Silent(since) if now < *since + LONGEST_SILENCE);
            let status = host.live().or(host.status().filter(|_| may_be_alive))?;
            (status.is_standby != has_primary).then_some((index, self.heeds_read_only() && status.is_read_only))
        });
        candidates.min_by_key(|&(_, is_read_only)| is_read_only).map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests;
