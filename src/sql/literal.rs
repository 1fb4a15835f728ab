//! Passes values to and from the server as data, whatever the client's encoding and string style.

/// An expression of type `text` whose value is `bytes` in the server's encoding.
pub fn quote(bytes: &[u8]) -> String {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\');
    match str::from_utf8(bytes) {
        Ok(text) if bytes.iter().all(is_plain) => format!("'{text}'::pg_catalog.text"),
        _ => text_of(&format!("pg_catalog.decode('{}', 'hex')", hex::encode(bytes))),
    }
}

/// An expression of type `text`, for one of type `bytea` that is in the server's encoding.
pub fn text_of(expression: &str) -> String {
    format!("pg_catalog.convert_from({expression}, pg_catalog.getdatabaseencoding())")
}

/// An expression that gives the text `expression` in a form for [`decode_hex`].
pub fn hex_of(expression: &str) -> String {
    format!("pg_catalog.encode(pg_catalog.convert_to({expression}, pg_catalog.getdatabaseencoding()), 'hex')")
}

pub fn decode_hex(column: &[u8]) -> Option<Vec<u8>> {
    hex::decode(column).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_never_reach_the_sql_text() {
        assert_eq!(quote(b"\"a\", b"), "'\"a\", b'::pg_catalog.text");
        assert!(quote(b"o'b").contains("'6f2762'"));
        assert!(quote(b"a\\").contains("'615c'"));
        assert!(quote("é".as_bytes()).contains("'c3a9'"));
    }
}
