//! One line of the ledger: a server connection, or a wait for a permit.

use std::ops::Index;

use super::ledger::{Caps, Place, PoolId};
use crate::clock::Moment;
use crate::session::PinKind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// A wait that takes up nothing.
    Queued,
    /// A wait for a pin permit by a client that keeps a backend meanwhile.
    Stalled,
    /// A pin permit is kept for it until then.
    Reserved(Moment),
    /// The server may not have it yet.
    Dialing,
    /// The server has it, and it is not ready for a client.
    Starting,
    Open,
    /// It counts until the server has let go of it.
    Closing,
}

/// What a connection counts against, besides the caps on all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Charge {
    Pool,
    /// `max_pinned_connections`: it is pinned, or a spare.
    Budget,
    Own(OwnUse),
}

/// Why the proxy has a connection for itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnUse {
    /// There is at most one of these for each database.
    Query,
    Listening,
}

#[derive(Debug, Clone, Copy)]
pub struct PinPermit {
    pub kind: PinKind,
    pub place: Place,
    /// The backend is pinned or blocked on a lock by now.
    pub is_used: bool,
}

#[derive(Debug)]
pub struct Entry {
    pub pool: PoolId,
    pub caps: Caps,
    pub stage: Stage,
    pub charge: Charge,
    pub pin: Option<PinPermit>,
}

#[derive(Debug, Clone, Copy)]
pub enum Count {
    Connections,
    /// Those that a count by the server may have missed.
    Dialing,
    /// Dialing or starting.
    Opening,
    Closing,
    Pooled,
    /// Pooled, and kept from ordinary transactions by a pin or by the wait for one.
    Stuck,
    Outside,
    /// For a query of the proxy's.
    Own,
    Listening,
    Pinned,
    Permits,
    StatePermits,
    Budgeted,
    BudgetedState,
    Reserved,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally([usize; Count::Reserved as usize + 1]);

impl Entry {
    pub fn tally(&self) -> Tally {
        let is_connection = matches!(self.stage, Stage::Dialing | Stage::Starting | Stage::Open | Stage::Closing);
        let is_charged = |charge| is_connection && self.charge == charge;
        let is_pinned = self.pin.is_some_and(|pin| pin.is_used);
        let is_state = self.pin.is_some_and(|pin| pin.kind.may_be_state());
        let is_budgeted = self.pin.is_some_and(|pin| pin.place == Place::Budget);
        let mut tally = Tally::default();
        for (count, applies) in [
            (Count::Connections, is_connection),
            (Count::Dialing, self.stage == Stage::Dialing || is_charged(Charge::Own(OwnUse::Query))),
            (Count::Opening, matches!(self.stage, Stage::Dialing | Stage::Starting)),
            (Count::Closing, self.stage == Stage::Closing),
            (Count::Pooled, is_charged(Charge::Pool)),
            (Count::Stuck, self.stage == Stage::Stalled || is_pinned && self.charge == Charge::Pool),
            (Count::Outside, is_charged(Charge::Budget)),
            (Count::Own, is_charged(Charge::Own(OwnUse::Query))),
            (Count::Listening, is_charged(Charge::Own(OwnUse::Listening))),
            (Count::Pinned, is_pinned),
            (Count::Permits, self.pin.is_some()),
            (Count::StatePermits, is_state),
            (Count::Budgeted, is_budgeted),
            (Count::BudgetedState, is_budgeted && is_state),
            (Count::Reserved, matches!(self.stage, Stage::Reserved(_))),
        ] {
            tally.0[count as usize] = applies.into();
        }
        tally
    }
}

impl Tally {
    pub(super) fn replace(&mut self, before: Tally, after: Tally) {
        self.0 = std::array::from_fn(|index| self.0[index] + after.0[index] - before.0[index]);
    }

    /// How many of these backends will come back to their pools by themselves.
    pub fn unstuck(&self) -> usize {
        self[Count::Pooled].saturating_sub(self[Count::Stuck])
    }

    pub fn is_jammed(&self) -> bool {
        self.unstuck() == 0
    }
}

impl Index<Count> for Tally {
    type Output = usize;

    fn index(&self, count: Count) -> &usize {
        &self.0[count as usize]
    }
}
