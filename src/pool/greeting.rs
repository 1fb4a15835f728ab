//! What a client is told at login. The server checks and spells each new set of start-up settings
//! once, so that later logins need no backend.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bytes::BytesMut;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Loan, Pool};
use crate::backend::{Defaults, QueryError, StartupProfile};
use crate::clock::Moment;
use crate::session::{Origin, ROLE, Vars};
use crate::wire::request::MAX_NAME_LEN;
use crate::wire::{Report, reply, sqlstate};

const APPLICATION_NAME: &[u8] = b"application_name";
/// For each pool. Past this, all are forgotten.
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Greeting {
    pub origin: Arc<Origin>,
    /// A start-up role goes in the backend's own start-up packet, so that `RESET ROLE` returns to it.
    pub profile: StartupProfile,
    /// The ParameterStatus messages.
    pub messages: BytesMut,
}

impl Greeting {
    pub fn new(origin: Origin, profile: StartupProfile) -> Arc<Greeting> {
        let mut messages = BytesMut::new();
        for (name, value) in origin.parameters.iter() {
            reply::put_parameter(&mut messages, name, value);
        }
        Arc::new(Greeting { origin: Arc::new(origin), profile, messages })
    }
}

#[derive(Default)]
pub struct Greetings {
    defaults: ArcSwapOption<Defaults>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_settings: HashMap<Vars, Arc<Greeting>>,
    bytes: usize,
}

/// `origin` with these settings, taken on trust.
fn assume<'a>(origin: &'a Origin, settings: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Origin {
    let mut assumed = origin.clone();
    for (name, value) in settings {
        let reported = origin.parameters.iter().find(|(reported, _)| reported.eq_ignore_ascii_case(name));
        if reported.is_none_or(|(_, default)| default != value) {
            assumed.settings = assumed.settings.with(name, value);
            if let Some((name, _)) = reported {
                assumed.parameters = assumed.parameters.with(name, value);
            }
        }
    }
    Origin::new(assumed.settings, assumed.parameters)
}

impl Greetings {
    /// `None` until a backend has been opened.
    pub fn defaults(&self) -> Option<Arc<Defaults>> {
        self.defaults.load_full()
    }

    pub(super) fn set_defaults(&self, defaults: Defaults) {
        if self.defaults().is_none_or(|known| !defaults.has_role && *known != defaults) {
            self.defaults.store(Some(Arc::new(defaults)));
            self.forget();
        }
    }

    pub(super) fn forget(&self) {
        *self.known.lock() = Known::default();
    }

    fn remember(&self, requested: &Vars, greeting: Arc<Greeting>) -> Arc<Greeting> {
        let mut greetings = self.known.lock();
        greetings.bytes += 2 * (requested.size() + greeting.messages.len());
        if greetings.bytes > MAX_BYTES {
            *greetings = Known::default();
        }
        greetings.by_settings.insert(requested.clone(), greeting.clone());
        greeting
    }

    /// The greeting for these start-up settings, if no server need be asked.
    pub fn known(&self, requested: &Vars) -> Option<Arc<Greeting>> {
        if let Some(greeting) = self.known.lock().by_settings.get(requested) {
            return Some(greeting.clone());
        }
        // The server takes such a name as it is, and there can be one for each client.
        let is_plain = |name: &&[u8]| name.len() <= MAX_NAME_LEN && name.iter().all(|byte| matches!(byte, b' '..=b'~'));
        let greeting = match requested.get(APPLICATION_NAME).filter(is_plain) {
            Some(name) => {
                let unnamed = self.known(&requested.filter(|name| name != APPLICATION_NAME))?;
                Greeting::new(assume(&unnamed.origin, [(APPLICATION_NAME, name)].into_iter()), unnamed.profile.clone())
            }
            None => {
                let origin = self.defaults().filter(|defaults| !defaults.has_role)?.origin.clone();
                Greeting::new(
                    Some(assume(&origin, requested.iter())).filter(|assumed| *assumed == origin)?,
                    StartupProfile::Plain,
                )
            }
        };
        Some(self.remember(requested, greeting))
    }

    /// Asks a server. If none is free, the client is greeted on trust and corrected at its first query.
    pub async fn ask(&self, pool: &Pool, requested: &Vars) -> Result<Arc<Greeting>, Report> {
        if let Some(greeting) = self.known(requested) {
            return Ok(greeting);
        }
        let role = requested.get(ROLE).map(|role| Vars::from_iter([(ROLE, role)]));
        let profile = role.map_or(StartupProfile::Plain, StartupProfile::With);
        if let Some(defaults) = self.defaults().filter(|_| pool.is_saturated(Moment::now())) {
            return Ok(Greeting::new(assume(&defaults.origin, requested.filter(|name| name != ROLE).iter()), profile));
        }
        let mut loan = Loan::in_line(pool, profile.clone()).await?;
        let baseline = self.defaults().map(|defaults| defaults.origin.settings.clone()).unwrap_or_default();
        let lost = || Report::fatal(sqlstate::CONNECTION_FAILURE, "the connection to the server was lost during login");
        for asked in [requested.filter(|name| name != APPLICATION_NAME), requested.clone()] {
            if let Some(greeting) = self.known(requested) {
                return Ok(greeting);
            }
            let wanted = baseline.iter().chain(asked.iter().filter(|(name, _)| *name != ROLE)).collect();
            match loan.backend.try_settings(&wanted).await {
                Ok(origin) => self.remember(&asked, Greeting::new(origin, profile.clone())),
                Err(QueryError::Failed(error)) => return Err(error.into_fatal()),
                Err(QueryError::Broken(_)) => return Err(lost()),
            };
        }
        self.known(requested).ok_or_else(lost)
    }
}
