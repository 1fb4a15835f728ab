//! Everything that time alone brings about in the pools.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::upkeep::{self, Activity};
use super::{Admission, CONSOLE, Lease, MemberState, Pool, Pooler, Terms, supply};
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
            let (terms, has_clients) = (pool.terms(), pool.used.get() == now);
            close_idle(&pool, &terms, now);
            resize(&pool, &terms, now);
            if pool.oldest_wait() != Moment::NEVER {
                supply::balance(&pool);
            }
            if database.admission() == Admission::Open && (has_clients || terms.is_forced) {
                supply::top_up(&pool, &terms);
            }
            upkeep::tend(&pool, &terms.site, Activity { has_clients, had_traffic }, now);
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
    pooler.sites.lock().retain(|_, site| site.strong_count() > 0);
}

fn close_idle(pool: &Pool, terms: &Terms, now: Moment) {
    let is_stopped = pool.database.admission() > Admission::Draining;
    let mut surplus = pool.ledger.lock().members.len().saturating_sub(terms.limits.min_pool_size);
    let idle_timeout = terms.setup.settings().server_idle_timeout;
    let mut reasons = Vec::new();
    let is_due = |lease: &Lease| {
        let reason = if is_stopped {
            Some("pause mode")
        } else if lease.is_too_old(terms, now)
            || now >= lease.member.connected + terms.limits.server_lifetime.max(TICK * 10)
        {
            Some("server lifetime over")
        } else if surplus > 0 && now >= lease.member.activity.used.get().timeout(idle_timeout) {
            Some("server idle timeout")
        } else {
            lease.fault()
        };
        surplus = surplus.saturating_sub(reason.is_some().into());
        let is_due = reason.is_some() || lease.member.activity.is_suspected.load(Ordering::Relaxed);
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
fn resize(pool: &Pool, terms: &Terms, now: Moment) {
    let (limits, oldest_wait) = (&terms.limits, pool.oldest_wait());
    let mut ledger = pool.ledger.lock();
    if oldest_wait == Moment::NEVER
        && (ledger.charged <= limits.pool_size || pool.queues.iter().any(|queue| queue.has_idle()))
    {
        ledger.reserve = 0;
    }
    ledger.reserve = ledger.reserve.min(limits.reserve_pool_size);
    if now >= oldest_wait + terms.setup.settings().reserve_pool_timeout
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
    let is_staying = |member: &&Arc<super::Member>| {
        !member.activity.is_moved_out.load(Ordering::Relaxed)
            && member.retirement().is_none()
            && member.state() != MemberState::Closing
    };
    let mut staying: Vec<_> = ledger.members.values().filter(is_staying).collect();
    staying.sort_by_key(|member| member.state() == MemberState::Idle);
    staying
        .iter()
        .skip(limits.pool_size + ledger.reserve)
        .for_each(|member| member.retire("too many servers in the pool"));
}

/// Under `max_db_connections` or `max_user_connections`, a pool with waiters takes a place from another.
fn serve_capped(pools: &[Arc<Pool>]) {
    for pool in pools.iter().filter(|pool| pool.oldest_wait() != Moment::NEVER && pool.ledger.lock().is_capped) {
        supply::balance(pool);
        let limit = pool.terms().limits.max_db_connections;
        let is_database_full = limit != 0 && pool.database.backends.load(Ordering::Relaxed) >= limit;
        let is_rival = |other: &&Arc<Pool>| {
            if is_database_full {
                Arc::ptr_eq(&other.database, &pool.database)
            } else {
                Arc::ptr_eq(&other.user, &pool.user)
            }
        };
        let members: Vec<_> = pools
            .iter()
            .filter(is_rival)
            .flat_map(|rival| rival.members().into_iter().map(move |member| (rival, member)))
            .collect();
        let is_leaving = |member: &super::Member| member.state() == MemberState::Closing;
        if !pool.ledger.lock().is_capped || members.iter().any(|(_, member)| is_leaving(member)) {
            continue;
        }
        let idle = members
            .iter()
            .filter(|(_, member)| member.state() == MemberState::Idle)
            .min_by_key(|(_, member)| member.activity.used.get());
        if let Some((rival, member)) = idle {
            rival.extract(|lease| lease.member.id == member.id).into_iter().for_each(|lease| lease.close("evicted"));
        } else if pool.members().iter().all(|member| !member.pins().is_empty())
            && members.iter().all(|(_, member)| member.retirement().is_none() || !member.pins().is_empty())
        {
            // A busy rival never has one idle, and would starve this pool.
            members.iter().find(|(_, member)| member.pins().is_empty()).inspect(|(_, member)| member.retire("evicted"));
        }
    }
}

/// Retires the backends at addresses that their host name no longer has.
async fn follow_names(pooler: Arc<Pooler>) {
    let setup = pooler.setup();
    for member in pooler.pools().iter().flat_map(|pool| pool.members()) {
        let (endpoint, port) = (&member.key.endpoint, member.address().host_and_port().1);
        if endpoint.address.ip().is_some()
            && pooler
                .resolver
                .resolve(&endpoint.host, port, setup.settings())
                .await
                .is_ok_and(|addresses| !addresses.contains(&endpoint.address))
        {
            member.retire("its host name has a new address");
        }
    }
}
