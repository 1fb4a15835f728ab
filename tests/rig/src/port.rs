//! Loopback ports that parallel tests, even in other processes, cannot take from each other.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};

// Below the ephemeral range, so that no outgoing connection lands on a reserved port.
const FIRST: u32 = 20_000;
const COUNT: u32 = 12_000;

/// A TCP port, reserved by holding the UDP port of the same number.
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id() % COUNT * 500;
        (0..COUNT)
            .find_map(|_| Port::claim((FIRST + (start + NEXT.fetch_add(1, Ordering::Relaxed)) % COUNT) as u16))
            .expect("no loopback port is free")
    }

    fn claim(number: u16) -> Option<Port> {
        let reservation = UdpSocket::bind(loopback(number)).ok()?;
        // Never listening, this socket is harmless even if a concurrent fork keeps it for a moment.
        let tcp = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        tcp.set_reuse_address(true).ok()?;
        tcp.bind(&loopback(number).into()).ok()?;
        Some(Port { number, _reservation: reservation })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
