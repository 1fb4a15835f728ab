//! What an operator can do to the running proxy, by console or by signal.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Accepting, Proxy};
use crate::auth::{CONSOLE, Hba};
use crate::clock::Moment;
use crate::config::Config;
use crate::daemon::{self, State};
use crate::net::{Address, Listener};
use crate::pool::{BackendInfo, Database, Placement, Shutdown};
use crate::setup::{Setup, SetupError};
use crate::wire::{Report, sqlstate};

const POLL: Duration = Duration::from_millis(20);
/// How often a wait says again whom it is for.
const REMINDER: Duration = Duration::from_secs(30);
/// How long clients get to take their FATAL, and backends to close, before the process exits.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error("cannot open the log: {0}")]
    Log(#[from] std::io::Error),
}

impl Proxy {
    /// Reads the files again. If any is bad, the running settings stay.
    pub fn reload(&self) -> Result<(), ReloadError> {
        daemon::notify(State::Reloading);
        let result = self.configure(|running| {
            let (config, kept) = self.source.reload(running)?;
            for key in &kept {
                tracing::warn!("{key} has changed, and takes effect only after a restart");
            }
            for key in config.no_effect_keys().filter(|key| running.no_effect_keys().all(|known| known != *key)) {
                crate::logging::note_no_effect(key);
            }
            Ok(config)
        });
        daemon::notify(State::Ready);
        result.inspect(|()| tracing::info!("the configuration was reloaded"))
    }

    /// A key and its certificate can only be set one after the other. If one does not fit the other
    /// yet, it waits for the next `set`, and this returns the reason.
    pub fn set(&self, key: &str, value: &str) -> Result<Option<String>, ReloadError> {
        let waiting = self.half_pair.lock().take();
        let result = self.configure(|running| {
            let config = waiting.iter().try_fold(running.clone(), |config, (key, value)| config.set(key, value))?;
            Ok(config.set(key, value)?)
        });
        let is_half = ["_tls_key_file", "_tls_cert_file"].iter().any(|end| key.to_ascii_lowercase().ends_with(end));
        match result {
            Err(ReloadError::Setup(SetupError::Tls(error)))
                if is_half && waiting.is_none() && Path::new(value).is_file() =>
            {
                *self.half_pair.lock() = Some((key.into(), value.into()));
                Ok(Some(format!("{key} takes effect only if the next SET completes the pair: {error}")))
            }
            other => other.map(|()| None),
        }
    }

    fn configure(&self, change: impl FnOnce(&Config) -> Result<Config, SetupError>) -> Result<(), ReloadError> {
        let _alone = self.configuring.lock();
        let load = || {
            let running = self.pooler.setup();
            let setup = Setup::load(change(&running.config)?)?;
            // A start puts up with such a line. A new one would lock out clients that are being served.
            let known = running.hba.as_ref().map_or(&[][..], Hba::mistakes);
            if let Some(mistake) = setup.hba.iter().flat_map(Hba::mistakes).find(|mistake| !known.contains(mistake)) {
                return Err(SetupError::Invalid(mistake.clone()).into());
            }
            self.logging.apply(setup.settings())?;
            Ok::<_, ReloadError>(setup)
        };
        let setup = load().inspect_err(|error| tracing::error!("{error}; the running settings stay"))?;
        for listener in self.listeners().clients.iter().filter(|_| !self.stopping.is_cancelled()) {
            _ = listener
                .tune(setup.settings())
                .inspect_err(|error| tracing::warn!("cannot set the TCP options of {}: {error}", listener.address));
        }
        self.pooler.configure(Arc::new(setup));
        // Those on a server that their database has left are being ended.
        let stays = |info: &BackendInfo| info.retirement().is_some() && info.placement().contains(Placement::HOME);
        self.log_pinned("the new configuration", &self.backends(None), stays);
        Ok(())
    }

    /// `None` is all of them, here and below.
    fn scope(&self, database: Option<&Arc<Database>>) -> Vec<Arc<Database>> {
        let mut databases = database.map_or_else(|| self.pooler.databases(), |database| vec![database.clone()]);
        databases.retain(|database| database.name != CONSOLE);
        databases
    }

    fn backends(&self, database: Option<&Arc<Database>>) -> Vec<Arc<BackendInfo>> {
        self.scope(database).iter().flat_map(|database| database.backends()).collect()
    }

    fn log_pinned(&self, what: &str, backends: &[Arc<BackendInfo>], mut is_awaited: impl FnMut(&BackendInfo) -> bool) {
        for info in backends.iter().filter(|info| !info.pins().is_empty() && is_awaited(info)) {
            let client = info.client().map_or("a client that has left".into(), |id| self.pooler.describe_client(id));
            let locks = info
                .holdings
                .lock()
                .oldest_held()
                .and_then(|note| note.key)
                .map(|key| format!(" and holds lock {key}"));
            let reasons = info.pins().names().collect::<Vec<_>>().join(",");
            tracing::warn!(
                "{what} waits for {client}, which is pinned ({reasons}) in {}{}",
                info.database,
                locks.unwrap_or_default()
            );
        }
    }

    /// Waits for `is_done`, and logs the pinned clients that `is_awaited` picks.
    async fn wait(
        &self,
        what: &str,
        database: Option<&Arc<Database>>,
        is_awaited: impl Fn(&BackendInfo) -> bool,
        is_done: impl Fn() -> bool,
    ) {
        let (mut named, mut reminded) = (HashSet::new(), Moment::now());
        while !is_done() {
            if Moment::now() >= reminded + REMINDER {
                (named, reminded) = (HashSet::new(), Moment::now());
            }
            self.log_pinned(what, &self.backends(database), |info| is_awaited(info) && named.insert(info.id));
            tokio::time::sleep(POLL).await;
        }
    }

    fn has_backends(&self, database: Option<&Arc<Database>>) -> bool {
        self.scope(database).iter().any(|database| database.connection_count() > 0 || database.route.has_checks())
    }

    fn set_paused(&self, database: Option<&Arc<Database>>, paused: bool) {
        database.map_or(&self.pooler.is_paused, |database| &database.is_paused).store(paused, Ordering::Relaxed);
        self.pooler.review();
    }

    /// Returns true once every backend is closed, or false if a resume came first.
    pub async fn pause(&self, database: Option<&Arc<Database>>) -> bool {
        self.set_paused(database, true);
        let is_paused =
            || database.map_or(&self.pooler.is_paused, |database| &database.is_paused).load(Ordering::Relaxed);
        self.wait("PAUSE", database, |_| true, || !is_paused() || !self.has_backends(database)).await;
        is_paused()
    }

    /// For all, it also ends the pauses of single databases.
    pub fn resume(&self, database: Option<&Arc<Database>>) {
        for database in &self.scope(database) {
            database.is_paused.store(false, Ordering::Relaxed);
        }
        self.set_paused(database, false);
    }

    /// Each backend is closed once no client needs it.
    pub fn reconnect(&self, database: Option<&Arc<Database>>) {
        for pool in self.scope(database).iter().flat_map(|database| database.pools()) {
            pool.retire_all("database configuration changed");
        }
        self.pooler.refresh_clients();
        self.log_pinned("RECONNECT", &self.backends(database), |_| true);
    }

    /// Returns once no backend is left that is due to be closed.
    pub async fn wait_close(&self, database: Option<&Arc<Database>>) {
        let is_due = |info: &BackendInfo| info.retirement().is_some();
        self.wait("WAIT_CLOSE", database, is_due, || !self.backends(database).iter().any(|info| is_due(info))).await;
    }

    /// Gives every client a FATAL and closes every backend. New clients wait for a resume.
    pub async fn kill(&self, database: Option<&Arc<Database>>) {
        for database in &self.scope(database) {
            self.set_paused(Some(database), true);
        }
        self.end_clients(database, "the database was killed by an administrator").await;
    }

    async fn end_clients(&self, database: Option<&Arc<Database>>, reason: &'static str) {
        let scope = self.scope(database);
        for pool in scope.iter().flat_map(|database| database.pools()) {
            pool.retire_all(reason);
        }
        let mut clients = self.pooler.clients();
        clients.retain(|client| {
            database.map_or(client.database.name != CONSOLE, |database| Arc::ptr_eq(&client.database, database))
        });
        for client in &clients {
            client.kill(Report::fatal(sqlstate::ADMIN_SHUTDOWN, reason));
        }
        let is_done = || {
            !self.has_backends(database) && clients.iter().all(|client| self.pooler.client_by_key(client.key).is_none())
        };
        _ = tokio::time::timeout(LAST_WORDS, self.wait(reason, database, |_| false, is_done)).await;
    }

    pub fn shut_down(&self, how: Shutdown) {
        tracing::info!(
            "shutting down{}",
            match how {
                Shutdown::WaitForClients => " once all clients have left",
                Shutdown::WaitForServers => " once all backends are released",
                Shutdown::Immediate => "",
            }
        );
        daemon::notify(State::Stopping);
        self.stopping.cancel();
        if !self.takes_cancels_while_draining() {
            self.close_listeners(|listener| listener.address.ip().is_some());
        }
        self.pooler.shut_down(how);
    }

    /// Returns when a shutdown is complete, and the process may exit.
    pub async fn stopped(&self) {
        self.stopping.cancelled().await;
        let is_done = || match self.pooler.shutdown() {
            Some(Shutdown::Immediate) => true,
            Some(Shutdown::WaitForServers) => !self.has_backends(None),
            _ => self.scope(None).iter().all(|database| database.clients.load(Ordering::Relaxed) == 0),
        };
        self.wait("the shutdown", None, |_| true, is_done).await;
        self.pooler.shut_down(Shutdown::Immediate);
        self.end_clients(None, "database removed: server shutting down").await;
        self.close_listeners(|_| true);
    }

    /// Peers forward its clients' cancels to its port, unless that is shared and must be left to the others.
    pub(super) fn takes_cancels_while_draining(&self) -> bool {
        let setup = self.pooler.setup();
        setup.settings().peer_id != 0 && !setup.settings().so_reuseport
    }

    /// A new process has no use for the others, and their files must go.
    pub fn close_listeners_but(&self, kept: &[Address]) {
        for listener in self.listeners().clients.iter().filter(|listener| !kept.contains(&listener.address)) {
            listener.close();
        }
    }

    /// This closes them for a new process too, so they are left alone once there is one.
    fn close_listeners(&self, is_due: impl Fn(&Listener) -> bool) {
        if *self.accepting.borrow() == Accepting::Yes {
            self.listeners().clients.into_iter().filter(is_due).for_each(|listener| listener.close());
        }
    }
}
