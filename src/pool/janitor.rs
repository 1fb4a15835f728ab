//! Everything that time alone brings about in the pools.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::upkeep::{self, Activity};
use super::{Admission, BackendState, CONSOLE, Lease, Pool, PoolConfig, Pooler, dispatch};
use crate::clock::Moment;
use crate::stats::Count;

const TICK: Duration = Duration::from_millis(100);
/// With thousands of pools, a tick is followed by a pause of this many times its cost.
const REST: u32 = 200;
const LONGEST_TICK: Duration = Duration::from_millis(500);

pub async fn run(pooler: Arc<Pooler>) {
    let mut next_tick = Moment::now();
    let mut queries = HashMap::new();
    let mut names_checked = Moment::now();
    loop {
        tokio::select! {
            () = pooler.threads.sleep_until(next_tick) => {
                let started = Moment::now();
                tick(&pooler, &mut queries);
                next_tick = started + (Moment::now().since(started) * REST).clamp(TICK, LONGEST_TICK);
            }
            () = pooler.wake_janitor.notified() => serve_capped(&pooler.pools()),
        }
        if Moment::now() > names_checked + pooler.setup().settings().dns_max_ttl.max(TICK * 10) {
            names_checked = Moment::now();
            tokio::spawn(follow_names(pooler.clone()));
        }
    }
}

/// `queries` has each database's count at the last tick.
fn tick(pooler: &Pooler, queries: &mut HashMap<String, u64>) {
    let (now, setup) = (Moment::now(), pooler.setup());
    let settings = setup.settings();
    pooler.review();
    for database in pooler.databases() {
        let is_automatic = !setup.config.databases.contains_key(&database.name);
        let lives = [Some(settings.pool_idle_timeout), is_automatic.then_some(settings.autodb_idle_timeout)];
        database.prune(lives.into_iter().flatten().filter(|life| !life.is_zero()).min().unwrap_or_default(), now);
        let count = database.totals()[Count::Queries];
        let had_traffic = queries.get(&database.name).copied().unwrap_or(0) != count;
        had_traffic.then(|| queries.insert(database.name.clone(), count));
        for pool in database.pools() {
            let (config, has_clients) = (pool.config(), pool.used.get() == now);
            close_idle(&pool, &config, now);
            resize(&pool, &config, now);
            if pool.oldest_wait() != Moment::NEVER {
                dispatch::balance(&pool);
            }
            if database.admission() == Admission::Open && (has_clients || config.is_forced) {
                dispatch::top_up(&pool, &config);
            }
            upkeep::tend(&pool, &config.server_database, Activity { has_clients, had_traffic }, now);
        }
    }
    serve_capped(&pooler.pools());
    pooler.databases.write().retain(|name, database| {
        let is_held = database.is_paused.load(Ordering::Relaxed) || database.is_disabled.load(Ordering::Relaxed);
        name == CONSOLE
            || setup.config.databases.contains_key(name)
            || Arc::strong_count(database) > 1
            || is_held && !database.is_removed()
    });
    queries.retain(|name, _| pooler.known_database(name).is_some());
    pooler.users.lock().retain(|_, user| Arc::strong_count(user) > 1);
    pooler.server_databases.lock().retain(|_, server_database| server_database.strong_count() > 0);
}

fn close_idle(pool: &Pool, config: &PoolConfig, now: Moment) {
    let is_stopped = pool.database.admission() > Admission::Draining;
    let mut surplus = pool.ledger.lock().backends.len().saturating_sub(config.limits.min_pool_size);
    let idle_timeout = config.setup.settings().server_idle_timeout;
    let mut reasons = Vec::new();
    let is_due = |lease: &Lease| {
        let reason = if is_stopped {
            Some("pause mode")
        } else if lease.is_too_old(config, now)
            || now >= lease.info.connected + config.limits.server_lifetime.max(TICK * 10)
        {
            Some("server lifetime over")
        } else if surplus > 0 && now >= lease.info.activity.used.get().timeout(idle_timeout) {
            Some("server idle timeout")
        } else {
            lease.fault()
        };
        surplus = surplus.saturating_sub(reason.is_some().into());
        let is_due = reason.is_some() || lease.info.activity.is_suspected.load(Ordering::Relaxed);
        reasons.extend(is_due.then_some(reason));
        is_due
    };
    for (lease, reason) in pool.extract(is_due).into_iter().zip(reasons) {
        match reason {
            Some(reason) => lease.close(reason),
            None => upkeep::inspect(lease),
        }
    }
}

/// Opens the reserve to clients that have waited long, and sheds backends past the pool's size.
fn resize(pool: &Pool, config: &PoolConfig, now: Moment) {
    let (limits, oldest_wait) = (&config.limits, pool.oldest_wait());
    let mut ledger = pool.ledger.lock();
    if oldest_wait == Moment::NEVER
        && (ledger.charged <= limits.pool_size || pool.queues.iter().any(|queue| queue.has_idle()))
    {
        ledger.reserve = 0;
    }
    ledger.reserve = ledger.reserve.min(limits.reserve_pool_size);
    if now >= oldest_wait + config.setup.settings().reserve_pool_timeout
        && ledger.reserve < limits.reserve_pool_size
        && !pool.note_room(&ledger)
    {
        ledger.reserve += 1;
        tracing::warn!("{}/{}: taking connection from reserve_pool", pool.database.name, pool.user.name);
    }
    pool.note_room(&ledger);
    if limits.pool_size == 0 || ledger.charged <= limits.pool_size + ledger.reserve {
        return;
    }
    let is_staying = |info: &&Arc<super::BackendInfo>| {
        !info.activity.is_moved_out.load(Ordering::Relaxed)
            && info.retirement().is_none()
            && info.state() != BackendState::Closing
    };
    let mut staying: Vec<_> = ledger.backends.values().filter(is_staying).collect();
    staying.sort_by_key(|info| info.state() == BackendState::Idle);
    staying.iter().skip(limits.pool_size + ledger.reserve).for_each(|info| info.retire("too many servers in the pool"));
}

/// Under `max_db_connections` or `max_user_connections`, a pool with waiters takes a place from another.
fn serve_capped(pools: &[Arc<Pool>]) {
    for pool in pools.iter().filter(|pool| pool.oldest_wait() != Moment::NEVER && pool.ledger.lock().is_capped) {
        dispatch::balance(pool);
        let limit = pool.config().limits.max_db_connections;
        let is_database_full = limit != 0 && pool.database.backends.load(Ordering::Relaxed) >= limit;
        let is_rival = |other: &&Arc<Pool>| {
            if is_database_full {
                Arc::ptr_eq(&other.database, &pool.database)
            } else {
                Arc::ptr_eq(&other.user, &pool.user)
            }
        };
        let backends: Vec<_> = pools
            .iter()
            .filter(is_rival)
            .flat_map(|rival| rival.backends().into_iter().map(move |info| (rival, info)))
            .collect();
        let is_leaving = |info: &super::BackendInfo| info.state() == BackendState::Closing;
        if !pool.ledger.lock().is_capped || backends.iter().any(|(_, info)| is_leaving(info)) {
            continue;
        }
        let idle = backends
            .iter()
            .filter(|(_, info)| info.state() == BackendState::Idle)
            .min_by_key(|(_, info)| info.activity.used.get());
        if let Some((rival, info)) = idle {
            rival.extract(|lease| lease.info.id == info.id).into_iter().for_each(|lease| lease.close("evicted"));
        } else if pool.backends().iter().all(|info| !info.pins().is_empty())
            && backends.iter().all(|(_, info)| info.retirement().is_none() || !info.pins().is_empty())
        {
            // A busy rival never has one idle, and would starve this pool.
            backends.iter().find(|(_, info)| info.pins().is_empty()).inspect(|(_, info)| info.retire("evicted"));
        }
    }
}

/// Retires the backends at addresses that their host name no longer has.
async fn follow_names(pooler: Arc<Pooler>) {
    let setup = pooler.setup();
    for info in pooler.pools().iter().flat_map(|pool| pool.backends()) {
        let (endpoint, port) = (&info.key.endpoint, info.address().host_and_port().1);
        if endpoint.address.ip().is_some()
            && pooler
                .resolver
                .resolve(&endpoint.host, port, setup.settings())
                .await
                .is_ok_and(|addresses| !addresses.contains(&endpoint.address))
        {
            info.retire("its host name has a new address");
        }
    }
}
