//! Who may log in, and how they prove it: credentials, SCRAM, and the user list, HBA and ident files.
//!
//! Nothing here touches a socket. The login flows pass message bodies in and send what comes out.

mod credential;
mod file;
mod hba;
mod ident;
mod names;
mod network;
pub mod scram;
mod tokens;
mod userlist;

pub use credential::{Credential, CredentialKind};
pub use file::FileError;
pub use hba::{Hba, Method, Rule};
pub use ident::IdentMaps;
pub use scram::{ScramError, ScramKeys};
pub use userlist::UserList;
