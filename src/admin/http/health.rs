//! Whether an instance is alive, asked from outside, and whether it should get new clients.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixStream};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use bytes::BytesMut;

use crate::auth::CONSOLE;
use crate::config::Config;
use crate::net::Address;
use crate::pool::Pooler;
use crate::wire::startup;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Why new clients should go elsewhere, if they should. A server that is down is no reason:
/// it would take every instance out at once.
pub fn unready(pooler: &Pooler) -> Option<String> {
    let mut databases = pooler.databases();
    databases.retain(|database| database.name != CONSOLE && !database.is_removed());
    let are_all_paused = !databases.is_empty() && databases.iter().all(|db| db.is_paused.load(Ordering::Relaxed));
    if pooler.shutdown().is_some() {
        Some("shutting down".into())
    } else {
        (are_all_paused || pooler.is_paused.load(Ordering::Relaxed)).then(|| "paused until RESUME".into())
    }
}

/// `lockkeeper --health`. An SSLRequest needs no login, and its answer shows that a worker runs.
pub fn check_health(config: &Config) -> io::Result<()> {
    let settings = &config.settings;
    let (host, port) = (settings.listen_addr.first().cloned(), settings.listen_port);
    let socket = settings.unix_socket_dir.as_deref().map(|directory| Address::unix(directory, port));
    let place = host.as_ref().map(|host| format!("{host}:{port}")).or(socket.as_ref().map(Address::to_string));
    let place = place.ok_or_else(|| io::Error::other("there is no listen_addr or unix_socket_dir to check"))?;
    // On a thread, so that one deadline covers the name lookup too.
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        sender.send(match (host, socket) {
            (Some(host), _) => connect_tcp(&host, port).and_then(greet),
            (None, Some(Address::Unix(path))) => connect_unix(&path).and_then(greet),
            _ => Err(io::ErrorKind::AddrNotAvailable.into()),
        })
    })?;
    let result = receiver.recv_timeout(TIMEOUT).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    result.map_err(|error| io::Error::new(error.kind(), format!("no healthy instance at {place}: {error}")))
}

fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let reachable = |address: SocketAddr| match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, port).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, port).into(),
        _ => address,
    };
    let addresses = (if host == "*" { "0.0.0.0" } else { host }, port).to_socket_addrs()?;
    TcpStream::connect(addresses.map(reachable).collect::<Vec<_>>().as_slice())
}

fn connect_unix(path: &std::path::Path) -> io::Result<UnixStream> {
    match path.as_os_str().as_encoded_bytes() {
        [b'@', name @ ..] => UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?),
        _ => UnixStream::connect(path),
    }
}

fn greet(mut stream: impl Read + Write) -> io::Result<()> {
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    startup::put_ssl_request(&mut request);
    stream.write_all(&request)?;
    stream.read_exact(&mut answer)?;
    if matches!(&answer, b"S" | b"N") { Ok(()) } else { Err(io::Error::other("it does not answer as PostgreSQL does")) }
}
