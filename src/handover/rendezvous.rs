//! Where the processes that have one configuration find each other: a socket in the abstract namespace, which leaves
//! no file behind. Its listener is handed on with the others.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};

use super::channel::Channel;
use crate::config::{Config, Listen, Origin, Source};

#[derive(Clone)]
pub struct Rendezvous(SocketAddr);

/// Links are not followed, since a deployment may point them elsewhere.
fn without_parents(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain
}

impl Rendezvous {
    /// Anyone can list such names, so no password goes into it.
    pub fn new(source: &Source, config: &Config) -> io::Result<Rendezvous> {
        let mut identity = match &source.origin {
            Origin::File(path) => without_parents(&std::path::absolute(path)?).into_os_string().into_encoded_bytes(),
            Origin::Url(_) => {
                let entries = config.databases.iter().map(|(name, entry)| {
                    let hosts: Vec<_> = config.hosts(entry).iter().map(ToString::to_string).collect();
                    format!("{}@{}/{name}", entry.user.as_deref().unwrap_or_default(), hosts.join(","))
                });
                entries.collect::<String>().into_bytes()
            }
        };
        // It is how several instances of one source are told apart.
        if let Some(Listen { addr, port }) = &source.overrides.listen {
            identity.extend(format!("\0{addr}:{port}").bytes());
        }
        let (user, hash) = (rustix::process::geteuid().as_raw(), hex::encode(digest(&SHA256, &identity)));
        SocketAddr::from_abstract_name(format!("lockkeeper-{user}-{hash}")).map(Rendezvous)
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&self.0)
    }

    /// `None` if no process has it.
    pub async fn call(&self, patience: Duration) -> io::Result<Option<Channel>> {
        let stream = match UnixStream::connect_addr(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            connected => connected?,
        };
        stream.set_nonblocking(true)?;
        Channel::open(tokio::net::UnixStream::from_std(stream)?, patience).await.map(Some)
    }
}
