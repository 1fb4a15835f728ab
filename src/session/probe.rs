//! The probe: one Query that asks a backend what a client has left on it.
//!
//! Every name in it is schema-qualified, operators too, since it runs under the client's `search_path`.

use super::link::{MAX_NOTES, PREFIX, ServerName};
use super::settings::{AUTHORIZATION, NO_TIMEOUT, READ_COMMITTED, ROLE, is_identity};
use super::{Pins, Vars};
use crate::catalog::{FIRST_USER_OID, set_config_calls};
use crate::sql::{Effects, Key, Mode, decode_hex, hex_of, quote};
use crate::wire::Report;

/// A client with more than this keeps its backend instead.
const MAX_SETTINGS: usize = 1000;
const MAX_SETTINGS_BYTES: usize = 1 << 20;
/// A value comes in hexadecimal, beside its name.
pub const MAX_ROW_LEN: usize = 2 * MAX_SETTINGS_BYTES + 4096;

/// Of the definitions that a stale snapshot lacks, the newest are read.
const MAX_NEW_CODE: usize = 100;

/// These end with their transaction.
const TRANSACTION_SETTINGS: [&str; 4] =
    ["transaction_isolation", "transaction_read_only", "transaction_deferrable", "seed"];

const EQUALS: &str = "OPERATOR(pg_catalog.=)";

#[derive(Debug, Default)]
pub struct Question {
    pub effects: Effects,
    /// The settings to read, beside those that the server lists.
    pub settings: Vec<Box<[u8]>>,
    /// The other backends whose locks are wanted.
    pub pids: Vec<u32>,
    /// Code that this transaction or a later one has defined is wanted too.
    pub horizon: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeldLock {
    pub pid: u32,
    pub key: Key,
    pub mode: Mode,
}

impl Question {
    pub fn query(&self) -> String {
        let mut sql = String::from(READ_COMMITTED);
        if !self.effects.intersects(Effects::SETTINGS) {
            sql += NO_TIMEOUT;
        }
        if self.effects.contains(Effects::LOCKS) {
            sql += &self.locks();
        }
        if self.effects.contains(Effects::LISTEN) {
            sql += "SELECT 'channel', pg_catalog.pg_listening_channels();";
        }
        if self.effects.intersects(Effects::OBJECTS) {
            sql += &self.objects();
        }
        sql.extend(self.horizon.map(new_code));
        if self.effects.intersects(Effects::SETTINGS) {
            sql += &self.values();
        }
        sql
    }

    fn locks(&self) -> String {
        let pids: String = self.pids.iter().map(|pid| format!(", {pid}")).collect();
        format!(
            "SELECT 'lock', pid, classid, objid, objsubid, mode FROM (\
               SELECT pid, classid, objid, objsubid, mode, pg_catalog.row_number() OVER (PARTITION BY pid) AS place \
               FROM pg_catalog.pg_lock_status() WHERE pid {EQUALS} ANY (ARRAY[pg_catalog.pg_backend_pid(){pids}]) \
               AND locktype {EQUALS} 'advisory') held WHERE place OPERATOR(pg_catalog.<=) {MAX_NOTES};"
        )
    }

    fn objects(&self) -> String {
        let is_shared = format!("NOT from_sql AND pg_catalog.starts_with(name, '{PREFIX}')");
        let check = quote(ServerName::CHECK.bytes());
        let sources = [
            (
                Effects::TEMP,
                format!(
                    "pg_depend WHERE refobjid {EQUALS} pg_catalog.pg_my_temp_schema() \
                     AND refclassid {EQUALS} 'pg_catalog.pg_namespace'::pg_catalog.regclass"
                ),
            ),
            (Effects::CURSOR, "pg_cursor() WHERE is_holdable".to_owned()),
            (Effects::PREPARED, format!("pg_prepared_statement() WHERE NOT ({is_shared})")),
            (Effects::PREPARED, format!("pg_prepared_statement() WHERE {is_shared} AND NOT name {EQUALS} {check}")),
        ];
        let count = |(effect, source): (Effects, String)| match self.effects.contains(effect) {
            true => format!("(SELECT pg_catalog.count(*) FROM pg_catalog.{source})"),
            false => "NULL".into(),
        };
        format!("SELECT 'objects', {};", sources.map(count).join(", "))
    }

    /// Resetting a setting for this transaction alone shows its default, and proves that the
    /// user who logged in could set it on another backend.
    fn values(&self) -> String {
        let is_carried =
            |name: &&[u8]| !is_identity(name) && !TRANSACTION_SETTINGS.iter().any(|other| other.as_bytes() == *name);
        let names: Vec<String> = self.settings.iter().map(|name| &**name).filter(is_carried).map(quote).collect();
        let mut names = format!("SELECT pg_catalog.unnest(ARRAY[{}]::pg_catalog.text[])", names.join(", "));
        if self.effects.contains(Effects::LISTED_SETTINGS) {
            names = format!(
                "WITH listed AS (SELECT pg_catalog.lower(name COLLATE pg_catalog.\"C\") AS name, source FROM pg_catalog.pg_show_all_settings()) \
                 (SELECT name FROM ({names}) named (name) WHERE name OPERATOR(pg_catalog.~~) '%.%' EXCEPT SELECT name FROM listed) \
                 UNION SELECT name FROM listed WHERE source {EQUALS} 'session' AND NOT name {EQUALS} ANY ('{{{}}}')",
                TRANSACTION_SETTINGS.join(",")
            );
        }
        let [authorization, role, default_role, name, value] = [
            "pg_catalog.current_setting('session_authorization')",
            "pg_catalog.current_setting('role')",
            "pg_catalog.set_config('role', NULL, true)",
            "name",
            "value",
        ]
        .map(hex_of);
        format!(
            "SELECT 'identity', {authorization}, {role}, {default_role}, pg_catalog.set_config('role', 'none', true);\
             SELECT 'setting', {name}, {value}, value {EQUALS} pg_catalog.set_config(name, NULL, true) \
             FROM (SELECT name, pg_catalog.current_setting(name, true) AS value \
             FROM ({names}) names (name) GROUP BY 1, 2 OFFSET 0) found WHERE value IS NOT NULL;"
        )
    }
}

/// The bodies and stored expressions that may name a setting which no snapshot has shown yet.
fn new_code(horizon: u32) -> String {
    let sources = [
        ("pg_proc", "prosrc, prosqlbody"),
        ("pg_rewrite", "ev_action"),
        ("pg_attrdef", "adbin"),
        ("pg_policy", "polqual, polwithcheck"),
        ("pg_trigger", "tgqual"),
    ];
    let rows = sources.map(|(catalog, columns)| {
        format!(
            "SELECT xmin, pg_catalog.concat({columns}) FROM pg_catalog.{catalog} \
             WHERE oid OPERATOR(pg_catalog.>=) {FIRST_USER_OID}::pg_catalog.oid AND pg_catalog.age(xmin) OPERATOR(pg_catalog.>=) 0 \
             AND pg_catalog.age(xmin) OPERATOR(pg_catalog.<=) pg_catalog.age('{horizon}'::pg_catalog.xid)"
        )
    });
    format!(
        "SELECT 'code', {} FROM ({} OFFSET 0) code (made, body) \
         WHERE body OPERATOR(pg_catalog.~*) '^[^{{(].*set|^set|funcid 2078 ' \
         AND pg_catalog.octet_length(body) OPERATOR(pg_catalog.<) {MAX_SETTINGS_BYTES} \
         ORDER BY pg_catalog.age(made) LIMIT {MAX_NEW_CODE};",
        hex_of("body"),
        rows.join(" UNION ALL ")
    )
}

#[derive(Debug)]
pub struct Setting {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
    pub is_default: bool,
}

/// The answer so far. A probe that fails on the settings has still answered the rest.
#[derive(Debug, Default)]
pub struct Findings {
    pub question: Question,
    pub locks: Vec<HeldLock>,
    pub(super) new_code: Vec<Vec<u8>>,
    /// In the client's encoding. They are all here once `objects` are.
    pub(super) channels: Vec<Box<[u8]>>,
    /// The pins that the objects call for, once the server has got that far.
    pub objects: Option<Pins>,
    pub shared_statements: Option<usize>,
    pub error: Option<Report>,
    /// The session's user, its role, and the role that a reset gives.
    identity: [Vec<u8>; 3],
    pub(super) settings: Vec<Setting>,
    settings_bytes: usize,
}

fn number<T: std::str::FromStr>(column: &[u8]) -> Option<T> {
    str::from_utf8(column).ok()?.parse().ok()
}

impl Findings {
    pub fn new(question: Question) -> Findings {
        Findings { question, ..Findings::default() }
    }

    /// NULL columns are empty.
    pub fn row(&mut self, columns: &[&[u8]]) {
        if self.read(columns).is_none() {
            self.overflow();
        }
    }

    pub(super) fn overflow(&mut self) {
        let message = "the session's settings are too large to carry to another backend";
        self.error = Some(Report::error(crate::wire::sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
    }

    fn read(&mut self, columns: &[&[u8]]) -> Option<()> {
        match *columns {
            [b"code", body] => {
                let body = decode_hex(body)?;
                self.new_code.push(Some(set_config_calls(&body)).filter(|calls| !calls.is_empty()).unwrap_or(body));
            }
            [b"lock", pid, classid, objid, objsubid, mode] => {
                let key = Key::from_lock_tag(number(classid)?, number(objid)?, number(objsubid)?);
                self.locks.push(HeldLock { pid: number(pid)?, key, mode: Mode::from_lock_mode(mode) });
            }
            [b"channel", name] => self.channels.push(name.into()),
            [b"objects", temp, cursor, prepared, shared] => {
                let counts = [(Pins::TEMP, temp), (Pins::CURSOR, cursor), (Pins::PREPARED, prepared)];
                self.objects = Some(
                    counts.into_iter().filter(|(_, count)| !matches!(*count, b"" | b"0")).map(|(pin, _)| pin).collect(),
                );
                self.shared_statements = number(shared);
            }
            [b"identity", user, role, default, _] => {
                self.identity = [decode_hex(user)?, decode_hex(role)?, decode_hex(default)?]
            }
            [b"setting", name, value, is_default] => {
                self.settings_bytes += value.len() / 2;
                (self.settings_bytes <= MAX_SETTINGS_BYTES && self.settings.len() < MAX_SETTINGS).then_some(())?;
                self.settings.push(Setting {
                    name: decode_hex(name)?,
                    value: decode_hex(value)?,
                    is_default: is_default == b"t",
                });
            }
            _ => {}
        }
        Some(())
    }

    pub(super) fn has_setting(&self, name: &[u8]) -> bool {
        self.settings.iter().any(|setting| setting.name == name)
    }

    /// Those of `settings` that a reset would change.
    pub fn unlike_defaults(&self, settings: &Vars) -> Vars {
        settings.filter(|name| self.settings.iter().any(|setting| setting.name == name && !setting.is_default))
    }

    /// What a new backend of `user` must be given to have this one's user and role.
    pub(super) fn identity(&self, user: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        let [authorization, role, default_role] = &self.identity;
        let is_other_user = **authorization != *user.get(..crate::wire::request::MAX_NAME_LEN).unwrap_or(user);
        let is_other_role = role != default_role;
        let identity = [is_other_user.then_some((AUTHORIZATION, authorization)), is_other_role.then_some((ROLE, role))];
        identity.into_iter().flatten().map(|(name, value)| (name, &value[..]))
    }
}
