//! The clients that wait for a pin permit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Recipient;
use super::ledger::{EntryId, PoolId};
use crate::clock::Moment;
use crate::session::PinKind;

/// Waiters of one class all get the same answer, so only the oldest of each is asked about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub pool: PoolId,
    pub kind: PinKind,
    /// In mid-transaction, with a backend.
    pub is_stalled: bool,
}

/// Oldest first.
type Waiters<B> = BTreeMap<(Moment, EntryId), Arc<dyn Recipient<B>>>;

pub struct PinLine<B> {
    classes: BTreeMap<Class, Waiters<B>>,
    places: HashMap<EntryId, (Class, Moment)>,
}

impl<B> PinLine<B> {
    pub fn new() -> PinLine<B> {
        PinLine { classes: BTreeMap::new(), places: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn join(&mut self, entry: EntryId, class: Class, since: Moment, recipient: Arc<dyn Recipient<B>>) {
        self.classes.entry(class).or_default().insert((since, entry), recipient);
        self.places.insert(entry, (class, since));
    }

    pub fn leave(&mut self, entry: EntryId) -> Option<Arc<dyn Recipient<B>>> {
        let (class, since) = self.places.remove(&entry)?;
        let waiters = self.classes.get_mut(&class)?;
        let recipient = waiters.remove(&(since, entry));
        if waiters.is_empty() {
            self.classes.remove(&class);
        }
        recipient
    }

    /// The one to call first among the classes that `accepts`: a stalled one, and then the oldest.
    pub fn first(&self, accepts: impl Fn(Class) -> bool) -> Option<EntryId> {
        let classes = self.classes.iter().filter(|(class, _)| accepts(**class));
        let firsts = classes.filter_map(|(class, waiters)| Some((!class.is_stalled, *waiters.first_key_value()?.0)));
        firsts.min().map(|(_, (_, entry))| entry)
    }

    /// The newest of the stalled ones in the pools that `accepts`.
    pub fn last_stalled(&self, accepts: impl Fn(PoolId) -> bool) -> Option<(Class, EntryId)> {
        let classes = self.classes.iter().filter(|(class, _)| class.is_stalled && accepts(class.pool));
        let lasts = classes.filter_map(|(class, waiters)| Some((*waiters.last_key_value()?.0, *class)));
        lasts.max().map(|((_, entry), class)| (class, entry))
    }

    pub fn count(&self, pool: PoolId) -> usize {
        self.classes.iter().filter(|(class, _)| class.pool == pool).map(|(_, waiters)| waiters.len()).sum()
    }
}
