//! A PostgreSQL transaction pooler in which session advisory locks work.

pub mod auth;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod logging;
pub mod tls;
