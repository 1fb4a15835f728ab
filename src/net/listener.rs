//! Listening sockets.

use std::fs;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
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

/// All that the settings ask for.
#[derive(Debug, Clone, Default)]
pub struct Listeners {
    pub clients: Vec<Listener>,
    pub http: Option<Listener>,
}

impl Listeners {
    /// Those that are `inherited` from another process are used again.
    pub fn bind(settings: &Settings, inherited: &Listeners) -> io::Result<Listeners> {
        let bind_http = |address| {
            Listener::bind(Address::Tcp(address), settings, inherited.http.as_slice()).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot listen on {address} (http_listen): {error}"))
            })
        };
        let clients = Listener::bind_all(settings, &inherited.clients)?;
        Ok(Listeners { clients, http: settings.http_listen.map(bind_http).transpose()? })
    }
}

impl Listener {
    /// One for each address in the settings, and one for the Unix socket.
    fn bind_all(settings: &Settings, inherited: &[Listener]) -> io::Result<Vec<Listener>> {
        let mut listeners = Listener::bind_tcp(settings, inherited)?;
        if let Some(directory) = &settings.unix_socket_dir {
            let address = Address::unix(directory, settings.listen_port);
            let explain = |error: io::Error| {
                let is_twin = settings.so_reuseport && error.kind() == io::ErrorKind::AddrInUse;
                let hint = if is_twin {
                    "; so_reuseport shares only TCP ports, so give each process its own unix_socket_dir, or take over with -R"
                } else {
                    ""
                };
                io::Error::new(error.kind(), format!("cannot listen on {address}: {error}{hint}"))
            };
            listeners.push(Listener::bind(address.clone(), settings, inherited).map_err(explain)?);
        }
        Ok(listeners)
    }

    /// As in PgBouncer and PostgreSQL, an address that this machine lacks is passed over if another works.
    fn bind_tcp(settings: &Settings, inherited: &[Listener]) -> io::Result<Vec<Listener>> {
        let port = settings.listen_port;
        let explain = |host: &str, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {host}:{port}: {error}"))
        };
        let mut wanted = Vec::new();
        for host in &settings.listen_addr {
            let names = if host == "*" { vec!["0.0.0.0", "::"] } else { vec![host.as_str()] };
            for name in names {
                let addresses = (name, port).to_socket_addrs().map_err(|error| explain(host, error))?;
                wanted.extend(addresses.map(|address| (host, address)));
            }
        }
        // Wildcards first, since they cover the rest.
        wanted.sort_by_key(|(_, address)| !address.ip().is_unspecified());
        let (mut listeners, mut bound, mut failures) = (Vec::new(), Vec::<SocketAddr>::new(), Vec::new());
        let mut served = Vec::new();
        for (host, address) in wanted {
            let covers = |other: &SocketAddr| {
                *other == address || (other.ip().is_unspecified() && other.is_ipv4() == address.is_ipv4())
            };
            if !bound.iter().any(covers) {
                match Listener::bind(Address::Tcp(address), settings, inherited) {
                    Ok(listener) => listeners.push(listener),
                    Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(explain(host, error)),
                    Err(error) => {
                        failures.push((host, error));
                        continue;
                    }
                }
                bound.push(address);
            }
            served.push(host);
        }
        for (host, error) in failures.into_iter().filter(|(host, _)| !served.contains(host)) {
            if listeners.is_empty() {
                return Err(explain(host, error));
            }
            tracing::warn!("{}", explain(host, error));
        }
        Ok(listeners)
    }

    fn open(address: &Address, settings: &Settings, inherited: &[Listener]) -> io::Result<Arc<socket2::Socket>> {
        if let Some(same) = inherited.iter().find(|listener| listener.address == *address) {
            return Ok(same.socket.clone());
        }
        let raw = address.raw()?;
        let open = || socket2::Socket::new(raw.domain(), Type::STREAM.nonblocking(), None);
        let socket = open()?;
        if address.ip().is_some() {
            // A wider or a narrower address on their port can be bound only so, while the old process listens.
            let rivals = inherited.iter().filter(|other| other.address.host_and_port().1 == address.host_and_port().1);
            let rivals: Vec<_> = rivals.collect();
            for rival in &rivals {
                rival.socket.set_reuse_port(true)?;
            }
            socket.set_reuse_address(true)?;
            socket.set_reuse_port(settings.so_reuseport || !rivals.is_empty())?;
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
        Ok(Arc::new(socket))
    }

    fn bind(mut address: Address, settings: &Settings, inherited: &[Listener]) -> io::Result<Listener> {
        let socket = Listener::open(&address, settings, inherited)?;
        if let Some(file) = address.file() {
            let mode = settings.unix_socket_mode;
            // Three digits that, read as decimal, come to more than permission bits.
            if (0o1000..=777).contains(&mode) {
                tracing::warn!(
                    "unix_socket_mode comes to 0{mode:o}, as in PgBouncer; if {mode} is octal, write 0{mode}"
                );
            }
            fs::set_permissions(file, fs::Permissions::from_mode(mode))?;
            if let Some(name) = &settings.unix_socket_group {
                let group =
                    nix::unistd::Group::from_name(name)?.map(|group| group.gid.as_raw()).or_else(|| name.parse().ok());
                let group = group
                    .ok_or_else(|| io::Error::other(format!("unix_socket_group: there is no group \"{name}\"")))?;
                std::os::unix::fs::chown(file, None, Some(group))?;
            }
        }
        address = socket.local_addr()?.as_socket().map_or(address, Address::Tcp);
        let listener = Listener { socket, address };
        listener.tune(settings)?;
        listener.socket.listen(settings.listen_backlog.try_into().unwrap_or(i32::MAX))?;
        // Not before, since `listen` too looks for rivals.
        if listener.address.ip().is_some() {
            listener.socket.set_reuse_port(settings.so_reuseport)?;
        }
        Ok(listener)
    }

    pub fn inherit(fd: OwnedFd, address: Address) -> Listener {
        Listener { socket: Arc::new(fd.into()), address }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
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

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.socket.unwatch();
    }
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
