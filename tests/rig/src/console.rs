//! A connection to lockkeeper's console.

use std::collections::BTreeMap;
use std::ops::Sub;

use crate::{Client, Message};

/// A row, by column name.
pub type Record = BTreeMap<String, String>;

pub struct Console(pub Client);

/// The work that the proxy did on its own account, from `SHOW COUNTERS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub probes: u64,
    pub setting_replays: u64,
    pub statement_replays: u64,
    pub sweeps: u64,
    pub snapshots: u64,
    pub connects: u64,
    pub subscription_moves: u64,
}

impl Console {
    /// Runs `SHOW what`.
    #[track_caller]
    pub fn show(&mut self, what: &str) -> Vec<Record> {
        let reply = self.0.run(format!("SHOW {what}"));
        let names: Vec<_> = reply.of_kind(b"T").flat_map(Message::columns).map(|(name, _)| name).collect();
        reply.rows().into_iter().map(|row| names.iter().cloned().zip(row).collect()).collect()
    }

    pub fn counters(&mut self) -> Counters {
        let rows = self.show("COUNTERS");
        Counters::from_fn(|name, _| {
            let row = rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no counter {name}"));
            row["value"].parse().expect("a count")
        })
    }
}

impl Counters {
    fn from_fn(value: impl Fn(&str, fn(&Counters) -> u64) -> u64) -> Counters {
        Counters {
            probes: value("probes", |c| c.probes),
            setting_replays: value("setting_replays", |c| c.setting_replays),
            statement_replays: value("statement_replays", |c| c.statement_replays),
            sweeps: value("sweeps", |c| c.sweeps),
            snapshots: value("snapshots", |c| c.snapshots),
            connects: value("connects", |c| c.connects),
            subscription_moves: value("subscription_moves", |c| c.subscription_moves),
        }
    }
}

impl Sub for Counters {
    type Output = Counters;

    fn sub(self, earlier: Counters) -> Counters {
        Counters::from_fn(|_, field| field(&self) - field(&earlier))
    }
}
