//! Finds backends for waiting clients: from another worker, from the spares, or by opening one.

use std::sync::Arc;
use std::time::Duration;

use super::lease::Charge;
use super::ledger::Ledger;
use super::opening::open;
use super::queue::{Locked, Queue, Waiter};
use super::{Admission, Lease, Pool, PoolConfig, Wish};
use crate::clock::Moment;
use crate::session::Vars;
use crate::wire::Report;

/// A client waits this long for upkeep to give a backend back, rather than have another opened.
const LOAN: Duration = Duration::from_millis(50);

/// Serves the waiters in order of age, as far as the budgets allow.
pub fn balance(pool: &Arc<Pool>) {
    match pool.database.admission() {
        Admission::Paused => return,
        Admission::Refusing => return fail_waiters(pool, &pool.database.refusal(), |_| true),
        Admission::Open | Admission::Draining => {}
    }
    let mut ledger = pool.ledger.lock();
    let now = Moment::now();
    let unwanted = Dispatch {
        pool,
        ledger: &mut ledger,
        queues: pool.queues.iter().map(Queue::lock).collect(),
        unwanted: vec![],
        now,
    }
    .serve();
    pool.note_room(&ledger);
    let refusal = ledger
        .outage
        .as_ref()
        .filter(|outage| !outage.error.is_passing() && now < outage.retry_at && ledger.is_hopeless(now));
    let refusal = refusal.map(|outage| outage.error.report());
    drop(ledger);
    unwanted.into_iter().for_each(|(lease, reason)| lease.close(reason));
    refusal.inspect(|report| fail_waiters(pool, report, |_| true));
}

/// Opens a backend that nobody waits for, if the pool has fewer than `min_pool_size`.
pub fn top_up(pool: &Arc<Pool>, config: &PoolConfig) {
    let mut ledger = pool.ledger.lock();
    if ledger.charged < config.limits.min_pool_size && pool.note_room(&ledger) && may_open(&ledger, Moment::now()) {
        open(pool, &mut ledger, None);
        pool.note_room(&ledger);
    }
}

pub fn fail_waiters(pool: &Pool, report: &Report, is_affected: impl Fn(&Waiter) -> bool) {
    for queue in &pool.queues {
        queue.lock().waiters.retain(|waiter| {
            !is_affected(waiter) || {
                waiter.recipient.deliver(Err(report.clone()));
                false
            }
        });
    }
}

struct Dispatch<'a> {
    pool: &'a Arc<Pool>,
    ledger: &'a mut Ledger,
    queues: Vec<Locked<'a>>,
    unwanted: Vec<(Box<Lease>, &'static str)>,
    now: Moment,
}

impl Dispatch<'_> {
    /// Returns the backends to close once the locks are released.
    fn serve(mut self) -> Vec<(Box<Lease>, &'static str)> {
        let mut promised = self.ledger.opening.clone();
        promised.extend(self.ledger.lent.filter(|&since| self.now < since + LOAN).map(|_| None));
        self.ledger.is_capped = false;
        // For each queue, how many at its front have been passed over.
        let mut passed = vec![0; self.queues.len()];
        loop {
            let next = self
                .queues
                .iter()
                .zip(&passed)
                .enumerate()
                .filter_map(|(index, (lines, &passed))| Some((index, lines.waiters.get(passed)?)));
            let Some((index, waiter)) = next.min_by_key(|(_, waiter)| waiter.since) else { return self.unwanted };
            let (profile, is_passive) = (waiter.profile.clone(), waiter.is_passive);
            if let Some(lease) = self.existing(index, profile.as_ref()) {
                if let Some(waiter) = self.queues[index].waiters.remove(passed[index]) {
                    waiter.recipient.deliver(Ok(lease));
                }
                continue;
            }
            passed[index] += 1;
            if is_passive {
                continue;
            }
            if let Some(promise) = promised.iter().position(|promise| *promise == profile) {
                promised.swap_remove(promise);
            } else if !(may_open(self.ledger, self.now) && self.make_room() && open(self.pool, self.ledger, profile)) {
                // Those behind it may still suit a backend that is idle.
                if self.queues.iter().all(|lines| lines.idle.is_empty()) {
                    return self.unwanted;
                }
            }
        }
    }

    fn existing(&mut self, home: usize, profile: Option<&Vars>) -> Option<Box<Lease>> {
        loop {
            let (wish, count) = (Wish { profile, ..Wish::default() }, self.queues.len());
            let idle = (0..count).find_map(|offset| self.queues[(home + offset) % count].take_idle(wish));
            let lease = idle.or_else(|| self.spare(profile))?;
            match lease.fault() {
                None => return Some(lease),
                Some(reason) => self.unwanted.push((lease, reason)),
            }
        }
    }

    fn spare(&mut self, profile: Option<&Vars>) -> Option<Box<Lease>> {
        let index = self
            .ledger
            .spares
            .iter()
            .rposition(|lease| lease.profile.as_ref() == profile)
            .filter(|_| self.pool.note_room(self.ledger))?;
        let mut lease = self.ledger.spares.remove(index);
        self.ledger.charged += 1;
        lease.charge(Charge::Pool);
        Some(lease)
    }

    /// An idle backend of another start-up profile gives way.
    fn make_room(&mut self) -> bool {
        if !self.pool.note_room(self.ledger)
            && let Some(mut lease) = self.queues.iter_mut().find_map(|lines| lines.idle.pop_front())
        {
            self.ledger.charged -= 1;
            lease.charge(Charge::Spare);
            self.unwanted.push((lease, "evicted"));
        }
        self.pool.note_room(self.ledger)
    }
}

fn may_open(ledger: &Ledger, now: Moment) -> bool {
    ledger.opening.len() <= ledger.streak && ledger.outage.as_ref().is_none_or(|outage| now >= outage.retry_at)
}
