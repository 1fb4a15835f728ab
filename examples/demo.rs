//! The story that `scripts/demo` plays: a lock outlives its transaction, but not its client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use rig::{Cluster, Database, Launch, Port, eventually, output_of, psql};
use tokio::signal::unix::{SignalKind, signal};

const USER: &str = "demo";
const TRY_LOCK: &str = "select pg_try_advisory_lock(hashtext('nightly-report'))";

/// A psql process that stays connected.
struct Worker {
    name: &'static str,
    process: Child,
}

impl Worker {
    fn connect(name: &'static str, url: &str) -> Worker {
        let process = psql(url).env("PGAPPNAME", name).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        Worker { name, process: process.expect("start psql") }
    }

    fn try_lock(&mut self) -> bool {
        writeln!(self.process.stdin.as_mut().expect("psql's input"), "{TRY_LOCK};").expect("write to psql");
        let mut answer = String::new();
        BufReader::new(self.process.stdout.as_mut().expect("psql's output")).read_line(&mut answer).expect("read");
        println!("   {}> {TRY_LOCK}  -->  {}", self.name, answer.trim());
        answer.trim() == "t"
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Returns the client that ends up with the lock.
fn play(url: &str, db: &Database) -> Worker {
    let (mut first, mut second) = (Worker::connect("worker-1", url), Worker::connect("worker-2", url));
    println!("\n1. A worker takes a session lock, and keeps its backend for as long as it holds it.");
    assert!(first.try_lock());

    println!("\n2. A second worker is refused. It holds nothing, so it goes on sharing the pool.");
    assert!(!second.try_lock());

    println!("\n3. The first worker crashes (kill -9), and lockkeeper scrubs its backend.");
    drop(first);
    eventually("the lock is released", || db.locks().is_empty());
    let count = "select count(*) from pg_locks where locktype = 'advisory'";
    println!("   {count}  -->  {}", output_of(psql(url).args(["-c", count])).expect("ask pg_locks"));

    println!("\n4. The second worker gets the lock.");
    assert!(second.try_lock());
    second
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Cargo puts examples in a folder beside the binary.
    let binary = std::env::current_exe()?.ancestors().nth(2).expect("the target folder").join("lockkeeper");

    println!("Starting a scratch PostgreSQL with lockkeeper in front of it.");
    let password = format!("{:012x}", rand::random::<u64>() >> 16);
    let cluster = Cluster::start_with(&[], &[&format!("host all {USER} 127.0.0.1/32 scram-sha-256")]);
    cluster.connect("postgres").run(format!("create role {USER} login password '{password}'"));
    cluster.connect("postgres").run(format!("create database demo owner {USER}"));
    let db = Database::existing(cluster, "demo");

    let (login, web_port) = (format!("{USER}:{password}"), Port::reserve());
    let web = format!("127.0.0.1:{}", web_port.number());
    let proxy = Launch::new(binary).url(&db.url(&login)).env("LOCKKEEPER_HTTP_LISTEN", &web).start();
    let url = db.url_at(&login, proxy.port());
    let _holder = play(&url, &db);

    println!("\nworker-2 still holds the lock. Try it yourself:\n");
    println!("   Database  psql {url}");
    println!("   Console   psql postgres://{login}@127.0.0.1:{}/lockkeeper -c 'SHOW LOCKS'", proxy.port());
    println!("   Web page  http://{web}/  (user {USER}, password {password})");
    println!("\nCtrl-C stops everything and cleans up.");
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    println!("\nCleaning up.");
    Ok(())
}
