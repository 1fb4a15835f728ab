//! What the configuration means for one pool, worked out once.

use std::sync::Arc;

use super::{Database, Pool, ServerDatabase};
use crate::auth::Credential;
use crate::backend::{Dialer, Target};
use crate::clock::Moment;
use crate::config::{ChannelBinding, DatabaseEntry, Limits, LockDetection};
use crate::session::{Context, Directory, Policy};
use crate::setup::Setup;

pub struct PoolConfig {
    pub policy: Policy,
    pub limits: Limits,
    pub server_database: Arc<ServerDatabase>,
    pub setup: Arc<Setup>,
    pub dialer: Dialer,
    pub(super) target: Target,
    pub(super) credential: Option<Credential>,
    /// The database names its own user, so its pool is wanted even with no client.
    pub(super) is_forced: bool,
}

/// What one client user gets in one database. A reload replaces it.
pub struct Plan {
    pub pool: Arc<Pool>,
    pub config: PoolConfig,
}

impl PoolConfig {
    pub(super) fn new(
        setup: &Arc<Setup>,
        database: &Database,
        entry: &DatabaseEntry,
        server_user: &str,
        client_user: &str,
    ) -> PoolConfig {
        let (config, settings) = (&setup.config, setup.settings());
        let limits = config.limits(entry, server_user, client_user);
        let parameters = [
            ("options", &entry.options),
            ("application_name", &entry.application_name),
            ("client_encoding", &entry.client_encoding),
            ("datestyle", &entry.datestyle),
            ("timezone", &entry.timezone),
        ];
        let target = Target {
            hosts: config.hosts(entry),
            dbname: entry.dbname.clone().unwrap_or_else(|| database.name.clone()),
            user: server_user.into(),
            parameters: parameters.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))).collect(),
            connect_query: entry.connect_query.clone(),
            sslmode: entry.sslmode.unwrap_or(settings.server_tls_sslmode),
            channel_binding: entry.channel_binding.unwrap_or(ChannelBinding::Prefer),
            tls: setup.connector(entry),
        };
        let is_forced = entry.user.as_deref() == Some(server_user);
        let own_password =
            entry.password.as_ref().filter(|_| is_forced).map(|password| Credential::parse(password.as_bytes()));
        PoolConfig {
            policy: Policy {
                mode: limits.pool_mode,
                probe_always: settings.lock_detection == LockDetection::Always,
                max_prepared_statements: settings.max_prepared_statements,
                max_client_statements: settings.max_client_prepared_statements,
                max_packet_size: settings.max_packet_size,
                refuses_simple_queries: settings.disable_pqexec,
            },
            limits,
            server_database: database.pooler.server_database(&target),
            setup: setup.clone(),
            dialer: Dialer { config: config.clone(), threads: database.pooler.threads.clone() },
            credential: own_password.or_else(|| setup.credentials.get(server_user).cloned()),
            is_forced,
            target,
        }
    }
}

impl Plan {
    /// What the state machine needs for a backend in `database`.
    #[inline]
    pub fn context<'a>(&'a self, database: &'a ServerDatabase, now: Moment) -> Context<'a> {
        let (policy, registry, counters) = (&self.config.policy, &self.pool.registry, self.pool.database.counters());
        let ServerDatabase { catalog, lock_names, .. } = database;
        Context { now, policy, catalog, registry, lock_names, counters, directory: self }
    }
}

impl Directory for Plan {
    fn has_shared_listener(&self) -> bool {
        self.pool.database.listeners.is_any_open()
    }

    fn role_of(&self, pid: u32) -> Option<Box<str>> {
        let client = self.pool.database.pooler.client_by_pid(pid)?;
        let config = &client.database.plan(&client.user.name)?.config;
        let is_here = config.server_database.shares_server_with(&self.config.server_database);
        is_here.then(|| config.target.user.as_str().into())
    }
}
