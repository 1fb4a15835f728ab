//! Errors and notices, as a client sees them.

use bytes::BytesMut;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use super::{put, reply};
use crate::saved;

pub mod sqlstate {
    pub const SUCCESS: &str = "00000";
    pub const CANNOT_ESTABLISH_CONNECTION: &str = "08001";
    pub const CONNECTION_FAILURE: &str = "08006";
    pub const PROTOCOL_VIOLATION: &str = "08P01";
    pub const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub const IN_FAILED_TRANSACTION: &str = "25P02";
    pub const INVALID_STATEMENT_NAME: &str = "26000";
    pub const INVALID_AUTHORIZATION: &str = "28000";
    pub const INVALID_PASSWORD: &str = "28P01";
    pub const UNKNOWN_DATABASE: &str = "3D000";
    pub const DEADLOCK_DETECTED: &str = "40P01";
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const INVALID_NAME: &str = "42602";
    pub const RESERVED_NAME: &str = "42939";
    pub const TOO_MANY_CONNECTIONS: &str = "53300";
    pub const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub const NOT_IN_PREREQUISITE_STATE: &str = "55000";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const QUERY_CANCELED: &str = "57014";
    pub const ADMIN_SHUTDOWN: &str = "57P01";
    pub const CANNOT_CONNECT_NOW: &str = "57P03";
    pub const IDLE_SESSION_TIMEOUT: &str = "57P05";
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Notice,
    Error,
    Fatal,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Notice => "NOTICE",
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
        }
    }
}

/// Boxed, so that a `Result` on the relay path stays the size of a pointer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Report(Box<Fields>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fields {
    pub severity: Severity,
    pub code: String,
    pub message: String,
    detail: Option<String>,
    pub hint: Option<String>,
    routine: Option<&'static str>,
}

impl std::ops::Deref for Report {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl Report {
    #[cold]
    fn new(severity: Severity, code: &str, message: String) -> Report {
        Report(Box::new(Fields { severity, code: code.into(), message, detail: None, hint: None, routine: None }))
    }

    pub fn notice(message: impl Into<String>) -> Report {
        Report::new(Severity::Notice, sqlstate::SUCCESS, message.into())
    }

    pub fn error(code: &str, message: impl Into<String>) -> Report {
        Report::new(Severity::Error, code, message.into())
    }

    pub fn fatal(code: &str, message: impl Into<String>) -> Report {
        Report::new(Severity::Fatal, code, message.into())
    }

    /// The peer broke the protocol.
    pub fn protocol(message: impl Into<String>) -> Report {
        Report::fatal(sqlstate::PROTOCOL_VIOLATION, message)
    }

    pub fn malformed(message_name: &str) -> Report {
        Report::protocol(format!("invalid {message_name} message: its fields do not fit its length"))
    }

    pub fn cancelled() -> Report {
        Report::error(sqlstate::QUERY_CANCELED, "canceling statement due to user request")
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Report {
        self.0.hint = Some(hint.into());
        self
    }

    /// Some drivers know an error by the server's function that raises it.
    pub fn in_routine(mut self, routine: &'static str) -> Report {
        self.0.routine = Some(routine);
        self
    }

    pub fn into_fatal(mut self) -> Report {
        self.0.severity = Severity::Fatal;
        self
    }

    /// Reads the body of a server's ErrorResponse.
    pub fn decode(body: &[u8]) -> Report {
        let field = |kind| reply::field(body, kind).map(|text| String::from_utf8_lossy(text).into_owned());
        let severity = if reply::is_fatal(body) { Severity::Fatal } else { Severity::Error };
        let (code, message) = (field(b'C').unwrap_or_default(), field(b'M').unwrap_or_default());
        Report(Box::new(Fields { severity, code, message, detail: field(b'D'), hint: field(b'H'), routine: None }))
    }

    pub fn put(&self, out: &mut BytesMut) {
        let severity = self.severity.name();
        let fields = [(b'S', severity), (b'V', severity), (b'C', &self.code), (b'M', &self.message)];
        let fields = fields.into_iter().chain(self.detail.as_deref().map(|detail| (b'D', detail)));
        let fields = fields.chain(self.hint.as_deref().map(|hint| (b'H', hint)));
        let fields = fields.chain(self.routine.map(|routine| (b'R', routine)));
        let fields = fields.map(|(kind, text)| (kind, text.replace('\0', ""))).collect();
        match self.severity {
            Severity::Notice => put(out, NoticeResponse::new(fields)),
            Severity::Error | Severity::Fatal => put(out, ErrorResponse::new(fields)),
        }
    }
}

impl Report {
    pub fn save(&self) -> saved::Report {
        let mut message = BytesMut::new();
        self.put(&mut message);
        message.split_off(super::HEADER_LEN).freeze()
    }
}
