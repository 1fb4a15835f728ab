//! Where a socket leads.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use socket2::SockAddr;

use crate::saved;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(SocketAddr),
    /// A leading `@` is the abstract namespace.
    Unix(Arc<PathBuf>),
}

impl Address {
    /// The socket for this port in a directory.
    pub fn unix(directory: &Path, port: u16) -> Address {
        Address::Unix(Arc::new(directory.join(format!(".s.PGSQL.{port}"))))
    }

    pub fn save(&self) -> saved::Address {
        match self {
            Address::Tcp(address) => saved::Address::Tcp(*address),
            Address::Unix(path) => saved::Address::Unix(path.to_path_buf()),
        }
    }

    pub fn load(saved: &saved::Address) -> Address {
        match saved {
            saved::Address::Tcp(address) => Address::Tcp(*address),
            saved::Address::Unix(path) => Address::Unix(Arc::new(path.clone())),
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Address::Tcp(address) => Some(address.ip().to_canonical()),
            Address::Unix(_) => None,
        }
    }

    /// As the console shows it.
    pub fn host_and_port(&self) -> (String, u16) {
        match self {
            Address::Tcp(address) => (address.ip().to_canonical().to_string(), address.port()),
            Address::Unix(_) => ("unix".into(), 0),
        }
    }

    /// The socket's file, if it has one.
    pub fn file(&self) -> Option<&Path> {
        let Address::Unix(path) = self else { return None };
        Some(path.as_path()).filter(|path| !path.as_os_str().as_encoded_bytes().starts_with(b"@"))
    }

    pub(super) fn raw(&self) -> io::Result<SockAddr> {
        match self {
            Address::Tcp(address) => Ok((*address).into()),
            Address::Unix(path) if self.file().is_some() => SockAddr::unix(&**path),
            Address::Unix(path) => SockAddr::unix(path.to_string_lossy().replacen('@', "\0", 1)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp(address) => address.fmt(f),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
