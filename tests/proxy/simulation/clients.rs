//! Clients that use the accounts as a relay does, and know what they are owed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lockkeeper::clock::Moment;
use lockkeeper::pool::accounts::{Backend as _, EntryId, Need, OwnUse, PinWait, Recipient, Shortage, Ticket};
use lockkeeper::session::{PinKind, Profile, StartupProfile, Vars};
use lockkeeper::wire::Report;

use super::limits::{POOLS, database};
use super::world::{Backend, World};

/// `query_wait_timeout`.
pub const DEADLINE: Duration = Duration::from_millis(2500);

#[derive(Default)]
struct Mailbox {
    grant: Mutex<Option<Result<Backend, Report>>>,
    is_called: Mutex<bool>,
}

impl Recipient<Backend> for Mailbox {
    fn deliver(&self, grant: Result<Backend, Report>) {
        assert!(self.grant.lock().unwrap().replace(grant).is_none(), "a waiter was answered twice");
    }

    fn call(&self) {
        *self.is_called.lock().unwrap() = true;
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Job {
    Ordinary,
    /// Its first statement may pin.
    Pin(PinKind),
    /// A later one may.
    PinLater(PinKind),
    /// The proxy's own query, on a connection of its own.
    Own,
}

enum State {
    Idle { until: Moment },
    Queued(Ticket<Backend>),
    AwaitingPin,
    AwaitingOwn(EntryId),
    Own { entry: EntryId, until: Moment },
    Running { backend: Backend, until: Moment },
    Stalled(Backend),
    Pinned { backend: Backend, until: Moment },
}

struct Client {
    pool: usize,
    worker: usize,
    profile: Profile,
    job: Job,
    state: State,
    since: Moment,
    has_permit: bool,
    is_refused: bool,
    may_starve: bool,
    pin_wait: Option<EntryId>,
    mail: Arc<Mailbox>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Storm,
    /// The server has been down since then.
    Outage(Moment),
    Calm,
    Ending,
}

pub struct Crowd {
    clients: Vec<Client>,
    phase: Phase,
}

impl Crowd {
    pub fn new(world: &mut World) -> Crowd {
        let (count, pools) = (4 + world.dice.below(20), 1 + world.dice.below(POOLS));
        let client = |_| {
            let kind = world.dice.pick(&[PinKind::LockCall, PinKind::Lock, PinKind::Unknown, PinKind::State]);
            let (first, later) = (Job::Pin(kind), Job::PinLater(kind.max(PinKind::LateLock)));
            let role = world.dice.one_in(10).then(|| StartupProfile::With(Vars::from_iter([("role", "ann")])));
            Client {
                pool: world.dice.below(pools),
                worker: world.dice.below(2),
                profile: role.unwrap_or_default().into(),
                job: world.dice.pick(&[
                    Job::Ordinary,
                    Job::Ordinary,
                    Job::Ordinary,
                    first,
                    first,
                    first,
                    later,
                    later,
                    Job::Own,
                ]),
                state: State::Idle { until: world.after(200) },
                since: world.now(),
                has_permit: false,
                is_refused: false,
                may_starve: false,
                pin_wait: None,
                mail: Arc::default(),
            }
        };
        let mut clients: Vec<Client> = (0..count).map(client).collect();
        // No client is refused for the sake of the proxy's own query.
        if clients.iter().any(|client| matches!(client.job, Job::PinLater(_))) {
            clients.iter_mut().for_each(|client| client.may_starve = client.job == Job::Own);
        }
        Crowd { clients, phase: Phase::Storm }
    }

    pub fn expect_errors(&mut self, now: Moment) {
        self.phase = Phase::Outage(now);
    }

    pub fn expect_progress(&mut self) {
        self.phase = Phase::Calm;
    }

    pub fn wind_down(&mut self) {
        self.phase = Phase::Ending;
    }

    pub fn is_done(&self) -> bool {
        self.clients.iter().all(|client| matches!(client.state, State::Idle { .. }))
    }

    pub fn leave(&mut self, world: &mut World, is_for_good: bool) {
        for client in &mut self.clients {
            let state = std::mem::replace(&mut client.state, State::Idle { until: Moment::NEVER });
            client.give_up(state, world, true);
            let until = if is_for_good { Moment::NEVER } else { world.after(500) + Duration::from_millis(100) };
            client.state = State::Idle { until };
        }
    }

    pub fn act(&mut self, world: &mut World) {
        for index in 0..self.clients.len() {
            let had_permit = self.clients[index].has_permit;
            let state = std::mem::replace(&mut self.clients[index].state, State::Idle { until: Moment::NEVER });
            self.clients[index].state = self.clients[index].act(state, world, self.phase);
            if self.clients[index].has_permit && !had_permit {
                self.check_pins(self.clients[index].pool, world);
            }
        }
        for pool in 0..POOLS {
            let is_busy = |client: &&Client| {
                client.pool == pool && matches!(client.state, State::Running { .. } | State::Stalled(_))
            };
            let busy = self.clients.iter().filter(is_busy).count();
            assert!(busy <= world.widest.pool_size[pool] + world.widest.reserve, "pool_size was passed");
        }
    }

    fn check_pins(&self, pool: usize, world: &World) {
        let (db, limits) = (database(pool), &world.widest);
        let permits = self.clients.iter().filter(|client| client.has_permit);
        let in_pools: usize = limits.pool_size[2 * db..2 * db + 2].iter().map(|size| size - (size / 4).max(1)).sum();
        let in_database = permits.clone().filter(|client| database(client.pool) == db).count();
        assert!(
            limits.pinned[db].is_none_or(|budget| in_database <= budget + in_pools),
            "max_pinned_connections was passed"
        );
        assert!(
            self.phase != Phase::Calm || permits.count() < world.server_room(),
            "pins have filled the server: {}",
            world.describe()
        );
    }
}

impl Client {
    fn act(&mut self, state: State, world: &mut World, phase: Phase) -> State {
        let (now, id) = (world.now(), world.pools[self.pool].0);
        let is_idle = matches!(state, State::Idle { .. });
        if phase == Phase::Storm && !is_idle && world.dice.one_in(100) {
            let closes = world.dice.one_in(2);
            return self.give_up(state, world, closes);
        }
        let grant = self.mail.grant.lock().unwrap().take();
        let is_called = std::mem::take(&mut *self.mail.is_called.lock().unwrap());
        match (state, grant) {
            (State::Idle { until }, None) if now >= until && phase != Phase::Ending => {
                self.since = now;
                if self.job != Job::Own {
                    return self.check_out(None, world);
                }
                let entry = world.tell(|accounts, now| accounts.await_own(id, OwnUse::Query, self.mail.clone(), now));
                State::AwaitingOwn(entry)
            }
            (State::Queued(mut ticket), Some(Ok(backend))) => {
                assert!(backend.pool == self.pool && backend.suits(&self.profile), "a backend of another kind");
                ticket.served();
                self.check_out(Some(backend), world)
            }
            (state @ State::Queued(_), Some(Err(error))) => {
                let is_owed_service = matches!(phase, Phase::Calm | Phase::Ending) && error.code != "53300";
                assert!(!is_owed_service, "a client of a healthy server was told: {error}");
                self.give_up(state, world, false)
            }
            (State::Stalled(backend), Some(Err(error))) => {
                assert!(error.message.contains("others need"), "{error}");
                self.end_pin_wait(world);
                self.is_refused = true;
                State::Running { backend, until: world.after(20) }
            }
            (_, Some(_)) => panic!("a client that was not waiting got an answer"),
            (State::AwaitingPin, None) if is_called => self.check_out(None, world),
            (State::Stalled(backend), None) if is_called => self.go_on(backend, world),
            (State::AwaitingOwn(entry), None) if is_called => {
                world.open_own(self.pool, entry);
                State::Own { entry, until: world.after(30) }
            }
            (State::Running { backend, until }, None) if now >= until => match self.job {
                Job::PinLater(_) if !self.has_permit && !self.is_refused => self.go_on(backend, world),
                Job::Pin(kind) | Job::PinLater(kind) if self.has_permit && !world.dice.one_in(3) => {
                    let kind = if kind == PinKind::State { kind } else { PinKind::Lock };
                    world.tell(|accounts, now| accounts.pinned(backend.entry, kind, now));
                    State::Pinned { backend, until: world.after(800) }
                }
                _ => self.give_up(State::Running { backend, until }, world, false),
            },
            (state @ State::Pinned { until, .. }, None)
                if phase == Phase::Ending || phase != Phase::Calm && now >= until =>
            {
                self.give_up(state, world, false)
            }
            (state @ State::Own { until, .. }, None) if now >= until => self.give_up(state, world, false),
            (state @ (State::Queued(_) | State::AwaitingPin | State::AwaitingOwn(_) | State::Stalled(_)), None)
                if now >= self.since + DEADLINE =>
            {
                self.check_timeout(&state, world, phase);
                self.give_up(state, world, false)
            }
            (state, None) => state,
        }
    }

    fn check_timeout(&self, state: &State, world: &mut World, phase: Phase) {
        let (id, job) = (world.pools[self.pool].0, self.job);
        match (phase, state, job) {
            _ if self.may_starve => {}
            (Phase::Storm, ..) => {}
            (Phase::Outage(since), State::Queued(_), _) => {
                assert!(self.since < since, "nobody said that the server is down")
            }
            (Phase::Outage(_), ..) => {}
            (_, State::AwaitingPin | State::Stalled(_), Job::Pin(kind) | Job::PinLater(kind)) => {
                let shortage = world.tell(|accounts, _| accounts.shortage(id, Some(kind)));
                assert!(
                    matches!(shortage, Shortage::Budget(..) | Shortage::Pins(..)),
                    "{job:?} waited in vain for: {shortage}"
                );
            }
            // It was called just before its time was up.
            (_, State::Queued(_), _) if self.pin_wait.is_some() => {}
            _ => panic!("{job:?} of pool {} starved under {}", self.pool, world.describe()),
        }
    }

    fn check_out(&mut self, backend: Option<Backend>, world: &mut World) -> State {
        let (id, lanes) = world.pools[self.pool].clone();
        let suits = |idle: &Backend| idle.suits(&self.profile) && idle.fault().is_none();
        let Some(backend) = backend.or_else(|| lanes.take(self.worker, |idle| idle.iter().rposition(suits))) else {
            let need = Need { since: self.since, profile: self.profile.clone(), is_internal: false };
            let ticket = lanes.wait(self.worker, need, self.mail.clone());
            if !lanes.is_saturated() {
                world.tell(|accounts, now| accounts.settle(id, now));
            }
            return State::Queued(ticket);
        };
        if let Job::Pin(kind) = self.job {
            self.has_permit =
                world.tell(|accounts, _| accounts.request_pin(backend.entry, kind, self.pin_wait.is_some()));
            if !self.has_permit {
                world.give_back(backend, self.worker, false);
                self.await_pin(kind, false, world);
                return State::AwaitingPin;
            }
        }
        self.end_pin_wait(world);
        State::Running { backend, until: world.after(40) }
    }

    /// In mid-transaction, it comes to the statement that may pin.
    fn go_on(&mut self, backend: Backend, world: &mut World) -> State {
        let Job::PinLater(kind) = self.job else { unreachable!() };
        self.has_permit = world.tell(|accounts, _| accounts.request_pin(backend.entry, kind, true));
        if self.has_permit {
            self.end_pin_wait(world);
            return State::Running { backend, until: world.after(20) };
        }
        self.await_pin(kind, true, world);
        State::Stalled(backend)
    }

    fn await_pin(&mut self, kind: PinKind, is_stalled: bool, world: &mut World) {
        let (id, wait) = (world.pools[self.pool].0, PinWait { kind, is_stalled, since: self.since });
        let entry = world.tell(|accounts, now| accounts.await_pin(id, wait, self.mail.clone(), now));
        self.end_pin_wait(world);
        self.pin_wait = Some(entry);
    }

    fn end_pin_wait(&mut self, world: &mut World) {
        if let Some(entry) = self.pin_wait.take() {
            world.remove(entry);
        }
    }

    fn give_up(&mut self, state: State, world: &mut World, closes: bool) -> State {
        self.end_pin_wait(world);
        let had_permit = std::mem::take(&mut self.has_permit);
        match state {
            State::Running { backend, .. } | State::Stalled(backend) | State::Pinned { backend, .. } => match closes {
                true => world.close(backend.entry),
                false => world.give_back(backend, self.worker, had_permit),
            },
            State::AwaitingOwn(entry) | State::Own { entry, .. } => world.remove(entry),
            State::Queued(ticket) => drop(ticket),
            State::Idle { .. } | State::AwaitingPin => {}
        }
        let mail = std::mem::take(&mut self.mail);
        if let Some(Ok(unclaimed)) = mail.grant.lock().unwrap().take() {
            world.give_back(unclaimed, self.worker, false);
        }
        self.is_refused = false;
        State::Idle { until: world.after(600) }
    }
}
