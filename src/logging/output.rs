//! One place where the log goes. Writing to it never waits for a reader.

use std::os::fd::AsFd;

use rustix::fs::{FileType, fstat};

use super::line::Line;
use super::queue::Queue;
use super::writer::{Stream, Writer};

pub enum Output {
    /// It has no reader to wait for, so a line is there before the client hears of what it describes.
    Direct(Writer),
    Queued(Queue),
}

impl Output {
    /// For a file, a pipe, a terminal or a socket.
    pub fn stream(stream: impl AsFd + Send + Sync + 'static) -> Output {
        let is_file = fstat(&stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile);
        let writer = Writer::new(Stream(stream));
        if is_file { Output::Direct(writer) } else { Output::Queued(Queue::new(writer)) }
    }

    pub fn write(&self, line: &Line) {
        match self {
            Output::Direct(writer) => writer.write(line),
            Output::Queued(queue) => queue.push(line),
        }
    }
}
