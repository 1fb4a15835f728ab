//! PostgreSQL's wire protocol: bytes in, bytes out, no I/O.
//!
//! Relayed messages are read in place and stay bytes, since a client's encoding need not be UTF-8.
//! Messages that the proxy composes from text are encoded by `pgwire`.

mod codec;
mod frame;
mod output;
pub mod reply;
mod report;
pub mod request;
pub mod startup;

pub use codec::{CodecError, Frame, Frames, StartupPackets};
pub use frame::{Cursor, HEADER_LEN, Header, put, put_frame};
pub use output::Output;
pub use report::{Report, Severity, sqlstate};
