//! The local syslog.

use std::io;
use std::os::unix::net::UnixDatagram;

use tracing::Level;

use super::line::Line;
use super::writer::Destination;
use crate::config::{Settings, SyslogFacility};

const SYSLOG_SOCKET: &str = if cfg!(target_os = "macos") { "/var/run/syslog" } else { "/dev/log" };

/// Unconnected, so that it outlives a restart of the syslog daemon; non-blocking, so that a stuck
/// daemon costs lines and not clients.
pub struct Syslog {
    socket: UnixDatagram,
    ident: String,
    facility: SyslogFacility,
}

impl Syslog {
    pub fn new(settings: &Settings) -> io::Result<Self> {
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

impl Destination for Syslog {
    fn send(&self, line: &Line) -> io::Result<()> {
        self.socket.send_to(self.packet(line.level(), line.body()).as_bytes(), SYSLOG_SOCKET).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::LogFormat;
    use crate::logging::record::Record;

    #[test]
    fn a_syslog_packet_carries_facility_severity_and_ident() {
        let syslog = Syslog::new(&Settings { syslog_facility: SyslogFacility::Local0, ..Settings::default() }).unwrap();
        let line = Line::new(&Record::new("hello".into()), Level::WARN, LogFormat::Text);
        assert_eq!(syslog.packet(line.level(), line.body()), format!("<132>lockkeeper[{}]: hello", std::process::id()));
    }
}
