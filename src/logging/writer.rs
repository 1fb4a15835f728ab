//! Writes lines to one destination, and accounts for those that it does not get.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tracing::Level;

use super::line::Line;
use super::record::Record;
use crate::config::LogFormat;

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// By all outputs together.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

pub fn count_dropped_line() {
    DROPPED.fetch_add(1, Ordering::Relaxed);
}

pub trait Destination: Send + Sync + 'static {
    fn send(&self, line: &Line) -> io::Result<()>;
}

/// Written by its descriptor, so that a stuck write holds none of the standard library's locks.
pub struct Stream<T>(pub T);

impl<T: AsFd + Send + Sync + 'static> Destination for Stream<T> {
    fn send(&self, line: &Line) -> io::Result<()> {
        let mut rest = line.bytes();
        while !rest.is_empty() {
            match rustix::io::write(&self.0, rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(len) => rest = &rest[len..],
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

pub struct Writer {
    destination: Box<dyn Destination>,
    /// Lines that the destination has missed, and has not been told of.
    missed: AtomicU64,
}

impl Writer {
    pub fn new(destination: impl Destination) -> Writer {
        Writer { destination: Box::new(destination), missed: AtomicU64::new(0) }
    }

    pub fn write(&self, line: &Line) {
        self.report_gap(0, line.format());
        if self.destination.send(line).is_err() {
            count_dropped_line();
            self.missed.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Says how many lines are missing here, if any. `unseen` more were dropped before they got this far.
    pub fn report_gap(&self, unseen: u64, format: LogFormat) {
        let count = self.missed.swap(0, Ordering::Relaxed) + unseen;
        if count == 0 {
            return;
        }
        let record = Record::new(format!("{count} log lines were dropped, because this output did not take them"));
        if self.destination.send(&Line::new(&record, Level::WARN, format)).is_err() {
            self.missed.fetch_add(count, Ordering::Relaxed);
        }
    }
}
