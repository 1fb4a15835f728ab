//! Finds the servers behind the databases, and asks each of them once for its locks.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};

use super::Unseen;
use super::reading::Reading;
use crate::auth::CONSOLE;
use crate::backend::Endpoint;
use crate::pool::{Admission, BackendInfo, BackendState, Database, Placement, Pool, Pooler, ServerDatabase};
use crate::sql::Key;

/// One server that does not answer holds up the rest for no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

/// One way to a real database.
struct Route {
    server_database: Arc<ServerDatabase>,
    /// All that lead to the server database.
    pools: Vec<Arc<Pool>>,
    /// `None` if no backend is open, and any of the server database's hosts will do.
    endpoint: Option<Endpoint>,
}

/// One real database on one server.
pub struct Server {
    /// The name that holders outside the proxy are listed under.
    pub database: String,
    pub reading: Reading,
    routes: Vec<Route>,
}

impl Route {
    fn has(&self, info: &BackendInfo) -> bool {
        self.endpoint.as_ref().is_none_or(|endpoint| info.key.endpoint == *endpoint)
    }

    /// At best one with an idle backend to lend, or else one whose login is known to work.
    fn best_pool(&self) -> Option<Arc<Pool>> {
        let merit = |pool: &&Arc<Pool>| {
            let backends = pool.backends();
            let is_idle = backends.iter().filter(|info| self.has(info)).map(|m| m.state() == BackendState::Idle).max();
            (is_idle, pool.outage().is_none(), pool.greetings.has_met_server())
        };
        self.pools.iter().max_by_key(merit).cloned()
    }
}

impl Server {
    pub fn serves(&self, database: &Arc<Database>) -> bool {
        self.routes.iter().flat_map(|route| &route.pools).any(|pool| Arc::ptr_eq(&pool.database, database))
    }

    /// As the configuration spells it.
    pub fn host(&self) -> Option<String> {
        self.reading.endpoint.as_ref().map(|endpoint| endpoint.name().to_string())
    }

    pub fn name_of(&self, key: Key) -> Option<Arc<[u8]>> {
        self.routes.iter().find_map(|route| route.server_database.lock_names.get(key))
    }

    /// The proxy's backends here, by pid. Another server may have the same pids.
    pub fn backends(&self) -> HashMap<u32, Arc<BackendInfo>> {
        let backends = self
            .routes
            .iter()
            .flat_map(|route| route.pools.iter().flat_map(|pool| pool.backends()).filter(|info| route.has(info)));
        backends.map(|info| (info.pid(), info)).collect()
    }
}

pub async fn run(pooler: &Arc<Pooler>, only: Option<&Arc<Database>>) -> (Vec<Server>, Vec<Unseen>) {
    let (mut server_databases, mut unseen) = (Vec::<(String, Arc<ServerDatabase>)>::new(), Vec::new());
    let databases = only.map_or_else(|| pooler.databases(), |database| vec![database.clone()]);
    for database in databases.iter().filter(|database| database.name != CONSOLE) {
        match site_of(database, only.is_some()) {
            Ok(server_database) if server_databases.iter().any(|(_, known)| Arc::ptr_eq(known, &server_database)) => {}
            Ok(server_database) => server_databases.push((database.name.clone(), server_database)),
            Err(_) if database.is_removed() => {}
            Err(reason) => unseen.push(Unseen { database: database.name.clone(), reason: reason.into() }),
        }
    }
    let (pools, mut questions) = (pooler.pools(), Vec::new());
    for (database, server_database) in server_databases {
        for route in routes(&server_database, &pools) {
            let Some(pool) = route.best_pool() else { continue };
            // A task of its own, which returns the backend even if nobody waits for the answer any more.
            let answer = pooler.threads.spawn(Reading::take(pool, route.endpoint.clone()));
            questions.push((database.clone(), route, answer));
        }
    }
    let (deadline, mut servers) = (Instant::now() + PATIENCE, Vec::<Server>::new());
    for (database, route, answer) in questions {
        match timeout_at(deadline, answer).await {
            Ok(Ok(Ok(reading))) => match servers.iter_mut().find(|known| known.reading.identity == reading.identity) {
                Some(server) => server.routes.push(route),
                None => servers.push(Server { database, reading, routes: vec![route] }),
            },
            Ok(Ok(Err(error))) => unseen.push(Unseen { database, reason: error.to_string() }),
            _ => unseen.push(Unseen { database, reason: "the server did not answer in time".into() }),
        }
    }
    (servers, unseen)
}

fn site_of(database: &Arc<Database>, is_named: bool) -> Result<Arc<ServerDatabase>, &'static str> {
    // A pause is a promise to leave the server alone.
    if !is_named && database.admission() == Admission::Paused && database.backends().is_empty() {
        return Err("it is paused, so its server is asked only if SHOW LOCKS names it");
    }
    let pool = database.pools_to_ask_with().pop();
    pool.map(|pool| pool.config().server_database.clone())
        .ok_or("no client has used it, and it has no user of its own to ask as")
}

fn routes(server_database: &Arc<ServerDatabase>, pools: &[Arc<Pool>]) -> Vec<Route> {
    let pools: Vec<_> =
        pools.iter().filter(|pool| Arc::ptr_eq(&pool.config().server_database, server_database)).cloned().collect();
    let mut endpoints: Vec<Option<Endpoint>> = Vec::new();
    let homes = pools
        .iter()
        .flat_map(|pool| pool.database.route.reports())
        .filter(|host| host.is_home && host.host_state.live().is_some());
    let backends =
        pools.iter().flat_map(|pool| pool.backends()).filter(|info| !info.placement().contains(Placement::ABANDONED));
    for endpoint in backends
        .map(|info| info.key.endpoint.clone())
        .chain(homes.filter_map(|host| host.host_state.endpoint().cloned()))
    {
        if !endpoints.iter().flatten().any(|known| endpoint == *known) {
            endpoints.push(Some(endpoint));
        }
    }
    if endpoints.is_empty() {
        endpoints.push(None);
    }
    endpoints
        .into_iter()
        .map(|endpoint| Route { server_database: server_database.clone(), pools: pools.clone(), endpoint })
        .collect()
}
