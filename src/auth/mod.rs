//! Who may log in, and how they prove it: the rules, credentials, SCRAM, and the user list, HBA and ident files.
//!
//! [`Policy::judge`] decides every login. Nothing here talks to a client or a server: the login flows
//! pass message bodies in and send what comes out.

mod credential;
mod demand;
mod file;
mod hba;
mod ident;
mod names;
mod network;
mod policy;
mod request;
pub mod scram;
mod terms;
mod tokens;
mod userlist;

pub use credential::{Credential, CredentialKind};
pub use demand::{Demand, Entry, Rights};
pub use file::FileError;
pub use hba::Hba;
pub use ident::IdentMaps;
pub use policy::{AuthQuery, CONSOLE, Policy, Role};
pub use request::{Certificate, Channel, Request};
pub use scram::{ScramError, ScramKeys};
pub use terms::PasswordMethod;
pub use userlist::UserList;

use crate::wire::{Report, sqlstate};

fn denied(message: impl Into<String>) -> Report {
    Report::fatal(sqlstate::INVALID_AUTHORIZATION, message)
}
