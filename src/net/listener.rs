//! Listening sockets.

use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rustix::event::PollFlags;
use socket2::Type;

use super::socket::has_any;
use super::{Address, Socket, options};
use crate::config::Settings;

/// After this long a silent connection is accepted anyway, and `client_login_timeout` takes over.
const DEFER_ACCEPT_SECONDS: i32 = 1;

#[derive(Debug, Clone)]
pub struct Listener {
    socket: Arc<socket2::Socket>,
    pub address: Address,
}

impl Listener {
    /// One for each address in the settings, and one for the Unix socket.
    pub fn bind_all(settings: &Settings) -> io::Result<Vec<Listener>> {
        let mut listeners: Vec<Listener> = Vec::new();
        for host in &settings.listen_addr {
            let hosts = if host == "*" { vec!["0.0.0.0", "::"] } else { vec![host.as_str()] };
            let explain = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot listen on {host}:{}: {error}", settings.listen_port))
            };
            let (mut is_bound, mut failure) = (false, None);
            for host in hosts {
                for address in std::net::ToSocketAddrs::to_socket_addrs(&(host, settings.listen_port))
                    .map_err(explain)?
                    .map(Address::Tcp)
                {
                    if listeners.iter().any(|listener| listener.address == address) {
                        is_bound = true;
                        continue;
                    }
                    match Listener::bind(address, settings) {
                        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(explain(error)),
                        // A name may stand for an IPv6 address on a machine that has none.
                        Err(error) => failure = Some(error),
                        Ok(listener) => {
                            is_bound = true;
                            listeners.push(listener);
                        }
                    }
                }
            }
            failure.filter(|_| !is_bound).map_or(Ok(()), |error| Err(explain(error)))?;
        }
        if let Some(directory) = &settings.unix_socket_dir {
            let address = Address::unix(directory, settings.listen_port);
            let explain =
                |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
            listeners.push(Listener::bind(address.clone(), settings).map_err(explain)?);
        }
        Ok(listeners)
    }

    fn bind(mut address: Address, settings: &Settings) -> io::Result<Listener> {
        let raw = address.raw()?;
        let open = || socket2::Socket::new(raw.domain(), Type::STREAM.nonblocking(), None);
        let socket = open()?;
        if address.ip().is_some() {
            socket.set_reuse_address(true)?;
            socket.set_reuse_port(settings.so_reuseport)?;
            raw.is_ipv6().then(|| socket.set_only_v6(true)).transpose()?;
        }
        if let Some(file) = address.file().filter(|_| {
            open()
                .and_then(|probe| probe.connect(&raw))
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        }) {
            fs::remove_file(file)?;
        }
        socket.bind(&raw)?;
        if let Some(file) = address.file() {
            fs::set_permissions(file, fs::Permissions::from_mode(settings.unix_socket_mode))?;
            if let Some(name) = &settings.unix_socket_group {
                let group =
                    nix::unistd::Group::from_name(name)?.map(|group| group.gid.as_raw()).or_else(|| name.parse().ok());
                let group = group
                    .ok_or_else(|| io::Error::other(format!("unix_socket_group: there is no group \"{name}\"")))?;
                std::os::unix::fs::chown(file, None, Some(group))?;
            }
        }
        address = socket.local_addr()?.as_socket().map_or(address, Address::Tcp);
        let listener = Listener { socket: Arc::new(socket), address };
        listener.tune(settings)?;
        listener.socket.listen(settings.listen_backlog.try_into().unwrap_or(i32::MAX))?;
        Ok(listener)
    }

    pub fn tune(&self, settings: &Settings) -> io::Result<()> {
        if self.address.ip().is_none() {
            return Ok(());
        }
        options::tune(&self.socket, settings)?;
        options::defer_accept(&self.socket, if settings.tcp_defer_accept { DEFER_ACCEPT_SECONDS } else { 0 })
    }

    /// Call this on the thread that will accept.
    pub fn watch(&self) -> io::Result<Acceptor> {
        Ok(Acceptor { socket: Socket::accepted(self.socket.try_clone()?.into()), listener: self.clone() })
    }

    /// Refuses connections from now on.
    pub fn close(&self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
        _ = self.address.file().map(fs::remove_file);
    }
}

#[derive(Debug)]
pub struct Acceptor {
    socket: Socket,
    pub listener: Listener,
}

impl Acceptor {
    pub async fn accept(&mut self) -> io::Result<(Socket, Address)> {
        let accept = |fd: BorrowedFd<'_>| {
            let accepted = self.listener.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
            // Asking is cheaper than an accept that fails, which makes a socket and throws it away.
            Ok((accepted, !has_any(fd, PollFlags::IN)))
        };
        let (socket, peer) = std::future::poll_fn(|cx| self.socket.poll_reading(cx, accept)).await?;
        Ok((
            Socket::accepted(socket.into()),
            peer.as_socket().map_or_else(|| self.listener.address.clone(), Address::Tcp),
        ))
    }
}
