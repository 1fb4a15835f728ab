//! A PostgreSQL transaction pooler in which session advisory locks work.
//!
//! `docs/architecture.md` says how the modules fit together.

pub mod auth;
pub mod catalog;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod logging;
pub mod sql;
pub mod tls;
pub mod wire;
