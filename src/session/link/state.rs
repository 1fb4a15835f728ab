//! A backend's own state: who it is, what it started with, and the settings that it has now.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;

use crate::saved::{self, Loader, Saver};
use crate::session::settings::put_replay;
use crate::session::{Baseline, Names, Profile, Session, StartupProfile, Vars};
use crate::wire::reply;

/// Whether a custom setting may have a value that no probe could find.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Hidden {
    #[default]
    None,
    Own,
    /// Only `RESET ALL` removes it.
    Others,
}

#[derive(Debug, Default)]
pub struct ServerState {
    user: Box<[u8]>,
    pid: u32,
    startup: StartupProfile,
    baseline: Arc<Baseline>,
    /// Those that were set in the session.
    settings: Vars,
    hidden: Hidden,
    /// The custom settings that clients have named here. Nothing makes one read NULL again.
    defined: Names,
    /// It was opened for clients that have named these and no others, so the rest must not spoil it.
    reserved_for: Option<Names>,
    reported: Vars,
}

impl ServerState {
    /// For a backend that is logging in as `user`.
    pub fn new(user: &[u8], profile: &Profile) -> ServerState {
        let (startup, reserved_for) = (profile.startup.clone(), profile.is_strict.then(|| profile.defined.clone()));
        ServerState { user: user.into(), startup, reserved_for, ..ServerState::default() }
    }

    pub fn user(&self) -> &[u8] {
        &self.user
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn set_pid(&mut self, pid: u32) {
        self.pid = pid;
    }

    pub fn startup(&self) -> &StartupProfile {
        &self.startup
    }

    pub fn note_served(&mut self) {
        if self.startup == StartupProfile::Fresh {
            self.startup = StartupProfile::Plain;
        }
    }

    pub fn baseline(&self) -> &Arc<Baseline> {
        &self.baseline
    }

    pub fn set_baseline(&mut self, baseline: Arc<Baseline>) {
        self.baseline = baseline;
    }

    pub fn settings(&self) -> &Vars {
        &self.settings
    }

    pub fn parameters(&self) -> &Vars {
        &self.reported
    }

    /// Takes the body of a ParameterStatus.
    pub fn note_parameter(&mut self, body: &[u8]) {
        if let Some((name, value)) = reply::parameter(body) {
            self.reported = self.reported.with(name, value);
        }
    }

    /// Takes the allocation of the client's equal set, so that the next comparison is of pointers.
    #[inline]
    pub(in crate::session) fn share_parameters(&mut self, told: &Vars) {
        self.reported.share(told);
    }

    /// Whether it may be given to a client that asks for this.
    #[inline]
    pub fn suits(&self, profile: &Profile) -> bool {
        self.startup == profile.startup
            && match &self.reserved_for {
                Some(names) => profile.is_strict && *names == profile.defined,
                None => !profile.is_strict || self.defined.is_within(&profile.defined),
            }
    }

    pub fn defined(&self) -> &Names {
        &self.defined
    }

    pub fn define(&mut self, names: &Names) {
        self.set_defined(self.defined.union(names));
    }

    pub(in crate::session) fn set_defined(&mut self, defined: Names) {
        self.reserved_for.take_if(|names| !defined.is_within(names));
        self.defined = defined;
    }

    /// Whether a custom setting that the client never named would read as empty here.
    #[inline]
    pub(in crate::session) fn has_foreign_names(&self, session: &Session) -> bool {
        !self.defined.is_within(&session.profile.defined)
    }

    #[inline]
    pub(in crate::session) fn differs_from(&self, session: &Session) -> bool {
        self.hidden == Hidden::Others
            || self.settings != session.settings
            || !session.profile.defined.is_within(&self.defined)
    }

    /// Writes what gives the backend these settings and no others. One ReadyForQuery answers it.
    pub fn put_replay(&self, out: &mut BytesMut, settings: &Vars, defined: &Names) {
        let undefined = defined.iter().filter(|name| !self.defined.contains(name) && settings.get(name).is_none());
        put_replay(out, &self.settings, settings, undefined, self.hidden == Hidden::Others);
    }

    /// That has succeeded.
    pub fn note_replayed(&mut self, settings: &Vars, defined: &Names) {
        if self.hidden == Hidden::Others {
            self.hidden = Hidden::None;
        }
        self.settings = settings.clone();
        self.define(defined);
    }

    /// The backend has these settings, as far as any can be found.
    pub fn note_settings(&mut self, settings: Vars) {
        self.settings = settings;
    }

    pub(in crate::session) fn note_hidden_settings(&mut self) {
        self.hidden = Hidden::Own;
    }

    /// After `RESET ALL`.
    pub(in crate::session) fn note_reset(&mut self) {
        self.settings = Vars::default();
        self.hidden = Hidden::None;
    }

    #[inline]
    pub fn change_hands(&mut self) {
        if self.hidden == Hidden::Own {
            self.hidden = Hidden::Others;
        }
    }
}

impl ServerState {
    pub(super) fn save(&self, saver: &mut Saver) -> saved::ServerState {
        saved::ServerState {
            startup: self.startup.parameters().map(Vars::save),
            baseline: self.baseline.save(saver),
            settings: self.settings.save(),
            hides_own_setting: (self.hidden != Hidden::None).then_some(self.hidden == Hidden::Own),
            defined: saved::list(self.defined.iter()),
            reserved_for: self.reserved_for.as_ref().map(|names| saved::list(names.iter())),
            reported: self.reported.save(),
        }
    }

    pub(super) fn load(saved: saved::ServerState, info: &saved::BackendInfo, loader: &mut Loader) -> io::Result<Self> {
        Ok(ServerState {
            user: info.user.as_bytes().into(),
            pid: info.pid,
            startup: StartupProfile::load(saved.startup.as_ref()),
            baseline: Baseline::load(saved.baseline, loader)?,
            settings: Vars::load(&saved.settings),
            hidden: saved.hides_own_setting.map_or(Hidden::None, |own| if own { Hidden::Own } else { Hidden::Others }),
            defined: Names::load(&saved.defined),
            reserved_for: saved.reserved_for.as_deref().map(Names::load),
            reported: Vars::load(&saved.reported),
        })
    }
}
