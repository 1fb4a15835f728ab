//! The current snapshot of one database, and the rule for when it is stale.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::{Scope, Snapshot};
use crate::clock::{AtomicMoment, Moment};
use crate::sql::Effects;

/// Every probe after opaque code reads each of these.
const MAX_CUSTOM_SETTINGS: usize = 500;

const HORIZONS_KEPT: usize = 16;

/// Shared by all catalogs, so that no verdict from one database is believed in another.
static LAST_VERSION: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Default)]
pub struct Catalog {
    snapshot: ArcSwap<Snapshot>,
    /// The snapshot's version while it can be believed, and zero otherwise.
    trusted: AtomicU64,
    has_nameless: AtomicBool,
    runs_unnamed_code: AtomicBool,
    checked: AtomicMoment,
    state: Mutex<State>,
    custom_settings: Mutex<BTreeSet<Box<[u8]>>>,
    sequences_read: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    definitions_running: usize,
    /// Counts the changes that are known to have happened.
    changes: u64,
    /// The count when the snapshot's read began.
    changes_read: Option<u64>,
    /// Those of the latest snapshots, by version.
    horizons: VecDeque<(u64, u32)>,
    /// From then on, the snapshot was believed though it may have been changed from outside.
    misled_since: Option<Moment>,
    failure: Option<String>,
    unexplained_stray: bool,
}

/// DDL that has been sent and whose transaction has not ended.
#[derive(Debug)]
pub struct Definition(Arc<Catalog>);

impl Drop for Definition {
    fn drop(&mut self) {
        self.0.update(|state| {
            state.definitions_running -= 1;
            state.changes += 1;
        });
    }
}

/// A read that has begun. It shows only the changes made before this moment.
#[derive(Debug)]
pub struct Reading(u64);

impl Catalog {
    #[inline]
    pub fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.snapshot.load()
    }

    /// Whether a verdict from this version of the snapshot still holds.
    #[inline]
    pub fn trusts(&self, version: u64) -> bool {
        version != 0 && self.trusted.load(Ordering::SeqCst) == version
    }

    pub fn is_trusted(&self) -> bool {
        self.trusted.load(Ordering::SeqCst) != 0
    }

    /// What any statement may have done, beyond what a verdict from this version of the snapshot says.
    #[inline]
    pub fn unsaid(&self, version: u64) -> Effects {
        // Read first: if the version is still trusted afterwards, this was its own.
        let nameless =
            if self.has_nameless.load(Ordering::SeqCst) { self.snapshot().nameless.always } else { Effects::empty() };
        if self.trusts(version) { nameless } else { Effects::OPAQUE }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let version = if state.doubt().is_none() { self.snapshot().version } else { 0 };
        self.trusted.store(version, Ordering::SeqCst);
    }

    pub fn begin_definition(self: &Arc<Self>) -> Definition {
        self.update(|state| state.definitions_running += 1);
        Definition(self.clone())
    }

    /// The catalog was changed from outside the proxy.
    pub fn changed(&self) {
        self.update(|state| state.changes += 1);
    }

    /// Takes a fingerprint as the server gives it now, and says whether it is the snapshot's.
    pub fn check(&self, scope: Scope, fingerprint: &[u8], now: Moment) -> bool {
        let is_same = self.snapshot().fingerprints[scope as usize] == fingerprint;
        if is_same {
            if scope == Scope::Code {
                self.checked.set(now);
            }
            return true;
        }
        self.update(|state| {
            state.misled_since = state.misled_since.or(state.doubt().is_none().then(|| self.checked()));
            state.changes += 1;
        });
        false
    }

    /// For a reading that began then. Returns since when its forerunner may have misled anyone.
    pub fn note_read(&self, began: Moment) -> Option<Moment> {
        self.checked.set(began);
        self.state.lock().misled_since.take()
    }

    #[inline]
    pub fn runs_unnamed_code(&self) -> bool {
        self.runs_unnamed_code.load(Ordering::Relaxed)
    }

    /// When its routines, views and triggers were last found unchanged.
    #[inline]
    pub fn checked(&self) -> Moment {
        self.checked.get()
    }

    /// The oldest transaction whose definitions this version may lack.
    pub fn horizon(&self, version: u64) -> Option<u32> {
        let horizons = &self.state.lock().horizons;
        horizons.iter().rfind(|(known, _)| *known <= version || version == 0).or(horizons.front()).map(|(_, xid)| *xid)
    }

    pub fn set_unexplained_stray(&self, found: bool) {
        self.update(|state| state.unexplained_stray = found);
    }

    pub fn needs_reading(&self) -> bool {
        let state = self.state.lock();
        state.changes_read.is_none_or(|read| read != state.changes && state.definitions_running == 0)
    }

    pub fn begin_reading(&self) -> Reading {
        Reading(self.state.lock().changes)
    }

    pub fn publish(&self, reading: Reading, mut snapshot: Snapshot) {
        self.update(|state| {
            self.trusted.store(0, Ordering::SeqCst);
            snapshot.version = LAST_VERSION.fetch_add(1, Ordering::Relaxed) + 1;
            for name in &snapshot.nameless.settings {
                self.note_custom_setting(name);
            }
            self.has_nameless.store(!snapshot.nameless.always.is_empty(), Ordering::SeqCst);
            self.runs_unnamed_code.store(snapshot.runs_unnamed_code, Ordering::Relaxed);
            if state.horizons.len() == HORIZONS_KEPT {
                state.horizons.pop_front();
            }
            state.horizons.push_back((snapshot.version, snapshot.horizon));
            self.snapshot.store(Arc::new(snapshot));
            (state.changes_read, state.failure) = (Some(reading.0), None);
        });
    }

    /// Says whether this failure differs from the last.
    pub fn fail(&self, reason: String) -> bool {
        let mut is_news = false;
        self.update(|state| is_news = state.failure.replace(reason.clone()) != Some(reason));
        is_news
    }

    /// Why every transaction is being probed, if it is.
    pub fn reason_to_probe(&self) -> Option<String> {
        let route =
            || Some(format!("{} reaches session state without being named", self.snapshot().nameless_route.as_ref()?));
        self.state.lock().doubt().map(str::to_owned).or_else(route)
    }

    pub fn custom_settings(&self) -> Vec<Box<[u8]>> {
        self.custom_settings.lock().iter().cloned().collect()
    }

    pub fn note_custom_setting(&self, name: &[u8]) {
        let mut names = self.custom_settings.lock();
        if names.len() < MAX_CUSTOM_SETTINGS && !names.contains(name) {
            names.insert(name.into());
        }
    }

    /// Whether any client has asked for `currval` or `lastval`.
    #[inline]
    pub fn sequences_are_read(&self) -> bool {
        self.sequences_read.load(Ordering::Relaxed)
    }

    pub fn note_sequence_read(&self) {
        self.sequences_read.store(true, Ordering::Relaxed);
    }
}

impl State {
    fn doubt(&self) -> Option<&str> {
        if self.unexplained_stray {
            Some("a stray lock came from code that the catalog does not show; RELOAD ends this")
        } else if self.definitions_running > 0 {
            Some("a transaction with DDL is running")
        } else if self.changes_read != Some(self.changes) {
            Some(self.failure.as_deref().unwrap_or("the catalog is due to be read"))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_read_begun_after_the_ddl_ended_is_believed() {
        let catalog = Arc::new(Catalog::default());
        let is_believed = || catalog.trusts(catalog.snapshot().version);
        assert!(!is_believed());
        catalog.publish(catalog.begin_reading(), Snapshot::default());
        let first = catalog.snapshot().version;
        assert!(is_believed());

        let definition = catalog.begin_definition();
        assert!(!is_believed());
        let early = catalog.begin_reading();
        drop(definition);
        catalog.publish(early, Snapshot::default());
        assert!(!is_believed() && catalog.needs_reading());

        catalog.publish(catalog.begin_reading(), Snapshot::default());
        assert!(is_believed() && !catalog.trusts(first));
    }
}
