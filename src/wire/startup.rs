//! The first packet of a connection. It has a length and no tag.

use bytes::{BufMut, BytesMut};

use super::{Cursor, Report, sqlstate};

/// PostgreSQL's own limit.
pub const MAX_LEN: usize = 10_000;
/// A TLS handshake opens with this byte, and no packet of an allowed length does.
pub const TLS_HANDSHAKE: u8 = 0x16;

const CANCEL: u32 = 80877102;
const SSL: u32 = 80877103;
const GSS: u32 = 80877104;
pub const PROTOCOL_3_0: u32 = 3 << 16;

const INVALID_PARAMETER_VALUE: &str = "22023";
const UNDEFINED_OBJECT: &str = "42704";

#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Ssl,
    Gss,
    Cancel { pid: u32, secret: &'a [u8] },
    Login { minor_version: u16, parameters: Parameters<'a> },
}

/// The name and value pairs of a login packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parameters<'a>(pub &'a [u8]);

impl<'a> Parameters<'a> {
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut cursor = Cursor(self.0);
        std::iter::from_fn(move || cursor.cstr().filter(|name| !name.is_empty()).zip(cursor.cstr()))
    }

    fn is_well_formed(self) -> bool {
        let len: usize = self.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
        self.0.get(len..) == Some(b"\0")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replication {
    Logical,
    Physical,
}

impl Replication {
    /// The parameter that asks a server for it.
    pub fn parameter(self) -> (&'static [u8], &'static [u8]) {
        match self {
            Replication::Logical => (b"replication", b"database"),
            Replication::Physical => (b"replication", b"true"),
        }
    }
}

/// A login packet as PostgreSQL reads it: these names are case-sensitive, and the last value counts.
#[derive(Debug, Default)]
pub struct Login<'a> {
    pub user: &'a [u8],
    pub database: &'a [u8],
    pub options: &'a [u8],
    pub replication: Option<Replication>,
    pub settings: Vec<(&'a [u8], &'a [u8])>,
    pub extensions: Vec<String>,
}

impl<'a> Login<'a> {
    pub fn read(parameters: Parameters<'a>) -> Result<Login<'a>, Report> {
        let (mut login, mut kind) = (Login::default(), Replication::Physical);
        for (name, value) in parameters.iter() {
            match name {
                b"user" => login.user = value,
                b"database" => login.database = value,
                b"options" => login.options = value,
                // A later `true` leaves it logical.
                b"replication" if value == b"database" => {
                    kind = Replication::Logical;
                    login.replication = Some(kind);
                }
                b"replication" => login.replication = is_replication(value)?.then_some(kind),
                _ if name.starts_with(b"_pq_.") => login.extensions.push(String::from_utf8_lossy(name).into_owned()),
                _ => login.settings.push((name, value)),
            }
        }
        Ok(login)
    }
}

/// PostgreSQL's booleans: in any case, and any prefix that is unique.
fn is_replication(value: &[u8]) -> Result<bool, Report> {
    let words = [("true", true), ("yes", true), ("on", true), ("1", true)].into_iter();
    let words = words.chain([("false", false), ("no", false), ("off", false), ("0", false)]);
    let prefix = value.to_ascii_lowercase();
    let mut meanings = words.filter(|(word, _)| word.as_bytes().starts_with(&prefix));
    match (meanings.next(), meanings.next()) {
        (Some((_, meaning)), None) => Ok(meaning),
        _ => {
            let message = format!("invalid value for parameter \"replication\": \"{}\"", value.escape_ascii());
            Err(Report::fatal(INVALID_PARAMETER_VALUE, message).with_hint("Use true, false or database."))
        }
    }
}

/// Refuses a lower-case name that is no setting, but that would have a meaning in a backend's own login packet.
pub fn check_setting(name: &[u8]) -> Result<(), Report> {
    if matches!(name, b"user" | b"database" | b"options" | b"replication" | b"") {
        let message = format!("unrecognized configuration parameter \"{}\"", name.escape_ascii());
        return Err(Report::fatal(UNDEFINED_OBJECT, message));
    }
    Ok(())
}

/// The size of the packet at the start of `input`, once its length is there.
pub fn peek_len(input: &[u8]) -> Result<Option<usize>, Report> {
    match Cursor(input).u32().map(|len| len as usize) {
        len @ (None | Some(8..=MAX_LEN)) => Ok(len),
        Some(len) => Err(Report::protocol(format!(
            "invalid length of startup packet: {len} bytes, where 8 to {MAX_LEN} are allowed"
        ))),
    }
}

/// Whether a Terminate stands where a packet should. Its first four bytes are no allowed length.
pub fn is_terminate(input: &[u8]) -> bool {
    input.starts_with(b"X\0\0\0")
}

fn unsupported(code: u32) -> Report {
    Report::fatal(
        sqlstate::FEATURE_NOT_SUPPORTED,
        format!("unsupported frontend protocol {}.{}: lockkeeper supports 3.0 to 3.2", code >> 16, code & 0xffff),
    )
}

/// The error for a request for encryption that comes twice, or after TLS was agreed.
pub fn out_of_turn(request: &Packet<'_>) -> Report {
    unsupported(if *request == Packet::Ssl { SSL } else { GSS })
}

/// Reads a whole packet, length included.
pub fn read(packet: &[u8]) -> Result<Packet<'_>, Report> {
    let mut cursor = Cursor(packet);
    let malformed = || Report::malformed("startup");
    let (_, code) = cursor.u32().zip(cursor.u32()).ok_or_else(malformed)?;
    match code {
        SSL => Ok(Packet::Ssl),
        GSS => Ok(Packet::Gss),
        CANCEL => Ok(Packet::Cancel { pid: cursor.u32().ok_or_else(malformed)?, secret: cursor.0 }),
        _ if code >> 16 != 3 => Err(unsupported(code)),
        _ if !Parameters(cursor.0).is_well_formed() => Err(malformed()),
        _ => Ok(Packet::Login { minor_version: code as u16, parameters: Parameters(cursor.0) }),
    }
}

/// The settings in the `options` parameter, which is a server command line.
pub fn option_settings(options: &[u8]) -> Result<Vec<[Vec<u8>; 2]>, Report> {
    let mut words = split_words(options).into_iter();
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let assignment = match word.as_slice() {
            b"-c" => words.next(),
            [b'-', b'c' | b'-', rest @ ..] => Some(rest.to_vec()),
            _ => None,
        };
        let Some((at, assignment)) = assignment.and_then(|text| Some((memchr::memchr(b'=', &text)?, text))) else {
            return Err(Report::protocol(
                "unsupported options startup parameter: only '-c config=val' and '--config=val' are allowed",
            ));
        };
        let name = assignment[..at].iter().map(|&byte| if byte == b'-' { b'_' } else { byte }).collect();
        settings.push([name, assignment[at + 1..].to_vec()]);
    }
    Ok(settings)
}

/// Splits at white space. A backslash makes the next byte ordinary.
fn split_words(text: &[u8]) -> Vec<Vec<u8>> {
    let (mut words, mut word, mut bytes) = (Vec::new(), Vec::new(), text.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if byte.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

fn put_packet(out: &mut BytesMut, code: u32, body: &[u8]) {
    out.put_u32(8 + body.len() as u32);
    out.put_u32(code);
    out.put_slice(body);
}

pub fn put_login<'a>(out: &mut BytesMut, parameters: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
    let body: Vec<&[u8]> =
        parameters.flat_map(|(name, value)| [name, b"\0", value, b"\0"]).chain([&b"\0"[..]]).collect();
    put_packet(out, PROTOCOL_3_0, &body.concat());
}

pub fn put_ssl_request(out: &mut BytesMut) {
    put_packet(out, SSL, b"");
}

/// `key` is the body of the BackendKeyData message.
pub fn put_cancel(out: &mut BytesMut, key: &[u8]) {
    put_packet(out, CANCEL, key);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_take_every_spelling_of_a_setting() {
        let settings = option_settings(br"  -c a=1 -cb=x\ y --work-mem=4MB -c c=d=e").unwrap();
        let settings: Vec<_> = settings.iter().map(|[name, value]| (&name[..], &value[..])).collect();
        assert_eq!(settings, [(&b"a"[..], &b"1"[..]), (b"b", b"x y"), (b"work_mem", b"4MB"), (b"c", b"d=e")]);
        for bad in ["-d", "-c", "-c a", "word"] {
            assert!(option_settings(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_login_packet_needs_its_terminator() {
        assert!(read(b"\0\0\0\x10\0\x03\0\0user\0a\0\0").is_ok());
        assert!(read(b"\0\0\0\x0f\0\x03\0\0user\0a\0").is_err());
        assert!(read(b"\0\0\0\x0e\0\x03\0\0user\0\0").is_err());
    }
}
