//! The messages that a client sends, as bytes to join, cut or spoil.

/// Protocol 3.0.
pub const VERSION: u32 = 3 << 16;

pub fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&header(kind, body.len() as u32 + 4), body].concat()
}

/// A header that declares any length at all.
pub fn header(kind: u8, length: u32) -> Vec<u8> {
    [&[kind][..], &length.to_be_bytes()].concat()
}

/// A packet with no kind byte, as sent before login.
pub fn packet(code: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat()
}

pub fn startup(parameters: &[(&str, &str)]) -> Vec<u8> {
    let pairs = parameters.iter().flat_map(|(name, value)| [text(name), text(value)].concat());
    packet(VERSION, &pairs.chain([0]).collect::<Vec<_>>())
}

pub fn ssl_request() -> Vec<u8> {
    packet(80_877_103, b"")
}

pub fn gss_request() -> Vec<u8> {
    packet(80_877_104, b"")
}

/// In the clear.
pub fn password(password: &str) -> Vec<u8> {
    message(b'p', &text(password))
}

pub fn cancel_request(key: &[u8]) -> Vec<u8> {
    packet(80_877_102, key)
}

pub fn query(sql: impl AsRef<[u8]>) -> Vec<u8> {
    message(b'Q', &text(sql))
}

pub fn parse(name: &str, sql: impl AsRef<[u8]>) -> Vec<u8> {
    parse_typed(name, sql, &[])
}

pub fn parse_typed(name: &str, sql: impl AsRef<[u8]>, types: &[u32]) -> Vec<u8> {
    let oids = types.iter().flat_map(|oid| oid.to_be_bytes()).collect();
    message(b'P', &[text(name), text(sql), count(types.len()), oids].concat())
}

/// Binds text values to the unnamed portal.
pub fn bind(statement: &str, values: &[&str]) -> Vec<u8> {
    let values: Vec<_> = values.iter().map(|value| Some(value.as_bytes())).collect();
    bind_portal("", statement, &values, Format::Text)
}

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Text,
    Binary,
}

/// `format` is that of both the values and the result.
pub fn bind_portal(portal: &str, statement: &str, values: &[Option<&[u8]>], format: Format) -> Vec<u8> {
    let formats = [count(1), count(format as usize)].concat();
    message(b'B', &[text(portal), text(statement), formats.clone(), value_list(values), formats].concat())
}

/// Runs the unnamed portal to its end.
pub fn execute() -> Vec<u8> {
    execute_portal("", 0)
}

pub fn execute_portal(portal: &str, row_limit: u32) -> Vec<u8> {
    message(b'E', &[text(portal), row_limit.to_be_bytes().to_vec()].concat())
}

/// Bind and Execute.
pub fn call(statement: &str, values: &[&str]) -> Vec<u8> {
    [bind(statement, values), execute()].concat()
}

/// Parse, Bind and Execute of the unnamed statement.
pub fn unnamed(sql: impl AsRef<[u8]>, values: &[&str]) -> Vec<u8> {
    [parse("", sql), call("", values)].concat()
}

pub fn describe_statement(name: &str) -> Vec<u8> {
    message(b'D', &text(format!("S{name}")))
}

pub fn describe_portal(name: &str) -> Vec<u8> {
    message(b'D', &text(format!("P{name}")))
}

pub fn close_statement(name: &str) -> Vec<u8> {
    message(b'C', &text(format!("S{name}")))
}

pub fn close_portal(name: &str) -> Vec<u8> {
    message(b'C', &text(format!("P{name}")))
}

/// A FunctionCall with text arguments and a text result.
pub fn function_call(oid: u32, arguments: &[&str]) -> Vec<u8> {
    let values: Vec<_> = arguments.iter().map(|value| Some(value.as_bytes())).collect();
    message(b'F', &[oid.to_be_bytes().to_vec(), count(0), value_list(&values), count(0)].concat())
}

pub fn sync() -> Vec<u8> {
    message(b'S', &[])
}

pub fn flush() -> Vec<u8> {
    message(b'H', &[])
}

pub fn copy_data(data: impl AsRef<[u8]>) -> Vec<u8> {
    message(b'd', data.as_ref())
}

pub fn copy_done() -> Vec<u8> {
    message(b'c', &[])
}

pub fn copy_fail(reason: &str) -> Vec<u8> {
    message(b'f', &text(reason))
}

pub fn terminate() -> Vec<u8> {
    message(b'X', &[])
}

fn text(text: impl AsRef<[u8]>) -> Vec<u8> {
    [text.as_ref(), &[0]].concat()
}

fn count(n: usize) -> Vec<u8> {
    (n as u16).to_be_bytes().to_vec()
}

fn value_list(values: &[Option<&[u8]>]) -> Vec<u8> {
    let mut list = count(values.len());
    for value in values {
        list.extend(value.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        list.extend_from_slice(value.unwrap_or_default());
    }
    list
}
