//! What a server sends, decoded as far as tests need. A malformed message panics: it is a finding.

use std::fmt;

/// How an SQL NULL reads in a row.
pub const NULL: &str = "<null>";

#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub kind: u8,
    pub body: Vec<u8>,
}

/// An ErrorResponse or a NoticeResponse.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub severity: String,
    pub code: String,
    /// The message, with its detail and hint on further lines.
    pub text: String,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).expect("a message is shorter than its contents")
    }

    fn number(&mut self, width: usize) -> u32 {
        self.take(width).iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
    }

    fn text(&mut self) -> String {
        let length = self.0.iter().position(|&byte| byte == 0).expect("a string has no end");
        String::from_utf8_lossy(&self.take(length + 1)[..length]).into_owned()
    }

    fn value(&mut self) -> String {
        match self.number(4) {
            u32::MAX => NULL.to_owned(),
            length => String::from_utf8_lossy(self.take(length as usize)).into_owned(),
        }
    }
}

impl Message {
    /// The values of a DataRow or a FunctionCallResponse.
    pub fn values(&self) -> Vec<String> {
        let mut cursor = Cursor(&self.body);
        let count = if self.kind == b'V' { 1 } else { cursor.number(2) };
        (0..count).map(|_| cursor.value()).collect()
    }

    /// The names and type OIDs in a RowDescription.
    pub fn columns(&self) -> Vec<(String, u32)> {
        let mut cursor = Cursor(&self.body);
        (0..cursor.number(2)).map(|_| (cursor.text(), Cursor(&cursor.take(18)[6..]).number(4))).collect()
    }

    /// The strings of a CommandComplete, a ParameterStatus or a NotificationResponse.
    pub fn strings(&self) -> Vec<String> {
        let mut cursor = Cursor(&self.body[if self.kind == b'A' { 4 } else { 0 }..]);
        std::iter::from_fn(|| (!cursor.0.is_empty()).then(|| cursor.text())).collect()
    }

    pub fn report(&self) -> Report {
        let mut report = Report::default();
        for field in self.strings() {
            match field.split_at_checked(1) {
                Some(("S", severity)) => report.severity = severity.to_owned(),
                Some(("C", code)) => report.code = code.to_owned(),
                Some(("M", text)) => report.text.insert_str(0, text),
                Some(("D" | "H", more)) => report.text += &format!("\n{more}"),
                _ => {}
            }
        }
        report
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = self.kind as char;
        match self.kind {
            b'D' | b'V' => write!(f, "{kind} {:.400}", format!("{:?}", self.values())),
            b'T' => write!(f, "{kind} {:?}", self.columns()),
            b'C' | b'S' | b'A' => write!(f, "{kind} {:?}", self.strings()),
            b'E' | b'N' => write!(f, "{kind} {:?}", self.report()),
            _ => write!(f, "{kind} {:.200}", self.body.escape_ascii().to_string()),
        }
    }
}

/// The messages up to and including a ReadyForQuery, or up to the end of the connection.
#[derive(Clone, Debug)]
pub struct Reply {
    pub messages: Vec<Message>,
}

impl Reply {
    pub fn of_kind(&self, kinds: &'static [u8]) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| kinds.contains(&message.kind))
    }

    /// One letter per message, such as `12DCZ`, leaving out those that may come at any time.
    pub fn kinds(&self) -> String {
        self.messages.iter().map(|message| message.kind as char).filter(|kind| !"SNA".contains(*kind)).collect()
    }

    /// The transaction status, `I`, `T` or `E`; `None` if the connection ended instead.
    pub fn status(&self) -> Option<char> {
        self.of_kind(b"Z").last().map(|ready| ready.body[0] as char)
    }

    pub fn rows(&self) -> Vec<Vec<String>> {
        self.of_kind(b"DV").map(Message::values).collect()
    }

    pub fn tags(&self) -> Vec<String> {
        self.of_kind(b"C").flat_map(Message::strings).collect()
    }

    pub fn notices(&self) -> Vec<Report> {
        self.of_kind(b"N").map(Message::report).collect()
    }

    pub fn error(&self) -> Option<Report> {
        self.of_kind(b"E").last().map(Message::report)
    }

    /// Asserts success.
    #[track_caller]
    pub fn ok(self) -> Reply {
        assert!(self.error().is_none() && self.status().is_some(), "wanted success, got {self:?}");
        self
    }

    /// Asserts success, and gives the first value of the last row.
    #[track_caller]
    pub fn value(self) -> String {
        let reply = self.ok();
        let Some(mut row) = reply.rows().pop() else { panic!("wanted a row, got {reply:?}") };
        row.swap_remove(0)
    }

    /// Asserts an ERROR with this SQLSTATE, after which the connection goes on.
    #[track_caller]
    pub fn fails(self, code: &str) -> Report {
        let error = self.error().filter(|error| error.severity == "ERROR" && error.code == code);
        let Some(error) = error.filter(|_| self.status().is_some()) else {
            panic!("wanted ERROR {code}, got {self:?}")
        };
        error
    }

    /// Asserts a FATAL, followed by the end of the connection.
    #[track_caller]
    pub fn fatal(self) -> Report {
        let error = self.error().filter(|error| error.severity == "FATAL" && self.status().is_none());
        let Some(error) = error else { panic!("wanted a FATAL and a close, got {self:?}") };
        error
    }
}
