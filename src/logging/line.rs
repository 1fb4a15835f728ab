//! One line of the log, ready for any output.

use std::time::SystemTime;

use tracing::Level;

use super::record::Record;
use crate::config::LogFormat;

#[derive(Clone)]
pub struct Line {
    level: Level,
    format: LogFormat,
    text: String,
    body_start: usize,
}

impl Line {
    pub fn new(record: &Record, level: Level, format: LogFormat) -> Line {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let (head, body) = match format {
            LogFormat::Text => (format!("{time} {level} "), record.text()),
            LogFormat::Json => {
                (String::new(), format!("{{\"timestamp\":\"{time}\",\"level\":\"{level}\",{}}}", record.json()))
            }
        };
        Line { level, format, text: format!("{head}{body}\n"), body_start: head.len() }
    }

    /// Words for whoever started the process, with no time and no level.
    pub fn plain(text: &str) -> Line {
        Line { level: Level::INFO, format: LogFormat::Text, text: format!("{text}\n"), body_start: 0 }
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn format(&self) -> LogFormat {
        self.format
    }

    /// With its newline.
    pub fn bytes(&self) -> &[u8] {
        self.text.as_bytes()
    }

    /// For syslog, which has its own time and level.
    pub fn body(&self) -> &str {
        self.text[self.body_start..].trim_end()
    }
}
