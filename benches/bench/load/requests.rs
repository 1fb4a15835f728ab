//! The bytes of the scripts' requests, framed as libpq frames them.

use rig::frontend::{bind, copy_data, copy_done, describe_portal, execute, parse, query, sync};

use super::{Protocol, Script};
use crate::stage::ACCOUNTS;

const SELECT: &str = "SELECT abalance FROM pgbench_accounts WHERE aid = ";
const COPY_CHUNK: usize = 8192;

/// Runs a prepared statement, with no Sync.
fn run(statement: &str, values: &[&str]) -> Vec<u8> {
    [bind(statement, values), describe_portal(""), execute()].concat()
}

pub fn call(statement: &str, values: &[&str]) -> Vec<u8> {
    [run(statement, values), sync()].concat()
}

pub fn select(protocol: Protocol) -> Vec<u8> {
    let account = rand::random_range(1..=ACCOUNTS).to_string();
    match protocol {
        Protocol::Simple => query(format!("{SELECT}{account};")),
        Protocol::Extended => [parse("", format!("{SELECT}$1;")), call("", &[&account])].concat(),
        Protocol::Prepared => call("select", &[&account]),
    }
}

/// The Parse messages that each client sends once.
pub fn preparations(script: Script) -> Vec<Vec<u8>> {
    match script {
        Script::Select(Protocol::Prepared) => vec![parse("select", format!("{SELECT}$1;"))],
        Script::Pipeline { statements } => (0..statements).map(|n| parse(&format!("s{n}"), "select 1;")).collect(),
        Script::Lock | Script::ContendedLock => vec![
            parse("lock", "select pg_advisory_lock($1);"),
            parse("work", "select 1;"),
            parse("unlock", "select pg_advisory_unlock($1);"),
        ],
        _ => Vec::new(),
    }
}

/// The part of a script's transaction that never changes, which is built only once.
pub fn constant(script: Script) -> Vec<u8> {
    match script {
        Script::Transaction { .. } => query("select 1;"),
        Script::Orm { columns } => {
            let columns: Vec<_> = (0..columns).map(|n| format!("1 as \"some_model_table_column_{n}\"")).collect();
            query(format!("select {};", columns.join(", ")))
        }
        Script::Pipeline { statements } => {
            (0..statements).flat_map(|n| run(&format!("s{n}"), &[])).chain(sync()).collect()
        }
        Script::Rows { rows } => query(format!("select * from pgbench_accounts limit {rows};")),
        Script::Blob { bytes } => query(format!("select repeat('x', {bytes});")),
        Script::CopyOut { rows } => query(format!("copy (select * from pgbench_accounts limit {rows}) to stdout")),
        Script::CopyIn { rows } => {
            let lines: String = (0..rows).map(|n| format!("{n:099}\n")).collect();
            lines.as_bytes().chunks(COPY_CHUNK).flat_map(copy_data).chain(copy_done()).collect()
        }
        Script::LongStatement { bytes } => {
            let row = |n| format!("({n:06}, 'customer{n:06}@example.com', 12.50, true), ");
            (0..bytes / row(0).len()).map(row).collect::<String>().into_bytes()
        }
        Script::SearchPath => query("select current_schema();"),
        Script::Sleep => query("select pg_sleep(0.001);"),
        Script::Lock | Script::ContendedLock => call("work", &[]),
        Script::Select(_) | Script::Connect => Vec::new(),
    }
}

/// Differs from every other at both ends, so that no cache of statement texts can help.
pub fn long_statement(rows: &[u8], serial: &str) -> Vec<u8> {
    let head = format!("select {serial}, count(*) from (values ");
    query([head.as_bytes(), rows, format!("({serial}, '', 0, false)) as batch;").as_bytes()].concat())
}
