//! One client's statements, by its names for them.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Entry, Stamp, StatementId, limit_error};
use crate::wire::Report;

/// The text that one client may have prepared.
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct Statements {
    unnamed: Option<Entry>,
    /// Most names fit in the table itself, which saves each Bind a cache miss.
    named: HashMap<SmallVec<[u8; 24]>, Entry>,
    bytes: usize,
}

impl Statements {
    #[inline]
    pub fn get(&mut self, name: &[u8]) -> Option<&mut Entry> {
        if name.is_empty() { self.unnamed.as_mut() } else { self.named.get_mut(name) }
    }

    #[inline]
    pub fn set(&mut self, name: Box<[u8]>, entry: Option<Entry>) {
        if name.is_empty() {
            return self.unnamed = entry;
        }
        let cost = |entry: &Option<Entry>| entry.as_ref().map_or(0, |entry| entry.statement().cost());
        self.bytes += cost(&entry);
        self.bytes -= cost(&match entry {
            Some(entry) => self.named.insert(SmallVec::from_slice(&name), entry),
            None => self.named.remove(&*name),
        });
    }

    pub fn retain_named(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.named.retain(|_, entry| keep(entry));
        self.named.shrink_to_fit();
        self.bytes = self.named.values().map(|entry| entry.statement().cost()).sum();
    }

    /// Those that were parsed from `first` on may have found objects that other backends could not see until now.
    pub fn renew_since(&mut self, first: Stamp) {
        let now = Stamp::next();
        for entry in self.named.values_mut().filter(|entry| entry.parsed() >= first) {
            entry.set_parsed(now);
        }
    }

    /// The unnamed one has the empty name.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        let named = self.named.iter().map(|(name, entry)| (&name[..], entry));
        self.unnamed.iter().map(|entry| (&b""[..], entry)).chain(named)
    }

    pub fn named_count(&self) -> usize {
        self.named.len()
    }

    pub fn name_of(&self, id: StatementId) -> Option<&[u8]> {
        self.named.iter().find_map(|(name, entry)| (entry.statement().id() == id).then_some(&**name))
    }

    /// `pending` statements are on their way, and not yet counted here.
    pub fn check_room(&self, pending: usize, max_count: usize) -> Result<(), Report> {
        if self.named.len() + pending >= max_count {
            return Err(limit_error(format!(
                "this session has max_client_prepared_statements ({max_count}) prepared statements"
            )));
        }
        if self.bytes > MAX_BYTES {
            return Err(limit_error(format!("this session's prepared statements are over {} MiB", MAX_BYTES >> 20)));
        }
        Ok(())
    }
}
