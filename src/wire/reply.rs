//! Messages from a server to a client.

use bytes::BytesMut;

use super::{Cursor, put_frame};

pub const AUTHENTICATION: u8 = b'R';
pub const BACKEND_KEY: u8 = b'K';
pub const BIND_COMPLETE: u8 = b'2';
pub const CLOSE_COMPLETE: u8 = b'3';
pub const COMMAND_COMPLETE: u8 = b'C';
pub const COPY_DATA: u8 = b'd';
pub const COPY_IN: u8 = b'G';
pub const DATA_ROW: u8 = b'D';
pub const EMPTY_QUERY: u8 = b'I';
pub const ERROR: u8 = b'E';
pub const NO_DATA: u8 = b'n';
pub const NOTICE: u8 = b'N';
pub const NOTIFICATION: u8 = b'A';
pub const PARAMETER_DESCRIPTION: u8 = b't';
pub const PARAMETER_STATUS: u8 = b'S';
pub const PARSE_COMPLETE: u8 = b'1';
pub const PORTAL_SUSPENDED: u8 = b's';
pub const READY: u8 = b'Z';
pub const ROW_DESCRIPTION: u8 = b'T';

/// The transaction status in a ReadyForQuery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[repr(u8)]
pub enum Status {
    #[default]
    Idle = b'I',
    InTransaction = b'T',
    Failed = b'E',
}

impl Status {
    #[inline]
    pub fn read(body: &[u8]) -> Status {
        match body {
            b"I" => Status::Idle,
            b"T" => Status::InTransaction,
            _ => Status::Failed,
        }
    }
}

/// The fields of an ErrorResponse or a NoticeResponse, as kind and text.
pub fn fields(body: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    body.split(|&byte| byte == 0).filter_map(|field| field.split_first().map(|(&kind, text)| (kind, text)))
}

pub fn field(body: &[u8], wanted: u8) -> Option<&[u8]> {
    fields(body).find_map(|(kind, text)| (kind == wanted).then_some(text))
}

pub fn is_fatal(error: &[u8]) -> bool {
    matches!(field(error, b'V').or_else(|| field(error, b'S')), Some(b"FATAL" | b"PANIC"))
}

/// The values of a DataRow. `None` is NULL.
pub fn columns(body: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut cursor = Cursor(body);
    (0..cursor.u16().unwrap_or(0)).map_while(move |_| cursor.value())
}

/// The values of a DataRow, with NULL as empty.
pub fn texts(body: &[u8]) -> Vec<&[u8]> {
    columns(body).map(Option::unwrap_or_default).collect()
}

/// Each column's name, type and type modifier: what PostgreSQL compares to decide that a
/// prepared statement's result has changed.
pub fn column_types(row_description: &[u8]) -> Vec<u8> {
    let mut cursor = Cursor(row_description);
    let count = cursor.u16().unwrap_or(0);
    let column = |_| Some([cursor.cstr()?, b"\0", cursor.bytes(18)?.get(6..16)?]);
    (0..count).map_while(column).flatten().flatten().copied().collect()
}

pub fn parameter(body: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut cursor = Cursor(body);
    cursor.cstr().zip(cursor.cstr())
}

#[derive(Debug, Clone, Copy)]
pub struct Notification<'a> {
    pub pid: u32,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

impl Notification<'_> {
    pub fn read(body: &[u8]) -> Option<Notification<'_>> {
        let mut cursor = Cursor(body);
        Some(Notification { pid: cursor.u32()?, channel: cursor.cstr()?, payload: cursor.cstr()? })
    }
}

pub fn put_parameter(out: &mut BytesMut, name: &[u8], value: &[u8]) {
    put_frame(out, PARAMETER_STATUS, &[name, b"\0", value, b"\0"]);
}

pub fn put_complete(out: &mut BytesMut, tag: &str) {
    put_frame(out, COMMAND_COMPLETE, &[tag.as_bytes(), b"\0"]);
}

pub fn put_ready(out: &mut BytesMut, status: Status) {
    put_frame(out, READY, &[&[status as u8]]);
}
