//! Messages from a client to a server.

use bytes::BytesMut;

use super::{Cursor, Report, put_frame};

pub const BIND: u8 = b'B';
pub const CLOSE: u8 = b'C';
pub const COPY_DATA: u8 = b'd';
pub const COPY_DONE: u8 = b'c';
pub const COPY_FAIL: u8 = b'f';
pub const DESCRIBE: u8 = b'D';
pub const EXECUTE: u8 = b'E';
pub const FLUSH: u8 = b'H';
pub const FUNCTION_CALL: u8 = b'F';
pub const PARSE: u8 = b'P';
pub const PASSWORD: u8 = b'p';
pub const QUERY: u8 = b'Q';
pub const SYNC: u8 = b'S';
pub const TERMINATE: u8 = b'X';

/// What a Describe or a Close is about.
pub const STATEMENT: u8 = b'S';
pub const PORTAL: u8 = b'P';

/// The server keeps only this much of any name.
pub const MAX_NAME_LEN: usize = 63;

#[inline]
fn name<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    cursor.cstr().map(|name| name.get(..MAX_NAME_LEN).unwrap_or(name))
}

pub fn query_text(body: &[u8]) -> Result<&[u8], Report> {
    // The server refuses text with another NUL in it, and runs none of it.
    body.strip_suffix(b"\0").ok_or_else(|| Report::malformed("Query"))
}

pub struct Parse<'a> {
    pub name: &'a [u8],
    /// The text, a NUL and the parameter types.
    pub definition: &'a [u8],
}

impl<'a> Parse<'a> {
    /// `body` need reach only to the end of the name.
    pub fn read(body: &'a [u8]) -> Result<Self, Report> {
        let mut cursor = Cursor(body);
        let name = name(&mut cursor).ok_or_else(|| Report::malformed("Parse"))?;
        Ok(Parse { name, definition: cursor.0 })
    }

    pub fn text(&self) -> Result<&'a [u8], Report> {
        let mut cursor = Cursor(self.definition);
        let text = cursor.cstr().filter(|_| cursor.u16().is_some_and(|types| cursor.0.len() == usize::from(types) * 4));
        text.ok_or_else(|| Report::malformed("Parse"))
    }
}

pub struct Bind<'a> {
    pub portal: &'a [u8],
    pub statement: &'a [u8],
    /// Formats and values.
    pub arguments: &'a [u8],
}

/// One parameter of a Bind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter<'a> {
    Null,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl<'a> Parameter<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Parameter::Null => None,
            Parameter::Text(bytes) | Parameter::Binary(bytes) => Some(bytes),
        }
    }
}

impl<'a> Bind<'a> {
    /// `body` need reach only to the end of the two names.
    #[inline]
    pub fn read(body: &'a [u8]) -> Result<Self, Report> {
        let mut cursor = Cursor(body);
        let (portal, statement) = name(&mut cursor).zip(name(&mut cursor)).ok_or_else(|| Report::malformed("Bind"))?;
        Ok(Bind { portal, statement, arguments: cursor.0 })
    }

    /// The parameters, as far as they can be read.
    pub fn parameters(&self) -> Vec<Parameter<'a>> {
        let mut cursor = Cursor(self.arguments);
        let Some(formats) = cursor.u16().and_then(|count| cursor.bytes(usize::from(count) * 2)) else { return vec![] };
        let count = cursor.u16().unwrap_or(0);
        let read = |index| {
            let format = if formats.len() == 2 { formats.get(1) } else { formats.get(index * 2 + 1) };
            Some(match cursor.value()? {
                None => Parameter::Null,
                Some(value) if format == Some(&1) => Parameter::Binary(value),
                Some(value) => Parameter::Text(value),
            })
        };
        (0..usize::from(count)).map_while(read).collect()
    }
}

/// The kind ([`STATEMENT`] or [`PORTAL`]) and the name in a Describe or a Close.
#[inline]
pub fn target(body: &[u8]) -> Result<(u8, &[u8]), Report> {
    let mut cursor = Cursor(body);
    let target = cursor.u8().filter(|kind| matches!(*kind, STATEMENT | PORTAL)).zip(name(&mut cursor));
    target.filter(|_| cursor.0.is_empty()).ok_or_else(|| Report::malformed("Describe or Close"))
}

pub fn executed_portal(body: &[u8]) -> Result<&[u8], Report> {
    name(&mut Cursor(body)).ok_or_else(|| Report::malformed("Execute"))
}

pub fn put_query(out: &mut BytesMut, sql: &[u8]) {
    put_frame(out, QUERY, &[sql, b"\0"]);
}

/// `types` is a count and that many OIDs.
pub fn put_parse(out: &mut BytesMut, name: &[u8], text: &[u8], types: &[u8]) {
    put_frame(out, PARSE, &[name, b"\0", text, b"\0", types]);
}

pub const NO_TYPES: &[u8] = &[0, 0];

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

/// A Bind with text parameters and text results.
pub fn put_bind(out: &mut BytesMut, portal: &[u8], statement: &[u8], parameters: &[&[u8]]) {
    put_bind_in(out, portal, statement, Format::Text, parameters);
}

/// As [`put_bind`], with all the parameters in `format`.
pub fn put_bind_in(
    out: &mut BytesMut,
    portal: &[u8],
    statement: &[u8],
    format: Format,
    parameters: &[impl AsRef<[u8]>],
) {
    let mut values = [1, format as u16, parameters.len() as u16].map(u16::to_be_bytes).concat();
    for parameter in parameters {
        values.extend((parameter.as_ref().len() as u32).to_be_bytes());
        values.extend(parameter.as_ref());
    }
    put_frame(out, BIND, &[portal, b"\0", statement, b"\0", &values, b"\0\0"]);
}

/// Parse, Bind and Execute of the unnamed statement.
pub fn put_unnamed(out: &mut BytesMut, sql: &str, format: Format, parameters: &[impl AsRef<[u8]>]) {
    put_parse(out, b"", sql.as_bytes(), NO_TYPES);
    put_bind_in(out, b"", b"", format, parameters);
    put_execute(out, b"");
}

pub fn put_execute(out: &mut BytesMut, portal: &[u8]) {
    put_frame(out, EXECUTE, &[portal, b"\0\0\0\0\0"]);
}

/// A Describe or a Close.
pub fn put_target(out: &mut BytesMut, tag: u8, kind: u8, name: &[u8]) {
    put_frame(out, tag, &[&[kind], name, b"\0"]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_format_code_applies_to_every_parameter() {
        let bind = Bind::read(b"\0s\0\0\x01\0\x01\0\x02\0\0\0\x01a\xff\xff\xff\xff\0\0").unwrap();
        assert_eq!(bind.statement, b"s");
        assert_eq!(bind.parameters(), [Parameter::Binary(b"a"), Parameter::Null]);
    }

    #[test]
    fn a_parse_with_missing_types_is_malformed() {
        assert!(Parse::read(b"s\0select $1\0\0\x01").unwrap().text().is_err());
        assert_eq!(Parse::read(b"s\0select 1\0\0\0").unwrap().text().unwrap(), b"select 1");
    }
}
