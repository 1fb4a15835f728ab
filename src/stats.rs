//! Counters that cost a worker no shared cache line and no locked instruction.

use std::collections::BTreeMap;
use std::ops::{Add, Index, Sub};
use std::sync::atomic::{AtomicU64, Ordering};

macro_rules! counts {
    ($($name:ident),+ $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Count {
            $($name),+
        }

        /// A new process takes the counts over by these names.
        const NAMED: &[(&str, Count)] = &[$((stringify!($name), Count::$name)),+];
    };
}

counts! {
    Assignments,
    Transactions,
    Queries,
    BytesReceived,
    BytesSent,
    TransactionMicros,
    QueryMicros,
    WaitMicros,
    ClientParses,
    ServerParses,
    Binds,
    Logins,
    Probes,
    SettingReplays,
    StatementReplays,
    Sweeps,
    Snapshots,
    Checks,
    SubscriptionMoves,
    NotificationsHeard,
    NotificationsPassed,
    SubscriptionsLost,
    Connects,
}

const COUNTS: usize = NAMED.len();

/// Only one thread may add to these. Any may read them.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Counters([AtomicU64; COUNTS]);

impl Counters {
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        let counter = &self.0[count as usize];
        counter.store(counter.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Relaxed);
    }

    pub fn add_saved(&self, saved: &BTreeMap<String, u64>) {
        for &(name, count) in NAMED {
            self.add(count, saved.get(name).copied().unwrap_or(0));
        }
    }

    pub fn read(&self) -> Totals {
        Totals(std::array::from_fn(|index| self.0[index].load(Ordering::Relaxed)))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals([u64; COUNTS]);

impl Totals {
    pub fn save(&self) -> BTreeMap<String, u64> {
        NAMED.iter().filter(|(_, count)| self[*count] > 0).map(|&(name, count)| (name.into(), self[count])).collect()
    }
}

impl Index<Count> for Totals {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl Add for Totals {
    type Output = Totals;

    fn add(self, other: Totals) -> Totals {
        Totals(std::array::from_fn(|index| self.0[index].wrapping_add(other.0[index])))
    }
}

impl Sub for Totals {
    type Output = Totals;

    fn sub(self, other: Totals) -> Totals {
        Totals(std::array::from_fn(|index| self.0[index].saturating_sub(other.0[index])))
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Totals>>(totals: I) -> Totals {
        totals.fold(Totals::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_keep_the_names_by_which_they_are_taken_over() {
        let names = "Assignments Transactions Queries BytesReceived BytesSent TransactionMicros QueryMicros WaitMicros \
            ClientParses ServerParses Binds Logins Probes SettingReplays StatementReplays Sweeps Snapshots Checks \
            SubscriptionMoves NotificationsHeard NotificationsPassed SubscriptionsLost Connects";
        for name in names.split(' ') {
            assert!(NAMED.iter().any(|(known, _)| *known == name), "{name}");
        }
    }
}
