//! A server, and the process around the accounts: it carries out their actions and checks each against the limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lockkeeper::backend::ConnectError;
use lockkeeper::clock::Moment;
use lockkeeper::pool::accounts::{
    self, Accounts, Action, CapId, Count, EntryId, Lanes, Limit, PoolId, PoolRules, Tally,
};
use lockkeeper::pool::{Admission, Awaited};
use lockkeeper::session::Profile;
use lockkeeper::wire::Report;
use rig::Dice;

use super::limits::{Limits, POOLS, database, user};

const TICK: Duration = Duration::from_millis(100);

pub struct Backend {
    pub pool: usize,
    pub entry: EntryId,
    profile: Profile,
    used: Moment,
    is_dead: Arc<AtomicBool>,
}

impl accounts::Backend for Backend {
    type Pool = usize;

    fn entry(&self) -> EntryId {
        self.entry
    }

    fn suits(&self, profile: &Profile) -> bool {
        self.profile == *profile
    }

    fn used(&self) -> Moment {
        self.used
    }

    fn fault(&self) -> Option<&'static str> {
        self.is_dead.load(Ordering::Relaxed).then_some("dead")
    }
}

#[derive(PartialEq)]
enum Life {
    Opening(Moment, Profile),
    Open,
    Own,
    Closing(Moment),
}

struct Connection {
    pool: usize,
    life: Life,
    is_dead: Arc<AtomicBool>,
}

pub struct World {
    pub dice: Dice,
    pub limits: Limits,
    /// The largest of each that has been in force.
    pub widest: Limits,
    pub pools: Vec<(PoolId, Arc<Lanes<Backend>>)>,
    accounts: Accounts<Backend>,
    /// The databases', the users', the server's and the process's.
    caps: [CapId; 6],
    connections: BTreeMap<EntryId, Connection>,
    admission: [Admission; 2],
    max_connections: usize,
    /// Connections that others have on the server.
    others: usize,
    is_down: bool,
    is_flaky: bool,
    now: Moment,
    next_tick: Moment,
    reloaded: Moment,
}

impl World {
    pub fn new(mut dice: Dice) -> World {
        let (mut accounts, limits, now) = (Accounts::default(), Limits::roll(&mut dice), Moment::default() + TICK);
        let caps: [CapId; 6] = std::array::from_fn(|_| accounts.add_cap(Limit::new("none", 0)));
        let caps_of = |pool| [database(pool), 2 + user(pool), 5].map(|cap| caps[cap].clone()).into();
        let pools = (0..POOLS).map(|pool| accounts.add_pool(pool, caps_of(pool), 2)).collect();
        let (max_connections, others) = (dice.pick(&[10, 14, 100]), dice.below(4));
        let (connections, admission, is_down, is_flaky) = Default::default();
        let mut world = World {
            dice,
            limits,
            widest: limits,
            pools,
            accounts,
            caps,
            connections,
            admission,
            max_connections,
            others,
            is_down,
            is_flaky,
            now,
            next_tick: now,
            reloaded: now,
        };
        world.configure();
        world
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    /// One event, and the actions that follow from it.
    pub fn tell<T>(&mut self, event: impl FnOnce(&mut Accounts<Backend>, Moment) -> T) -> T {
        let result = event(&mut self.accounts, self.now);
        for action in self.accounts.take_actions() {
            match action {
                Action::Open(pool, entry, profile) => {
                    assert!(self.admission[database(pool)] < Admission::Paused, "a paused database was connected to");
                    let done = self.after(40);
                    self.add(pool, entry, Life::Opening(done, profile));
                }
                Action::Close(backend, _) => self.close(backend.entry),
            }
        }
        result
    }

    pub fn after(&mut self, most_millis: usize) -> Moment {
        self.now + Duration::from_millis(self.dice.below(most_millis) as u64)
    }

    fn count(&self, is_counted: impl Fn(&Connection) -> bool) -> usize {
        self.connections.values().filter(|connection| is_counted(connection)).count()
    }

    fn add(&mut self, pool: usize, entry: EntryId, life: Life) {
        assert!(self.connections.insert(entry, Connection { pool, life, is_dead: Arc::default() }).is_none());
        if self.connections[&entry].life == Life::Own && self.now == self.reloaded + super::STEP {
            // It was allowed just before the reload.
            return;
        }
        let (limits, widest, db) = (&self.limits, &self.widest, database(pool));
        let is_within = |count: usize, limit: usize| limit == 0 || count <= limit;
        let in_database = self.count(|other| database(other.pool) == db);
        assert!(is_within(in_database, limits.per_database[db]), "max_db_connections was passed");
        let of_user = self.count(|other| user(other.pool) == user(pool));
        assert!(is_within(of_user, limits.per_user[user(pool)]), "max_user_connections was passed");
        let own = self.count(|other| database(other.pool) == db && other.life == Life::Own);
        assert!(own <= 1, "the proxy has {own} connections of its own to one database");
        if let Some(budget) = widest.pinned[db] {
            let pooled = widest.pool_size[2 * db] + widest.pool_size[2 * db + 1] + 2 * widest.reserve;
            assert!(in_database - own <= pooled + budget, "the pools and max_pinned_connections were passed");
        }
    }

    /// The proxy may open the connection of its own that it waited for.
    pub fn open_own(&mut self, pool: usize, entry: EntryId) {
        self.add(pool, entry, Life::Own);
    }

    pub fn remove(&mut self, entry: EntryId) {
        self.connections.remove(&entry);
        self.tell(|accounts, now| accounts.remove(entry, now));
    }

    pub fn close(&mut self, entry: EntryId) {
        let done = self.after(30);
        self.connections.get_mut(&entry).expect("an open connection").life = Life::Closing(done);
        self.tell(|accounts, now| accounts.closing(entry, now));
    }

    pub fn give_back(&mut self, mut backend: Backend, worker: usize, had_permit: bool) {
        let (id, lanes) = self.pools[backend.pool].clone();
        backend.used = self.now;
        if backend.is_dead.load(Ordering::Relaxed) {
            self.close(backend.entry);
        } else if had_permit || lanes.is_recalled() {
            self.tell(|accounts, now| accounts.release(backend, worker, now));
        } else if lanes.offer(worker, backend, self.now) {
            self.tell(|accounts, now| accounts.settle(id, now));
        }
    }

    pub fn advance(&mut self, step: Duration) {
        self.now = self.now + step;
        let is_due = |life: &Life| matches!(life, Life::Opening(at, _) | Life::Closing(at) if *at <= self.now);
        let due: Vec<EntryId> =
            self.connections.iter().filter(|(_, one)| is_due(&one.life)).map(|(id, _)| *id).collect();
        for entry in due {
            match &self.connections[&entry].life {
                Life::Opening(_, profile) => self.finish_opening(entry, profile.clone()),
                _ => self.remove(entry),
            }
        }
        if self.now >= self.next_tick {
            self.next_tick = self.now + TICK;
            for pool in 0..POOLS {
                let id = self.pools[pool].0;
                let dead = self.tell(|accounts, _| accounts.extract(id, |idle| idle.is_dead.load(Ordering::Relaxed)));
                dead.into_iter().for_each(|backend| self.close(backend.entry));
                self.tell(|accounts, now| accounts.review(id, 0, now));
                if self.accounts.waits_for_server(id) {
                    self.read_room();
                }
            }
            self.tell(|accounts, now| accounts.tick(now));
        }
    }

    fn on_server(&self) -> usize {
        self.others + self.count(|connection| !matches!(connection.life, Life::Opening(..)))
    }

    fn read_room(&mut self) {
        let limit = Limit { margin: Some(self.max_connections / 10), ..Limit::new("server", self.max_connections) };
        self.accounts.note_reading(&self.caps[4], limit, self.on_server());
    }

    fn finish_opening(&mut self, entry: EntryId, profile: Profile) {
        let refusal = |code| Some(ConnectError::Refused(Report::fatal(code, "refused")));
        let failure = if self.is_down {
            Some(ConnectError::Unreachable("down".into()))
        } else if self.on_server() >= self.max_connections {
            refusal("53300")
        } else {
            refusal("28P01").filter(|_| self.is_flaky && self.dice.one_in(10))
        };
        if let Some(error) = failure {
            self.connections.remove(&entry);
            self.tell(|accounts, now| accounts.failed(entry, error, now));
            return self.remove(entry);
        }
        let connection = self.connections.get_mut(&entry).expect("a connection that is being opened");
        connection.life = Life::Open;
        let (pool, is_dead) = (connection.pool, connection.is_dead.clone());
        self.accounts.locate(entry, [database(pool), 2 + user(pool), 4, 5].map(|cap| self.caps[cap].clone()).into());
        self.read_room();
        self.tell(|accounts, used| accounts.opened(Backend { pool, entry, profile, used, is_dead }, used));
    }

    fn configure(&mut self) {
        let limits = self.limits;
        self.widest.widen(&limits);
        self.reloaded = self.now;
        for index in 0..2 {
            let limit = Limit { pinned: limits.pinned[index], ..Limit::new("database", limits.per_database[index]) };
            self.accounts.set_limit(&self.caps[index], limit);
            self.accounts.set_limit(&self.caps[2 + index], Limit::new("user", limits.per_user[index]));
        }
        let rules = |pool: usize| PoolRules {
            size: limits.pool_size[pool],
            reserve: limits.reserve,
            reserve_timeout: TICK * 2,
            login_retry: TICK * 2,
            wait_timeout: super::DEADLINE,
            admission: self.admission[database(pool)],
        };
        // One at a time, as the pools are told. What is opened meanwhile is judged by the rules of its own pool.
        let (all, admission) = ([0, 1, 2, 3].map(rules), std::mem::take(&mut self.admission));
        for (pool, rules) in all.into_iter().enumerate() {
            let id = self.pools[pool].0;
            self.tell(|accounts, now| accounts.configure(id, rules, now));
        }
        self.admission = admission;
    }

    pub fn upset(&mut self) {
        self.is_flaky = true;
        match self.dice.below(100) {
            0 => self.limits = Limits::roll(&mut self.dice),
            1 => {
                self.admission[self.dice.below(2)] = self.dice.pick(&[
                    Admission::Draining(Awaited::Holders),
                    Admission::Draining(Awaited::OtherState),
                    Admission::Paused,
                    Admission::Removed,
                ])
            }
            2 | 3 => self.admission = Default::default(),
            4 => return self.is_down = self.dice.one_in(2),
            5 => return self.others = self.dice.below(4),
            6..10 => {
                let victim = self.connections.values().nth(self.dice.below(8));
                return victim.into_iter().for_each(|victim| victim.is_dead.store(true, Ordering::Relaxed));
            }
            _ => return,
        }
        self.configure();
    }

    pub fn stop_server(&mut self) {
        self.calm();
        self.is_down = true;
        self.connections.values().for_each(|connection| connection.is_dead.store(true, Ordering::Relaxed));
    }

    pub fn calm(&mut self) {
        (self.is_down, self.is_flaky, self.admission) = Default::default();
        for (id, _) in &self.pools {
            self.accounts.forget_outage(*id);
        }
        self.read_room();
        self.configure();
    }

    /// For the message of a failure.
    pub fn describe(&self) -> String {
        let tallies: Vec<_> = self.pools.iter().map(|(id, _)| self.accounts.pool_tally(*id)).collect();
        let sums = |count| tallies.iter().map(|tally| tally[count]).collect::<Vec<_>>();
        let sums = [Count::Connections, Count::Pinned, Count::Stuck, Count::Own].map(|count| (count, sums(count)));
        format!("{:?}, with room for {} on the server; by pool: {sums:?}", self.limits, self.server_room())
    }

    pub fn server_room(&self) -> usize {
        self.max_connections - self.others
    }

    /// With no clients left, a pause must close everything and bring every sum to zero.
    pub fn assert_nothing_leaks(&mut self) {
        (0..10).for_each(|_| self.advance(TICK / 5));
        for pool in 0..POOLS {
            let tally = self.accounts.pool_tally(self.pools[pool].0);
            assert_eq!(tally[Count::Connections], self.count(|connection| connection.pool == pool));
            assert_eq!([Count::Permits, Count::Reserved, Count::Stuck].map(|count| tally[count]), [0; 3]);
        }
        self.admission = [Admission::Paused; 2];
        self.configure();
        (0..10).for_each(|_| self.advance(TICK / 5));
        assert_eq!(self.connections.len(), 0, "connections are left after a pause");
        assert!(self.caps.iter().all(|cap| self.accounts.cap_tally(cap) == Tally::default()), "a permit has leaked");
    }
}
