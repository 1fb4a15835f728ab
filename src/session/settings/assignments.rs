//! One statement that changes settings. A value may be a secret, and the server logs and shows the
//! text of statements, so no value is ever part of the text.

use bytes::BytesMut;

use crate::sql::{quote, text_of};
use crate::wire::put_frame;
use crate::wire::request::{self, CLOSE, Format, STATEMENT, SYNC};

/// Unlike `SET TRANSACTION`, this draws no warning outside a transaction block.
pub const NOT_DEFERRED: &str = "SET transaction_isolation = 'read committed'";
const OID_LEN: usize = 4;

/// What a setting must be like for an assignment to be made.
#[derive(Debug, Clone, Copy)]
pub enum Condition {
    Any,
    Undefined,
    Empty,
    NotSet,
}

#[derive(Debug)]
pub struct Assignments {
    /// Each name, with its value's place in `values`. `None` resets.
    names: Vec<(String, Option<usize>, Condition)>,
    /// In the server's encoding. They go as `bytea`, which the client's encoding does not touch.
    values: Vec<Box<[u8]>>,
    is_local: bool,
}

impl Assignments {
    /// They are made in order. A value of `None` resets.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>, is_local: bool) -> Assignments {
        let mut assignments = Assignments { names: vec![], values: vec![], is_local };
        for (name, value) in pairs {
            assignments.push(name, value, Condition::Any);
        }
        assignments
    }

    pub fn push(&mut self, name: &[u8], value: Option<&[u8]>, condition: Condition) {
        self.names.push((quote(name), value.map(|_| self.values.len()), condition));
        self.values.extend(value.map(Box::from));
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The statement, for a Bind of [`Assignments::values`] in binary.
    pub fn sql(&self) -> String {
        self.select(|index| format!("${}", index + 1))
    }

    pub fn values(&self) -> &[Box<[u8]>] {
        &self.values
    }

    fn select(&self, bytes_of: impl Fn(usize) -> String) -> String {
        let call = |(name, index, condition): &(String, Option<usize>, Condition)| {
            let value = index.map_or("NULL".into(), |index| text_of(&bytes_of(index)));
            // The value is not returned, since the client's encoding may be unable to spell it.
            let call = format!("pg_catalog.set_config({name}, {value}, {}) IS NULL", self.is_local);
            let test = match condition {
                Condition::Any => return call,
                Condition::Undefined => format!("pg_catalog.current_setting({name}, true) IS NULL"),
                Condition::Empty => format!("pg_catalog.current_setting({name}, true) OPERATOR(pg_catalog.=) ''"),
                Condition::NotSet => format!(
                    "NOT EXISTS (SELECT FROM pg_catalog.pg_show_all_settings() listed \
                     WHERE pg_catalog.lower(listed.name COLLATE pg_catalog.\"C\") OPERATOR(pg_catalog.=) {name} \
                     AND source OPERATOR(pg_catalog.=) 'session')"
                ),
            };
            format!("CASE WHEN {test} THEN {call} END")
        };
        format!("SELECT {}", self.names.iter().map(call).collect::<Vec<_>>().join(", "))
    }

    /// Writes a transaction that runs `statements` and then these. It acts as one Query does: an error
    /// undoes and skips the rest, no unnamed statement is left, and one ReadyForQuery ends it.
    pub fn put_transaction<'a>(&self, out: &mut BytesMut, statements: impl IntoIterator<Item = &'a str>) {
        // A client's DEFERRABLE default would make it wait.
        for sql in [NOT_DEFERRED].into_iter().chain(statements) {
            request::put_unnamed(out, sql, Format::Binary, &[b""; 0]);
        }
        if !self.is_empty() {
            request::put_unnamed(out, &self.sql(), Format::Binary, &self.values);
        }
        request::put_target(out, CLOSE, STATEMENT, b"");
        put_frame(out, SYNC, &[]);
    }

    /// The values as the parameter types of an empty statement, four bytes to an OID, if they fit.
    ///
    /// This is for the middle of a client's Query, which can have no parameters and cannot be split
    /// without changing its transaction. The server neither checks nor logs these types. Unlike a setting
    /// or a portal, they can be sent in a failed transaction, and outlast ROLLBACK, CLOSE ALL and RESET ALL.
    pub fn carrier_types(&self) -> Option<Vec<u8>> {
        let mut bytes = self.values.concat();
        // One at least, since no rows would add up to NULL.
        let count = bytes.len() / OID_LEN + 1;
        bytes.resize(count * OID_LEN, 0);
        Some([&u16::try_from(count).ok()?.to_be_bytes()[..], &bytes].concat())
    }

    /// The statement, reading from the one that was prepared as `carrier` with [`Assignments::carrier_types`].
    /// If that is gone, it changes nothing and returns no row.
    pub fn sql_with_carrier(&self, carrier: &[u8]) -> String {
        let select = self.select(|index| {
            let start: usize = self.values[..index].iter().map(|value| value.len()).sum();
            format!("pg_catalog.substr(bytes, {}, {})", start + 1, self.values[index].len())
        });
        format!(
            "{select} FROM pg_catalog.pg_prepared_statement(), \
             LATERAL (SELECT pg_catalog.string_agg(pg_catalog.regtypesend(part), '' ORDER BY place) \
             FROM pg_catalog.unnest(parameter_types) WITH ORDINALITY parts (part, place)) carried (bytes) \
             WHERE name OPERATOR(pg_catalog.=) {}",
            quote(carrier)
        )
    }
}
