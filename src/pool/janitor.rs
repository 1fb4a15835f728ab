//! Everything that time alone brings about in the pools.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::catalog_refresh::{self, Activity};
use super::{BackendState, Clean, Loan, Pool, PoolConfig, Pooler, route, stray, sweep};
use crate::clock::Moment;
use crate::stats::Count;

const TICK: Duration = Duration::from_millis(100);
/// With thousands of pools, a tick is followed by a pause of this many times its cost.
const REST: u32 = 200;
const LONGEST_TICK: Duration = Duration::from_millis(500);
const SECOND: Duration = Duration::from_secs(1);

pub async fn run(pooler: Arc<Pooler>) {
    let mut queries = HashMap::new();
    let (mut names_checked, mut rooms_checked) = (Moment::now(), Moment::now());
    loop {
        let started = Moment::now();
        tick(&pooler, &mut queries, started);
        if started > names_checked + pooler.setup().settings().dns_max_ttl.max(SECOND) {
            names_checked = started;
            tokio::spawn(follow_names(pooler.clone()));
        }
        if started > rooms_checked + SECOND {
            rooms_checked = started;
            for pool in pooler.pools().into_iter().filter(|pool| pool.accounts(|all| all.waits_for_server(pool.id()))) {
                tokio::spawn(tokio::time::timeout(SECOND * 5, read_room(pool)));
            }
        }
        pooler.threads.sleep_until(started + (Moment::now().since(started) * REST).clamp(TICK, LONGEST_TICK)).await;
    }
}

/// `queries` has each database's count at the last tick.
fn tick(pooler: &Arc<Pooler>, queries: &mut HashMap<String, u64>, now: Moment) {
    let setup = pooler.setup();
    let settings = setup.settings();
    pooler.review();
    route::tend(pooler, now);
    for database in pooler.databases() {
        let is_automatic = !setup.config.databases.contains_key(&database.name);
        let lives = [Some(settings.pool_idle_timeout), is_automatic.then_some(settings.autodb_idle_timeout)];
        database.prune(
            lives.into_iter().flatten().filter(|life| !life.is_zero()).min().unwrap_or_default(),
            is_automatic,
            now,
        );
        let count = database.totals()[Count::Queries];
        let had_traffic = queries.get(&database.name).copied().unwrap_or(0) != count;
        if had_traffic {
            queries.insert(database.name.clone(), count);
        }
        for pool in database.pools() {
            let (config, has_clients) = (pool.config(), pool.used.get() == now);
            close_idle(&pool, &config, now);
            let is_wanted = (has_clients || config.is_forced) && database.allows_upkeep(now);
            let min_size = if is_wanted { config.limits.min_pool_size } else { 0 };
            if pool.accounts(|accounts| accounts.review(pool.id(), min_size, Moment::now())) {
                tracing::warn!("{}/{}: taking connection from reserve_pool", database.name, pool.user.name);
            }
            catalog_refresh::tend(&pool, &config.server_database, Activity { has_clients, had_traffic }, now);
            // Last: a sweep stays due while its server has no idle backend, and would keep the catalog from its turn.
            sweep::tend(&pool, now);
        }
    }
    pooler.forget_unused();
    queries.retain(|name, _| pooler.known_database(name).is_some());
    pooler.accounts(|accounts| accounts.tick(Moment::now()));
}

fn close_idle(pool: &Pool, config: &PoolConfig, now: Moment) {
    let pooled = pool.backends().iter().filter(|info| info.state() != BackendState::Listening).count();
    let mut surplus = pooled.saturating_sub(config.limits.min_pool_size);
    let mut reasons = Vec::new();
    let is_due = |clean: &Clean| {
        let is_old = now >= clean.info.connected + config.limits.server_lifetime.max(SECOND);
        let is_unused = now >= clean.info.activity.used.get().timeout(config.setup.settings().server_idle_timeout);
        let reason = clean.expiry(config, now).or(is_old.then_some("server lifetime over"));
        let reason = reason.or((surplus > 0 && is_unused).then_some("server idle timeout")).or_else(|| clean.fault());
        surplus = surplus.saturating_sub(reason.is_some().into());
        let is_due = reason.is_some() || clean.info.activity.is_suspected.load(Ordering::Relaxed);
        reasons.extend(is_due.then_some(reason));
        is_due
    };
    for (clean, reason) in pool.extract(is_due).into_iter().zip(reasons) {
        match reason {
            Some(reason) if !clean.info.activity.is_suspected.load(Ordering::Relaxed) => {
                clean.into_lease().close(reason)
            }
            _ => stray::inspect(clean.into_lease()),
        }
    }
}

/// Others may have left the server since it was last asked.
async fn read_room(pool: Arc<Pool>) {
    if let Ok(Ok(mut loan)) = tokio::time::timeout(SECOND, Loan::ahead(&pool, Moment::NEVER)).await {
        _ = loan.read_room().await;
    }
}

/// Retires the backends at addresses that their host name no longer has.
async fn follow_names(pooler: Arc<Pooler>) {
    let setup = pooler.setup();
    for info in pooler.pools().iter().flat_map(|pool| pool.backends()).filter(|info| info.address().ip().is_some()) {
        let endpoint = &info.key.endpoint;
        let addresses = pooler.resolver.resolve(&endpoint.host, endpoint.port, setup.settings()).await;
        if addresses.is_ok_and(|addresses| !addresses.contains(&endpoint.address)) {
            info.retire("its host name has a new address");
        }
    }
}
