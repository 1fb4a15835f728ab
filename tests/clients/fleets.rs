//! Whole fleets of job workers, with the default settings of lockkeeper and the default `max_connections`.
//!
//! A fleet's program enqueues its jobs once every worker listens and has found the queue empty. Each job
//! notes its run, and then keeps its worker until a gate opens, so that no worker can stand in for another.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rig::{Cluster, Database, Launch, PASSWORD, Proxy, SCRAM_USER, eventually_eq, output_of, psql};

use crate::program::Program;

/// Que deals notifications out by job id among its threads, and 60 workers have this many.
const JOBS: usize = 360;
/// A poll interval, in seconds, that leaves only a notification to wake a worker.
const NEVER: usize = 3600;
/// The default pool of 20, the shared listener, and a few to spare.
const MAX_SHARED_BACKENDS: usize = 25;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(5);

struct Framework {
    program: &'static str,
    /// Counts the jobs that it has yet to finish.
    unfinished: &'static str,
}

const PROCRASTINATE: Framework = Framework {
    program: "python/procrastinate_fleet.py",
    unfinished: "select count(*) from procrastinate_jobs where status <> 'succeeded'",
};
const GRAPHILE_WORKER: Framework =
    Framework { program: "node/graphile-fleet.js", unfinished: "select count(*) from graphile_worker.jobs" };
const QUE: Framework = Framework { program: "ruby/que_fleet.rb", unfinished: "select count(*) from que_jobs" };

struct Fleet {
    framework: Framework,
    /// Before the proxy, so that it stops first.
    program: Program,
    census: Census,
    proxy: Option<Proxy>,
    db: Database,
}

impl Fleet {
    /// Returns once all the workers are idle.
    fn start(framework: Framework, workers: usize, poll_seconds: usize) -> Fleet {
        // Without a pooler, no fleet fits in the default.
        let limit = if rig::is_direct() { "max_connections = 600" } else { "max_connections = 100" };
        let db = Database::create(Cluster::with_roles(&[limit]));
        db.run(&format!("grant create on database {} to {SCRAM_USER}", db.name()));
        db.run("create table runs (job int, worker int)");
        let launch = || Launch::new(env!("CARGO_BIN_EXE_lockkeeper")).url(&db.url(&login()));
        let proxy = (!rig::is_direct()).then(|| launch().start());
        let url = db.url_at(&login(), proxy.as_ref().map_or(db.cluster().port(), Proxy::port));
        let census = Census::start(&db);
        let arguments = [workers, JOBS, poll_seconds].map(|number| number.to_string());
        let program = Program::start(framework.program, &arguments.each_ref().map(String::as_str), &url);
        program.reaches("idle");
        Fleet { framework, program, census, proxy, db }
    }

    /// `SHOW PINS` comes to have this many rows, all with these reasons.
    #[track_caller]
    fn assert_pins(&self, count: usize, reasons: &str) {
        let Some(proxy) = &self.proxy else { return };
        let console = format!("postgres://{}@127.0.0.1:{}/lockkeeper", login(), proxy.port());
        eventually_eq("the reasons for pins", vec![reasons; count], || {
            let pins = output_of(psql(&console).args(["-c", "SHOW PINS"])).unwrap();
            pins.lines().map(|pin| pin.split('|').nth(6).expect("reasons").to_owned()).collect::<Vec<_>>()
        });
    }

    fn enqueue(&mut self) {
        self.program.go_on().reaches("enqueued");
    }

    #[track_caller]
    fn assert_woken(&self, workers: usize) {
        let busy = || self.db.value("select count(distinct worker) from runs");
        eventually_eq("workers with a job", workers.to_string(), busy);
    }

    /// Opens the gate and stops the workers once each job has run once. Gives the most backends that were open.
    #[track_caller]
    fn finish(mut self) -> usize {
        self.program.go_on().reaches("opened");
        eventually_eq("unfinished jobs", "0", || self.db.value(self.framework.unfinished));
        self.program.finish();
        let jobs = JOBS.to_string();
        assert_eq!(self.db.run("select count(*), count(distinct job) from runs"), [[jobs.as_str(); 2]]);
        eventually_eq("locks", [], || self.db.locks());
        let peak = self.census.peak();
        println!("{}: at most {peak} backends", self.framework.program);
        peak
    }
}

fn login() -> String {
    format!("{SCRAM_USER}:{PASSWORD}")
}

/// Counts the fleet's backends, from before its start until it is asked for the peak.
struct Census {
    /// Dropping it ends the count.
    running: Sender<()>,
    counter: JoinHandle<usize>,
}

impl Census {
    fn start(db: &Database) -> Census {
        let mut observer = db.direct();
        let count = format!("select count(*) from pg_stat_activity where usename = '{SCRAM_USER}'");
        let (running, ended) = mpsc::channel();
        let counter = std::thread::spawn(move || {
            let mut peak = 0;
            while ended.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(observer.value(&count).parse().expect("a count"));
            }
            peak
        });
        Census { running, counter }
    }

    fn peak(self) -> usize {
        drop(self.running);
        self.counter.join().expect("a finished count")
    }
}

fn hundred_workers_share_the_pool(framework: Framework) {
    let mut fleet = Fleet::start(framework, 100, NEVER);
    fleet.assert_pins(0, "");
    fleet.enqueue();
    fleet.assert_woken(100);
    fleet.assert_pins(0, "");
    let peak = fleet.finish();
    assert!(peak <= MAX_SHARED_BACKENDS || rig::is_direct(), "{peak} backends");
}

#[test]
fn hundred_procrastinate_workers_share_the_pool() {
    hundred_workers_share_the_pool(PROCRASTINATE);
}

#[test]
fn hundred_graphile_workers_share_the_pool() {
    hundred_workers_share_the_pool(GRAPHILE_WORKER);
}

#[test]
#[ignore = "needs the que gem, which Debian does not package"]
fn sixty_que_workers_finish_their_jobs() {
    const DEFAULT_POLL_SECONDS: usize = 5;
    let mut fleet = Fleet::start(QUE, 60, DEFAULT_POLL_SECONDS);
    fleet.assert_pins(60, "listen,temp");
    fleet.enqueue();
    fleet.finish();
}

/// Que listens on a channel named after its pid at login, and is notified on one named after `pg_backend_pid()`.
#[test]
#[ignore = "needs the que gem, and passes only with RIG_DIRECT=1: through lockkeeper the two pids differ"]
fn sixty_que_workers_are_woken_by_notifications() {
    let mut fleet = Fleet::start(QUE, 60, NEVER);
    fleet.enqueue();
    fleet.assert_woken(60);
    fleet.assert_pins(60, "lock,listen,temp");
    fleet.finish();
}
