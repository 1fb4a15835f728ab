//! Which server a backend is on, and how many connections that has room for.

use super::{Backend, QueryError};
use crate::catalog::PRELUDE;
use crate::session::READ_COMMITTED;

pub(super) const IDENTITY: &str =
    "concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_setting('port'))";

/// After `IDENTITY`. Three results, told apart by their widths. A server may forbid the later ones. Other roles' sessions
/// show no type, so their parallel workers are counted too. A superuser is above the last two limits.
const QUERY: &str = "\
    current_setting('max_connections'), current_setting('superuser_reserved_connections')::int4 \
            + coalesce(current_setting('reserved_connections', true)::int4, 0), pg_backend_pid(), NULL; \
    SELECT count(*) FROM pg_stat_get_activity(NULL) \
    WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND coalesce(backend_type, 'client backend') = 'client backend'; \
    SELECT kind, id, size, (SELECT count(*) FROM pg_stat_get_activity(NULL) \
        WHERE id = CASE kind WHEN 'd' THEN datid ELSE usesysid END AND usesysid IS NOT NULL) \
    FROM pg_roles r, pg_database d, \
        LATERAL (VALUES ('d', d.oid, datconnlimit), ('r', r.oid, rolconnlimit)) l (kind, id, size) \
    WHERE rolname = session_user AND datname = current_database() AND NOT rolsuper AND size >= 0";

#[derive(Debug, Default)]
pub struct Room {
    /// The same by whichever name or address the server was reached.
    pub identity: Vec<u8>,
    /// The one in the key from its login may be made up, by another pooler in between.
    pub pid: Option<u32>,
    pub limits: Vec<ConnectionLimit>,
}

#[derive(Debug)]
pub struct ConnectionLimit {
    /// Unique within its server.
    pub key: Vec<u8>,
    pub name: &'static str,
    pub size: usize,
    pub reserved: usize,
    pub in_use: usize,
}

impl Room {
    pub async fn read(backend: &mut Backend) -> Result<Room, QueryError> {
        let mut room = Room { identity: backend.key.endpoint.address.to_string().into(), ..Room::default() };
        match backend
            .query(&format!("{READ_COMMITTED}{PRELUDE}SELECT {IDENTITY}, {QUERY}"), |row| _ = room.add(row))
            .await
        {
            Err(error) if !error.is_lasting() => Err(error),
            _ => Ok(room),
        }
    }

    fn add(&mut self, row: &[&[u8]]) -> Option<()> {
        let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<usize>().ok();
        match *row {
            [identity, size, reserved, pid, _] => {
                self.pid = number(pid).map(|pid| pid as u32);
                self.identity = identity.into();
                let (name, size, reserved) = ("the server's max_connections", number(size)?, number(reserved)?);
                self.limits.push(ConnectionLimit { key: vec![], name, size, reserved, in_use: 0 });
            }
            [in_use] => self.limits.first_mut()?.in_use = number(in_use)?,
            [kind, id, size, in_use] => {
                let name = if kind == b"d" { "the database's CONNECTION LIMIT" } else { "the role's CONNECTION LIMIT" };
                let (size, in_use) = (number(size)?, number(in_use)?);
                self.limits.push(ConnectionLimit { key: [kind, id].concat(), name, size, reserved: 0, in_use });
            }
            _ => {}
        }
        Some(())
    }
}
