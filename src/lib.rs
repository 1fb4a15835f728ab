//! A PostgreSQL transaction pooler in which session advisory locks work.

pub mod auth;
pub mod tls;
