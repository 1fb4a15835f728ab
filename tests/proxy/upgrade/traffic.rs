//! Clients of each kind that check every answer they get.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rig::frontend::{call, parse, query, sync, unnamed};
use rig::{Client, Database, eventually};

use crate::overload::meanwhile;

pub const SCHEMA: &str = "create table entries (owner int, step int8); create index on entries (owner, step);
    create table turns (taken int8); insert into turns values (0)";

/// Between steps. At full speed the actors would leave the new processes no CPU.
const THINK: Duration = Duration::from_millis(15);

/// Its argument counts the steps, from 1.
type Actor<'a> = Box<dyn FnMut(u64) + Send + 'a>;

pub struct Traffic<'a> {
    port: u16,
    db: &'a Database,
    /// What the contenders' table must say to whoever has their lock.
    turns: AtomicU64,
}

/// How many steps each actor has made.
pub struct Progress(Vec<AtomicU64>);

impl Progress {
    /// Waits until each has ended another step.
    #[track_caller]
    pub fn wait(&self) {
        let before: Vec<_> = self.0.iter().map(|steps| steps.load(Ordering::Relaxed)).collect();
        for (index, (steps, before)) in self.0.iter().zip(before).enumerate() {
            eventually(&format!("actor {index} goes on"), || steps.load(Ordering::Relaxed) > before);
        }
    }
}

impl<'a> Traffic<'a> {
    pub fn new(port: u16, db: &'a Database) -> Traffic<'a> {
        Traffic { port, db, turns: AtomicU64::new(0) }
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::login(self.port, &[("user", "postgres"), ("database", self.db.name())]).expect("a login")
    }

    /// The traffic lasts as long as `body`.
    pub fn during(&self, body: impl FnOnce(&Progress)) {
        let mut actors = vec![self.pipeliner(), self.stream(), self.visitor()];
        for own in 1..=2 {
            actors.extend([self.ordinary(own), self.writer(own)]);
        }
        actors.extend((0..3).map(|_| self.contender()));
        let progress = Progress(actors.iter().map(|_| AtomicU64::new(0)).collect());
        let step = |(actor, steps): &mut (Actor, &AtomicU64)| {
            actor(steps.load(Ordering::Relaxed) + 1);
            steps.fetch_add(1, Ordering::Relaxed);
            std::thread::sleep(THINK);
        };
        meanwhile(actors.into_iter().zip(&progress.0).collect(), step, || body(&progress));
    }

    /// All give their own statement the same name.
    fn ordinary(&self, own: u64) -> Actor<'_> {
        let mut client = self.client();
        client.run(format!("set work_mem = '{own}1MB'"));
        let sql =
            format!("select concat_ws(' ', {own}, $1::int8, current_setting('work_mem'), current_setting('app.step'))");
        client.sync(&[parse("own", sql)]).ok();
        Box::new(move |step| {
            if step % 8 == 1 {
                client.run(format!("set app.step = {}", (step - 1) / 8));
            }
            let answer = client.sync(&[call("own", &[&step.to_string()])]).value();
            assert_eq!(answer, format!("{own} {step} {own}1MB {}", (step - 1) / 8));
        })
    }

    fn pipeliner(&self) -> Actor<'_> {
        let mut client = self.client();
        Box::new(move |step| {
            let values = [0, 1, 2].map(|n| (step * 3 + n).to_string());
            let echo = |value: &String| [unnamed("select $1::int8", &[value]), sync()].concat();
            client.send(&[echo(&values[0]), query(format!("select {}", values[1])), echo(&values[2])]);
            assert_eq!([(); 3].map(|()| client.reply().value()), values);
        })
    }

    /// Every second transaction is rolled back.
    fn writer(&self, own: u64) -> Actor<'_> {
        let mut client = self.client();
        Box::new(move |step| {
            client.run("begin");
            client.run(format!("insert into entries values ({own}, {step})"));
            let recent =
                client.value(format!("select count(*) from entries where owner = {own} and step >= {step} - 1"));
            assert_eq!((&*recent, client.status), (if step % 2 == 0 { "2" } else { "1" }, 'T'));
            client.run(if step % 2 == 0 { "rollback" } else { "commit" });
        })
    }

    /// Two holders at once would lose an update.
    fn contender(&self) -> Actor<'_> {
        let mut client = self.client();
        Box::new(move |_| {
            client.execute("select pg_advisory_lock($1)", &["1"]).ok();
            let turn = self.turns.fetch_add(1, Ordering::SeqCst);
            let holders = "select array_agg(pid) = array[pg_backend_pid()] from pg_locks, pg_database d
                where locktype = 'advisory' and objid = 1 and granted and database = d.oid and datname = current_database()";
            assert_eq!(client.value(holders), "t");
            assert_eq!(client.value("update turns set taken = taken + 1 returning taken - 1"), turn.to_string());
            assert_eq!(client.value("select pg_advisory_unlock(1)"), "t");
        })
    }

    /// One listener only listens, and the other runs statements too.
    fn stream(&self) -> Actor<'_> {
        let (mut sender, mut listeners) = (self.db.direct(), [self.client(), self.client()]);
        for listener in &mut listeners {
            listener.run("listen stream");
        }
        Box::new(move |step| {
            sender.run(format!("notify stream, '{step}'"));
            listeners[1].run("select 1");
            for listener in &mut listeners {
                while listener.notifications.is_empty() {
                    assert_eq!(listener.read().map(|message| message.kind), Some(b'A'));
                }
                assert_eq!(std::mem::take(&mut listener.notifications), [("stream".into(), step.to_string())]);
            }
        })
    }

    fn visitor(&self) -> Actor<'_> {
        Box::new(move |step| {
            let mut client = self.client();
            assert_eq!(client.value(format!("select {step}")), step.to_string());
            client.close();
        })
    }
}
