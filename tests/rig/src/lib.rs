//! What the black-box tests and the demo stand on: scratch PostgreSQL clusters, a runner for the
//! lockkeeper binary, and a client that controls every byte.
//!
//! Most tests start from [`Setup`]. Everything blocks, and panics when the rig itself cannot go on.
//! `PG_BIN` names the folder that holds `initdb`. `RIG_DIRECT=1` points the clients straight at
//! PostgreSQL, which shows whether a test expects what PostgreSQL really does.

mod assertions;
mod client;
mod cluster;
mod console;
mod database;
mod dice;
mod forwarder;
pub mod frontend;
mod frozen;
mod launch;
mod port;
mod process;
mod programs;
mod proxy;
mod reply;
mod scratch;
mod setup;
mod wait;

pub use client::Client;
pub use cluster::{Cluster, MD5_USER, PASSWORD, SCRAM_USER};
pub use console::{Console, Counters, Record};
pub use database::{Database, Lock};
pub use dice::{Dice, number};
pub use forwarder::Forwarder;
pub use frozen::Frozen;
pub use launch::{Exit, Launch};
pub use port::Port;
pub use process::Process;
pub use programs::{isolated, output_of, program, psql};
pub use proxy::Proxy;
pub use reply::{Message, NULL, Reply, Report};
pub use rustix::process::Signal;
pub use scratch::Scratch;
pub use setup::{Rig, Setup, is_direct};
pub use wait::{PATIENCE, eventually, eventually_eq};
