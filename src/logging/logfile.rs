//! What `logfile` names: a file, a FIFO or a device.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use super::line::Line;
use super::output::Output;

pub struct Logfile {
    /// The device and the inode.
    identity: (u64, u64),
    output: Output,
}

impl Logfile {
    /// If `path` still leads to `current`, that stays, so that reloads do not pile up queues for a stuck reader.
    pub fn open(path: &Path, current: Option<&Arc<Logfile>>) -> io::Result<Arc<Logfile>> {
        let explain =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot open logfile {}: {error}", path.display()));
        let file = open_at_once(path).map_err(explain)?;
        let metadata = file.metadata().map_err(explain)?;
        let identity = (metadata.dev(), metadata.ino());
        Ok(match current {
            Some(current) if current.identity == identity => current.clone(),
            _ => Arc::new(Logfile { identity, output: Output::stream(file) }),
        })
    }

    pub fn write(&self, line: &Line) {
        self.output.write(line);
    }
}

fn open_at_once(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.create(true).append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    match options.open(path) {
        // A FIFO with no reader yet. Opened for reading too, it keeps the lines until one comes.
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => options.read(true).open(path),
        result => result,
    }
}
