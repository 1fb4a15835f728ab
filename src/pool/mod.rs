//! Who gets which backend: the accounts, parked waiters, and the upkeep of idle backends.
//!
//! A [`Pooler`] has a [`Database`] for each name that clients ask for, and that has a [`Pool`] for each
//! server user. A [`ServerDatabase`] is one real database, which several of those may lead to.

pub mod accounts;
mod admission;
mod backend_info;
mod catalog_refresh;
mod client;
mod database;
mod events;
mod greeting;
pub mod internal_query;
mod janitor;
mod keys;
mod lease;
mod listening;
mod login_check;
mod opening;
mod parking;
mod plan;
#[expect(clippy::module_inception)]
mod pool;
mod pooler;
mod remote;
mod route;
mod server;
mod server_database;
mod shared_check;
mod stray;
mod sweep;
mod vacancy;
mod vacating;

pub use admission::{Admission, Awaited};
pub use backend_info::{BackendInfo, BackendState};
pub use client::{Client, ClientState, Grant, Order, Registered};
pub use database::{Database, PinUsage, User};
pub use events::{EventKind, Events, HOLD_BUCKETS, HoldTimes, LockEvent};
pub use greeting::Greeting;
pub use internal_query::Loan;
pub use keys::{HIGHEST_REAL_PID, LOWEST_PID, new_key, peer_of};
pub use lease::{Clean, Lease, Permit};
pub use listening::{LentListener, Registration, SharedListener, SharedListeners};
pub use parking::Turn;
pub use plan::{Plan, PoolConfig};
pub use pool::{Pool, Wish};
pub use pooler::{IS_HANDING_OVER, Pooler, Shutdown};
pub use remote::RemoteBackend;
pub use route::{Condition, Deposal, Fence, HostReport, Placement, Route};
pub use server_database::ServerDatabase;
pub use shared_check::{LONGEST_DOUBT, Lead, Pace, Round, SharedCheck};
pub use vacancy::{Vacancy, vacate};
