//! Real drivers, unmodified, through lockkeeper with SCRAM, while other traffic shuffles a small pool.
//!
//! Run it with `scripts/test-clients`, which installs the drivers. The programs in the folders act, and
//! these tests judge them by the server's own `pg_locks`. `RIG_DIRECT=1` leaves the proxy out.

mod fleets;
mod holders;
mod migrators;
mod mistakes;
mod program;
mod routines;
mod sequences;
mod stage;
mod traffic;
