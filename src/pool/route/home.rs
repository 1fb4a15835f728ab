//! The server that has a database's advisory locks, and what a change of it means.

use crate::backend::Status;
use crate::config::HostName;
use crate::pool::BackendInfo;
use crate::saved;

#[derive(Debug, Clone)]
pub struct Home {
    pub host: HostName,
    pub dbname: String,
    pub status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The same server has been started again. Every holder lost its connection then.
    Restart,
    /// The operator has named another, and tells each instance when it is time.
    Reload,
    /// Another primary has taken over.
    Failover,
    /// The old one, a standby or an unrelated primary, may go on serving.
    ToPeer,
}

impl Change {
    /// Whether the old server is given up altogether, and not only as the home of the locks.
    pub fn abandons_server(self) -> bool {
        matches!(self, Change::Restart | Change::Failover)
    }
}

impl Home {
    pub fn save(&self) -> saved::Home {
        let host = (self.host.host.clone(), self.host.port);
        saved::Home { host, dbname: self.dbname.clone(), status: self.status.save() }
    }

    pub fn load(saved: &saved::Home) -> Home {
        let (host, port) = saved.host.clone();
        Home { host: HostName { host, port }, dbname: saved.dbname.clone(), status: Status::load(&saved.status) }
    }

    pub fn has(&self, info: &BackendInfo) -> bool {
        info.is_on(&self.status.identity) && info.dbname == self.dbname
    }

    /// `None` if `new` is the same, by whatever name. `is_listed` says whether this one's host still is.
    pub fn change_to(&self, new: &Home, is_listed: bool) -> Option<Change> {
        let (old, next) = (&self.status, &new.status);
        let is_same_cluster = old.history.zip(next.history).is_none_or(|(old, new)| old.system == new.system);
        let is_same_line = is_same_cluster && old.timeline() == next.timeline() && old.is_standby == next.is_standby;
        let is_same_host = self.host == new.host;
        if old.identity == next.identity && self.dbname == new.dbname {
            None
        } else if !is_listed || self.dbname != new.dbname {
            Some(Change::Reload)
        } else if is_same_host && is_same_line && old.history.is_some() && !next.is_forwarded {
            Some(Change::Restart)
        } else if old.is_standby || !is_same_cluster && !is_same_host {
            Some(Change::ToPeer)
        } else {
            Some(Change::Failover)
        }
    }

    pub fn describe(&self, change: Change, new: &Home) -> String {
        let name = |home: &Home| match home.status.timeline() {
            Some(timeline) => format!("{} (timeline {timeline})", home.host),
            None => home.host.to_string(),
        };
        match change {
            Change::Restart => format!("{} has been restarted", name(new)),
            Change::Reload if self.dbname != new.dbname => {
                format!("a reload has moved it from {} on {} to {} on {}", self.dbname, self.host, new.dbname, new.host)
            }
            Change::Reload => format!("a reload has moved it from {} to {}", name(self), name(new)),
            Change::Failover | Change::ToPeer => {
                format!("another server, at {}, has taken over from {}", name(new), name(self))
            }
        }
    }
}
