//! Writes `tracing` events to stderr, a file and syslog, one line each.
//!
//! Nothing is buffered: a line is in the file before the client hears of what it describes.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::config::{LogFormat, Settings, SyslogFacility};

const SYSLOG_SOCKET: &str = if cfg!(target_os = "macos") { "/var/run/syslog" } else { "/dev/log" };

/// The handle on the process's log.
#[derive(Clone)]
pub struct Logging {
    quiet: bool,
    outputs: Arc<ArcSwap<Outputs>>,
}

struct Outputs {
    level: LevelFilter,
    format: LogFormat,
    file: Option<Arc<File>>,
    syslog: Option<Syslog>,
}

impl Logging {
    /// Starts logging to stderr, unless `quiet`. Call it once; it starts no thread.
    pub fn init(quiet: bool) -> Self {
        let logging = Self::new(quiet);
        // Fails only where a subscriber is already installed, which then keeps the events.
        let _ = tracing::subscriber::set_global_default(logging.clone());
        logging
    }

    fn new(quiet: bool) -> Self {
        let outputs = Outputs { level: LevelFilter::INFO, format: LogFormat::Text, file: None, syslog: None };
        Self { quiet, outputs: Arc::new(ArcSwap::from_pointee(outputs)) }
    }

    /// Follows the settings and reopens `logfile`. If that fails the old file stays in use, and the
    /// other settings still apply.
    pub fn apply(&self, settings: &Settings) -> io::Result<()> {
        let level = match settings.verbose {
            0 => LevelFilter::INFO,
            1 => LevelFilter::DEBUG,
            _ => LevelFilter::TRACE,
        };
        let syslog = settings.syslog.then(|| Syslog::new(settings)).transpose()?;
        let (file, result) = match settings.logfile.as_deref().map(open).transpose() {
            Ok(file) => (file, Ok(())),
            Err(error) => (self.outputs.load().file.clone(), Err(error)),
        };
        self.outputs.store(Arc::new(Outputs { level, format: settings.log_format, file, syslog }));
        // Call sites compare their level with a cached maximum, so a disabled one costs a single load.
        tracing::callsite::rebuild_interest_cache();
        result
    }
}

fn open(path: &Path) -> io::Result<Arc<File>> {
    let explain =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot open logfile {}: {error}", path.display()));
    File::options().create(true).append(true).open(path).map(Arc::new).map_err(explain)
}

/// Spans are not recorded: each event says all that it has to say.
impl Subscriber for Logging {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.outputs.load().level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.outputs.load().level)
    }

    fn event(&self, event: &Event<'_>) {
        let outputs = self.outputs.load();
        let level = *event.metadata().level();
        let mut record = Record::default();
        event.record(&mut record);
        let line = record.line(outputs.format, SystemTime::now(), level);

        // A log that cannot be written has nowhere to say so, and must not stop the pooler.
        if !self.quiet {
            let _ = io::stderr().write_all(line.as_bytes());
        }
        if let Some(mut file) = outputs.file.as_deref() {
            let _ = file.write_all(line.as_bytes());
        }
        if let Some(syslog) = &outputs.syslog {
            let body = if outputs.format == LogFormat::Json { line } else { record.text() };
            let _ = syslog.socket.send_to(syslog.packet(level, body.trim_end()).as_bytes(), SYSLOG_SOCKET);
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// An event's message and its other fields.
#[derive(Default)]
struct Record {
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Record {
    fn line(&self, format: LogFormat, time: SystemTime, level: Level) -> String {
        let time = humantime::format_rfc3339_millis(time);
        match format {
            LogFormat::Text => format!("{time} {level} {}\n", self.text()),
            LogFormat::Json => {
                let message = Value::from(self.message.as_str());
                let fields: String =
                    self.fields.iter().map(|(name, value)| format!(",{}:{value}", Value::from(*name))).collect();
                format!("{{\"timestamp\":\"{time}\",\"level\":\"{level}\",\"message\":{message}{fields}}}\n")
            }
        }
    }

    /// Clients choose names and queries, so control characters are escaped: they could forge a line.
    fn text(&self) -> String {
        let mut raw = self.message.clone();
        for (name, value) in &self.fields {
            let _ = match value.as_str() {
                Some(word) if !word.is_empty() && !word.contains([' ', '"']) => write!(raw, " {name}={word}"),
                _ => write!(raw, " {name}={value}"),
            };
        }
        let mut text = String::with_capacity(raw.len());
        for c in raw.chars() {
            if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text
    }

    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            field => self.fields.push(field),
        }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value);
    }
}

/// Unconnected, so that it outlives a restart of the syslog daemon; non-blocking, so that a stuck
/// daemon costs lines and not clients.
struct Syslog {
    socket: UnixDatagram,
    ident: String,
    facility: SyslogFacility,
}

impl Syslog {
    fn new(settings: &Settings) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, ident: settings.syslog_ident.clone(), facility: settings.syslog_facility })
    }

    fn packet(&self, level: Level, body: &str) -> String {
        let severity = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        format!("<{}>{}[{}]: {body}", self.facility as u8 * 8 + severity, self.ident, std::process::id())
    }
}

pub fn note_no_effect(key: &str) {
    tracing::info!("{key} has no effect in lockkeeper");
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_log_follows_its_settings_from_one_reload_to_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let (path, rotated) = (folder.path().join("log"), folder.path().join("log.1"));
        let mut settings = Settings { logfile: Some(path.clone()), ..Settings::default() };
        let logging = Logging::new(true);
        tracing::subscriber::with_default(logging.clone(), || {
            let debug = || tracing::debug!(key = -5, "two\nlines");
            logging.apply(&settings).unwrap();
            debug();
            tracing::warn!(user = "a b", pid = 7, "two\nlines");

            fs::rename(&path, &rotated).unwrap();
            (settings.verbose, settings.log_format) = (1, LogFormat::Json);
            logging.apply(&settings).unwrap();

            settings.logfile = Some(folder.path().join("missing/log"));
            assert!(logging.apply(&settings).unwrap_err().to_string().starts_with("cannot open logfile"));
            debug();
        });

        let text = fs::read_to_string(rotated).unwrap();
        assert_eq!(text.split_once(' ').unwrap().1, "WARN two\\nlines user=\"a b\" pid=7\n");
        let json: Value = serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap();
        assert_eq!(json["level"], "DEBUG");
        assert_eq!(json["message"], "two\nlines");
        assert_eq!(json["key"], -5);
    }

    #[test]
    fn a_syslog_packet_carries_facility_severity_and_ident() {
        let syslog = Syslog::new(&Settings { syslog_facility: SyslogFacility::Local0, ..Settings::default() }).unwrap();
        assert_eq!(syslog.packet(Level::WARN, "hello"), format!("<132>lockkeeper[{}]: hello", std::process::id()));
    }
}
