//! How much of each kind of client message the proxy reads before it acts.

use super::prepared::MAX_CARRIED_LEN;
use super::{Policy, Session};
use crate::sql::Analyzer;
use crate::wire::request::*;
use crate::wire::{HEADER_LEN, Header, Report};

/// A longer message is streamed once this much of it is there.
const MAX_WHOLE_LEN: usize = 64 << 10;
/// The same for a Query that would have to be rewritten, if it reset one of its client's start-up values.
pub const MAX_REWRITTEN_LEN: usize = 16 << 20;

/// A message that has been sent in part.
#[derive(Debug)]
pub struct Streamed {
    pub left: usize,
    pub is_wanted: bool,
    /// For a Query: its analysis so far, and the snapshot's version when that began.
    pub analysis: Option<(Analyzer, u64)>,
}

/// A message, or as much of its start as the proxy reads.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub header: Header,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The next message in `input`, once enough of it is there.
    #[inline]
    pub fn read(input: &'a [u8], session: &Session, policy: &Policy) -> Result<Option<Message<'a>>, Report> {
        let Some(header) = Header::peek(input)? else { return Ok(None) };
        let whole_up_to = match header.tag {
            _ if header.len > policy.max_packet_size => {
                return Err(too_long(header, "max_packet_size", policy.max_packet_size));
            }
            PARSE => MAX_CARRIED_LEN,
            QUERY if header.len > MAX_WHOLE_LEN && session.may_need_own_startup() => MAX_REWRITTEN_LEN,
            QUERY | BIND | FUNCTION_CALL => MAX_WHOLE_LEN,
            COPY_DATA | COPY_FAIL => HEADER_LEN,
            DESCRIBE | EXECUTE | CLOSE if header.len <= MAX_WHOLE_LEN => MAX_WHOLE_LEN,
            SYNC | FLUSH | COPY_DONE | TERMINATE if header.len == HEADER_LEN => HEADER_LEN,
            DESCRIBE | EXECUTE | CLOSE => return Err(too_long(header, "the limit for its type", MAX_WHOLE_LEN)),
            SYNC | FLUSH | COPY_DONE | TERMINATE => return Err(too_long(header, "the limit for its type", HEADER_LEN)),
            tag => return Err(Report::protocol(format!("invalid frontend message type {tag}"))),
        };
        let len = if header.len <= whole_up_to { header.len } else { whole_up_to.min(MAX_WHOLE_LEN) };
        Ok(input.get(HEADER_LEN..len).map(|body| Message { header, body }))
    }

    #[inline]
    pub fn is_whole(&self) -> bool {
        self.len() == self.header.len
    }

    /// How much of the input this is.
    #[inline]
    pub fn len(&self) -> usize {
        HEADER_LEN + self.body.len()
    }
}

/// Whether the extended messages at the start of `input` run one portal and no more, up to their Sync.
pub fn runs_alone(mut input: &[u8], ends: impl Fn(u8) -> bool) -> bool {
    let mut has_run = false;
    while let Ok(Some(Header { tag, len })) = Header::peek(input) {
        match tag {
            EXECUTE if !has_run => has_run = true,
            PARSE | BIND if !has_run => {}
            DESCRIBE | CLOSE => {}
            _ => return has_run && ends(tag),
        }
        input = input.get(len..).unwrap_or_default();
    }
    false
}

#[cold]
fn too_long(header: Header, limit_name: &str, limit: usize) -> Report {
    let Header { tag, len } = header;
    Report::protocol(format!(
        "a message of type \"{}\" has {len} bytes, over {limit_name} ({limit})",
        tag.escape_ascii()
    ))
}
