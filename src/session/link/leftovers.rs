//! What a backend remembers of its clients without being theirs. It is discarded before another could notice.

use std::time::Duration;

use crate::clock::Moment;
use crate::sql::Effects;

/// How long a backend is kept for a client that may ask for the value that a sequence has just given it.
const KEEP: Duration = Duration::from_millis(100);
/// Asking keeps it again, but no longer than this in all.
const LONGEST_KEEP: Duration = Duration::from_secs(1);

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Leftover: u8 {
        /// What `currval` and `lastval` give.
        const SEQUENCES = 1;
        /// Plans that have a value of the session or the moment in them.
        const FOLDED_PLANS = 1 << 1;
        /// Plans that are older than a temporary object, and do not find it.
        const OUTDATED_PLANS = 1 << 2;
        const PLANS = Leftover::FOLDED_PLANS.bits() | Leftover::OUTDATED_PLANS.bits();
    }
}

#[derive(Debug, Default)]
pub struct Leftovers {
    own: Leftover,
    others: Leftover,
    advanced: Moment,
}

impl Leftovers {
    #[inline]
    pub fn change_hands(&mut self) {
        self.others |= std::mem::take(&mut self.own);
    }

    #[inline]
    pub fn others(&self) -> Leftover {
        self.others
    }

    /// For a transaction that has ended. Returns until when its client may want the backend back.
    #[inline]
    pub fn note_transaction(&mut self, effects: Effects, now: Moment) -> Option<Moment> {
        if effects.contains(Effects::KEEPS_PLANS) {
            self.own |= Leftover::FOLDED_PLANS;
        }
        if effects.contains(Effects::ADVANCES_SEQUENCE) {
            self.own |= Leftover::SEQUENCES;
            self.advanced = now;
        }
        let may_ask = effects.intersects(Effects::ADVANCES_SEQUENCE | Effects::READS_SEQUENCE);
        (may_ask && self.own.contains(Leftover::SEQUENCES)).then(|| (now + KEEP).min(self.advanced + LONGEST_KEEP))
    }

    /// The present client must not meet these.
    pub fn add_others(&mut self, leftover: Leftover) {
        self.others |= leftover;
    }

    pub fn note_discarded(&mut self, discarded: Leftover) {
        self.own -= discarded;
        self.others -= discarded;
    }
}

impl Leftovers {
    /// Whether it has sequences' values of its client's own, and of others.
    pub(super) fn save(&self) -> [bool; 2] {
        [self.own, self.others].map(|leftover| leftover.contains(Leftover::SEQUENCES))
    }

    /// Any plan may be one to discard.
    pub(super) fn load(has_sequences: [bool; 2], now: Moment) -> Leftovers {
        let [own, others] = has_sequences.map(|has| if has { Leftover::SEQUENCES } else { Leftover::empty() });
        Leftovers { own, others: others | Leftover::PLANS, advanced: now }
    }
}
