//! A host and port from the configuration. All the databases that list it share what is known about it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::check::Watch;
use super::host_state::{Answer, Condition, HostState};
use crate::backend::{Backend, ConnectError, Endpoint, QueryError, Status};
use crate::clock::Moment;
use crate::config::HostName;
use crate::pool::Pooler;
use crate::saved;

pub struct Host {
    pub name: HostName,
    host_state: Mutex<HostState>,
    /// Held during a check.
    pub(super) watch: Arc<tokio::sync::Mutex<Watch>>,
    /// Asking again would only put an error in its log each time.
    hides_history: AtomicBool,
    /// A new session was told something else than the one that checks it.
    pub(super) has_news: AtomicBool,
}

impl Host {
    pub fn new(name: HostName) -> Host {
        let (host_state, watch, hides_history, has_news) = Default::default();
        Host { name, host_state, watch, hides_history, has_news }
    }

    pub fn host_state(&self) -> HostState {
        self.host_state.lock().clone()
    }

    pub(super) fn load(&self, saved: &saved::Host) {
        *self.host_state.lock() = HostState::load(saved);
    }

    pub fn has(&self, endpoint: &Endpoint) -> bool {
        self.name.host == endpoint.host && self.name.port == endpoint.port
    }

    /// A new connection is always asked for all, since what it may not see, another role's may.
    pub(super) async fn ask(&self, backend: &mut Backend, is_login: bool) -> Result<Answer, QueryError> {
        let status = Status::read(backend, is_login || !self.hides_history.load(Ordering::Relaxed)).await?;
        if is_login {
            self.hides_history.store(status.history.is_none(), Ordering::Relaxed);
        }
        Ok(Answer { endpoint: backend.key.endpoint.clone(), status, is_login })
    }

    /// Takes what a new backend says, and moves the routes that this calls for.
    pub async fn note_login(self: &Arc<Self>, backend: &mut Backend, pooler: &Pooler) -> Result<(), QueryError> {
        let answer = self.ask(backend, true).await?;
        let differs = |known: &Status| known.is_read_only != answer.status.is_read_only;
        self.has_news.fetch_or(self.host_state.lock().status().is_some_and(differs), Ordering::Relaxed);
        self.note_answer(answer, pooler);
        Ok(())
    }

    pub(super) fn note_answer(self: &Arc<Self>, mut answer: Answer, pooler: &Pooler) {
        let status = &mut answer.status;
        let former = self.host_state();
        if let Some(known) =
            former.status().filter(|known| known.identity == status.identity && known.is_standby == status.is_standby)
        {
            status.history = status.history.or(known.history);
        }
        let is_former_in_use = former
            .status()
            .is_some_and(|former| former.identity != status.identity && pooler.has_backends_on(&former.identity));
        let primary_position = status.history.filter(|_| status.is_standby).and_then(|own| {
            let host_states: Vec<_> = pooler.hosts().iter().map(|host| host.host_state()).collect();
            let primaries = host_states.iter().filter_map(HostState::live).filter(|other| !other.is_standby);
            let histories = primaries.filter_map(|primary| primary.history).filter(|other| other.system == own.system);
            histories.max_by_key(|history| history.timeline).map(|history| history.position)
        });
        self.update(pooler, |host_state| {
            host_state.note_answer(answer, is_former_in_use, primary_position, Moment::now())
        });
    }

    pub(super) fn note_unwatched(self: &Arc<Self>, pooler: &Pooler) {
        if !matches!(self.host_state.lock().condition(), Condition::Unknown) {
            self.update(pooler, HostState::note_unwatched);
        }
    }

    pub fn note_failure(self: &Arc<Self>, error: ConnectError, pooler: &Pooler) {
        self.update(pooler, |host_state| host_state.note_failure(error, Moment::now()));
    }

    fn update(self: &Arc<Self>, pooler: &Pooler, change: impl FnOnce(&mut HostState)) {
        let mut host_state = self.host_state.lock();
        let (was_balancer, was_up) = (host_state.is_balancer(), matches!(host_state.condition(), Condition::Up));
        let before = Summary::of(&host_state);
        change(&mut host_state);
        let after = host_state.clone();
        drop(host_state);
        if after.is_balancer() && !was_balancer {
            tracing::warn!(
                "host {} leads to several servers; advisory locks stay on one, unknown to other instances",
                self.name
            );
        }
        match after.condition() {
            Condition::Down(error) | Condition::Refusing(error) if was_up => {
                tracing::warn!("host {} has stopped serving: {error}", self.name)
            }
            Condition::Silent(_) if was_up => tracing::warn!("host {} has stopped answering", self.name),
            _ => {}
        }
        let is_news = Summary::of(&after) != before;
        for database in pooler.databases() {
            if database.route.depends_on(self, is_news) {
                database.route.review(&database);
            }
        }
    }
}

/// All that matters to a route with one host.
#[derive(PartialEq)]
struct Summary(std::mem::Discriminant<Condition>, Option<Vec<u8>>, bool);

impl Summary {
    fn of(host_state: &HostState) -> Summary {
        let identity = host_state.status().map(|status| status.identity.clone());
        Summary(std::mem::discriminant(host_state.condition()), identity, host_state.is_balancer())
    }
}
