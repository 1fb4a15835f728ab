//! A PostgreSQL transaction pooler in which session advisory locks work.
//!
//! `docs/architecture.md` says how the modules fit together.

pub mod admin;
pub mod auth;
pub mod backend;
pub mod catalog;
pub mod cli;
pub mod clock;
pub mod config;
pub mod daemon;
pub mod handover;
pub mod logging;
pub mod net;
pub mod pool;
pub mod proxy;
pub mod saved;
pub mod session;
pub mod setup;
pub mod sql;
pub mod stats;
pub mod threads;
pub mod tls;
pub mod wire;
