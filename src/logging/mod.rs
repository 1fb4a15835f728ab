//! Writes `tracing` events to stderr, a file and syslog, one line each.
//!
//! No reader can hold up the process or another output: each pipe, terminal or socket has a queue and a
//! thread, and lines that do not fit are dropped and counted. So nothing else may write to stdout or stderr.

mod line;
mod logfile;
mod output;
mod queue;
mod record;
mod syslog;
mod writer;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io;
use std::panic::PanicHookInfo;
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, reload};

pub use queue::flush;

use self::line::Line;
use self::logfile::Logfile;
use self::output::Output;
use self::record::Record;
use self::syslog::Syslog;
use self::writer::Writer;
use crate::config::{LogFormat, Settings};

static STDOUT: LazyLock<Output> = LazyLock::new(|| Output::stream(io::stdout()));
static STDERR: LazyLock<Output> = LazyLock::new(|| Output::stream(io::stderr()));

/// The handle on the process's log.
#[derive(Clone)]
pub struct Logging {
    quiet: bool,
    level: reload::Handle<LevelFilter, Registry>,
    outputs: Arc<ArcSwap<Outputs>>,
}

struct Outputs {
    format: LogFormat,
    file: Option<Arc<Logfile>>,
    syslog: Option<Output>,
}

impl Logging {
    /// Starts logging events and panics, to stderr unless `quiet`. Call it once, and after any fork,
    /// since a line may start a thread. Call [`flush`] before the process exits.
    pub fn init(quiet: bool) -> Self {
        let (logging, subscriber) = Self::new(quiet);
        // Fails only where a subscriber is already installed, which then keeps the events.
        let _ = tracing::subscriber::set_global_default(subscriber);
        let for_panics = logging.clone();
        std::panic::set_hook(Box::new(move |panic| for_panics.write_panic(panic)));
        logging
    }

    fn new(quiet: bool) -> (Self, impl Subscriber + Send + Sync) {
        let (filter, level) = reload::Layer::new(LevelFilter::INFO);
        let outputs = Outputs { format: LogFormat::Text, file: None, syslog: None };
        let logging = Self { quiet, level, outputs: Arc::new(ArcSwap::from_pointee(outputs)) };
        (logging.clone(), Registry::default().with(filter).with(logging))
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
        let syslog = syslog.map(|syslog| Output::Direct(Writer::new(syslog)));
        let current = self.outputs.load().file.clone();
        let (file, result) =
            match settings.logfile.as_deref().map(|path| Logfile::open(path, current.as_ref())).transpose() {
                Ok(file) => (file, Ok(())),
                Err(error) => (current, Err(error)),
            };
        self.outputs.store(Arc::new(Outputs { format: settings.log_format, file, syslog }));
        // Fails only if the subscriber was never installed.
        let _ = self.level.reload(level);
        result
    }

    /// The lines that an output did not take, since the start. One that two outputs missed counts twice.
    pub fn dropped_lines(&self) -> u64 {
        writer::dropped_lines()
    }

    fn write(&self, record: &Record, level: Level, to_stderr: bool) {
        let outputs = self.outputs.load();
        let line = Line::new(record, level, outputs.format);
        if to_stderr {
            STDERR.write(&line);
        }
        if let Some(file) = &outputs.file {
            file.write(&line);
        }
        if let Some(syslog) = &outputs.syslog {
            syslog.write(&line);
        }
    }

    /// It goes to stderr even if `quiet`, since there may be no other output.
    fn write_panic(&self, panic: &PanicHookInfo<'_>) {
        let mut message = format!("thread {} {panic}", std::thread::current().name().unwrap_or("without a name"));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            message += &format!("\n{backtrace}");
        }
        self.write(&Record::new(message), Level::ERROR, true);
    }
}

/// Spans are not written: each event says all that it has to say.
impl<S: Subscriber> Layer<S> for Logging {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        self.write(&Record::of(event), *event.metadata().level(), !self.quiet);
    }
}

/// In place of `println!`, which waits for a reader and panics without one.
pub fn print(text: &str) {
    STDOUT.write(&Line::plain(text));
}

/// In place of `eprintln!`.
pub fn print_error(text: &str) {
    STDERR.write(&Line::plain(text));
}

pub fn note_no_effect(key: &str) {
    tracing::info!("{key} has no effect in lockkeeper");
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_log_follows_its_settings_from_one_reload_to_the_next() {
        let folder = tempfile::tempdir().unwrap();
        let (path, rotated) = (folder.path().join("log"), folder.path().join("log.1"));
        let mut settings = Settings { logfile: Some(path.clone()), ..Settings::default() };
        let (logging, subscriber) = Logging::new(true);
        tracing::subscriber::with_default(subscriber, || {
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
    fn lines_that_an_output_refuses_are_counted() {
        let (logging, _) = Logging::new(true);
        logging.apply(&Settings { logfile: Some("/dev/full".into()), ..Settings::default() }).unwrap();
        for _ in 0..3 {
            logging.write(&Record::new("lost".into()), Level::INFO, false);
        }
        flush();
        assert_eq!(logging.dropped_lines(), 3);
    }
}
