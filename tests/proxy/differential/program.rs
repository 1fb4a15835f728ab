//! What a program is made of, and its bytes on the wire.

use std::fmt;

use rig::frontend::{self, Format};

pub const CLIENTS: usize = 3;

pub type Parameters = &'static [(&'static str, &'static str)];

#[derive(Clone)]
pub struct Program {
    /// Each client's start-up parameters.
    pub logins: [Parameters; CLIENTS],
    pub steps: Vec<Step>,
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
    /// A call that may block. If it does, it is cancelled.
    Wait(Request),
    /// A cancel with nothing to cancel.
    Cancel,
    Reconnect {
        crash: bool,
    },
    /// DDL, through the proxy. Skipped while a transaction is open, since it could block.
    Migrate(String),
    /// Takes away the backend that was used last.
    Shuffle,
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

impl Request {
    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Request::Query(sql) => frontend::query(sql),
            Request::Synced(messages) => messages.iter().flat_map(Extended::bytes).chain(frontend::sync()).collect(),
            Request::Function { oid, key } => frontend::function_call(*oid, &[key]),
            Request::CopyIn { table, data, fail } => {
                let end = if *fail { frontend::copy_fail("no") } else { frontend::copy_done() };
                [frontend::query(format!("copy {table} from stdin")), frontend::copy_data(data), end].concat()
            }
        }
    }
}

impl Extended {
    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Extended::Parse(name, sql) => frontend::parse(name, sql),
            Extended::Bind { portal, statement, value } => {
                let values: Vec<_> = value.iter().map(|value| Some(value.as_bytes())).collect();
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
        for (client, parameters) in self.logins.iter().enumerate() {
            writeln!(f, "     client {client} logs in with {parameters:?}")?;
        }
        for (n, step) in self.steps.iter().enumerate() {
            writeln!(f, "{n:3}. client {}: {:?}", step.client, step.action)?;
        }
        Ok(())
    }
}
