//! Handshakes in memory, with certificates that the `openssl` program makes as its users would.

mod pki;
mod settings;
mod trust;
