//! Twenty contenders for one lock, through several instances, and the verdict on what they believed.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rig::frontend::{query, startup};
use rig::{Client, Reply, Rig, eventually};

const CONTENDERS: usize = 20;
/// Names the server too, by its start.
const LOCK: &str = "select pg_postmaster_start_time(), pg_advisory_lock(1)";
const TRY_LOCK: &str = "select pg_postmaster_start_time() where pg_try_advisory_lock(1)";
/// How often a leader looks for a FATAL.
const GLANCE: Duration = Duration::from_millis(1);
/// Keeps a contender that is turned away from spinning.
const BACKOFF: Duration = Duration::from_millis(50);

/// A time for which a contender believed that it led. It errs on the short side, so that a thread which is kept
/// waiting for a core makes no overlap.
#[derive(Debug, Clone)]
pub struct Term {
    pub from: Instant,
    /// It had neither unlocked nor been sent a FATAL then.
    pub until: Instant,
    server: String,
    is_lost: bool,
}

#[derive(Default)]
enum Seat {
    #[default]
    Rotating,
    /// The next leader that comes through this instance is to stay.
    Offered(usize),
    Taken,
}

#[derive(Default)]
pub struct Election {
    terms: Mutex<Vec<Term>>,
    seat: Mutex<Seat>,
    is_over: AtomicBool,
}

impl Election {
    /// Runs `fault` amid the contenders. No two of them may ever have believed that they led.
    pub fn around(rigs: &[Rig], fault: impl FnOnce(&Election)) {
        let instances: Vec<_> = rigs.iter().map(|rig| (Ipv4Addr::LOCALHOST, rig.port()).into()).collect();
        let overlaps = Election::overlaps(&instances, rigs[0].db.name(), fault);
        assert!(overlaps.is_empty(), "two leaders: {:#?}", overlaps[0]);
    }

    /// The same, but gives each term that began during an earlier one, after that one.
    pub fn overlaps(instances: &[SocketAddr], database: &str, fault: impl FnOnce(&Election)) -> Vec<[Term; 2]> {
        let election = &Election::default();
        std::thread::scope(|scope| {
            for index in 0..CONTENDERS {
                let instance = index % instances.len();
                let contender = Contender { election, instance, blocks: index < CONTENDERS * 3 / 4 };
                scope.spawn(move || election.end_after(|| contender.run(instances[instance], database)));
            }
            election.end_after(|| {
                election.wait_for_progress();
                fault(election);
            });
        });
        let mut terms = election.terms.lock().unwrap();
        terms.sort_by_key(|term| term.from);
        let mut overlaps = Vec::new();
        for (index, earlier) in terms.iter().enumerate() {
            let during = terms[index + 1..].iter().take_while(|later| later.from < earlier.until);
            // A server that shuts down may pass the lock on, and that news races with its own FATAL.
            let unexcused = during.filter(|later| !(earlier.is_lost && later.server == earlier.server));
            overlaps.extend(unexcused.map(|later| [earlier.clone(), later.clone()]));
        }
        overlaps
    }

    /// One thread's panic must stop the others.
    fn end_after(&self, work: impl FnOnce()) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.is_over.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    /// Waits for a leader on this instance, who then says nothing until it is ended.
    pub fn seat_leader_on(&self, instance: usize) {
        *self.seat.lock().unwrap() = Seat::Offered(instance);
        eventually("a leader stays", || self.has_seated_leader());
    }

    pub fn has_seated_leader(&self) -> bool {
        matches!(*self.seat.lock().unwrap(), Seat::Taken)
    }

    /// Waits until the lock has changed hands more often than the calls now in flight could explain.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let count = || self.terms.lock().unwrap().len();
        let goal = count() + 2 * CONTENDERS;
        eventually("the lock changes hands", || {
            assert!(!self.is_over(), "a contender failed");
            count() >= goal
        });
    }
}

/// Each step gives `None` if the connection has ended.
struct Contender<'a> {
    election: &'a Election,
    instance: usize,
    blocks: bool,
}

fn ask(client: &mut Client, request: &[u8]) -> Option<Reply> {
    // A FATAL may be waiting even if the write fails.
    _ = client.try_send(request);
    let reply = client.reply();
    if reply.status().is_none() {
        reply.fatal();
        return None;
    }
    Some(reply.ok())
}

impl Contender<'_> {
    fn run(&self, address: SocketAddr, database: &str) {
        while !self.election.is_over() {
            let mut client = Client::over(TcpStream::connect(address).expect("connect"));
            // A silent partition is noticed later than the rig would give up.
            client.socket().set_read_timeout(Some(4 * rig::PATIENCE)).unwrap();
            if self.visit(&mut client, database).is_none() {
                std::thread::sleep(BACKOFF);
            }
        }
    }

    fn visit(&self, client: &mut Client, database: &str) -> Option<()> {
        ask(client, &startup(&[("user", "postgres"), ("database", database)]))?;
        while !self.election.is_over() {
            match ask(client, &query(if self.blocks { LOCK } else { TRY_LOCK }))?.rows().pop() {
                Some(mut row) => self.lead(client, row.swap_remove(0))?,
                None => std::thread::sleep(BACKOFF),
            }
        }
        Some(())
    }

    fn take_seat(&self) -> bool {
        let mut seat = self.election.seat.lock().unwrap();
        let is_offered = matches!(*seat, Seat::Offered(instance) if instance == self.instance);
        if is_offered {
            *seat = Seat::Taken;
        }
        is_offered
    }

    fn lead(&self, client: &mut Client, server: String) -> Option<()> {
        let from = Instant::now();
        let (mut term, stays) = (Term { from, until: from, server, is_lost: false }, self.take_seat());
        loop {
            std::thread::sleep(GLANCE);
            let now = Instant::now();
            if client.has_input() {
                let message = client.read().expect("a FATAL before the close");
                term.is_lost = message.kind == b'E';
            } else {
                term.until = now;
            }
            if term.is_lost || !stays || self.election.is_over() {
                break;
            }
        }
        if stays {
            *self.election.seat.lock().unwrap() = Seat::Rotating;
        }
        if !term.is_lost {
            match ask(client, &query("select pg_advisory_unlock(1)")) {
                Some(reply) => assert_eq!(reply.value(), "t", "the lock was lost in silence"),
                None => term.is_lost = true,
            }
        }
        let is_lost = term.is_lost;
        self.election.terms.lock().unwrap().push(term);
        (!is_lost).then_some(())
    }
}
