//! One client of the crowd: it locks in several ways, does other work, and comes and goes.

use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use rig::frontend::*;
use rig::{Client, Dice, Reply};

use super::crowd::{Crowd, Harm, Tenure};

const KEYS: usize = 2;
const OWN_LOCKS: &str = "select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()";
/// Keeps a client that is turned away from spinning.
const BACKOFF: Duration = Duration::from_millis(20);

/// Each step gives `None` if the connection has ended.
struct Worker<'a> {
    crowd: &'a Crowd<'a>,
    client: Client,
    dice: &'a mut Dice,
}

pub fn run(crowd: &Crowd, mut dice: Dice) {
    while !crowd.is_over() {
        let Ok(stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, crowd.rig.port())) else {
            return assert!(crowd.harm == Harm::Close, "the proxy does not listen");
        };
        if (Worker { crowd, client: Client::over(stream), dice: &mut dice }).visit().is_none() {
            std::thread::sleep(BACKOFF);
        }
    }
}

impl Worker<'_> {
    fn try_ask(&mut self, bytes: &[u8]) -> Option<Reply> {
        // A FATAL may be waiting even if the write fails.
        _ = self.client.try_send(bytes);
        let reply = self.client.reply();
        match (reply.status(), self.crowd.harm) {
            (Some(_), _) => return Some(reply),
            (None, Harm::None) => panic!("a client was ended: {reply:?}"),
            (None, Harm::Fatal) => drop(reply.fatal()),
            (None, Harm::Close) => {}
        }
        None
    }

    fn ask(&mut self, bytes: &[u8]) -> Option<Reply> {
        self.try_ask(bytes).map(Reply::ok)
    }

    fn value(&mut self, sql: &str) -> Option<String> {
        self.ask(&query(sql)).map(Reply::value)
    }

    fn visit(mut self) -> Option<()> {
        self.ask(&startup(&[("user", "postgres"), ("database", self.crowd.rig.db.name())]))?;
        self.ask(&[parse("lock", "select pg_advisory_lock($1)"), sync()].concat())?;
        for _ in 0..self.dice.below(30) {
            self.work()?;
            let key = self.dice.below(KEYS);
            if self.lock(key)? {
                self.hold(key)?;
                assert_eq!(
                    self.value(&format!("select pg_advisory_unlock({key})"))?,
                    "t",
                    "a lock was lost in silence"
                );
            }
        }
        let key = self.dice.below(KEYS);
        match self.dice.below(3) {
            0 if self.lock(key)? => self.hold(key)?,
            1 => _ = self.client.try_send(&query(format!("select pg_advisory_lock({key})"))),
            _ => {}
        }
        if self.dice.one_in(2) {
            self.client.close()
        } else {
            self.client.crash()
        }
        Some(())
    }

    /// While it holds nothing.
    fn work(&mut self) -> Option<()> {
        let mark = self.dice.roll().to_string();
        match self.dice.below(8) {
            0 => assert_eq!(self.value(OWN_LOCKS)?, "0", "a stranger's lock"),
            1 => {
                self.ask(&query(format!("set app.mark = '{mark}'")))?;
                assert_eq!(self.value("show app.mark")?, mark);
            }
            2 => {
                let batch = [close_statement("s"), parse("s", format!("select '{mark}'")), call("s", &[]), sync()];
                assert_eq!(self.ask(&batch.concat())?.value(), mark);
            }
            3 => {
                self.ask(&query(format!("begin; select pg_advisory_xact_lock(hashtext('{mark}'), 0)")))?;
                self.try_ask(&query("select 1 / 0"))?.fails("22012");
                self.ask(&query("rollback"))?;
            }
            4 => drop(self.ask(&query("select repeat('x', 100) from generate_series(1, 50)"))?),
            _ => {}
        }
        Some(())
    }

    fn lock(&mut self, key: usize) -> Option<bool> {
        let call = match self.dice.below(4) {
            0 => return Some(self.value(&format!("select pg_try_advisory_lock({key})"))? == "t"),
            1 => query(format!("select pg_advisory_lock({key})")),
            2 => query(format!("do $$ begin perform pg_advisory_lock({key}); end $$")),
            _ => [call("lock", &[&key.to_string()]), sync()].concat(),
        };
        self.ask(&call).map(|_| true)
    }

    fn hold(&mut self, key: usize) -> Option<()> {
        let from = self.crowd.tick();
        self.value("select 1")?;
        let until = self.crowd.tick();
        assert_eq!(self.value(OWN_LOCKS)?, "1", "a holder's own locks");
        self.crowd.record(Tenure { key, from, until });
        Some(())
    }
}
