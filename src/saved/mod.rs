//! The state that one process hands to the next. Each type saves and loads itself, since its fields are its own.

mod format;

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use bytes::Bytes;

pub use format::*;

type Value = Arc<dyn Any + Send + Sync>;
type Table<S> = fn(&mut Shared) -> &mut BTreeMap<Reference, S>;

/// The sending side of one conversation.
#[derive(Default)]
pub struct Saver {
    /// By address. Each is kept alive, so that no other value gets that.
    sent: HashMap<usize, (Reference, Value)>,
    unsent: Shared,
    descriptors: Vec<OwnedFd>,
    tunnel_ends: Vec<OwnedFd>,
}

impl Saver {
    pub fn share<T: Any + Send + Sync, S>(
        &mut self,
        value: &Arc<T>,
        table: Table<S>,
        save: impl FnOnce(&mut Saver) -> S,
    ) -> Reference {
        let address = Arc::as_ptr(value).addr();
        if let Some(&(reference, _)) = self.sent.get(&address) {
            return reference;
        }
        let reference = self.sent.len() as Reference;
        self.sent.insert(address, (reference, value.clone()));
        let saved = save(self);
        table(&mut self.unsent).insert(reference, saved);
        reference
    }

    /// Those that the message which is being saved is the first to use.
    pub fn take_shared(&mut self) -> Shared {
        std::mem::take(&mut self.unsent)
    }

    pub fn descriptor(&mut self, fd: BorrowedFd<'_>) -> io::Result<Descriptor> {
        self.descriptors.push(fd.try_clone_to_owned()?);
        Ok(self.descriptors.len() - 1)
    }

    /// One end of a new pair of sockets, for a connection that cannot move.
    pub fn tunnel(&mut self) -> io::Result<Descriptor> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        far.set_nonblocking(true)?;
        self.tunnel_ends.push(near.into());
        self.descriptors.push(far.into());
        Ok(self.descriptors.len() - 1)
    }

    /// Those that go with the message that has just been saved.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.descriptors)
    }

    /// This process's ends of its tunnels, in the order in which they were made.
    pub fn take_tunnel_ends(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.tunnel_ends)
    }
}

/// The receiving side.
#[derive(Default)]
pub struct Loader {
    unused: Shared,
    loaded: HashMap<Reference, Value>,
    descriptors: Vec<Option<OwnedFd>>,
}

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the other process sent a bad {what}"))
}

impl Loader {
    /// Those that came with the message that is to be loaded.
    pub fn set_descriptors(&mut self, descriptors: Vec<OwnedFd>) {
        self.descriptors = descriptors.into_iter().map(Some).collect();
    }

    pub fn descriptor(&mut self, index: Descriptor) -> io::Result<OwnedFd> {
        self.descriptors.get_mut(index).and_then(Option::take).ok_or_else(|| malformed("descriptor"))
    }

    pub fn add_shared(&mut self, shared: Shared) {
        self.unused.origins.extend(shared.origins);
        self.unused.baselines.extend(shared.baselines);
        self.unused.statements.extend(shared.statements);
    }

    pub fn share<T: Any + Send + Sync, S>(
        &mut self,
        reference: Reference,
        table: Table<S>,
        load: impl FnOnce(S, &mut Loader) -> io::Result<Arc<T>>,
    ) -> io::Result<Arc<T>> {
        if let Some(saved) = table(&mut self.unused).remove(&reference) {
            let value = load(saved, self)?;
            self.loaded.insert(reference, value);
        }
        let value = self.loaded.get(&reference).and_then(|value| value.clone().downcast().ok());
        value.ok_or_else(|| malformed("reference"))
    }
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(bytes.as_ref())
}

pub fn list(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Bytes> {
    items.into_iter().map(bytes).collect()
}
