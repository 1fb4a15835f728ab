//! What operators want to know about a backend's locks and the server cannot say: the name, the
//! statement and the time. These notes decorate `pg_locks`; no pin depends on them.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use dashmap::{DashMap, Entry};
use foldhash::HashMap;

use crate::clock::Moment;
use crate::saved;
use crate::sql::{Call, Key, Level, Mode};

/// Past this, the newest locks of a backend are shown without a note.
pub const MAX_NOTES: usize = 10_000;
const MAX_QUERY_LEN: usize = 1024;

/// The names behind the keys that are in use in one database.
#[derive(Debug, Default)]
pub struct LockNames(DashMap<Key, (Arc<[u8]>, usize), foldhash::fast::RandomState>);

#[derive(Debug)]
pub struct NameInUse {
    names: Arc<LockNames>,
    key: Key,
}

impl LockNames {
    /// Also gives the name that was there first, if it is another.
    pub(in crate::session) fn claim(self: &Arc<Self>, key: Key, name: &Arc<[u8]>) -> (NameInUse, Option<Arc<[u8]>>) {
        let mut entry = self.0.entry(key).or_insert_with(|| (name.clone(), 0));
        entry.1 += 1;
        (NameInUse { names: self.clone(), key }, (entry.0 != *name).then(|| entry.0.clone()))
    }

    pub fn get(&self, key: Key) -> Option<Arc<[u8]>> {
        self.0.get(&key).map(|entry| entry.0.clone())
    }
}

impl Drop for NameInUse {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.names.0.entry(self.key) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
            }
        }
    }
}

#[derive(Debug, Clone)]
pub struct Note {
    /// `None` if only the server could work it out.
    pub key: Option<Key>,
    pub mode: Mode,
    /// `None` for a lock that is taken inside a routine.
    pub level: Option<Level>,
    pub name: Option<Arc<[u8]>>,
    pub since: Moment,
    pub query: Arc<[u8]>,
    /// It is known to be a session lock, and held.
    pub confirmed: bool,
    pub(in crate::session) name_in_use: Option<Arc<NameInUse>>,
    id: u64,
}

impl Note {
    pub fn new(call: Option<&Call>, query: Arc<[u8]>, since: Moment) -> Note {
        Note {
            key: call.and_then(|call| call.key),
            mode: call.map_or(Mode::Exclusive, |call| call.function.mode),
            level: call.map(|call| call.function.level),
            name: call.and_then(|call| call.name.as_deref()).map(Arc::from),
            since,
            query,
            confirmed: false,
            name_in_use: None,
            id: 0,
        }
    }

    pub fn shorten(query: &[u8]) -> Arc<[u8]> {
        query.get(..MAX_QUERY_LEN).unwrap_or(query).into()
    }
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.key, &self.name) {
            (Some(key), Some(name)) => write!(f, "{key} (\"{}\")", String::from_utf8_lossy(name)),
            (Some(key), None) => key.fmt(f),
            (None, _) => f.write_str("a lock with a computed key"),
        }
    }
}

/// One backend's notes, oldest first.
#[derive(Debug, Default, Clone)]
pub struct Holdings {
    notes: VecDeque<Note>,
    last_id: u64,
    unconfirmed: usize,
}

impl Holdings {
    pub fn notes(&self) -> impl DoubleEndedIterator<Item = &Note> {
        self.notes.iter()
    }

    pub fn oldest_held(&self) -> Option<&Note> {
        self.notes.iter().find(|note| note.confirmed)
    }

    /// Gives the best note for each lock that the server shows.
    pub fn index<'a>(&'a self) -> impl Fn(Key, Mode, bool) -> Option<&'a Note> {
        let keyed: HashMap<_, _> =
            self.notes.iter().rev().filter_map(|note| Some(((note.key?, note.mode), note))).collect();
        let unkeyed = self.notes.iter().filter(|note| note.key.is_none());
        let (held, latest) = (unkeyed.clone().rfind(|note| note.confirmed), unkeyed.clone().next_back());
        move |key, mode, granted| keyed.get(&(key, mode)).copied().or(if granted { held.or(latest) } else { latest })
    }

    pub(in crate::session) fn add(&mut self, note: Note) -> u64 {
        self.last_id += 1;
        if self.notes.len() < MAX_NOTES {
            self.unconfirmed += 1;
            self.notes.push_back(Note { id: self.last_id, ..note });
        }
        self.last_id
    }

    /// The call that `id` stands for took its lock, or did not.
    pub(in crate::session) fn conclude(&mut self, id: u64, taken: bool) {
        let Some(index) = self.notes.iter().rposition(|note| note.id == id && !note.confirmed) else { return };
        self.unconfirmed -= 1;
        match self.notes.get_mut(index) {
            Some(note) if taken => note.confirmed = true,
            _ => drop(self.notes.remove(index)),
        }
    }

    pub(in crate::session) fn release(&mut self, call: &Call) {
        let is_candidate = |note: &Note| note.confirmed && note.mode == call.function.mode;
        let is_exact = |note: &Note| note.mode == call.function.mode && note.key.is_some() && note.key == call.key;
        let exact = self.notes.iter().rposition(|note| note.confirmed && is_exact(note));
        // In doubt the oldest goes, so that no timeout ends a lock early.
        let guess =
            || self.notes.iter().position(|note| is_candidate(note) && (note.key.is_none() || call.key.is_none()));
        exact.or_else(guess).map(|index| self.notes.remove(index));
    }

    pub(in crate::session) fn release_all(&mut self) {
        self.notes.retain(|note| !note.confirmed);
    }

    /// The transaction is over, and every session lock that it left has been confirmed.
    pub(in crate::session) fn drop_unconfirmed(&mut self) {
        if std::mem::take(&mut self.unconfirmed) > 0 {
            self.notes.retain(|note| note.confirmed);
        }
    }

    /// `locks` are all that the server says the backend holds.
    pub(in crate::session) fn reconcile(&mut self, locks: &[(Key, Mode)], now: Moment) {
        let mut candidates = std::mem::take(self);
        candidates.notes.retain(|note| note.level != Some(Level::Transaction));
        let (index, unknown) = (candidates.index(), Note::new(None, Arc::default(), now));
        let note = |&(key, mode): &(Key, Mode)| {
            let best = index(key, mode, true).unwrap_or(&unknown).clone();
            Note { key: Some(key), mode, level: Some(Level::Session), confirmed: true, ..best }
        };
        let mut notes: Vec<Note> = locks.iter().map(note).collect();
        notes.sort_by_key(|note| note.since);
        *self = Holdings { notes: notes.into(), last_id: candidates.last_id, unconfirmed: 0 };
    }
}

impl Holdings {
    pub fn save(&self) -> Vec<saved::Note> {
        let save = |note: &Note| saved::Note {
            key: note.key.map(Key::save),
            is_shared: note.mode == Mode::Shared,
            is_session_level: note.level.map(|level| level == Level::Session),
            name: note.name.clone().map(Bytes::from_owner),
            since: note.since,
            query: Bytes::from_owner(note.query.clone()),
            is_confirmed: note.confirmed,
        };
        self.notes.iter().map(save).collect()
    }

    pub fn load(saved: &[saved::Note], names: &Arc<LockNames>) -> Holdings {
        let load = |(id, note): (u64, &saved::Note)| {
            let (key, name) = (note.key.map(Key::load), note.name.as_deref().map(Arc::from));
            Note {
                name_in_use: key.zip(name.as_ref()).map(|(key, name)| Arc::new(names.claim(key, name).0)),
                key,
                mode: if note.is_shared { Mode::Shared } else { Mode::Exclusive },
                level: note
                    .is_session_level
                    .map(|is_session| if is_session { Level::Session } else { Level::Transaction }),
                name,
                since: note.since,
                query: note.query[..].into(),
                confirmed: note.is_confirmed,
                id,
            }
        };
        let unconfirmed = saved.iter().filter(|note| !note.is_confirmed).count();
        Holdings { notes: (1..).zip(saved).map(load).collect(), last_id: saved.len() as u64, unconfirmed }
    }
}
