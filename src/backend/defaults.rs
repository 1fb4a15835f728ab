//! What a backend's session started with, and how to tell that a new one would differ.

use super::{Backend, QueryError};
use crate::catalog::PRELUDE;
use crate::session::{Baseline, Names, READ_COMMITTED, ROLE, Vars};
use crate::sql::{decode_hex, hex_of, quote};

const EQUALS: &str = "OPERATOR(pg_catalog.=)";

/// Changes whenever `ALTER DATABASE`, `ALTER ROLE` or a login trigger gives a new session something else.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct LoginFingerprint(Vec<u8>);

impl LoginFingerprint {
    pub fn query(user: &[u8]) -> String {
        format!(
            "SELECT pg_catalog.concat(\
               (SELECT pg_catalog.array_agg(xmin::pg_catalog.text ORDER BY setdatabase, setrole) FROM {}), ';', \
               (SELECT pg_catalog.array_agg(pg_catalog.concat(t.xmin, ' ', p.xmin) ORDER BY t.oid) \
                FROM pg_catalog.pg_event_trigger t JOIN pg_catalog.pg_proc p ON p.oid {EQUALS} evtfoid \
                WHERE evtevent {EQUALS} 'login' AND NOT evtenabled {EQUALS} 'D'))",
            role_settings(user)
        )
    }

    pub fn new(column: &[u8]) -> LoginFingerprint {
        LoginFingerprint(column.into())
    }

    pub fn column(&self) -> &[u8] {
        &self.0
    }

    pub fn has_trigger(&self) -> bool {
        self.0.last().is_some_and(|last| *last != b';')
    }
}

/// The rows that apply to this user in this database.
fn role_settings(user: &[u8]) -> String {
    format!(
        "(SELECT xmin, * FROM pg_catalog.pg_db_role_setting WHERE setdatabase {EQUALS} ANY (ARRAY[0, \
           (SELECT oid FROM pg_catalog.pg_database WHERE datname {EQUALS} pg_catalog.current_database())]) \
         AND setrole {EQUALS} ANY (ARRAY[0, \
           (SELECT oid FROM pg_catalog.pg_roles WHERE rolname {EQUALS} {}::pg_catalog.name)])) role_settings",
        quote(user)
    )
}

/// Three results: the fingerprint, the settings that the server lists, and the others. A server may forbid any.
///
/// An unlisted name may belong to a library that is not loaded yet, and then an empty value may be invalid.
fn query(user: &[u8]) -> String {
    let overridden = format!(
        "(SELECT DISTINCT lower(split_part(item, '=', 1) COLLATE \"C\") AS name FROM {}, unnest(setconfig) item OFFSET 0)",
        role_settings(user)
    );
    let listed = "(SELECT lower(name COLLATE \"C\") AS name, reset_val, context FROM pg_show_all_settings()) listed";
    let [name, listed_value, other_value] = ["name", "reset_val", "set_config(name, NULL, true)"].map(hex_of);
    format!(
        "{READ_COMMITTED}{PRELUDE}{}; \
         SELECT {name}, {listed_value}, name IN {overridden}, false FROM {listed} \
         WHERE context = 'user' OR context = 'superuser' AND current_setting('is_superuser') = 'on'; \
         SELECT {name}, {other_value}, true, name <> 'role' AND split_part(name, '.', 1) NOT IN \
           (SELECT extname::text FROM pg_extension UNION VALUES ('hnsw'), ('ivfflat'), ('auto_explain')) \
         FROM {overridden} overridden WHERE CASE WHEN name = 'role' THEN true \
           WHEN name LIKE '%.%' AND name NOT IN (SELECT name FROM {listed}) THEN current_setting(name, true) IS NOT NULL END",
        LoginFingerprint::query(user)
    )
}

/// For a backend that has just logged in.
pub async fn read_baseline(backend: &mut Backend) -> Result<(Baseline, LoginFingerprint), QueryError> {
    let (mut defaults, mut overrides) = (vec![(ROLE.to_vec(), b"none".to_vec())], vec![]);
    let (mut placeholders, mut fingerprint) = (Names::default(), LoginFingerprint::default());
    let on_row = |row: &[&[u8]]| match *row {
        [column] => fingerprint = LoginFingerprint::new(column),
        [name, value, is_override, is_placeholder] if let Some(pair) = decode_hex(name).zip(decode_hex(value)) => {
            if is_placeholder == b"t" {
                placeholders = placeholders.with([&pair.0[..]]);
            }
            overrides.extend((is_override == b"t").then(|| pair.clone()));
            defaults.push(pair);
        }
        _ => {}
    };
    match backend.query(&query(backend.link.state().user()), on_row).await {
        Ok(()) => {}
        Err(QueryError::Failed(error)) => tracing::debug!("a new backend's defaults cannot be read: {error}"),
        Err(error) => return Err(error),
    }
    Ok((Baseline::new(Vars::from_iter(overrides), placeholders, Vars::from_iter(defaults)), fingerprint))
}
