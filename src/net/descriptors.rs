//! Who may take a file descriptor. The kernel gives out the lowest number that is free, so the
//! highest numbers can be kept for those who must always get one.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// Kept from clients, for backends and all that follows.
const KEPT_FROM_CLIENTS: u64 = 100;

/// The process raises it before anything asks.
static LIMIT: LazyLock<u64> = LazyLock::new(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));

fn kept_from_clients() -> u64 {
    KEPT_FROM_CLIENTS.min(*LIMIT / 4)
}

pub fn may_serve_client(fd: impl AsFd) -> bool {
    (fd.as_fd().as_raw_fd() as u64) < *LIMIT - kept_from_clients()
}

/// The last third of what is kept from clients is for the console, cancels and files.
pub fn has_room_for_backend() -> bool {
    let next = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC);
    next.is_ok_and(|fd| (fd.as_raw_fd() as u64) < *LIMIT - kept_from_clients() / 3)
}

/// How many are missing for this many more to be opened, if any are.
pub fn lacking(wanted: usize) -> std::io::Result<Option<u64>> {
    let open = std::fs::read_dir("/proc/self/fd")?.count();
    Ok(((open + wanted) as u64).checked_sub(*LIMIT).filter(|&lacking| lacking > 0))
}
