//! The settings that change where a token ends.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Dialect {
    /// `standard_conforming_strings` is off.
    pub(super) backslashes: bool,
    pub(super) encoding: Encoding,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Encoding {
    /// UTF-8 on the client and on the server, so names compare byte for byte.
    #[default]
    Utf8,
    /// Every byte below 0x80 is a character of its own.
    AsciiSafe,
    /// A high byte owns the next byte, which may look like a backslash.
    Pairs,
    /// As `Pairs`, but for the one-byte katakana.
    ShiftJis,
    /// The server's conversion may add or remove backslashes.
    Unknown,
}

impl Dialect {
    /// For text that is sent behind a statement that may change the dialect.
    pub const UNKNOWN: Dialect = Dialect { backslashes: true, encoding: Encoding::Unknown };

    pub fn new(standard_conforming_strings: &[u8], client_encoding: &[u8], server_encoding: &[u8]) -> Dialect {
        let encoding = match client_encoding {
            b"UTF8" if server_encoding == b"UTF8" => Encoding::Utf8,
            b"SJIS" => Encoding::ShiftJis,
            b"BIG5" | b"GBK" | b"UHC" | b"GB18030" => Encoding::Pairs,
            b"SHIFT_JIS_2004" | b"JOHAB" => Encoding::Unknown,
            _ => Encoding::AsciiSafe,
        };
        Dialect { backslashes: standard_conforming_strings == b"off", encoding }
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == Encoding::Utf8
    }

    pub(super) fn with_backslashes(self) -> Dialect {
        Dialect { backslashes: true, ..self }
    }

    pub(super) fn width(self, byte: u8) -> usize {
        match (self.encoding, byte) {
            (Encoding::ShiftJis, 0xa1..=0xdf) => 1,
            (Encoding::Pairs | Encoding::ShiftJis, 0x80..) => 2,
            _ => 1,
        }
    }
}
