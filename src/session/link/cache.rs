//! The shared prepared statements that one backend has, under the proxy's names.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use crate::saved;
use crate::session::prepared::{Entry, Stamp, Statement, StatementId};

/// Clients cannot use statement names that start so.
pub const PREFIX: &str = "lockkeeper_";
/// A server's plans are many times the size of their text.
const MAX_BYTES: usize = 8 << 20;

/// A backend never uses one twice. Unaligned, its copies stalled a pipeline of short statements.
#[repr(align(8))]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerName([u8; PREFIX.len() + 12]);

impl ServerName {
    /// For the proxy's own statements and portals.
    pub const OWN: ServerName = ServerName::new(0);
    /// Never prepared: asking for it makes the server fail.
    pub const ABSENT: ServerName = ServerName::new(1);
    /// The check of definitions.
    pub const CHECK: ServerName = ServerName::new(2);

    const fn new(mut number: u64) -> ServerName {
        let mut name = [0; PREFIX.len() + 12];
        let (prefix, digits) = name.split_at_mut(PREFIX.len());
        prefix.copy_from_slice(PREFIX.as_bytes());
        let mut index = digits.len();
        while index > 0 {
            index -= 1;
            digits[index] = b"0123456789abcdef"[(number & 15) as usize];
            number >>= 4;
        }
        ServerName(name)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Debug)]
struct Cached {
    name: ServerName,
    /// This keeps it in the registry.
    statement: Arc<Statement>,
    sent: Stamp,
    used: u64,
}

#[derive(Debug, Default)]
pub struct Cache {
    named: HashMap<StatementId, Cached>,
    /// `None` if the backend's unnamed statement, should it have one, may be anyone's.
    unnamed: Option<StatementId>,
    /// Names to close before the backend runs anything else.
    unwanted: Vec<Box<[u8]>>,
    has_check: bool,
    bytes: usize,
    names_made: u64,
    uses: u64,
}

impl Cache {
    pub fn count(&self) -> usize {
        self.named.len()
    }

    pub fn new_name(&mut self) -> ServerName {
        self.names_made += 1;
        ServerName::new(self.names_made + 2)
    }

    #[inline]
    pub fn unnamed(&self) -> Option<StatementId> {
        self.unnamed
    }

    #[inline]
    pub fn set_unnamed(&mut self, id: Option<StatementId>) {
        self.unnamed = id;
    }

    /// Says whether the backend had it before.
    pub fn set_has_check(&mut self, has_check: bool) -> bool {
        std::mem::replace(&mut self.has_check, has_check)
    }

    pub fn close_later(&mut self, name: &[u8]) {
        self.unwanted.push(name.into());
    }

    #[inline]
    pub fn has_unwanted(&self) -> bool {
        !self.unwanted.is_empty()
    }

    pub fn take_unwanted(&mut self) -> Vec<Box<[u8]>> {
        std::mem::take(&mut self.unwanted)
    }

    /// The copy that can serve this entry.
    #[inline]
    pub fn name_of(&mut self, entry: &Entry) -> Option<ServerName> {
        let cached = self.named.get_mut(&entry.statement().id())?;
        self.uses += 1;
        cached.used = self.uses;
        (cached.sent >= entry.parsed() || cached.statement.is_private()).then_some(cached.name)
    }

    /// The statement whose name stands in `text`.
    pub fn find_in(&self, text: &[u8]) -> Option<(ServerName, StatementId)> {
        let cached = self.named.values().find(|cached| memchr::memmem::find(text, cached.name.bytes()).is_some())?;
        Some((cached.name, cached.statement.id()))
    }

    /// It replaces any older copy, and then this returns false. The least recently used make room.
    pub fn insert(&mut self, statement: Arc<Statement>, name: ServerName, sent: Stamp, max_count: usize) -> bool {
        let is_new = !self.evict(statement.id());
        while (self.named.len() >= max_count || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.named.values().min_by_key(|cached| cached.used)
        {
            self.evict(oldest.statement.id());
        }
        self.bytes += statement.cost();
        self.uses += 1;
        self.named.insert(statement.id(), Cached { name, statement, sent, used: self.uses });
        is_new
    }

    fn evict(&mut self, id: StatementId) -> bool {
        let Some(cached) = self.named.remove(&id) else { return false };
        self.bytes -= cached.statement.cost();
        self.close_later(cached.name.bytes());
        true
    }

    /// The server has dropped them all.
    pub fn clear(&mut self) {
        self.named.clear();
        self.has_check = false;
        self.bytes = 0;
    }

    /// The server has dropped some, and it is not known which.
    pub fn abandon(&mut self) {
        self.unwanted.extend(self.named.values().map(|cached| cached.name.bytes().into()));
        self.clear();
    }
}

impl Cache {
    /// All the names of the proxy's that the backend may have, and how many it has been given.
    pub(super) fn save(&self) -> (Vec<Bytes>, u64) {
        let names = self.named.values().map(|cached| cached.name.bytes());
        let check = self.has_check.then_some(ServerName::CHECK.bytes());
        (saved::list(names.chain(check).chain(self.unwanted.iter().map(|name| &**name))), self.names_made)
    }

    pub(super) fn load(names: &[Bytes], names_made: u64) -> Cache {
        Cache { unwanted: names.iter().map(|name| name[..].into()).collect(), names_made, ..Cache::default() }
    }
}
