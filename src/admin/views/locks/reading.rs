//! What one server says about the advisory locks of one database.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::text;
use crate::backend::Endpoint;
use crate::pool::{Pool, internal_query};
use crate::sql::{Key, Mode};
use crate::wire::Report;

/// Three results, told apart by their widths. `waitstart` is read through JSON, since servers before
/// 14 do not have it.
const QUERY: &str = "\
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database()); \
    SELECT classid, objid, objsubid, mode, granted, pid, CASE WHEN NOT granted THEN \
        extract(epoch FROM now() - (to_jsonb(l) ->> 'waitstart')::timestamptz) END \
    FROM pg_locks l WHERE locktype = 'advisory' \
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database()); \
    SELECT pid, usename, application_name, host(client_addr), client_port \
    FROM pg_stat_activity WHERE datname = current_database()";

/// A row of `pg_locks`.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub mode: Mode,
    pub is_held: bool,
    pub pid: Option<u32>,
    pub waited: Option<Duration>,
}

/// As much of a row of `pg_stat_activity` as the pool's role may see.
#[derive(Debug, Clone, Default)]
pub struct Activity {
    pub user: Option<String>,
    pub application_name: Option<String>,
    pub addr: Option<String>,
}

#[derive(Debug, Default)]
pub struct Reading {
    /// The same by whichever name or address the database was reached.
    pub identity: Vec<u8>,
    pub endpoint: Option<Endpoint>,
    /// Holders first, then waiters in order of arrival.
    pub entries: HashMap<Key, Vec<Entry>>,
    pub activity: HashMap<u32, Activity>,
}

impl Reading {
    pub async fn take(pool: Arc<Pool>, endpoint: Option<Endpoint>) -> Result<Reading, Report> {
        let mut reading = Reading::default();
        reading.endpoint =
            Some(internal_query::run(&pool, endpoint.as_ref(), QUERY, |row| _ = reading.add(row)).await?);
        for queue in reading.entries.values_mut() {
            queue.sort_by_key(|entry| (!entry.is_held, Reverse(entry.waited)));
        }
        Ok(reading)
    }

    fn add(&mut self, row: &[&[u8]]) -> Option<()> {
        match *row {
            [identity] => self.identity = identity.into(),
            [classid, objid, objsubid, mode, granted, pid, waited] => {
                let key = Key::from_lock_tag(parse(classid)?, parse(objid)?, parse(objsubid)?);
                self.entries.entry(key).or_default().push(Entry {
                    mode: Mode::from_lock_mode(mode),
                    is_held: granted == b"t",
                    pid: parse(pid),
                    waited: parse(waited).and_then(|seconds: f64| Duration::try_from_secs_f64(seconds.max(0.0)).ok()),
                });
            }
            [pid, user, application_name, host, port] => {
                let tcp = parse(host).zip(parse(port)).map(|(host, port)| SocketAddr::new(host, port).to_string());
                let activity = Activity {
                    user: (!user.is_empty()).then(|| text(user)),
                    application_name: Some(text(application_name)),
                    addr: tcp.or_else(|| (port == b"-1").then(|| "unix".into())),
                };
                self.activity.insert(parse(pid)?, activity);
            }
            _ => {}
        }
        Some(())
    }
}

fn parse<T: FromStr>(column: &[u8]) -> Option<T> {
    str::from_utf8(column).ok()?.parse().ok()
}
