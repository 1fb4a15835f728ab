//! What a program is made of, and its bytes on the wire.

use std::fmt;

use rig::frontend::{self, Format};
use rig::{Client, Dice};

pub const CLIENTS: usize = 3;

/// What `{padding}` in a Query stands for: more than the proxy reads before it starts to forward.
const PADDING_LEN: usize = 70_000;

pub type Parameters = &'static [(&'static str, &'static str)];

#[derive(Clone)]
pub struct Program {
    pub schema: &'static str,
    /// A step that would have to wait for another client's transaction to end is skipped.
    pub pool_size: usize,
    /// Each client's start-up parameters.
    pub logins: [Parameters; CLIENTS],
    pub steps: Vec<Step>,
}

impl Program {
    pub fn with_upgrades(mut self, count: usize, mut dice: Dice) -> Program {
        for _ in 0..count {
            self.steps.insert(dice.below(self.steps.len()), Step { client: 0, action: Action::Upgrade });
        }
        self
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub client: usize,
    pub action: Action,
}

/// Every action ends with all its replies read, so that steps cannot race with each other.
#[derive(Clone, Debug)]
pub enum Action {
    /// Sends all the requests before reading any reply; a seed cuts them into random writes.
    Send {
        requests: Vec<Request>,
        split: Option<u64>,
    },
    /// Sends messages and a Flush, reads their replies, and only then syncs or vanishes.
    Flush {
        messages: Vec<Extended>,
        vanish: bool,
    },
    /// Queries, each sent after the reply to the last. Shrinking keeps them together.
    Dialogue(Vec<String>),
    Prepare(Prepare),
    /// Asks for a sequence's value after the client's transaction, which the same Query rolls back if it is open.
    /// The proxy may have forgotten the value by then, and say 55000.
    Recall(&'static str),
    /// A call that may block. If it does, it is cancelled.
    Wait(Request),
    /// A cancel with nothing to cancel.
    Cancel,
    Reconnect {
        crash: bool,
    },
    /// Replaces the client by one with these start-up parameters, and shows all that its login reports.
    Login {
        parameters: Parameters,
        pool_is_full: bool,
    },
    /// The client changes a default of `{database}`. Skipped while a transaction is open, since it could block.
    Alter(String),
    /// DDL, through the proxy. Skipped while a transaction is open, since it could block.
    Migrate(String),
    /// SQL on a direct connection, so the proxy does not see it commit. It must not block.
    Outside(String),
    /// Takes away the backend that was used last.
    Shuffle,
    /// A new process takes over. The next steps meet clients that have moved, and ones that are about to.
    Upgrade,
}

/// A new Parse, and its Bind in a later round trip. `$1` is given the server's time just before the Parse.
#[derive(Clone, Debug)]
pub struct Prepare {
    pub name: &'static str,
    pub sql: String,
    pub describe: bool,
    /// A Query between the two.
    pub meanwhile: Option<String>,
    pub company: Company,
}

/// What strangers do to the pool around a Parse.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Company {
    Alone,
    /// One takes the backend before the Bind.
    Displaced,
    /// They have every backend when the Parse comes.
    FullPool,
}

/// What one ReadyForQuery answers.
#[derive(Clone, Debug)]
pub enum Request {
    Query(String),
    Synced(Vec<Extended>),
    Function { oid: u32, key: String },
    CopyIn { table: &'static str, data: &'static str, fail: bool },
}

#[derive(Clone, Debug)]
pub enum Extended {
    Parse(&'static str, String),
    Bind { portal: &'static str, statement: &'static str, value: Option<String> },
    Execute { portal: &'static str, limit: u32 },
    DescribeStatement(&'static str),
    DescribePortal(&'static str),
    CloseStatement(&'static str),
    ClosePortal(&'static str),
}

/// The encoding that a client was last told it has.
#[derive(Clone, Copy)]
pub enum Encoding {
    Utf8,
    Latin1,
}

impl Encoding {
    pub fn of(client: &Client) -> Encoding {
        if client.parameters["client_encoding"] == "LATIN1" { Encoding::Latin1 } else { Encoding::Utf8 }
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Encoding::Utf8 => text.into(),
            Encoding::Latin1 => text.chars().map(|c| u8::try_from(c).expect("a character of LATIN1")).collect(),
        }
    }
}

impl Request {
    pub fn bytes(&self, encoding: Encoding) -> Vec<u8> {
        match self {
            Request::Query(sql) => {
                frontend::query(encoding.encode(&sql.replace("{padding}", &" ".repeat(PADDING_LEN))))
            }
            Request::Synced(messages) => {
                messages.iter().flat_map(|message| message.bytes(encoding)).chain(frontend::sync()).collect()
            }
            Request::Function { oid, key } => frontend::function_call(*oid, &[key]),
            Request::CopyIn { table, data, fail } => {
                let end = if *fail { frontend::copy_fail("no") } else { frontend::copy_done() };
                [frontend::query(format!("copy {table} from stdin")), frontend::copy_data(data), end].concat()
            }
        }
    }
}

impl Extended {
    pub fn bytes(&self, encoding: Encoding) -> Vec<u8> {
        match self {
            Extended::Parse(name, sql) => frontend::parse(name, encoding.encode(sql)),
            Extended::Bind { portal, statement, value } => {
                let value = value.as_ref().map(|value| encoding.encode(value));
                let values: Vec<_> = value.iter().map(|value| Some(value.as_slice())).collect();
                frontend::bind_portal(portal, statement, &values, Format::Text)
            }
            Extended::Execute { portal, limit } => frontend::execute_portal(portal, *limit),
            Extended::DescribeStatement(name) => frontend::describe_statement(name),
            Extended::DescribePortal(name) => frontend::describe_portal(name),
            Extended::CloseStatement(name) => frontend::close_statement(name),
            Extended::ClosePortal(name) => frontend::close_portal(name),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "     a pool of {}", self.pool_size)?;
        for (client, parameters) in self.logins.iter().enumerate() {
            writeln!(f, "     client {client} logs in with {parameters:?}")?;
        }
        for (n, step) in self.steps.iter().enumerate() {
            writeln!(f, "{n:3}. client {}: {:?}", step.client, step.action)?;
        }
        Ok(())
    }
}
