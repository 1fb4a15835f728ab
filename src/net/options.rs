//! Socket options, which decide how soon a vanished peer is noticed.

use std::io;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use crate::config::Settings;

/// What Linux accepts for `TCP_MAXSEG`.
const MIN_SEGMENT: usize = 536;
const MAX_SEGMENT: usize = 32_767;

/// For a TCP socket. Connections inherit these from their listener.
pub fn tune(socket: &Socket, settings: &Settings) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    if settings.tcp_keepalive {
        let set = |time: Duration| Some(time.max(Duration::from_secs(1))).filter(|_| !time.is_zero());
        let mut keepalive = TcpKeepalive::new();
        keepalive = set(settings.tcp_keepidle).into_iter().fold(keepalive, TcpKeepalive::with_time);
        keepalive = set(settings.tcp_keepintvl).into_iter().fold(keepalive, TcpKeepalive::with_interval);
        if settings.tcp_keepcnt > 0 {
            keepalive = keepalive.with_retries(settings.tcp_keepcnt.try_into().unwrap_or(u32::MAX));
        }
        socket.set_tcp_keepalive(&keepalive)?;
    } else {
        socket.set_keepalive(false)?;
    }
    socket.set_tcp_user_timeout(Some(settings.tcp_user_timeout))?;
    if settings.tcp_socket_buffer > 0 {
        socket.set_send_buffer_size(settings.tcp_socket_buffer)?;
        socket.set_recv_buffer_size(settings.tcp_socket_buffer)?;
        // A buffer that holds one segment waits out the peer's delayed acknowledgement for each.
        if let half @ ..=MAX_SEGMENT = settings.tcp_socket_buffer / 2 {
            socket.set_tcp_mss(half.max(MIN_SEGMENT) as u32)?;
        }
    }
    Ok(())
}

/// What the kernel knows about the bytes that were written to a TCP socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Done,
    UnderWay,
    /// The peer answers, and has no room because it is not reading.
    Stalled,
}

/// No maintained crate wraps `TCP_INFO` or `TCP_DEFER_ACCEPT`.
#[expect(unsafe_code)]
mod raw {
    use std::io;
    use std::os::fd::AsRawFd;

    use super::{Delivery, Socket};

    /// The start of Linux's `struct tcp_info`, as far as `tcpi_snd_wnd`.
    #[repr(C)]
    struct Info {
        state: [u8; 3],
        unanswered_probes: u8,
        timers: [u32; 5],
        unacknowledged: u32,
        counters: [u32; 29],
        unsent: u32,
        rates: [u32; 20],
        peer_window: u32,
    }

    pub fn delivery(socket: &Socket) -> Delivery {
        // A kernel before 5.4 leaves the window as it is here.
        let mut info = Info {
            state: [0; 3],
            unanswered_probes: 0,
            timers: [0; 5],
            unacknowledged: 0,
            counters: [0; 29],
            unsent: 0,
            rates: [0; 20],
            peer_window: 1,
        };
        let mut len = size_of::<Info>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `Info`.
        unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len)
        };
        if info.unacknowledged == 0 && info.unsent == 0 {
            Delivery::Done
        } else if (info.peer_window == 0 || info.unacknowledged == 0) && info.unanswered_probes < 2 {
            Delivery::Stalled
        } else {
            Delivery::UnderWay
        }
    }

    pub fn defer_accept(listener: &Socket, seconds: libc::c_int) -> io::Result<()> {
        let len = size_of_val(&seconds) as libc::socklen_t;
        // SAFETY: the kernel reads `len` bytes, which is the size of `seconds`.
        match unsafe {
            libc::setsockopt(
                listener.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_DEFER_ACCEPT,
                (&raw const seconds).cast(),
                len,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

pub use raw::{defer_accept, delivery};
