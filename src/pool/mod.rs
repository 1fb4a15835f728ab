//! Who gets which backend: budgets, queues, parked waiters, and the upkeep of idle backends.
//!
//! A [`Pooler`] has a [`Database`] for each name that clients ask for, and that has a [`Pool`] for each
//! server user. A [`ServerDatabase`] is one real database, which several of those may lead to.

mod backend_info;
mod budget;
mod client;
mod database;
mod dispatch;
mod events;
mod gates;
mod greeting;
mod internal_query;
mod janitor;
mod lease;
mod ledger;
mod opening;
mod plan;
#[expect(clippy::module_inception)]
mod pool;
mod pooler;
mod queue;
mod server_database;
mod upkeep;

pub use backend_info::{BackendInfo, BackendState};
pub use budget::PinPermit;
pub use client::{Client, ClientState, Grant, Order, Registered, Replication};
pub use database::{Admission, Database, User};
pub use events::{EventKind, Events, HOLD_BUCKETS, HoldTimes, LockEvent};
pub use gates::Turn;
pub use greeting::Greeting;
pub use lease::Lease;
pub use plan::{Plan, PoolConfig};
pub use pool::Pool;
pub use pooler::{CONSOLE, Pooler, Shutdown};
pub use queue::Wish;
pub use server_database::ServerDatabase;
