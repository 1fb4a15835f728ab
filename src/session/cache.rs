//! The shared prepared statements that one backend has, under the proxy's names.

use std::sync::Arc;

use foldhash::HashMap;

use super::statement::Statement;

/// Clients cannot use statement names that start so.
pub const PREFIX: &str = "lockkeeper_";
/// A server's plans are many times the size of their text.
const MAX_BYTES: usize = 8 << 20;

/// A backend never uses one twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerName([u8; PREFIX.len() + 12]);

impl ServerName {
    /// For the proxy's own statements and portals.
    pub const OWN: ServerName = ServerName::new(0);
    /// Never prepared: asking for it makes the server fail.
    pub const ABSENT: ServerName = ServerName::new(1);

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
    statement: Arc<Statement>,
    used: u64,
}

#[derive(Debug, Default)]
pub struct Cache {
    /// Keyed by the statement's address, which is unique while the entry holds it.
    named: HashMap<usize, Cached>,
    /// `None` if the backend's unnamed statement, should it have one, may be anyone's.
    pub unnamed: Option<Arc<Statement>>,
    /// Names to close before the backend runs anything else.
    pub unwanted: Vec<Box<[u8]>>,
    bytes: usize,
    names_made: u64,
    uses: u64,
}

fn address(statement: &Arc<Statement>) -> usize {
    Arc::as_ptr(statement).addr()
}

impl Cache {
    pub fn count(&self) -> usize {
        self.named.len()
    }

    pub fn new_name(&mut self) -> ServerName {
        self.names_made += 1;
        ServerName::new(self.names_made + 1)
    }

    #[inline]
    pub fn name_of(&mut self, statement: &Arc<Statement>) -> Option<ServerName> {
        self.uses += 1;
        let cached = self.named.get_mut(&address(statement))?;
        cached.used = self.uses;
        Some(cached.name)
    }

    /// The statement whose name stands in `text`.
    pub fn find_in(&self, text: &[u8]) -> Option<(ServerName, &Arc<Statement>)> {
        let cached = self.named.values().find(|cached| memchr::memmem::find(text, cached.name.bytes()).is_some())?;
        Some((cached.name, &cached.statement))
    }

    /// An older copy wins, since it may have a plan, and then this returns false. The least recently used make room.
    pub fn insert(&mut self, statement: Arc<Statement>, name: ServerName, max_count: usize) -> bool {
        if self.name_of(&statement).is_some() {
            self.unwanted.push(name.bytes().into());
            return false;
        }
        while (self.named.len() >= max_count || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.named.values().min_by_key(|cached| cached.used)
            && let Some(evicted) = self.remove(&oldest.statement.clone())
        {
            self.unwanted.push(evicted.bytes().into());
        }
        self.bytes += statement.cost();
        self.named.insert(address(&statement), Cached { name, statement, used: self.uses });
        true
    }

    fn remove(&mut self, statement: &Arc<Statement>) -> Option<ServerName> {
        let cached = self.named.remove(&address(statement))?;
        self.bytes -= statement.cost();
        Some(cached.name)
    }

    /// The server has dropped them all.
    pub fn clear(&mut self) {
        self.named.clear();
        self.bytes = 0;
    }

    /// The server has dropped some, and it is not known which.
    pub fn abandon(&mut self) {
        self.unwanted.extend(self.named.values().map(|cached| cached.name.bytes().into()));
        self.clear();
    }
}
