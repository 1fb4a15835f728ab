//! Sockets: TCP and Unix, plain and TLS, listening and connecting.

mod address;
mod connection;
pub mod descriptors;
mod dns;
mod listener;
mod options;
mod socket;
mod splice;
mod stream;

pub use address::Address;
pub use connection::{Connection, Input};
pub use dns::Resolver;
pub use listener::{Acceptor, Listener, Listeners};
pub use socket::Socket;
pub use splice::Splicer;
pub use stream::Stream;
