//! What an installed C routine may do, judged by its declaration.

use crate::sql::Effects;

/// The C functions of contrib that leave state which cannot be read back. Every other use of a lasting
/// dblink connection needs `dblink_connect` first.
const PERMANENT: [&[u8]; 3] = [b"dblink_connect", b"accept_weak_input", b"sepgsql_setcon"];

/// These run SQL that they are given or that they build, however they are declared.
const RUN_SQL: [&[u8]; 6] =
    [b"check_foreign_key", b"crosstab", b"crosstab_hash", b"connectby_text", b"connectby_text_serial", b"xpath_table"];

/// The other routines of these libraries keep nothing in the session, though some are not PARALLEL SAFE.
const HARMLESS_LIBRARIES: [&[u8]; 9] = [
    b"dblink",
    b"pgcrypto",
    b"postgis",
    b"postgis_raster",
    b"postgis_sfcgal",
    b"postgis_topology",
    b"sslinfo",
    b"uuid",
    b"vector",
];

/// All that a probe can find. A custom setting that nobody can list comes from SQL, and undoing one is dear.
const DOUBTED: Effects = Effects::OPAQUE.difference(Effects::HIDDEN_SETTINGS).difference(Effects::DYNAMIC);

#[derive(Debug, Clone, Copy)]
pub struct Compiled<'a> {
    pub library: &'a [u8],
    pub symbol: &'a [u8],
    /// It can be called from SQL, and is neither PARALLEL SAFE nor IMMUTABLE.
    pub may_keep_state: bool,
    pub takes_text: bool,
}

impl Compiled<'_> {
    pub fn effects(self) -> Effects {
        let file = self.library.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let library = file.split(|byte| matches!(byte, b'-' | b'.')).next().unwrap_or_default();
        match self.symbol {
            symbol if PERMANENT.contains(&symbol) => Effects::PERMANENT,
            symbol if RUN_SQL.contains(&symbol) => Effects::OPAQUE,
            b"autoinc" => Effects::ADVANCES_SEQUENCE,
            _ if !self.may_keep_state || HARMLESS_LIBRARIES.contains(&library) => Effects::empty(),
            // The text may be SQL.
            _ if self.takes_text => Effects::OPAQUE,
            _ => DOUBTED,
        }
    }
}
