//! What a client is told at login. The server checks and spells each new set of start-up settings
//! once, so that later logins need no backend.

use std::sync::Arc;

use bytes::BytesMut;
use foldhash::HashMap;

use super::Pool;
use crate::backend::{Defaults, QueryError};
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
    pub profile: Option<Vars>,
    /// The ParameterStatus messages.
    pub messages: BytesMut,
}

impl Greeting {
    pub fn new(origin: Origin, profile: Option<Vars>) -> Arc<Greeting> {
        let mut messages = BytesMut::new();
        origin.parameters.iter().for_each(|(name, value)| reply::put_parameter(&mut messages, name, value));
        Arc::new(Greeting { origin: Arc::new(origin), profile, messages })
    }
}

#[derive(Debug, Default)]
pub struct Greetings {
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
            reported.inspect(|(name, _)| assumed.parameters = assumed.parameters.with(name, value));
        }
    }
    Origin::new(assumed.settings, assumed.parameters)
}

impl Pool {
    pub(super) fn set_defaults(&self, defaults: Defaults) {
        if self.defaults().as_deref() != Some(&defaults) {
            self.defaults.store(Some(Arc::new(defaults)));
            *self.greetings.lock() = Greetings::default();
        }
    }

    fn remember(&self, requested: &Vars, greeting: Arc<Greeting>) -> Arc<Greeting> {
        let mut greetings = self.greetings.lock();
        greetings.bytes += 2 * (requested.size() + greeting.messages.len());
        if greetings.bytes > MAX_BYTES {
            *greetings = Greetings::default();
        }
        greetings.by_settings.insert(requested.clone(), greeting.clone());
        greeting
    }

    /// The greeting for these start-up settings, if no server need be asked.
    pub fn known_greeting(&self, requested: &Vars) -> Option<Arc<Greeting>> {
        if let Some(greeting) = self.greetings.lock().by_settings.get(requested) {
            return Some(greeting.clone());
        }
        // The server takes such a name as it is, and there can be one for each client.
        let is_plain = |name: &&[u8]| name.len() <= MAX_NAME_LEN && name.iter().all(|byte| matches!(byte, b' '..=b'~'));
        let greeting = match requested.get(APPLICATION_NAME).filter(is_plain) {
            Some(name) => {
                let unnamed = self.known_greeting(&requested.filter(|name| name != APPLICATION_NAME))?;
                Greeting::new(assume(&unnamed.origin, [(APPLICATION_NAME, name)].into_iter()), unnamed.profile.clone())
            }
            None => {
                let origin = self.defaults().filter(|defaults| !defaults.has_role)?.origin.clone();
                Greeting::new(Some(assume(&origin, requested.iter())).filter(|assumed| *assumed == origin)?, None)
            }
        };
        Some(self.remember(requested, greeting))
    }

    /// Asks a server. If none is free, the client is greeted on trust and corrected at its first query.
    pub async fn greet(self: &Arc<Self>, requested: &Vars) -> Result<Arc<Greeting>, Report> {
        let profile = requested.get(ROLE).map(|role| Vars::from_iter([(ROLE, role)]));
        let settings = requested.filter(|name| name != ROLE);
        if let Some(defaults) = self.defaults().filter(|_| self.is_saturated()) {
            return Ok(Greeting::new(assume(&defaults.origin, settings.iter()), profile));
        }
        let mut lease = self.borrow(profile.clone()).await?;
        let mut greeting = self.known_greeting(requested).ok_or(None);
        let baseline = self.defaults().map(|defaults| defaults.origin.settings.clone()).unwrap_or_default();
        for asked in [requested.filter(|name| name != APPLICATION_NAME), requested.clone()] {
            if let Err(None) = greeting {
                let wanted = baseline.iter().chain(asked.iter().filter(|(name, _)| *name != ROLE)).collect();
                greeting = match lease.backend.try_settings(&wanted).await {
                    Ok(origin) => {
                        self.remember(&asked, Greeting::new(origin, profile.clone()));
                        self.known_greeting(requested).ok_or(None)
                    }
                    Err(QueryError::Failed(error)) => Err(Some(error.into_fatal())),
                    Err(QueryError::Broken(_)) => Err(None),
                };
            }
        }
        lease.give_back();
        greeting.map_err(|error| {
            error.unwrap_or_else(|| {
                Report::fatal(sqlstate::CONNECTION_FAILURE, "the connection to the server was lost during login")
            })
        })
    }
}
