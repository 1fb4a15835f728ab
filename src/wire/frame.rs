//! Message boundaries, and checked reads inside a message.

use bytes::{BufMut, BytesMut};
use pgwire::messages::Message;

use super::Report;

/// A tag byte and a four-byte length.
pub const HEADER_LEN: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub tag: u8,
    /// The size of the whole message, header included.
    pub len: usize,
}

impl Header {
    /// Reads the header at the start of `input`, once all of it is there.
    #[inline]
    pub fn peek(input: &[u8]) -> Result<Option<Header>, Report> {
        let Some(&[tag, a, b, c, d]) = input.first_chunk() else { return Ok(None) };
        match i32::from_be_bytes([a, b, c, d]) {
            declared @ 4.. => Ok(Some(Header { tag, len: declared as usize + 1 })),
            declared => Err(bad_length(tag, declared)),
        }
    }

    /// The body of the message at the start of `input`, once all of it is there.
    #[inline]
    pub fn body(self, input: &[u8]) -> Option<&[u8]> {
        input.get(HEADER_LEN..self.len)
    }

    pub fn put(self, out: &mut BytesMut) {
        let [a, b, c, d] = (self.len as u32 - 1).to_be_bytes();
        out.extend_from_slice(&[self.tag, a, b, c, d]);
    }
}

#[cold]
fn bad_length(tag: u8, declared: i32) -> Report {
    Report::protocol(format!("invalid length {declared} in a message of type \"{}\"", tag.escape_ascii()))
}

/// Appends a message whose body is `parts`, joined.
pub fn put_frame(out: &mut BytesMut, tag: u8, parts: &[&[u8]]) {
    Header { tag, len: HEADER_LEN + parts.iter().map(|part| part.len()).sum::<usize>() }.put(out);
    for part in parts {
        out.put_slice(part);
    }
}

/// Appends a `pgwire` message, or nothing if it is past the protocol's size limit.
pub fn put(out: &mut BytesMut, message: impl Message) {
    let start = out.len();
    if message.encode(out).is_err() {
        out.truncate(start);
    }
}

/// Reads the fields of a message body in order. A field that is cut short gives `None`.
#[derive(Debug, Clone)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub fn cstr(&mut self) -> Option<&'a [u8]> {
        // Most names are empty, which is not worth a vector search.
        let len = if self.0.first() == Some(&0) { 0 } else { memchr::memchr(0, self.0)? };
        self.bytes(len + 1)?.get(..len)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.bytes(2)?.try_into().ok()?))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.bytes(4)?.try_into().ok()?))
    }

    /// A value with its length in front. The inner `None` is NULL.
    pub fn value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Some(None),
            len => self.bytes(len as usize).map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_that_cannot_hold_itself_is_refused() {
        for length in [[0, 0, 0, 3], [0xff, 0xff, 0xff, 0xff]] {
            let error = Header::peek(&[b"Q".as_slice(), &length].concat()).unwrap_err();
            assert!(error.message.contains("invalid length"), "{error}");
        }
        assert_eq!(Header::peek(b"S\0\0\0\x04").unwrap(), Some(Header { tag: b'S', len: 5 }));
        assert_eq!(Header::peek(b"S\0\0\0").unwrap(), None);
    }

    #[test]
    fn fields_that_are_cut_short_give_nothing() {
        assert_eq!(Cursor(b"name").cstr(), None);
        assert_eq!(Cursor(b"\0\0\0\x05abc").value(), None);
        assert_eq!(Cursor(b"\xff\xff\xff\xff").value(), Some(None));
    }
}
