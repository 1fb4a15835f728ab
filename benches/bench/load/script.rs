//! What one transaction of each workload sends, and the answer that it must get.

use std::cell::Cell;
use std::rc::Rc;

use rig::frontend::{query, sync, terminate};
use tokio::sync::Semaphore;

use super::connection::Connection;
use super::dialer::{Dialer, tenant};
use super::requests::{self, call, select};
use crate::Outcome;

/// Thousands at once would meet the poolers' defences against login floods.
const LOGINS_AT_ONCE: usize = 32;

#[derive(Clone, Copy)]
pub enum Protocol {
    Simple,
    Extended,
    Prepared,
}

#[derive(Clone, Copy)]
pub enum Script {
    /// One row by its key, as `pgbench -S` reads it.
    Select(Protocol),
    /// Leave, log in again, and select.
    Connect,
    Transaction {
        statements: usize,
    },
    Orm {
        columns: usize,
    },
    Pipeline {
        statements: usize,
    },
    Rows {
        rows: usize,
    },
    Blob {
        bytes: usize,
    },
    CopyIn {
        rows: usize,
    },
    CopyOut {
        rows: usize,
    },
    LongStatement {
        bytes: usize,
    },
    SearchPath,
    /// Keeps a backend for a millisecond without using the core.
    Sleep,
    /// Lock a random key, query, unlock.
    Lock,
    /// The same, with one key for everyone.
    ContendedLock,
}

/// What the clients of one measurement share.
pub struct Play {
    script: Script,
    dialer: Dialer,
    constant: Vec<u8>,
    door: Semaphore,
    serial: Cell<u64>,
    is_lock_held: Cell<bool>,
    lost_locks: Cell<bool>,
}

impl Play {
    pub fn new(script: Script, dialer: Dialer) -> Play {
        let (constant, door) = (requests::constant(script), Semaphore::new(LOGINS_AT_ONCE));
        let (serial, is_lock_held, lost_locks) = Default::default();
        Play { script, dialer, constant, door, serial, is_lock_held, lost_locks }
    }

    pub fn lost_locks(&self) -> bool {
        self.lost_locks.get()
    }
}

pub struct Actor {
    play: Rc<Play>,
    number: usize,
    pub connection: Connection,
}

impl Actor {
    pub async fn enter(play: Rc<Play>, number: usize) -> Outcome<Actor> {
        let _turn = play.door.acquire().await;
        let mut connection = play.dialer.login(number).await?;
        let preparations = requests::preparations(play.script);
        if !preparations.is_empty() {
            connection.ask(&[preparations.concat(), sync()].concat()).await?;
        }
        Ok(Actor { play: play.clone(), number, connection })
    }

    pub async fn transact(&mut self) -> Outcome<()> {
        let Actor { play, number, connection } = self;
        let constant = &play.constant;
        match play.script {
            Script::Select(protocol) => connection.ask(&select(protocol)).await?.is("0"),
            Script::Connect => {
                connection.send(&terminate()).await?;
                // Dropped first, so that the pooler never sees more clients than the workload has.
                *connection = Connection::new(Box::new(tokio::io::empty()));
                *connection = play.dialer.login(*number).await?;
                connection.ask(&select(Protocol::Simple)).await?.is("0")
            }
            Script::Transaction { statements } => {
                connection.ask(&query("begin;")).await?;
                for _ in 0..statements {
                    connection.ask(constant).await?.is("1")?;
                }
                connection.ask(&query("commit;")).await?.has_rows(0)
            }
            Script::Orm { .. } | Script::Blob { .. } | Script::Sleep => connection.ask(constant).await?.has_rows(1),
            Script::Pipeline { statements: rows } | Script::Rows { rows } | Script::CopyOut { rows } => {
                connection.ask(constant).await?.has_rows(rows)
            }
            Script::CopyIn { .. } => {
                // The server parses the rows and keeps none, so the table is the same for every pooler.
                connection.send(&query("copy sink from stdin where false")).await?;
                connection.read_until(b'G').await?;
                connection.ask(constant).await?.has_rows(0)
            }
            Script::LongStatement { .. } => {
                let serial = play.serial.replace(play.serial.get() + 1).to_string();
                connection.ask(&requests::long_statement(constant, &serial)).await?.is(&serial)
            }
            Script::SearchPath => connection.ask(constant).await?.is(&tenant(*number)),
            Script::Lock => {
                let key = rand::random_range(1..=1_000_000_000).to_string();
                connection.ask(&call("lock", &[&key])).await?;
                connection.ask(constant).await?.is("1")?;
                if connection.ask(&call("unlock", &[&key])).await?.value != "t" {
                    play.lost_locks.set(true);
                }
                Ok(())
            }
            Script::ContendedLock => {
                connection.ask(&call("lock", &["1"])).await?;
                if play.is_lock_held.replace(true) {
                    return Err("loses locks: two clients held the lock at once".into());
                }
                connection.ask(constant).await?.is("1")?;
                play.is_lock_held.set(false);
                let released = connection.ask(&call("unlock", &["1"])).await?.is("t");
                released.map_err(|_| "loses locks: the holder could not unlock".into())
            }
        }
    }
}
