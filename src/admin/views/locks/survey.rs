//! Finds the servers behind the databases, and asks each of them once for its locks.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};

use super::Unseen;
use super::reading::Reading;
use crate::backend::Endpoint;
use crate::pool::{Admission, CONSOLE, Database, Member, MemberState, Pool, Pooler, Site};
use crate::sql::Key;

/// One server that does not answer holds up the rest for no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

/// One way to a real database.
struct Route {
    site: Arc<Site>,
    /// All that lead to the site.
    pools: Vec<Arc<Pool>>,
    /// `None` if no backend is open, and any of the site's hosts will do.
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
    fn has(&self, member: &Member) -> bool {
        self.endpoint.as_ref().is_none_or(|endpoint| member.key.endpoint == *endpoint)
    }

    /// At best one with an idle backend to lend, or else one whose login is known to work.
    fn best_pool(&self) -> Option<Arc<Pool>> {
        let merit = |pool: &&Arc<Pool>| {
            let members = pool.members();
            let is_idle =
                members.iter().filter(|member| self.has(member)).map(|m| m.state() == MemberState::Idle).max();
            (is_idle, pool.outage().is_none(), pool.defaults().is_some())
        };
        self.pools.iter().max_by_key(merit).cloned()
    }
}

impl Server {
    pub fn serves(&self, database: &Arc<Database>) -> bool {
        self.routes.iter().flat_map(|route| &route.pools).any(|pool| Arc::ptr_eq(&pool.database, database))
    }

    pub fn name_of(&self, key: Key) -> Option<Arc<[u8]>> {
        self.routes.iter().find_map(|route| route.site.lock_names.get(key))
    }

    /// The proxy's backends here, by pid. Another server may have the same pids.
    pub fn members(&self) -> HashMap<u32, Arc<Member>> {
        let members = self
            .routes
            .iter()
            .flat_map(|route| route.pools.iter().flat_map(|pool| pool.members()).filter(|member| route.has(member)));
        members.map(|member| (member.pid(), member)).collect()
    }
}

pub async fn run(pooler: &Arc<Pooler>, only: Option<&Arc<Database>>) -> (Vec<Server>, Vec<Unseen>) {
    let (mut sites, mut unseen) = (Vec::<(String, Arc<Site>)>::new(), Vec::new());
    let databases = only.map_or_else(|| pooler.databases(), |database| vec![database.clone()]);
    for database in databases.iter().filter(|database| database.name != CONSOLE) {
        match site_of(database, only.is_some()) {
            Ok(site) if sites.iter().any(|(_, known)| Arc::ptr_eq(known, &site)) => {}
            Ok(site) => sites.push((database.name.clone(), site)),
            Err(_) if database.is_removed() => {}
            Err(reason) => unseen.push(Unseen { database: database.name.clone(), reason: reason.into() }),
        }
    }
    let (pools, mut questions) = (pooler.pools(), Vec::new());
    for (database, site) in sites {
        for route in routes(&site, &pools) {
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

fn site_of(database: &Arc<Database>, is_named: bool) -> Result<Arc<Site>, &'static str> {
    // A pause is a promise to leave the server alone.
    if !is_named && database.admission() == Admission::Paused && database.members().is_empty() {
        return Err("it is paused, so its server is asked only if SHOW LOCKS names it");
    }
    let first_pool = || {
        let setup = database.pooler.setup();
        let entry = setup.config.database(&database.name)?;
        database.pool(entry.user.as_ref().or(entry.auth_user.as_ref()).or(setup.settings().auth_user.as_ref())?)
    };
    let pool = database.pools().pop().or_else(first_pool);
    pool.map(|pool| pool.terms().site.clone()).ok_or("no client has used it, and it has no user of its own to ask as")
}

fn routes(site: &Arc<Site>, pools: &[Arc<Pool>]) -> Vec<Route> {
    let pools: Vec<_> = pools.iter().filter(|pool| Arc::ptr_eq(&pool.terms().site, site)).cloned().collect();
    let mut endpoints: Vec<Option<Endpoint>> = Vec::new();
    for member in pools.iter().flat_map(|pool| pool.members()) {
        if !endpoints.iter().flatten().any(|known| member.key.endpoint == *known) {
            endpoints.push(Some(member.key.endpoint.clone()));
        }
    }
    if endpoints.is_empty() {
        endpoints.push(None);
    }
    endpoints.into_iter().map(|endpoint| Route { site: site.clone(), pools: pools.clone(), endpoint }).collect()
}
