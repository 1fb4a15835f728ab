//! What a client is told at login. The server checks and spells each new set of start-up settings
//! once, so that later logins need no backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::BytesMut;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Admission, Loan, Pool};
use crate::backend::QueryError;
use crate::clock::{AtomicMoment, Moment};
use crate::session::{Origin, ROLE, StartupProfile, Vars};
use crate::wire::request::MAX_NAME_LEN;
use crate::wire::{Report, reply, sqlstate};

const APPLICATION_NAME: &[u8] = b"application_name";
/// For each pool. Past this, all are forgotten.
const MAX_BYTES: usize = 4 << 20;
/// A login that waits in line looks this often whether the pool has become full ahead of it.
const SECOND_LOOK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Greeting {
    pub origin: Arc<Origin>,
    pub profile: StartupProfile,
    /// The ParameterStatus messages.
    pub messages: BytesMut,
}

impl Greeting {
    pub fn new(origin: Origin, profile: StartupProfile) -> Arc<Greeting> {
        let mut messages = BytesMut::new();
        for (name, value) in origin.parameters().iter() {
            reply::put_parameter(&mut messages, name, value);
        }
        Arc::new(Greeting { origin: Arc::new(origin), profile, messages })
    }
}

#[derive(Default)]
pub struct Greetings {
    /// What a client gets that asks for nothing.
    defaults: ArcSwapOption<Origin>,
    /// When the backend that showed them logged in.
    defaults_since: AtomicMoment,
    has_met_server: AtomicBool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_settings: HashMap<Vars, Arc<Greeting>>,
    bytes: usize,
}

fn reported<'a>(origin: &'a Origin, name: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    origin.parameters().iter().find(|(reported, _)| reported.eq_ignore_ascii_case(name))
}

/// The server takes such a name as it is, and there can be one for each client.
fn is_plain_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_LEN && name.iter().all(|byte| matches!(byte, b' '..=b'~'))
}

/// `origin` with these settings, unchecked. `None` if only the server can say how it would report one.
fn assume(origin: &Origin, settings: &Vars) -> Option<Origin> {
    let mut parameters = origin.parameters().clone();
    for (name, value) in settings.iter() {
        match reported(origin, name) {
            Some(_) if origin.triggered().get(name).is_some() => return None,
            Some((_, default)) if default == value => {}
            Some((name, _)) if name == APPLICATION_NAME && is_plain_name(value) => {
                parameters = parameters.with(name, value)
            }
            Some(_) => return None,
            None => {}
        }
    }
    // What is no PostgreSQL, such as another pooler's console, could not be given them.
    let carried = settings.filter(|name| origin.baseline().is_known() || reported(origin, name).is_none());
    Some(origin.with(&carried, &settings.filter(|name| reported(origin, name).is_none()), parameters))
}

impl Greetings {
    /// Whether a backend has ever been opened.
    pub fn has_met_server(&self) -> bool {
        self.has_met_server.load(Ordering::Relaxed)
    }

    pub(super) fn defaults(&self) -> Option<Arc<Origin>> {
        self.defaults.load_full()
    }

    /// Takes what a backend started with, and returns an equal one that others share.
    pub(super) fn note_origin(&self, origin: Origin, shows_defaults: bool, since: Moment) -> Arc<Origin> {
        self.has_met_server.store(true, Ordering::Relaxed);
        if let Some(defaults) = self.defaults().filter(|defaults| **defaults == origin) {
            return defaults;
        }
        let origin = Arc::new(origin);
        if shows_defaults && since >= self.defaults_since.get() {
            self.defaults_since.set(since);
            self.defaults.store(Some(origin.clone()));
            self.forget();
        }
        origin
    }

    /// No login is answered until a server has been asked again.
    pub(super) fn forget_defaults(&self, now: Moment) {
        self.defaults_since.set(now);
        self.defaults.store(None);
        self.forget();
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
        let greeting = if requested.get(APPLICATION_NAME).is_some() {
            let unnamed = self.known(&requested.filter(|name| name != APPLICATION_NAME))?;
            let origin = assume(&unnamed.origin, &requested.filter(|name| name == APPLICATION_NAME))?;
            Greeting::new(origin, unnamed.profile.clone())
        } else {
            let defaults = self.defaults()?;
            let are_checked = requested.iter().all(|(name, _)| reported(&defaults, name).is_some());
            Greeting::new(assume(&defaults, requested).filter(|_| are_checked)?, StartupProfile::Plain)
        };
        Some(self.remember(requested, greeting))
    }

    /// Asks a server. If none is free, settings that it does not report are checked at the client's first query.
    pub async fn ask(&self, pool: &Arc<Pool>, requested: &Vars) -> Result<Arc<Greeting>, Report> {
        if let Some(greeting) = self.known(requested) {
            return Ok(greeting);
        }
        let profile = StartupProfile::of_login(requested);
        let mut in_line = std::pin::pin!(Loan::in_line(pool, profile.clone()));
        loop {
            if let Some(greeting) = self.ask_if_full(pool, requested, &profile).await? {
                return Ok(greeting);
            } else if let Ok(loan) = tokio::time::timeout(SECOND_LOOK, &mut in_line).await {
                return self.try_on(loan?, requested, profile).await;
            }
        }
    }

    /// `None` if the login must wait in line.
    async fn ask_if_full(
        &self,
        pool: &Arc<Pool>,
        requested: &Vars,
        profile: &StartupProfile,
    ) -> Result<Option<Arc<Greeting>>, Report> {
        if !pool.is_saturated(Moment::now()) {
            return Ok(None);
        }
        let assumed = self.defaults().and_then(|defaults| assume(&defaults, &requested.filter(|name| name != ROLE)));
        let needs_server = assumed.is_none() || *profile != StartupProfile::Plain;
        // A pause is a promise to leave the server alone.
        if needs_server && pool.database.admission() < Admission::Paused {
            match Loan::for_login(pool, profile.clone()).await {
                Ok(loan) => return self.try_on(loan, requested, profile.clone()).await.map(Some),
                Err(error) if !error.is_passing() => return Err(error.report()),
                Err(_) => {}
            }
        }
        Ok(assumed.map(|origin| Greeting::new(origin, profile.clone())))
    }

    async fn try_on(&self, mut loan: Loan, requested: &Vars, profile: StartupProfile) -> Result<Arc<Greeting>, Report> {
        let mut try_settings = async |asked: &Vars| {
            let base = loan.origin().clone();
            let greeting = match loan.backend.try_settings(&base, &asked.filter(|name| name != ROLE)).await {
                Ok(origin) => Greeting::new(origin, profile.clone()),
                Err(QueryError::Failed(error)) => return Err(error.into_fatal()),
                Err(QueryError::Broken(_)) => {
                    let message = "the connection to the server was lost during login";
                    return Err(Report::fatal(sqlstate::CONNECTION_FAILURE, message));
                }
            };
            let is_outdated = loan.pool().logins.distrusts(loan.info.connected);
            Ok(if is_outdated { greeting } else { self.remember(asked, greeting) })
        };
        let unnamed = requested.filter(|name| name != APPLICATION_NAME);
        if unnamed != *requested && self.known(&unnamed).is_none() {
            try_settings(&unnamed).await?;
        }
        match self.known(requested) {
            Some(greeting) => Ok(greeting),
            None => try_settings(requested).await,
        }
    }
}
