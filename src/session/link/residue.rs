//! What a client has left on its backend, and what it may have left since the server was last asked.

use std::sync::Arc;

use parking_lot::Mutex;

use super::locks::LockState;
use super::{Holdings, Note};
use crate::clock::Moment;
use crate::saved;
use crate::session::probe::Findings;
use crate::session::settings::SettingsDoubt;
use crate::sql::{Action, Effects, Key, Mode};

/// A cancel or a timeout of the client's can hit a probe, so one failure proves little.
const PROBE_ATTEMPTS: u8 = 2;

const PINNED_OBJECTS: [(Effects, Pins); 3] =
    [(Effects::TEMP, Pins::TEMP), (Effects::CURSOR, Pins::CURSOR), (Effects::PREPARED, Pins::PREPARED)];

bitflags::bitflags! {
    /// Why a client keeps its backend between transactions.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
    pub struct Pins: u8 {
        const LOCK = 1;
        /// A subscription that the shared listener cannot take, or that stays with another pin.
        const LISTEN = 1 << 1;
        const TEMP = 1 << 2;
        const CURSOR = 1 << 3;
        const PREPARED = 1 << 4;
        /// An unnamed statement that was too long to carry.
        const STATEMENT = 1 << 5;
        /// State that can be neither read back nor undone, such as a random seed.
        const PERMANENT = 1 << 6;
        /// A probe failed.
        const UNVERIFIED = 1 << 7;
    }
}

impl Pins {
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }

    /// One that this release does not know keeps its backend for good.
    pub fn load(names: &[String]) -> Pins {
        names.iter().map(|name| Pins::from_name(&name.to_ascii_uppercase()).unwrap_or(Pins::PERMANENT)).collect()
    }
}

#[derive(Debug, Default)]
pub struct Residue {
    locks: LockState,
    /// But for `LOCK`, which `locks` decides.
    pins: Pins,
    /// But for `LOCKS`.
    doubts: Effects,
    settings: SettingsDoubt,
    /// The oldest snapshot that vouched for code which has run since the definitions were last checked.
    unchecked: Option<u64>,
    /// The oldest that was stale when such code ran.
    stale: Option<u64>,
    /// Some statement called a routine that its snapshot did not have.
    called_unknown: bool,
    /// The backend is known to listen for its client.
    is_subscribed: bool,
    is_urgent: bool,
    failed_probes: u8,
    /// Counts the statements that have put the locks in doubt since the backend last settled.
    lock_doubts: u32,
    holdings: Arc<Mutex<Holdings>>,
    has_notes: bool,
    /// Names that the client may have given to SQL `PREPARE`.
    sql_names: Vec<Box<[u8]>>,
}

impl Residue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.doubts.is_empty()
            && self.locks == LockState::Clean
            && self.pins.is_empty()
            && self.unchecked.is_none()
            && !self.is_subscribed
    }

    #[inline]
    pub fn pins(&self) -> Pins {
        let pins = if self.locks.holds() { self.pins | Pins::LOCK } else { self.pins };
        if self.is_subscribed && !pins.is_empty() { pins | Pins::LISTEN } else { pins }
    }

    #[inline]
    pub fn set_unnamed_statement(&mut self, stays_here: bool) {
        self.pins.set(Pins::STATEMENT, stays_here);
    }

    /// For a statement that is about to run, or one that has run and did more than it said.
    pub fn doubt(&mut self, effects: Effects) {
        if effects.contains(Effects::LOCKS) {
            self.locks = self.locks.doubted();
            self.lock_doubts = self.lock_doubts.saturating_add(1);
        }
        if effects.contains(Effects::PERMANENT) {
            self.pins |= Pins::PERMANENT;
        }
        self.called_unknown |= effects.contains(Effects::UNKNOWN);
        if effects.intersects(Effects::SETTINGS) {
            self.settings.note_change(effects);
        }
        self.doubts |= effects & (Effects::SETTINGS | Effects::OBJECTS | Effects::RELEASES | Effects::HIDDEN_SETTINGS);
    }

    #[inline]
    pub fn doubts(&self, any: Effects) -> bool {
        self.doubts.intersects(any) || any.contains(Effects::LOCKS) && self.locks.is_unknown()
    }

    /// What is in doubt must be settled before the client's next transaction.
    pub fn hasten(&mut self) {
        self.is_urgent = true;
    }

    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    /// Whether settling its doubts is likely to leave nothing.
    pub fn may_come_clean(&self) -> bool {
        self.pins.is_empty()
            && (!self.locks.holds() || self.locks.is_unknown() && self.holdings.lock().oldest_held().is_none())
    }

    pub fn settings_doubt(&mut self) -> &mut SettingsDoubt {
        &mut self.settings
    }

    /// The settings are known without a probe.
    pub fn note_settings_known(&mut self) {
        self.doubts -= Effects::SETTINGS | Effects::HIDDEN_SETTINGS;
        self.settings.settle(self.pins.contains(Pins::PREPARED));
    }

    /// The client goes on, so one more probe is worth a try.
    #[inline]
    pub fn note_request(&mut self) {
        self.failed_probes = self.failed_probes.min(PROBE_ATTEMPTS - 1);
    }

    pub fn note_sql_prepare(&mut self, name: &[u8]) {
        if !self.may_have_prepared(name) {
            self.sql_names.push(name.into());
        }
    }

    pub fn may_have_prepared(&self, name: &[u8]) -> bool {
        self.sql_names.iter().any(|own| **own == *name)
    }

    /// All that `DISCARD ALL` drops is gone.
    pub fn note_discarded(&mut self) {
        self.release_all();
        self.pins &= Pins::PERMANENT;
        self.is_subscribed = false;
        self.doubts = Effects::empty();
        self.settings = SettingsDoubt::default();
        (self.unchecked, self.stale, self.called_unknown) = (None, None, false);
        self.failed_probes = 0;
        self.sql_names.clear();
    }

    pub(super) fn note_scrubbed(&mut self) {
        self.note_discarded();
        self.lock_doubts = 0;
        *self.holdings.lock() = Holdings::default();
    }
}

/// Definitions.
impl Residue {
    #[inline]
    pub fn unchecked(&self) -> Option<u64> {
        self.unchecked
    }

    #[inline]
    pub fn doubt_definitions(&mut self, version: u64) {
        self.unchecked = Some(self.unchecked.map_or(version, |older| older.min(version)));
    }

    pub fn note_definitions_checked(&mut self) {
        self.unchecked = None;
    }

    /// The code that has run may not be what the snapshot says.
    pub fn distrust_definitions(&mut self) {
        self.stale = self.stale.into_iter().chain(self.unchecked.take()).min();
        self.doubt(Effects::OPAQUE);
    }

    pub fn stale(&self) -> Option<u64> {
        self.stale
    }

    /// A probe has read the code that the snapshot lacks. Says whether a statement called any that is new.
    pub fn note_new_code_read(&mut self) -> bool {
        self.stale = None;
        self.called_unknown
    }
}

/// The subscription.
impl Residue {
    pub fn set_subscribed(&mut self, is_subscribed: bool) {
        self.is_subscribed = is_subscribed;
        if !is_subscribed {
            self.pins -= Pins::LISTEN;
        }
    }

    pub fn set_subscription_pinned(&mut self, is_pinned: bool) {
        self.pins.set(Pins::LISTEN, is_pinned);
    }

    /// A client that is pinned anyway keeps it, and so depends on no other connection.
    #[inline]
    pub fn has_subscription_to_share(&self) -> bool {
        self.is_subscribed && self.pins().is_empty()
    }

    /// Its channels must be listed again, if it has any.
    pub fn doubt_subscription(&mut self) {
        if self.is_subscribed {
            self.doubt(Effects::LISTEN);
        }
    }
}

/// Locks.
impl Residue {
    #[inline]
    pub fn may_hold_locks(&self) -> bool {
        self.locks != LockState::Clean
    }

    pub fn lock_doubts(&self) -> u32 {
        self.lock_doubts
    }

    pub fn holdings(&self) -> &Arc<Mutex<Holdings>> {
        &self.holdings
    }

    pub fn add_note(&mut self, note: Note) -> u64 {
        self.has_notes = true;
        self.holdings.lock().add(note)
    }

    /// After a call that did what its name says.
    pub fn count(&mut self, action: Action) {
        self.locks = self.locks.after(action);
    }

    /// These are all that the server says it holds.
    pub fn note_locks(&mut self, locks: &[(Key, Mode)], now: Moment) {
        self.locks = if locks.is_empty() { LockState::Clean } else { LockState::Held };
        self.holdings.lock().reconcile(locks, now);
    }

    pub fn release_all(&mut self) {
        self.locks = LockState::Clean;
        self.holdings.lock().release_all();
    }

    /// Between transactions.
    #[inline]
    pub fn settle_notes(&mut self) {
        self.lock_doubts = 0;
        if self.has_notes && !self.locks.is_unknown() {
            self.has_notes = false;
            self.holdings.lock().drop_unconfirmed();
        }
    }
}

/// Probes.
impl Residue {
    /// A probe would destroy the unnamed statement, and one that pins cannot be prepared again.
    #[inline]
    pub fn may_ask(&self) -> bool {
        !self.pins.contains(Pins::STATEMENT) && self.failed_probes < PROBE_ATTEMPTS
    }

    /// What the server must be asked about, which may be nothing. In session mode only locks matter.
    pub fn question(&mut self, shares_backends: bool) -> Effects {
        if self.doubts.contains(Effects::RELEASES) {
            // This may be the end of a pin, whose place in the pool another backend has taken.
            self.is_urgent |= !self.pins.is_empty();
            // Until they are gone, these can reach anything by routes that the catalog does not show.
            if self.pins.intersects(Pins::TEMP | Pins::PREPARED | Pins::CURSOR) {
                self.doubt(Effects::OPAQUE);
            }
            self.doubt_subscription();
        }
        self.doubts &= if shares_backends { Effects::PROBED | Effects::HIDDEN_SETTINGS } else { Effects::empty() };
        let locks = if self.locks.is_unknown() { Effects::LOCKS } else { Effects::empty() };
        let asked = self.doubts & Effects::PROBED | locks;
        if asked.is_empty() && self.unchecked.is_none() {
            self.note_verified();
            self.is_urgent &= self.has_subscription_to_share();
        }
        asked
    }

    pub fn note_objects(&mut self, findings: &Findings) {
        let (asked, Some(objects)) = (findings.question.effects, findings.objects) else { return };
        for (_, pin) in PINNED_OBJECTS.into_iter().filter(|(effect, _)| asked.contains(*effect)) {
            self.pins.set(pin, objects.contains(pin));
        }
        if asked.contains(Effects::PREPARED) && !objects.contains(Pins::PREPARED) {
            self.sql_names.clear();
        }
        self.doubts -= Effects::OBJECTS;
    }

    /// Says whether this is the failure that pins.
    pub fn note_failed_probe(&mut self) -> bool {
        self.failed_probes += 1;
        // A name that the client failed to set may be one that it cannot read or reset.
        if self.doubts.intersects(Effects::SETTINGS) {
            self.doubts |= Effects::LISTED_SETTINGS;
        }
        let pins = self.failed_probes >= PROBE_ATTEMPTS && !self.pins.contains(Pins::UNVERIFIED);
        if pins {
            self.pins |= Pins::UNVERIFIED;
        }
        pins
    }

    pub fn note_verified(&mut self) {
        self.note_settings_known();
        self.pins -= Pins::UNVERIFIED;
        self.doubts = Effects::empty();
        (self.stale, self.called_unknown) = (None, false);
        self.failed_probes = 0;
    }
}

/// For a new process.
impl Residue {
    /// With `is_running`, what the statements in flight do is left to a probe.
    pub(super) fn save(&self, is_running: bool) -> saved::Residue {
        let is_in_doubt = is_running || self.doubts(Effects::all()) || self.unchecked.is_some();
        let lock = if self.locks.holds() { Pins::LOCK } else { Pins::empty() };
        saved::Residue {
            pins: (self.pins | lock).names().collect(),
            lock_count: if let LockState::Counted(count) = self.locks { Some(count) } else { None },
            is_subscribed: self.is_subscribed,
            sql_names: saved::list(&self.sql_names),
            doubt: is_in_doubt.then(|| saved::list(self.settings.names())),
        }
    }

    pub(super) fn load(saved: saved::Residue, holdings: Holdings) -> Residue {
        let pins = Pins::load(&saved.pins);
        let uncounted = if pins.contains(Pins::LOCK) { LockState::Held } else { LockState::Clean };
        let mut residue = Residue {
            locks: saved.lock_count.map_or(uncounted, LockState::Counted),
            pins: pins - Pins::LOCK,
            is_subscribed: saved.is_subscribed,
            has_notes: true,
            holdings: Arc::new(Mutex::new(holdings)),
            sql_names: saved.sql_names.iter().map(|name| name[..].into()).collect(),
            ..Residue::default()
        };
        if let Some(names) = saved.doubt {
            residue.doubt(Effects::OPAQUE | Effects::RESETS | Effects::RELEASES);
            residue.hasten();
            for name in &names {
                residue.settings.add(name);
            }
        }
        residue
    }
}
