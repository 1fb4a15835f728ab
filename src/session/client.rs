//! What a client takes with it from one backend to the next.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;

use super::begin::Postponed;
use super::prepared::{Entry, Statements};
use super::settings::timeout_setting;
use super::{Baseline, Context, Names, Origin, Profile, StartupProfile, Subscription, Vars};
use crate::saved::{self, Loader, Saver};
use crate::sql::{Dialect, Effects, Memo, Verdict};
use crate::wire::reply;

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
}

/// A verdict, and the version of the catalog snapshot that it rests on.
#[derive(Debug, Clone, Default)]
pub(super) struct Judged {
    pub verdict: Verdict,
    pub version: u64,
}

impl Judged {
    /// For a statement whose text the proxy does not have.
    pub fn unseen() -> Judged {
        Judged { verdict: Verdict::UNSEEN, version: 0 }
    }

    #[inline]
    pub fn new(text: &[u8], dialect: Dialect, cx: &Context<'_>) -> Judged {
        let snapshot = cx.snapshot();
        let verdict = MEMO.with_borrow_mut(|memo| memo.analyze(text, dialect, &snapshot.vocabulary, snapshot.version));
        Judged { verdict, version: snapshot.version }
    }

    /// Whether the SQL refers to prepared statements by their names.
    #[inline]
    pub fn names_statements(&self) -> bool {
        self.verdict.details.as_ref().is_some_and(|details| !details.statements.is_empty())
    }

    /// Whether what the server prepares for it is right for one client alone.
    #[inline]
    pub fn is_personal(&self) -> bool {
        self.verdict.effects.contains(Effects::FOLDS) || self.names_statements()
    }
}

#[derive(Debug)]
pub struct Session {
    pub(super) id: u64,
    /// The one that it was given at login.
    pub(super) pid: u32,
    pub(super) origin: Arc<Origin>,
    pub(super) profile: Profile,
    /// Those that a new backend must be given.
    pub(super) settings: Vars,
    /// The parameters that the client has been told.
    pub(super) told: Vars,
    pub(super) dialect: Dialect,
    /// Counts the changes to `settings` and `told`.
    pub(super) changes: u32,
    /// Most clients prepare nothing, and pay one pointer.
    pub(super) statements: Option<Box<Statements>>,
    /// Counts the backends that the client has had, and the times that it started afresh.
    pub(super) visits: u32,
    /// The verdict on the first message in the input, kept from before the client had a backend.
    pub(super) examined: Option<Judged>,
    /// Bytes of a refused message that are still to come.
    pub(super) unwanted: u32,
    /// The client was given an error, and what it sends is dropped up to its Sync.
    pub(super) skipping: bool,
    /// The signal that its next statement asks for has been sent.
    pub(super) has_signalled: bool,
    /// Its next statement has left a backend that was on the wrong server.
    pub(super) is_sent_home: bool,
    pub(super) postponed: Option<Box<Postponed>>,
    pub(super) subscription: Option<Arc<Subscription>>,
}

impl Session {
    pub fn new(id: u64, pid: u32, origin: Arc<Origin>, startup: StartupProfile) -> Session {
        Session {
            id,
            pid,
            profile: Profile { startup, defined: origin.defined().clone(), ..Profile::default() },
            settings: origin.initial().clone(),
            told: origin.parameters().clone(),
            dialect: origin.dialect(),
            changes: 0,
            origin,
            statements: None,
            visits: 0,
            examined: None,
            unwanted: 0,
            skipping: false,
            has_signalled: false,
            is_sent_home: false,
            postponed: None,
            subscription: None,
        }
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn settings(&self) -> &Vars {
        &self.settings
    }

    pub fn parameters(&self) -> &Vars {
        &self.told
    }

    #[inline]
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    #[inline]
    pub fn subscription(&self) -> Option<&Arc<Subscription>> {
        self.subscription.as_ref()
    }

    #[inline]
    pub(super) fn is_subscription_shared(&self) -> bool {
        self.subscription.as_ref().is_some_and(|subscription| subscription.is_shared())
    }

    #[inline]
    pub fn has_notifications(&self) -> bool {
        self.subscription.as_ref().is_some_and(|subscription| self.postponed.is_none() && subscription.has_due())
    }

    /// Writes its notifications until `to_client` has `most` bytes. No backend may be in a transaction of its.
    #[inline]
    pub fn take_notifications(&self, to_client: &mut BytesMut, most: usize) {
        if let Some(subscription) = self.subscription.as_ref().filter(|_| self.postponed.is_none()) {
            subscription.take(to_client, most);
        }
    }

    /// The value of `lock_timeout` or the like. Zero is none.
    pub fn timeout(&self, name: &[u8]) -> Duration {
        let defaults = self.origin.baseline().defaults();
        self.settings.get(name).or_else(|| defaults.get(name)).and_then(timeout_setting).unwrap_or_default()
    }

    pub fn statement_count(&self) -> usize {
        self.statements.as_deref().map_or(0, Statements::named_count)
    }

    pub(super) fn statements(&mut self) -> &mut Statements {
        self.statements.get_or_insert_default()
    }

    #[inline]
    pub(super) fn statement(&mut self, name: &[u8]) -> Option<&mut Entry> {
        self.statements.as_mut()?.get(name)
    }

    #[inline]
    pub(super) fn drop_unnamed(&mut self) {
        if let Some(statements) = &mut self.statements {
            statements.set(Box::default(), None);
        }
    }

    /// Sends a ParameterStatus for each value that the client does not have.
    #[inline]
    pub(super) fn tell(&mut self, parameters: &Vars, to_client: &mut BytesMut) {
        if self.told != *parameters {
            for (name, value) in parameters.changes_from(&self.told) {
                reply::put_parameter(to_client, name, value);
            }
            self.was_told(parameters.clone());
        }
    }

    fn was_told(&mut self, parameters: Vars) {
        if std::mem::replace(&mut self.dialect, parameters.dialect()) != self.dialect {
            self.examined = None;
        }
        self.told = parameters;
        self.changes = self.changes.wrapping_add(1);
    }

    pub(super) fn set_settings(&mut self, settings: Vars) {
        if self.settings != settings {
            self.settings = if settings == *self.origin.settings() { self.origin.settings().clone() } else { settings };
            self.changes = self.changes.wrapping_add(1);
        }
    }

    /// With other names, it may suit the backends that it has avoided.
    pub(super) fn set_defined(&mut self, defined: Names) {
        self.profile.is_strict &= self.profile.defined == defined;
        self.profile.defined = defined;
    }

    /// Keeps the defaults that it began with, on a backend that began with `baseline`.
    #[inline]
    pub(super) fn rebase(&mut self, baseline: &Arc<Baseline>) {
        if self.origin.baseline() == baseline {
            return;
        }
        let corrections =
            self.origin.baseline().corrections(baseline).filter(|name| self.profile.startup.get(name).is_none());
        self.origin = Arc::new(self.origin.on(baseline.clone(), &corrections));
        self.set_settings(corrections.overlay(&self.settings));
        // It stays as strict as it was, since this backend was chosen for it.
        self.profile.defined = self.profile.defined.union(&baseline.undefined_among(&corrections));
    }

    /// Whether a reset on its backends would lose a value that it started with.
    #[inline]
    pub(super) fn may_need_own_startup(&self) -> bool {
        let own = self.origin.own();
        !own.is_empty() && self.profile.startup.parameters().is_none_or(|started| own.changes_from(started).count() > 0)
    }

    /// From now on its backends start with its values, so that the server itself resets to them.
    pub(super) fn require_own_startup(&mut self) {
        let started = self.profile.startup.parameters().cloned().unwrap_or_default();
        self.profile.startup = StartupProfile::With(started.overlay(self.origin.own()));
    }

    /// Before it is given a backend that it may not be able to leave.
    #[inline]
    pub(super) fn review_profile(&mut self, cx: &Context<'_>) {
        self.profile.is_strict |= !cx.policy.shares_backends();
        if self.may_need_own_startup() {
            let resets = &cx.snapshot().resets;
            if self.origin.is_reset_by(resets.effects(), &resets.settings) {
                self.require_own_startup();
            }
        }
    }
}

impl Session {
    pub fn save(&self, saver: &mut Saver) -> saved::Session {
        let (origin, statements) = (self.origin.save(saver), self.statements.iter().flat_map(|all| all.iter()));
        saved::Session {
            origin,
            startup: self.profile.startup.parameters().map(Vars::save),
            defined: saved::list(self.profile.defined.iter()),
            is_strict: self.profile.is_strict,
            settings: self.settings.save(),
            told: self.told.save(),
            statements: statements.map(|(name, entry)| (saved::bytes(name), entry.save(self.dialect, saver))).collect(),
            visits: self.visits,
            unwanted: self.unwanted,
            skips_to_sync: self.skipping,
            has_signalled: self.has_signalled,
            postponed: self.postponed.as_deref().map(Postponed::save),
            subscription: self.subscription.as_deref().map(Subscription::save),
        }
    }

    pub fn load(
        id: u64,
        pid: u32,
        saved: saved::Session,
        cx: &Context<'_>,
        loader: &mut Loader,
    ) -> io::Result<Session> {
        let startup = StartupProfile::load(saved.startup.as_ref());
        let new = Session::new(id, pid, Origin::load(saved.origin, loader)?, startup);
        let told = Vars::load_like(&saved.told, &new.told);
        let mut session = Session {
            profile: Profile { defined: Names::load(&saved.defined), is_strict: saved.is_strict, ..new.profile },
            settings: Vars::load_like(&saved.settings, &new.settings),
            dialect: told.dialect(),
            told,
            visits: saved.visits,
            unwanted: saved.unwanted,
            skipping: saved.skips_to_sync,
            has_signalled: saved.has_signalled,
            postponed: saved.postponed.map(Postponed::load).map(Box::new),
            subscription: saved.subscription.map(Subscription::load).map(Arc::new),
            ..new
        };
        for (name, prepared) in saved.statements {
            let entry = Entry::load(prepared, session.dialect, cx, loader)?;
            session.statements().set(name[..].into(), Some(entry));
        }
        Ok(session)
    }
}
