//! The owner of every server connection, and of all the caps on them.
//!
//! It has no socket and reads no clock: an event and a time go in, and [`Action`]s come out. Waiters
//! hear through their [`Recipient`]. Ordinary transactions pass through a pool's [`Lanes`] alone.

mod cap_lines;
mod dialing;
mod entry;
mod lanes;
mod ledger;
mod pin_line;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

pub use entry::{Count, OwnUse, Tally};
pub use lanes::{Lanes, Need, Ticket};
pub use ledger::{CapId, Caps, EntryId, Limit, PoolId, Shortage};

use self::cap_lines::{CapLines, Hold};
use self::dialing::Dialing;
use self::entry::{Charge, PinPermit, Stage};
use self::ledger::{Ledger, Place, UNLIMITED, quarter};
use self::pin_line::{Class, PinLine};
use super::Admission;
use crate::backend::ConnectError;
use crate::clock::Moment;
use crate::session::{PinKind, Profile};
use crate::wire::{Report, sqlstate};

/// Under a shared cap, a backend is closed for another pool's client only if that has waited this much
/// longer than its own. Each such turn costs the server a new connection.
const TURN: Duration = Duration::from_millis(50);
/// A pin permit is kept for this long for a waiter that has been called to it.
const RESERVATION: Duration = Duration::from_millis(100);
/// Transactions that wait for a permit may keep a pool's last quarter from a client for this long. Then one
/// of them fails, and another each time that this has passed again.
const JAM: Duration = Duration::from_millis(500);
/// Once a client has waited this long, or a third of its time, as many fail as it takes.
const LONG_JAM: Duration = Duration::from_secs(3);
/// Other programs on the server cannot ask for a spare's room, so it is kept only for a next pin that comes soon.
const SPARE_LIFE: Duration = Duration::from_secs(2);

/// An idle backend, as far as the accounts know it.
pub trait Backend {
    /// What an [`Action::Open`] is addressed to.
    type Pool: Clone;

    fn entry(&self) -> EntryId;
    fn suits(&self, profile: &Profile) -> bool;
    /// When a client last had it.
    fn used(&self) -> Moment;
    /// Why it must not be handed out.
    fn fault(&self) -> Option<&'static str>;
}

/// These are called with locks held, so they must not drop a backend or call the accounts.
pub trait Recipient<B>: Send + Sync {
    fn deliver(&self, grant: Result<B, Report>);
    /// The permit that it waits for may be there now.
    fn call(&self);
}

pub enum Action<B: Backend> {
    /// Answer with [`Accounts::opened`] or [`Accounts::failed`].
    Open(B::Pool, EntryId, Profile),
    Close(B, &'static str),
}

/// What the configuration says about one pool.
#[derive(Debug, Clone, Copy, Default)]
pub struct PoolRules {
    /// Zero is no limit.
    pub size: usize,
    pub reserve: usize,
    pub reserve_timeout: Duration,
    pub login_retry: Duration,
    /// Zero is no limit.
    pub wait_timeout: Duration,
    pub admission: Admission,
}

struct PoolAccount<B: Backend> {
    owner: B::Pool,
    lanes: Arc<Lanes<B>>,
    rules: PoolRules,
    /// How much of the reserve pool is in use.
    reserve: usize,
    /// Left by pins that ended while the pool was full, or set aside for a client of another profile.
    spares: Vec<B>,
    dialing: Dialing,
    /// When one of its clients was last called to a pin permit.
    last_call: Moment,
    /// When a transaction was last failed for the sake of its backend.
    last_break: Moment,
    /// It has opened no backend since all were retired.
    is_retired: bool,
    /// The lane that its last backend came back on.
    worker: usize,
}

pub struct Accounts<B: Backend> {
    ledger: Ledger,
    pools: BTreeMap<PoolId, PoolAccount<B>>,
    cap_lines: CapLines,
    pin_line: PinLine<B>,
    reserved: BTreeSet<EntryId>,
    /// Pinned backends that still count against their pools.
    unplaced: BTreeSet<EntryId>,
    own_line: Vec<(EntryId, Arc<dyn Recipient<B>>)>,
    located: usize,
    actions: Vec<Action<B>>,
}

impl<B: Backend> Default for Accounts<B> {
    fn default() -> Accounts<B> {
        let (ledger, pools, cap_lines, reserved, unplaced, own_line, actions) = Default::default();
        Accounts {
            ledger,
            pools,
            cap_lines,
            pin_line: PinLine::new(),
            reserved,
            unplaced,
            own_line,
            located: 0,
            actions,
        }
    }
}

/// Configuration, and what others may ask.
impl<B: Backend> Accounts<B> {
    pub fn add_cap(&mut self, limit: Limit) -> CapId {
        self.ledger.add_cap(limit)
    }

    /// It takes effect at the next event of each pool under it, such as [`Accounts::configure`].
    pub fn set_limit(&mut self, cap: &CapId, limit: Limit) {
        self.ledger.set_limit(cap, limit);
    }

    /// A limit of the server's, of which `in_use` are taken by anyone, this process included.
    pub fn note_reading(&mut self, cap: &CapId, limit: Limit, in_use: usize) {
        let tally = self.ledger.cap_tally(cap);
        let others = in_use.saturating_sub(tally[Count::Connections] - tally[Count::Dialing]);
        self.set_limit(cap, Limit { connections: limit.connections.saturating_sub(others), ..limit });
    }

    /// The pool is forgotten once its lanes are dropped and its entries are gone.
    pub fn add_pool(&mut self, owner: B::Pool, caps: Caps, workers: usize) -> (PoolId, Arc<Lanes<B>>) {
        let (id, lanes) = (self.ledger.add_pool(caps), Arc::new(Lanes::new(workers)));
        let (rules, reserve, spares, dialing, last_call, last_break, is_retired, worker) = Default::default();
        self.pools.insert(
            id,
            PoolAccount {
                owner,
                lanes: lanes.clone(),
                rules,
                reserve,
                spares,
                dialing,
                last_call,
                last_break,
                is_retired,
                worker,
            },
        );
        (id, lanes)
    }

    pub fn configure(&mut self, pool: PoolId, rules: PoolRules, now: Moment) {
        let size = if rules.size == 0 { UNLIMITED } else { rules.size.min(UNLIMITED) };
        let account = self.account(pool);
        account.rules = PoolRules { size, ..rules };
        account.reserve = account.reserve.min(rules.reserve);
        self.ledger.set_size(pool, size);
        self.settle(pool, now);
    }

    /// What was wrong with the server, or with the way to log in to it, may be mended.
    pub fn forget_outage(&mut self, pool: PoolId) {
        self.account(pool).dialing.forget_outage();
    }

    /// None of the backends that the pool has now will serve another client.
    pub fn note_retirement(&mut self, pool: PoolId) {
        self.account(pool).is_retired = true;
    }

    pub fn take_actions(&mut self) -> Vec<Action<B>> {
        std::mem::take(&mut self.actions)
    }

    pub fn pool_tally(&self, pool: PoolId) -> Tally {
        *self.ledger.pool_tally(pool)
    }

    pub fn cap_tally(&self, cap: &CapId) -> Tally {
        *self.ledger.cap_tally(cap)
    }

    pub fn outage(&self, pool: PoolId) -> Option<&ConnectError> {
        self.pools[&pool].dialing.outage()
    }

    pub fn pin_waiters(&self, pool: PoolId) -> usize {
        self.pin_line.count(pool)
    }

    pub fn has_pin_waiters(&self) -> bool {
        !self.pin_line.is_empty()
    }

    pub fn is_outside_its_pool(&self, backend: EntryId) -> bool {
        self.ledger.entry(backend).charge == Charge::Budget
    }

    /// How many pins a database could have in all, if no other took more. `None` if no limit is known.
    pub fn pin_limit(&self, database: &CapId) -> Option<usize> {
        let permits = |cap| self.ledger.cap_tally(cap)[Count::Permits];
        let caps = self.ledger.pools_under(database).flat_map(|pool| self.ledger.caps(pool).iter());
        let caps = caps.filter(|cap| self.ledger.limit(cap).connections < UNLIMITED);
        let rooms = caps.map(|cap| (self.ledger.pin_room(cap) + permits(database)).saturating_sub(permits(cap)));
        rooms.chain(self.ledger.limit(database).pinned).min()
    }

    /// What a client of this pool waits for: a pin permit of this kind, or else a backend.
    pub fn shortage(&self, pool: PoolId, pin: Option<PinKind>) -> Shortage {
        let stuck = self.ledger.pool_tally(pool)[Count::Stuck];
        match (pin.and_then(|kind| self.ledger.admit_pin(pool, kind, true).err()), self.cap_lines.hold(pool)) {
            (Some(shortage), _) => shortage,
            (None, Some(Hold { cap, .. })) => Shortage::Connections(self.ledger.limit(cap)),
            (None, None) => Shortage::Pool { size: self.size(pool), stuck },
        }
    }

    /// Whether a new reading of the server's room could let a client of this pool in.
    pub fn waits_for_server(&self, pool: PoolId) -> bool {
        let is_held = self.cap_lines.hold(pool).is_some_and(|hold| self.ledger.limit(&hold.cap).margin.is_some());
        let is_short =
            || matches!(self.shortage(pool, Some(PinKind::State)), Shortage::Pins(Limit { margin: Some(_), .. }, _));
        is_held || self.pin_waiters(pool) > 0 && is_short()
    }

    fn account(&mut self, pool: PoolId) -> &mut PoolAccount<B> {
        self.pools.get_mut(&pool).expect("a pool outlives its entries and its lanes")
    }

    fn server_caps(&self, pool: PoolId) -> impl Iterator<Item = &CapId> {
        self.ledger.caps(pool).iter().filter(|cap| self.ledger.limit(cap).margin.is_some())
    }

    fn size(&self, pool: PoolId) -> usize {
        self.pools[&pool].rules.size + self.pools[&pool].reserve
    }

    fn has_room(&self, pool: PoolId) -> bool {
        self.ledger.pool_tally(pool)[Count::Pooled] < self.size(pool)
    }

    /// How many more backends the pool's database may have outside its pools, or `None` if it has too many.
    fn room_outside(&self, pool: PoolId) -> Option<usize> {
        let database = self.ledger.database_cap(pool);
        let size = self.ledger.limit(database).pinned.unwrap_or(UNLIMITED);
        size.checked_sub(self.ledger.cap_tally(database)[Count::Outside])
    }
}

/// Events.
impl<B: Backend> Accounts<B> {
    /// A new connection has found out which caps it is under.
    pub fn locate(&mut self, entry: EntryId, caps: Caps) {
        self.located += 1;
        self.ledger.locate(entry, caps);
    }

    /// Counts the calls of [`Accounts::locate`].
    pub fn located(&self) -> usize {
        self.located
    }

    pub fn opened(&mut self, backend: B, now: Moment) {
        let (entry, pool) = (backend.entry(), self.ledger.entry(backend.entry()).pool);
        self.ledger.update(entry, |entry| entry.stage = Stage::Open);
        let account = self.account(pool);
        account.dialing.end(entry);
        account.is_retired = false;
        // Its own pool has it first, or two pools could take it from each other for ever.
        account.lanes.put(account.worker, backend);
        let are_more_wanted =
            account.rules.admission < Admission::Paused && !account.lanes.match_up(1, Duration::MAX).is_empty();
        account.dialing.note_success(are_more_wanted);
        self.settle(pool, now);
    }

    /// For a connection that another process has opened. That is a fact, whatever the caps say.
    pub fn add_open(&mut self, pool: PoolId) -> EntryId {
        self.ledger.insert(pool, Stage::Open, Charge::Pool)
    }

    /// Such a one is a shared listener's.
    pub fn note_listening(&mut self, entry: EntryId, now: Moment) {
        self.ledger.update(entry, |entry| entry.charge = Charge::Own(OwnUse::Listening));
        self.settle(self.ledger.entry(entry).pool, now);
    }

    /// The entry must still be removed. Without this, its removal says that the attempt showed nothing.
    pub fn failed(&mut self, entry: EntryId, error: ConnectError, now: Moment) {
        let pool = self.ledger.entry(entry).pool;
        let account = self.account(pool);
        match account.dialing.end(entry) {
            // A bad start-up role says nothing about the pool's other clients.
            Some(Profile { startup, .. }) if startup.parameters().is_some() && !error.is_passing() => {
                account.lanes.fail(&error.report(), |need| need.profile.startup == startup)
            }
            _ => account.dialing.note_failure(error.clone(), account.rules.login_retry, now),
        }
        if self.ledger.entry(entry).stage == Stage::Dialing {
            self.ledger.update(entry, |entry| entry.stage = Stage::Queued);
        }
        if error.is_server_full() {
            if let Some(cap) = self.server_caps(pool).min_by_key(|cap| self.ledger.headroom(cap)).cloned() {
                let connections = self.ledger.cap_tally(&cap)[Count::Connections];
                self.set_limit(&cap, Limit { connections, ..self.ledger.limit(&cap) });
            } else if let Some(all_pools) = self.ledger.caps(pool).clone().last() {
                // Its server is not known yet.
                self.evict(all_pools, pool, self.pools[&pool].lanes.oldest_wait(), now);
            }
        }
        self.fail_if_hopeless(pool, true, now);
    }

    /// A clean backend is back that had a pin permit or was extracted, or whose pool's lanes are recalled.
    pub fn release(&mut self, backend: B, worker: usize, now: Moment) {
        let (entry, pool) = (backend.entry(), self.ledger.entry(backend.entry()).pool);
        self.take_permit_back(entry);
        let is_outside = self.ledger.entry(entry).charge == Charge::Budget;
        let account = self.account(pool);
        account.worker = worker;
        if is_outside {
            account.spares.push(backend)
        } else {
            account.lanes.put(worker, backend)
        }
        self.settle(pool, now);
    }

    pub fn closing(&mut self, entry: EntryId, now: Moment) {
        self.mark_closing(entry);
        self.call_pin_waiters(now);
    }

    /// A connection is closed or was never opened, or a wait is over.
    pub fn remove(&mut self, entry: EntryId, now: Moment) {
        self.pin_line.leave(entry);
        self.reserved.remove(&entry);
        self.unplaced.remove(&entry);
        self.own_line.retain(|(waiting, _)| *waiting != entry);
        let pool = self.ledger.remove(entry).pool;
        self.account(pool).dialing.end(entry);
        self.settle(pool, now);
    }

    /// Asks to run a statement that may pin on this backend. A client that keeps its backend while it
    /// waits, or has waited already, takes even a permit that is reserved for another.
    pub fn request_pin(&mut self, backend: EntryId, kind: PinKind, has_priority: bool) -> bool {
        let entry = self.ledger.entry(backend);
        if entry.pin.is_none() && !self.is_held_back(entry.pool, kind) {
            let place = self.ledger.admit_pin(entry.pool, kind, !has_priority).ok();
            self.ledger
                .update(backend, |entry| entry.pin = place.map(|place| PinPermit { kind, place, is_used: false }));
        }
        self.ledger.entry(backend).pin.is_some()
    }

    /// After a refusal. `recipient` is called when it should ask again.
    pub fn await_pin(&mut self, pool: PoolId, wait: PinWait, recipient: Arc<dyn Recipient<B>>, now: Moment) -> EntryId {
        let PinWait { kind, is_stalled, since } = wait;
        let entry = self.ledger.insert(pool, if is_stalled { Stage::Stalled } else { Stage::Queued }, Charge::Pool);
        self.pin_line.join(entry, Class { pool, kind, is_stalled }, since, recipient);
        self.settle(pool, now);
        entry
    }

    /// The backend is pinned, or blocked on a lock. That is a fact, with a permit or without.
    pub fn pinned(&mut self, backend: EntryId, kind: PinKind, now: Moment) {
        self.ledger.update(backend, |entry| {
            entry.pin = Some(PinPermit { kind, place: entry.pin.map_or(Place::Pool, |pin| pin.place), is_used: true });
        });
        let entry = self.ledger.entry(backend);
        if entry.charge == Charge::Pool {
            self.unplaced.insert(backend);
        }
        self.settle(entry.pool, now);
    }

    /// For a client that keeps its backend though it holds nothing. Says whether the permit could be taken back.
    pub fn unpin(&mut self, backend: EntryId, now: Moment) -> bool {
        let entry = self.ledger.entry(backend);
        let (pool, is_outside) = (entry.pool, entry.charge == Charge::Budget);
        if is_outside && !self.has_room(pool) {
            return false;
        }
        self.take_permit_back(backend);
        self.ledger.update(backend, |entry| entry.charge = Charge::Pool);
        self.settle(pool, now);
        true
    }

    /// Asks to open a connection for the proxy itself, beyond `pool_size`. `recipient` is called when it may.
    pub fn await_own(
        &mut self,
        pool: PoolId,
        purpose: OwnUse,
        recipient: Arc<dyn Recipient<B>>,
        now: Moment,
    ) -> EntryId {
        let entry = self.ledger.insert(pool, Stage::Queued, Charge::Own(purpose));
        self.own_line.push((entry, recipient));
        self.settle(pool, now);
        entry
    }

    /// Takes out the spare and idle backends that `select` picks. They come back through [`Accounts::release`].
    pub fn extract(&mut self, pool: PoolId, mut select: impl FnMut(&B) -> bool) -> Vec<B> {
        let account = self.account(pool);
        let mut taken: Vec<B> = account.spares.extract_if(.., |spare| select(spare)).collect();
        taken.extend(account.lanes.extract(select));
        taken
    }

    /// Does what time alone brings about in one pool, which should keep `min_size` backends open.
    /// Says whether that began to use more of the reserve pool.
    pub fn review(&mut self, pool: PoolId, min_size: usize, now: Moment) -> bool {
        let (pooled, is_full) = (self.ledger.pool_tally(pool)[Count::Pooled], !self.has_room(pool));
        let account = self.account(pool);
        let (rules, needs) = (account.rules, account.lanes.match_up(2, TURN));
        let waited = needs.iter().find(|need| !need.is_internal).map(|need| now.since(need.since));
        if waited.is_none() && (pooled <= rules.size || account.lanes.longest_idle().is_some()) {
            account.reserve = 0;
        }
        let takes_reserve = is_full && account.reserve < rules.reserve && waited >= Some(rules.reserve_timeout);
        account.reserve += usize::from(takes_reserve);
        let may_open = rules.admission == Admission::Open && account.dialing.may_open(now);
        if pooled < min_size && !is_full && may_open && self.full_cap(pool, false).is_none() {
            self.open(pool, Profile::default());
        }
        let unused = self.account(pool).spares.extract_if(.., |spare| now >= spare.used() + SPARE_LIFE);
        for spare in unused.collect::<Vec<_>>() {
            self.close(spare, "no pin needs this spare");
        }
        self.settle(pool, now);
        takes_reserve
    }

    /// Does what time alone brings about outside the pools.
    pub fn tick(&mut self, now: Moment) {
        for entry in self.reserved.clone() {
            if matches!(self.ledger.entry(entry).stage, Stage::Reserved(until) if until <= now) {
                self.reserved.remove(&entry);
                self.ledger.update(entry, |entry| entry.stage = Stage::Queued);
            }
        }
        self.call_pin_waiters(now);
        let is_unused = |(pool, account): &(&PoolId, &PoolAccount<B>)| {
            Arc::strong_count(&account.lanes) == 1 && self.ledger.pool_tally(**pool)[Count::Connections] == 0
        };
        for pool in self.pools.iter().filter(is_unused).map(|(pool, _)| *pool).collect::<Vec<_>>() {
            self.cap_lines.leave(pool);
            self.pools.remove(&pool);
            self.ledger.remove_pool(pool);
        }
        self.ledger.forget_unused_caps();
    }

    /// Serves whoever can be served after something has changed in this pool.
    pub fn settle(&mut self, pool: PoolId, now: Moment) {
        self.serve_own_line(now);
        self.move_pins_out(true, now);
        self.call_pin_waiters(now);
        if !self.unplaced.is_empty() {
            self.move_pins_out(false, now);
            self.call_pin_waiters(now);
        }
        if !self.cap_lines.is_empty() {
            let mut caps = self.ledger.caps(pool).to_vec();
            caps.sort_by_key(|cap| self.cap_lines.next(cap, Bound::Unbounded));
            for cap in &caps {
                self.serve_cap_line(cap, now);
            }
        }
        self.serve_pool(pool, now);
        if let Some(cap) = self.cap_lines.hold(pool).map(|hold| hold.cap.clone()) {
            self.serve_cap_line(&cap, now);
        }
    }
}

/// A wait for a pin permit.
#[derive(Debug, Clone, Copy)]
pub struct PinWait {
    pub kind: PinKind,
    /// In mid-transaction, with a backend.
    pub is_stalled: bool,
    pub since: Moment,
}

/// Pins.
impl<B: Backend> Accounts<B> {
    fn is_held_back(&self, pool: PoolId, kind: PinKind) -> bool {
        self.pools[&pool].rules.admission.holds_back(kind)
    }

    fn take_permit_back(&mut self, backend: EntryId) {
        self.unplaced.remove(&backend);
        self.ledger.update(backend, |entry| entry.pin = None);
    }

    fn call_pin_waiters(&mut self, now: Moment) {
        while let Some(entry) = self.pin_line.first(|Class { pool, kind, .. }| {
            matches!(self.pools[&pool].rules.admission, Admission::Closing(_)) && self.is_held_back(pool, kind)
        }) {
            if let Some(recipient) = self.pin_line.leave(entry) {
                recipient.deliver(Err(Admission::end_of_pinning()));
            }
        }
        while let Some(entry) = self.pin_line.first(|Class { pool, kind, is_stalled }| {
            // It gets its refusal in the queue.
            let is_refused = !is_stalled && self.pools[&pool].rules.admission.refusal().is_some();
            is_refused || !self.is_held_back(pool, kind) && self.ledger.admit_pin(pool, kind, true).is_ok()
        }) {
            self.ledger.update(entry, |entry| entry.stage = Stage::Reserved(now + RESERVATION));
            self.reserved.insert(entry);
            self.account(self.ledger.entry(entry).pool).last_call = now;
            if let Some(recipient) = self.pin_line.leave(entry) {
                recipient.call();
            }
        }
    }

    /// Moves pinned backends to the budget, so that their pools can replace them. Those in the last
    /// quarter of their pools are urgent, and go ahead of waiters.
    fn move_pins_out(&mut self, is_urgent: bool, now: Moment) {
        let mut after = Bound::Unbounded;
        while let Some(&backend) = self.unplaced.range((after, Bound::Unbounded)).next() {
            after = Bound::Excluded(backend);
            let entry = self.ledger.entry(backend);
            let (pool, database, Some(pin)) = (entry.pool, entry.caps[0].clone(), entry.pin) else { continue };
            if pin.place == Place::Pool {
                let reserved = if is_urgent { 0 } else { self.ledger.cap_tally(&database)[Count::Reserved] };
                if is_urgent && self.ledger.room_in_pool(pool).is_some()
                    || !self.ledger.fits_budget(pool, pin.kind, reserved)
                {
                    continue;
                }
                self.ledger.update(backend, |entry| entry.pin = Some(PinPermit { place: Place::Budget, ..pin }));
            }
            // A spare of its own pool simply changes places with it.
            let can_swap =
                !self.pools[&pool].spares.is_empty() && self.ledger.pool_tally(pool)[Count::Pooled] <= self.size(pool);
            if can_swap || self.room_outside(pool).is_some_and(|room| room > 0) {
                self.unplaced.remove(&backend);
                self.ledger.update(backend, |entry| entry.charge = Charge::Budget);
                self.serve_pool(pool, now);
            } else if self.ledger.cap_tally(&database)[Count::Closing] == 0 {
                let with_spare = self.ledger.pools_under(&database).find(|pool| !self.pools[pool].spares.is_empty());
                if let Some(pool) = with_spare {
                    self.close_idle(pool, "its place is needed for a pin");
                }
            }
        }
    }

    /// Clients that wait for a permit in mid-transaction must not keep the last backends from all others,
    /// since the holders' own work may be among those.
    fn break_jam(&mut self, is_affected: impl Fn(&Ledger, PoolId) -> bool, since: Moment, now: Moment) {
        let is_stuck = |pool| {
            let PoolAccount { last_call, last_break, rules, .. } = self.pools[&pool];
            let is_overdue = now >= since.timeout(rules.wait_timeout / 3).min(since + LONG_JAM);
            is_affected(&self.ledger, pool) && now >= last_call + JAM && (is_overdue || now >= last_break + JAM)
        };
        let Some((class, entry)) = self.pin_line.last_stalled(is_stuck) else { return };
        let message =
            format!("{}, and others need this transaction's backend", self.shortage(class.pool, Some(class.kind)));
        self.ledger.update(entry, |entry| entry.stage = Stage::Queued);
        self.account(class.pool).last_break = now;
        if let Some(recipient) = self.pin_line.leave(entry) {
            recipient.deliver(Err(Report::error(sqlstate::TOO_MANY_CONNECTIONS, message)));
        }
    }
}

/// Connections.
impl<B: Backend> Accounts<B> {
    fn open(&mut self, pool: PoolId, profile: Profile) {
        let entry = self.ledger.insert(pool, Stage::Dialing, Charge::Pool);
        let account = self.account(pool);
        account.dialing.begin(entry, profile.clone());
        let owner = account.owner.clone();
        self.actions.push(Action::Open(owner, entry, profile));
    }

    fn mark_closing(&mut self, entry: EntryId) {
        self.take_permit_back(entry);
        self.ledger.update(entry, |entry| entry.stage = Stage::Closing);
    }

    fn close(&mut self, backend: B, reason: &'static str) {
        self.mark_closing(backend.entry());
        self.actions.push(Action::Close(backend, reason));
    }

    /// Closes a spare, or else the backend that has been idle longest. Says whether there was one.
    fn close_idle(&mut self, pool: PoolId, reason: &'static str) -> bool {
        let account = self.account(pool);
        let Some(backend) = account.spares.pop().or_else(|| account.lanes.take_longest_idle()) else { return false };
        let reason = backend.fault().unwrap_or(reason);
        self.close(backend, reason);
        true
    }

    /// The cap that keeps a pool from opening a connection. With `is_desperate`, the server gets to decide for itself.
    fn full_cap(&self, pool: PoolId, is_desperate: bool) -> Option<CapId> {
        let binds = |cap| !is_desperate || self.ledger.limit(cap).margin.is_none();
        self.ledger
            .caps(pool)
            .iter()
            .find(|cap| binds(cap) && self.ledger.headroom(cap) <= self.cap_lines.kept(cap))
            .cloned()
    }

    fn serve_pool(&mut self, pool: PoolId, now: Moment) {
        let PoolAccount { lanes, rules: PoolRules { admission, .. }, worker, .. } = &self.pools[&pool];
        let (lanes, admission, worker) = (lanes.clone(), *admission, *worker);
        self.cap_lines.leave(pool);
        while self.has_room(pool)
            && let Some(spare) = self.account(pool).spares.pop()
        {
            self.ledger.update(spare.entry(), |entry| entry.charge = Charge::Pool);
            lanes.put(worker, spare);
        }
        let has_surplus = |accounts: &Self| {
            let tally = accounts.ledger.pool_tally(pool);
            tally[Count::Pooled].saturating_sub(tally[Count::Closing]) > accounts.size(pool)
                || accounts.ledger.caps(pool).iter().any(|cap| accounts.ledger.is_over(cap))
        };
        let has_rival = |cap: &CapId| self.cap_lines.len(cap) > 0 || !self.own_line.is_empty();
        let closing_reason = admission.closing_reason();
        lanes.set_recalled(
            closing_reason.is_some() || has_surplus(self) || self.ledger.caps(pool).iter().any(has_rival),
        );
        while closing_reason.is_some_and(|reason| self.close_idle(pool, reason)) {}
        while (has_surplus(self) || self.room_outside(pool).is_none() && !self.pools[&pool].spares.is_empty())
            && self.close_idle(pool, "too many servers in the pool")
        {}
        let refusal = admission.refusal();
        lanes.set_full(refusal.is_none() && (closing_reason.is_some() || !self.has_room(pool)));
        match refusal {
            _ if lanes.oldest_wait() == Moment::NEVER => {}
            Some(refusal) => lanes.fail(&refusal, |_| true),
            None if closing_reason.is_some() => {}
            None => self.serve_waiters(pool, &lanes, now),
        }
    }

    fn serve_waiters(&mut self, pool: PoolId, lanes: &Lanes<B>, now: Moment) {
        let dialing = &self.pools[&pool].dialing;
        let mut promised = dialing.profiles();
        promised.extend(lanes.is_lent(now).then(Profile::default));
        let mut closing = self.ledger.pool_tally(pool)[Count::Closing];
        // Beyond those that can be opened for: one that is lent, the proxy's own, and the first that is left.
        let needs = lanes.match_up(dialing.most_at_once() + closing + 3, TURN);
        for need in needs.into_iter().filter(|need| need.since <= now) {
            if let Some(promise) = promised.iter().position(|profile| *profile == need.profile) {
                promised.swap_remove(promise);
                continue;
            }
            let is_starving = self.ledger.pool_tally(pool).is_jammed() && now >= need.since + JAM;
            if self.has_room(pool) {
                let is_desperate =
                    is_starving && now >= need.since + JAM * 2 && self.pools[&pool].dialing.may_open(now);
                if let Some(cap) = self.full_cap(pool, is_desperate) {
                    self.wait_under(cap, pool, need.since, is_starving);
                    if closing == 0 {
                        self.evict_unsuited(pool);
                    }
                    break;
                }
                if self.may_dial(pool, now) {
                    self.open(pool, need.profile);
                    continue;
                }
            } else if closing > 0 {
                closing -= 1;
                continue;
            } else if self.exchange_unsuited(pool, &need.profile, now) || self.evict_unsuited(pool) {
                continue;
            }
            if !need.is_internal {
                if now >= need.since + JAM && self.ledger.pool_tally(pool).unstuck() < quarter(self.size(pool)) {
                    self.break_jam(|_, stalled| stalled == pool, need.since, now);
                }
                break;
            }
        }
        if lanes.longest_idle().is_some() {
            lanes.match_up(0, Duration::MAX);
        }
        self.fail_if_hopeless(pool, false, now);
    }

    fn may_dial(&self, pool: PoolId, now: Moment) -> bool {
        let dialing = &self.pools[&pool].dialing;
        // After a full server's refusal, its cap does the pacing.
        let is_paced =
            dialing.outage().is_some_and(ConnectError::is_server_full) && self.server_caps(pool).next().is_some();
        dialing.may_open(if is_paced { Moment::NEVER } else { now })
    }

    fn wait_under(&mut self, cap: CapId, pool: PoolId, since: Moment, is_starving: bool) {
        // Under two full caps, it would otherwise lose its turn at each while it waited for the other.
        let earlier = self.ledger.caps(pool).iter().take_while(|earlier| is_starving && **earlier != cap);
        let kept = earlier.cloned().collect();
        self.cap_lines.join(pool, Hold { cap, since, kept });
        self.pools[&pool].lanes.set_full(true);
    }

    /// Makes a spare of an idle backend of another profile, so that clients of two kinds can take turns without
    /// reconnecting. Its place goes to a spare that suits, or to a new backend.
    fn exchange_unsuited(&mut self, pool: PoolId, profile: &Profile, now: Moment) -> bool {
        let spares = &self.pools[&pool].spares;
        let suited = spares.iter().position(|spare| spare.suits(profile) && spare.fault().is_none());
        let may_add = spares.len() < self.size(pool)
            && !profile.startup.is_replication()
            && self.room_outside(pool).is_some_and(|room| room > 0)
            && self.full_cap(pool, false).is_none()
            && self.may_dial(pool, now);
        if suited.is_none() && !may_add {
            return false;
        }
        let account = self.account(pool);
        let Some(idle) = account.lanes.take_longest_idle() else { return false };
        if let Some(fault) = idle.fault() {
            self.close(idle, fault);
            return true;
        }
        let (entry, spare) = (idle.entry(), suited.map(|index| account.spares.remove(index)));
        account.spares.push(idle);
        self.ledger.update(entry, |entry| entry.charge = Charge::Budget);
        match spare {
            Some(spare) => {
                self.ledger.update(spare.entry(), |entry| entry.charge = Charge::Pool);
                let PoolAccount { lanes, worker, .. } = self.account(pool);
                lanes.put(*worker, spare);
                lanes.match_up(0, Duration::MAX);
            }
            None => self.open(pool, profile.clone()),
        }
        true
    }

    /// Whatever is still idle while a waiter has its turn is faulty, or of another profile.
    fn evict_unsuited(&mut self, pool: PoolId) -> bool {
        self.pools[&pool].lanes.longest_idle().is_some() && self.close_idle(pool, "evicted")
    }

    fn fail_if_hopeless(&mut self, pool: PoolId, has_just_failed: bool, now: Moment) {
        let (account, tally) = (&self.pools[&pool], self.ledger.pool_tally(pool));
        let Some(error) = account.dialing.verdict(has_just_failed, now) else { return };
        // On a full server, even a pinned backend is worth waiting for.
        let unusable = tally[Count::Opening] + tally[Count::Closing] + tally[Count::Own] + tally[Count::Listening];
        let is_hopeless = match error.is_server_full() {
            true => tally[Count::Connections] <= unusable,
            false => account.is_retired || tally[Count::Connections] <= unusable + tally[Count::Pinned],
        };
        if is_hopeless {
            account.lanes.fail(&error.report(), |_| true);
        }
    }

    /// Hands out a cap by age of wait. Each pool in its line can have one backend closed for it at a time.
    fn serve_cap_line(&mut self, cap: &CapId, now: Moment) {
        let mut closing = self.ledger.cap_tally(cap)[Count::Closing];
        let mut after = Bound::Unbounded;
        // A pool whose first client has changed moves back, and is met once more.
        for _ in 0..2 * self.cap_lines.len(cap) {
            let Some((since, pool)) = self.cap_lines.next(cap, after) else { break };
            after = Bound::Excluded((since, pool));
            self.serve_pool(pool, now);
            if !self.cap_lines.hold(pool).is_some_and(|hold| hold.cap == *cap && hold.since <= since) {
                continue;
            } else if closing > 0 {
                closing -= 1;
            } else if !self.evict(cap, pool, since, now) {
                if now >= since + JAM && self.ledger.is_cap_overrun(cap) {
                    self.break_jam(|ledger, stalled| ledger.caps(stalled).contains(cap), since, now);
                }
                break;
            }
        }
    }

    /// Closes a backend under `cap` for a client of `needy`, or has those that are in use recalled.
    fn evict(&mut self, cap: &CapId, needy: PoolId, since: Moment, now: Moment) -> bool {
        let has_none = self.ledger.pool_tally(needy).is_jammed();
        let victims = self.ledger.pools_under(cap).filter_map(|pool| {
            let PoolAccount { lanes, spares, rules, .. } = &self.pools[&pool];
            if pool != needy || !self.own_line.is_empty() {
                lanes.set_recalled(true);
            }
            let (used, _) = spares.first().map(|spare| (spare.used(), 0)).or_else(|| lanes.longest_idle())?;
            let own_claim = if has_none { lanes.oldest_wait() } else { lanes.oldest_wait().min(now) };
            let is_due = pool == needy || !spares.is_empty() || used + TURN <= now || since + TURN <= own_claim;
            let is_last_quarter = self.ledger.pool_tally(pool)[Count::Pooled] <= quarter(rules.size);
            is_due.then_some((spares.is_empty(), is_last_quarter, used, pool))
        });
        victims.min().is_some_and(|(.., pool)| self.close_idle(pool, "evicted"))
    }

    fn serve_own_line(&mut self, now: Moment) {
        let mut index = 0;
        while let Some(&(entry, _)) = self.own_line.get(index) {
            let pool = self.ledger.entry(entry).pool;
            match self.full_cap(pool, true) {
                _ if self.ledger.cap_tally(self.ledger.database_cap(pool))[Count::Own] > 0 => {}
                Some(cap) if self.ledger.cap_tally(&cap)[Count::Closing] > 0 => {}
                Some(cap) => _ = self.evict(&cap, pool, Moment::default(), now),
                None => {
                    self.ledger.update(entry, |entry| entry.stage = Stage::Open);
                    self.own_line.remove(index).1.call();
                    continue;
                }
            }
            index += 1;
        }
    }
}
