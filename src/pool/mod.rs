//! Who gets which backend: budgets, queues, parked waiters, and the upkeep of idle backends.
//!
//! A [`Pooler`] has a [`Database`] for each name that clients ask for, and that has a [`Pool`] for each
//! server user. A [`Site`] is one real database, which several of those may lead to.

mod aside;
mod budget;
mod client;
mod database;
mod events;
mod gates;
mod greeting;
mod janitor;
mod lease;
mod ledger;
mod member;
mod opening;
mod plan;
mod pooler;
mod queue;
mod sharing;
mod site;
mod supply;
mod upkeep;

pub use budget::Room;
pub use client::{Client, ClientState, Grant, Order, Registered, Replication};
pub use database::{Admission, Database, User};
pub use events::{EventKind, Events, HOLD_BUCKETS, HoldTimes, LockEvent};
pub use gates::Turn;
pub use greeting::Greeting;
pub use lease::Lease;
pub use member::{Member, MemberState};
pub use plan::{Plan, Terms};
pub use pooler::{CONSOLE, Pooler, Shutdown};
pub use queue::Wish;
pub use sharing::Pool;
pub use site::Site;
